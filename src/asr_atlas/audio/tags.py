"""Reading and erasing the metadata of WAV, FLAC, Ogg and MP3 files without touching their samples.

FFmpeg exposes only the tags that it knows, and editors put project paths in others (iXML, XMP, PRIV).
So the metadata is located by its byte ranges and searched as raw text.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from asr_atlas.audio.headers import OGG_HEADER_BYTES, iterate_wav_chunks, parse_id3_size
from asr_atlas.audio.probing import detect_portable_format

_WAV_AUDIO_CHUNKS = (b"fmt ", b"fact", b"data")
# STREAMINFO, PADDING and SEEKTABLE.
_FLAC_AUDIO_BLOCKS = (0, 1, 3)
_FLAC_PADDING, _FLAC_LAST_BLOCK = 1, 0x80
_ID3V2_HEADER = re.compile(rb"ID3[\x02-\x04]\x00[\x00\x10\x20\x40\x80\xc0][\x00-\x7f]{4}")
# An ID3v1 tag that another file follows: three text fields of 30 bytes, and 35 further bytes.
_INNER_ID3V1_TAG = re.compile(rb"TAG[^\x01-\x1f]{90}.{35}(?=ID3|\xff[\xe0-\xff])", re.DOTALL)
_ID3V1_BYTES, _APE_FOOTER_BYTES = 128, 32
_OGG_COMMENT_MARKERS = (b"OpusTags", b"\x03vorbis")
_BIT_REVERSAL = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# The fields that name a person, in RIFF INFO, ID3v2, Vorbis comments and APE.
_PERSON_FIELD = re.compile(rb"IART|TPE[1-4]|TP1|(?i:artist|performer|author|speaker)[=\x00]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff\ufffd\ufffe]+")


class _Tag(NamedTuple):
    """The byte range of some metadata, and the bytes that start it once it is erased. The rest are zeros."""

    start: int
    stop: int
    erased_prefix: bytes = b""


def erase_private_tags(content: bytes, is_private: Callable[[str], bool]) -> bytes:
    """Return the audio file `content`, with all its metadata erased if any of it is private.

    Metadata is private if it has an artist or author field, or a line of text for which `is_private` is true.
    Otherwise `content` itself is returned, so that its checksum stays the same.
    """
    file_format = detect_portable_format(content)
    if file_format is None:
        return content
    finders = {"wav": _find_wav_tags, "flac": _find_flac_tags, "mp3": _find_mp3_tags}
    tags = list(finders.get(file_format, _find_ogg_tags)(content))
    metadata = b"".join(content[tag.start : tag.stop] for tag in tags)
    if not _PERSON_FIELD.search(metadata) and not any(map(is_private, _decode_lines(metadata))):
        return content
    erased = bytearray(content)
    for start, stop, prefix in tags:
        stop = min(stop, len(content))
        erased[start:stop] = prefix.ljust(stop - start, b"\0")[: stop - start]
    if file_format in ("ogg", "opus"):
        _update_ogg_checksums(erased)
    return bytes(erased)


def _decode_lines(metadata: bytes) -> Iterator[str]:
    """Yield the printable runs of `metadata` in each encoding that tags use."""
    texts = [metadata.decode("utf-8", "replace"), metadata.decode("latin-1")]
    # At an odd offset, this also decodes big-endian UTF-16.
    texts += [metadata[offset:].decode("utf-16-le", "replace") for offset in (0, 1)]
    for text in dict.fromkeys(texts):
        yield from filter(None, _UNPRINTABLE.split(text))


def _find_wav_tags(content: bytes) -> Iterator[_Tag]:
    for chunk_id, offset, size in iterate_wav_chunks(io.BytesIO(content)):
        if not re.fullmatch(rb"[ -~]{4}", chunk_id) or (chunk_id == b"data" and size == 0):
            # The data chunk's size is wrong, as in a streamed file, so the remaining bytes are samples.
            return
        if chunk_id not in _WAV_AUDIO_CHUNKS:
            yield _Tag(offset - 8, offset + size, b"JUNK" + size.to_bytes(4, "little"))


def _find_flac_tags(content: bytes) -> Iterator[_Tag]:
    offset, is_last = 4, False
    while not is_last and offset + 4 <= len(content):
        header, size = content[offset], content[offset + 1 : offset + 4]
        stop, is_last = offset + 4 + int.from_bytes(size), bool(header & _FLAC_LAST_BLOCK)
        if header & ~_FLAC_LAST_BLOCK not in _FLAC_AUDIO_BLOCKS:
            yield _Tag(offset, stop, bytes([header & _FLAC_LAST_BLOCK | _FLAC_PADDING]) + size)
        offset = stop
    yield from _find_trailing_tags(content)


def _find_mp3_tags(content: bytes) -> Iterator[_Tag]:
    # Concatenated files have tags at each boundary.
    yield from (_Tag(*match.span(), b"TAG") for match in _INNER_ID3V1_TAG.finditer(content))
    for header in _ID3V2_HEADER.finditer(content):
        if (stop := header.end() + parse_id3_size(header[0])) <= len(content):
            header_without_flags = header[0][:5] + b"\0" + header[0][6:]
            yield _Tag(header.start(), stop, header_without_flags)
    yield from _find_trailing_tags(content)


def _find_trailing_tags(content: bytes) -> Iterator[_Tag]:
    """Yield the ID3v1 and APE tags at the end of a file."""
    stop = len(content)
    if content[-_ID3V1_BYTES:].startswith(b"TAG"):
        stop -= _ID3V1_BYTES
        yield _Tag(stop, len(content), b"TAG")
    footer = content[stop - _APE_FOOTER_BYTES : stop]
    if footer.startswith(b"APETAGEX"):
        size = int.from_bytes(footer[12:16], "little")
        yield _Tag(max(stop - size, 0), stop - _APE_FOOTER_BYTES)


def _find_ogg_pages(content: bytes | bytearray) -> Iterator[tuple[int, bytes, int]]:
    """Yield each page's offset, its segment table and the offset of its body."""
    offset = 0
    while content.startswith(b"OggS", offset) and offset + OGG_HEADER_BYTES <= len(content):
        table_start = offset + OGG_HEADER_BYTES
        body_start = table_start + content[table_start - 1]
        segment_sizes = bytes(content[table_start:body_start])
        yield offset, segment_sizes, body_start
        offset = body_start + sum(segment_sizes)


def _find_ogg_tags(content: bytes) -> Iterator[_Tag]:
    """Yield each page's part of the comment packets. A comment packet always starts a page."""
    is_continued = False
    for _, segment_sizes, start in _find_ogg_pages(content):
        marker = next((marker for marker in _OGG_COMMENT_MARKERS if content.startswith(marker, start)), b"")
        if marker or is_continued:
            # A segment of fewer than 255 bytes ends the packet.
            remaining_sizes = segment_sizes.lstrip(b"\xff")
            size = sum(segment_sizes) - sum(remaining_sizes[1:])
            is_continued = not remaining_sizes
            # An empty vendor string, no comments, and the framing bit that Vorbis requires.
            yield _Tag(start, start + size, marker + bytes(8) + b"\1" if marker else b"")


def _update_ogg_checksums(content: bytearray) -> None:
    """Recompute each page's CRC-32: zlib's with the bit order reversed, and without its two inversions."""
    for offset, segment_sizes, body_start in _find_ogg_pages(content):
        checksum_bytes = slice(offset + 22, offset + 26)
        content[checksum_bytes] = bytes(4)
        page = content[offset : body_start + sum(segment_sizes)].translate(_BIT_REVERSAL)
        checksum = zlib.crc32(page, 0xFFFFFFFF) ^ 0xFFFFFFFF
        content[checksum_bytes] = checksum.to_bytes(4).translate(_BIT_REVERSAL)
