"""Multilingual TEDx: whole talks, a list of segments, and a line of text for each segment."""

import re

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset, read_index
from asr_atlas.tables.cells import parse_seconds
from asr_atlas.tables.readers import read_text
from asr_atlas.utils.errors import InputError

# Captions name non-speech events, as in "(Risos)". A spoken parenthesis is in lower case, or longer.
_EVENT = re.compile(r"[(\[][A-ZÀ-Þ][^\s()\[\]]*(?: [^\s()\[\]]+){0,3}[)\]]")


def is_needed(subset: CorpusSubset, member: str) -> bool:
    """Return whether the archive `member` is text or audio of the split."""
    return any(f"/{subset.split}/{directory}/" in f"/{member}" for directory in ("txt", "wav"))


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return a clip for each segment, without the captions of non-speech events."""
    text_file = subset.find_file(f"{subset.split}/txt/{subset.split}.{subset.code}")
    segments = list(read_index(text_file.with_name("segments"), 4, None))
    lines = read_text(text_file).split("\n")
    while len(lines) > len(segments) and not lines[-1].strip():
        lines.pop()
    if len(lines) != len(segments):
        raise InputError(
            f"{text_file} has {len(lines):,} lines for {len(segments):,} segments. Fetch it again."
        )
    clips = []
    for (location, (clip_id, talk, *times)), line in zip(segments, lines, strict=True):
        try:
            start, end = map(parse_seconds, times)
        except ValueError as error:
            raise InputError(f"{location} does not end in a start and an end. Fetch it again.") from error
        span = {"start": start, "end": end, "duration": round(end - start, 6)}
        text = " ".join(_EVENT.sub(" ", line).split())
        # A talk has one main speaker, whom the corpus does not name.
        clips.append(subset.build_clip(location, clip_id, text, talk, recording=talk, **span))
    return clips
