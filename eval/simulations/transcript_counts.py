"""Score real transcripts once, and store the per-clip counts that the other simulations read.

python eval/simulations/transcript_counts.py COUNTS.npz LANGUAGE=PATH [LANGUAGE=PATH ...]

PATH is a CSV file with a `reference` column and a column per system, a JSON Lines file (a run's
transcripts.jsonl or a NeMo manifest), or a JSON file with the pairs in `results.samples`.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

from asr_atlas import score

_REFERENCE_COLUMNS = ("reference", "text")
_PREDICTION_COLUMNS = ("prediction", "pred_text", "hypothesis")
_LABEL_COLUMNS = ("id", "sex")


def read_transcripts(path: Path) -> tuple[list[str], dict[str, list[str]]]:
    """Return the references in `path`, and the predictions of each system by its name."""
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            rows = list(csv.DictReader(file))
            systems = {name: name for name in rows[0] if name not in _REFERENCE_COLUMNS + _LABEL_COLUMNS}
        else:
            is_lines = path.suffix == ".jsonl"
            rows = list(map(json.loads, file)) if is_lines else json.load(file)["results"]["samples"]
            column = next(name for name in _PREDICTION_COLUMNS if name in rows[0])
            systems = {path.stem.removesuffix("_results"): column}
    reference_column = next(name for name in _REFERENCE_COLUMNS if name in rows[0])
    predictions = {name: [row[column] or "" for row in rows] for name, column in systems.items()}
    return [row[reference_column] for row in rows], predictions


def main() -> None:
    """Score the sources on the command line, and write their counts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path, help="the .npz file to write; keys are LANGUAGE/SYSTEM/UNIT")
    parser.add_argument("sources", nargs="+", metavar="LANGUAGE=PATH")
    options = parser.parse_args()
    counts = {}
    for source in options.sources:
        language, path = source.split("=", 1)
        references, systems = read_transcripts(Path(path))
        for system, predictions in systems.items():
            for unit in ("word", "char"):
                clips = score(references, predictions, language=language, unit=unit).clips
                counts[f"{language}/{system}/{unit}"] = clips.get_counts(unit)[~clips.skipped]
    np.savez_compressed(options.counts, **counts)


if __name__ == "__main__":
    main()
