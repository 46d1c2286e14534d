"""Paired t-tests on the clusters' jackknife deviations, with Holm's correction.

A resampling test cannot give a p-value below one over its number of resamples, and among 30 systems Holm's
correction requires 0.0001. Student's distribution is computed here, because importing SciPy takes longer
than comparing small files.
"""

from collections.abc import Mapping, Sequence
from math import lgamma

import numpy as np

from .averages import Estimate
from .grouping import Floats

# Beyond this the distribution is normal to three digits, and the continued fraction would need more terms.
_MAX_DEGREES_OF_FREEDOM = 2_000.0
_CONTINUED_FRACTION_TERMS = 60


def compute_paired_differences(systems: Mapping[str, Estimate], pairs: Sequence[tuple[str, str]]) -> Floats:
    """Return a row for each of `pairs`: the difference, its standard error and its degrees of freedom.

    All estimates in `systems` must be on the same clips.
    """
    indices = {name: index for index, name in enumerate(systems)}
    first, second = np.array([[indices[name] for name in pair] for pair in pairs]).T
    estimates = list(systems.values())
    deviations = np.stack([estimate.deviations for estimate in estimates])
    strata = estimates[0].averaging.stratum_members
    variances = np.zeros((len(strata), len(pairs)))
    for variance, members in zip(variances, strata, strict=True):
        stratum = deviations.take(members, axis=1)
        # One covariance matrix serves all pairs: Var(a - b) = Var(a) + Var(b) - 2 Cov(a, b).
        products = stratum @ stratum.T
        variance[:] = products[first, first] + products[second, second] - 2 * products[first, second]
    total_variances = variances.sum(axis=0)
    degrees_of_freedom = compute_degrees_of_freedom(variances, estimates[0].stratum_sizes)
    degrees_of_freedom[total_variances < 1e-18] = deviations.shape[1] - 1
    rates = np.array([estimate.rate for estimate in estimates])
    differences = rates[first] - rates[second]
    # A net difference of k errors has at least the Poisson variance k, even if all clusters differ equally.
    weights = np.array([estimate.error_weight for estimate in estimates])
    weights = np.maximum(weights[first], weights[second])
    min_variances = weights * np.maximum(np.abs(differences), weights)
    return np.stack([differences, np.sqrt(np.maximum(total_variances, min_variances)), degrees_of_freedom], 1)


def run_t_tests(rows: Floats) -> Floats:
    """Return the 95% bounds and the two-sided p-value for each row of `compute_paired_differences`."""
    differences, standard_errors, degrees_of_freedom = rows.T
    half_widths = compute_critical_value(degrees_of_freedom) * standard_errors
    p_values = compute_p_values(differences / standard_errors, degrees_of_freedom)
    return np.stack([differences - half_widths, differences + half_widths, p_values], axis=1)


def apply_holm_correction(p_values: Floats) -> Floats:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


def compute_degrees_of_freedom(variances: Floats, sizes: Floats) -> Floats:
    """Return the Welch-Satterthwaite degrees of freedom of the sum of `variances`, one row per stratum."""
    denominator = np.maximum((1 / np.maximum(sizes - 1, 1)) @ variances**2, 1e-300)
    return np.asarray(np.clip(variances.sum(axis=0) ** 2 / denominator, 1, max(sizes.sum(), 1)))


def compute_p_values(t: Floats, degrees_of_freedom: Floats) -> Floats:
    """Return the two-sided p-values of the statistics `t` under Student's distribution."""
    half = np.minimum(degrees_of_freedom, _MAX_DEGREES_OF_FREEDOM) / 2
    x = np.clip(half / (half + t**2 / 2), 1e-300, 1 - 1e-16)
    # The p-value is the regularized incomplete beta function I(x; half, 1/2). Its continued fraction
    # converges quickly only for small x. For large x, it is computed as 1 - I(1 - x; 1/2, half).
    mirrored = x > (half + 1) / (half + 2.5)
    a, b, x = np.where(mirrored, 0.5, half), np.where(mirrored, half, 0.5), np.where(mirrored, 1 - x, x)
    fraction = np.ones_like(x)
    for m in range(_CONTINUED_FRACTION_TERMS, 0, -1):
        fraction = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / fraction
        fraction = 1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / fraction
    tail = np.exp(a * np.log(x) + b * np.log1p(-x) - _compute_log_beta(half)) / (a * fraction)
    p_values: Floats = np.where(mirrored, 1 - tail, tail)
    return p_values


def approximate_critical_value(degrees_of_freedom: Floats) -> Floats:
    """Return `compute_critical_value` by its Cornish-Fisher series, within 1% for 2 or more degrees."""
    n = degrees_of_freedom
    return 1.95996 + (2.3723 + (2.8225 + (2.556 + 1.59 / n) / n) / n) / n


def compute_critical_value(degrees_of_freedom: Floats) -> Floats:
    """Return the statistic whose two-sided p-value is 0.05, for at least one degree of freedom."""
    n = np.minimum(degrees_of_freedom, _MAX_DEGREES_OF_FREEDOM)
    t = approximate_critical_value(n)
    for _ in range(4):  # Newton's method
        log_density = -(n + 1) / 2 * np.log1p(t**2 / n) - _compute_log_beta(n / 2)
        t = t + (compute_p_values(t, n) - 0.05) * np.sqrt(n) / (2 * np.exp(log_density))
    return t


def _compute_log_beta(a: Floats) -> Floats:
    """Return the logarithm of B(a, 1/2)."""
    return np.array([lgamma(value) + lgamma(0.5) - lgamma(value + 0.5) for value in a.tolist()])
