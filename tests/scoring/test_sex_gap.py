import numpy as np
import pytest
from scipy import stats
from support.counts import build_scored_clips

from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.sex_labels import parse_sex_labels
from asr_atlas.scoring.summary import summarize


def compute_sex_scores(clips):
    return summarize(clips, Protocol())["sex"]


def test_within_language_gap_excludes_the_language_mix():
    sexes = ["female"] * 90 + ["male"] * 10 + ["female"] * 10 + ["male"] * 90
    scores = compute_sex_scores(
        build_scored_clips([4] * 100 + [1] * 100, language=["eu"] * 100 + ["de"] * 100, sex=sexes)
    )
    assert scores["pooled_gap"]["gap"] == pytest.approx(0.24)
    within = scores["within_language_gap"]
    assert within["gap"] == pytest.approx(0)
    assert within["interval"][0] < 0 < within["interval"][1]


def test_gap_interval_is_close_to_that_of_the_welch_test():
    rng = np.random.default_rng(0)
    women, men = rng.integers(100, 300, 25), rng.integers(100, 200, 40)
    clips = build_scored_clips([*women, *men], 1_000, sex=["f"] * 25 + ["m"] * 40, speaker=range(65))
    gap = compute_sex_scores(clips)["pooled_gap"]
    expected = stats.ttest_ind(women / 1_000, men / 1_000, equal_var=False).confidence_interval()
    assert gap["interval"] == pytest.approx(list(expected), abs=0.06 * (expected.high - expected.low))
    assert (gap["female"]["speakers"], gap["male"]["speakers"]) == (25, 40)


@pytest.mark.parametrize(("worse", "better", "sign"), [("f", "m", 1), ("m", "f", -1)])
def test_a_loop_in_the_worse_group_does_not_hide_the_gap(worse, better, sign):
    errors, sexes = [3, 4, 5, 4] * 10 + [0, 1, 2, 1] * 10, [worse] * 40 + [better] * 40
    gap = compute_sex_scores(build_scored_clips([400, *errors], sex=[worse, *sexes]))["pooled_gap"]
    near, far = sorted(sign * end for end in gap["interval"])
    assert 0.25 < near < 0.32
    assert far > 2 * sign * gap["gap"]


def test_synonymous_labels_are_one_group_and_an_empty_group_gives_no_gap():
    scores = compute_sex_scores(build_scored_clips([1, 2, 3], sex=["female", "female_feminine", ""]))
    assert {sex: group["clips"] for sex, group in scores["groups"].items()} == {"female": 2, "unknown": 1}
    assert (scores["pooled_gap"]["gap"], scores["pooled_gap"]["male"]["clips"]) == (None, 0)


def test_two_women_give_a_gap_but_no_interval():
    clips = build_scored_clips([2] * 2 + [1] * 20, sex=["f"] * 2 + ["m"] * 20, speaker=range(22))
    gap = compute_sex_scores(clips)["pooled_gap"]
    assert (gap["gap"], gap["interval"]) == (pytest.approx(0.1), None)
    assert gap["note"] == "not enough data: fewer than 5 speakers in 'female'"


def test_sex_scores_are_none_without_labels():
    assert compute_sex_scores(build_scored_clips([1], sex="")) is None


def test_meaning_of_m_depends_on_the_other_labels():
    assert parse_sex_labels(["M", "F"], "x") == {"M": "male", "F": "female"}
    assert parse_sex_labels(["M", "H"], "x") == {"M": "female", "H": "male"}
    assert parse_sex_labels(["M", "V"], "x") == {"M": "female", "V": "male"}
    selected = build_scored_clips([1, 2], sex=["M", "H"]).select([0])
    assert list(compute_sex_scores(selected)["groups"]) == ["female"]


def test_unrecognized_label_is_reported(caplog):
    assert parse_sex_labels(["2", "other"], "clips.csv") == {"2": "unknown", "other": "unknown"}
    assert "clips.csv: sex '2' counts as unknown" in caplog.text
