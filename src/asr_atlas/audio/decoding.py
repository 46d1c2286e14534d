"""Decoding audio files to waveforms, with the FFmpeg inside the `av` wheel."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asr_atlas.audio import headers
from asr_atlas.audio.containers import Track, open_track
from asr_atlas.audio.headers import DURATION_TOLERANCE_SECONDS, WAV_PCM, WavHeader
from asr_atlas.audio.waveform import SAMPLE_RATE, AudioError, Waveform, has_integer_scale

logger = logging.getLogger(__name__)

# Samples at 16 kHz, with the shape (channels, samples).
type _Block = NDArray[np.float32]
# A sign for each channel, by channel count, since concatenated files can change their layout.
type _Signs = dict[int, NDArray[np.float32]]

MAX_CLIP_SECONDS = 6 * 3600
# Lossy decoders need some audio before a seek point to converge.
_PREROLL_SECONDS = 0.5
# Large enough that Python's overhead in resampling is small, and small enough to stay in the CPU's cache.
_BLOCK_SAMPLES = 1 << 15
_NATIVE_FORMATS = {(SAMPLE_RATE, layout, "s16") for layout in ("mono", "1 channels")}
_INT16_SCALE = np.float32(2**-15)
# Channels are inverted if their mean has less than this fraction of the energy that it has after inversion.
# For two channels of equal power, that is a correlation below -0.6 in a clip, or below -0.9 in one block.
_MAX_CLIP_ENERGY_RATIO, _MAX_BLOCK_ENERGY_RATIO = 0.25, 0.05
# The correlation in a shorter block is too noisy.
_MIN_BLOCK_SAMPLES = SAMPLE_RATE // 8
# A fraction of the samples estimates the correlation well enough.
_COVARIANCE_STRIDE = 7


class DecodedAudio(NamedTuple):
    """A waveform, and a warning if its file is damaged, truncated or otherwise needed a correction."""

    waveform: Waveform
    warning: str | None


def decode(
    source: Path | bytes,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
    *,
    max_seconds: float = MAX_CLIP_SECONDS,
) -> Waveform:
    """Return the waveform that `decode_audio` returns for the same arguments, and log its warning."""
    waveform, warning = decode_audio(source, start, end, channel, max_seconds=max_seconds)
    if warning:
        logger.warning("%s: %s.", "Audio data" if isinstance(source, bytes) else source, warning)
    return waveform


def decode_audio(
    source: Path | bytes,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
    *,
    max_seconds: float = MAX_CLIP_SECONDS,
) -> DecodedAudio:
    """Decode the default audio track of `source`, a file or its content, to mono samples at 16 kHz.

    `start` and `end` select a span in seconds. `channel` is a zero-based index; None mixes all channels.
    Raises AudioError if the audio is unreadable, has no such span or channel, or exceeds `max_seconds`.
    """
    try:
        with headers.open_binary(source) as file:
            header = headers.read_wav_header(file)
            is_whole = not start and end is None and not channel
            waveform = _read_native_wav(file, header, max_seconds) if header and is_whole else None
    except OSError as error:
        raise AudioError(f"not readable as audio ({error.strerror})") from error
    warnings = header.find_warnings(reads_to_end=end is None) if header else []
    if waveform is None:
        decoder = _SpanDecoder(source, header, start or 0.0, end, max_seconds)
        waveform = decoder.decode(channel)
        warnings += decoder.warnings
    return DecodedAudio(waveform, "; ".join(warnings) or None)


def _read_native_wav(file: BinaryIO, header: WavHeader, max_seconds: float) -> Waveform | None:
    """Read 16-bit mono PCM at 16 kHz, twenty times as fast as FFmpeg does. Return None for other formats."""
    sample_format = header.codec, header.channel_count, header.sample_bits, header.sample_rate
    sample_count = header.actual_size // 2
    if sample_format != (WAV_PCM, 1, 16, SAMPLE_RATE) or not 0 < sample_count <= max_seconds * SAMPLE_RATE:
        return None
    file.seek(header.data_offset)
    waveform: Waveform = np.frombuffer(file.read(2 * sample_count), np.int16) * _INT16_SCALE
    return waveform


class _ChannelMixer:
    """Selects `channel` from each block, or averages the channels without cancelling opposite polarities."""

    def __init__(self, channel: int | None, clip_signs: _Signs) -> None:
        self._channel, self._clip_signs = channel, clip_signs
        self._block_signs: dict[int, NDArray[np.float32] | None] = {}
        self._covariances: dict[int, NDArray[np.float64]] = {}

    def mix_block(self, block: _Block) -> Waveform:
        """Return the mono samples of `block`."""
        channel_count, sample_count = block.shape
        if self._channel is not None and not 0 <= self._channel < channel_count:
            available = "only channel 0" if channel_count == 1 else f"channels 0 to {channel_count - 1}"
            raise AudioError(f"channel {self._channel} was requested, but the file has {available}")
        if self._channel is not None or channel_count == 1:
            return block[self._channel or 0, :]

        if channel_count in self._clip_signs:
            block = block * self._clip_signs[channel_count][:, None]
        # The DC offset is removed, because it can outweigh quiet speech.
        subsample = np.ascontiguousarray(block[:, ::_COVARIANCE_STRIDE])
        centered = subsample - subsample.mean(axis=1, keepdims=True)
        covariance = np.einsum("is,js->ij", centered, centered).astype(np.float64)
        self._covariances[channel_count] = self._covariances.get(channel_count, 0) + covariance
        if sample_count >= _MIN_BLOCK_SAMPLES:
            self._block_signs[channel_count] = _find_signs(covariance, _MAX_BLOCK_ENERGY_RATIO)
        if (signs := self._block_signs.get(channel_count)) is not None:
            block = block * signs[:, None]
        # FFmpeg's downmix is louder than the mean, and drops some channels of 5.1.
        mean: Waveform = block.mean(axis=0, dtype=np.float32)
        return mean

    def find_clip_signs(self) -> _Signs:
        """Return the `clip_signs` for a second pass over the blocks, or {} if no channels cancel."""
        return {
            channel_count: signs
            for channel_count, covariance in self._covariances.items()
            if (signs := _find_signs(covariance, _MAX_CLIP_ENERGY_RATIO)) is not None
        }


def _find_signs(covariance: NDArray[np.float64], max_energy_ratio: float) -> NDArray[np.float32] | None:
    """Return signs that put each channel in phase with the earlier ones, or None if the mean is adequate."""
    if not covariance.min() < 0:
        return None
    signs = np.ones(len(covariance), np.float32)
    for index in range(1, len(signs)):
        if signs[:index] @ covariance[index, :index] < 0:
            signs[index] = -1
    return signs if covariance.sum() < max_energy_ratio * (signs @ covariance @ signs) else None


@dataclass
class _SpanDecoder:
    """Decodes the audio of `source` from `start` to `end` seconds with FFmpeg."""

    source: Path | bytes
    wav_header: WavHeader | None
    start: float
    end: float | None
    max_seconds: float
    warnings: list[str] = field(default_factory=list)

    def decode(self, channel: int | None) -> Waveform:
        """Return the waveform of `channel`, and set `warnings`."""
        import av

        try:
            mixer = _ChannelMixer(channel, {})
            waveform = self._decode_once(mixer)
            if signs := mixer.find_clip_signs():
                # Decoding again in this rare case avoids keeping every channel of every file in memory.
                del waveform
                waveform = self._decode_once(_ChannelMixer(channel, signs))
        except av.FFmpegError as error:
            raise AudioError(f"not readable as audio ({error.strerror})") from error

        peak = float(np.maximum(waveform.max(), -waveform.min()))
        if not math.isfinite(peak):
            raise AudioError("the audio has samples that are NaN or infinite")
        if peak > 2 and has_integer_scale(waveform):
            # Resampling overshoots, so the peak can exceed the integer format's maximum of 2 ** (bits - 1).
            bits = next((bits for bits in (16, 24, 32) if peak <= 2**bits), None)
            if bits is None:
                raise AudioError(f"the samples reach {peak:.3g}, but must be between -1 and 1")
            waveform *= np.float32(2.0 ** (1 - bits))
            self.warnings.append(f"the samples reach {peak:,.0f}, and were scaled as {bits}-bit integers")
        return waveform

    def _decode_once(self, mixer: _ChannelMixer) -> Waveform:
        with open_track(self.source, self.wav_header, self.start) as track:
            stated_end = min(track.container_seconds or math.inf, self.end or math.inf)
            if stated_end - self.start > self.max_seconds:
                self._validate_packet_durations()
            seek_time = min(self.start, track.find_seek_limit()) if self.start > 2 * _PREROLL_SECONDS else 0
            if seek_time <= 2 * _PREROLL_SECONDS:
                return self._read_span(track, track.read_frames(), mixer)
            if (frames := track.seek(seek_time - _PREROLL_SECONDS)) is not None:
                return self._read_span(track, frames, mixer)
        # A failed seek leaves the demuxer at an unknown position, so the file is opened again.
        with open_track(self.source, self.wav_header, self.start) as track:
            return self._read_span(track, track.read_frames(), mixer)

    def _validate_packet_durations(self) -> None:
        """Reject overlong audio without decoding it. A file's stated duration may be an estimate."""
        with open_track(self.source, self.wav_header) as track:
            max_end = self.start + self.max_seconds + DURATION_TOLERANCE_SECONDS
            max_ticks = float(max_end / track.stream.time_base)
            end_ticks = accumulate(packet.duration or 0 for packet in track.read_packets())
            if any(ticks > max_ticks for ticks in end_ticks):
                raise self._build_length_error()

    def _build_length_error(self) -> AudioError:
        seconds = self.max_seconds
        limit = f"{seconds / 3600:g} hours" if seconds > 3600 else f"{seconds:,.0f} s"
        return AudioError(f"the audio is longer than the limit of {limit}")

    def _read_span(self, track: Track, frames: Iterator[Any], mixer: _ChannelMixer) -> Waveform:
        """Return the span's samples from `frames`, which start at `track.position`, and set `warnings`."""
        start, end, position = self.start, self.end, track.position
        # Without an exact seek, frames before the span are decoded but need no resampling.
        if position < start - 4 * _PREROLL_SECONDS:
            for frame in frames:
                if track.position > start - _PREROLL_SECONDS:
                    position = track.position - frame.samples / frame.sample_rate
                    frames = chain([frame], frames)
                    break
        skip_count = max(0, round((start - position) * SAMPLE_RATE))
        expected_count = None if end is None else round((end - start) * SAMPLE_RATE)
        if end is not None:
            frames = _limit_frames(frames, end - position + _PREROLL_SECONDS)

        # A bytearray grows in place, whereas joining a list of blocks would hold a long recording twice.
        content, sample_count = bytearray(), -skip_count
        for block in map(mixer.mix_block, _resample_frames(frames)):
            content += block.data
            sample_count += len(block)
            if min(sample_count, expected_count or sample_count) > self.max_seconds * SAMPLE_RATE:
                raise self._build_length_error()
        waveform = np.frombuffer(content, np.float32)[skip_count:][:expected_count]

        damage = track.find_damage_warnings()
        # `WavHeader` reports truncation itself, because FFmpeg replaces the size that a WAV states.
        truncation = [] if self.wav_header else track.find_truncation_warnings()
        if expected_count and len(waveform) < expected_count - DURATION_TOLERANCE_SECONDS * SAMPLE_RATE:
            problem = f"the span from {start:g} to {end:g} s goes past the end of the file"
            raise AudioError("; ".join([problem, *truncation]))
        if not len(waveform):
            raise AudioError(f"the file has no audio after {start:g} s" if start else "the audio is empty")
        self.warnings = damage + truncation if end is None else damage
        return waveform


def _limit_frames(frames: Iterator[Any], seconds: float) -> Iterator[Any]:
    """Yield `frames` until they cover `seconds`."""
    for frame in frames:
        yield frame
        seconds -= frame.samples / frame.sample_rate
        if seconds <= 0:
            return


def _resample_frames(frames: Iterator[Any]) -> Iterator[_Block]:
    import av

    # Concatenated recordings may change rate or channels part-way, and a resampler takes one format.
    get_format = attrgetter("sample_rate", "layout.name", "format.name")
    for sample_format, group in groupby(_coalesce_frames(frames), get_format):
        if sample_format in _NATIVE_FORMATS:
            # Setting up a resampler would take longer than decoding.
            yield from (frame.to_ndarray() * _INT16_SCALE for frame in group)
        else:
            resampler = av.AudioResampler("fltp", rate=SAMPLE_RATE, threads=1)
            for frame in chain(group, [None]):
                yield from (block.to_ndarray() for block in resampler.resample(frame))


def _coalesce_frames(frames: Iterator[Any]) -> Iterator[Any]:
    """Yield `frames`, joined up to about `_BLOCK_SAMPLES` while their format stays the same."""
    import av

    queue = av.AudioFifo()
    for frame in frames:
        # The queue rejects timestamps that are rounded or have gaps.
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:
            # The format changed. The queue checks this faster than Python code can.
            if queue.samples:
                yield queue.read()
            queue = av.AudioFifo()
            queue.write(frame)
        if queue.samples >= _BLOCK_SAMPLES:
            yield queue.read()
    if queue.samples:
        yield queue.read()
