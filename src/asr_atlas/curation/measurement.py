"""Measuring the audio of many clips in parallel: durations, hashes, prosody or any function of a waveform."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.probing import detect_portable_format, measure_intact_duration
from asr_atlas.audio.waveform import SAMPLE_RATE, AudioError, Waveform, get_duration
from asr_atlas.corpora.clip import Clip
from asr_atlas.utils.errors import InputError, require_extra
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.prefetch import prefetch

# Starting a process costs about as much as measuring this many clips.
_CLIPS_PER_WORKER = 24
# Dispatching a single clip costs more than decoding a short one.
_MAX_BATCH_SIZE = 32
# A file up to this size is read into memory to find its duration without decoding.
_MAX_PROBED_BYTES = 64 * 2**20
# Praat's intensity window, at its default pitch floor of 100 Hz.
_MIN_PROSODY_SECONDS = 0.065


class _FetchedAudio(NamedTuple):
    """The part of a clip that is sent to a worker."""

    clip_id: str
    content: Path | bytes
    start: float | None
    end: float | None
    channel: int | None


def measure_audio[T](
    measure: Callable[[Waveform], T], clips: Sequence[Clip], description: str, *, processes: bool = False
) -> Iterator[T]:
    """Yield `measure(waveform)` for each of `clips`, in order, under a progress bar named `description`.

    Set `processes` if `measure` holds the GIL. Raises InputError at a clip whose audio is unreadable.
    """
    return _map_clips(partial(_measure_waveform, measure), clips, description, processes=processes)


def measure_durations(clips: Sequence[Clip]) -> Iterator[float]:
    """Yield the duration in seconds of each clip's audio, ignoring `Clip.duration`."""
    return _map_clips(_measure_duration, clips, "Durations", processes=False)


def fill_durations(clips: Sequence[Clip]) -> list[Clip]:
    """Return `clips`, with each missing `duration` measured from the audio."""
    durations = measure_durations([clip for clip in clips if clip.duration is None])
    return [replace(clip, duration=next(durations)) if clip.duration is None else clip for clip in clips]


def sum_durations(clips: Iterable[Clip]) -> float:
    """Return the total seconds of `clips`. Call `fill_durations` first: a missing duration counts as 0."""
    return sum(clip.duration or 0.0 for clip in clips)


def compute_audio_digest(clip: Clip) -> str:
    """Return the hash of the whole audio file of `clip`."""
    with _translate_audio_errors(clip.id):
        return compute_digest(clip.audio.fetch())


def _map_clips[T](
    function: Callable[[_FetchedAudio], T], clips: Sequence[Clip], description: str, *, processes: bool
) -> Iterator[T]:
    worker_count = max(1, min(cpu_count(), len(clips) // _CLIPS_PER_WORKER))
    batch_size = max(1, min(_MAX_BATCH_SIZE, len(clips) // (worker_count * _CLIPS_PER_WORKER)))
    window_size = 2 * worker_count * batch_size
    # Workers do not fetch, because Parquet files and streams must be read in order.
    fetched = map(_fetch_audio, clips)
    if processes:
        pool = Parallel(worker_count, return_as="generator", batch_size=batch_size, pre_dispatch=window_size)
        results = pool(map(delayed(function), fetched))
    else:
        results = prefetch(function, fetched, thread_count=worker_count, window_size=window_size)
    return iter(tqdm(results, description, len(clips), unit="clip", leave=False, disable=None, delay=1))


@contextmanager
def _translate_audio_errors(clip_id: str) -> Iterator[None]:
    try:
        yield
    except (AudioError, OSError) as error:
        remedy = "Replace its audio, or remove it from the dataset."
        raise InputError(f"Clip {clip_id!r}: ", error, f". {remedy}") from error


def _fetch_audio(clip: Clip) -> _FetchedAudio:
    with _translate_audio_errors(clip.id):
        return _FetchedAudio(clip.id, clip.audio.fetch(), clip.start, clip.end, clip.channel)


def _measure_waveform[T](measure: Callable[[Waveform], T], audio: _FetchedAudio) -> T:
    with _translate_audio_errors(audio.clip_id):
        return measure(decode(audio.content, audio.start, audio.end, audio.channel))


def _measure_duration(audio: _FetchedAudio) -> float:
    """Return the seconds of `audio`, without decoding if it is a whole file in a common format."""
    content = audio.content
    if not audio.start and not audio.end and audio.channel is None:
        with _translate_audio_errors(audio.clip_id):
            if isinstance(content, Path) and content.stat().st_size <= _MAX_PROBED_BYTES:
                content = content.read_bytes()
            if isinstance(content, bytes) and (audio_format := detect_portable_format(content)):
                seconds = measure_intact_duration(content, audio_format)
                if seconds:
                    return seconds
    return _measure_waveform(get_duration, audio._replace(content=content))


class Prosody(NamedTuple):
    """A clip's pitch in Hz and intensity in dB. A value is NaN if the clip is too short or unvoiced."""

    seconds: float
    pitch_mean: float = np.nan
    pitch_deviation: float = np.nan
    pitch_range: float = np.nan
    # Pauses lower the mean of the decibel contour, but hardly change the mean of its energy.
    intensity_mean: float = np.nan
    intensity_energy_mean: float = np.nan


def measure_prosody(waveform: Waveform) -> Prosody:
    """Return the pitch and intensity of `waveform`, from Praat with its default settings."""
    with require_extra("curation"):
        import parselmouth

    seconds = get_duration(waveform)
    if seconds < _MIN_PROSODY_SECONDS or not waveform.any():
        return Prosody(seconds)
    signal = parselmouth.Sound(waveform.astype(np.float64), SAMPLE_RATE)
    intensity, pitch = signal.to_intensity(), signal.to_pitch().selected_array["frequency"]
    voiced = pitch[pitch > 0] if pitch.any() else np.array([np.nan])
    return Prosody(
        seconds=seconds,
        pitch_mean=float(voiced.mean()),
        pitch_deviation=float(voiced.std()),
        pitch_range=float(np.ptp(voiced)),
        intensity_mean=float(intensity.values.mean()),
        intensity_energy_mean=float(intensity.get_average()),
    )
