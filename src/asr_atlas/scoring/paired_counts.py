"""Several systems' counts, matched clip by clip."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from ..text.languages import canonicalize_language
from ..utils.errors import InputError, format_values
from .clips import Flags, ScoredClips
from .counts import UNITS, CountRows, Unit
from .grouping import Indices, Mask

_KEY_COLUMNS = ("corpus", "language", "id")
type _ClipKey = tuple[str, str, str]


class SystemCounts(NamedTuple):
    """One system's counts on the union of all systems' clips; they are 0 where `present` is false."""

    counts: dict[Unit, CountRows]
    present: Mask
    flags: Flags
    is_sample: bool
    is_missing_unknown_clips: bool  # Some of its pending clips are not in the union.


class PairedCounts:
    """The counts of `systems` on the union of their clips. Matching is slow, so a leaderboard reuses it.

    Attributes:
        systems: Each system's counts.
        clips: The union of the clips. Of their counts, only the reference lengths are meaningful.

    Raises:
        InputError: There is no system, ids are duplicated, or the normalizers differ.
    """

    def __init__(self, systems: Mapping[str, ScoredClips]) -> None:
        if not systems:
            raise InputError("There is nothing to compare. Give at least one system.")
        signatures = _merge_signatures(systems)
        # Each clip's row in the union, and those rows for each system's clips.
        key_indices: dict[_ClipKey, int] = {}
        indices: dict[str, Indices] = {}
        previous = None
        for name, clips in systems.items():
            if previous is not None and _have_equal_keys(clips, systems[previous]):
                indices[name] = indices[previous]
            else:
                rows = [key_indices.setdefault(key, len(key_indices)) for key in _get_keys(name, clips)]
                indices[name] = np.array(rows, np.intp)
            previous = name
        size = len(key_indices)
        columns = _merge_columns([(clips, indices[name]) for name, clips in systems.items()], size)
        self.systems = {name: _scatter_counts(clips, indices[name], size) for name, clips in systems.items()}
        word, char = (
            reduce(np.maximum, (system.counts[unit] for system in self.systems.values())) for unit in UNITS
        )
        self.clips = ScoredClips(columns, word, char, np.zeros(size, bool), signatures)

    def select_systems(self, names: Iterable[str]) -> Self:
        """Return the counts of the systems `names`, without matching their clips again."""
        selected = copy(self)
        selected.systems = {name: self.systems[name] for name in names}
        return selected

    def get_clips(self, name: str) -> ScoredClips:
        """Return the counts of the system `name` on the union of the clips, sharing the cached groupings."""
        clips = copy(self.clips)
        for unit, counts in self.systems[name].counts.items():
            object.__setattr__(clips, unit, counts)
        return clips

    @property
    def present(self) -> Mask:
        """A mask of the clips that any of the systems has."""
        masks = (system.present for system in self.systems.values())
        return reduce(np.logical_or, masks, np.zeros(len(self.clips), bool))


def _merge_columns(systems: Sequence[tuple[ScoredClips, Indices]], size: int) -> dict[str, list[str]]:
    """Return each clip's labels, from the first system that has the clip and a non-blank column."""
    columns: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for clips, _ in systems for name in clips.columns):
        values, is_filled = [""] * size, np.zeros(size, bool)
        for clips, indices in systems:
            if any(source := clips.columns.get(name, ())):
                rows = np.flatnonzero(~is_filled[indices])
                for row, index in zip(rows.tolist(), indices[rows].tolist(), strict=True):
                    values[index] = source[row]
                is_filled[indices] = True
        columns[name] = values
    return columns


def _scatter_counts(clips: ScoredClips, indices: Indices, size: int) -> SystemCounts:
    """Return the counts of `clips` at `indices` of the union, which has `size` clips."""
    counts = {unit: np.zeros((size, 4), np.int32) for unit in UNITS}
    for unit in UNITS:
        counts[unit][indices] = clips.get_counts(unit)
    present, flags = np.zeros(size, bool), np.zeros(size, np.uint8)
    present[indices], flags[indices] = ~clips.skipped, clips.flags
    return SystemCounts(counts, present, flags, clips.is_sample, len(clips) + clips.pending_clips > size)


def _have_equal_keys(first: ScoredClips, second: ScoredClips) -> bool:
    return all(
        list(first.columns.get(name, ())) == list(second.columns.get(name, ())) for name in _KEY_COLUMNS
    )


def _get_keys(system: str, clips: ScoredClips) -> list[_ClipKey]:
    corpora = clips.columns.get("corpus", [""] * len(clips))
    ids = clips.columns.get("id", map(str, range(len(clips))))
    keys = list(zip(corpora, map(canonicalize_language, clips.columns["language"]), ids, strict=True))
    if len(set(keys)) < len(keys):
        duplicates = format_values([key[-1] for key, count in Counter(keys).items() if count > 1])
        raise InputError(f"{system} has more than one clip with the id {duplicates}. Make ids unique.")
    return keys


def _merge_signatures(systems: Mapping[str, ScoredClips]) -> dict[str, str]:
    """Return each language's normalizer signature. Raise `InputError` if two systems disagree on one."""
    first_uses: dict[str, tuple[str, str]] = {}
    for name, clips in systems.items():
        for language, signature in clips.signatures.items():
            first_name, expected = first_uses.setdefault(language, (name, signature))
            if signature != expected:
                raise InputError(
                    f"In {language}, {first_name} was scored with {expected} and {name} with {signature}. "
                    "Score both with one normalizer."
                )
    return {language: signature for language, (_, signature) in first_uses.items()}
