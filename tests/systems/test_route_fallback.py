"""After a failure of the optimized route, the stock route produces the same transcripts."""

import json

import pytest
import torch
from support.recordings import make_waveform

from asr_atlas import evaluate_model
from asr_atlas.audio.encoding import encode
from asr_atlas.inference.onednn import has_onednn

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not has_onednn(torch.zeros(1)), reason="oneDNN is not used on this processor"),
]

OPERATORS = [
    "_linear_pointwise",
    "_reorder_linear_weight",
    "_convolution_pointwise",
    "_reorder_convolution_weight",
]


def raise_error(*_):
    raise RuntimeError("the signature has changed")


@pytest.fixture
def evaluate(tiny, tmp_path):
    (tmp_path / "clips").mkdir()
    for index in range(3):
        (tmp_path / "clips" / f"{index}.wav").write_bytes(encode(make_waveform(1, index)))
        (tmp_path / "clips" / f"{index}.txt").write_text("hola")

    def evaluate(family, name, **options):
        """Return the recorded route and the predictions."""
        evaluate_model(
            tiny(family), tmp_path / "clips", language="es", out=tmp_path / name, device="cpu", **options
        )
        (record_path,) = (tmp_path / name).glob("*/run.json")
        lines = record_path.with_name("transcripts.jsonl").read_text().splitlines()
        predictions = [json.loads(line)["prediction"] for line in lines]
        assert None not in predictions
        return json.loads(record_path.read_text())["settings"]["route"], predictions

    return evaluate


@pytest.mark.parametrize("operator", OPERATORS)
def test_operator_that_raises_selects_the_stock_route(evaluate, monkeypatch, caplog, operator):
    route, expected = evaluate("wav2vec2", "working")
    assert route == "tuned"
    monkeypatch.setattr(torch.ops.mkldnn, operator, raise_error)
    assert evaluate("wav2vec2", "broken") == ("stock", expected)
    assert "the signature has changed). Using the stock route" in caplog.text


@pytest.mark.parametrize("operator", ["_linear_pointwise", "_convolution_pointwise"])
def test_operator_with_wrong_values_selects_the_stock_route(evaluate, monkeypatch, operator):
    expected, original = evaluate("wav2vec2", "expected", route="stock"), getattr(torch.ops.mkldnn, operator)
    monkeypatch.setattr(torch.ops.mkldnn, operator, lambda *arguments: original(*arguments).relu())
    assert evaluate("wav2vec2", "broken") == expected


@pytest.mark.parametrize("function", ["pack_linear_layers", "_encode_in_blocks"])
def test_failure_while_building_or_in_the_first_batch_selects_the_stock_route(
    evaluate, monkeypatch, function
):
    expected = evaluate("whisper", "expected", route="stock")
    monkeypatch.setattr(f"asr_atlas.inference.whisper.{function}", raise_error)
    assert evaluate("whisper", "broken") == expected


def test_run_resumes_after_a_fallback_and_records_both_routes(evaluate, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.ops.mkldnn, "_linear_pointwise", raise_error)
        assert evaluate("whisper", "out", limit=1)[0] == "stock"
        assert evaluate("whisper", "out", limit=2)[0] == "stock"
    assert evaluate("whisper", "out", limit=2)[0] == "stock"
    assert evaluate("whisper", "out") == ("stock+tuned", evaluate("whisper", "expected")[1])
