import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.counts import build_scored_clips

from asr_atlas import InputError
from asr_atlas.scoring.counts import Counts
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import summarize

CLIP = st.fixed_dictionaries(
    {
        "errors": st.integers(0, 9),
        "length": st.integers(0, 9),
        "language": st.sampled_from(["eu", "ca"]),
        "domain": st.sampled_from("AB"),
        "corpus": st.sampled_from("xyz"),
        "speaker": st.sampled_from("123456"),
    }
)
LEVELS = [(), ("language",), ("domain", "corpus"), ("language", "domain", "corpus"), ("language", "id")]


def build_clips(frame):
    return build_scored_clips(frame.errors, frame.length, **frame.drop(columns=["errors", "length"]))


def compute_nested_mean(frame, levels):
    if not levels:
        return frame.errors.sum() / frame.length.sum()
    groups = [group for _, group in frame.groupby(levels[0]) if group.length.sum()]
    return np.mean([compute_nested_mean(group, levels[1:]) for group in groups])


@given(st.lists(CLIP, min_size=1, max_size=30), st.sampled_from(LEVELS))
def test_averages_equal_a_plain_recursive_mean(rows, levels):
    frame = pd.DataFrame(rows).assign(id=range(len(rows)))
    summary = summarize(build_clips(frame), Protocol(levels=levels))
    expected = pytest.approx(compute_nested_mean(frame, levels)) if frame.length.any() else None
    assert summary["wer"] == expected
    json.dumps(summary, allow_nan=False)


@given(st.lists(CLIP, min_size=12, max_size=30), st.sampled_from(LEVELS[:3]))
def test_row_order_changes_neither_rate_nor_interval(rows, levels):
    frame = pd.DataFrame(rows).assign(language="eu", length=5)
    forward = summarize(build_clips(frame), Protocol(levels=levels))
    backward = summarize(build_clips(frame[::-1]), Protocol(levels=levels))
    assert forward["word"] == backward["word"]


def test_nested_average_weights_unequal_corpora_equally():
    clips = build_scored_clips([1, 0, 30, 2], [10, 10, 100, 4], domain=list("AAAB"), corpus=list("xxyz"))
    summary = summarize(clips, Protocol(levels=("domain", "corpus")))
    assert summary["score"] == pytest.approx(((0.05 + 0.3) / 2 + 0.5) / 2)
    assert summary["levels"]["domain"]["A"]["wer"] == pytest.approx(0.175)
    assert summary["pooled"]["wer"] == 33 / 124
    assert summary["signature"] == "normalizer:none|unit:word|average:domain>corpus"


def test_rates_of_the_error_kinds_sum_to_the_macro_rate():
    clips = build_scored_clips([1, 2], [4, 10], language=["eu", "ca"])
    clips.word[:, 1:3] = [[1, 0], [0, 5]]
    error_rate = summarize(clips, Protocol())["word"]
    rates = [error_rate[f"{kind}_rate"] for kind in ("substitution", "deletion", "insertion")]
    assert rates == pytest.approx([0.225, 0.125, 0.25])
    assert error_rate["rate"] == pytest.approx(0.6)
    assert error_rate["errors"] == 9
    assert error_rate["reference_length"] == 14


def test_empty_reference_adds_pooled_errors_but_has_no_per_clip_rate():
    clips = build_scored_clips([3, 1], [0, 4])
    assert summarize(clips, Protocol(levels=()))["wer"] == 1
    per_clip = summarize(clips, Protocol(levels=("id",)))
    assert (per_clip["wer"], per_clip["word"]["errors"]) == (0.25, 4)


def test_partial_benchmark_has_no_score():
    clips = build_scored_clips([1, 3, 9], language=["EU", "ca", "fr"])
    summary = summarize(clips, Protocol(expected=("eu", "ca", "de")))
    assert (summary["score"], summary["wer"]) == (None, pytest.approx(0.2))
    assert [summary["macro"][key] for key in ("coverage", "missing", "apart")] == ["2 of 3", ["de"], ["fr"]]
    assert summary["signature"].endswith("language (2 of 3)")


def test_unspaced_languages_are_ranked_by_cer_and_excluded_from_wer():
    mixed = summarize(build_scored_clips([1, 5], language=["es", "zh"]), Protocol())
    assert (mixed["wer"], mixed["cer"], mixed["macro"]["left_out"]) == (0.1, pytest.approx(0.3), ["zh"])
    alone = summarize(build_scored_clips([5], language="zh"), Protocol())
    assert (alone["unit"], alone["score"], alone["wer"]) == ("char", 0.5, None)


def test_slices_omit_skipped_clips_and_label_blanks_as_unknown():
    clips = build_scored_clips([1, 3, 9], age=["old", "", "old"])
    clips.skipped[2] = True
    summary = summarize(clips, Protocol(), by=["age"])
    rates = {age: group["wer"] for age, group in summary["slices"]["age"].items()}
    assert rates == {"old": 0.1, "unknown": 0.3}
    assert (summary["skipped"], summary["clips"]) == (1, 2)


def test_no_clips_have_no_rate():
    assert summarize(build_scored_clips([]), Protocol())["score"] is None


def test_an_unknown_column_lists_the_known_ones():
    with pytest.raises(InputError, match=r"no column 'accent'.*'language'"):
        summarize(build_scored_clips([1]), Protocol(levels=("accent",)))


def test_sum_pools_counts():
    assert sum([Counts(1, 0, 0, 2), Counts(0, 1, 2, 6)]).rate == 0.5
