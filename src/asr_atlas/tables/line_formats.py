"""Transcript files without a header: detecting and parsing Kaldi, trn, delimited, indexed and plain lines."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Literal

from asr_atlas.tables.cells import are_letter_labels
from asr_atlas.tables.table import Table
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.paths import strip_media_extension

LineLayout = Literal["kaldi", "trn", "delimited", "indexed", "plain"]
# Each clip's line number, id and text.
type _Records = Iterator[tuple[int, str, str]]

SAMPLE_LINE_COUNT = 200
_TRN_LINE = re.compile(r"(.*)\(\s*([^()\s]+)(?:\s+-?[\d.]+)?\s*\)")
# In prose a space follows a comma or a semicolon, and in a number a digit does.
_SEPARATORS = {"|": re.compile(r"\|"), ",": re.compile(r",(?![\s\d])"), ";": re.compile(r";(?!\s)")}
_QUOTED_FIELD = re.compile(r'"((?:[^"]|"")*+)"')
_ID_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[!-~]*[A-Za-z\d]|\S+_\S+|\d+(-\d+){2,}|0\d+")
# Hyphenated, slash-separated or camel-case tokens, which prose has too, but not on every line.
_COMPOUND_TOKEN = re.compile(r"[\w/\\.-]*(?:\w[-/\\.]\w|[a-z][A-Z])[\w/\\.:-]*", re.ASCII)
_KALDI_FILE_NAME = re.compile(r"text[._-].+|.+[._-]text")
# With fewer lines, any pattern among the first tokens may be a coincidence.
_MIN_PATTERN_LINES = 3
# Five distinct tokens are in sorted order, as Kaldi requires of ids, with a probability of 1/120.
_MIN_SORTED_LINES = 5
# Twenty lines of prose seldom all start with different words, and two hundred never do.
_MIN_LIKELY_ID_LINES = 20
_MIN_CERTAIN_ID_LINES = 200
PLAIN_REMEDY = ("If the lines have no ids, set ", Option("layout", "plain"), ".")


def detect_layout(path: Path, lines: Sequence[str]) -> LineLayout:
    """Return the layout of the majority of `lines`, so that parsing can report the lines that deviate."""
    lines = lines[:SAMPLE_LINE_COUNT]
    sample = [line for _, line in _iterate_content_lines(lines)]
    half = len(sample) / 2
    is_kaldi_name = path.name == "text"
    trn_ids = {match[2] for match in map(_TRN_LINE.fullmatch, sample) if match}
    if path.suffix.lower() == ".trn" or sum(map(is_id_token, trn_ids)) > half:
        return "trn"
    if sum(line.count("\t") > 1 for line in sample) > half:
        raise _build_missing_header_error(path)
    if not is_kaldi_name and are_letter_labels(sample):
        return "plain"
    if find_separator(sample):
        return "delimited"
    if sum("|" in line and is_id_token(line.rpartition("|")[2].strip()) for line in sample) > half:
        raise _build_missing_header_error(path)
    if not is_kaldi_name and _find_index_stride(lines):
        return "indexed"
    if len(trn_ids) == len(sample) >= _MIN_PATTERN_LINES and all(map(is_number_token, trn_ids)):
        return "trn"
    # A list of spoken numbers or codes is not a list of ids with empty transcripts.
    first_tokens = [line.split(maxsplit=1)[0] for line in sample]
    if is_kaldi_name or _are_tab_separated(lines) or (first_tokens != sample and _are_ids(first_tokens)):
        return "kaldi"
    return "trn" if len(trn_ids) == len(sample) > 1 else "plain"


def has_line_layout(lines: Sequence[str]) -> bool:
    """Return whether pasted `lines` have ids or letter labels. One line is too few to detect ids."""
    if are_letter_labels(lines):
        return True
    return sum(map(bool, lines)) > 1 and detect_layout(Path("The text"), lines) != "plain"


def find_separator(lines: Sequence[str]) -> str | None:
    """Return the "|", "," or ";" that follows an id on most of the non-blank `lines`, or None."""
    lines = list(filter(_has_fields, lines))
    for separator in _SEPARATORS:
        records = [line.split(separator, maxsplit=1) for line in lines if separator in line]
        ids, texts = [_unquote(field) for field, _ in records], [text for _, text in records]
        are_names = all(len(name.split()) == 1 or strip_media_extension(name) != name for name in ids)
        if len(records) <= len(lines) / 2 or not any(texts) or not are_names:
            continue
        if separator == "|" and (len(records) == len(lines) or _are_ids(ids)):
            return separator
        is_unlike_prose = any(text[:1].strip() and not text[0].isdigit() for text in texts)
        if _are_ids(ids) and (is_unlike_prose or all(map(is_id_token, ids))):
            return separator
    return None


def _find_index_stride(lines: Sequence[str]) -> int | None:
    """Return 2 if id lines and text lines alternate, 3 if a blank line also follows each pair, else None."""
    lines = "\n".join(map(str.strip, lines)).rstrip("\n").split("\n")
    for stride in (2,) if any(lines[2::3]) else (2, 3):
        ids, texts = lines[::stride], list(filter(None, lines[1::stride]))
        # If the text lines also resemble ids, the file is a list of spoken numbers or codes.
        are_codes = all(is_number_token(text) or (" " not in text and is_id_token(text)) for text in texts)
        are_tokens = len(ids) > 1 and all(len(name.split()) == 1 for name in ids)
        are_two_indices = ids in (["1", "2"], ["0", "2"])  # Too few for `_are_ids`, which accepts 0 and 1.
        if are_tokens and not are_codes and (are_two_indices or _are_ids(ids)):
            return stride
    return None


def _are_tab_separated(lines: Sequence[str]) -> bool:
    """Return whether a tab follows the id on every line that has more than an id."""
    # A file name before a tab may contain spaces. Its line keeps the tab even if the text is empty.
    if any("\t" not in line and " " in line.strip() for line in lines):
        return False
    non_blank_lines = list(filter(None, map(str.strip, lines)))
    return sum("\t" in line for line in non_blank_lines) >= len(non_blank_lines) / 2


def is_id_token(token: str) -> bool:
    """Return whether `token` has the form of an id or a media file name, such as `utt1` or `intro.wav`."""
    token = token.removesuffix(":")
    return bool(_ID_TOKEN.fullmatch(token)) or strip_media_extension(token) != token


def is_number_token(token: str) -> bool:
    """Return whether `token` is a non-negative integer that fits in 64 bits."""
    return token.isdecimal() and len(token) < 19


def _are_ids(tokens: Sequence[str]) -> bool:
    """Return whether `tokens`, one from each line of a file, are ids regardless of any other file."""
    count = len(tokens)
    if sum(map(is_id_token, set(tokens))) > count / 2:
        return True
    if len(set(tokens)) < count or count < 2:
        return False
    if all(map(is_number_token, tokens)):
        numbers = list(map(int, tokens))
        if count < _MIN_PATTERN_LINES:
            return sorted(numbers) == [0, 1]
        # Consecutive numbers that start between 2 and 99 may be spoken ones.
        is_counter = _are_consecutive(numbers) and not 1 < min(numbers) < 100
        is_sorted = count >= _MIN_SORTED_LINES and numbers == sorted(numbers)
        return is_counter or is_sorted or count >= _MIN_LIKELY_ID_LINES
    if count >= _MIN_PATTERN_LINES and all(map(_COMPOUND_TOKEN.fullmatch, tokens)):
        return True
    # The tokens may differ only in a last letter that counts up: `utta`, `uttb` ...
    prefix_length = len(os.path.commonprefix(tokens))  # noqa: RUF071 - the prefix of strings, not of paths
    suffixes = sorted(token[prefix_length:].rstrip(":.)").lower() for token in tokens)
    return suffixes == list(ascii_lowercase[:count])


def _are_consecutive(distinct_numbers: list[int]) -> bool:
    return max(distinct_numbers) - min(distinct_numbers) == len(distinct_numbers) - 1


def classify_shared_tokens(
    references: Table, other_tokens: list[str]
) -> Literal["ids", "words", "ambiguous"]:
    """Return whether the first tokens of two files of seemingly plain lines are ids, words or ambiguous.

    `other_tokens` are those of the other file. Those of `references` must be distinct and include them all.
    """
    lines = [line.split(maxsplit=1) for line in references.columns["text"] if line]
    tokens, texts = [parts[0] for parts in lines], [parts[1] for parts in lines if len(parts) > 1]
    count, other_set = len(tokens), set(other_tokens)
    # Lines of one word each are a list of words, and not ids with empty transcripts.
    if count < 2 or len(other_set) < len(other_tokens) or len(texts) < count / 2:
        return "words"
    is_reordered = other_tokens != [token for token in tokens if token in other_set]
    if all(map(is_number_token, tokens)):
        has_fixed_width = len(tokens[0]) >= 3 and len(set(map(len, tokens))) == 1
        if is_reordered or has_fixed_width or _are_consecutive(list(map(int, tokens))):
            return "ids" if is_reordered else "ambiguous"
    is_ascii = all(map(str.isascii, tokens))
    if is_ascii and count >= _MIN_CERTAIN_ID_LINES:
        return "ids"
    # A sentence capitalizes its first token. If an id precedes it, the line's second token is capitalized.
    first_capitals = sum(token[0].isupper() for token in tokens)
    second_capitals = sum(text[0].isupper() for text in texts)
    is_sentence_case = first_capitals > max(2 * second_capitals, count / 2)
    has_capitals_after_ids = first_capitals == 0 and second_capitals == count >= _MIN_PATTERN_LINES
    is_sorted = count > _MIN_SORTED_LINES and tokens == sorted(tokens)
    has_kaldi_name = references.path.suffix != ".txt" and _KALDI_FILE_NAME.fullmatch(references.path.name)
    if not is_reordered and not has_kaldi_name and (is_sentence_case or not is_ascii):
        return "words"
    has_evidence = is_reordered or has_kaldi_name or is_sorted or has_capitals_after_ids
    if count >= _MIN_LIKELY_ID_LINES:
        return "ids" if has_evidence and not is_sentence_case else "ambiguous"
    return "ambiguous" if has_evidence else "words"


def has_ambiguous_ids(table: Table) -> bool:
    """Return whether the detected ids of `table` could also be the first or last words of plain sentences."""
    if table.path.name == "text" or table.path.suffix.lower() in (".trn", ".tsv"):
        return False
    return len(table) < _MIN_PATTERN_LINES or not any(map(is_id_token, table.columns["id"]))


def parse_lines(path: Path, lines: Sequence[str], layout: LineLayout) -> Table:
    """Return the `lines` of `path` as a `text` column, with an `id` column unless `layout` is plain."""
    if layout == "plain":
        return Table(path, {"text": list(map(str.strip, lines))}, list(range(1, len(lines) + 1)))
    ids, texts, line_numbers = [], [], []
    for line_number, clip_id, text in _PARSERS[layout](path, lines):
        ids.append(clip_id.strip())
        texts.append(text.strip())
        line_numbers.append(line_number)
    return Table(path, {"id": ids, "text": texts}, line_numbers)


def _iterate_content_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is neither blank nor an sclite comment."""
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if line and not line.startswith(";;"):
            yield line_number, line


def _parse_kaldi(_: Path, lines: Sequence[str]) -> _Records:
    separator = "\t" if _are_tab_separated(lines) else None
    for line_number, line in _iterate_content_lines(lines):
        clip_id, *text = line.split(separator, maxsplit=1)
        yield line_number, clip_id, "".join(text)


def _parse_trn(path: Path, lines: Sequence[str]) -> _Records:
    for line_number, line in _iterate_content_lines(lines):
        if not (match := _TRN_LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {line_number} has no id. Each line of an sclite trn file ends with one in "
                "brackets, as in 'good morning (utt1)'. ",
                *PLAIN_REMEDY,
            )
        yield line_number, match[2], match[1]


def _parse_delimited(path: Path, lines: Sequence[str]) -> _Records:
    lines_by_number = {number: line for number, line in _iterate_content_lines(lines) if _has_fields(line)}
    separator = find_separator(list(lines_by_number.values())[:SAMPLE_LINE_COUNT]) or "|"
    ids, texts = [], []
    for line_number, line in lines_by_number.items():
        clip_id, has_separator, text = line.partition(separator)
        if not has_separator:
            problem = f"has no {separator!r} between an id and the text: {line[:80]!r}"
            raise InputError(f"{path}, line {line_number} {problem}. Add it. ", *PLAIN_REMEDY)
        ids.append(clip_id)
        texts.append(text)
    has_more_fields = sum(bool(_SEPARATORS[separator].search(text)) for text in texts) > len(texts) / 2
    if has_more_fields and not are_letter_labels(texts):
        texts = _select_text_field(path, [text.split(separator) for text in texts], separator)
    return zip(lines_by_number, map(_unquote, ids), map(_unquote, texts), strict=True)


def _has_fields(line: str) -> bool:
    """Return whether `line` has more than the separators that a spreadsheet writes for an empty row."""
    return bool(line.strip("|,; "))


def _unquote(field: str) -> str:
    match = _QUOTED_FIELD.fullmatch(field.strip())
    return match[1].replace('""', '"') if match else field.strip()


def _select_text_field(path: Path, rows: list[list[str]], separator: str) -> list[str]:
    """Return the transcripts among the fields after the id: the only multiword field, or LJSpeech's."""
    if separator == "|" and len(set(map(len, rows))) == 1:
        fields = list(zip(*rows, strict=True))
        text_fields = [cells for cells in fields if any(" " in cell.strip() for cell in cells)]
        # LJSpeech has the transcript and then its normalized form.
        if len(text_fields) == 1 or (path.name == "metadata.csv" and len(text_fields) == len(fields) == 2):
            return list(text_fields[0])
    raise _build_missing_header_error(path)


def _parse_indexed(path: Path, lines: Sequence[str]) -> _Records:
    stride = _find_index_stride(lines[:SAMPLE_LINE_COUNT]) or 2
    for index in range(0, len(lines), stride):
        clip_id, text, separator_line = [*lines[index : index + stride], "", ""][:3]
        if not (clip_id + text + separator_line).strip():
            continue
        if len(clip_id.split()) != 1 or separator_line.strip():
            raise InputError(
                f"{path}, line {index + 1}: expected an id line and then one line of text, but found "
                f"{clip_id[:80]!r} and {text[:80]!r}. Give each clip both lines. ",
                *PLAIN_REMEDY,
            )
        yield index + 1, clip_id, text


_PARSERS = {
    "kaldi": _parse_kaldi,
    "trn": _parse_trn,
    "delimited": _parse_delimited,
    "indexed": _parse_indexed,
}


def _build_missing_header_error(path: Path) -> InputError:
    return InputError(
        f"{path} has several columns but no header that names them. Add one, such as id, reference and "
        "prediction, or name the columns with ",
        Option("reference_column"),
        " and ",
        Option("prediction_column"),
        ".",
    )
