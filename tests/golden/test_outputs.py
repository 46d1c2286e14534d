"""The main commands keep the numbers and keys that are pinned in expected/.

The corpus is synthetic and seeded. Prose and timings are not pinned, and an output may gain keys. After an
intended change of the numbers, rewrite the files with `UPDATE_GOLDEN=1 pytest tests/golden`.
"""

import contextlib
import csv
import io
import json
import os
import random
import re
import wave
from pathlib import Path

import pyarrow.parquet
import pytest

from asr_atlas.cli.main import main

pytestmark = pytest.mark.slow

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")
WORDS = {
    "ca": "avui el tren surt de la ciutat amb molta gent cap a casa 23 vint-i-tres".split(),
    "es": "hoy el tren sale de la ciudad con mucha gente hacia su casa 23 veintitrés".split(),
}
ERROR_RATES = {"good": 0.05, "close": 0.06, "poor": 0.3}
TEXT_KEYS = {
    *("name", "first", "second", "tied_with", "signature", "unit", "levels", "language", "languages"),
    *("id", "reference", "prediction", "text", "speaker", "sex", "corpus", "split", "files"),
}
VOLATILE_KEYS = {
    *("speed", "seconds", "inference_seconds", "hardware", "libraries", "versions", "revision", "audio"),
    *("audio_stamp", "bytes", "sessions", "starts"),
}
UNPINNED_COLUMNS = re.compile(r"rank|rtf|throughput|speed|seconds", re.IGNORECASE)
SYSTEM_SOURCE = """
PREDICTIONS = {predictions!r}

def {name}(samples, language):
    return PREDICTIONS[round(float(samples[0]) * 32768)]
"""


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def corrupt_text(text, language, error_rate, rng):
    words = []
    for word in text.rstrip(".").lower().split():
        other = rng.choice(WORDS[language])
        words += rng.choice([[other], [], [word, other]]) if rng.random() < error_rate else [word]
    return " ".join(words)


def write_inputs():
    """Write a manifest whose audio encodes each clip's index, and each system as a function and a file."""
    rng = random.Random(0)
    rows = []
    for index in range(96):
        language = "ca" if index < 48 else "es"
        with wave.open(f"{index}.wav", "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(index.to_bytes(2, "little") * (1600 + 16 * index))
        rows.append(
            {
                "id": f"clip{index}",
                "audio": f"{index}.wav",
                "text": " ".join(rng.choices(WORDS[language], k=rng.randint(6, 14))).capitalize() + ".",
                "language": language,
                "speaker": f"speaker{index // 4}",
                "sex": ("female", "male")[index // 4 % 2],
                "channel_type": ("studio", "telephone")[index % 2],
            }
        )
    write_csv(Path("corpus.csv"), rows)
    for name, error_rate in ERROR_RATES.items():
        predictions = [corrupt_text(row["text"], row["language"], error_rate, rng) for row in rows]
        Path(f"{name}.py").write_text(SYSTEM_SOURCE.format(name=name, predictions=predictions), "utf-8")
        pairs = zip(rows, predictions, strict=True)
        write_csv(Path(f"{name}.csv"), [{"id": row["id"], "prediction": text} for row, text in pairs])


def run_command(command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(command.split()) == 0
    return output.getvalue()


def read_numbers(path):
    """Return the numbers of each row of a report's table, without the rank and speed columns."""
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    return [
        [
            float(cell)
            for column, cell in row.items()
            if re.fullmatch(r"[-+]?\d+(\.\d+)?", cell) and not UNPINNED_COLUMNS.search(column)
        ]
        for row in rows
    ]


def read_directory(directory):
    """Return the content of each data file under `directory`, and None for other files, by relative path."""
    readers = {
        ".json": lambda path: json.loads(path.read_bytes()),
        ".jsonl": lambda path: sorted(map(json.loads, path.read_bytes().splitlines()), key=get_id)[:8],
        ".parquet": lambda path: pyarrow.parquet.read_table(path).slice(0, 8).to_pydict(),
        ".csv": read_numbers,
    }
    contents = {}
    for path in sorted(Path(directory).rglob("*")):
        name = re.sub(r"[0-9a-f]{6,}", "HASH", path.relative_to(directory).as_posix())
        if path.is_file() and not re.search(r"(^|/)\.|dependencies", name):
            contents[name] = readers.get(path.suffix, lambda _: None)(path)
    return contents


def get_id(row):
    return row.get("id", "")


def select_stable_values(value, key=""):
    """Return `value` with None in place of prose and of values that depend on the machine."""
    if key in VOLATILE_KEYS:
        return None
    if isinstance(value, dict):
        return {name: select_stable_values(child, name) for name, child in value.items()}
    if isinstance(value, list):
        return [select_stable_values(child, key) for child in value]
    if isinstance(value, str):
        return re.sub(r"[0-9a-f]{6,}", "HASH", value) if key in TEXT_KEYS else None
    return float(f"{value:.9g}") if isinstance(value, float) else value


def flatten(value, path=""):
    if isinstance(value, dict | list) and value:
        children = value.items() if isinstance(value, dict) else enumerate(value)
        return {
            key: leaf for name, child in children for key, leaf in flatten(child, f"{path}/{name}").items()
        }
    return {path: None if value in ({}, []) else value}


def is_equal(expected, actual):
    return actual == (pytest.approx(expected, rel=1e-5) if isinstance(expected, float) else expected)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    with contextlib.chdir(directory), pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HOME", str(directory / "home"))
        patch.setenv("ASR_ATLAS_PSEUDONYM_KEY", "golden-test-key-golden-test-key-0")
        write_inputs()
        models = " ".join(f"--model python:{name}.py:{name}" for name in ERROR_RATES)
        run_command(f"eval {models} --dataset corpus.csv --out run")
        results = {"eval": read_directory("run")}
        results["score"] = json.loads(
            run_command("score poor.csv --references corpus.csv --by channel_type --json")
        )
        results["compare"] = json.loads(
            run_command("compare --references corpus.csv good.csv close.csv poor.csv --json")
        )
        run_command("report run --out report --figures svg")
        run_command("dataset build corpus.csv --out built")
        run_command("publish results run --org org --counts-only --dry-run hub")
        run_command("publish dataset demo --org org --name demo --dry-run hub")
        for command, output_directory in {"report": "report", "build": "built", "publish": "hub"}.items():
            results[command] = read_directory(output_directory)
    return results


@pytest.mark.parametrize("command", ["eval", "score", "compare", "report", "build", "publish"])
def test_output_keeps_its_numbers_and_keys(outputs, command):
    stable = select_stable_values(outputs[command])
    path = EXPECTED_DIRECTORY / f"{command}.json"
    if os.environ.get("UPDATE_GOLDEN"):
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in stable.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    actual, expected = flatten(stable), flatten(json.loads(path.read_text()))
    changes = {key: (value, actual.get(key, "absent")) for key, value in expected.items()}
    assert {key: pair for key, pair in changes.items() if not is_equal(*pair)} == {}
