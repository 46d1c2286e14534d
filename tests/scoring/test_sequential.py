import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.counts import build_scored_clips

from asr_atlas import InputError
from asr_atlas.scoring.intervals import LOOP_WORDS, get_loop_error_count
from asr_atlas.scoring.sequential import StoppingRule, build_sampling_order


@pytest.fixture(scope="module")
def simulation(repository):
    return runpy.run_path(str(repository / "eval" / "simulations" / "margin.py"))


@given(st.lists(st.sampled_from(["a", "b", "c", ""]), max_size=60), st.integers(0, 99))
def test_sampling_order_is_a_permutation_determined_by_the_seed(speakers, seed):
    order = build_sampling_order(speakers, seed).tolist()
    assert sorted(order) == list(range(len(speakers)))
    assert order == build_sampling_order(speakers, seed).tolist()


def test_every_prefix_has_each_speaker_in_proportion():
    order = build_sampling_order(["a"] * 900 + ["b"] * 100, 0)
    assert np.abs(np.cumsum(order >= 900) - 0.1 * np.arange(1, 1_001)).max() <= 1


def test_every_clip_is_equally_likely_to_be_in_the_first_half():
    speakers = ["a"] * 30 + [str(index) for index in range(10)]
    early = np.concatenate([build_sampling_order(speakers, seed)[:20] for seed in range(600)])
    assert np.bincount(early) / 600 == pytest.approx(0.5, abs=0.08)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=300), st.floats(0.001, 0.9))
def test_the_rule_always_ends_within_the_margin(clips, margin):
    counts = build_scored_clips([errors for errors, _ in clips], [length for _, length in clips]).word
    rule = StoppingRule(counts[:, 3], [""] * len(clips), margin)
    counts, size = counts[rule.order], 0
    while not (analysis := rule.analyze(counts[:size])).stop:
        assert size < analysis.next_clip_count <= len(clips)
        size = analysis.next_clip_count
    if analysis.rate is None:
        assert not counts[:, 3].any()
    else:
        assert analysis.rate == counts[:size, 0].sum() / counts[:size, 3].sum()
        assert 0 <= analysis.rate - analysis.low <= margin + 1e-9
        assert 0 <= analysis.high - analysis.rate <= margin + 1e-9


def test_error_free_prefix_does_not_stop_the_run():
    assert not StoppingRule([10] * 8_000, [""] * 8_000, 0.01).analyze(build_scored_clips([0] * 500).word).stop


@pytest.mark.parametrize("value", [0, -0.01, 1, float("nan")])
def test_margin_out_of_range_is_rejected(value):
    with pytest.raises(InputError, match="margin"):
        StoppingRule([10], [""], value)


@pytest.mark.parametrize(("loop", "max_used"), [(0, 0.28), (LOOP_WORDS, 0.62)])
@pytest.mark.slow
def test_rule_stops_early_on_a_corpus_without_loops(simulation, loop, max_used):
    replay = simulation["replay"](simulation["generate_corpus"](0.15, seed=1), 200, loop=loop)
    assert replay.max_used <= max_used
    assert replay.covered >= 0.93


@pytest.mark.parametrize(
    ("clip_count", "loop_count", "points"), [(8_000, 9, 1.5), (8_000, 16, 3), (2_000, 3, 2), (1_000, 2, 2)]
)
@pytest.mark.slow
def test_coverage_with_rare_loops_of_an_accurate_system(simulation, clip_count, loop_count, points):
    corpus = simulation["resample_corpus"](simulation["generate_corpus"](0.06).counts, clip_count, loop_count)
    assert simulation["replay"](corpus, 150, points / 100).covered >= 0.93


@pytest.mark.parametrize("clip_count", [800, 2_000, 4_000, 7_000])
def test_upper_bound_includes_every_loop_count_that_the_sample_could_miss(clip_count):
    rule = StoppingRule([10] * 8_000, [""] * 8_000, 0.01)
    max_loop_count = max(k for k in range(100) if stats.hypergeom.pmf(0, 8_000, k, clip_count) >= 0.025)
    high = rule.analyze(build_scored_clips([0] * clip_count).word).high
    assert high == pytest.approx(max_loop_count * LOOP_WORDS / 80_000, abs=LOOP_WORDS / 80_000)
    assert high >= max_loop_count * LOOP_WORDS / 80_000 - 1e-12


@pytest.mark.slow
def test_corpus_is_transcribed_whole_if_one_loop_exceeds_the_margin(simulation):
    corpus = simulation["resample_corpus"](simulation["generate_corpus"](0.06).counts, 1_000, 0)
    assert simulation["replay"](corpus, 5, 0.01) == (1, 1, 1)


@pytest.mark.slow
def test_coverage_with_rare_loops_of_an_inaccurate_system(simulation):
    assert simulation["replay"](simulation["generate_corpus"](0.3, loops=850, seed=1), 300).covered >= 0.93


def test_one_loop_in_the_sample_prevents_stopping():
    rule = StoppingRule([10] * 8_000, [""] * 8_000, 0.01)
    counts = build_scored_clips([0, 1] * 2_500, [10] * 5_000).word
    assert rule.analyze(counts).stop
    counts[0, 2] = 220
    assert not rule.analyze(counts).stop


def test_a_loop_is_longer_in_characters():
    assert get_loop_error_count("word", "es") == 220
    assert get_loop_error_count("char", "zh") == 440
    assert get_loop_error_count("char", "es") == 1_100


@pytest.mark.slow
def test_insertions_on_empty_references_do_not_delay_stopping(simulation):
    corpus = simulation["generate_corpus"](0.05, words=20)
    corpus.counts[::25] = 0
    baseline = simulation["replay"](corpus, 20)
    corpus.counts[::25, 2] = 40
    replay = simulation["replay"](corpus, 100)
    assert replay.max_used <= 1.1 * baseline.max_used
    assert replay.covered >= 0.92
