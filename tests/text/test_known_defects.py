"""Known defects of other scorers and number spellers, each with the correct result."""

import json
import tracemalloc
import unicodedata

import pytest
from support.runs import make_runs

from asr_atlas import normalize, score
from asr_atlas.cli.main import main
from asr_atlas.text import fair, normalizers


@pytest.mark.parametrize(
    ("language", "reference", "prediction", "errors"),
    [
        ("ca", "bon\tdia", "bon\u00a0dia", 0),
        ("es", "¿Qué?", "qué", 0),
        ("es", "3,5", "35", 2),
        ("es", "-5", "5", 1),
        ("es", "", "muchas gracias amigos", 3),
        ("es", "a b c d e", "d e x y z", 5),
        ("es", "si no", "sino", 2),
        ("es", "ÁRBOL", "árbol", 0),
        ("es", "café", unicodedata.normalize("NFD", "café"), 0),
        ("es", "el río (el más largo) crece", "el río crece", 3),
        ("es", "tres mil", "3.000", 0),
        ("es", "treinta y un millones", "31000000", 0),
        ("en", "fifty two", "52", 0),
        ("tr", "İzmir IŞIK", "izmir ışık", 0),
        ("tr", "kırk iki", "42", 0),
        ("tr", "iki yüz bir bin beş yüz", "201500", 0),
        ("tr", "üç virgül sıfır beş", "3,05", 0),
        ("tr", "üç virgül beş", "3,05", 1),
        ("tr", "üç virgül beş", "3,5", 0),
        ("pt-BR", "dezessete", "17", 0),
        ("pt-PT", "dezassete", "17", 0),
        ("pt-BR", "mil e quatrocentos", "1400", 0),
        ("ro", "patruzeci și cinci de milioane", "45000000", 0),
        ("de", "ein Liter", "1 Liter", 0),
        ("zh", "你好", "你 好", 0),
        ("zh-TW", "天氣很熱", "天气很热", 0),
        ("zh-TW", "軟件", "软件", 0),
    ],
)
def test_error_counts_are_correct(language, reference, prediction, errors):
    assert score([reference], [prediction], language=language).errors == errors


def test_combining_marks_stay_in_their_word():
    assert normalize("Tsia̍h", "nan-Latn") == "tsia̍h"


def test_decomposed_letters_cause_no_character_errors():
    assert score(["café"], [unicodedata.normalize("NFD", "café")], language="es", unit="char").rate == 0


def test_an_empty_reference_has_no_rate_but_its_insertions_join_the_total():
    assert score([""], ["muchas gracias amigos"], language="es").rate is None
    assert score(["", "hola a todos"], ["muchas gracias amigos", "hola a todos"], language="es").rate == 1


@pytest.mark.slow
def test_many_pairs_take_less_memory_than_their_text():
    references = [f"{'bon dia a tothom ' * 20}{chr(97 + number % 26)}" for number in range(15_000)]
    predictions = [text + "s" for text in references]
    tracemalloc.start()
    try:
        assert score(references, predictions, language="fr").errors == 15_000
        assert tracemalloc.get_traced_memory()[1] < sum(map(len, references + predictions))
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_new_version_of_a_normalizer_scores_the_raw_text_again(tmp_path, monkeypatch, capsys):
    make_runs(tmp_path / "out", {"good": 0.05}, clips=10)
    monkeypatch.setattr(fair, "VERSION", 99)
    monkeypatch.setattr(normalizers, "_get_built_in_normalizer", lambda name, language: fair.Fair(language))
    assert main(["score", str(tmp_path / "out" / "good"), "--json"]) == 0
    assert "normalizer:fair/99|" in json.loads(capsys.readouterr().out)["signature"]
