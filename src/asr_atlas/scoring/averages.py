"""Pooled, macro, nested and per-clip averages, and their jackknife deviations.

Errors are pooled within each innermost group, and each level is an unweighted mean of the one inside it.
Any average is therefore a weighted sum of the clips' errors, which gives each speaker's influence on it.

Terms:
    cell: an innermost fixed group, such as a language.
    cluster: the unit of resampling: a speaker, a recording or a clip.
    stratum: the clusters of one corpus in one cell, which are resampled together.
    block: a cluster's clips in one innermost group. Only their total counts matter.
    part: a cluster's blocks in one cell.
    share: the fraction of the average that a group, part or cell carries.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple, final

import numpy as np

from ..utils.errors import format_values
from .clips import CLUSTER_KINDS, ScoredClips
from .counts import ERRORS, LENGTH, SUBSTITUTIONS, CountRows, Counts
from .grouping import (
    Floats,
    Indices,
    Mask,
    combine_codes,
    find_first_rows,
    find_run_starts,
    group_indices,
    renumber,
    sum_by_group,
)

# Languages and corpora are fixed by a benchmark. These levels are samples: a new test set has other values.
SAMPLED_LEVELS = ("id", "speaker", "recording")
MIN_CLUSTERS = 5
# An average has no interval if its cells with fewer than MIN_CLUSTERS together exceed this share.
MAX_SMALL_CELL_SHARE = 0.25
NOT_ENOUGH_DATA = "not enough data"


class _Blocks(NamedTuple):
    sorted_rows: Indices  # The clips, ordered by block.
    starts: Indices  # Where each block starts in `sorted_rows`.
    representatives: Indices  # For each block, the index in `Averaging.rows` of one of its clips.


class _Parts(NamedTuple):
    by_block: Indices  # Each block's part.
    cells: Indices  # Each part's cell.
    clusters: Indices  # Each part's cluster.


class Averaging:
    """The grouping of the `rows` of `clips` by `levels`. It holds no counts, so systems can share it.

    Attributes:
        paths: For each depth from 0 to the number of levels, each row's group at that depth.
        cells: Each row's cell.
    """

    def __init__(self, clips: ScoredClips, rows: Indices, levels: Sequence[str]) -> None:
        self.clips, self.rows = clips, rows
        self.fixed_levels = list(takewhile(lambda level: level not in SAMPLED_LEVELS, levels))
        self.paths = [np.zeros(len(rows), np.intp)]
        for level in levels:
            self.paths.append(combine_codes(self.paths[-1], self._get_codes(level)))
        self.cells = self.paths[len(self.fixed_levels)]

    def _get_codes(self, level: str) -> Indices:
        if level == "id":
            return np.arange(len(self.rows))
        column = self.clips.get_coded_column(level)
        return (self.clips.cluster_by([level]) if level in SAMPLED_LEVELS else column).codes[self.rows]

    @cached_property
    def _ancestors(self) -> list[Indices]:
        """For each depth, the group that contains each innermost group."""
        first_rows = find_first_rows(self.paths[-1])
        return [path[first_rows] for path in self.paths]

    @cached_property
    def _clusters(self) -> Indices:
        """Each row's cluster, numbered without gaps."""
        return renumber(self.clips.clusters.codes[self.rows])

    @cached_property
    def _cluster_rows(self) -> Indices:
        """For each cluster, the index in `clips` of its first clip."""
        return self.rows[find_first_rows(self._clusters)]

    @cached_property
    def strata(self) -> Indices:
        """Each cluster's stratum. A cluster that spans several cells belongs to the first of them."""
        cells = np.full(len(self._cluster_rows), len(self.rows))
        np.minimum.at(cells, self._clusters, self.cells)
        return combine_codes(self.clips.corpora[self._cluster_rows], cells)

    @cached_property
    def stratum_members(self) -> list[Indices]:
        """Each stratum's clusters."""
        return group_indices(self.strata)

    @cached_property
    def _blocks(self) -> _Blocks:
        codes = combine_codes(self._clusters, self.paths[-1])
        order = np.argsort(codes, kind="stable")
        starts = find_run_starts(codes[order])
        return _Blocks(self.rows[order], starts, order[starts])

    @cached_property
    def groups(self) -> Indices:
        """Each block's innermost group."""
        return self.paths[-1][self._blocks.representatives]

    @cached_property
    def parts(self) -> _Parts:
        """The grouping of the blocks into parts."""
        cells = self.cells[self._blocks.representatives]
        clusters = self._clusters[self._blocks.representatives]
        parts = combine_codes(clusters, cells)
        first_blocks = find_first_rows(parts)
        return _Parts(parts, cells[first_blocks], clusters[first_blocks])

    @cached_property
    def resampled(self) -> dict[str, int]:
        """The number of clusters of each kind that occurs."""
        counts = np.bincount(self.clips.clusters.kinds[self._cluster_rows]).tolist()
        return {kind: count for kind, count in zip(CLUSTER_KINDS, counts, strict=False) if count}

    def get_cell_name(self, cell: int) -> str:
        """Return the labels of `cell`, such as "es/fleurs"."""
        row = self.rows[np.argmax(self.cells == cell)]
        columns = map(self.clips.get_coded_column, self.fixed_levels)
        return "/".join(column.labels[column.codes[row]] or "unknown" for column in columns)

    def _compute_shares(self, has_text: Mask) -> Floats:
        """Return each innermost group's share of the average, which is 0 without reference text."""
        shares = has_text.astype(float)
        for parents, children in pairwise(ancestors[has_text] for ancestors in self._ancestors):
            # These weights sum to 1 within each child, so their sum within a parent counts its children.
            weights = 1 / np.bincount(children)[children]
            shares[has_text] /= np.bincount(parents, weights)[parents].round()
        return shares

    def sum_blocks(self, counts: CountRows) -> Floats:
        """Return the totals of `counts`, with a row for each of the four counts and a column per block."""
        rows, starts, _ = self._blocks
        # Differences of cumulative sums are several times as fast as summing many short slices.
        cumulative = np.cumsum(np.take(counts, rows, axis=0), axis=0, dtype=np.int64)
        totals = cumulative.take(np.append(starts[1:], len(rows)) - 1, axis=0)
        totals[1:] -= totals[:-1]
        return np.ascontiguousarray(totals.T, dtype=float)

    def estimate(self, counts: CountRows, factors: Floats | None = None) -> "Estimate | None":
        """Return the average of `counts`, or None if there is no reference text.

        Args:
            counts: A row for every clip of `clips`.
            factors: A multiplier for the weight of each of `rows`. Opposite signs give a difference of rates.
        """
        if not counts[self.rows, LENGTH].any():
            return None
        blocks = self.sum_blocks(counts)
        lengths = np.bincount(self.groups, blocks[LENGTH])
        shares = self._compute_shares(lengths > 0)
        if factors is not None:
            shares[self.groups] *= factors[self._blocks.representatives]
        return Estimate(self, counts, blocks, np.maximum(lengths, 1), shares)


@final
@dataclass(frozen=True, eq=False)
class Estimate:
    """An average of one system's counts, and the influence of each cluster on it."""

    averaging: Averaging
    counts: CountRows  # Of all clips, not only the averaging's rows.
    blocks: Floats  # From `Averaging.sum_blocks`.
    group_lengths: Floats  # 1 for a group without reference text.
    group_shares: Floats

    @property
    def total(self) -> Counts:
        """The pooled counts."""
        return Counts(*map(int, self.blocks.sum(axis=1)))

    @cached_property
    def _block_errors(self) -> Floats:
        return np.asarray(self.blocks[ERRORS].sum(axis=0))

    @cached_property
    def _block_weights(self) -> Floats:
        return (self.group_shares / self.group_lengths)[self.averaging.groups]

    @property
    def clip_weights(self) -> Floats:
        """For each of the averaging's rows, the increase in the average from one more error."""
        return (self.group_shares / self.group_lengths)[self.averaging.paths[-1]]

    @cached_property
    def error_weight(self) -> float:
        """The increase in the average from one more error, averaged over the groups by their shares."""
        shares = np.abs(self.group_shares)
        return float(np.average(shares / self.group_lengths, weights=shares))

    @cached_property
    def rate(self) -> float:
        """The average error rate."""
        return self.compute_rate(self._block_errors)

    def compute_rate(self, block_errors: Floats) -> float:
        """Return the average of one kind of error, given its count in each block."""
        # Integers are summed first, so that a pooled rate is exactly errors over length.
        group_errors = sum_by_group(self.averaging.groups, block_errors)
        return float(np.sum(self.group_shares * group_errors / self.group_lengths))

    def cap_rates(self, sign: int = 1) -> "Estimate | None":
        """Return the estimate with clips' error rates capped at 100%, or None if no rate exceeds that.

        Only the clips whose weight has `sign` are capped. Negative weights occur in a difference of rates.
        """
        rows = self.averaging.rows
        counts = self.counts.take(rows, axis=0)
        signs = np.sign(self.group_shares)[self.averaging.paths[-1]]
        excessive = rows[(counts[:, ERRORS].sum(axis=1) > counts[:, LENGTH]) & (signs == sign)]
        if not len(excessive):
            return None
        capped = self.counts.copy()
        capped[excessive, ERRORS] = 0
        capped[excessive, SUBSTITUTIONS] = capped[excessive, LENGTH]
        return replace(self, counts=capped, blocks=self.averaging.sum_blocks(capped))

    @cached_property
    def _part_shares(self) -> Floats:
        return sum_by_group(self.averaging.parts.by_block, self._block_weights * self.blocks[LENGTH])

    @cached_property
    def _cell_shares(self) -> Floats:
        return sum_by_group(self.averaging.parts.cells, self._part_shares)

    @cached_property
    def _cell_sizes(self) -> Floats:
        """Each cell's number of clusters with reference text."""
        return sum_by_group(self.averaging.parts.cells, self._part_shares != 0)

    @cached_property
    def insufficient_data_note(self) -> str | None:
        """The reason why there is too little data for an interval or a test, or None if there is enough."""
        shares, sizes = np.abs(self._cell_shares), self._cell_sizes
        is_small = (sizes > 0) & (sizes < MIN_CLUSTERS)
        if shares[is_small].sum() > MAX_SMALL_CELL_SHARE * shares.sum() + 1e-9:
            min_size, cells = MIN_CLUSTERS, np.flatnonzero(is_small).tolist()
        else:
            min_size, cells = 2, np.flatnonzero(sizes == 1).tolist()
        if not cells:
            return None
        kinds = " or ".join(f"{kind}s" for kind in self.averaging.resampled)
        if len(shares) == 1:
            return f"{NOT_ENOUGH_DATA}: needs {min_size} {kinds} and has {sizes[0]:.0f}"
        names = format_values([self.averaging.get_cell_name(cell) for cell in cells[:5]])
        remainder = f" and {len(cells) - 5:,} more" if len(cells) > 5 else ""
        return f"{NOT_ENOUGH_DATA}: fewer than {min_size} {kinds} in {names}{remainder}"

    @cached_property
    def stratum_sizes(self) -> Floats:
        """Each stratum's effective number of clusters, by Kish's formula."""
        strata = self.averaging.strata
        shares = sum_by_group(self.averaging.parts.clusters, np.abs(self._part_shares))
        squares: Floats = np.maximum(sum_by_group(strata, shares**2), 1e-300)
        return sum_by_group(strata, shares) ** 2 / squares

    @cached_property
    def deviations(self) -> Floats:
        """Each cluster's jackknife deviation, scaled so that the squares sum to the variance.

        A plain residual would understate the influence of a speaker who contributes most of a cell's words.
        """
        parts, cells, clusters = self.averaging.parts
        errors = sum_by_group(parts, self._block_weights * self._block_errors)
        shares = np.where(self._cell_shares == 0, 1, self._cell_shares)
        residuals = errors - (sum_by_group(cells, errors) / shares)[cells] * self._part_shares
        # Omitting a part changes its cell's rate by its residual over the share of the cell that remains.
        remaining_shares = np.maximum(1 - self._part_shares / shares[cells], 1e-9)
        size_factors = (1 - 1 / np.maximum(self._cell_sizes, 1))[cells]
        influences = sum_by_group(clusters, residuals / remaining_shares * size_factors)
        strata = self.averaging.strata
        sizes = np.bincount(strata)
        # The only cluster of a stratum is not centred, so it keeps its distance from its cell's rate.
        means: Floats = np.where(sizes > 1, sum_by_group(strata, influences) / sizes, 0)
        scales: Floats = np.sqrt(sizes / np.maximum(sizes - 1, 1))
        return (influences - means[strata]) * scales[strata]
