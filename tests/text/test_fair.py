"""The `fair` normalizer. fair_cases.txt has pairs of texts with their expected error counts."""

import json
import random
import unicodedata
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.scoring.alignment import align, count_pairs
from asr_atlas.text.languages import is_unspaced
from asr_atlas.text.normalizers import NORMALIZER_NAMES, get_normalizer, normalize, readings

LANGUAGES = "eu ca gl es pt pt-PT pt-BR de tr ro en zh-TW zh-CN nan".split()
CASES = [
    line.split(" | ")
    for line in Path(__file__).with_name("fair_cases.txt").read_text("utf-8").splitlines()
    if not line.startswith("#")
]


def list_error_counts(references, predictions, language, normalizer="fair"):
    unit = "char" if is_unspaced(language) else "word"
    counts = count_pairs(references, predictions, language=language, normalizer=normalizer, units=[unit])
    return getattr(counts, unit)[:, :3].sum(axis=1).tolist()


def count_errors(reference, prediction, language, normalizer="fair"):
    return list_error_counts([reference], [prediction], language, normalizer)[0]


@pytest.mark.parametrize(("language", "reference", "prediction", "expected"), CASES)
def test_each_case_has_its_error_count_in_both_directions(language, reference, prediction, expected):
    assert count_errors(reference, prediction, language) == int(expected)
    assert count_errors(prediction, reference, language) == int(expected)


def test_public_cases_have_their_error_counts(shared_data):
    lines = (shared_data / "text/fair-scoring-cases.jsonl").read_text("utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    assert cases
    for case in cases:
        assert count_errors(case["reference"], case["hypothesis"], case["language"]) == case["errors"], case


@pytest.mark.slow
def test_a_pair_scores_the_same_alone_and_among_others():
    for language in LANGUAGES:
        _, references, predictions, expected = zip(
            *[case for case in CASES * 40 if case[0] == language], strict=True
        )
        assert list_error_counts(references, predictions, language) == list(map(int, expected))


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("es", "¿Qué?", "qué"),
        ("es", "el río (el más largo) crece", "el río el más largo crece"),
        ("es", unicodedata.normalize("NFD", "Café"), "café"),
        ("es", "31000000", "treinta y un millones"),
        ("es", "21 años", "veintiún años"),
        ("es", "-5 %", "menos cinco por ciento"),
        ("ca", "El COL·LEGI · l’Anna", "el col·legi l anna"),
        ("tr", "İzmir IŞIK", "izmir ışık"),
        ("tr", "İzmir".lower(), "izmir"),
        ("tr", "42", "kırk iki"),
        ("tr", "201500", "iki yüz bir bin beş yüz"),
        ("tr", "3,05", "üç virgül sıfır beş"),
        ("tr", "3,5", "üç virgül beş"),
        ("pt-BR", "17", "dezessete"),
        ("pt-BR", "1400", "mil e quatrocentos"),
        ("pt-BR", "aspecto", "aspecto"),
        ("pt-PT", "17", "dezassete"),
        ("ro", "45000000", "patruzeci și cinci de milioane"),
        ("ro", "Ş ţ", "ș ț"),
        ("de", "1 Liter", "ein liter"),
        ("de", "Ar\u00adbeit", "arbeit"),
        ("de-CH", "Straße 30", "strasse dreissig"),
        ("en", "'Tis the boys' ＡＢＣ ﬁle, isn’t it", "tis the boys abc file isn't it"),
        ("zh-TW", "软件", "軟件"),
        ("zh-TW", "皇后的头发", "皇后的頭髮"),
        ("nan-Latn", "Tsia̍h-pá 3", "tsia̍h pá 3"),
        ("hi", "नमस्ते, दुनिया!", "नमस्ते दुनिया"),
        ("th", "น้ำ", "น้ำ"),
        ("ar", "مَرْحَبًا، ٣", "مَرْحَبًا 3"),
        ("fr", "Il fait -3,5 °C (environ).", "il fait -3,5 ° c environ"),
    ],
)
def test_normalize_returns_the_default_reading(language, text, expected):
    assert normalize(text, language) == expected


def test_signature_marks_languages_without_number_rules():
    assert {get_normalizer("fair", language).signature for language in LANGUAGES} == {"fair/1"}
    assert get_normalizer("fair", "fr").signature == "fair/1+numbers-left-alone"


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_no_reading_is_shared_by_two_values(language):
    point = "." if language[:2] in ("en", "zh", "na") else ","
    fractions = ("1", "01", "5", "05", "15", "25")
    decimals = [f"{whole}{point}{fraction}" for whole in (0, 1, 2, 10, 20, 200) for fraction in fractions]
    round_numbers = [number * 10**exponent for number in (14, 25, 105, 205) for exponent in range(2, 10)]
    integers = dict.fromkeys([*range(1300), *range(1900, 2130), *round_numbers, *range(-29, 0)])
    amounts = [f"{number} {unit}" for number in [*decimals, *range(30), 205, 225] for unit in "%€"]
    written = [*map(str, integers), *decimals, *amounts]
    choices = [parts[0] for parts in get_normalizer("fair", language).prepare(written)]
    texts_by_strict_reading, values_by_reading = defaultdict(set), defaultdict(set)
    for text, choice in zip(written, choices, strict=True):
        for reading in choice.readings:
            texts_by_strict_reading[reading].add(text)
        for reading in choice.readings + choice.if_spelled:
            values_by_reading[reading].add(text.split()[0])
    assert [texts for texts in texts_by_strict_reading.values() if len(texts) > 1] == []
    # A loose reading may be shared with a code read digit by digit, but not with a number's default reading.
    # The exception is an English year: "ten ten" is also a price.
    for text, choice in zip(written, choices, strict=True):
        if language != "en" or len(text) != 4:
            assert len(values_by_reading[choice.readings[0]]) == 1, text


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_line_of_200_numbers_matches_any_mix_of_readings(language):
    rng = random.Random(1)
    numbers = [str(rng.randrange(10 ** rng.randint(1, 6))) for _ in range(200)]
    spoken = " ".join(rng.choice(readings(number, language)) for number in numbers)
    assert count_errors(spoken, ", ".join(numbers), language) == 0
    numbers[100] += "7"
    assert count_errors(spoken, ", ".join(numbers), language) > 0


@pytest.mark.parametrize("normalizer", NORMALIZER_NAMES)
@pytest.mark.parametrize(
    "number", ["7" * 500, "1" + ".000" * 170, "9" * 5000, "9" * 30 + ",5 €", "3," + "14" * 15]
)
def test_overlong_numbers_are_errors(normalizer, number):
    for language in ("eu", "es", "zh"):
        assert count_errors("bat", number, language, normalizer) >= 1


FRAGMENTS = (
    "0 1 2 5 12 20 000 1990 . , : / - – % € $ º ª ° ' ( ) ½ & h m km er an mil mio XX I SS 年 萬".split()
)
FRAGMENTS += ["é", "İ", " ", " ", "\n", "\ud800"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=9).map("".join) | st.text(max_size=12)


@pytest.mark.slow
@pytest.mark.parametrize("language", [*LANGUAGES, "fr"])
@given(texts=st.lists(TEXTS, min_size=2, max_size=6))
def test_any_text_equals_itself_and_its_alignment_matches_its_counts(language, texts):
    assert list_error_counts(texts, texts, language) == [0] * len(texts)
    edits = align(texts[0], texts[1], language=language, unit="char" if is_unspaced(language) else "word")
    assert sum(edit.kind != "equal" for edit in edits) == count_errors(texts[0], texts[1], language)


@pytest.mark.slow
@pytest.mark.parametrize("normalizer", NORMALIZER_NAMES)
def test_no_shared_sentence_differs_from_itself(shared_data, normalizer):
    paths = sorted(shared_data.glob("text/sentences-*/*.txt"))
    assert paths
    for path in paths:
        language = "ca" if path.parent.name == "sentences-ca" else path.stem.partition("_")[0]
        lines = path.read_text("utf-8").splitlines()
        assert not any(list_error_counts(lines, lines, language, normalizer)), path


def test_the_documented_rule_file_adds_a_language(repository, tmp_path, monkeypatch):
    documentation = (repository / "docs/normalizers.md").read_text("utf-8")
    (tmp_path / "eo.toml").write_text(documentation.split("```toml")[1].split("```")[0], "utf-8")
    monkeypatch.setattr("asr_atlas.text.languages._RULES_DIRECTORY", tmp_path)
    assert count_errors("minus dudek unu komo kvin", "-21,5", "eo-001") == 0
    expected = "unu du je 10 30 kvin % xiv unu du du mil dudek"
    assert normalize("1/2 je 10:30, 5 % XIV 1.2.2020", "eo-001") == expected
