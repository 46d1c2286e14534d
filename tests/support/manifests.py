"""Audio whose samples encode their own time and channel, and one table of rows in each dataset format."""

import csv
import json
import wave

import numpy as np
import pytest

from asr_atlas.api.selecting import resolve_source
from asr_atlas.corpora.options import ReadOptions

# The last two import `datasets`.
FORMATS = ("csv", "jsonl", *(pytest.param(name, marks=pytest.mark.slow) for name in ("parquet", "object")))
_STEPS_PER_SECOND = 100
_CHANNEL_OFFSET = 10_000


def write_ramp(path, seconds, *, channel_count=1, sample_rate=16_000):
    """Write a WAV whose value is the time in centiseconds, plus an offset for each channel."""
    steps = np.arange(round(seconds * sample_rate)) * _STEPS_PER_SECOND // sample_rate
    samples = steps[:, None] + _CHANNEL_OFFSET * np.arange(channel_count)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((channel_count, 2, sample_rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())


def decode_span(clip):
    """Return the start and end, to a tenth of a second, of the part of a mono ramp that `clip` decodes to."""
    samples = clip.load_waveform()
    seconds = len(samples) / 16_000
    start = float(samples[len(samples) // 2]) * 32768 / _STEPS_PER_SECOND - seconds / 2
    return round(start, 1), round(start + seconds, 1)


def decode_channel(clip):
    """Return the channel of a ramp that `clip` decodes to; the mix of two channels gives 0.5."""
    return round(float(np.median(clip.load_waveform())) * 32768 / _CHANNEL_OFFSET, 1)


def load_directory(directory, **options):
    """Return the clips of `directory`, or of any other dataset source, in English."""
    return resolve_source(directory, ReadOptions(**{"languages": ("en",), **options})).load(
        options.get("split")
    )


def load_rows(directory, rows, dataset_format="csv", **options):
    """Store `rows` in one of FORMATS and return their clips. Parquet and objects embed the audio files."""
    path = directory / f"list.{dataset_format}"
    if dataset_format == "csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    elif dataset_format == "jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        import datasets

        cells = [{"bytes": (directory / row["audio"]).read_bytes(), "path": row["audio"]} for row in rows]
        dataset = datasets.Dataset.from_list(
            [row | {"audio": cell} for row, cell in zip(rows, cells, strict=True)]
        )
        if dataset_format == "object":
            return load_directory(dataset, **options)
        dataset.to_parquet(path)
    return load_directory(path, **options)
