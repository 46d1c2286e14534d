"""Seeded coverage of the intervals on skewed counts, with empty references, loops and unbalanced groups."""

import runpy

import numpy as np
import pytest
from support.counts import build_scored_clips

from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import summarize

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def simulation(repository):
    return runpy.run_path(str(repository / "eval" / "simulations" / "heavy_tails.py"))


def generate_counts(rate, mean_length, empty_fraction=0.0):
    """Return overdispersed counts. A clip with an empty reference has 25 to 50 insertions."""
    rng = np.random.default_rng(0)
    lengths = 1 + rng.negative_binomial(4, 4 / (3 + mean_length), 2_000)
    counts = build_scored_clips(rng.poisson(rate * lengths * rng.gamma(0.7, 1 / 0.7, 2_000)), lengths).word
    empty_count = round(empty_fraction * 2_000)
    counts[:empty_count] = 0
    counts[:empty_count, 2] = rng.integers(25, 51, empty_count)
    return counts


@pytest.mark.parametrize("clip_count", [20, 50, 100])
def test_rate_coverage_with_insertions_on_rare_empty_references(simulation, clip_count):
    population = simulation["Population"](generate_counts(0.1, 22, empty_fraction=0.027))
    coverage = simulation["simulate_rate"](population, clip_count, 200)
    assert coverage.covered >= 0.92
    assert coverage.false_positive_rate <= 0.07


def test_rate_interval_stays_narrow_without_outliers(simulation):
    coverage = simulation["simulate_rate"](simulation["Population"](generate_counts(0.06, 9)), 300, 300)
    assert 0.94 <= coverage.covered <= 0.995
    assert coverage.median_width < 0.04


def test_rare_loops_are_covered_if_sampled_and_otherwise_stated_as_an_assumption(simulation):
    population = simulation["Population"](generate_counts(0.06, 9), loop_probability=1 / 850)
    coverage = simulation["simulate_rate"](population, 871, 200)
    assert coverage.covered_given_outlier >= 0.95
    assert coverage.covered_or_assumption_stated >= 0.95
    assert coverage.false_positive_rate <= 0.07


@pytest.mark.parametrize("design", [(20, 130, 1), (130, 20, 1), (5, 70, 1), (5, 25, 5)])
@pytest.mark.parametrize(("rate", "mean_length", "empty_fraction"), [(0.06, 9, 0), (0.1, 22, 0.027)])
def test_gap_coverage_with_unbalanced_groups(simulation, design, rate, mean_length, empty_fraction):
    population = simulation["Population"](generate_counts(rate, mean_length, empty_fraction))
    covered, _ = simulation["simulate_gap"](population, design, 200)
    assert covered >= 0.93


def test_gap_interval_does_not_depend_on_row_order():
    counts, sexes = generate_counts(0.1, 22, empty_fraction=0.027)[::10], np.array(["f"] * 20 + ["m"] * 180)
    intervals = []
    for order in (np.arange(200), np.random.default_rng(0).permutation(200)):
        clips = build_scored_clips(counts[order, :3].sum(axis=1), counts[order, 3], sex=sexes[order])
        summary = summarize(clips, Protocol())
        intervals.append([*summary["word"]["interval"], *summary["sex"]["pooled_gap"]["interval"]])
    assert intervals[0] == pytest.approx(intervals[1])
