"""Excel workbooks, read as the text that their cells display. Hidden content never enters the table."""

import datetime
import io
import logging
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

import openpyxl
from openpyxl.utils import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel
from openpyxl.utils.escape import unescape

from asr_atlas.tables.columns import get_column_key, get_role_keys, list_time_columns
from asr_atlas.tables.number_formats import format_cell_value
from asr_atlas.tables.table import (
    HEADER_SEARCH_ROWS,
    MAX_EXPANSION_RATIO,
    HeaderScore,
    NumberedRows,
    Table,
    build_table,
    score_header,
    validate_size,
)
from asr_atlas.utils.decoding import MAX_FILE_BYTES, read_bytes
from asr_atlas.utils.errors import InputError, format_values

logger = logging.getLogger(__name__)

_EXPANSION_TOLERANCE_BYTES = 1 << 24
_EXCEL_MAX_ROWS = 1 << 20
_EXCEL_MAX_COLUMNS = 1 << 14
# What zipfile, expat and openpyxl raise for a damaged file.
_CONTAINER_ERRORS = (zipfile.BadZipFile, zlib.error, OSError, expat.ExpatError, SyntaxError)
_CONTENT_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError)
_ERROR_VALUES = frozenset("#N/A #NAME? #REF! #VALUE! #DIV/0! #NUM! #NULL! #SPILL! #CALC!".split())
# In read-only mode, openpyxl returns such a formula as a blank cell.
_UNCALCULATED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_LAYOUT_MARKERS = tuple(map(re.compile, (b"hidden", b"mergeCell", rb"ht\s*=\s*.0", rb"width\s*=\s*.0")))
# Built-in formats, by id, that depend on the viewer's regional settings or that openpyxl omits or misspells.
_BUILT_IN_FORMATS = {
    **dict.fromkeys((14, 27, 28, 29, 30, 36, 50, 51, 52, 53, 54, 57, 58), "yyyy-mm-dd"),
    **dict.fromkeys((32, 34, 55), "h:mm"),
    **dict.fromkeys((33, 35, 56), "h:mm:ss"),
    22: "yyyy-mm-dd h:mm",
    31: 'yyyy"年"m"月"d"日"',
    47: "mm:ss.0",
}


class _Header(NamedTuple):
    score: HeaderScore
    sheet: Any
    line_number: int
    names: list[str]


class _MergedRange(NamedTuple):
    start_index: int
    end_index: int
    last_line_number: int


def read_workbook(path: Path, known_keys: Collection[str], time_columns: Collection[str]) -> Table:
    """Return the table in the workbook at `path`, given the keys of the columns that the caller uses.

    Numbers in `time_columns`, and in start, end and duration columns, are not rounded to their format.
    Hidden sheets and unused hidden columns are omitted with a warning. Other hidden content is an InputError.
    """
    data = read_bytes(path)
    time_keys = get_role_keys("start", "end", "duration").union(map(get_column_key, time_columns))
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if size > MAX_FILE_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_FILE_BYTES // 2**30} GiB. Save it as CSV.")
        if size > MAX_EXPANSION_RATIO * len(data) + _EXPANSION_TOLERANCE_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_EXPANSION_RATIO} times its size. Save it as CSV.")
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
            reader = _SheetReader(path, _find_header(path, sheets, known_keys))
            table = reader.read_table(known_keys, time_keys)
    except InputError:
        raise
    except _CONTAINER_ERRORS + _CONTENT_ERRORS as error:
        raise InputError(
            f"{path} is not a readable xlsx workbook ({error}). Save it as xlsx with no password, or as CSV."
        ) from error
    for name, cells in table.columns.items():
        if get_column_key(name) in known_keys and not _ERROR_VALUES.isdisjoint(cells):
            row = next(row for row, cell in enumerate(cells) if cell in _ERROR_VALUES)
            raise InputError(
                f"{table.format_location(row)}, column {name!r} holds the error {cells[row]}. Correct it."
            )
    if hidden_titles := [sheet.title for sheet in sheets if sheet.sheet_state != "visible"]:
        logger.warning("%s: did not read the hidden sheets %s.", path, format_values(hidden_titles))
    return table


def _find_header(path: Path, sheets: list[Any], known_keys: Collection[str]) -> _Header:
    """Return the header of the only visible one of `sheets` with transcripts. The others may hold notes."""
    headers = []
    for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
        rows = ((line_number, _format_row(cells, {})) for line_number, cells in _iterate_cells(path, sheet))
        first_rows = islice(((line_number, row) for line_number, row in rows if row), HEADER_SEARCH_ROWS)
        candidates = [_Header(score_header(row, known_keys), sheet, line, row) for line, row in first_rows]
        if candidates:
            headers.append(max(candidates, key=lambda header: header.score))
    if not headers:
        raise InputError(f"{path} is empty.")
    text_keys, best_score = get_role_keys("reference", "prediction"), max(header.score for header in headers)
    tables = [
        header
        for header in headers
        if header.score.known_count > 1 and not text_keys.isdisjoint(map(get_column_key, header.names))
    ] or [header for header in headers if header.score == best_score]
    if len(tables) > 1 and best_score.known_count:
        titles = format_values([header.sheet.title for header in tables])
        raise InputError(
            f"{path} has a table on each of the sheets {titles}. "
            "Put their rows on one sheet, or hide all but one."
        )
    return tables[0]


class _SheetReader:
    """Reads the rows below `header`. It finds hidden and merged cells, which read-only openpyxl cannot."""

    def __init__(self, path: Path, header: _Header) -> None:
        self._path = path
        self._header = header
        self._hidden_line_numbers: set[int] = set()
        self._hidden_indices: set[int] = set()
        # Keyed by the line number of each range's first row.
        self._merged_ranges: dict[int, list[_MergedRange]] = defaultdict(list)
        self._xml_line_number = 0
        with header.sheet._get_source() as file:
            xml = file.read()
        for coordinate in map(bytes.decode, _UNCALCULATED.findall(xml)):
            if coordinate_to_tuple(coordinate)[0] >= header.line_number:
                raise InputError(
                    f"{path}, cell {coordinate} holds a formula that has never been calculated. "
                    "Open the file in a spreadsheet program, and save it."
                )
        # Most sheets have no hidden or merged cells, and a search is much faster than a second parse.
        if any(marker.search(xml) for marker in _LAYOUT_MARKERS):
            parser = expat.ParserCreate()
            parser.StartElementHandler = self._record_layout
            parser.Parse(xml, True)

    def _record_layout(self, element: str, attributes: dict[str, str]) -> None:
        match element.rpartition(":")[2]:
            case "row":
                self._xml_line_number = int(float(attributes.get("r", self._xml_line_number + 1)))
                if _is_hidden(attributes, "ht"):
                    self._hidden_line_numbers.add(self._xml_line_number)
            case "col" if _is_hidden(attributes, "width"):
                end_index = min(int(attributes["max"]), _EXCEL_MAX_COLUMNS)
                self._hidden_indices.update(range(max(int(attributes["min"]) - 1, 0), end_index))
            case "mergeCell":
                first_column, first_line, last_column, last_line = range_boundaries(attributes["ref"])
                self._merged_ranges[first_line].append(_MergedRange(first_column - 1, last_column, last_line))

    def read_table(self, known_keys: Collection[str], time_keys: Collection[str]) -> Table:
        rows = self._omit_hidden_cells(self._fill_merged_cells(self._iterate_rows(time_keys)), known_keys)
        return build_table(self._path, self._clear_hidden_columns(self._header.names), rows, known_keys)

    def _iterate_rows(self, time_keys: Collection[str]) -> NumberedRows:
        header = self._header
        formatters = {}
        for index, name in enumerate(header.names):
            if get_column_key(name) in time_keys:
                formatters[index] = _format_time
            elif list_time_columns([name]):
                formatters[index] = _format_time_or_timestamp
            elif list_time_columns([name], generic=True):
                formatters[index] = _format_time_or_label
        for line_number, cells in islice(_iterate_cells(self._path, header.sheet), header.line_number, None):
            row = _format_row(cells, formatters)
            for index, cell in enumerate(cells):
                appears_blank = (index >= len(row) or not row[index]) and index not in self._hidden_indices
                if appears_blank and cell.value and _format_cell(cell, "General"):
                    raise InputError(
                        f"{self._path}, cell {cell.coordinate}: the number format {cell.number_format!r} "
                        "hides its value. Change the format to include it, or clear the cell to exclude it."
                    )
            if row:
                yield line_number, row

    def _fill_merged_cells(self, rows: NumberedRows) -> NumberedRows:
        """Yield `rows` with the text of a merged cell, such as a speaker's name, in all its rows."""
        texts: dict[_MergedRange, str] = {}
        for line_number, row in rows:
            texts = {merged: text for merged, text in texts.items() if line_number <= merged.last_line_number}
            for merged in self._merged_ranges.get(line_number, ()):
                texts[merged] = row[merged.start_index] if merged.start_index < len(row) else ""
            for (start_index, end_index, _), text in texts.items():
                # LibreOffice keeps the values that a merged cell covers.
                if not {"", text}.issuperset(row[start_index:end_index]):
                    raise InputError(
                        f"{self._path}, line {line_number}: the merged cell in column "
                        f"{get_column_letter(start_index + 1)} hides another value. Unmerge it, and keep or "
                        "clear that value."
                    )
                row += [""] * (start_index + 1 - len(row))
                row[start_index] = text
            yield line_number, row

    def _omit_hidden_cells(self, rows: NumberedRows, known_keys: Collection[str]) -> NumberedRows:
        """Yield `rows` with their hidden columns blank. Raise InputError if a result depends on hidden cells.

        The author may have hidden a row or a known column to remove it, or a filter may hide it by accident.
        Including it could publish it, and omitting it would change a score.
        """
        header = self._header
        omitted_line_numbers = self._hidden_line_numbers & {header.line_number}
        omitted_indices: set[int] = set()
        for line_number, row in rows:
            if line_number in self._hidden_line_numbers:
                omitted_line_numbers.add(line_number)
            elif self._hidden_indices:
                omitted_indices |= self._hidden_indices & {index for index, text in enumerate(row) if text}
                yield line_number, self._clear_hidden_columns(row)
            else:
                yield line_number, row
        location = f"{self._path}, sheet {header.sheet.title!r}"
        if omitted_line_numbers:
            raise InputError(
                f"{location} has hidden rows: {format_values(sorted(omitted_line_numbers))}. Unhide them or "
                "clear the filter to include them. To exclude them, delete them or copy the visible rows to "
                "a new workbook."
            )
        all_names = dict(enumerate(header.names))
        names = [all_names.get(index) or get_column_letter(index + 1) for index in sorted(omitted_indices)]
        required_keys = set(known_keys) - set(map(get_column_key, self._clear_hidden_columns(header.names)))
        if required_names := [name for name in names if get_column_key(name) in required_keys]:
            raise InputError(
                f"{location} has hidden columns that affect the result: {format_values(required_names)}. "
                "Unhide them to include them, or delete them to exclude them."
            )
        if names:
            message = "%s: omitted the hidden columns %s. Unhide them to include them."
            logger.warning(message, self._path, format_values(names))

    def _clear_hidden_columns(self, row: list[str]) -> list[str]:
        return ["" if index in self._hidden_indices else text for index, text in enumerate(row)]


def _is_hidden(attributes: dict[str, str], size_name: str) -> bool:
    """Return whether a user, a filter or a collapsed group hid a row or a column, or its size is zero."""
    return attributes.get("hidden") in ("1", "true") or float(attributes.get(size_name, 1)) == 0


def _iterate_cells(path: Path, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    # Some programs record wrong dimensions, which would truncate the sheet.
    sheet.reset_dimensions()
    cell_count = 0
    for line_number, cells in enumerate(sheet.iter_rows(), start=1):
        cell_count += len(cells)
        validate_size(path, cell_count, 1)
        if line_number > _EXCEL_MAX_ROWS:
            raise ValueError(f"it has more than Excel's {_EXCEL_MAX_ROWS:,} rows")
        yield line_number, cells


def _format_row(cells: Iterable[Any], formatters: Mapping[int, Callable[[Any], str]]) -> list[str]:
    """Return the texts of `cells`, without trailing blanks. `formatters` overrides the display, by index."""
    row = [formatters.get(index, _format_cell)(cell) for index, cell in enumerate(cells)]
    while row and not row[-1]:
        row.pop()
    return row


def _format_cell(cell: Any, number_format: str | None = None) -> str:
    """Return the text that `cell` displays, or would display under `number_format`."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        value = unescape(value).strip()
        if not cell.has_style:
            return str(value)
    built_in_format = None if number_format else _BUILT_IN_FORMATS.get(cell.style_array.numFmtId)
    if built_in_format and isinstance(value, int | float):
        value = from_excel(value, cell.parent.parent.epoch)
    return format_cell_value(value, number_format or built_in_format or cell.number_format)


def _format_time_or_label(cell: Any) -> str:
    """Return a cell of a column such as `from`, whose integers may be formatted as telephone numbers."""
    is_label = isinstance(cell.value, int) and "," not in cell.number_format
    return _format_cell(cell) if is_label else _format_time_or_timestamp(cell)


def _format_time_or_timestamp(cell: Any) -> str:
    """Return a cell of a column such as `begin_time`, which may also hold dates or times of day."""
    is_date = isinstance(cell.value, datetime.date)
    is_time_of_day = isinstance(cell.value, datetime.time) and "AM/PM" in cell.number_format.upper()
    return _format_cell(cell) if is_date or is_time_of_day else _format_time(cell)


def _format_time(cell: Any) -> str:
    """Return a start, end or duration in full: `0.0` would round it, and `mm:ss` would drop its hours."""
    value = cell.value
    if isinstance(value, datetime.timedelta):
        return format_cell_value(value, "[h]:mm:ss.000").removesuffix(".000")
    # Excel stores a typed 1:30 as an hour and a half, but its author means what it displays.
    if isinstance(value, datetime.time) and "s" not in cell.number_format.lower() and not value.second:
        return f"{value.hour}:{value.minute:02}"
    return _format_cell(cell, "General")
