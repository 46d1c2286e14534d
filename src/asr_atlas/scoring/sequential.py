"""Sequential sampling: the rule that stops a run once its sample gives a precise enough error rate.

The estimate is of this corpus's pooled rate, so its interval shrinks to zero as the sample approaches the
whole corpus. In contrast, the `intervals` module estimates the rate on other speakers of the same population.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..utils.errors import InputError
from .counts import ERRORS, LENGTH, CountRows
from .grouping import CodedColumn, Floats, Indices
from .intervals import LOOP_WORDS

# Slightly above 1.96, since the rule tends to stop when the sample variance happens to be small.
_CRITICAL_VALUE = 2.05
_FIRST_CLIP_COUNT = 100
# The limits of the factor by which the sample grows from one analysis to the next.
_MIN_GROWTH, _MAX_GROWTH = 1.02, 1.5
# The probability that the remaining clips hold more worst-case clips than the upper bound allows for.
_UPPER_TAIL_PROBABILITY = 0.025


def build_sampling_order(speakers: Sequence[str], seed: int) -> Indices:
    """Return a random permutation of the clips in which every prefix holds each speaker in proportion."""
    if seed < 0:
        raise InputError(f"The seed is {seed}. Use 0 or more.")
    rng = np.random.default_rng(seed)
    codes = CodedColumn.from_values(speakers).codes
    shuffled = rng.permutation(len(codes))
    by_speaker = shuffled[np.argsort(codes[shuffled], kind="stable")]
    sizes, sorted_codes = np.bincount(codes), codes[by_speaker]
    ranks_within_speaker = np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[sorted_codes]
    # Each speaker's clips are spaced evenly between 0 and 1, from a random offset.
    positions = (ranks_within_speaker + rng.random(len(sizes))[sorted_codes]) / sizes[sorted_codes]
    return by_speaker[np.argsort(positions)]


class InterimAnalysis(NamedTuple):
    """The estimate so far and its 95% interval. All three are None until there is reference text."""

    rate: float | None
    low: float | None
    high: float | None
    stop: bool
    next_clip_count: int  # The sample size of the next analysis; the current size once `stop` is true.


class StoppingRule:
    """Decides how many of one language's clips to transcribe.

    The caller transcribes the clips in `order`, and first calls `analyze` after `first_clip_count` of them.

    Args:
        lengths: Each clip's reference length.
        speakers: Each clip's speaker, or "".
        margin: A fraction: 0.01 stops when both bounds are within one point of the estimate.
        seed: The seed of `order`.
        loop: The number of errors that one looping clip can add, or 0 if the system cannot loop.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        speakers: Sequence[str],
        margin: float,
        seed: int = 0,
        loop: int = LOOP_WORDS,
    ) -> None:
        if not 0 < margin < 1:
            raise InputError(f"The margin is {100 * margin:g} points. Use more than 0 and less than 100.")
        lengths = np.asarray(lengths)
        self._margin, self._clip_count, self._total_length = margin, lengths.size, float(lengths.sum())
        self._max_clip_errors = float(np.max(lengths, initial=loop))
        self.first_clip_count = min(_FIRST_CLIP_COUNT, self._clip_count)
        # Clips with an empty reference hold only insertions, often many, so they are a separate stratum.
        pairs = zip(speakers, lengths.tolist(), strict=True)
        strata = [f"+{speaker}" if length else "" for speaker, length in pairs]
        self.order = build_sampling_order(strata, seed)

    def analyze(self, counts: CountRows) -> InterimAnalysis:
        """Return the analysis of `counts`, which has a row for each clip of a prefix of `order`."""
        size = len(counts)
        errors, lengths = counts[:, ERRORS].sum(axis=1, dtype=float), counts[:, LENGTH].astype(float)
        is_finished, length = size >= self._clip_count, float(lengths.sum())
        max_size = self._clamp_next_size(size, _MAX_GROWTH * size)
        if not length:
            return InterimAnalysis(None, None, None, is_finished, max_size)
        rate = float(errors.sum()) / length
        if is_finished:
            return InterimAnalysis(rate, rate, rate, True, size)
        residuals = errors - rate * lengths
        variance = sum(_compute_variance(residuals[stratum]) for stratum in (lengths > 0, lengths == 0))
        total_length = max(self._total_length, length)
        # The half-widths at the current size, and those expected at each size up to the largest step.
        sizes = np.arange(size, max_size + 1)
        fractions = sizes / self._clip_count
        lower = _CRITICAL_VALUE * np.sqrt((1 - fractions) * variance * size / sizes) / length
        worst_clip_effect = max(self._max_clip_errors, float(errors.max())) / total_length
        upper = _compute_upper_half_widths(lower, fractions, worst_clip_effect)
        is_sufficient = (upper <= self._margin) & (sizes >= self.first_clip_count)
        min_rate = float(errors.sum()) / total_length  # The rate if the remaining clips have no errors.
        low, high = max(rate - float(lower[0]), min_rate), rate + float(upper[0])
        if is_sufficient[0]:
            return InterimAnalysis(rate, low, high, True, size)
        next_size = self._clamp_next_size(size, int(sizes[is_sufficient].min(initial=max_size)))
        return InterimAnalysis(rate, low, high, False, next_size)

    def _clamp_next_size(self, size: int, requested_size: float) -> int:
        next_size = min(max(requested_size, _MIN_GROWTH * size), _MAX_GROWTH * size)
        return min(max(ceil(next_size), self.first_clip_count), self._clip_count)


def _compute_upper_half_widths(half_widths: Floats, fractions: Floats, worst_clip_effect: float) -> Floats:
    """Extend the normal `half_widths` of samples of `fractions` of the corpus by unseen worst-case clips.

    A sample misses all of k such clips with probability at most (1 - fraction) ** k, which gives an exact
    upper limit for k. Its excess over the mean of that geometric distribution is independent of the sampling
    error, so the two add in quadrature. The limit is at least 1, because the normal approximation fails
    for the last few clips of a corpus.
    """
    remaining = np.maximum(1 - fractions, np.finfo(float).tiny)
    max_counts = np.maximum(np.floor(np.log(_UPPER_TAIL_PROBABILITY) / np.log(remaining)), 1)
    mean_counts = remaining / fractions
    excess = (max_counts - mean_counts) * worst_clip_effect
    return mean_counts * worst_clip_effect + np.hypot(half_widths, excess)


def _compute_variance(residuals: Floats) -> float:
    """Return one stratum's share of the variance of the sample's total. A single clip gives its square."""
    return float(len(residuals) * residuals.var(ddof=1) if len(residuals) > 1 else np.square(residuals).sum())
