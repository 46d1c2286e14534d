"""Normalized text in which some spans, such as written numbers, have several readings."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple


class Choice(NamedTuple):
    """A span that matches any of `readings`. The first is the default.

    The other fields hold loose readings. These could hide an error, so each applies only under a condition.

    Attributes:
        if_spelled: Readings that apply if the other transcript has them as words.
        if_written: Readings that apply if a choice in the other transcript also has them.
    """

    readings: tuple[str, ...]
    if_spelled: tuple[str, ...] = ()
    if_written: tuple[str, ...] = ()


type Parts = list[str | Choice]
# Most texts have no choice, and stay plain strings for speed.
type PreparedText = str | Parts


def deduplicate(readings: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `readings`, in order of first occurrence."""
    return tuple(dict.fromkeys(readings))


def iterate_readings(text: PreparedText, separator: str = " ") -> Iterator[str]:
    """Yield each combination of the strict readings in `text`, joined by `separator`, the default first."""
    parts = [text] if isinstance(text, str) else text
    for combination in product(*[(part,) if isinstance(part, str) else part.readings for part in parts]):
        yield separator.join(filter(None, combination))


def get_first_reading(text: PreparedText, separator: str = " ") -> str:
    """Return `text` with the default reading of each choice, and with `separator` between its parts."""
    if isinstance(text, str):
        return text
    readings = [part if isinstance(part, str) else part.readings[0] for part in text]
    return separator.join(filter(None, readings))
