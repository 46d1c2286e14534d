"""Synthetic clips and long recordings."""

from dataclasses import dataclass

import numpy as np

from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import SAMPLE_RATE
from asr_atlas.corpora.clip import Clip


@dataclass(frozen=True)
class InMemoryAudio:
    content: bytes

    def fetch(self):
        return self.content

    def get_cache_key(self):
        return str(hash(self.content))


def make_waveform(seconds, seed):
    """Return tones whose amplitudes vary randomly, like the formants of speech."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    knots = np.arange(0, seconds + 0.1, 0.1)
    tones = (
        np.interp(time, knots, rng.random(len(knots)) ** 2) * np.sin(2 * np.pi * hertz * time)
        for hertz in (230, 400, 710, 1250, 2200)
    )
    return (0.1 * sum(tones)).astype(np.float32)


def make_clip(name, waveform=None, **fields):
    """Return a clip. Without `waveform`, its audio is unique bytes that do not decode, so give a duration."""
    audio = InMemoryAudio(name.encode() if waveform is None else encode(waveform))
    return Clip(
        **{"id": name, "audio": audio, "text": f"text {name}", "language": "ro", "corpus": "news", **fields}
    )


def join_waveforms(parts, detector, trim):
    """Return the concatenation of `parts` and each one's speech span. `trim` removes every pause."""
    waveforms, spans, offset = [], [], 0
    for waveform in parts:
        speech = detector.find_spans(waveform, 60) or [(0, len(waveform))]
        first, last = speech[0][0], speech[-1][1]
        if trim:
            waveform, first, last = waveform[first:last], 0, last - first
        waveforms.append(waveform)
        spans.append(((offset + first) / SAMPLE_RATE, (offset + last) / SAMPLE_RATE))
        offset += len(waveform)
    return np.concatenate(waveforms), spans
