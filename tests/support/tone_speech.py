"""An artificial language in which each letter is a tone, so that a tiny model can learn it in seconds."""

import json
import random
from itertools import permutations

import numpy as np

from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import SAMPLE_RATE

HERTZ = {"a": 300, "b": 900, "ñ": 2100, "z": 4300, " ": 0}
WORDS = ["".join(letters) for letters in permutations("abñz", 3)]


def synthesize_tones(text, seed=0, letter_seconds=0.08):
    time = np.arange(round(letter_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    tones = np.concatenate([np.sin(2 * np.pi * HERTZ[letter] * time) for letter in f" {text} "])
    return (0.3 * tones + np.random.default_rng(seed).normal(0, 0.003, len(tones))).astype(np.float32)


def make_tone_row(directory, name, **fields):
    """Write a clip of three words seeded by `name`, and return its row. Its speaker is unique by default."""
    rng = random.Random(name)
    text = " ".join(rng.choices(WORDS, k=3))
    directory.mkdir(parents=True, exist_ok=True)
    waveform = synthesize_tones(text, rng.randrange(2**32))
    (directory / f"{name}.flac").write_bytes(encode(waveform))
    row = {"id": name, "audio": str(directory / f"{name}.flac"), "text": text, "speaker": f"voice {name}"}
    return row | {"language": "es", **fields}


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def make_tone_corpus(directory, name="tones", train=8, validation=3, test=3, **fields):
    """Write clips in three splits, and return the path of their manifest."""
    sizes = {"train": train, "validation": validation, "test": test}
    rows = [
        make_tone_row(directory, f"{name}-{split}-{number}", split=split, **fields)
        for split, size in sizes.items()
        for number in range(size)
    ]
    return write_rows(directory / f"{name}.jsonl", rows)
