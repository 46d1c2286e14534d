"""A table of text cells, and the steps that all file formats share: the header, size limits and columns."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asr_atlas.tables.columns import get_column_key
from asr_atlas.utils.errors import InputError

logger = logging.getLogger(__name__)

MAX_COLUMNS = 1_000
MAX_CELLS = 50_000_000
# The transcript of about 17 hours of speech. Alignment takes time that is quadratic in this length.
MAX_CELL_CHARACTERS = 1_000_000
# The limit on an archive's or a workbook's unpacked size. Speech expands about 2 times, and text 5 times.
MAX_EXPANSION_RATIO = 100
HEADER_SEARCH_ROWS = 30

# Each row's line number and cells.
type NumberedRows = Iterable[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """The columns of the file at `path`, and each row's line number. Every cell is a stripped string."""

    path: Path
    columns: dict[str, list[str]]
    line_numbers: list[int]

    def __post_init__(self) -> None:
        for name, cells in self.columns.items():
            longest_cell = max(cells, key=len, default="")
            if len(longest_cell) > MAX_CELL_CHARACTERS:
                raise InputError(
                    f"{self.format_location(cells.index(longest_cell))}: {name!r} has more than "
                    f"{MAX_CELL_CHARACTERS:,} characters. Split the clip, or drop the column."
                )

    def __len__(self) -> int:
        return len(self.line_numbers)

    def format_location(self, row: int) -> str:
        """Return the path and the line number of `row`, for a message."""
        return f"{self.path}, line {self.line_numbers[row]}"


class HeaderScore(NamedTuple):
    """Orders rows by how likely each is to be the header. A row with one cell may be a title."""

    known_count: int
    has_several_cells: bool


def score_header(cells: Sequence[str], known_keys: Collection[str]) -> HeaderScore:
    """Return the score of a row's `cells`, given the keys of the column names that the caller recognizes."""
    keys = set(map(get_column_key, cells))
    return HeaderScore(len(keys.intersection(known_keys)), sum(map(bool, cells)) > 1)


def validate_size(path: Path, row_count: int, column_count: int) -> None:
    """Raise InputError if the table at `path` exceeds MAX_COLUMNS or MAX_CELLS."""
    if column_count > MAX_COLUMNS:
        raise InputError(f"{path} has more than {MAX_COLUMNS:,} columns. Keep only those that you need.")
    if row_count * column_count > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Split it, or drop unused columns.")


def build_table(path: Path, header: list[str], rows: NumberedRows, known_keys: Collection[str]) -> Table:
    """Return the table of `rows` under `header`, without empty rows and repeats of the header."""
    width = len(header)
    validate_size(path, 0, width)
    max_row_count = MAX_CELLS // width
    # The list is flat, because a million row lists would slow down the garbage collector.
    cells: list[str] = []
    line_numbers: list[int] = []
    for line_number, row in rows:
        if not any(row):
            continue
        if len(row) != width:
            validate_size(path, 0, len(row))
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line_number} has {len(row)} cells, but the header has {width}. "
                    "Put double quotes around text that holds the separator, or name every column."
                )
            row = row[:width] + [""] * (width - len(row))
        if row == header:
            logger.info("%s, line %d: omitted a repeat of the header.", path, line_number)
            continue
        cells += row
        line_numbers.append(line_number)
        if len(line_numbers) > max_row_count:
            validate_size(path, len(line_numbers), width)
    return Table(path, _build_columns(path, header, cells, known_keys), line_numbers)


def _build_columns(
    path: Path, header: list[str], cells: list[str], known_keys: Collection[str]
) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for index, name in enumerate(header):
        column = cells[index :: len(header)]
        if (not name and not any(column)) or columns.get(name) == column:
            continue
        if name in columns and get_column_key(name) in known_keys:
            raise InputError(f"{path} has two different columns named {name!r}. Rename or remove one.")
        columns[name if name and name not in columns else f"{name} column {index + 1}".strip()] = column
    return columns
