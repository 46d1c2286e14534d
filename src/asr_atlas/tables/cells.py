"""Parsers for the cells of a table: times, languages, and transcripts in a serialized form."""

import ast
import html
import json
import logging
import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from html.entities import html5
from typing import Any

from asr_atlas.tables.columns import get_column_key
from asr_atlas.tables.table import Table
from asr_atlas.text.languages import canonicalize_language, find_language, matches_language
from asr_atlas.utils.errors import InputError, Option

logger = logging.getLogger(__name__)

_CLOCK_TIME = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d*)?)")
# Besides English, a cell may give the name of a language in one of these.
_NAMING_LANGUAGES = ("eu", "ca", "gl", "es", "pt", "de", "tr", "ro")
_LANGUAGE_ALIASES = {"vasco": "eu", "euskera": "eu", "castellano": "es", "castellà": "es", "valencià": "ca"}

_STRUCTURE_START = re.compile(r"""\[\s*[\[\]{'"]|\{\s*['"]""")
_PYTHON_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_PYTHON_LIST = re.compile(rf"\[{_PYTHON_STRING}(?:, {_PYTHON_STRING})*+\]")
# The semicolon is required, because html.unescape alone also decodes "cut&copy".
_HTML_ENTITY = re.compile(r"&(?:amp;)*(#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z0-9]+;)")
# SentencePiece marks the start of a word. subword-nmt ("@@") and WordPiece ("##") mark a continuation.
_WORD_START = "\u2581"
_CONTINUATION = re.compile(r"(?<=[^\s@])@@ (?=\S)|(?<=\S) ##(?=[^\s#])")
# fairseq and wav2vec2 write "|" after each word, and ESPnet writes "<space>" between words.
_WORD_BOUNDARIES = frozenset(["|", "<space>"])
# Between braces, sclite's notation reserves "/" and a lone "@".
_RESERVED_IN_SLOT = re.compile(r"(?<!\d)/|/(?!\d)|(?<!\S)@(?!\S)")


def parse_cells[T](
    cells: Sequence[str], parse: Callable[[str], T], column: str, format_location: Callable[[int], str]
) -> list[T]:
    """Return the result of `parse` for each of `cells`. A ValueError becomes an InputError with its row."""
    values = {}
    for cell in dict.fromkeys(cells):
        try:
            values[cell] = parse(cell)
        except ValueError as error:
            location = format_location(cells.index(cell))
            raise InputError(f"{location}, column {column!r}: ", error, ". Correct it.") from error
    return [values[cell] for cell in cells]


def parse_seconds(cell: str) -> float:
    """Return the seconds in a `cell` such as "1.5", "1,5" or "0:01:02.5", or raise ValueError."""
    text = cell.strip().replace(",", ".")
    if match := _CLOCK_TIME.fullmatch(text):
        hours, minutes, seconds = match.groups("0")
        return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"{cell!r} is not a number of seconds")


def parse_language(cell: str) -> str:
    """Return the canonical tag for a `cell` with a tag, or a name in English or one of _NAMING_LANGUAGES."""
    if tag := find_language(cell):
        return tag
    return canonicalize_language(_load_language_names().get(get_column_key(cell), cell))


@cache
def _load_language_names() -> dict[str, str]:
    from babel import Locale

    names = {name: tag for language in _NAMING_LANGUAGES for tag, name in Locale(language).languages.items()}
    return {get_column_key(name): tag for name, tag in (names | _LANGUAGE_ALIASES).items()}


def parse_language_cells(
    cells: Sequence[str], requested: Sequence[str], source: object, format_location: Callable[[int], str]
) -> list[str]:
    """Return the canonical language tag of each row.

    Args:
        cells: The language column, or blank cells if there is none.
        requested: The languages that the user gave. If there is one, it fills the blank cells. If exactly
            one is a variety of a row's language, as `pt-PT` is of `pt`, it replaces that language.
        source: The dataset's name in messages.
        format_location: Returns the location of a row in messages.
    """
    requested = list(map(canonicalize_language, requested))
    tags = {}
    for cell in dict.fromkeys(cells):
        if not cell.strip() and len(requested) != 1:
            location = format_location(cells.index(cell)) if any(cells) else source
            remedy = ("Set ", Option("language", "eu"), " or another tag, or set ", Option("language_column"))
            raise InputError(f"{location} does not name its language. ", *remedy, ".")
        try:
            tag = parse_language(cell.strip() or requested[0])
        except InputError as error:
            raise InputError(f"{format_location(cells.index(cell))}: ", error) from error
        varieties = [language for language in requested if matches_language(language, tag)]
        is_requested = any(matches_language(tag, language) for language in requested)
        tags[cell] = varieties[0] if len(varieties) == 1 and not is_requested else tag
    return [tags[cell] for cell in cells]


def parse_structure(cell: str) -> Any:
    """Return the list or dict that `cell` holds as JSON or as a Python literal, or None for other text."""
    if not _STRUCTURE_START.match(cell):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            value = ast.literal_eval(cell)
        return value if isinstance(value, list | dict) else None
    return None


def parse_texts(cell: str) -> list[str]:
    """Return the texts in `cell` if it is a list of them, as JSON or as pandas saves one, else `[cell]`."""
    if cell.startswith("["):
        # The pattern excludes NumPy's ['a' 'b'], which Python would read as the one string 'ab'.
        parsers = (json.loads, ast.literal_eval) if _PYTHON_LIST.fullmatch(cell) else (json.loads,)
        for parse in parsers:
            with suppress(ValueError, SyntaxError, RecursionError):
                texts = parse(cell)
                if _is_text_list(texts):
                    return list(texts)
    return [cell]


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(text, str) for text in value)


def parse_token_lists(cells: Sequence[str]) -> list[list[str]]:
    """Return the lists in `cells` if each non-blank cell is a list of single tokens, else []."""
    token_lists = []
    for cell in cells:
        tokens = parse_structure(cell) if cell else []
        if not _is_text_list(tokens) or any(len(token.split()) > 1 for token in tokens):
            return []
        token_lists.append(tokens)
    return token_lists if any(token_lists) else []


def are_letter_labels(cells: Sequence[str]) -> bool:
    """Return whether `cells` have a token for each letter and a boundary token between words: "H I | U |"."""
    has_boundary = False
    for tokens in map(str.split, cells):
        if not all(len(token) == 1 or (token[0], token[-1]) == ("<", ">") for token in tokens):
            return False
        has_boundary = has_boundary or not _WORD_BOUNDARIES.isdisjoint(tokens)
    return has_boundary


def decode_html_entities(text: str) -> str:
    """Return `text` with characters in place of HTML entities, including those that were escaped twice."""
    return _HTML_ENTITY.sub(
        lambda match: html.unescape(f"&{match[1]}") if match[1][0] == "#" else html5.get(match[1], match[0]),
        text,
    )


def decode_texts(cells: Sequence[str], source: object) -> list[str]:
    """Return `cells` with HTML entities, letter labels and subwords decoded. Log messages name `source`."""
    # Decoding a quote inside a serialized list or object would corrupt it.
    texts = [
        decode_html_entities(text) if "&" in text and not parse_structure(text) else text for text in cells
    ]
    if texts != list(cells):
        logger.info("%s has HTML entities, so they are decoded.", source)
    if are_letter_labels(texts):
        logger.info("%s has a token for each letter, so the letters are joined into words.", source)
        letters = ([" " if token in _WORD_BOUNDARIES else token for token in text.split()] for text in texts)
        return [" ".join("".join(tokens).split()) for tokens in letters]
    if sum(_WORD_START in text for text in texts) > sum(map(bool, texts)) / 2:
        joined = list(map(_join_sentence_pieces, texts))
    else:
        joined = [_CONTINUATION.sub("", text) if "@@" in text or "##" in text else text for text in texts]
    if joined != texts:
        logger.info("%s has subword pieces, so they are joined into words.", source)
    return joined


def _join_sentence_pieces(text: str) -> str:
    if _WORD_START not in text or parse_structure(text):
        return text
    return text.replace(" ", "").replace(_WORD_START, " ").strip()


def decode_predictions(table: Table, column: str) -> list[str]:
    """Return the texts of a prediction `column`, which may hold token lists or `{"text": ...}` objects."""
    cells = table.columns[column]
    if any(parse_structure(cell) is None for cell in cells if cell):
        return cells
    if token_lists := parse_token_lists(cells):
        return decode_texts(list(map(" ".join, token_lists)), table.path)
    texts = []
    for row, cell in enumerate(cells):
        value = parse_structure(cell) or ""
        if isinstance(value, list) and len(value) == 1:
            (value,) = value
        if isinstance(value, dict):
            value = value.get("text")
        if not isinstance(value, str):
            raise InputError(
                f"{table.format_location(row)}: column {column!r} holds a list or an object, not one "
                f"prediction: {cell[:80]!r}. Write one text for each clip, or change ",
                Option("prediction_column"),
                ".",
            )
        texts.append(value.strip())
    return texts


def decode_lattices(table: Table, column: str) -> list[str]:
    """Return a reference `column` in sclite's notation if it has lattices, else [].

    A lattice is a list of slots, each a list of accepted spellings. An empty spelling makes a slot optional.
    """
    cells = table.columns[column]

    def build_error(row: int, problem: str) -> InputError:
        return InputError(
            f"{table.format_location(row)}: column {column!r} {problem}: {cells[row][:80]!r}. "
            "Write the reference as a text or as a list of whole texts."
        )

    lattices = {}
    for row, cell in enumerate(cells):
        value = parse_structure(cell) if cell.startswith(("[", "{")) else None
        if value is not None and not _is_text_list(value):
            lattices[row] = [slot if isinstance(slot, list) else [slot] for slot in value]
            if isinstance(value, dict) or not all(map(_is_text_list, lattices[row])):
                raise build_error(row, "is neither a text, a list of texts nor a lattice")
    if not lattices:
        return []
    if sum(map(_resembles_tokenized_references, lattices.values())) > len(lattices) / 2:
        raise build_error(min(lattices), "may be a lattice or tokenized references")
    references = []
    for row, cell in enumerate(cells):
        slots = lattices.get(row, [[cell]])
        spellings = (text for slot in slots if len(slot) > 1 for text in slot)
        if "{" in cell or "}" in cell or any(map(_RESERVED_IN_SLOT.search, spellings)):
            raise build_error(row, "has a brace, or a spelling with '/' or '@'")
        references.append(" ".join(map(_format_slot, filter(any, slots))))
    return references


def _resembles_tokenized_references(slots: list[list[str]]) -> bool:
    """Return whether `slots` may be tokenized references, which share words. A lattice's slots do not."""
    if any(len(slot) < 2 for slot in slots):
        return False
    return len(slots) == 1 or len(set(slots[0]) & set(slots[1]) - {""}) >= len(slots[0]) / 3


def _format_slot(spellings: list[str]) -> str:
    if len(spellings) == 1:
        return spellings[0]
    return "{ " + " / ".join(text.strip() or "@" for text in spellings) + " }"
