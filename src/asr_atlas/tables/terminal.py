"""Tables and paragraphs laid out for a terminal. No cell is ever truncated."""

import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from asr_atlas.tables.grid import Grid, strip_controls

TERMINAL_COLUMNS = 100


def to_text(grid: Grid) -> str:
    """Return `grid` as aligned text. A wide table continues below, with its key columns repeated."""
    rows = [list(map(strip_controls, row)) for row in (grid.header, *grid.rows)]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    is_numeric = list(map(grid.is_numeric, range(len(widths))))
    padded = [list(map(pad_cell, row, widths, is_numeric)) for row in rows]
    blocks = []
    for columns in _split_columns(widths, grid.key_columns):
        gap = "  " if _get_total_width(widths, columns, gap_width=2) <= TERMINAL_COLUMNS else " "
        blocks.append("".join(gap.join(row[index] for index in columns).rstrip() + "\n" for row in padded))
    return wrap_paragraphs(grid.title) + "\n".join(blocks) + wrap_paragraphs(*grid.notes)


def wrap_paragraphs(*paragraphs: str) -> str:
    """Return `paragraphs` wrapped for a terminal. A long word, such as a signature, stays whole."""
    wrapper = textwrap.TextWrapper(
        TERMINAL_COLUMNS, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"{wrapper.fill(strip_controls(paragraph))}\n" for paragraph in paragraphs if paragraph)


def get_display_width(text: str) -> int:
    """Return the width of `text` in terminal columns: two per Han character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def pad_cell(cell: str, width: int, is_right_aligned: bool = False) -> str:
    """Return `cell` padded with spaces to `width` terminal columns."""
    padding = " " * (width - get_display_width(cell))
    return padding + cell if is_right_aligned else cell + padding


def _get_total_width(widths: Sequence[int], columns: Sequence[int], gap_width: int) -> int:
    return sum(widths[column] for column in columns) + gap_width * (len(columns) - 1)


def _split_columns(widths: Sequence[int], key_count: int) -> Iterator[list[int]]:
    """Yield sets of column indices that fit the terminal. Each starts with the `key_count` key columns."""
    columns = list(range(min(key_count, len(widths))))
    for column in range(key_count, len(widths)):
        if len(columns) > key_count and _get_total_width(widths, [*columns, column], 1) > TERMINAL_COLUMNS:
            yield columns
            columns = list(range(key_count))
        columns.append(column)
    yield columns
