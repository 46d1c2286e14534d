"""Scoring with a file of equivalent spellings."""

import random
from itertools import product

import pytest

from asr_atlas import score


@pytest.fixture
def score_with_file(tmp_path):
    def write_and_score(content, references, predictions, **options):
        path = tmp_path / "equivalences.csv"
        path.write_text(content, "utf-8")
        return score(references, predictions, equivalences=path, **{"language": "en"} | options)

    return write_and_score


@pytest.mark.parametrize("content", ["street = St.\nsaint = St.", "St.,street,str\nSt.,saint,snt"])
def test_a_shared_abbreviation_does_not_join_its_groups(score_with_file, content):
    assert score_with_file(content, ["saint mary street"], ["St. Mary St."]).errors == 0
    assert score_with_file(content, ["St. Mary St."], ["saint mary street"]).errors == 0
    assert score_with_file(content, ["saint mary street"], ["street mary saint"]).errors == 2


@pytest.mark.parametrize("seed", range(20))
def test_spellings_are_equal_exactly_when_one_line_has_both(score_with_file, seed):
    rng = random.Random(seed)
    spellings = ["ab", "cde", "fg", "hijk", "lm", "nop"]
    groups = [rng.sample(spellings, rng.randint(2, 3)) for _ in range(rng.randint(1, 7))]
    pairs = list(product(spellings, repeat=2))
    result = score_with_file("\n".join(map(" = ".join, groups)), *zip(*pairs, strict=True))
    expected = [
        len(set(pair)) == 2 and not any(set(pair) <= set(group) for group in groups) for pair in pairs
    ]
    assert result.clips.word[:, :3].sum(axis=1).tolist() == expected


@pytest.mark.parametrize(
    "content",
    [
        "señora,sra.,título\ndoctor,dr.,título",
        "título;señora;sra.\ntítulo;doctor;dr.",
        "señora\tsra.\ttítulo\ndoctor\tdr.\ttítulo\ncalle\tcl.\tvía",
        "palabra,abreviatura,Categoría\nseñora,sra.,título\ndoctor,dr.,profesión",
    ],
)
def test_a_category_column_holds_no_spellings(score_with_file, caplog, content):
    references, predictions = ["señora", "doctor", "señora", "señora"], ["sra.", "dr.", "doctor", "título"]
    result = score_with_file(content, references, predictions, language="es")
    assert result.clips.word[:, :3].sum(axis=1).tolist() == [0, 0, 1, 1]
    assert "was read as categories or notes" in caplog.text


def test_a_third_column_of_spellings_is_kept(score_with_file):
    content = "okay,ok,alright\nuh,um,@\ner,erm,@\ncolour,color"
    assert score_with_file(content, ["uh okay er colour"], ["alright color"]).errors == 0


@pytest.mark.parametrize("unit", ["word", "char"])
def test_the_order_of_lines_and_columns_changes_nothing(score_with_file, unit):
    texts = ["mister smith of New York is here"], ["Mr. Smyth of NY was here"]
    forward = score_with_file("mister,Mr.\nNew York,NY", *texts, unit=unit)
    assert score_with_file("NY,New York\nMr.,mister", *texts, unit=unit) == forward
    spelled_out = score(texts[0], ["mister smyth of new york was here"], language="en", unit=unit)
    assert forward.rate == spelled_out.rate


def test_a_spelling_may_be_both_optional_and_equal_to_another(score_with_file):
    content = "@ = mm\nmm = millimetres"
    assert score_with_file(content, ["mm five millimetres"], ["five mm"]).errors == 0
    assert score_with_file(content, ["five millimetres"], ["five"]).errors == 1
