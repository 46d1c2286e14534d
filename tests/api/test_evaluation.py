"""`evaluate_model` as a notebook calls it: each kind of model and dataset, and a cell that runs twice."""

import json
import pickle
import shutil
import tempfile
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from support.runs import FakeSystem, decode_clip_number, make_corpus, make_sentence

from asr_atlas import InputError, evaluate_model, load_results
from asr_atlas.api.evaluation import SystemsFailedError
from asr_atlas.audio.decoding import decode
from asr_atlas.utils.errors import RunError

CLIP_COUNT = 6
REFERENCES = [make_sentence(number) for number in range(CLIP_COUNT)]


def transcribe_perfectly(waveform, language):
    return make_sentence(decode_clip_number(waveform))


def fail(waveform, language):
    raise RuntimeError("broken model")


def get_rates(results):
    return {system["name"]: system["wer"] for system in results["systems"]}


def get_predictions(results):
    return results.to_pandas("clips").sort_values("id")["prediction"].tolist()


@pytest.fixture
def manifest(tmp_path):
    return make_corpus(tmp_path / "corpus", CLIP_COUNT, ["es"])


def test_without_out_no_file_remains_and_the_results_keep_their_texts(manifest, tmp_path, monkeypatch):
    directory = tmp_path / "empty"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    results = evaluate_model(transcribe_perfectly, manifest)
    assert list(directory.iterdir()) == []
    assert get_predictions(results) == REFERENCES
    assert results.to_pandas()["wer"].tolist() == [0]


def read_rows(manifest, *, is_decoded=False):
    rows = [json.loads(line) | {"snr": 1.5} for line in manifest.read_text().splitlines()]
    for row in rows:
        path = manifest.with_name(row["audio"])
        row["audio"] = (
            {"array": decode(path.read_bytes()), "sampling_rate": 16_000} if is_decoded else str(path)
        )
    return rows


def to_hub_dataset(rows):
    from datasets import Dataset

    return Dataset.from_list(rows)


@pytest.mark.parametrize("is_decoded", [False, True], ids=["paths", "arrays"])
@pytest.mark.parametrize(
    "convert", [list, pd.DataFrame, pytest.param(to_hub_dataset, marks=pytest.mark.slow)]
)
def test_rows_in_memory_are_one_dataset(manifest, convert, is_decoded):
    results = evaluate_model(transcribe_perfectly, convert(read_rows(manifest, is_decoded=is_decoded)))
    clips = results.to_pandas("clips")
    assert clips["prediction"].tolist() == clips["reference"].tolist() == REFERENCES
    assert clips["snr"].tolist() == [1.5] * CLIP_COUNT


@pytest.mark.parametrize(
    "convert", [str, lambda path: path, lambda path: path.parent], ids=["str", "file", "directory"]
)
def test_a_path_is_a_dataset(manifest, convert):
    assert get_predictions(evaluate_model(transcribe_perfectly, convert(manifest))) == REFERENCES


def test_a_list_of_datasets_is_one_evaluation(manifest, tmp_path):
    frame = pd.DataFrame(read_rows(make_corpus(tmp_path / "other", 2, ["eu"])))
    (system,) = evaluate_model(transcribe_perfectly, [manifest, frame])["systems"]
    assert {tag: scores["clips"] for tag, scores in system["languages"].items()} == {
        "es": CLIP_COUNT,
        "eu": 2,
    }


@pytest.mark.slow
def test_only_changed_arrays_are_transcribed_again(manifest, tmp_path):
    system, rows = FakeSystem(), read_rows(manifest, is_decoded=True)
    evaluate_model(system.build_plan(), rows, out=tmp_path / "out")
    rows[0]["audio"]["array"] = np.pad(rows[1]["audio"]["array"], (0, 16))
    results = evaluate_model(system.build_plan(), rows, out=tmp_path / "out")
    assert system.transcribed_numbers == sorted([*range(CLIP_COUNT), 1])
    assert results.to_pandas("clips")["prediction"].tolist() == [REFERENCES[1], *REFERENCES[1:]]


def test_a_dict_names_its_systems(manifest):
    models = {"silent": lambda waveform, language: "", "perfect": transcribe_perfectly}
    assert get_rates(evaluate_model(models, manifest)) == {"perfect": 0, "silent": 1}


def test_name_replaces_the_name_of_a_single_model(manifest):
    assert get_rates(evaluate_model(transcribe_perfectly, manifest, name="mine")) == {"mine": 0}


def test_unnamed_lambdas_are_numbered(manifest):
    models = [lambda waveform, language: "", lambda waveform, language: transcribe_perfectly(waveform, None)]
    (second, second_rate), (first, first_rate) = get_rates(evaluate_model(models, manifest)).items()
    assert second == f"{first} 2"
    assert (first_rate, second_rate) == (1, 0)


def test_a_tuple_of_two_functions_is_two_systems(manifest):
    results = evaluate_model((transcribe_perfectly, lambda waveform, language: ""), manifest)
    assert list(get_rates(results).values()) == [0, 1]


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ([], {}, "No model is given"),
        ({}, {}, "No model is given"),
        (None, {}, "NoneType"),
        ([transcribe_perfectly, fail], {"name": "a"}, "for a single model"),
        (transcribe_perfectly, {"processor": "openai/whisper-tiny"}, "AutoProcessor"),
        ({1: transcribe_perfectly}, {}, "non-empty string"),
        ([FakeSystem().build_plan()] * 2, {}, "given twice"),
    ],
)
def test_an_invalid_model_argument_is_an_input_error(manifest, model, keywords, message):
    with pytest.raises(InputError, match=message):
        evaluate_model(model, manifest, **keywords)


def test_the_error_of_a_single_system_keeps_its_class(manifest):
    with pytest.raises(RunError, match="broken model"):
        evaluate_model(fail, manifest)
    with pytest.raises(InputError, match="must be a function"):
        evaluate_model(lambda waveform: "", manifest)


def test_a_failed_system_leaves_the_others_results_in_the_error(manifest):
    with pytest.raises(SystemsFailedError, match="broken model") as caught:
        evaluate_model({"broken": fail, "perfect": transcribe_perfectly}, manifest)
    assert get_rates(caught.value.results) == {"perfect": 0}
    assert get_predictions(caught.value.results) == REFERENCES
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (str(restored), restored.results) == (str(caught.value), caught.value.results)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [list, pd.DataFrame, to_hub_dataset])
def test_stored_run_keeps_the_types_of_dates_and_times(manifest, tmp_path, convert):
    labels = {"day": date(2020, 1, 2), "recorded": datetime.fromisoformat("2020-01-02T03:04:05+01:00")}
    rows = [row | labels for row in read_rows(manifest)]
    evaluate_model(transcribe_perfectly, convert(rows), out=tmp_path / "out")
    clips = load_results(tmp_path / "out").to_pandas("clips")
    assert clips[list(labels)].to_dict("records") == [labels] * CLIP_COUNT


@pytest.mark.slow
def test_a_redefined_function_is_run_again_into_the_same_directory(manifest, tmp_path):
    def run_cell(text):
        return evaluate_model(lambda waveform, language: text, manifest, out=tmp_path / "out")

    first, second = run_cell("uno"), run_cell("casa")
    assert json.loads((tmp_path / "out" / "scores.json").read_text()) == json.loads(json.dumps(second))
    shutil.rmtree(tmp_path / "out")
    assert get_predictions(first) == ["uno"] * CLIP_COUNT
    assert get_predictions(second) == ["casa"] * CLIP_COUNT


@pytest.mark.slow
def test_a_function_with_a_revision_resumes(manifest, tmp_path):
    languages = []

    def transcribe(waveform, language):
        languages.append(language)
        return "uno"

    first, second = (evaluate_model(transcribe, manifest, out=tmp_path / "out", revision=1) for _ in range(2))
    assert languages == ["es"] * CLIP_COUNT
    assert first == second


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    from support.tiny_models import build_tiny_model

    return build_tiny_model("wav2vec2", tmp_path_factory.mktemp("models") / "ctc")


@pytest.mark.slow
def test_a_pipeline_and_a_model_in_memory_match_their_checkpoint(checkpoint, tmp_path):
    from transformers import AutoModelForCTC, AutoProcessor, pipeline

    model, processor = AutoModelForCTC.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    recognizer = pipeline("automatic-speech-recognition", model=str(checkpoint), device="cpu")
    options = {"language": "es", "limit": 2, "device": "cpu"}
    expected = get_predictions(evaluate_model(checkpoint, "demo", **options))
    assert all(expected)
    assert get_predictions(evaluate_model(recognizer, "demo", **options)) == expected
    assert get_predictions(evaluate_model((model, processor), "demo", **options)) == expected
    assert get_predictions(evaluate_model(model, "demo", processor=processor, **options)) == expected
    assert len(evaluate_model([recognizer, (model, processor)], "demo", **options)["systems"]) == 2


@pytest.mark.slow
def test_a_model_whose_weights_changed_is_run_again(checkpoint, tmp_path):
    import torch
    from transformers import AutoModelForCTC, AutoProcessor

    pair = AutoModelForCTC.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    options = {"language": "es", "limit": 2, "device": "cpu"}
    before = get_predictions(evaluate_model(pair, "demo", out=tmp_path, **options))
    with torch.no_grad():
        pair[0].lm_head.weight.neg_()
    after = get_predictions(evaluate_model(pair, "demo", out=tmp_path, **options))
    assert after != before
    assert after == get_predictions(evaluate_model(pair, "demo", **options))


def test_clip_table_keeps_the_dtypes_of_a_data_frame(manifest):
    numbers = np.arange(CLIP_COUNT)
    labels = pd.DataFrame(
        {
            "id": numbers + 100,
            "speaker": numbers // 2,
            "band": pd.cut(numbers, 2),
            "device": pd.Categorical(["web", "phone", None] * 2, ["web", "phone"], ordered=True),
            "note": ["loud", None] * 3,
            "recorded": pd.date_range("2020-01-01", periods=CLIP_COUNT, freq="60D", tz="Europe/Madrid"),
            "delay": pd.to_timedelta([1, None] * 3, unit="s"),
            "gain": np.float32(0.1),
            "unrated": np.nan,
            "tags": [["a"], []] * 3,
        }
    )
    frame = pd.DataFrame(read_rows(manifest))[["audio", "text", "language"]].join(labels).set_index("id")
    results = evaluate_model(transcribe_perfectly, frame.assign(alternatives='["otra"]'))
    clips = results.to_pandas("clips").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(clips[list(labels)], labels)


@pytest.mark.slow
def test_revisions_of_a_function_are_stored_side_by_side(manifest, tmp_path):
    def run_cell(function, revision, **options):
        options |= {"name": "mine", "revision": revision, "out": tmp_path / "out"}
        return get_rates(evaluate_model(function, manifest, **options))

    assert run_cell(lambda waveform, language: "", "step-1") == {"mine": 1}
    expected = {"mine": 1, "mine (step-2)": 0}
    assert run_cell(transcribe_perfectly, "step-2") == expected
    assert run_cell(fail, "step-1") == run_cell(fail, "step-2") == expected
    assert run_cell(transcribe_perfectly, "step-3", overwrite=True) == {"mine": 0, "mine (step-2)": 0}


@pytest.mark.slow
def test_revisions_of_a_model_are_stored_side_by_side(checkpoint, tmp_path):
    from transformers import AutoModelForCTC, AutoProcessor

    pair = [AutoModelForCTC.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)]
    options = {"language": "es", "limit": 2, "device": "cpu", "name": "mine", "out": tmp_path}
    for revision in ("step 1", "step 1", "step 2"):
        results = evaluate_model(pair, "demo", revision=revision, **options)
    assert get_rates(results).keys() == {"mine", "mine (step 2)"}


@pytest.mark.slow
def test_out_expands_the_home_directory(manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    evaluate_model(transcribe_perfectly, manifest, out="~/out")
    assert (tmp_path / "out" / "scores.json").exists()
