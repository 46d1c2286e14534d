"""`score`, `compare` and `report` as commands, start-up included, on synthetic sentences."""

import csv
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Case

CLIPS = 40_000
# What a user would write today: the same file to WER and CER, with no interval.
PEER_SCRIPT = """
import csv, sys, jiwer
from transformers.models.whisper.english_normalizer import BasicTextNormalizer
normalize = BasicTextNormalizer()
rows = list(csv.DictReader(open(sys.argv[1], encoding="utf-8")))
texts = [[normalize(row[side]) for row in rows] for side in ("reference", "prediction")]
print(jiwer.process_words(*texts).wer, jiwer.cer(*texts))
"""


def _run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


_run_command = partial(_run_python, "-m", "asr_atlas")


def _generate_rows(size: int, error_rate: float) -> list[dict[str, str]]:
    reference_rng, prediction_rng = random.Random(0), random.Random(error_rate)
    vocabulary = [
        "".join(reference_rng.choices("aeioubcdlmnprstñá", k=reference_rng.randint(2, 9)))
        for _ in range(5_000)
    ]
    rows = []
    for index in range(size):
        words = reference_rng.choices(vocabulary, k=reference_rng.randint(5, 20))
        predicted_words = [
            prediction_rng.choice(vocabulary) if prediction_rng.random() < error_rate else word
            for word in words
        ]
        labels = {"id": str(index), "language": ("es", "eu", "ca", "gl")[index % 4]}
        labels |= {"speaker": f"s{index % 400}", "sex": ("female", "male")[index % 8 // 4]}
        rows.append(
            labels
            | {"reference": f"{' '.join(words).capitalize()}.", "prediction": " ".join(predicted_words)}
        )
    return rows


def _write_table(path: Path, rows: list[dict[str, str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _write_runs(output_directory: Path, systems: list[list[dict[str, str]]]) -> Path:
    """Make small runs and replace their transcripts by `systems`, which avoids writing their audio."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support.runs import make_runs

    make_runs(output_directory, {f"system{n}": 0.1 for n in range(len(systems))}, 8, ("es", "eu", "ca", "gl"))
    for directory, rows in zip(sorted(output_directory.glob("system*")), systems, strict=True):
        record = json.loads((directory / "run.json").read_bytes())
        record["dataset"]["clips"] = record["dataset"]["available_clips"] = record["transcribed"] = len(rows)
        (directory / "run.json").write_text(json.dumps(record))
        corpus = record["dataset"]["corpora"][0]["corpus"]
        lines = (json.dumps(row | {"corpus": corpus, "duration": len(row["reference"]) / 15}) for row in rows)
        (directory / "transcripts.jsonl").write_text("".join(f"{line}\n" for line in lines))
    _run_command("compare", output_directory)  # stores the counts, as `eval` does
    return output_directory


def build_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the cases for `score`, `compare` and `report`."""
    systems = [_generate_rows(CLIPS, error_rate) for error_rate in (0.05, 0.1, 0.2)]
    files = [_write_table(work_directory / f"system{n}.csv", rows) for n, rows in enumerate(systems)]
    for size, path in (
        (100, _write_table(work_directory / "small.csv", systems[1][:100])),
        (CLIPS, files[1]),
    ):
        call, peer = partial(_run_command, "score", path), partial(_run_python, "-c", PEER_SCRIPT, path)
        yield Case("Score", "CLI", f"{size:,} pairs", call, "Whisper's normalizer and jiwer", peer)
    size = f"3 systems of {CLIPS:,} clips"
    yield Case("Compare", "CLI", size, partial(_run_command, "compare", *files), repeats=1)
    report = partial(_run_command, "report", _write_runs(work_directory / "out", systems))
    yield Case(
        "Report, the page alone", "CLI", size, partial(report, "--out", work_directory / "a.html"), repeats=1
    )
    yield Case("Report, with every file", "CLI", size, report, repeats=1)
