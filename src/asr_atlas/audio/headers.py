"""Parsers for the WAV, MP3 and Ogg fields that FFmpeg corrects or ignores without reporting it."""

import io
import re
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

# Encoder delay and padding, and rounding in manifests, shift a duration by less than this.
DURATION_TOLERANCE_SECONDS = 0.25
TAG_SIGNATURE = re.compile(rb"ID3[\x02-\x04]\x00|^TAG|APETAGEX|LYRICSBEGIN")
WAV_PCM, WAV_FLOAT, _WAV_G722, _WAV_EXTENSIBLE = 1, 3, 0x028F, 0xFFFE
OGG_HEADER_BYTES = 27

# A WAV's size is exact, except that some programs include the header in it.
_WAV_TOLERANCE_SECONDS = 0.02
# A program that writes a WAV to a pipe states a data size of 0, or of at least this many bytes.
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000
_CHUNK_ID = re.compile(rb"[A-Za-z_][ -~]{3}")
_MAX_OGG_PAGE_BYTES = 65_307
_READ_BYTES = 1 << 20


def open_binary(source: Path | bytes) -> BinaryIO:
    """Open a path, or wrap a file's content, for reading."""
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def find_truncation_warnings(
    stated: float, actual: float, tolerance: float = DURATION_TOLERANCE_SECONDS
) -> list[str]:
    """Return a warning if the `actual` seconds of audio are over `tolerance` less than the `stated` ones."""
    if actual >= stated - tolerance:
        return []
    return [f"the file is truncated: its header states {stated:.2f} s but it has {actual:.2f} s"]


class WavHeader(NamedTuple):
    """The format of a WAV file, and the stated and actual size in bytes of its audio data."""

    codec: int
    channel_count: int
    sample_rate: int
    sample_bits: int
    bytes_per_second: int
    data_offset: int
    # None if the header has a placeholder.
    stated_size: int | None
    actual_size: int
    # Whether another WAV file follows the data, as `cat` leaves it.
    is_concatenated: bool

    @property
    def seconds(self) -> float:
        """The duration of the data that is present."""
        return self.actual_size / self.bytes_per_second

    @property
    def is_understated(self) -> bool:
        """Whether there is more data than the header states."""
        return self.stated_size is not None and self.actual_size > self.stated_size

    def find_warnings(self, *, reads_to_end: bool = True) -> list[str]:
        """Return a warning if the stated size is wrong. Missing audio counts only if `reads_to_end`."""
        stated, actual = (self.stated_size or self.actual_size) / self.bytes_per_second, self.seconds
        if self.is_understated:
            return [f"the header states {stated:.2f} s but the file has {actual:.2f} s; all was decoded"]
        if reads_to_end and self.is_concatenated:
            return [f"several WAV files are concatenated; only the first ({actual:.2f} s) was decoded"]
        return find_truncation_warnings(stated, actual, _WAV_TOLERANCE_SECONDS) if reads_to_end else []


def iterate_wav_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield the id, body offset and stated size of each chunk of `file`, if it is a RIFF WAVE file."""
    signature = file.read(12)
    if signature[:4] == b"RIFF" and signature[8:] == b"WAVE":
        while len(chunk_header := file.read(8)) == 8:
            chunk_id, size = struct.unpack("<4sI", chunk_header)
            offset = file.tell()
            yield chunk_id, offset, size
            file.seek(offset + size + size % 2)


def read_wav_header(file: BinaryIO) -> WavHeader | None:
    """Return the header of a RIFF WAVE `file`, or None for another format or an invalid header."""
    format_chunk = b""
    for chunk_id, offset, size in iterate_wav_chunks(file):
        if chunk_id == b"fmt ":
            format_chunk = file.read(min(size, 26))
        elif chunk_id == b"data":
            return _build_wav_header(file, format_chunk, offset, size) if len(format_chunk) >= 16 else None
    return None


def _build_wav_header(file: BinaryIO, format_chunk: bytes, offset: int, size: int) -> WavHeader | None:
    codec, channel_count, rate, byte_rate, _, bits = struct.unpack_from("<HHIIHH", format_chunk)
    if codec == _WAV_EXTENSIBLE:
        codec = int.from_bytes(format_chunk[24:], "little")
    if codec == WAV_PCM:
        byte_rate = channel_count * rate * ((bits + 7) // 8)
    elif codec == _WAV_G722:
        # FFmpeg writes twice the true rate.
        byte_rate = channel_count * rate // 2
    if not byte_rate:
        return None

    available = file.seek(0, io.SEEK_END) - offset
    is_placeholder = size == 0 or (size >= _MIN_PLACEHOLDER_SIZE and size > available)
    stated = None if is_placeholder else size
    actual, is_concatenated = min(stated or available, available), False
    if available - actual > DURATION_TOLERANCE_SECONDS * byte_rate:
        file.seek(offset + size)
        is_concatenated = b"RIFF" in file.read(5)
        if not is_concatenated and _is_audio_trailer(file, offset + size, available - size):
            actual = available
    return WavHeader(codec, channel_count, rate, bits, byte_rate, offset, stated, actual, is_concatenated)


def _is_audio_trailer(file: BinaryIO, offset: int, size: int) -> bool:
    """Return whether the `size` bytes at `offset`, after a WAV's data, are no chunk, tag or zero padding."""
    file.seek(offset)
    prefix = file.read(16).removeprefix(b"\0")
    is_chunk = _CHUNK_ID.match(prefix) and int.from_bytes(prefix[4:8], "little") <= size
    if is_chunk or TAG_SIGNATURE.match(prefix):
        return False
    file.seek(offset)
    return any(block.strip(b"\0") for block in iter(partial(file.read, _READ_BYTES), b""))


def parse_id3_size(header: bytes) -> int:
    """Return the size of the body of the ID3v2 tag with the 10-byte `header`, which has 7 bits per byte."""
    return sum(byte << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))


def read_mp3_duration(file: BinaryIO) -> float:
    """Return the seconds that an MP3's Xing, Info or VBRI header states, or 0 if it has no such header."""
    while len(frame := file.read(10)) == 10 and frame.startswith(b"ID3"):
        file.seek(parse_id3_size(frame), io.SEEK_CUR)
    frame += file.read(54)
    xing = re.search(rb"(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f](....)", frame, re.DOTALL)
    header = xing or re.search(rb"VBRI.{10}(....)", frame, re.DOTALL)
    if not header or frame[0] != 0xFF:
        return 0.0
    # These are two-bit fields of the frame header. A rate index of 3 is reserved.
    version, rate_index = frame[1] >> 3 & 3, frame[2] >> 2 & 3
    if rate_index == 3:
        return 0.0
    # MPEG-2 halves both the sample rate and the frame size of MPEG-1. MPEG-2.5 (0) halves the rate again.
    frame_seconds = 1152 / (44_100, 48_000, 32_000)[rate_index] * (2 if version == 0 else 1)
    return int.from_bytes(header[1]) * frame_seconds


def has_partial_ogg_page(file: BinaryIO) -> bool:
    """Return whether an Ogg `file` ends inside a page. Ogg has no header that states a duration."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - _MAX_OGG_PAGE_BYTES))
    tail = file.read()
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    if not page.startswith(b"OggS"):
        return False
    if len(page) < OGG_HEADER_BYTES:
        return True
    # The header's last byte is the length of the table of segment sizes that follows it.
    body_offset = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    return len(page) < body_offset + sum(page[OGG_HEADER_BYTES:body_offset])


def is_chained_ogg(source: Path | bytes) -> bool:
    """Return whether a stream in an Ogg `source` begins after audio data, which restarts the timestamps."""
    data_page, first_page = b"OggS\0\0", b"OggS\0\x02"
    with open_binary(source) as file:
        content = file.read(_READ_BYTES)
        content = content[max(0, content.find(data_page)) :]
        while first_page not in content:
            if not (block := file.read(_READ_BYTES)):
                return False
            content = content[-len(first_page) :] + block
    return True
