"""Decoding and chunking clips in background threads while the model runs."""

import operator
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from asr_atlas.audio.conditions import parse_condition
from asr_atlas.audio.decoding import decode_audio
from asr_atlas.audio.vad import SpeechDetector, select_chunk_seconds, split_clip
from asr_atlas.audio.waveform import Waveform, get_duration
from asr_atlas.corpora.clip import Clip
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.store import Outcome, compute_clip_digest, get_clip_cache_key
from asr_atlas.systems.base import Capacity
from asr_atlas.utils.prefetch import prefetch_windows

# Each window is sorted by length, so a longer one needs less padding. A short first one starts sooner.
_FIRST_WINDOW_BATCHES = 2
_WINDOW_BATCHES = 16
# 460 MB of samples.
_MAX_WINDOW_SECONDS = 7200
_MAX_THREADS = 8
_MAX_VAD_SPAN_SECONDS = 30.0
_MAX_ERROR_LENGTH = 500

# Takes a waveform and a seed for any simulated noise, and returns the chunks to transcribe.
type Preprocessor = Callable[[Waveform, str], list[Waveform]]


@dataclass(frozen=True, eq=False)
class DecodedClip:
    """A clip's chunks, and an `outcome` that so far has only the audio's properties or a decoding error."""

    clip: Clip
    outcome: Outcome
    chunks: Sequence[Waveform] = ()


def build_preprocessor(options: RunOptions, capacity: Capacity) -> Preprocessor:
    """Return a function that applies the condition and VAD of `options`, and chunks to fit `capacity`."""
    condition = parse_condition(options.condition) if options.condition else None
    detector = SpeechDetector() if options.vad else None

    def preprocess(waveform: Waveform, seed: str) -> list[Waveform]:
        if condition is not None:
            waveform = condition(waveform, seed)
        if detector is None:
            return split_clip(waveform, capacity.max_seconds, capacity.chunk_seconds)
        max_seconds = select_chunk_seconds(waveform, capacity.max_seconds, capacity.chunk_seconds)
        max_seconds = min(_MAX_VAD_SPAN_SECONDS, max_seconds or _MAX_VAD_SPAN_SECONDS)
        return [waveform[start:end] for start, end in detector.find_merged_spans(waveform, max_seconds)]

    return preprocess


def prefetch_clips(
    clips: Iterable[Clip], preprocess: Preprocessor, batch_size: int, *, overlap: bool
) -> Generator[list[DecodedClip], None, None]:
    """Yield `clips`, decoded and in order, in windows of several batches and of bounded duration.

    With `overlap`, the next window is decoded while the caller processes the current one.
    """
    return prefetch_windows(
        # Parquet files and streams must be read in order, so only the returned decoders run concurrently.
        operator.call,
        (_fetch_clip(clip, preprocess) for clip in clips),
        thread_count=min(_MAX_THREADS, max(1, (os.cpu_count() or 1) // 2)),
        window_sizes=chain([_FIRST_WINDOW_BATCHES * batch_size], repeat(_WINDOW_BATCHES * batch_size)),
        get_weight=lambda decoded: decoded.outcome.duration or 0.0,
        max_weight=_MAX_WINDOW_SECONDS,
        overlap=overlap,
    )


def format_exception_line(error: BaseException) -> str:
    """Return the type and message of `error` on one line of bounded length, for `Outcome.error`."""
    text = f"{type(error).__name__}: {error}".removeprefix("AudioError: ").removesuffix(": ")
    return " ".join(text.split())[:_MAX_ERROR_LENGTH]


def _fetch_clip(clip: Clip, preprocess: Preprocessor) -> Callable[[], DecodedClip]:
    """Fetch the audio of `clip`, and return the function that decodes it."""
    try:
        # The cache key is taken first, so that the next run detects a file that changes in between.
        return partial(_decode_clip, clip, get_clip_cache_key(clip), clip.audio.fetch(), preprocess)
    except Exception as error:  # Disks, Arrow and HTTP raise unrelated types.
        return partial(DecodedClip, clip, Outcome(error=format_exception_line(error)))


def _decode_clip(clip: Clip, cache_key: str, content: Path | bytes, preprocess: Preprocessor) -> DecodedClip:
    try:
        digest = compute_clip_digest(clip, content)
        waveform, warning = decode_audio(content, clip.start, clip.end, clip.channel)
        chunks = preprocess(waveform, digest)
    except Exception as error:  # One corrupt clip must not end the run.
        return DecodedClip(clip, Outcome(error=format_exception_line(error)))
    duration = get_duration(waveform)
    outcome = Outcome(duration=duration, audio_digest=digest, audio_stamp=cache_key, audio_warning=warning)
    return DecodedClip(clip, outcome, chunks)
