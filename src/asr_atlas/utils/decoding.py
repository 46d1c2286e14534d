"""Reading users' text files in any common encoding."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError, Option

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 2**30

_UNICODE_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be".split()
# What Excel and Notepad save in each Windows locale. GB18030 is a superset of GBK, and Big5-HKSCS of Big5.
_CODE_PAGES = [
    *(f"cp{number}" for number in range(1250, 1259)),
    *"cp874 gb18030 big5hkscs cp932 cp949".split(),
]
# A few bytes cannot distinguish the Latin code pages: Basque's ñ in cp1252 is the ń of cp1250.
_CODE_PAGES_BY_LANGUAGE = {
    **{language: ["cp1252"] for language in "ca de es eu fr gl it nl pt".split()},
    **{language: ["cp1250"] for language in "cs hr hu pl ro sk sl".split()},
    "tr": ["cp1254"],
}
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_NON_ASCII_WORD = re.compile(r"\w{0,12}[^\x00-\x7f]\w{0,12}")
# Text that is copied from a chat has a Markdown fence, and text redirected from a terminal has colours.
_FENCED_TEXT = re.compile(r"\s*```\w*\n(.*\n)```\s*", re.DOTALL)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def read_text_file(
    path: Path, *, encoding: str | None = None, base_language: str = "", has_option: bool = False
) -> str:
    """Return the text at `path`, with "\\n" ending its lines. The keywords are those of `decode_text`."""
    with reject_on_memory_error(path):
        text = decode_text(
            read_bytes(path), path, encoding=encoding, base_language=base_language, has_option=has_option
        )
        text = _COLOUR_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line_number} is not text: it has a NUL character. Export it again.")
    fenced = _FENCED_TEXT.fullmatch(text)
    return fenced[1] if fenced else text


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, or raise InputError if it is unreadable or exceeds MAX_FILE_BYTES."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 2**30} GiB. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


@contextmanager
def reject_on_memory_error(path: Path) -> Iterator[None]:
    """Convert a MemoryError while parsing the file at `path` to an InputError."""
    try:
        yield
    except MemoryError as error:
        # The traceback's frames reference the partial result, which must be freed to build the message.
        traceback.clear_frames(error.__traceback__)
        raise InputError(f"{path} does not fit in memory. Split it, or drop unused columns.") from None


def decode_text(
    data: bytes, path: Path, *, encoding: str | None = None, base_language: str = "", has_option: bool = False
) -> str:
    """Return `data` as text with no byte-order mark.

    Args:
        data: The content of a file.
        path: The file's path, for messages.
        encoding: The Python codec to use unless `data` is UTF-8, UTF-16 or UTF-32, so that one option serves
            a command whose other files are Unicode. If None, it is detected and named in a warning.
        base_language: A primary language subtag, which narrows the detection to that language's code page.
        has_option: Whether the `encoding` option applies to this file, so that messages may suggest it.

    Raises:
        InputError: If `encoding` is unknown, or `data` is not text in it.
    """
    import chardet

    if encoding is not None:
        _validate_encoding(encoding)
    detected = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES_BY_LANGUAGE.get(base_language, _CODE_PAGES),
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    codec = detected if encoding is None or detected in _UNICODE_ENCODINGS else encoding
    remedy = ("Save it as UTF-8, or set ", Option("encoding")) if has_option else ("Save it as UTF-8", "")
    if codec is None:
        raise InputError(f"{path} is not text in a known encoding. ", *remedy, ".")
    try:
        text = data.decode(codec)
    except UnicodeError as error:
        raise InputError(f"{path} is not text in {codec} ({error}). ", *remedy, ".") from None
    if encoding is None and codec not in _UNICODE_ENCODINGS:
        message = "%s is not UTF-8, so it was read as %s, which gives %r. %s%s, if that is wrong."
        logger.warning(message, path, codec, _find_sample_word(text), *remedy)
    return text.lstrip("\ufeff")


def _validate_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            Option("encoding"), f": {encoding!r} is not a text encoding, such as utf-8, cp1252 or gb18030."
        ) from None


def _find_sample_word(text: str) -> str:
    """Return the first word of `text` with a non-ASCII character, by which a user can check the encoding."""
    # Searching for the character first is much faster than searching all of `text` for the word.
    character = _NON_ASCII.search(text)
    word = character and _NON_ASCII_WORD.search(text, max(character.start() - 12, 0))
    return word[0] if word else text[:12]
