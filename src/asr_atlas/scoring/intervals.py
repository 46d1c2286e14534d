"""95% confidence intervals from a seeded, studentized bootstrap over the clusters of each corpus.

An interval allows for one unseen clip that is entirely wrong. A decoder loop can add twenty times as many
errors, and a sample without one is indistinguishable from a sample of a system that never loops, so no
interval of useful width covers both. Where unseen loops matter, the interval states that assumption.
"""

from functools import lru_cache
from math import erfc, hypot, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..text.languages import is_unspaced
from ..utils.errors import InputError
from .averages import Estimate
from .counts import ERRORS, LENGTH, Unit
from .grouping import Floats, Indices, sum_by_group
from .significance import approximate_critical_value, compute_degrees_of_freedom

RESAMPLES = 2_000
MAX_RESAMPLES = 100_000
# A loop fills the decoder's context, which for Whisper is about this many words.
LOOP_WORDS = 220
# The rule of three: an event absent from N trials has a probability below 3 / N, with 95% confidence.
MAX_UNSEEN_EVENTS = 3

# A stratum with more clusters is merged at random into this many bins, which are resampled. They give only
# the shape of the distribution; the standard error always comes from the clusters themselves.
_MAX_BINS = 128
# A resample that omits the one outlier has almost no variance, which would inflate its t statistic. This
# floor gives a single outlier the Poisson bound for a single event: about five times its size.
_MIN_RELATIVE_STANDARD_ERROR = 0.2
# The smallest half-width, in errors: the Poisson upper bound after observing none.
_MIN_HALF_WIDTH_ERRORS = 3.7
# A lower bound below this fraction of the rate may be due to a loop, so it is recomputed with capped rates.
_SUSPECT_LOWER_BOUND_FRACTION = 0.75


class _HalfWidths(NamedTuple):
    lower: float
    upper: float
    # From the percentile bootstrap. One looping clip makes the standard error as large as the loop, yet the
    # rate cannot fall much further than by losing that clip.
    percentile_lower: float


def compute_interval(
    estimate: Estimate, unit: Unit = "word", *, seed: int = 0, resamples: int = RESAMPLES
) -> tuple[float, float] | None:
    """Return the interval of a rate in `unit`, or None if `estimate` has insufficient data."""
    widths = _compute_half_widths(estimate, seed, resamples)
    if widths is None:
        return None
    low = estimate.rate - min(widths.lower, widths.percentile_lower)
    # More errors are never evidence of a lower rate, so a loop's extra errors must not reduce the bound.
    capped = estimate.cap_rates() if low < _SUSPECT_LOWER_BOUND_FRACTION * estimate.rate else None
    if capped and (capped_widths := _compute_half_widths(capped, seed, resamples)):
        low = max(low, capped.rate - min(capped_widths.lower, capped_widths.percentile_lower))
    return max(low, 0.0), estimate.rate + widths.upper + _compute_rate_correction(estimate, unit)


def compute_difference_interval(estimate: Estimate, *, seed: int = 0) -> tuple[float, float] | None:
    """Return the interval of a difference of rates, or None if `estimate` has insufficient data.

    A looping clip extends only the bound towards which it moves the difference.
    """
    widths = _compute_half_widths(estimate, seed, RESAMPLES)
    if widths is None:
        return None
    low, high = estimate.rate - widths.lower, estimate.rate + widths.upper
    if (capped := estimate.cap_rates(1)) and (widths := _compute_half_widths(capped, seed, RESAMPLES)):
        low = max(low, capped.rate - widths.lower)
    if (capped := estimate.cap_rates(-1)) and (widths := _compute_half_widths(capped, seed, RESAMPLES)):
        high = min(high, capped.rate + widths.upper)
    correction = _compute_difference_correction(estimate)
    return (
        estimate.rate - hypot(estimate.rate - low, min(correction, 0)),
        estimate.rate + hypot(high - estimate.rate, max(correction, 0)),
    )


def _compute_half_widths(estimate: Estimate, seed: int, resamples: int) -> _HalfWidths | None:
    if seed < 0 or not 100 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"Use a seed of 0 or more and between 100 and {MAX_RESAMPLES:,} resamples.")
    if estimate.insufficient_data_note:
        return None
    min_width = _MIN_HALF_WIDTH_ERRORS * estimate.error_weight
    standard_error = float(np.sqrt(np.square(estimate.deviations).sum()))
    if standard_error < 1e-12:
        return _HalfWidths(min_width, min_width, min_width)
    strata = [estimate.deviations[members] / standard_error for members in estimate.averaging.stratum_members]
    shifts, standard_errors = _resample(strata, seed, resamples)
    t_statistics = np.sort(shifts / standard_errors)
    # With few speakers, the bootstrap mistakes random asymmetry for skew, and its percentiles are too narrow.
    # Student's critical value is therefore the minimum on each side, and sets the percentile's level.
    variances = np.array([np.square(deviations).sum() for deviations in strata])
    degrees_of_freedom = np.maximum(compute_degrees_of_freedom(variances, estimate.stratum_sizes), 2)
    critical_value = float(approximate_critical_value(degrees_of_freedom))
    tail_index = int(0.025 * resamples)
    percentile_index = int(erfc(critical_value / sqrt(2)) / 2 * resamples)
    multiples = (
        max(critical_value, t_statistics[-1 - tail_index]),
        max(critical_value, -t_statistics[tail_index]),
        -np.sort(shifts)[percentile_index],
    )
    return _HalfWidths(*(max(min_width, float(multiple) * standard_error) for multiple in multiples))


def _resample(strata: list[Floats], seed: int, resamples: int) -> tuple[Floats, Floats]:
    """Return each resample's shift and standard error, from deviations whose squares sum to 1."""
    rng = np.random.default_rng(seed)
    shifts, variances = np.zeros(resamples), np.zeros(resamples)
    for deviations in strata:
        bins = _bin_deviations(deviations, rng)
        size = len(bins)
        sums = _draw_counts(size, seed, resamples) @ np.stack([bins, bins**2], axis=1).astype(np.float32)
        # Strata of equal size share their draws, so each uses them in a different order.
        shift, squares = sums[rng.permutation(resamples)].T
        shifts += shift
        variances += (squares - shift**2 / size) * size / (size - 1)
    return shifts, np.sqrt(np.maximum(variances, _MIN_RELATIVE_STANDARD_ERROR**2))


def _bin_deviations(deviations: Floats, rng: np.random.Generator) -> Floats:
    """Return the values to resample for one stratum. Sorting makes them independent of the clips' order."""
    if len(deviations) == 1:
        return np.array([deviations[0] / sqrt(2), -deviations[0] / sqrt(2)])
    ordered = np.sort(deviations)
    if len(ordered) <= _MAX_BINS:
        return ordered
    return sum_by_group(rng.permutation(len(ordered)) % _MAX_BINS, ordered)


@lru_cache(maxsize=32)
def _draw_counts(size: int, seed: int, resamples: int) -> NDArray[np.float32]:
    """Return how often each of `size` values is drawn in each resample. Systems and slices share these."""
    draws = np.random.default_rng([seed, size]).integers(size, size=(resamples, size))
    draws += np.arange(0, resamples * size, size)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float32)


def get_loop_error_count(unit: Unit, language: str) -> int:
    """Return the number of errors in `unit` that one looping clip in `language` can add."""
    if unit == "word":
        return LOOP_WORDS
    characters_per_word = 2 if is_unspaced(language) else 5
    return LOOP_WORDS * characters_per_word


def _get_clip_loop_errors(estimate: Estimate, unit: Unit) -> Indices:
    languages = estimate.averaging.clips.get_coded_column("language")
    error_counts = np.array([get_loop_error_count(unit, language) for language in languages.labels], np.intp)
    return error_counts[languages.codes[estimate.averaging.rows]]


def _compute_rate_correction(estimate: Estimate, unit: Unit) -> float:
    """Return the amount to add to the upper bound of `estimate`: the effect of one entirely wrong clip.

    A bootstrap cannot exceed the sample's tail. As in Fay and Feuer's interval for weighted counts, the bound
    therefore includes one more event of the largest weight. A failure affects one decoder context, so in a
    long recording it adds no more errors than a loop does.
    """
    lengths = estimate.counts[:, LENGTH].take(estimate.averaging.rows)
    return float(np.max(estimate.clip_weights * np.minimum(lengths, _get_clip_loop_errors(estimate, unit))))


def _compute_difference_correction(estimate: Estimate) -> float:
    """Return the correction for a difference of two groups' rates. Its sign selects the bound to extend.

    Each group is allowed one unseen clip with as many errors as the worst clip of either group, up to an
    error rate of 100%. The two effects cancel in groups of equal size. Otherwise the smaller group dominates.
    """
    counts = estimate.counts.take(estimate.averaging.rows, axis=0)
    effects = estimate.clip_weights * np.minimum(counts[:, LENGTH], counts[:, ERRORS].sum(axis=1).max())
    return float(effects.max() + effects.min())


def describe_assumption(estimate: Estimate, unit: Unit, upper_bound: float) -> str | None:
    """Return a sentence that states what the interval of `estimate` assumes about unseen loops.

    Return None if they would add less than the distance from the rate to `upper_bound`: the interval then
    keeps its coverage without the assumption.
    """
    loop_effects = estimate.clip_weights * _get_clip_loop_errors(estimate, unit)
    if MAX_UNSEEN_EVENTS * float(loop_effects.mean()) <= upper_bound - estimate.rate:
        return None
    clip_count = len(estimate.averaging.rows)
    return f"The interval assumes no failure, such as looping, too rare to appear in {clip_count:,} clips."
