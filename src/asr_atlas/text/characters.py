"""Character operations on many texts at once. `lines` is a string with one text on each line."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

# For shorter texts, NumPy's fixed cost makes it slower than str.translate.
_MIN_VECTORIZED_LENGTH = 200


def get_code_points(text: str) -> NDArray[np.uint32]:
    """Return the code point of each character of `text`."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


class CharacterMap(dict[int, str]):
    """A function that applies `rule` to each character of a text, except line breaks, with memoization."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        super().__init__({ord("\n"): "\n"})
        self._rule = rule
        # Zero where the replacement is not yet computed, or is not exactly one character.
        self._table = np.zeros(sys.maxunicode + 1, np.uint32)

    def __missing__(self, code: int) -> str:
        replacement = self[code] = self._rule(chr(code))
        return replacement

    def __call__(self, text: str) -> str:
        """Return `text` with each character replaced."""
        if len(text) < _MIN_VECTORIZED_LENGTH:
            return text.translate(self)
        codes = get_code_points(text)
        mapped = self._table.take(codes)
        unmapped_codes = []
        if not mapped.all():
            indices = np.flatnonzero(mapped == 0)
            unmapped_codes = np.unique(codes[indices]).tolist()
            for code in unmapped_codes:
                self._table[code] = ord(self[code]) if len(self[code]) == 1 else 0
            replacements = self._table[codes[indices]]
            mapped[indices] = np.where(replacements, replacements, codes[indices])
        # The characters that map to several or none are still unchanged here, and are replaced one by one.
        text = mapped.tobytes().decode("utf-32-le", "surrogatepass")
        for code in unmapped_codes:
            if len(self[code]) != 1:
                text = text.replace(chr(code), self[code])
        return text


def join_lines(texts: Sequence[str]) -> str:
    """Return `texts` as lines. A line break inside a text becomes a space."""
    lines = "\n".join(texts)
    if lines.count("\n") >= len(texts):
        return "\n".join([text.replace("\n", " ") for text in texts])
    return lines


def compose_lines(lines: str) -> str:
    """Return `lines` in Unicode's NFC."""
    # One combining mark makes Python look up every character of the string, which is slow for Han characters.
    # Normalizing such text line by line confines that cost to the lines that have a mark.
    if max(lines[:20], default="") > "\u3000":
        return "\n".join([unicodedata.normalize("NFC", line) for line in lines.split("\n")])
    return unicodedata.normalize("NFC", lines)


def collapse_spaces(lines: str) -> str:
    """Return `lines` with single spaces between words, and none at the start or end of a line."""
    while "  " in lines:
        lines = lines.replace("  ", " ")
    return lines.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def find_characters(characters: str, text: str) -> Iterator[int]:
    """Yield the offsets in `text` of a few rare `characters`. A search for each is faster than a regex."""
    for character in characters:
        offset = -1
        while (offset := text.find(character, offset + 1)) >= 0:
            yield offset


def find_line_indices(offsets: Iterable[int], lines: str) -> set[int]:
    """Return the indices of the `lines` that contain the character `offsets`."""
    # A line's index is the running total of the line breaks between consecutive offsets.
    return set(accumulate(lines.count("\n", start, end) for start, end in pairwise([0, *sorted(offsets)])))
