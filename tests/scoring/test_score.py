import pickle

import jiwer
import pytest

from asr_atlas import score

REFERENCES, PREDICTIONS = ["bon dia a tothom", "bona nit"], ["bon dia tothom", "bona mit"]


@pytest.mark.parametrize("unit", [None, "word", "char"])
def test_wer_and_cer_equal_jiwer_in_any_unit(unit):
    result = score(REFERENCES, PREDICTIONS, language="ca", unit=unit, normalizer="none")
    assert result.wer == jiwer.wer(REFERENCES, PREDICTIONS)
    assert result.cer == jiwer.cer(REFERENCES, PREDICTIONS)
    assert result.rate == (result.cer if unit == "char" else result.wer)


def test_unspaced_language_has_a_wer_only_on_request():
    texts = ["你好 嗎呢"], ["你好 嗎啊"]
    by_character = score(*texts, language="zh", normalizer="none")
    assert (by_character.wer, by_character.cer) == (None, 0.25)
    assert score(*texts, language="zh", normalizer="none", unit="word").wer == 0.5


def test_empty_references_have_no_rates():
    result = score([""], ["hola"], language="es")
    assert (result.wer, result.cer) == (None, None)


def test_cer_survives_pickling_and_later_changes_of_the_input():
    predictions = list(PREDICTIONS)
    result = score(REFERENCES, predictions, language="ca")
    predictions[:] = REFERENCES
    assert pickle.loads(pickle.dumps(result)).cer == jiwer.cer(REFERENCES, PREDICTIONS)
