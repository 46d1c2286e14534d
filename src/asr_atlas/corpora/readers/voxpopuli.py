"""VoxPopuli, as its scripts segment it or as the Hub stores it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset, read_index
from asr_atlas.scoring.sex_labels import parse_sex_labels
from asr_atlas.utils.errors import format_values

logger = logging.getLogger(__name__)

_COLUMNS = {"id", "raw_text", "normalized_text", "speaker_id", "gender"}


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return the clips that CODE/asr_SPLIT.tsv lists."""
    index = subset.find_file(f"{subset.code}/asr_{subset.split}.tsv")
    lines = list(read_index(index, len(_COLUMNS)))
    _, header = lines.pop(0) if lines else ("", [])
    if not _COLUMNS.issubset(header):
        raise subset.build_layout_error(f"{index.name} with VoxPopuli's header")
    rows = {location: dict(zip(header, cells, strict=False)) for location, cells in lines}
    sexes = parse_sex_labels([row.get("gender", "") for row in rows.values()], index)
    # Clip names, which are a session and a time, repeat across languages.
    subset = replace(subset, roots=[index.parent])
    clips = []
    for location, row in rows.items():
        extra = {name: row.get(name, "") for name in ("raw_text", "is_gold_transcript", "accent")}
        labels = {"speaker": row["speaker_id"], "sex": sexes[row.get("gender", "")]}
        clips.append(subset.build_clip(location, row["id"], row["normalized_text"], extra=extra, **labels))
    return clips


def postprocess(clips: Sequence[Clip]) -> list[Clip]:
    """Fall back to the raw text, exclude clips that have no text, and blank the speaker "None"."""
    clips = [
        replace(
            clip,
            text=clip.text or clip.extra.get("raw_text", "").strip(),
            speaker="" if clip.speaker == "None" else clip.speaker,
            extra={name: cell for name, cell in clip.extra.items() if name != "raw_text"},
        )
        for clip in clips
    ]
    if excluded := [clip.id for clip in clips if not clip.text]:
        logger.warning("VoxPopuli has no transcript for %s; they are excluded.", format_values(excluded, 3))
    return [clip for clip in clips if clip.text]
