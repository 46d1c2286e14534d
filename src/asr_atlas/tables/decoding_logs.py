"""Decoder outputs that put a clip's reference and prediction on separate, labelled lines."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from asr_atlas.tables.cells import parse_structure
from asr_atlas.tables.line_formats import SAMPLE_LINE_COUNT
from asr_atlas.tables.table import Table
from asr_atlas.utils.errors import InputError, Option

# Each labelled line's number, clip id, column name and text.
type _Entries = Iterator[tuple[int, str, str, str]]

_COLUMNS_BY_LABEL = {
    **dict.fromkeys(["ref", "reference", "lab", "target", "truth", "ground truth"], "reference"),
    **dict.fromkeys(["hyp", "hypothesis", "rec", "pred", "prediction", "predicted"], "prediction"),
}
_ID_LABELS = ("id", "utt")
# icefall: "utt1:\tref=['A', 'B']". Kaldi's per_utt: "utt1 ref A B".
_KEYED_LINE = re.compile(r"(?P<id>\S+?):?\s+(?P<label>(?:timestamp_)?(?:ref|hyp)|op|#csid)(?:=|\s+|$)(.*)")
# "REF: a b", as in the alignments of sclite, WeNet and jiwer, with their lines of ids and statistics.
_LABELLED_LINE = re.compile(
    rf"(?i)({'|'.join([*_COLUMNS_BY_LABEL, *_ID_LABELS])}|wer|cer|scores|eval)\s*:\s*(.*)"
)
# fairseq-generate: "T-1\ttarget", "H-1\tscore\thypothesis" and "D-1\tscore\tdetokenized hypothesis".
_FAIRSEQ_LINE = re.compile(r"(?:(T)|(?P<hypothesis>[HD]))-(\d+)(?(hypothesis)\t\S+)(?:\t(.*))?")


def parse_decoding_log(path: Path, lines: Sequence[str]) -> Table | None:
    """Return the `id`, `reference` and `prediction` columns of `lines`, or None if they are not a log.

    A clip without a prediction line gets an entry in an `error` column, which marks it as missing.
    """
    sample = list(filter(None, map(str.strip, lines[:SAMPLE_LINE_COUNT])))
    keyed = list(filter(None, map(_KEYED_LINE.fullmatch, sample)))
    # Prose may have "ref" as its second word, but not "ref=", nor "ref" and "hyp" after the same first word.
    keys = {match.group("id", "label") for match in keyed}
    has_assignment = any(f"{match['label']}=" in match[0] for match in keyed)
    has_both_sides = any(label == "ref" and (clip_id, "hyp") in keys for clip_id, label in keys)
    if (has_assignment or has_both_sides) and len(keyed) > len(sample) / 2:
        return _build_table(path, _parse_keyed_lines(path, lines))
    labels = [match[1].lower() for match in map(_LABELLED_LINE.fullmatch, sample) if match]
    if len(labels) > len(sample) / 2 and any(label in _COLUMNS_BY_LABEL for label in labels):
        has_ids = any(label in _ID_LABELS for label in labels)
        return _build_table(path, _parse_labelled_lines(path, lines, has_ids), has_ids)
    if any(match and match["hypothesis"] for match in map(_FAIRSEQ_LINE.fullmatch, sample)):
        return _build_table(path, _parse_fairseq_lines(lines))
    return None


def _match_lines(
    path: Path, lines: Sequence[str], pattern: re.Pattern[str]
) -> Iterator[tuple[int, re.Match[str]]]:
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if match := pattern.fullmatch(line):
            yield line_number, match
        elif any(map(str.isalnum, line)):
            problem = f"is labelled as neither a reference nor a prediction: {line[:80]!r}"
            raise InputError(
                f"{path}, line {line_number} {problem}. Label or remove it, or set ", Option("layout"), "."
            )


def _parse_keyed_lines(path: Path, lines: Sequence[str]) -> _Entries:
    for line_number, match in _match_lines(path, lines, _KEYED_LINE):
        clip_id, label, text = match.groups()
        if label in _COLUMNS_BY_LABEL:
            tokens = parse_structure(text)
            text = " ".join(map(str, tokens)) if isinstance(tokens, list) else _remove_gaps(text)
            yield line_number, clip_id, _COLUMNS_BY_LABEL[label], text


def _parse_labelled_lines(path: Path, lines: Sequence[str], has_ids: bool) -> _Entries:
    clip_id, first_column = "", None
    for line_number, match in _match_lines(path, lines, _LABELLED_LINE):
        label, text = match[1].lower(), match[2]
        if label in _ID_LABELS:
            clip_id = text.removeprefix("(").removesuffix(")")
        elif column := _COLUMNS_BY_LABEL.get(label):
            first_column = first_column or column
            # Without id lines, a clip starts at each line with the same side as the file's first text.
            if not has_ids and column == first_column:
                clip_id = str(line_number)
            yield line_number, clip_id, column, _remove_gaps(text)


def _parse_fairseq_lines(lines: Sequence[str]) -> _Entries:
    """Yield each target and best hypothesis. The other lines are log messages, sources and token scores."""
    prediction_label = "D" if any(line.startswith("D-") for line in lines) else "H"
    predicted_ids = set()
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if match := _FAIRSEQ_LINE.fullmatch(line):
            is_target, label, clip_id, text = match.groups("")
            if is_target:
                yield line_number, clip_id, "reference", text
            elif label == prediction_label and clip_id not in predicted_ids:
                predicted_ids.add(clip_id)
                yield line_number, clip_id, "prediction", text


def _remove_gaps(text: str) -> str:
    """Return `text` without the asterisks that mark a gap in an alignment."""
    return " ".join(token for token in text.split() if token.strip("*"))


def _build_table(path: Path, entries: _Entries, has_ids: bool = True) -> Table:
    line_numbers: dict[str, int] = {}
    texts_by_column: dict[str, dict[str, str]] = {}
    for line_number, clip_id, column, text in entries:
        first_line_number = line_numbers.setdefault(clip_id, line_number)
        if clip_id in texts_by_column.setdefault(column, {}):
            raise InputError(
                f"{path}, line {line_number} is a second {column} for the clip on line {first_line_number}. "
                "Keep one reference and one prediction for each clip."
            )
        texts_by_column[column][clip_id] = text
    references, predictions = texts_by_column.get("reference"), texts_by_column.get("prediction")
    for clip_id, line_number in line_numbers.items():
        if references and clip_id not in references:
            raise InputError(f"{path}, line {line_number} has a prediction but no reference. Add its line.")
    columns = {"id": list(line_numbers)} if has_ids else {}
    for column, texts in texts_by_column.items():
        columns[column] = [texts.get(clip_id, "") for clip_id in line_numbers]
    if predictions and len(predictions) < len(line_numbers):
        columns["error"] = ["" if name in predictions else "no prediction line" for name in line_numbers]
    return Table(path, columns, list(line_numbers.values()))
