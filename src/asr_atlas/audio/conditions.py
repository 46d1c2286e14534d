"""Simulated transmission channels, for choosing a model for calls when only clean recordings exist."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import xxhash

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import Waveform
from asr_atlas.utils.errors import InputError, Option

# A deterministic function of a waveform and a seed.
Condition = Callable[[Waveform, str], Waveform]


def parse_condition(name: str) -> Condition:
    """Return the condition that `name` denotes: "telephone" (G.711: 8 kHz, 8-bit mu-law) or "noise:DB"."""
    if name == "telephone":
        return lambda waveform, seed: decode(encode(waveform, "mulaw"))
    if noise := re.fullmatch(r"noise:(-?\d{1,2}(?:\.\d+)?)", name):
        return partial(_add_noise, float(noise[1]))
    raise InputError(
        Option("condition"),
        f" is {name!r}. Use 'telephone', or 'noise:10' for a signal-to-noise ratio of 10 dB.",
    )


def _add_noise(snr_db: float, waveform: Waveform, seed: str) -> Waveform:
    """Add white noise `snr_db` below the mean power of the whole `waveform`."""
    rng = np.random.default_rng(xxhash.xxh3_64_intdigest(seed.encode()))
    noise = rng.standard_normal(len(waveform), np.float32)
    scale = np.sqrt(np.mean(waveform**2) / np.mean(noise**2) / 10 ** (snr_db / 10))
    mixed: Waveform = waveform + np.float32(scale) * noise
    # Services receive 16-bit audio, which would clip past full scale.
    return mixed / max(1.0, float(np.abs(mixed).max()))
