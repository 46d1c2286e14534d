"""Text columns as integer codes, so that grouping is array arithmetic."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Indices = NDArray[np.intp]
type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]


class CodedColumn(NamedTuple):
    """A column as indices into its sorted labels. Sorting makes results independent of row order."""

    codes: Indices
    labels: list[str]

    @classmethod
    def from_values(cls, values: Sequence[str]) -> "CodedColumn":
        """Return the coded form of `values`, which has one label per row."""
        labels = sorted(set(values))
        codes = {label: code for code, label in enumerate(labels)}
        return cls(np.fromiter(map(codes.__getitem__, values), np.intp, len(values)), labels)

    def rename_labels(self, rename: Callable[[str], str]) -> "CodedColumn":
        """Return the column with `rename` applied to each label. Labels that become equal are merged."""
        merged = CodedColumn.from_values([rename(label) for label in self.labels])
        return CodedColumn(merged.codes[self.codes], merged.labels)

    def match(self, predicate: Callable[[str], object]) -> Mask:
        """Return a mask of the rows whose label satisfies `predicate`."""
        is_match: Mask = np.array([bool(predicate(label)) for label in self.labels], dtype=bool)[self.codes]
        return is_match

    def is_in(self, labels: Container[str]) -> Mask:
        """Return a mask of the rows whose label is one of `labels`."""
        return self.match(lambda label: label in labels)

    def find_labels(self, rows: Indices) -> list[str]:
        """Return the sorted labels that occur in `rows`."""
        return [self.labels[code] for code in np.bincount(self.codes[rows]).nonzero()[0].tolist()]

    def split(self, rows: Indices) -> Iterator[tuple[str, Indices]]:
        """Yield each label that occurs in `rows`, with its rows."""
        for indices in group_indices(self.codes[rows]):
            yield self.labels[self.codes[rows[indices[0]]]], rows[indices]


def group_indices(codes: Indices) -> list[Indices]:
    """Return the indices of each distinct value of `codes`, lowest value first."""
    order = np.argsort(codes, kind="stable")
    boundaries = [*find_run_starts(codes[order]).tolist(), len(codes)]
    return [order[start:end] for start, end in pairwise(boundaries)]


def find_run_starts(codes: Indices) -> Indices:
    """Return the index at which each run of equal `codes` begins."""
    is_start = np.ones(len(codes), bool)
    is_start[1:] = codes[1:] != codes[:-1]
    return is_start.nonzero()[0]


def renumber(codes: Indices) -> Indices:
    """Return `codes` numbered from 0 without gaps, in the same order."""
    if len(codes) and codes.max() < 8 * len(codes):  # Counting is several times as fast as sorting.
        return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    return np.unique(codes, return_inverse=True)[1]


def combine_codes(outer: Indices, inner: Indices) -> Indices:
    """Return one code for each distinct pair of an `outer` and an `inner` code."""
    return renumber(outer * (inner.max(initial=0) + 1) + inner)


def sum_by_group(groups: Indices, values: Floats | Mask) -> Floats:
    """Return the sum of `values` for each code in `groups`."""
    return np.bincount(groups, values).astype(float, copy=False)


def find_first_rows(groups: Indices) -> Indices:
    """Return the first index of each code in `groups`, which is numbered without gaps."""
    first_rows = np.full(groups.max(initial=-1) + 1, len(groups))
    np.minimum.at(first_rows, groups, np.arange(len(groups)))
    return first_rows
