"""Exporting the formatting variants of references, in files that other scorers read."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.number_forms import formatting_variants
from asr_atlas.text.languages import load_rules
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.files import encode_json

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_SCLITE_SYNTAX = re.compile(r"[{}/()@;*]")


def export_references(
    clips: Sequence[Clip], directory: Path, *, allow_drafts: bool, overwrite: bool, sources: Sequence[object]
) -> int:
    """Write `clips` with their variants as a dataset, with references.jsonl and sclite's references.trn.

    Returns the number of clips that gained a reference. Machine drafts raise InputError unless `allow_drafts`
    is set, since other scorers cannot recognize them. `overwrite` and `sources` are as for `write_dataset`.
    """
    draft_ids = [clip.id for clip in clips if clip.text_origin == "machine"]
    if draft_ids and not allow_drafts:
        problem = f"{len(draft_ids):,} clips have only a machine draft ({format_values(draft_ids, 3)})."
        remedy = "Correct them with `asr-atlas dataset review`, or add "
        raise InputError(f"{problem} {remedy}", Option("machine_references", True), ".")
    for language in sorted({clip.text_language or clip.language for clip in clips}):
        if "numbers" not in load_rules(language):
            logger.warning("There are no number rules for %r, so its clips get no variants.", language)
    extended = list(map(_add_variants, clips))
    with TemporaryDirectory() as staging:
        files = {name: Path(staging, name) for name in ("references.jsonl", "references.trn")}
        files["references.jsonl"].write_bytes(b"".join(map(_encode_json_line, extended)))
        files["references.trn"].write_text("".join(map(_format_trn_line, extended)), encoding="utf-8")
        write_dataset(extended, directory, overwrite=overwrite, sources=sources, extra_files=files)
    return sum(old.alternatives != new.alternatives for old, new in zip(clips, extended, strict=True))


def _add_variants(clip: Clip) -> Clip:
    variants = formatting_variants(clip.text, clip.text_language or clip.language)
    return replace(clip, alternatives=tuple(dict.fromkeys([*clip.alternatives, *variants])))


def _encode_json_line(clip: Clip) -> bytes:
    labels = {name: getattr(clip, name) for name in ("id", "language", "corpus", "split", "text_origin")}
    return encode_json({"format": _FORMAT_VERSION, **labels, "references": [clip.text, *clip.alternatives]})


def _format_trn_line(clip: Clip) -> str:
    """Return `words (id)`. sclite writes alternatives as `{ one / two }`, and an empty one as `@`."""
    texts = [" ".join(_SCLITE_SYNTAX.sub(" ", text).split()) for text in (clip.text, *clip.alternatives)]
    words = texts[0] if len(texts) == 1 else f"{{ {' / '.join(text or '@' for text in texts)} }}"
    return f"{words} ({re.sub(r'[\s()]', '_', clip.id)})\n"
