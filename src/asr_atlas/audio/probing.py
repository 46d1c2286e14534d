"""The format and duration of an audio file, without resampling it."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asr_atlas.audio import headers
from asr_atlas.audio.containers import Track, has_frame_sync, open_track
from asr_atlas.audio.waveform import AudioError, has_integer_scale

# The signatures of the formats that every reader of Hub datasets decodes.
_PORTABLE_FORMATS = re.compile(
    rb"(?P<wav>RIFF....WAVE)|(?P<flac>fLaC)|(?P<opus>OggS.{24}OpusHead)|(?P<ogg>OggS.{24}\x01vorbis)"
    rb"|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
# The packets at each end of an MP3 from which the decoder may trim padding.
_PADDED_PACKET_COUNT = 5


class AudioInfo(NamedTuple):
    """The duration, native sample rate and channel count of an audio track."""

    seconds: float
    sample_rate: int
    channel_count: int


def probe_audio(source: Path | bytes) -> AudioInfo:
    """Return the format of `source`, or raise AudioError. The duration can include codec padding."""
    import av

    try:
        with headers.open_binary(source) as file:
            header = headers.read_wav_header(file)
        if header and header.codec == headers.WAV_PCM:
            return AudioInfo(header.seconds, header.sample_rate, header.channel_count)
        with open_track(source, header) as track:
            stream = track.stream
            sample_rate, channel_count = stream.codec_context.sample_rate, stream.codec_context.channels
            # Elsewhere FFmpeg's duration can be an estimate, or cover only one of several concatenated files.
            if track.container_name in ("flac", "mov") and stream.duration:
                seconds = stream.duration * stream.time_base
            elif track.container_name in ("matroska", "flv") and track.container_seconds:
                seconds = track.container_seconds
            else:
                seconds = sum(packet.duration or 0 for packet in track.read_packets()) * stream.time_base
            return AudioInfo(float(seconds), sample_rate, channel_count)
    except (av.FFmpegError, OSError) as error:
        raise AudioError(f"not readable as audio ({error.strerror})") from error


def detect_portable_format(content: bytes) -> str | None:
    """Return "wav", "flac", "opus", "ogg" or "mp3" if `content` starts like such a file, else None."""
    match = _PORTABLE_FORMATS.match(content)
    return match.lastgroup if match else None


def measure_intact_duration(content: bytes, file_format: str) -> float:
    """Return the seconds of audio in `content`, or 0 unless it is an intact file in `file_format`."""
    if header := headers.read_wav_header(io.BytesIO(content)):
        if header.find_warnings():
            return 0
        if header.codec == headers.WAV_PCM:
            # Any bytes are valid PCM, so there is nothing to decode. Some readers take a size of 0 literally.
            states_zero_size = content.endswith(bytes(4), 0, header.data_offset)
            return 0 if states_zero_size else header.seconds
        if header.codec == headers.WAV_FLOAT and header.sample_bits in (32, 64):
            width = header.sample_bits // 8
            samples = np.frombuffer(content, f"<f{width}", header.actual_size // width, header.data_offset)
            if not np.isfinite(samples).all() or has_integer_scale(samples):
                return 0
    import av

    try:
        with av.open(io.BytesIO(content), format=file_format.replace("opus", "ogg")) as container:
            track = Track(content, container)
            if file_format == "mp3":
                return _measure_intact_mp3(track, headers.read_mp3_duration(io.BytesIO(content)))
            seconds = _sum_seconds(track.read_frames())
            is_truncated = not header and track.find_truncation_warnings()
            return 0 if is_truncated or track.find_damage_warnings() else seconds
    except (av.FFmpegError, AudioError):
        return 0


def _sum_seconds(frames: Iterable[Any]) -> float:
    return float(sum(frame.samples / frame.sample_rate for frame in frames))


def _measure_intact_mp3(track: Track, stated_seconds: float) -> float:
    """Return the seconds of `track`, or 0 if it is damaged or shorter than `stated_seconds`."""
    packets, count = list(track.read_packets()), _PADDED_PACKET_COUNT
    if not all(map(has_frame_sync, packets[:-1])):
        return 0
    # Only the ends are decoded: MP3 has no checksum that decoding the rest would verify.
    first, middle, last = packets[:count], packets[count:-count], packets[count:][-count:]
    ticks = sum(packet.duration or 0 for packet in middle)
    frames = (frame for packet in first + last for frame in packet.decode())
    seconds = float(ticks * track.stream.time_base + _sum_seconds(frames))
    return 0 if headers.find_truncation_warnings(stated_seconds, seconds) else seconds
