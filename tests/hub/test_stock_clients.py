"""Publish, then use the stock clients in processes that cannot import asr_atlas.

By default everything runs in this environment. For a check from clean ones, set ATLAS_COMMAND to the command
of an installed wheel, DATASETS_PYTHON to a Python with datasets and torchcodec, and METRICS_PYTHON to one
with only a metric's requirements.txt.
"""

import json
import os
import subprocess
import sys

import pytest
from support.published import build_system_plan, write_iberian

from asr_atlas.api.evaluation import evaluate_model

pytestmark = pytest.mark.slow

LOAD_DATASET = """
import importlib.util
from datasets import load_dataset

whole, basque = (load_dataset("org/iberian-asr", *config, split="test") for config in ([], ["eu"]))
stream = load_dataset("org/iberian-asr", "gl", split="test", streaming=True)
observed = {"languages": sorted(set(whole["language"])), "basque": len(basque)}
observed["feature"] = type(whole.features["audio"]).__name__
observed["german"] = load_dataset("org/iberian-asr", "de", split="test").column_names
if importlib.util.find_spec("torchcodec"):
    rows = [basque[0], next(iter(stream))]
    observed["samples"] = [row["audio"].get_all_samples().data.shape[1] for row in rows]
observed["streamed"] = [row["audio"]["bytes"][:4].decode() for row in stream.decode(False)]
"""
LOAD_METRICS = """
import os
os.environ["USE_TORCH"], sys.modules["transformers"] = "0", None
import evaluate

texts = {"predictions": ["kaixo mundua", "hola"], "references": ["Kaixo, lagun!", "Hola."]}
keys = {"macro_wer": "macro_wer", "normalized_wer": "wer", "normalized_cer": "cer"}
observed = {name: evaluate.load(f"org/{name}").compute(**texts, languages=["eu", "es"]) for name in keys}
observed = {name: observed[name][key] for name, key in keys.items()}
assert "torch" not in sys.modules
"""


@pytest.fixture
def run(hub, tmp_path):
    def run_process(*arguments):
        process = subprocess.run(
            arguments, cwd=tmp_path, env=hub.environment(), capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_process


def publish(run, *arguments):
    command = (
        [os.environ["ATLAS_COMMAND"]]
        if "ATLAS_COMMAND" in os.environ
        else [sys.executable, "-m", "asr_atlas"]
    )
    return run(*command, "publish", *arguments, "--org", "org")


def run_client(run, variable, code):
    program = f"import json, sys\nsys.modules['asr_atlas'] = None\n{code}\nprint(json.dumps(observed))"
    return json.loads(run(os.environ.get(variable, sys.executable), "-c", program))


def test_the_dataset_loads_whole_by_language_and_streamed_and_is_evaluated(run, tmp_path):
    copies = write_iberian(tmp_path / "downloads")
    publish(run, "dataset", "iberian", *copies)
    observed = run_client(run, "DATASETS_PYTHON", LOAD_DATASET)
    assert observed["languages"] == ["ca", "es", "eu", "gl", "pt-BR", "tr"]
    assert (observed["basque"], observed["feature"], observed["streamed"]) == (2, "Audio", ["RIFF", "RIFF"])
    assert "audio_sha256" in observed["german"]
    assert "audio" not in observed["german"]
    if "DATASETS_PYTHON" in os.environ or "samples" in observed:
        assert observed["samples"] == [4002, 4004]

    def get_coverage(out, **options):
        scores = evaluate_model(
            build_system_plan(), "org/iberian-asr", out=tmp_path / out, progress=False, **options
        )
        assert scores["systems"][0]["signature"].startswith("normalizer:iberian")
        return scores["systems"][0]["macro"]["coverage"]

    assert get_coverage("published") == "6 of 7"
    assert get_coverage("restored", copy=[copies[1]]) == "7 of 7"


def test_the_metrics_load_without_the_package_or_torch(run):
    publish(run, "metrics")
    observed = run_client(run, "METRICS_PYTHON", LOAD_METRICS)
    # One of Basque's two words is wrong; "lagun" and "mundua" are five edits apart.
    assert observed == pytest.approx({"macro_wer": 0.25, "normalized_wer": 1 / 3, "normalized_cer": 5 / 15})
