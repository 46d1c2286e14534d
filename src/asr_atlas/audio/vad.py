"""Splitting long audio: at its quietest points, or into the speech that a voice activity detector finds."""

import numpy as np

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform
from asr_atlas.utils.errors import require_extra

# Corpora such as LibriSpeech have clips of up to this length, and their published results use whole clips.
MAX_UNCHUNKED_SECONDS = 35
_FRAME_SAMPLES = SAMPLE_RATE // 100
# Longer than the silence inside a stop consonant, so that a split falls between words.
_PAUSE_FRAMES = 25


def select_chunk_seconds(
    waveform: Waveform, max_seconds: float | None, chunk_seconds: float | None
) -> float | None:
    """Return the maximum length of the chunks of `waveform`, or None if there is no limit.

    `max_seconds` is the longest input that a system accepts. `chunk_seconds` is a shorter length at which
    it is more accurate, and applies only to a waveform that exceeds `MAX_UNCHUNKED_SECONDS`.
    """
    if chunk_seconds and len(waveform) > MAX_UNCHUNKED_SECONDS * SAMPLE_RATE:
        return min(chunk_seconds, max_seconds or chunk_seconds)
    return max_seconds


def split_clip(waveform: Waveform, max_seconds: float | None, chunk_seconds: float | None) -> list[Waveform]:
    """Return `waveform` split at pauses, to the length that `select_chunk_seconds` returns."""
    seconds = select_chunk_seconds(waveform, max_seconds, chunk_seconds)
    return split_at_pauses(waveform, seconds) if seconds else [waveform]


def split_at_pauses(waveform: Waveform, max_seconds: float) -> list[Waveform]:
    """Return chunks of at most `max_seconds` whose concatenation is `waveform`."""
    max_length = int(max_seconds * SAMPLE_RATE)
    chunks = []
    while len(waveform) > max_length:
        # Neither side of a boundary may be so short that it lacks context.
        earliest, latest = max_length // 2, min(max_length, len(waveform) - max_length // 4)
        boundary = earliest + _find_quietest_offset(waveform[earliest:latest])
        chunks.append(waveform[:boundary])
        waveform = waveform[boundary:]
    return [*chunks, waveform]


def _find_quietest_offset(waveform: Waveform) -> int:
    frames = waveform[: len(waveform) // _FRAME_SAMPLES * _FRAME_SAMPLES].reshape(-1, _FRAME_SAMPLES)
    width = min(_PAUSE_FRAMES, len(frames))
    energy = np.convolve(frames.var(axis=1), np.ones(width), mode="valid")
    return (int(energy.argmin()) + width // 2) * _FRAME_SAMPLES


class SpeechDetector:
    """The Silero voice activity detector."""

    def __init__(self) -> None:
        import torch

        thread_count = torch.get_num_threads()
        with require_extra("vad"):
            import silero_vad

            # Importing Silero leaves torch with one thread.
            torch.set_num_threads(thread_count)
            self._model = silero_vad.load_silero_vad(sequence=True)
        self._find_timestamps = silero_vad.get_speech_timestamps_sequence

    def find_spans(self, waveform: Waveform, max_seconds: float) -> list[tuple[int, int]]:
        """Return the start and end sample of each span of speech, none longer than `max_seconds`."""
        spans = self._find_timestamps(waveform, self._model, max_speech_duration_s=max_seconds)
        return [(span["start"], span["end"]) for span in spans]

    def find_merged_spans(self, waveform: Waveform, max_seconds: float) -> list[tuple[int, int]]:
        """Return `find_spans`, with neighbours and their pauses merged up to `max_seconds` as in WhisperX."""
        merged: list[tuple[int, int]] = []
        for start, end in self.find_spans(waveform, max_seconds):
            if merged and end - merged[-1][0] <= max_seconds * SAMPLE_RATE:
                start, _ = merged.pop()
            merged.append((start, end))
        return merged
