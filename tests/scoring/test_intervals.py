import runpy

import kaldialign
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.counts import build_scored_clips

from asr_atlas import InputError, score
from asr_atlas.scoring.averages import Averaging
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.significance import (
    approximate_critical_value,
    compute_critical_value,
    compute_p_values,
)
from asr_atlas.scoring.summary import summarize


def compute_error_rate(clips, levels=(), seed=0):
    return summarize(clips, Protocol(levels=levels), seed=seed)["word"]


def generate_counts(speakers, seed=0):
    rng = np.random.default_rng(seed)
    speaker_codes = rng.integers(speakers, size=20 * speakers)
    lengths = rng.integers(3, 20, len(speaker_codes))
    return rng.poisson(lengths * rng.gamma(8, 0.02, speakers)[speaker_codes]), lengths, speaker_codes


def test_standard_error_equals_the_jackknife():
    errors, lengths, speaker_codes = generate_counts(12)
    masks = [speaker_codes != speaker for speaker in range(12)]
    leave_one_out = np.array([errors[mask].sum() / lengths[mask].sum() for mask in masks])
    clips = build_scored_clips(errors, lengths, speaker=speaker_codes)
    deviations = Averaging(clips, np.arange(len(speaker_codes)), ()).estimate(clips.word).deviations
    assert np.square(deviations).sum() == pytest.approx(11 * leave_one_out.var())


@pytest.mark.parametrize("speakers", [80, 600])
def test_interval_of_many_speakers_matches_scipy(speakers):
    errors, lengths, speaker_codes = generate_counts(speakers)
    expected = stats.bootstrap(
        (np.bincount(speaker_codes, errors), np.bincount(speaker_codes, lengths)),
        lambda error_sums, length_sums, axis: error_sums.sum(axis) / length_sums.sum(axis),
        paired=True,
        n_resamples=4_000,
        rng=0,
    ).confidence_interval
    actual = compute_error_rate(build_scored_clips(errors, lengths, speaker=speaker_codes))["interval"]
    assert actual == pytest.approx(list(expected), abs=0.07 * (expected.high - expected.low))


def test_interval_without_speakers_matches_kaldialign():
    errors, lengths, _ = generate_counts(50)
    references = [["a"] * length for length in lengths]
    predictions = [["b"] * count + words[count:] for count, words in zip(errors, references, strict=True)]
    expected = kaldialign.bootstrap_wer_ci(references, predictions, replications=2_000)
    actual = score(
        map(" ".join, references), map(" ".join, predictions), language="es", normalizer="none"
    ).interval()
    correction = lengths.max() / lengths.sum()
    expected_bounds = expected["ci95min"], expected["ci95max"] + correction
    assert actual == pytest.approx(expected_bounds, abs=0.14 * expected["ci95"])


def test_interval_depends_only_on_the_seed():
    errors, lengths, speaker_codes = generate_counts(30)
    clips = build_scored_clips(errors**2, lengths, speaker=speaker_codes)
    assert compute_error_rate(clips) == compute_error_rate(clips) != compute_error_rate(clips, seed=1)


def test_clusters_are_speakers_then_recordings_then_clips_within_each_corpus():
    clips = build_scored_clips(
        [1] * 8,
        corpus=list("aaaabbbb"),
        speaker=["1", "1", "", "", "1", "2", "", ""],
        recording=[*"rrrr", *[""] * 4],
    )
    assert compute_error_rate(clips)["resampled"] == {"speaker": 3, "recording": 1, "clip": 2}


def test_difference_between_corpora_does_not_widen_the_interval():
    clips = build_scored_clips([0] * 200 + [8] * 200, corpus=["a"] * 200 + ["b"] * 200)
    low, high = compute_error_rate(clips)["interval"]
    assert 0.399 < low < 0.4 < high < 0.401 + 1 / 400


def test_too_few_speakers_give_no_interval():
    actual = compute_error_rate(build_scored_clips([1, 2, 3, 4] * 100, speaker=[1, 2, 3, 4] * 100))
    assert (actual["interval"], actual["note"]) == (None, "not enough data: needs 5 speakers and has 4")


@pytest.mark.parametrize(
    ("other_corpus_count", "speakers", "has_interval"), [(3, 2, True), (2, 2, False), (9, 1, False)]
)
def test_small_corpus_may_carry_a_quarter_of_an_average(other_corpus_count, speakers, has_interval):
    corpora = ["small"] * 6 + [str(index) for index in range(other_corpus_count) for _ in range(6)]
    speaker_codes = [*(np.arange(6) % speakers), *range(6 * other_corpus_count)]
    clips = build_scored_clips(np.arange(len(speaker_codes)) % 5, corpus=corpora, speaker=speaker_codes)
    actual = compute_error_rate(clips, ("corpus",))
    assert (actual["interval"] is not None) == has_interval
    assert has_interval or "'small'" in actual["note"]


def test_upper_bound_with_zero_errors_allows_for_3_7_errors_and_one_wrong_clip():
    assert compute_error_rate(build_scored_clips([0] * 10))["interval"] == [0, pytest.approx(0.037 + 0.1)]


@pytest.mark.parametrize(("unit", "loop_errors"), [("word", 220), ("char", 1_100)])
def test_correction_for_a_long_recording_is_limited_to_one_loop(unit, loop_errors):
    _, high = summarize(build_scored_clips([0] * 10, 10_000), Protocol())[unit]["interval"]
    assert high == pytest.approx((3.7 + loop_errors) / 100_000)


def test_correction_in_an_average_is_that_of_the_clip_with_the_largest_effect():
    clips = build_scored_clips([0] * 110, corpus=["small"] * 10 + ["large"] * 100)
    one_error = (0.5 / 100 + 0.5 / 1_000) / 2
    assert compute_error_rate(clips, ("corpus",))["interval"][1] == pytest.approx(3.7 * one_error + 0.5 / 10)


def test_one_looping_clip_extends_the_upper_bound():
    actual = compute_error_rate(build_scored_clips([1, 0, 2] * 300 + [220]))
    low, high = actual["interval"]
    assert high - actual["rate"] > 2 * (actual["rate"] - low)


@pytest.mark.parametrize("speakers", [8, 75])
def test_lower_bound_with_a_long_loop_is_near_that_without_it(speakers):
    errors, speaker_codes = np.arange(75) % 7, np.arange(75) % speakers
    without_loop = compute_error_rate(build_scored_clips(errors, speaker=speaker_codes))
    errors[3] = 1_200
    low, _ = compute_error_rate(build_scored_clips(errors, speaker=speaker_codes))["interval"]
    assert 0.7 * without_loop["interval"][0] < low < without_loop["rate"]


def test_missing_speaker_labels_are_unknown_not_one_speaker():
    scored = score(["a"] * 5, ["a"] * 5, language="es", speakers=[None, np.nan, pd.NA, pd.NA, "x"])
    assert scored.interval() is not None


@pytest.mark.parametrize("options", [{"seed": -1}, {"resamples": 10}, {"resamples": 10**9}])
def test_invalid_bootstrap_settings_are_rejected(options):
    with pytest.raises(InputError, match="resamples"):
        score(["a"] * 5, ["a"] * 5, language="es").interval(**options)


@pytest.mark.parametrize("degrees", [1, 1.5, 4, 29, 2_000])
def test_t_distribution_equals_scipy(degrees):
    t = np.array([0, 0.01, 0.7, 1.7, 2, 4, 9, 30])
    degrees_of_freedom = np.full(len(t), float(degrees))
    expected_p_values, expected_critical_value = 2 * stats.t.sf(t, degrees), stats.t.isf(0.025, degrees)
    assert compute_p_values(t, degrees_of_freedom) == pytest.approx(expected_p_values, rel=1e-5, abs=0)
    assert compute_critical_value(degrees_of_freedom) == pytest.approx(expected_critical_value, rel=1e-5)
    if degrees >= 4:
        assert approximate_critical_value(degrees) == pytest.approx(expected_critical_value, rel=1e-3)


@pytest.mark.slow
def test_intervals_cover_and_equal_systems_tie_with_30_speakers(repository):
    simulation = runpy.run_path(str(repository / "eval" / "simulations" / "certainty.py"))
    coverage = simulation["simulate"]("30 speakers", 200)
    assert 0.92 <= coverage.covered <= 0.98
    assert coverage.pair_false_positive_rate <= 0.07


def get_assumption(clips, unit="word"):
    return summarize(clips, Protocol())[unit]["assumption"]


def test_assumption_names_the_sample_size():
    expected = "The interval assumes no failure, such as looping, too rare to appear in 1,200 clips."
    assert get_assumption(build_scored_clips([0, 1, 2] * 400)) == expected


def test_assumption_depends_on_the_loop_length_of_the_unit_and_language():
    # The upper half-width is about 1,900 errors: more than three loops of 220 or 440, but not of 1,100.
    errors = np.tile([0, 50], 600)
    assert get_assumption(build_scored_clips(errors, 200), "word") is None
    assert get_assumption(build_scored_clips(errors, 200, language="zh"), "char") is None
    assert get_assumption(build_scored_clips(errors, 200), "char") is not None


def test_assumption_is_none_when_the_interval_already_spans_unseen_loops():
    speakers = np.arange(9_000) % 10
    assert get_assumption(build_scored_clips(speakers, speaker=speakers)) is None
    assert get_assumption(build_scored_clips([0, 1, 2] * 100 + [220])) is None


def test_assumption_is_none_without_an_interval():
    assert get_assumption(build_scored_clips([0, 1, 2])) is None
