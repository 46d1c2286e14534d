import json
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import datasets
import evaluate
import jiwer
import numpy as np
import pandas as pd
import pytest

from asr_atlas import InputError, score
from asr_atlas.cli.main import main

NAMES = {"normalized_wer": "wer", "normalized_cer": "cer", "macro_wer": "macro_wer"}
REFERENCES = ["egun on guztioi", "bon dia", "bona nit a tothom", "gabon", "fins demà", "adéu siau"]
PREDICTIONS = ["egun on", "bon dia", "bona mit a tothom", "gabon bai", "fins demà", ""]
LANGUAGES = ["eu", "ca", "ca", "eu", "ca", "ca"]
CLIPS = {"predictions": PREDICTIONS, "references": REFERENCES, "languages": LANGUAGES}


@pytest.fixture
def load(repository, monkeypatch, tmp_path):
    monkeypatch.chdir(repository)
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    return lambda name, *config, **options: evaluate.load(
        f"metrics/{name}", *config, cache_dir=tmp_path, **options
    )


def test_rates_are_jiwers_without_a_normalizer(load):
    results = {name: load(name).compute(**CLIPS, normalizer="none") for name in NAMES}
    assert results["normalized_wer"]["wer"] == jiwer.wer(REFERENCES, PREDICTIONS)
    assert results["normalized_cer"]["cer"] == jiwer.cer(REFERENCES, PREDICTIONS)
    assert results["macro_wer"]["macro_wer"] == pytest.approx((2 / 4 + 3 / 10) / 2)
    assert results["macro_wer"]["wer_language_eu"] == 0.5
    assert results["macro_wer"]["pooled_wer"] == 5 / 14


def test_interval_and_signature_are_those_of_score(load):
    result = load("normalized_wer").compute(
        predictions=PREDICTIONS, references=REFERENCES, language="ca", speakers=[1, 2, 3, 4, 5, 5], seed=3
    )
    scored = score(REFERENCES, PREDICTIONS, language="ca", speakers=[1, 2, 3, 4, 5, 5])
    assert (result["wer_low"], result["wer_high"]) == scored.interval(seed=3)
    assert result["signature"] == scored.signature


@pytest.mark.parametrize("name", NAMES)
def test_language_and_options_given_to_load_are_defaults_of_compute(load, name):
    texts, key = {"references": ["Veintitrés."], "predictions": ["23"]}, NAMES[name]
    assert load(name, language="es").compute(**texts)[key] == 0
    assert load(name, "es").compute(**texts)[key] == 0
    assert load(name, language="de").compute(**texts)[key] > 0
    assert load(name, language="de").compute(**texts, language="es")[key] == 0
    assert load(name, language="de").compute(**texts, languages=["es"])[key] == 0
    assert load(name, language="es", normalizer="none").compute(**texts)[key] > 0
    assert load(name, language="es", normalizer="none").compute(**texts, normalizer="fair")[key] == 0


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ((), {"lang": "es"}, "no argument 'lang'"),
        ((), {"speakers": ["a"]}, "no argument 'speakers'"),
        ((), {"language": "not a tag"}, "BCP 47"),
        (("not a tag",), {}, "BCP 47"),
        (("es",), {"language": "ca"}, "given twice"),
    ],
)
def test_invalid_argument_of_load_is_rejected(load, config, options, message):
    with pytest.raises(InputError, match=message):
        load("normalized_wer", *config, **options)


def test_scores_equal_those_of_the_score_command(load, shared_data, capsys):
    path = shared_data / "text" / "pairs-en-voxpopuli" / "whisper-tiny.en.jsonl"
    assert main(["score", str(path), "--language", "en", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    lines = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    texts = {
        "predictions": [line["pred_text"] for line in lines],
        "references": [line["text"] for line in lines],
    }
    for name, key in NAMES.items():
        assert load(name).compute(**texts, language="en")[key] == printed[key.removeprefix("macro_")]


@pytest.mark.parametrize("name", NAMES)
def test_batches_and_single_clips_add_up_and_are_used_once(load, name):
    metric = load(name)
    whole = metric.compute(**CLIPS)
    metric.add(prediction=PREDICTIONS[0], reference=REFERENCES[0], language="eu")
    metric.add_batch(**{key: values[1:4] for key, values in CLIPS.items()})
    assert len(metric) == 4
    assert metric.compute(predictions=PREDICTIONS[4:], references=REFERENCES[4:], language="ca") == whole
    with pytest.raises(InputError, match="nothing to score"):
        metric.compute(language="ca")


def test_error_in_compute_keeps_the_batches(load):
    metric = load("normalized_wer")
    metric.add_batch(predictions=["a b"], references=["a c"])
    with pytest.raises(InputError, match="no language"):
        metric.compute(predictions=["d"], references=["d"])
    assert metric.compute(language="es")["wer"] == 0.5


def test_combined_modules_keep_their_headline_keys(load):
    combined = evaluate.combine([load(name) for name in NAMES])
    at_once = combined.compute(**CLIPS)
    assert [at_once[key] for key in NAMES.values()] == [load(n).compute(**CLIPS)[k] for n, k in NAMES.items()]
    combined.add(PREDICTIONS[0], REFERENCES[0], languages=LANGUAGES[0])
    combined.add_batch(PREDICTIONS[1:], REFERENCES[1:], languages=LANGUAGES[1:])
    assert combined.compute(languages=LANGUAGES) == at_once


def test_a_combination_passes_every_column_of_a_batch(load):
    combined = evaluate.combine([load("normalized_wer"), load("macro_wer")])
    combined.add_batch(predictions=["a"] * 3, references=["a"] * 3, language="es", corpora=list("ppp"))
    combined.add(prediction="x", reference="a", language="es", corpora="q")
    result = combined.compute()
    assert (result["wer"], result["macro_wer"]) == (0.25, 0.5)
    with pytest.raises(InputError, match="'speaker' is not a per-clip column"):
        combined.add_batch(predictions=["a"], references=["a"], speaker=["Ane"])


@pytest.mark.parametrize("options", [{"average_by": "nope"}, {"average_by": "corpus"}, {"expected": "es"}])
def test_an_error_in_one_combined_module_keeps_the_batches_of_all(load, options):
    combined = evaluate.combine([load("normalized_wer"), load("macro_wer")])
    combined.add_batch(predictions=["x"], references=["a"], language="es")
    with pytest.raises(InputError):
        combined.compute(**options)
    combined.add_batch(predictions=["a"], references=["a"], language="es")
    result = combined.compute()
    assert (result["wer"], result["pooled_wer"]) == (0.5, 0.5)
    assert list(map(len, combined.evaluation_modules)) == [0, 0]


def test_integer_speakers_are_equal_across_chunks_with_blanks(load):
    metric = load("normalized_wer")
    for speakers in ([1, 2, 3], [1, 2, 3, None]):
        size = len(speakers)
        metric.add_batch(predictions=["a x"] * size, references=["a b"] * size, speakers=pd.Series(speakers))
    # Three speakers and one unlabelled clip are too few for an interval.
    assert "wer_low" not in metric.compute(language="es")


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.slow
def test_consecutive_distributed_calls_do_not_mix(load, reloads):
    predictions = ["a", "x"] * 3
    shards = [
        [load("normalized_wer", num_process=2, process_id=rank, timeout=20) for _ in predictions]
        for rank in range(2)
    ]

    def compute_all(rank):
        return [
            shards[rank][index if reloads else 0].compute(predictions=[text], references=["a"], language="es")
            for index, text in enumerate(predictions)
        ]

    with ThreadPoolExecutor(2) as pool:
        results, _ = pool.map(compute_all, range(2))
    assert [result["wer"] for result in results] == [0, 1] * 3


@pytest.mark.slow
def test_a_distributed_error_keeps_the_batches_of_every_process(load):
    def compute_twice(rank):
        shards[rank].add_batch(predictions=["ax"[rank]], references=["a"], language="es")
        with pytest.raises(InputError) if rank == 0 else nullcontext():
            shards[rank].compute(average_by="nope")
        return shards[rank].compute()

    shards = [load("macro_wer", num_process=2, process_id=rank, timeout=20) for rank in range(2)]
    with ThreadPoolExecutor(2) as pool:
        result, _ = pool.map(compute_twice, range(2))
    assert result["macro_wer"] == 0.5


def test_two_instances_do_not_share_clips(load):
    one, other = load("normalized_wer"), load("normalized_wer")
    one.add_batch(predictions=["a"], references=["a"])
    other.add_batch(predictions=["b"], references=["a"])
    assert (one.compute(language="es")["wer"], other.compute(language="es")["wer"]) == (0, 1)


@pytest.mark.slow
def test_distributed_shards_give_the_whole(load):
    shards = [load("macro_wer", num_process=2, process_id=rank) for rank in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            lambda rank: shards[rank].compute(**{key: values[rank::2] for key, values in CLIPS.items()}),
            range(2),
        )
    assert (first, second) == (load("macro_wer").compute(**CLIPS), None)


@pytest.mark.parametrize(
    "wrap", [tuple, np.array, pd.Series, lambda values: datasets.Dataset.from_dict({"x": values})["x"]]
)
def test_any_column_type_is_accepted(load, wrap):
    metric = load("macro_wer")
    assert metric.compute(**{key: wrap(values) for key, values in CLIPS.items()}) == metric.compute(**CLIPS)


def test_references_may_mix_strings_and_lists(load):
    references = ["sí", ["vale", "de acuerdo"]]
    result = load("normalized_wer").compute(
        predictions=["sí", "de acuerdo"], references=references, language="es"
    )
    assert (result["wer"], result["reference_length"]) == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": "gato", "references": "pato"}, "single string"),
        ({"predictions": pd.DataFrame({"text": ["x"]})}, "`predictions` is a table"),
        ({"predictions": ["a", "b"]}, "1 references and 2 predictions"),
        ({"predictions": [None]}, r"predictions\[0\]` is None"),
        ({"predictions": [[4, 7]]}, "decode token ids"),
        ({"references": [[]]}, r"references\[0\]"),
        ({"references": None}, "`references` is NoneType"),
        ({"languages": "es"}, "single string"),
        ({"language": ["es"]}, "use `languages`"),
        ({"language": "not a tag"}, "BCP 47"),
        ({"speakers": ["a", "b"]}, "2 values for 1 predictions"),
        ({"normaliser": "none"}, "no argument 'normaliser'"),
    ],
)
def test_invalid_argument_is_named(load, arguments, message):
    with pytest.raises(InputError, match=message):
        load("normalized_wer").compute(
            **{"predictions": ["a"], "references": ["a"], "language": "es"} | arguments
        )


def test_nesting_expected_groups_and_sexes(load):
    clips = {
        "references": ["a b", "a b c d", "a b c d e"],
        "predictions": ["a x", "a b c d", "a b c d x"],
        "language": "pt-PT",
        "domains": ["RS", "RS", "BN"],
        "corpora": ["Adults", "Children", "Alert"],
    }
    result = load("macro_wer").compute(**clips, sexes=["F", "male", None])
    assert result["macro_wer"] == pytest.approx((0.25 + 0.2) / 2)
    assert result["signature"].endswith("average:domain>corpus")
    assert (result["wer_domain_RS"], result["wer_corpus_Alert"]) == (0.25, 0.2)
    assert (result["sex_gap_pooled"], result["clips_sex_unknown"]) == (0.5, 1)
    assert "sex_gap_pooled_low" not in result
    partial = load("macro_wer").compute(**clips, expected=["Adults", "Children", "Alert", "Lectra"])
    assert (partial["macro_wer"], partial["partial_wer"]) == (None, result["macro_wer"])


def test_unspaced_text_stays_out_of_a_wer_and_is_named(load):
    clips = {"references": ["a b", "你好嗎呢"], "predictions": ["a b", "你好嗎啊"], "languages": ["es", "zh"]}
    macro, pooled = load("macro_wer").compute(**clips), load("normalized_wer").compute(**clips)
    assert (macro["macro_wer"], macro["cer_language_zh"], macro["left_out"]) == (0, 0.25, "zh")
    assert (pooled["wer"], pooled["reference_length"], pooled["left_out"]) == (0, 2, "zh")


@pytest.mark.parametrize(("name", "key"), [("normalized_wer", "wer"), ("macro_wer", "macro_wer")])
@pytest.mark.slow
def test_a_trainer_logs_the_result(load, tmp_path, capsys, name, key):
    import torch
    from transformers import Trainer, TrainingArguments

    class Echo(torch.nn.Module):
        def forward(self, inputs, labels):
            return {"loss": torch.tensor(0.0), "logits": inputs}

    metric = load(name)

    def compute_metrics(output):
        predictions, references = ([" ".join("abc"[i] for i in ids) for ids in side] for side in output)
        return metric.compute(predictions=predictions, references=references, language="es")

    arguments = TrainingArguments(tmp_path, use_cpu=True, report_to=[], disable_tqdm=True)
    clips = [{"inputs": [0, 1], "labels": [0, 2]}, {"inputs": [1, 1], "labels": [1, 1]}]
    trainer = Trainer(Echo(), arguments, compute_metrics=compute_metrics)
    scores = trainer.evaluate(clips)
    trainer.log_metrics("eval", scores)
    assert scores[f"eval_{key}"] == 0.25
    assert "normalizer:fair" in capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_the_cards_example_runs(load, repository, name):
    card = (repository / "metrics" / name / "README.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace("ORG/", "metrics/"), namespace)
    assert namespace["metric"].name == name
    assert namespace["result"][NAMES[name]] > 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_widget_returns_the_score(repository, name):
    gradio_client = pytest.importorskip("gradio_client")
    demo = runpy.run_path(str(repository / "metrics" / name / "app.py"))["demo"]
    _, address, _ = demo.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True)
    try:
        client = gradio_client.Client(address, verbose=False)
        assert client.predict("a\nb\n", "a\n", "es", "none", api_name="/compute")[NAMES[name]] == 0.5
        with pytest.raises(gradio_client.exceptions.AppError, match="2 references and 1 predictions"):
            client.predict("a\nb", "a", "es", "none", api_name="/compute")
    finally:
        demo.close()
