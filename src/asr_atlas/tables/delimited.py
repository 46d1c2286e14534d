"""CSV and TSV, parsed with the csv module. A quote that opens no valid quoted cell is read as text."""

import csv
import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asr_atlas.tables.table import (
    HEADER_SEARCH_ROWS,
    MAX_CELLS,
    MAX_COLUMNS,
    HeaderScore,
    Table,
    build_table,
    score_header,
    validate_size,
)
from asr_atlas.utils.decoding import MAX_FILE_BYTES
from asr_atlas.utils.errors import InputError

logger = logging.getLogger(__name__)

_SEPARATORS = "\t,;|"
# The separator for a file of one column. It never occurs, so that commas and tabs stay in the text.
_UNIT_SEPARATOR = "\x1f"
_DECLARED_SEPARATOR = re.compile(r'"?sep=([^"\n])"?[\t,;]*\n', re.IGNORECASE)
_LINE = re.compile(r".*\n|.+")
_NON_EMPTY_LINE = re.compile(r"^.*\w.*$", re.MULTILINE)
_MAX_HEADER_CHARACTERS = 1 << 16
# Two keys are alike if they contain the same ones of these character classes.
_KEY_FEATURES = tuple(map(re.compile, (r"\d", r"[^\W\d]", r"\s", r"[,;|]", '"')))
_MIN_ALIKE_FRACTION = 0.75
_DECIMAL_COMMA = re.compile(r" *\d+,\d")


class Header(NamedTuple):
    """A candidate for the header: the line at the character `offset`, split at `separator`."""

    score: HeaderScore
    offset: int
    cell_count: int
    separator: str


def find_header(text: str, known_keys: Collection[str]) -> Header:
    """Return the likeliest header among the first lines of `text`: the earliest with most `known_keys`."""
    declared = _DECLARED_SEPARATOR.match(text)
    headers = []
    for line in islice(_NON_EMPTY_LINE.finditer(text, declared.end() if declared else 0), HEADER_SEARCH_ROWS):
        for separator in declared[1] if declared else _SEPARATORS:
            cells = _split_line(line[0][:_MAX_HEADER_CHARACTERS], separator)
            headers.append(Header(score_header(cells, known_keys), line.start(), len(cells), separator))
    default = Header(HeaderScore(0, False), 0, 0, "\t")
    return max(headers, key=lambda header: (header.score, -header.offset, header.cell_count), default=default)


def parse_delimited(path: Path, text: str, known_keys: Collection[str]) -> Table:
    """Return the table in `text`, the content of `path`. The header is the line with most `known_keys`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    _, offset, _, separator = find_header(text, known_keys)
    _, names = next(_RecordReader(path, separator).read_records(text, offset), (1, [""]))
    if len(names) == 1 and path.suffix.lower() == ".csv":
        separator = _UNIT_SEPARATOR
    # Counting the lines first keeps an oversized table from filling the memory.
    max_row_count = MAX_CELLS // len(names)
    if text.count("\n", offset) > max_row_count + 1:
        lines = islice(_NON_EMPTY_LINE.finditer(text, offset), 1, max_row_count + 2)
        validate_size(path, sum(1 for _ in lines), len(names))
    records = _RecordReader(path, separator).read_records(text, offset)
    return build_table(path, names, islice(records, 1, None), known_keys)


class _RecordReader:
    """Reads records with `csv.reader`, and restarts it after each line whose quotes are text."""

    def __init__(self, path: Path, separator: str) -> None:
        self._path = path
        self._separator = separator
        # The number of cells in the first record.
        self._width = 0
        # The lines that `csv.reader` has consumed for the current record, and the number of the first.
        self._lines: list[str] = []
        self._line_number = 1

    def read_records(self, text: str, offset: int) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the stripped cells of each non-empty record of `text`, from `offset`."""
        escape = "\\" if _uses_backslash_escapes(text, offset, self._separator) else None
        self._line_number += text.count("\n", 0, offset)
        lines = self._lines
        while offset < len(text):
            with suppress(csv.Error):
                for cells in _parse_lines(self._iterate_lines(text, offset), self._separator, escape):
                    self._width = self._width or len(cells)
                    is_irregular = len(lines) > 1 or 0 < len(cells) < self._width
                    if is_irregular and escape is None and self._has_stray_quotes(cells):
                        break
                    if cells:
                        yield self._line_number, list(map(str.strip, cells))
                    offset += sum(map(len, lines))
                    self._line_number += len(lines)
                    lines.clear()
                else:
                    return
            # The record is invalid or has stray quotes. Its first line is a row; parsing resumes after it.
            yield self._line_number, self._split_malformed_line()
            offset += len(lines[0])
            self._line_number += 1
            lines.clear()

    def _iterate_lines(self, text: str, offset: int) -> Iterator[str]:
        for match in _LINE.finditer(text, offset):
            line = match[0]
            self._lines.append(line)
            yield line

    def _split_malformed_line(self) -> list[str]:
        """Return the cells of the record's first line. Raise InputError if the next line may continue it."""
        line, *next_lines = self._lines
        cells = _split_line(line, self._separator)
        if len(cells) < self._width and self._is_row_without_quoting(line):
            cells = list(map(str.strip, line.split(self._separator)))
        self._width = self._width or len(cells)
        if next_lines:
            location = f"{self._path}, line {self._line_number}"
            if next_lines[0].strip() and len(_split_line(next_lines[0], self._separator)) < self._width:
                raise InputError(
                    f"{location}: a quote is not closed at the end of a cell, and the next line has fewer "
                    f'than {self._width} cells. Close the quote, and write each quote inside the cell as "".'
                )
            logger.info("%s: read an unclosed quote as text.", location)
        return cells

    def _is_row_without_quoting(self, line: str) -> bool:
        """Return whether `line` is a full row if its quotes are text, and not a short row of quoted prose."""
        is_prose = self._separator != "\t" and f"{self._separator} " in line
        return line.count(self._separator) == self._width - 1 and not is_prose

    def _has_stray_quotes(self, cells: list[str]) -> bool:
        """Return whether the quotes of the current record, which validly parses to `cells`, are text.

        Two stray quotes turn the rows between them into one valid cell. Its lines count as rows only if most
        have the table's width, and a key (the first or last cell) that resembles the opening line's key. In a
        CSV, a decimal comma can produce one such line, so two are required unless the keys are numbered, as
        clip1 and clip2 are. With weaker evidence, the cell is kept and a warning is logged.
        """
        lines, separator, width = self._lines, self._separator, self._width
        if len(lines) == 1:
            return self._is_row_without_quoting(lines[0])
        opens_as_row = len(_split_line(lines[0], separator)) == width
        if opens_as_row and len(cells) != width:
            return True
        later_lines = [line for line in lines[1:] if not line.isspace()]
        rows = [line for line in later_lines if line.count(separator) == width - 1]
        if len(rows) <= len(later_lines) / 2:
            return False
        key_index = -1 if "\n" in cells[0] else 0  # The key cannot be the multiline cell itself.
        opening_key, *keys = (line.split(separator)[key_index].strip() for line in [lines[0], *rows])
        are_keys_numbered = _are_numbered(opening_key, keys[0])
        is_unlikely_prose = separator == "\t" or width == 1 or len(rows) > 1 or are_keys_numbered
        # The 2 of a line such as `2,5 euros` is not a key, unless the opening line starts likewise.
        if separator == "," and not _DECIMAL_COMMA.match(lines[0]):
            keys = [key for key, row in zip(keys, rows, strict=True) if not _DECIMAL_COMMA.match(row)]
        alike_count = list(map(_get_key_features, keys)).count(_get_key_features(opening_key))
        are_keys_alike = width > 1 and opening_key and alike_count >= _MIN_ALIKE_FRACTION * len(later_lines)
        # Only a CSV writer doubles quotes.
        has_doubled_quotes = '""' in lines[0] or '""' in lines[-1]
        location, end = f"{self._path}, line {self._line_number}", self._line_number + len(lines) - 1
        if opens_as_row and are_keys_alike and is_unlikely_prose and not has_doubled_quotes:
            message = (
                "%s: a quote that closes on line %d was read as text, since the lines between are rows. "
                "If they are one cell, save the table as xlsx or JSON Lines."
            )
            logger.warning(message, location, end)
            return True
        if are_keys_alike or is_unlikely_prose or len(keys) < len(rows):
            message = "%s: a quoted cell extends to line %d. If those lines are rows, remove the stray quote."
            logger.warning(message, location, end)
        return False


def _are_numbered(key: str, next_key: str) -> bool:
    """Return whether two keys are the same name with a number, as clip1 and clip2 are."""
    parts = re.split(r"\d+", key)
    return len(parts) > 1 and any(parts) and parts == re.split(r"\d+", next_key)


def _get_key_features(key: str) -> list[bool]:
    return [bool(pattern.search(key)) for pattern in _KEY_FEATURES]


def _parse_lines(lines: Iterable[str], separator: str, escape: str | None = None) -> Iterator[list[str]]:
    return csv.reader(
        lines, delimiter=separator, escapechar=escape, skipinitialspace=separator != " ", strict=True
    )


def _split_line(line: str, separator: str) -> list[str]:
    """Return the stripped cells of one `line`. Each cell that is not validly quoted keeps its quotes."""
    # One cell beyond the limit is enough for the row to be rejected.
    parts = line.split(separator, MAX_COLUMNS)
    cells, start = [], 0
    while start < len(parts):
        cell, end = parts[start], start + 1
        if cell.lstrip().startswith('"'):
            # A quoted cell ends in the first part that makes its number of quotes even.
            quoted_end, quote_count = end, cell.count('"')
            while quote_count % 2 and quoted_end < len(parts):
                quote_count += parts[quoted_end].count('"')
                quoted_end += 1
            with suppress(csv.Error, ValueError):
                [[cell]] = _parse_lines([separator.join(parts[start:quoted_end]).strip()], separator)
                end = quoted_end
        cells.append(cell.strip())
        start = end
    return cells


def _uses_backslash_escapes(text: str, offset: int, separator: str) -> bool:
    """Return whether `text` was written with a backslash as the escape character, as R and Spark can."""

    def is_rectangular(escape: str | None) -> bool:
        lines = (match[0] for match in _LINE.finditer(text, offset))
        try:
            return len(set(map(len, _parse_lines(lines, separator, escape))) - {0}) == 1
        except csv.Error:
            return False

    if text.find("\\", offset) < 0:
        return False
    unescaped = re.sub(rf'\\[\\"\n{re.escape(separator)}]', "", text[offset:])
    if "\\" in unescaped or not is_rectangular("\\"):
        return False
    are_all_quotes_escaped = '"' not in unescaped and text.find('"', offset) >= 0
    return are_all_quotes_escaped or not is_rectangular(None)
