"""Errors and warnings as text for a web page, whose users have neither flags nor keyword arguments."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import override

from .errors import AtlasError, Option

type Message = Exception | logging.LogRecord

# Precedes the name of an option for which the page has no control.
_UNAVAILABLE = "\0"
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Z\0])")
_active_warnings: ContextVar[list[logging.LogRecord] | None] = ContextVar("warnings", default=None)


def format_for_browser(message: Message, labels: Mapping[str, str] | None = None) -> str:
    """Return the text of `message`, with each option replaced by its control's label in `labels`.

    A remedy that needs any other option is omitted, since the user cannot apply it.
    """

    def format_option(option: Option) -> str:
        label = (labels or {}).get(option.name)
        return f"“{label}”" if label else _UNAVAILABLE + option.name.replace("_", " ")

    def format_part(part: object) -> object:
        if isinstance(part, AtlasError):
            return part.format_message(format_option)
        return format_option(part) if isinstance(part, Option) else part

    if isinstance(message, Exception):
        text = str(format_part(message))
    else:
        text = message.msg % tuple(map(format_part, message.args)) if message.args else str(message.msg)
    return _omit_unavailable_remedies(text)


def _omit_unavailable_remedies(text: str) -> str:
    """Return `text` without each sentence, or final ", or" clause, that names an unavailable option."""
    sentences: list[str] = []
    for sentence in _SENTENCE_BREAK.split(text):
        before_option, is_unavailable, _ = sentence.partition(_UNAVAILABLE)
        if is_unavailable and ", or " in before_option:
            sentences.append(before_option.rpartition(", or ")[0] + ".")
        elif not is_unavailable or not sentences:  # The first sentence states the problem.
            sentences.append(sentence.replace(_UNAVAILABLE, ""))
    return " ".join(sentences)


@contextmanager
def collect_warnings() -> Iterator[list[logging.LogRecord]]:
    """Yield a list that receives the warnings of the block, and not those of concurrent requests."""
    records: list[logging.LogRecord] = []

    class Collector(logging.Handler):
        @override
        def emit(self, record: logging.LogRecord) -> None:
            if _active_warnings.get() is records:
                records.append(record)

    logger, collector = logging.getLogger("asr_atlas"), Collector(logging.WARNING)
    token = _active_warnings.set(records)
    logger.addHandler(collector)
    try:
        yield records
    finally:
        logger.removeHandler(collector)
        _active_warnings.reset(token)
