"""Reading a media file's audio frames as `ffmpeg` does: past undecodable packets, and with exact seeking."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from asr_atlas.audio import headers
from asr_atlas.audio.waveform import AudioError
from asr_atlas.utils.hashing import get_file_cache_key

# Playlist formats are excluded: FFmpeg would open the files and URLs that they list.
_CONTAINERS = "wav,w64,flac,mp3,ogg,mov,matroska,aac,aiff,au,caf,amr,asf,avi,flv,mpeg,mpegts,nistsphere"
# By default FFmpeg searches a WAV for a hidden codec, which takes twenty times as long as decoding it.
_OPEN_OPTIONS = {"format_whitelist": _CONTAINERS, "max_probe_packets": "1"}
# These store a timestamp with the audio, so a jump in the timestamps is a pause in playback.
_TIMESTAMPED_CONTAINERS = frozenset(["mov", "matroska", "ogg", "flv", "asf", "flac"])
# In the other containers FFmpeg computes a byte offset from the time, which is exact only for these codecs.
_FIXED_BLOCK_CODECS = ("pcm_", "adpcm_ima_qt", "gsm", "alac", "amr")
# The decoders of these codecs depend on all earlier samples.
_STATEFUL_CODECS = ("g722", "g726", "adpcm_yamaha")
# These state their duration. For other containers, FFmpeg can estimate it from the bit rate.
_CONTAINERS_WITH_DURATION = frozenset(["flac", "mov", "aiff", "au", "nistsphere", "wav"])
# Timestamps are rounded by less than this. After an undecodable packet, any longer jump is lost audio.
_TIMESTAMP_TOLERANCE_SECONDS = 0.002
# Changes of block size cause shorter jumps than this.
_MIN_GAP_SECONDS = 0.1
# FFmpeg states the duration of a container in microseconds.
_AV_TIME_BASE = 1_000_000


@contextmanager
def open_track(
    source: Path | bytes, wav_header: headers.WavHeader | None = None, start: float = 0.0
) -> Iterator["Track"]:
    """Yield `Track` of `source` and `start`. A WAV is read to its end if `wav_header` understates it."""
    import av

    ignore_length = wav_header is not None and wav_header.is_understated
    options = _OPEN_OPTIONS | {"ignore_length": "1"} if ignore_length else _OPEN_OPTIONS
    file = io.BytesIO(source) if isinstance(source, bytes) else f"file:{source}"
    with av.open(file, options=options) as container:
        yield Track(source, container, start)


def has_frame_sync(packet: Any) -> bool:
    """Return whether an MP3 `packet` starts with a frame header, and not with a tag or invalid data."""
    return bytes(packet) >= b"\xff\xe0"


class Track:
    """The audio track that `ffmpeg` selects: a default one, then the most channels, then the first.

    `container` was opened from `source`. Defects before `start` seconds are not reported.
    """

    def __init__(self, source: Path | bytes, container: Any, start: float = 0.0) -> None:
        if not (streams := container.streams.audio):
            raise AudioError("the file has no audio track")
        self.stream = streams[0] if len(streams) == 1 else max(streams, key=_rank_stream)
        if self.stream.codec_context is None:
            raise AudioError("the audio is in a codec that cannot be decoded")
        # Clips are decoded in parallel, and starting threads takes longer than decoding a short one.
        self.stream.codec_context.thread_count = 1
        # The first name of the demuxer, such as "mov" for MP4.
        self.container_name: str = container.format.name.partition(",")[0]
        # The time in seconds of the next frame, from the first decoded sample of the file.
        self.position = 0.0
        self._source, self._container, self._start = source, container, start
        self._frame_count = 0
        self._has_errors = self._is_at_end = False
        self._error_times: list[float] = []
        # The length in seconds of each gap, by its start time.
        self._gaps: dict[float, float] = {}

    @property
    def container_seconds(self) -> float:
        """FFmpeg's duration of the whole file, which can be an estimate, or 0 if it is unknown."""
        return float(self._container.duration or 0) / _AV_TIME_BASE

    def read_packets(self) -> Iterator[Any]:
        """Return the remaining packets, undecoded. The last is empty, and flushes the decoder."""
        packets: Iterator[Any] = self._container.demux(self.stream)
        return packets

    def read_frames(self) -> Iterator[Any]:
        """Return the frames from the start of the file."""
        return self._track_position(self._decode_packets())

    def seek(self, seconds: float) -> Iterator[Any] | None:
        """Return the frames from `seconds` or earlier, or None if FFmpeg cannot seek there."""
        import av

        # Lossy formats do not begin at time zero, so times count from the first decoded sample.
        first_frame = next(self._decode_packets(), None)
        if first_frame is None or (origin := first_frame.time) is None:
            return None
        try:
            self._container.seek(int((origin + seconds) / self.stream.time_base), stream=self.stream)
        except av.FFmpegError:
            return None
        frames = self._decode_packets()
        first_frame = next(frames, None)
        if first_frame is None or first_frame.time is None:
            return None
        self.position = first_frame.time - origin
        is_early_enough = self.position <= seconds + headers.DURATION_TOLERANCE_SECONDS
        return self._track_position(chain([first_frame], frames)) if is_early_enough else None

    def find_seek_limit(self) -> float:
        """Return the time in seconds up to which seeking agrees with decoding from the start."""
        name, codec, source = self.container_name, self.stream.codec_context.name, self._source
        if codec.startswith(_STATEFUL_CODECS):
            return 0.0
        if name not in ("ogg", "mp3", "aac", "mpegts"):
            is_exact = name in _TIMESTAMPED_CONTAINERS or codec.startswith(_FIXED_BLOCK_CODECS)
            return math.inf if is_exact else 0.0
        if isinstance(source, bytes):
            return _scan_seek_limit(source, name)
        return _scan_file_seek_limit(source, name, get_file_cache_key(source))

    def find_damage_warnings(self) -> list[str]:
        """Return warnings for the damage read so far. Raises AudioError if most packets were undecodable."""
        warnings = []
        if error_count := len(self._error_times):
            damage = f"damaged packets: {error_count:,} of {error_count + self._frame_count:,}"
            if error_count > self._frame_count:
                raise AudioError(f"not readable as audio ({damage})")
            warnings.append(f"{damage}, from {self._error_times[0]:.1f} s")
        if self._gaps:
            gap = f"{sum(self._gaps.values()):.1f} s of audio is missing, from {min(self._gaps):.1f} s"
            warnings.append(f"{gap}, and was replaced by silence")
        return warnings

    def find_truncation_warnings(self) -> list[str]:
        """Return a warning if reading reached the end of the file earlier than the container implies."""
        if not self._is_at_end:
            return []
        if self.container_name != "ogg":
            return headers.find_truncation_warnings(self._read_stated_seconds(), self.position)
        with headers.open_binary(self._source) as file:
            warning = f"the file is truncated: it ends inside an Ogg page, at {self.position:.1f} s"
            return [warning] if headers.has_partial_ogg_page(file) else []

    def _read_stated_seconds(self) -> float:
        """Return the duration that the file's header states, or 0 if it states none."""
        stream = self.stream
        if self.container_name == "mp3":
            with headers.open_binary(self._source) as file:
                return headers.read_mp3_duration(file)
        if self.container_name in _CONTAINERS_WITH_DURATION:
            return float((stream.duration or 0) * stream.time_base)
        if self.container_name not in ("matroska", "flv"):
            return 0.0
        # These state the end time of the longest track. A Matroska tag can give that of each track.
        if len(self._container.streams) == 1:
            end_time = self.container_seconds
        elif tag := re.fullmatch(r"(\d+):(\d+):(\d+(?:\.\d+)?)", stream.metadata.get("DURATION", "")):
            hours, minutes, seconds = map(float, tag.groups())
            end_time = 3600 * hours + 60 * minutes + seconds
        else:
            return 0.0
        return float(end_time - (stream.start_time or 0) * stream.time_base)

    def _decode_packets(self) -> Iterator[Any]:
        import av

        is_flac = self.container_name == "flac"
        for packet in self.read_packets():
            try:
                frames = packet.decode()
                # FLAC's parser merges frames whose checksums fail into one packet.
                is_damaged = is_flac and len(frames) > 1
            except av.FFmpegError:
                frames, content = [], bytes(packet)
                # Tags between concatenated files, and zeros that pad a file, are not damaged audio.
                is_damaged = any(content) and not headers.TAG_SIGNATURE.search(content)
            if is_damaged:
                self._has_errors = True
                if self.position >= self._start:
                    self._error_times.append(self.position)
            self._frame_count += len(frames)
            yield from frames
        self._is_at_end = True

    def _track_position(self, frames: Iterator[Any]) -> Iterator[Any]:
        """Yield `frames`, with silence where their timestamps jump, so that later audio keeps its time."""
        has_timestamps = self.container_name in _TIMESTAMPED_CONTAINERS
        expected_time = math.inf
        for frame in frames:
            seconds = frame.samples / frame.sample_rate
            if has_timestamps and (time := frame.time) is not None:
                min_gap_seconds = _TIMESTAMP_TOLERANCE_SECONDS if self._has_errors else _MIN_GAP_SECONDS
                if time - expected_time > min_gap_seconds and not self._is_chained:
                    yield from self._fill_gap(time - expected_time, frame)
                expected_time = time
            # Only the first frame of a packet has a timestamp.
            expected_time += seconds
            self.position += seconds
            yield frame

    def _fill_gap(self, seconds: float, next_frame: Any) -> Iterator[Any]:
        import av

        if seconds > _MIN_GAP_SECONDS and self.position + seconds > self._start:
            self._gaps[self.position] = seconds
        sample_rate, layout = next_frame.sample_rate, next_frame.layout
        for remaining_count in range(round(seconds * sample_rate), 0, -sample_rate):
            zeros = np.zeros((layout.nb_channels, min(remaining_count, sample_rate)), np.float32)
            frame = av.AudioFrame.from_ndarray(zeros, format="fltp", layout=layout)
            frame.sample_rate = sample_rate
            self.position += frame.samples / sample_rate
            yield frame

    @cached_property
    def _is_chained(self) -> bool:
        return self.container_name == "ogg" and headers.is_chained_ogg(self._source)


def _rank_stream(stream: Any) -> tuple[bool, int]:
    from av.stream import Disposition

    channel_count = stream.codec_context.channels if stream.codec_context else 0
    return Disposition.default in stream.disposition, channel_count


# All spans of one recording share a scan. `cache_key` invalidates it when the file changes.
@lru_cache(maxsize=4096)
def _scan_file_seek_limit(path: Path, container_name: str, cache_key: str) -> float:
    return _scan_seek_limit(path, container_name)


def _scan_seek_limit(source: Path | bytes, container_name: str) -> float:
    """Return the seek limit: seeking is inexact after a concatenation or a lost packet. Decodes nothing."""
    if container_name == "ogg":
        return 0.0 if headers.is_chained_ogg(source) else math.inf
    with open_track(source) as track:
        packets = (packet for packet in track.read_packets() if packet.size)
        if container_name == "mpegts":
            # Its seek is a binary search, which one discontinuity can mislead anywhere in the file.
            tolerance = float(_TIMESTAMP_TOLERANCE_SECONDS / track.stream.time_base)
            return math.inf if _has_continuous_timestamps(packets, tolerance) else 0.0
        if container_name == "aac":
            # Its timestamps assume the sample rate in the first frame's header.
            return math.inf if len({bytes(packet)[:3] for packet in packets}) == 1 else 0.0
        invalid_packet = next(filterfalse(has_frame_sync, packets), None)
        return math.inf if invalid_packet is None else float(invalid_packet.pts * track.stream.time_base)


def _has_continuous_timestamps(packets: Iterator[Any], tolerance: float) -> bool:
    expected_pts = None
    for packet in packets:
        if packet.pts is None or (expected_pts is not None and abs(packet.pts - expected_pts) > tolerance):
            return False
        expected_pts = (packet.pts if expected_pts is None else expected_pts) + (packet.duration or 0)
    return True
