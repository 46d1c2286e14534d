import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.diagnostics import common_confusions, find_failures
from asr_atlas.scoring.protocol import Protocol


@pytest.mark.parametrize(
    ("reference", "prediction", "kinds"),
    [
        ("bon dia", "", ["empty"]),
        ("bon dia", " ... ♪ ", ["empty"]),
        ("1984", "", ["empty"]),
        ("", "", []),
        ("tres", "3", []),
        ("egun on", "eskerrik asko " * 9, ["looping"]),
        ("hello", "Thank you. Thank you. Thank you. Thank you.", ["looping"]),
        ("", "ja" * 100, ["looping"]),
        ("今天天氣很好", "今天" + "謝謝大家" * 30, ["looping"]),
        ("no no", "No, no, no, no.", []),
        ("no no no no no no no", "No, no, no, no, no, no, no, no.", []),
        ("no no no no no no no", "no " * 80, ["looping"]),
        (["no", "no " * 10], "no " * 10, []),
        ("hola", "hola" + " " * 60, []),
        ("un billón", "1000000000000", []),
        ("bună ziua", "Буна зиуа", ["wrong_script"]),
        ("今天的天氣真的很好OK", "The weather is fine today", ["wrong_script"]),
        ("kaixo", "ありがとう" * 12, ["looping", "wrong_script"]),
        ("我用iPhone", "我用愛瘋", []),
        ("天氣很熱", "天气很热", []),
        ("有難う", "ありがとう", []),
        ("el 3º piso", "ｅｌ ｐｉｓｏ π", []),
        ("a", "\ud800 a", []),
    ],
)
def test_each_prediction_has_its_expected_failure_kinds(reference, prediction, kinds):
    assert [kind for kind, rows in find_failures([reference], [prediction]).items() if rows] == kinds


def test_indices_span_batches_and_equal_adjacent_clips_are_not_a_loop():
    predictions = ["thank you"] * 4_500
    predictions[2_000], predictions[4_499] = "", "thank you " * 5
    actual = find_failures(["thank you"] * 4_500, predictions)
    assert actual == {"empty": [2_000], "looping": [4_499], "wrong_script": []}


def test_empty_input_has_no_failures():
    assert find_failures([], []) == {"empty": [], "looping": [], "wrong_script": []}


@given(st.text("abc ", max_size=40), st.text("defg", min_size=1, max_size=250), st.text("xyz", max_size=9))
def test_the_shortest_loop_is_found_wherever_it_starts(before, phrase, after):
    prediction = before + phrase * max(4, -(-24 // len(phrase))) + after
    assert find_failures(["abc", "abc"], [after + "a", prediction])["looping"] == [1]


def test_correct_real_transcripts_have_no_failures(shared_data):
    directory = shared_data / "text" / "pairs-de-commonvoice"
    samples = json.loads((directory / "whisper-large-v2_results.json").read_bytes())["results"]["samples"]
    actual = find_failures([row["reference"] for row in samples], [row["hypothesis"] for row in samples])
    assert actual == {"empty": [], "looping": [], "wrong_script": []}


def test_confusions_are_counted_by_language_without_loops():
    references = ["la casa", "una casa blanca", "sí", "casa", "天氣好"]
    predictions = ["la caza", "una caza", "sí eh", "casa" + " pues" * 40, "天器好"]
    protocol = Protocol("none")
    clips = score_clips(references, predictions, {"language": ["es"] * 4 + ["zh"]}, protocol)
    actual = common_confusions(references, predictions, clips, protocol)
    assert actual["es"]["substitutions"][0]["prediction"] == "caza"
    assert sum(edit["count"] for edit in actual["es"]["substitutions"] + actual["es"]["deletions"]) == 3
    assert actual["es"]["insertions"] == [{"reference": "", "prediction": "eh", "count": 1}]
    assert actual["zh"]["unit"] == "char"
    assert actual["zh"]["substitutions"] == [{"reference": "氣", "prediction": "器", "count": 1}]
