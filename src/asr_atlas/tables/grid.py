"""A table of formatted cells, ready to be shown or exported."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Grid:
    """Formatted cells under a header.

    Attributes:
        notes: Sentences under the table.
        best: The (row, column) of the cells to print in bold.
        shades: The tint of cells, from 0 to 1, by (row, column).
        caveats: Each row's caveats in words, for CSV, which cannot hold the notes that explain symbols.
        key_columns: The number of leading columns that name the row.
        text_columns: The headings of the other columns that hold text. All the rest hold numbers.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    best: Collection[tuple[int, int]] = ()
    shades: Mapping[tuple[int, int], float] = field(default_factory=dict)
    caveats: Sequence[str] = ()
    key_columns: int = 1
    text_columns: Collection[str] = ()

    def __post_init__(self) -> None:
        """Drop the empty notes."""
        object.__setattr__(self, "notes", [note for note in self.notes if note])

    def is_numeric(self, column: int) -> bool:
        """Return whether the column at index `column` holds numbers, which are aligned on the right."""
        return column >= self.key_columns and self.header[column] not in self.text_columns


def strip_controls(text: str) -> str:
    """Return `text` on one line, with spaces for the characters that would control a terminal."""
    return _CONTROLS.sub(" ", text)
