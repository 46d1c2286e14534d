"""Counts, lists and names in English messages and tables."""

from collections.abc import Sequence


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` with `noun` or its `plural`, which defaults to a final "s": "1 clip", "2,000 clips"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def join_words(words: Sequence[str], max_count: int = 12, conjunction: str = "and") -> str:
    """Return `words` as "a, b and c". Those after the first `max_count` become "N more"."""
    if len(words) > max_count:
        words = [*words[:max_count], f"{len(words) - max_count:,} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def select_distinct_names(*schemes: Sequence[str]) -> list[str]:
    """Return the first of the naming `schemes` whose names are non-empty and distinct, or else the last."""
    for names in schemes:
        if all(names) and len(set(names)) == len(names):
            return list(names)
    return list(schemes[-1])
