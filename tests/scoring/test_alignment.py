import json
import re
import string
from itertools import product

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from asr_atlas.scoring.alignment import align, count_pairs
from asr_atlas.scoring.counts import Counts
from asr_atlas.utils.errors import InputError

SENTENCES = st.lists(st.sampled_from(["a", "b", "c", "ab", "ñu", "Á,", ""]), max_size=12).map(" ".join)


def count_raw_pairs(references, predictions, language="en", **options):
    return count_pairs(references, predictions, language=language, normalizer="none", **options)


def assert_equals_jiwer(references, predictions):
    actual = count_raw_pairs(references, predictions)
    for rows, process in ((actual.word, jiwer.process_words), (actual.char, jiwer.process_characters)):
        expected = process(references, predictions)
        length = expected.hits + expected.substitutions + expected.deletions
        assert Counts.from_rows(rows) == Counts(
            expected.substitutions, expected.deletions, expected.insertions, length
        )


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1))
def test_counts_equal_those_of_jiwer(pairs):
    assert_equals_jiwer(*map(list, zip(*pairs, strict=True)))


def read_german_pairs(shared_data, system):
    path = shared_data / f"text/pairs-de-commonvoice/{system}_results.json"
    samples = json.loads(path.read_text("utf-8"))["results"]["samples"]
    return [sample["reference"] for sample in samples], [sample["hypothesis"] for sample in samples]


@pytest.mark.parametrize(
    ("system", "errors", "cer"),
    [("whisper-large-v2", 566, 1.977233), ("whisper-large-v2-swiss-german-baseline", 837, 2.903914)],
)
def test_german_counts_equal_the_published_ones(shared_data, system, errors, cer):
    def normalize_as_published(text):
        return text.lower().translate(str.maketrans("", "", string.punctuation))

    actual = count_pairs(
        *read_german_pairs(shared_data, system), language="de", normalizer=normalize_as_published
    )
    assert Counts.from_rows(actual.word).errors == errors
    assert Counts.from_rows(actual.word).reference_length == 9252
    assert 100 * Counts.from_rows(actual.char).rate == pytest.approx(cer, abs=1e-6)
    assert_equals_jiwer(*read_german_pairs(shared_data, system))


def test_shared_english_pairs_equal_jiwer(shared_data):
    for path in shared_data.glob("text/pairs-en-voxpopuli/*.jsonl"):
        rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        assert_equals_jiwer([row["text"] for row in rows], [row["pred_text"] for row in rows])
    calls = [shared_data / f"text/pairs-en-earnings21/{side}/4320211.nlp" for side in ("reference", "google")]
    texts = [[" ".join(re.findall(r"\n([^|]*)", path.read_text("utf-8")))] for path in calls]
    assert_equals_jiwer(*texts)


def test_csrnab_counts_equal_sclite(shared_data):
    def read_trn(name):
        lines = (shared_data / "text/sctk" / name).read_text("utf-8").splitlines()
        return {line.rpartition("(")[2].upper(): line.rpartition("(")[0] for line in lines}

    references, predictions = read_trn("csrnab.ref"), read_trn("csrnab.hyp")
    ordered = [predictions[key] for key in references]
    actual = count_pairs(
        [*references.values()], ordered, language="en", normalizer=str.lower, sclite_braces=True
    )
    assert Counts.from_rows(actual.word).errors == 169
    assert Counts.from_rows(actual.word).reference_length == 1406


@pytest.mark.parametrize(
    ("reference", "prediction", "row"),
    [
        ("bon\tdia", "bon\u00a0dia", [0, 0, 0, 2]),
        ("", "muchas gracias amigos", [0, 0, 3, 0]),
        ("a b", "", [0, 2, 0, 2]),
        ("a b", "b c", [2, 0, 0, 2]),
        ("a b c d e", "d e x y z", [5, 0, 0, 5]),
        ("si no", "sino", [1, 1, 0, 2]),
        ("guarda chuva", "guardachuva", [1, 1, 0, 2]),
        ("a\nb", "a b", [0, 0, 0, 2]),
        (["a b c", "a x", "x b"], "a b", [0, 1, 0, 3]),
        (["x y z", "a b"], "a b", [0, 0, 0, 2]),
    ],
)
@pytest.mark.parametrize("normalizer", ["none", "fair"])
def test_pair_gives_expected_counts(reference, prediction, row, normalizer):
    assert count_pairs([reference], [prediction], language="es", normalizer=normalizer).word.tolist() == [row]


def test_errors_never_cancel_across_clips():
    assert Counts.from_rows(count_raw_pairs(["a", "b c"], ["a b", "c"]).word) == Counts(0, 1, 1, 3)


def test_spaces_count_in_cer_except_in_unspaced_scripts():
    assert count_raw_pairs(["你好"], ["你 好"], "zh").char.tolist() == [[0, 0, 0, 2]]
    assert count_raw_pairs(["ab"], ["a b"]).char.tolist() == [[0, 0, 1, 2]]


def test_cer_uses_the_closest_reading():
    actual = count_pairs(["achtzehnhundertdreiundsechzich"], ["1863"], language="de")
    assert (actual.word[0, :3].sum(), actual.char[0, :3].sum()) == (1, 2)


def test_empty_lists_and_arrays_are_accepted():
    assert count_raw_pairs([], []).word.shape == (0, 4)
    assert count_raw_pairs(np.array(["a b"]), np.array(["a"])).word.tolist() == [[0, 1, 0, 2]]


@pytest.mark.parametrize(
    ("references", "predictions"),
    [("gato", "pato"), (["a"], []), (["a"], [None]), ([float("nan")], ["a"]), ([[]], ["a"]), ([b"a"], ["a"])],
)
def test_invalid_input_is_rejected(references, predictions):
    with pytest.raises(InputError):
        count_raw_pairs(references, predictions)


def align_by_tie_rule(reference, prediction):
    """Return the kinds of the edits that the documented rule selects among equally short alignments."""
    while reference and prediction and reference[0] == prediction[0]:
        reference, prediction = reference[1:], prediction[1:]
    while reference and prediction and reference[-1] == prediction[-1]:
        reference, prediction = reference[:-1], prediction[:-1]
    kinds = []
    while reference and prediction:
        distance = Levenshtein.distance(reference, prediction)
        # In order of preference, the last step of the alignment and the two sequences before it.
        steps = {
            "deletion": (reference[:-1], prediction),
            "substitution": (reference[:-1], prediction[:-1]),
            "insertion": (reference, prediction[:-1]),
        }
        kind = next((kind for kind, rest in steps.items() if Levenshtein.distance(*rest) < distance), "equal")
        reference, prediction = steps.get(kind, (reference[:-1], prediction[:-1]))
        kinds.append(kind)
    kinds += ["deletion"] * len(reference) + ["insertion"] * len(prediction)
    return [kind for kind in reversed(kinds) if kind != "equal"]


@given(SENTENCES, SENTENCES)
def test_the_alignment_follows_the_tie_rule_and_gives_the_counts(reference, prediction):
    edits = align(reference, prediction, language="en", normalizer="none")
    kinds = [edit.kind for edit in edits if edit.kind != "equal"]
    assert kinds == align_by_tie_rule(reference.split(), prediction.split())
    assert [edit.reference for edit in edits if edit.reference] == reference.split()
    assert [edit.prediction for edit in edits if edit.prediction] == prediction.split()
    row = [*map(kinds.count, ("substitution", "deletion", "insertion")), len(reference.split())]
    assert count_raw_pairs([reference], [prediction]).word.tolist() == [row]


ALTERNATIVES = st.lists(st.sampled_from(["a", "b", "c", "a b", "c a", "@"]), min_size=1, max_size=3)


@given(st.lists(ALTERNATIVES, max_size=5), SENTENCES)
def test_braces_give_the_best_of_every_combination(slots, prediction):
    reference = " ".join("{ " + " / ".join(slot) + " }" for slot in slots)
    readings = [" ".join(choices).replace("@", "") for choices in product(*slots)]
    best = min(Levenshtein.distance(text.split(), prediction.split()) for text in readings)
    assert count_raw_pairs([reference], [prediction], sclite_braces=True).word[0, :3].sum() == best


def test_braces_nest_and_are_normalized():
    reference = "A {b / {G h / gh} 3/4 } and/or { 21 / @ }."
    actual = count_pairs([reference], ["a gh three quarters and or"], language="en", sclite_braces=True)
    assert actual.word.tolist() == [[0, 0, 0, 6]]
    assert count_raw_pairs(["{ a / b }"], ["a"]).word.tolist() == [[0, 4, 0, 5]]


@pytest.mark.parametrize("reference", ["{ a / b", "a }", "{" * 50 + "}" * 50, "{" + "{a/b} " * 20 + "}"])
def test_invalid_braces_are_rejected(reference):
    with pytest.raises(InputError, match="brace"):
        count_raw_pairs([reference], ["a"], sclite_braces=True)
