"""Locating the cut between two words, and greedily grouping whole sentences into segments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil

from asr_atlas.curation.segmentation.timeline import (
    LONG_GAP_SECONDS,
    SKIPPED_SPEECH_SECONDS,
    AudioProfile,
    Word,
    ends_clause,
    ends_sentence,
)

_PADDING_SECONDS = 0.25
# A cut may lie this far before a word's end, or after the next word's start. Whisper's timestamps are early.
_EARLY_TOLERANCE_SECONDS = 0.06
_LATE_TOLERANCE_SECONDS = 0.14
# The search for a cut extends this far beyond the first or the last word of a run.
_SEARCH_SECONDS = 1.0
# The width over which the level is averaged to find a dip, which is a local minimum.
_DIP_SECONDS = 0.08
# Longer than the closure of a stop consonant, which is silent too.
_WIDE_DIP_SECONDS = 0.14
# The speech detector mistakes some weak syllables for shorter pauses.
_MIN_PAUSE_SECONDS = 0.16
_CLEAN_DEPTH_DB = 18.0
_MIN_SEGMENT_SECONDS = 1.0
_ROUNDING_SECONDS = 0.01


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """A cut between words. The segment before it ends at `end`, and the one after it starts at `start`."""

    end: float
    start: float
    pause_seconds: float = 0.0
    # The decibels by which a short dip and a wider one are below the speech on both sides.
    depth: float = _CLEAN_DEPTH_DB
    wide_depth: float = _CLEAN_DEPTH_DB
    ends_sentence: bool = True
    ends_clause: bool = True

    @property
    def is_clean(self) -> bool:
        """Whether the cut falls in a pause or in a deep dip of the level."""
        return self.pause_seconds > 0 or self.depth >= _CLEAN_DEPTH_DB

    @property
    def score(self) -> float:
        """A heuristic that is higher the more the boundary resembles a clean sentence end."""
        acoustic_score = min(self.wide_depth, 30) + 30 * min(self.pause_seconds, 1)
        return acoustic_score + 15 * self.ends_sentence + 5 * self.ends_clause


@dataclass(frozen=True)
class Segment:
    """A span of a recording. If it has `words`, `boundaries` are those at its start and its end."""

    start: float
    end: float
    words: Sequence[Word] = ()
    boundaries: Sequence[Boundary] = ()


def cut_into_segments(audio: AudioProfile, words: list[Word], max_seconds: float) -> list[Segment]:
    """Return segments shorter than `max_seconds`, in order, that cover `audio` except for short pauses."""
    max_seconds -= _ROUNDING_SECONDS
    segments = [
        segment
        for run, boundaries in _split_at_gaps(audio, words)
        for segment in _group_sentences(run, boundaries, max_seconds)
    ]
    # Long gaps, and gaps with untranscribed speech, become segments without words.
    for before, after in pairwise([Segment(0.0, 0.0), *segments, Segment(audio.seconds, audio.seconds)]):
        start, length = before.end, after.start - before.end
        has_speech = audio.measure_speech(start, after.start) >= _PADDING_SECONDS
        if length > 0 and (not words or length >= LONG_GAP_SECONDS or has_speech):
            count = ceil(length / max_seconds)
            times = [start + length * index / count for index in range(count + 1)]
            segments += [Segment(*span) for span in pairwise(times)]
    return sorted(segments, key=lambda segment: segment.start)


def find_boundary_between(audio: AudioProfile, before: Word, after: Word) -> Boundary:
    """Return the best cut between the adjacent words `before` and `after`."""
    boundary = _find_boundary(audio, _get_earliest_end(before), _get_latest_start(after))
    is_sentence_end = ends_sentence(before.text, after.text)
    return replace(boundary, ends_sentence=is_sentence_end, ends_clause=ends_clause(before.text))


def _find_boundary_before(audio: AudioProfile, word: Word, earliest: float) -> Boundary:
    boundary = _find_boundary(audio, max(earliest, word.start - _SEARCH_SECONDS), _get_latest_start(word))
    is_at_start = earliest == 0 and word.start < _SEARCH_SECONDS
    return Boundary(end=0.0, start=0.0) if is_at_start and not boundary.pause_seconds else boundary


def _find_boundary_after(audio: AudioProfile, word: Word, latest: float) -> Boundary:
    boundary = _find_boundary(audio, _get_earliest_end(word), min(latest, word.end + _SEARCH_SECONDS))
    is_at_end = latest == audio.seconds and latest < word.end + _SEARCH_SECONDS
    return Boundary(end=latest, start=latest) if is_at_end and not boundary.pause_seconds else boundary


# Never crossing a word's center keeps the boundaries in order.
def _get_earliest_end(word: Word) -> float:
    return max(word.end - _EARLY_TOLERANCE_SECONDS, (word.start + word.end) / 2)


def _get_latest_start(word: Word) -> float:
    return min(word.start + _LATE_TOLERANCE_SECONDS, (word.start + word.end) / 2)


def _find_boundary(audio: AudioProfile, earliest: float, latest: float) -> Boundary:
    """Return a cut in the longest pause between two times, or else at the quietest point."""
    latest = max(earliest, latest)
    time, level = audio.find_quietest(earliest, latest, _DIP_SECONDS)
    _, wide_level = audio.find_quietest(time - _DIP_SECONDS / 2, time + _DIP_SECONDS / 2, _WIDE_DIP_SECONDS)
    peak = min(audio.measure_level(time - 1, time, 90), audio.measure_level(time, time + 1, 90))
    boundary = Boundary(end=time, start=time, depth=peak - level, wide_depth=peak - wide_level)
    pause_start, pause_end = audio.find_longest_pause(earliest, latest)
    if pause_end - pause_start < _MIN_PAUSE_SECONDS:
        return boundary
    center = (pause_start + pause_end) / 2
    end, start = min(pause_start + _PADDING_SECONDS, center), max(pause_end - _PADDING_SECONDS, center)
    return replace(boundary, end=end, start=start, pause_seconds=pause_end - pause_start)


def _split_at_gaps(audio: AudioProfile, words: list[Word]) -> Iterator[tuple[list[Word], list[Boundary]]]:
    """Yield each run of words with no long gap or skipped speech, and the boundaries around its words."""
    if not words:
        return
    gap_indices = [
        index
        for index, (before, after) in enumerate(pairwise(words), 1)
        if after.start - before.end >= LONG_GAP_SECONDS
        or audio.measure_speech(before.end, after.start) >= SKIPPED_SPEECH_SECONDS
    ]
    for first, stop in pairwise([0, *gap_indices, len(words)]):
        run = words[first:stop]
        # Each side of a gap may take half of it.
        earliest = (words[first - 1].end + run[0].start) / 2 if first else 0.0
        latest = (run[-1].end + words[stop].start) / 2 if stop < len(words) else audio.seconds
        opening = _find_boundary_before(audio, run[0], earliest)
        closing = _find_boundary_after(audio, run[-1], latest)
        yield run, [opening, *(find_boundary_between(audio, *pair) for pair in pairwise(run)), closing]


def _group_sentences(words: list[Word], boundaries: list[Boundary], max_seconds: float) -> Iterator[Segment]:
    """Yield segments of as many sentences as fit `max_seconds`. `boundaries[i]` precedes `words[i]`."""
    first = 0
    while first < len(words):
        start, stop = boundaries[first].start, first + 1
        while stop < len(words) and boundaries[stop + 1].end - start <= max_seconds:
            stop += 1
        if stop < len(words):
            stop = _choose_end(boundaries, first, stop)
        end = min(boundaries[stop].end, start + max_seconds)
        if end - start >= _ROUNDING_SECONDS:
            yield Segment(start, end, words[first:stop], (boundaries[first], boundaries[stop]))
        first = stop


def _choose_end(boundaries: Sequence[Boundary], first: int, last: int) -> int:
    """Return the index of the last clean sentence end from `first` to `last`, or of the best boundary."""
    start = boundaries[first].start
    candidates = [i for i in range(first + 1, last + 1) if boundaries[i].end - start >= _MIN_SEGMENT_SECONDS]
    for index in reversed(candidates):
        if boundaries[index].ends_sentence and boundaries[index].is_clean:
            return index
    return max(candidates, key=lambda index: boundaries[index].score, default=last)
