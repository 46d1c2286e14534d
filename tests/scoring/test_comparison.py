import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.counts import build_scored_clips

from asr_atlas import InputError
from asr_atlas.scoring.clips import ClipFlag, with_flag
from asr_atlas.scoring.comparison import compare_systems
from asr_atlas.scoring.paired_counts import PairedCounts
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.significance import apply_holm_correction
from asr_atlas.scoring.summary import summarize

CLIP_COUNT = 600
COLUMNS = {
    "id": range(CLIP_COUNT),
    "speaker": np.arange(CLIP_COUNT) // 20,
    "language": ["eu"] * 300 + ["ca"] * 300,
}


def generate_system(rate, seed):
    return build_scored_clips(np.random.default_rng(seed).poisson(10 * rate, CLIP_COUNT), **COLUMNS)


def get_ranks(comparison):
    return {rank["name"]: rank["rank"] for rank in comparison["systems"]}


def test_clips_of_equal_length_give_the_paired_t_test_of_scipy():
    rng = np.random.default_rng(0)
    errors = {"a": rng.integers(0, 200, 14), "b": rng.integers(60, 260, 14)}
    systems = {name: build_scored_clips(counts, 1_000) for name, counts in errors.items()}
    (pair,) = compare_systems(systems, Protocol())["pairs"]
    expected = stats.ttest_rel(errors["a"] / 1_000, errors["b"] / 1_000)
    assert pair["p_value"] == pytest.approx(expected.pvalue)
    assert pair["interval"] == pytest.approx(list(expected.confidence_interval()))


def test_holm_correction_matches_its_definition():
    p_values = np.array([0.01, 0.04, 0.03, 0.005])
    assert apply_holm_correction(p_values) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert apply_holm_correction(np.array([0.6, 0.9])).tolist() == [1, 1]


def test_ranks_tie_without_a_significant_difference():
    systems = {
        "c": generate_system(0.3, 0),
        "a": generate_system(0.1, 1),
        "b": generate_system(0.1, 2),
        "copy": generate_system(0.1, 1),
    }
    comparison = compare_systems(systems, Protocol())
    assert get_ranks(comparison) == {"a": 1, "b": 1, "copy": 1, "c": 4}
    for rank in comparison["systems"]:
        assert rank["figure"] == summarize(systems[rank["name"]], Protocol())["word"]
        assert len(rank["tied_with"]) == (0 if rank["name"] == "c" else 2)
    json.dumps(comparison, allow_nan=False)


def test_paired_test_is_significant_despite_overlapping_intervals():
    errors = np.repeat(np.arange(30) % 8, 20)
    systems = {
        "a": build_scored_clips(errors, **COLUMNS),
        "b": build_scored_clips(errors + (np.arange(CLIP_COUNT) % 9 == 0), **COLUMNS),
    }
    comparison = compare_systems(systems, Protocol())
    best, second = (rank["figure"] for rank in comparison["systems"])
    assert best["interval"][1] > second["rate"]
    assert get_ranks(comparison) == {"a": 1, "b": 2}


def test_one_error_per_clip_on_five_clips_is_not_significant():
    systems = {"a": build_scored_clips([0] * 5), "b": build_scored_clips([1] * 5)}
    assert get_ranks(compare_systems(systems, Protocol())) == {"a": 1, "b": 1}


def test_clips_are_matched_by_id_not_by_position():
    systems = {"a": generate_system(0.1, 1), "b": generate_system(0.11, 2)}
    reordered = systems | {"b": systems["b"].select(np.arange(CLIP_COUNT)[::-1])}
    assert compare_systems(reordered, Protocol()) == compare_systems(systems, Protocol())


def test_system_without_a_language_is_tested_on_shared_clips_but_not_ranked():
    paired = PairedCounts(
        {"part": generate_system(0.01, 1).select(np.arange(300)), "whole": generate_system(0.2, 2)}
    )
    comparison = compare_systems(paired, Protocol())
    assert get_ranks(comparison) == {"whole": 1, "part": None}
    assert (comparison["systems"][1]["missing"], comparison["pairs"][0]["clips"]) == (["ca"], 300)
    in_basque = compare_systems(paired, Protocol(), where={"language": ["EU"]})
    assert get_ranks(in_basque) == {"part": 1, "whole": 2}
    assert get_ranks(compare_systems(paired.select_systems(["part"]), Protocol())) == {"part": 1}


def test_speaker_labels_of_any_system_apply_to_the_pair():
    labelled = build_scored_clips([1, 2] * 10, speaker=[1, 2] * 10)
    for unlabelled in (build_scored_clips([9] * 20), build_scored_clips([9] * 20, speaker="")):
        (pair,) = compare_systems({"bare": unlabelled, "named": labelled}, Protocol())["pairs"]
        assert (pair["p_value"], pair["note"]) == (None, "not enough data: needs 5 speakers and has 2")


def test_disjoint_or_empty_selections_have_no_ranks():
    paired = PairedCounts({"a": build_scored_clips([1], id=["x"]), "b": build_scored_clips([1], id=["y"])})
    assert compare_systems(paired, Protocol())["pairs"][0]["note"] == "not enough data: no clips in common"
    in_german = compare_systems(paired, Protocol(), where={"language": ["de"]})
    assert get_ranks(in_german) == {"a": None, "b": None}
    assert compare_systems(paired.select_systems([]), Protocol())["systems"] == []


def test_duplicate_ids_and_mixed_normalizers_are_rejected():
    with pytest.raises(InputError, match="more than one clip with the id 'x'"):
        PairedCounts({"a": build_scored_clips([1, 1], id="x")})
    other = build_scored_clips([1])
    other.signatures["es"] = "fair/1"
    with pytest.raises(InputError, match="one normalizer"):
        PairedCounts({"a": build_scored_clips([1]), "b": other})


def fail_clips(clips, rows):
    """Return `clips` with `rows` failed, as the runner stores them: flagged, and all deletions."""
    counts = clips.word.copy()
    counts[rows] = counts[rows, 3:] * (0, 1, 0, 1)
    flags = with_flag(np.zeros(len(clips), np.uint8), ClipFlag.MISSING, rows)
    return replace(clips, word=counts, char=counts, flags=flags)


def test_an_untested_pair_has_no_rank_and_no_decision():
    speakers = np.arange(CLIP_COUNT) % 4
    comparison = compare_systems(
        {
            "old": build_scored_clips([0] * CLIP_COUNT, speaker=speakers),
            "new": build_scored_clips([10] * CLIP_COUNT, speaker=speakers),
        },
        Protocol(),
    )
    assert list(get_ranks(comparison).items()) == [("old", None), ("new", None)]
    assert comparison["pairs"][0]["different"] is None


def test_system_with_few_completed_clips_is_unranked_and_the_others_keep_their_ranks():
    sparse = fail_clips(generate_system(0.1, 3), np.flatnonzero(np.arange(CLIP_COUNT) % 20))
    comparison = compare_systems(
        {"sparse": sparse, "good": generate_system(0.1, 1), "poor": generate_system(0.3, 2)}, Protocol()
    )
    assert list(get_ranks(comparison).items()) == [("good", 1), ("poor", 2), ("sparse", None)]
    assert [pair["clips"] for pair in comparison["pairs"]] == [CLIP_COUNT, 30, 30]
    assert [pair["different"] for pair in comparison["pairs"]] == [True, None, None]


def test_one_failed_clip_keeps_a_tie():
    comparison = compare_systems(
        {"a": generate_system(0.1, 1), "b": fail_clips(generate_system(0.1, 1), [5])}, Protocol()
    )
    assert get_ranks(comparison) == {"a": 1, "b": 1}


@given(st.integers(0, 10_000), st.floats(0, 0.3), st.floats(0, 0.3))
def test_bounds_contain_the_true_difference_for_any_missing_counts(seed, first_share, second_share):
    rng = np.random.default_rng(seed)
    errors = {name: rng.binomial(10, rng.uniform(0, 0.6), CLIP_COUNT) for name in "ab"}
    missing = {"a": rng.random(CLIP_COUNT) < first_share, "b": rng.random(CLIP_COUNT) < second_share}
    for name in "ab":
        errors[name][missing[name]] = rng.choice([0, 10])
    full = {name: build_scored_clips(errors[name], **COLUMNS) for name in "ab"}
    comparison = compare_systems({name: fail_clips(full[name], missing[name]) for name in "ab"}, Protocol())
    (pair,) = comparison["pairs"]
    rates = {name: summarize(full[name], Protocol())["wer"] for name in "ab"}
    true_difference = rates[pair["first"]] - rates[pair["second"]]
    assert pair["clips"] == np.count_nonzero(~missing["a"] & ~missing["b"])
    low, high = pair["difference_bounds"] or [pair["difference"]] * 2
    assert low - 1e-12 <= true_difference <= high + 1e-12
    assert not pair["different"] or true_difference * pair["difference"] > 0


def test_a_stale_system_is_excluded_in_languages_whose_audio_is_unchanged():
    stale = generate_system(0.01, 1).with_flags(
        with_flag(np.zeros(CLIP_COUNT, np.uint8), ClipFlag.STALE, [0])
    )
    comparison = compare_systems(
        {"stale": stale, "current": generate_system(0.2, 2)}, Protocol(), where={"language": ["ca"]}
    )
    assert get_ranks(comparison) == {"current": 1, "stale": None}
