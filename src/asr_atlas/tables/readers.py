"""The entry points for reading users' text files and tables."""

from collections.abc import Collection
from pathlib import Path

from asr_atlas.tables.columns import get_column_key
from asr_atlas.tables.delimited import parse_delimited
from asr_atlas.tables.json_rows import parse_json
from asr_atlas.tables.table import Table
from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.decoding import read_text_file, reject_on_memory_error
from asr_atlas.utils.errors import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_text(path: Path, *, encoding: str | None = None, language: str | None = None) -> str:
    """Return the text at `path`. Unless it is Unicode, it is in `encoding` or a code page of `language`."""
    base_language = get_base_language(language) if language else ""
    return read_text_file(path, encoding=encoding, base_language=base_language, has_option=True)


def read_text_as_line(path: Path, *, encoding: str | None = None, language: str | None = None) -> str:
    """Return the result of `read_text` with single spaces between its words."""
    return " ".join(read_text(path, encoding=encoding, language=language).split())


def read_table(
    path: Path,
    *,
    known_columns: Collection[str],
    encoding: str | None = None,
    language: str | None = None,
    time_columns: Collection[str] = (),
) -> Table:
    """Return the table in a CSV, TSV, JSON Lines, JSON or xlsx file.

    Args:
        path: The file.
        known_columns: The column names that the caller uses. The row with most of them is the header.
        encoding: As in `read_text`.
        language: As in `read_text`.
        time_columns: Further columns of a workbook to read unrounded, besides those named as times.

    Raises:
        InputError: If the file is unreadable, malformed or too large.
    """
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return parse_table(path, read_text(path, encoding=encoding, language=language), known_columns)
    from asr_atlas.tables.workbooks import read_workbook

    with reject_on_memory_error(path):
        return read_workbook(path, set(map(get_column_key, known_columns)), time_columns)


def parse_table(path: Path, text: str, known_columns: Collection[str]) -> Table:
    """Return the table in `text`, the content of `path`. `known_columns` is as in `read_table`."""
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    suffix, starts_as_json = path.suffix.lower(), text[:1000].lstrip().startswith(("{", "["))
    is_json = suffix in JSON_SUFFIXES or (starts_as_json and suffix not in (".csv", ".tsv"))
    parse = parse_json if is_json else parse_delimited
    with reject_on_memory_error(path):
        return parse(path, text, set(map(get_column_key, known_columns)))
