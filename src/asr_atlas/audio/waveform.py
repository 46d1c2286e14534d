"""The in-memory form of audio: mono float32 samples at 16 kHz."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
# Recordings can exceed full scale in their peaks, but not by this much on average.
_MAX_MEAN_AMPLITUDE = 2.0

Waveform = NDArray[np.float32]


class AudioError(Exception):
    """One clip's audio is unreadable. A run records the cause and continues."""


def get_duration(waveform: Waveform) -> float:
    """Return the length of `waveform` in seconds."""
    return len(waveform) / SAMPLE_RATE


def has_integer_scale(samples: NDArray[np.floating]) -> bool:
    """Return whether floating-point `samples` have the range of an integer format instead of -1 to 1."""
    return bool(np.abs(samples).sum(dtype=np.float64) > _MAX_MEAN_AMPLITUDE * samples.size)


def pad_waveform(waveform: Waveform, seconds: float = 0.05) -> Waveform:
    """Return `waveform`, zero-padded to `seconds`. The default covers any model's first convolution."""
    missing_count = round(seconds * SAMPLE_RATE) - len(waveform)
    return np.pad(waveform, (0, missing_count)) if missing_count > 0 else waveform
