"""The exceptions that asr-atlas raises, and the parts of their messages."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice


@dataclass(frozen=True)
class Option:
    """An option that a message mentions. Each interface spells it in its own way; `str` gives Python's.

    Attributes:
        name: The option's Python name, such as `text_column`.
        value: The value to show with it: True for a switch, or None for the name alone.
    """

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"`{self.name}`" if self.value is None else f"`{self.name}={self.value!r}`"

    def format_flag(self) -> str:
        """Return the command-line spelling, such as `--text-column sentence`."""
        flag = "--" + self.name.replace("_", "-")
        return flag if self.value is None or self.value is True else f"{flag} {self.value}"


type MessagePart = str | Option | BaseException


class AtlasError(Exception):
    """The base class of expected failures. Its message is the concatenation of its arguments.

    An argument is text, an `Option`, or another exception whose message is embedded:
    `InputError(f"{path} has no language column. Set ", Option("language"), ".")`.
    """

    def __init__(self, *parts: MessagePart) -> None:
        super().__init__(*(leaf for part in parts for leaf in _flatten_part(part)))

    def __str__(self) -> str:
        return self.format_message(str)

    def __reduce__(self) -> tuple[object, ...]:
        # The default calls `__init__` with `args`, but a subclass may take other arguments.
        return type(self).__new__, (type(self), *self.args), vars(self)

    @property
    def options(self) -> list[str]:
        """The names of the options that the message mentions."""
        return [part.name for part in self.args if isinstance(part, Option)]

    def format_message(self, format_option: Callable[[Option], str]) -> str:
        """Return the message, with each option spelled by `format_option`."""
        return "".join(format_option(part) if isinstance(part, Option) else part for part in self.args)


def _flatten_part(part: MessagePart) -> tuple[str | Option, ...]:
    if isinstance(part, AtlasError):
        return part.args
    return (part if isinstance(part, Option) else str(part),)


class InputError(AtlasError, ValueError):
    """An invalid file, option or argument. The message names its location, its value and the remedy."""


class ServiceError(AtlasError):
    """A failure of the Hub, a download host or a vendor's API. The same call may succeed later."""


class RunError(AtlasError):
    """A failure of an evaluation or a training run on valid input, such as a lost worker."""


def format_values(values: Collection[object], max_count: int = 5) -> str:
    """Return the reprs of the first `max_count` `values`, then "and N more" if any are omitted."""
    shown = ", ".join(repr(value) for value in islice(values, max_count))
    return shown if len(values) <= max_count else f"{shown} and {len(values) - max_count:,} more"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn an ImportError in the block into an `InputError` that gives the install command of `extra`."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"This needs {error.name or 'a library'}, from the {extra!r} extra ({error}). "
            f'In the asr-atlas checkout, run: pip install ".[{extra}]"'
        ) from error
