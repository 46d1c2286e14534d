"""One system's per-clip counts and flags. Every average, interval and test is computed from these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..text.languages import canonicalize_language
from ..utils.errors import InputError, format_values
from .alignment import count_pairs
from .counts import UNITS, CountRows, Unit
from .grouping import CodedColumn, Indices, Mask, combine_codes
from .inputs import References, to_column, to_pairs
from .protocol import Protocol
from .sex_labels import parse_sex_labels

type Flags = NDArray[np.uint8]

# The units of resampling, in order of preference.
CLUSTER_KINDS = ("speaker", "recording", "clip")


class ClipFlag(IntFlag):
    """The bits of `ScoredClips.flags`. They are stored with a run's counts, so their values are fixed."""

    MISSING = 1  # The clip failed, or the file has no prediction for it. Its counts are deletions.
    EMPTY = 2
    LOOPING = 4
    WRONG_SCRIPT = 8
    OTHER_LANGUAGE = 16  # The system's output language differs from the language of the reference.
    SELF_DRAFTED = 32  # The reference is an unreviewed draft by this system.
    STALE = 64  # The audio has changed since the prediction was made.
    UNCHECKED = 128  # The text was not examined, so EMPTY, LOOPING and WRONG_SCRIPT are unknown.


def has_flag(flags: Flags, flag: ClipFlag) -> Mask:
    """Return a mask of the clips that have any bit of `flag`."""
    return (flags & np.uint8(flag)).astype(bool)


def with_flag(flags: Flags, flag: ClipFlag, rows: Sequence[int] | NDArray[np.bool_ | np.intp]) -> Flags:
    """Return a copy of `flags` with `flag` set at `rows`, which is a mask or a sequence of indices."""
    updated = flags.copy()
    if len(rows):
        updated[rows] |= np.uint8(flag)
    return updated


class Clusters(NamedTuple):
    """For each clip, the code of its cluster, and that cluster's kind as an index into `CLUSTER_KINDS`."""

    codes: Indices
    kinds: Indices


@dataclass(frozen=True, eq=False)
class ScoredClips:
    """Error counts with the labels of each clip. A clip's key is (corpus, language, id).

    Attributes:
        columns: Each clip's labels as text, where "" is unknown. `language` is required.
        word: The counts in words.
        char: The counts in characters.
        skipped: The clips that the normalizer's rules exclude.
        signatures: The normalizer's signature for each language.
        flags: Each clip's `ClipFlag` bits.
        is_sample: The clips are a random sample of a test set, so the others do not count as missing.
        pending_clips: The number of clips that an unfinished run has yet to transcribe. They have no rows.
    """

    columns: Mapping[str, Sequence[str]]
    word: CountRows
    char: CountRows
    skipped: Mask
    signatures: Mapping[str, str]
    flags: Flags = field(default_factory=lambda: np.zeros(0, np.uint8))
    is_sample: bool = False
    pending_clips: int = 0
    _coded_columns: dict[str, CodedColumn] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not len(self.flags):
            object.__setattr__(self, "flags", np.full(len(self), ClipFlag.UNCHECKED, np.uint8))

    def __len__(self) -> int:
        return len(self.skipped)

    def get_counts(self, unit: Unit) -> CountRows:
        """Return the per-clip counts in `unit`."""
        return self.word if unit == "word" else self.char

    def select(self, mask: ArrayLike) -> Self:
        """Return the clips that `mask`, a boolean mask or an array of indices, selects."""
        rows = np.arange(len(self))[np.asarray(mask)] if np.size(mask) else np.arange(0)
        indices = rows.tolist()
        columns = {name: [values[row] for row in indices] for name, values in self.columns.items()}
        if "sex" in columns:
            # The meaning of "M" depends on the column's other labels, so it is resolved before selecting.
            codes, labels = self.get_coded_column("sex")
            columns["sex"] = [labels[code] for code in codes[rows].tolist()]
        arrays = {name: getattr(self, name)[rows] for name in ("word", "char", "skipped", "flags")}
        return replace(self, columns=columns, **arrays)

    def with_flags(self, flags: Flags, *, is_sample: bool = False, pending_clips: int = 0) -> Self:
        """Return the same counts and columns with other `flags`, `is_sample` and `pending_clips`."""
        flagged = replace(self, flags=flags, is_sample=is_sample, pending_clips=pending_clips)
        flagged._coded_columns.update(self._coded_columns)
        return flagged

    @property
    def has_machine_reference(self) -> Mask:
        """A mask of the clips whose reference is an unreviewed machine draft."""
        if "text_origin" not in self.columns:
            return np.zeros(len(self), bool)
        return self.get_coded_column("text_origin").is_in(["machine"])

    def get_coded_column(self, name: str) -> CodedColumn:
        """Return the column `name` as codes, with languages and sexes in their canonical form."""
        if name not in self._coded_columns:
            if name not in self.columns:
                raise InputError(
                    f"There is no column {name!r}. Choose from {format_values(self.columns, 20)}."
                )
            column = CodedColumn.from_values(self.columns[name])
            if name == "language":
                column = column.rename_labels(canonicalize_language)
            elif name == "sex":
                sexes = parse_sex_labels(column.labels, "The sex column")
                column = column.rename_labels(lambda label: sexes[label])
            self._coded_columns[name] = column
        return self._coded_columns[name]

    @cached_property
    def corpora(self) -> Indices:
        """Each clip's code for its language and corpus, the scope in which ids and speakers are unique."""
        languages = self.get_coded_column("language").codes
        if "corpus" not in self.columns:
            return languages
        return combine_codes(languages, self.get_coded_column("corpus").codes)

    @cached_property
    def clusters(self) -> Clusters:
        """Each clip's cluster: its speaker if known, else its recording if known, else the clip itself."""
        return self.cluster_by(CLUSTER_KINDS[:-1])

    def cluster_by(self, names: Sequence[str]) -> Clusters:
        """Return each clip's cluster, from the first of the columns `names` that has a value for the clip."""
        codes = np.arange(len(self))
        kinds = np.full(len(self), CLUSTER_KINDS.index("clip"))
        for name in reversed(names):
            if name in self.columns:
                column = self.get_coded_column(name)
                is_known = column.match(str.strip)
                codes[is_known] = column.codes[is_known]
                kinds[is_known] = CLUSTER_KINDS.index(name)
        return Clusters(combine_codes(self.corpora * len(CLUSTER_KINDS) + kinds, codes), kinds)


def score_clips(
    references: References,
    predictions: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    protocol: Protocol,
    *,
    units: Sequence[Unit] = UNITS,
) -> ScoredClips:
    """Count each clip's errors under the rules of its language.

    Args:
        references: Per clip, a string or a list of valid strings.
        predictions: A string per clip.
        columns: Per-clip labels by column name. `language` is required.
        protocol: Supplies the normalizer and its settings.
        units: The units to count in. The counts in any other unit are zero.
    """
    references, predictions = to_pairs(references, predictions)
    size = len(predictions)
    columns = dict(columns)
    for name, cells in columns.items():
        # A valid list is not copied, so that systems can share it.
        if type(cells) is not list or len(cells) != size or set(map(type, cells)) != {str}:
            columns[name] = to_column(name, cells, size)
    signatures: dict[str, str] = {}
    word, char = np.zeros((2, size, 4), np.int32)
    clips = ScoredClips(columns, word, char, np.zeros(size, bool), signatures)
    for language, rows in clips.get_coded_column("language").split(np.arange(size)):
        indices = rows.tolist()
        word[rows], char[rows], clips.skipped[rows], signatures[language] = count_pairs(
            references if len(rows) == size else [references[row] for row in indices],
            predictions if len(rows) == size else [predictions[row] for row in indices],
            language=language,
            normalizer=protocol.normalizer,
            equivalences=protocol.equivalences,
            units=units,
            sclite_braces=protocol.sclite_braces,
        )
    return clips
