"""Each row's reference and its alternatives, from cells that hold text, lists of texts or file paths."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asr_atlas.corpora.fields import RowFields
from asr_atlas.corpora.hub_files import HubFile
from asr_atlas.corpora.paths import FileNotLocatedError, Locator, restore_backslashes
from asr_atlas.tables.cells import decode_texts, parse_cells, parse_texts
from asr_atlas.tables.columns import find_alternative_columns
from asr_atlas.tables.readers import read_text_as_line
from asr_atlas.utils.errors import InputError, format_values

logger = logging.getLogger(__name__)

_PLAIN_SUFFIXES = (".txt", ".text", ".lab", ".trans")
# The other files hold times or markup, which would be scored as words.
_SUFFIXES = (
    *_PLAIN_SUFFIXES,
    *".srt .vtt .stm .ctm .trn .trs .textgrid .eaf .cha .json .jsonl .xml .csv .tsv .nlp .wrd .phn".split(),
    *".doc .docx .rtf .pdf".split(),
)
_MAX_SUFFIX_LENGTH = max(map(len, _SUFFIXES))


class References(NamedTuple):
    """Each row's first reference and other references, the `columns` read, and transcript `paths` by row."""

    texts: Sequence[str]
    alternatives: Sequence[tuple[str, ...]]
    columns: list[str]
    paths: dict[int, str]


def read_references(fields: RowFields, languages: Sequence[str]) -> References:
    """Return the references of the rows of `fields`, whose `languages` help to detect files' encodings."""
    column, cells = str(fields.names["text"]), fields.get_cells("text")
    if fields.is_built:
        return References(cells, fields.parse_field("alternatives", _parse_alternatives), [column], {})
    texts = list(cells)
    alternatives: list[tuple[str, ...]] = [()] * len(cells)
    if any(cell.startswith("[") for cell in cells):
        row_references = fields.parse_field("text", _parse_references)
        texts = [references[0] for references in row_references]
        alternatives = [references[1:] for references in row_references]

    paths = {}
    if locate := fields.rows.locate:
        paths = _find_transcript_paths(fields, locate, texts)
        for row, file in zip(paths, _locate_transcripts(fields, locate, paths), strict=True):
            texts[row] = read_text_as_line(file, encoding=fields.options.encoding, language=languages[row])
    texts = decode_texts(texts, fields.source)

    others = find_alternative_columns(fields.rows.columns, column, is_chosen="text" in fields.options.columns)
    for name in others:
        stripped = [cell.strip() for cell in fields.get_column(name)]
        added = parse_cells(stripped, _parse_alternatives, name, fields.format_location)
        alternatives = [old + new for old, new in zip(alternatives, added, strict=True)]
    return References(texts, alternatives, [column, *others], paths)


def _parse_references(cell: str) -> tuple[str, ...]:
    if re.match(r"""\[\s*\[\s*["']""", cell):
        raise ValueError("the reference is a list of lists, but must be a text or a list of whole texts")
    return tuple(text.strip() for text in parse_texts(cell)) or ("",)


def _parse_alternatives(cell: str) -> tuple[str, ...]:
    texts = parse_texts(cell)
    if texts == [cell] and cell.startswith('["'):
        raise ValueError(f"{cell!r} is not a JSON list of texts")
    return tuple(filter(None, texts))


def _find_transcript_paths(fields: RowFields, locate: Locator, cells: Sequence[str]) -> dict[int, str]:
    """Return those `cells` that name files, by row. A sentence may also end in one: "open readme.txt"."""
    paths = {
        row: restore_backslashes(cell)
        for row, cell in enumerate(cells)
        if cell[-_MAX_SUFFIX_LENGTH:].lower().endswith(_SUFFIXES)
    }

    def has_directory(path: str) -> bool:
        return "/" in path or "\\" in path

    def is_local_file(path: str) -> bool:
        try:
            (file,) = locate([path], [0], str)
        except InputError:
            return False
        # A file on the Hub cannot be checked without a request.
        return not isinstance(file, HubFile)

    def is_likely_path(path: str) -> bool:
        return has_directory(path) or " " not in path or is_local_file(path)

    is_majority = 2 * len(paths) > sum(map(bool, cells))
    if is_majority and any(map(is_likely_path, paths.values())):
        return paths
    return {row: path for row, path in paths.items() if has_directory(path) and is_local_file(path)}


def _locate_transcripts(fields: RowFields, locate: Locator, paths: dict[int, str]) -> list[Path]:
    """Return a local file for each of `paths`, or raise InputError if one is missing or is not plain text."""
    column, rows = fields.names["text"], list(paths)
    for row, path in paths.items():
        if not path.lower().endswith(_PLAIN_SUFFIXES):
            raise InputError(
                f"{fields.format_location(row)}, column {column!r}: {path!r} names a file that is not plain "
                "text. Put the transcript itself in the column, or in a .txt file."
            )
    if not paths:
        return []
    try:
        sources = locate([paths.get(row, "") for row in range(len(fields))], rows, fields.format_location)
    except FileNotLocatedError as error:
        raise InputError(
            f"{fields.format_location(error.row)}, column {column!r}: transcript file not found: "
            f"{format_values(error.paths, 3)} (looked in {error.directory}). Correct the paths, or put the "
            "transcripts themselves in the column."
        ) from None
    logger.info("%s: reading %s transcript files from column %r.", fields.source, f"{len(rows):,}", column)
    return [source.download() if isinstance(source, HubFile) else Path(str(source)) for source in sources]
