"""JSON and JSON Lines files, read as a table with one row for each object."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from asr_atlas.tables.columns import get_column_key
from asr_atlas.tables.table import Table, validate_size
from asr_atlas.utils.errors import InputError

_MAX_JSON_DEPTH = 100
# Python and pandas write NaN for a missing value.
_JSON_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_JSON_VALUE_START = re.compile(r"[^\s,\ufeff]")


def parse_json(path: Path, text: str, known_keys: Collection[str]) -> Table:
    """Return the table in `text`, the content of `path`. A nested value becomes a cell with its JSON.

    If `text` is one object with none of `known_keys`, the rows are the longest list of objects inside it.
    """
    # Counting the keys first keeps an oversized table from filling the memory.
    validate_size(path, text.count('":'), 1)
    columns: dict[str, list[str]] = {}
    line_numbers: list[int] = []
    for line_number, row in _iterate_json_rows(path, text, known_keys):
        if not isinstance(row, dict):
            raise InputError(
                f'{path}, line {line_number}: each row must be an object, such as {{"id": "a1"}}.'
            )
        if not row:
            continue
        if row.keys() != columns.keys():
            validate_size(path, len(line_numbers), len(columns.keys() | row.keys()))
            columns |= {name: [""] * len(line_numbers) for name in row if name not in columns}
            row = dict.fromkeys(columns) | row
        for name, value in row.items():
            cell = value.strip() if type(value) is str else _format_json_value(value, path, line_number)
            columns[name].append(cell)
        line_numbers.append(line_number)
    return Table(path, {name.strip(): cells for name, cells in columns.items()}, line_numbers)


def _iterate_json_rows(path: Path, text: str, known_keys: Collection[str]) -> Iterator[tuple[int, Any]]:
    """Yield each row with the line number of its top-level value, which is a row or a list of rows."""
    line_number, previous_offset, is_first = 1, 0, True
    start = _JSON_VALUE_START.search(text)
    while start:
        line_number += text.count("\n", previous_offset, start.start())
        previous_offset = start.start()
        try:
            value, end = _JSON_DECODER.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"{path}, line {line_number} is not valid JSON ({error}). Correct it.") from None
        except RecursionError:
            raise _build_depth_error(path, line_number) from None
        start = _JSON_VALUE_START.search(text, end)
        is_sole_object = is_first and not start and isinstance(value, dict)
        if is_sole_object and not any(get_column_key(name) in known_keys for name in value):
            if _exceeds_depth(value, _MAX_JSON_DEPTH):
                raise _build_depth_error(path, line_number)
            value = _find_longest_object_list(value) or value
        for row in value if isinstance(value, list) else [value]:
            yield line_number, row
        is_first = False


def _find_longest_object_list(value: object) -> list[Any]:
    if isinstance(value, dict):
        return max(map(_find_longest_object_list, value.values()), key=len, default=[])
    return value if isinstance(value, list) and all(isinstance(row, dict) for row in value) else []


def _format_json_value(value: object, path: Path, line_number: int) -> str:
    if type(value) is float or type(value) is int:
        return str(value).removesuffix(".0")
    if isinstance(value, dict | list) and _exceeds_depth(value, _MAX_JSON_DEPTH - 1):
        raise _build_depth_error(path, line_number)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _exceeds_depth(container: dict[str, Any] | list[Any], max_depth: int) -> bool:
    children = container.values() if isinstance(container, dict) else container
    nested = (child for child in children if isinstance(child, (dict, list)))
    return max_depth == 0 or any(_exceeds_depth(child, max_depth - 1) for child in nested)


def _build_depth_error(path: Path, line_number: int) -> InputError:
    return InputError(
        f"{path}, line {line_number} is nested too deeply: more than {_MAX_JSON_DEPTH} levels. "
        "Give a flat object for each clip."
    )
