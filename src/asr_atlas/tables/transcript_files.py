"""A file of references or predictions in any layout, as a table whose columns have roles."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from asr_atlas.tables.cells import (
    decode_html_entities,
    decode_texts,
    parse_cells,
    parse_seconds,
    parse_token_lists,
)
from asr_atlas.tables.columns import (
    COLUMN_NAMES,
    LABEL_ROLES,
    REFERENCE_NAMES,
    TEXT_NAMES,
    UNITS_PER_SECOND,
    find_alternative_columns,
    find_column,
    find_columns,
    find_role_column,
    get_column_key,
    list_candidates,
    list_time_columns,
    parse_time_column_name,
    require_column,
)
from asr_atlas.tables.decoding_logs import parse_decoding_log
from asr_atlas.tables.delimited import find_header
from asr_atlas.tables.line_formats import SAMPLE_LINE_COUNT, detect_layout, find_separator, parse_lines
from asr_atlas.tables.options import FileOptions, Layout
from asr_atlas.tables.readers import JSON_SUFFIXES, WORKBOOK_SUFFIXES, parse_table, read_table, read_text
from asr_atlas.tables.table import Table
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.paths import walk_files

logger = logging.getLogger(__name__)

LAYOUTS = {
    "table": "a table with a header",
    "kaldi": "Kaldi text (an id, then the words)",
    "trn": "sclite trn (the words, then an id in brackets)",
    "delimited": "delimited lines (an id, a separator, then the words)",
    "indexed": "indexed lines (a line with an id, then a line with the words)",
    "plain": "plain lines, paired by position",
    "document": "documents (one transcript in each file, whose name is the id)",
}
# Prose may contain "start", "end" or "stop" between commas, so those names do not identify a header.
_HEADER_NAMES = [
    name for role in ("id", "audio", "reference", "prediction", *LABEL_ROLES) for name in COLUMN_NAMES[role]
]
# A first line such as "clip_name|text", in which only the last name is known.
_HEADER_WITH_TEXT_COLUMN = re.compile(
    rf"(?i)(?:[a-z_]+[\t,;|])+(?:{'|'.join([*COLUMN_NAMES['reference'], *COLUMN_NAMES['prediction']])})\n"
)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_TIMED_SUFFIXES = (".stm", ".ctm", ".srt", ".vtt")
# The keys of names such as `whisper_transcript`, `asr_text` and `transcription_pred`.
_SYSTEM = (
    "whisper|wav2vec|w2v|parakeet|canary|asr|stt|model|system|machine|auto|pred|hyp|generated|recogni"
    "|decoded|pseudo"
)
_OUTPUT = "text|transcript|transcription|sentence|str|output|prediction|hypothesis|hyp"
_SYSTEM_COLUMN_KEY = re.compile(rf"(?:{_SYSTEM}).*(?:{_OUTPUT})|(?:{_OUTPUT})(?:{_SYSTEM})(?:icted|iction)?")


@dataclass(frozen=True, eq=False)
class TranscriptFile:
    """A file's `table`, with its columns' roles. A file without a header has the columns `id` and `text`."""

    table: Table
    layout: Layout
    options: FileOptions
    # The prediction column that the user named. If they named several, each has its own TranscriptFile.
    chosen_prediction: str | None

    def __str__(self) -> str:
        return str(self.table.path)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> list[str]:
        return self.table.columns[column]

    def find_column(self, *candidates: str | None) -> str | None:
        """Return the first of the `candidates` that the file has, as the file spells it, or None."""
        return find_column(self.table.columns, filter(None, candidates))

    def find_columns(self, *candidates: str | None) -> list[str]:
        """Return all the `candidates` that the file has, as the file spells them."""
        return find_columns(self.table.columns, filter(None, candidates))

    def find_role_column(self, role: str) -> str | None:
        """Return the column that the options or else the vocabulary assign to `role`, or None."""
        chosen = self.options.group_columns.get(role)
        return self.find_column(chosen) if chosen else find_role_column(self.table.columns, role)

    def get_role_cells(self, role: str) -> list[str]:
        """Return the cells of the column for `role`, or [] if there is none."""
        column = self.find_role_column(role)
        return self[column] if column else []

    @cached_property
    def id_columns(self) -> list[str]:
        """The columns that are named as ids or audio paths, likeliest first."""
        chosen = self.find_columns(self.options.id_column) if self.layout == "table" else []
        return chosen or self.find_columns(*COLUMN_NAMES["id"], *COLUMN_NAMES["audio"])

    @cached_property
    def error_column(self) -> str | None:
        """The column that records why a row has no prediction, if there is one."""
        return self.find_column("error")

    @cached_property
    def system_columns(self) -> list[str]:
        """The columns that are named after a system's output, such as `whisper_transcript`."""
        return [name for name in self.table.columns if _SYSTEM_COLUMN_KEY.fullmatch(get_column_key(name))]

    @cached_property
    def prediction_columns(self) -> list[str]:
        """The columns that may hold predictions, likeliest first."""
        chosen = (self.chosen_prediction, *self.options.prediction_column)
        columns = self.find_columns(*chosen, *COLUMN_NAMES["prediction"], *self.system_columns)
        return columns or self.find_columns(*TEXT_NAMES)[:1]

    @cached_property
    def text_columns(self) -> list[str]:
        """The columns that may hold references or predictions."""
        references = (self.options.reference_column, *list_candidates(self.table.columns, "reference"))
        return self.find_columns(*references, "alternatives", *self.prediction_columns)

    @cached_property
    def inline_reference_column(self) -> str | None:
        """The main reference column if the file holds both references and predictions, else None."""
        prediction_column = self.find_column(*self._list_prediction_candidates(has_references=True))
        if self.layout != "table" or prediction_column is None:
            return None
        return self.find_column(*self._list_reference_candidates(prediction_column))

    def require_reference_columns(self, prediction_column: str | None = None) -> list[str]:
        """Return the main reference column and those with alternatives, other than `prediction_column`."""
        names, candidates = self.table.columns, self._list_reference_candidates(prediction_column)
        column = require_column(names, candidates, source=self, option=Option("reference_column"))
        others = find_alternative_columns(names, column, is_chosen=self.options.reference_column is not None)
        return [column, *(name for name in others if name != prediction_column)]

    def require_prediction_column(self, *, has_references: bool) -> str:
        """Return the prediction column. `has_references` is whether the file must also supply those."""
        candidates = self._list_prediction_candidates(has_references=has_references)
        return require_column(self.table.columns, candidates, source=self, option=Option("prediction_column"))

    def _list_reference_candidates(self, prediction_column: str | None) -> list[str]:
        names = list_candidates(self.table.columns, "reference")
        return self._list_text_candidates(self.options.reference_column, names, prediction_column)

    def _list_prediction_candidates(self, *, has_references: bool) -> list[str]:
        reference_column = self.find_column(self.options.reference_column, *REFERENCE_NAMES)
        names = list(COLUMN_NAMES["prediction"])
        # A name like `text` is the prediction only if the reference is known to be in another column or file.
        if reference_column or not has_references:
            names += TEXT_NAMES
        if len(self.system_columns) == 1:
            names += self.system_columns
        return self._list_text_candidates(self.chosen_prediction, names, reference_column)

    def _list_text_candidates(self, chosen: str | None, names: list[str], excluded: str | None) -> list[str]:
        """Return the user's `chosen` column if there is one, and otherwise `names` without `excluded`."""
        if self.layout != "table":
            return ["text"]
        if chosen is not None:
            return [chosen]
        return [name for name in names if get_column_key(name) != get_column_key(excluded or "")]

    @cached_property
    def time_columns(self) -> dict[str, str]:
        """The "start" and "end" columns, if any. Generic names like `from` count if they hold spans."""
        generic_columns = list_time_columns(self.table.columns, generic=True)
        generic: dict[str, str] = {column.field: column.name for column in generic_columns}
        has_spans = {"start", "end"} <= set(generic) and self._are_spans(generic["start"], generic["end"])
        fallbacks = generic if has_spans else {}
        columns = {role: self.find_role_column(role) or fallbacks.get(role) for role in ("start", "end")}
        return {role: name for role, name in columns.items() if name}

    def _are_spans(self, start_column: str, end_column: str) -> bool:
        spans = zip(self[start_column][:SAMPLE_LINE_COUNT], self[end_column], strict=False)
        try:
            return all(parse_seconds(start) < parse_seconds(end) for start, end in spans)
        except ValueError:
            return False

    @property
    def has_times(self) -> bool:
        """Whether the file has a start or end column that is not blank."""
        return any(any(self[name]) for name in self.time_columns.values())

    def parse_times(self, role: str, rows: Sequence[int]) -> list[float]:
        """Return the "start" or "end" of `rows` in seconds, to the millisecond, or [] if absent."""
        column = self.time_columns.get(role)
        if column is None:
            return []
        time_column = parse_time_column_name(column)
        divisor = UNITS_PER_SECOND.get(time_column.unit or "s", 1) if time_column else 1

        def parse_time(cell: str) -> float:
            # As in Kaldi, an end time of -1 is the end of the recording.
            is_open_ended = role == "end" and cell in ("-1", "-1.0")
            return float("inf") if is_open_ended else round(parse_seconds(cell or "0") / divisor, 3)

        column_cells = self[column]
        cells = [column_cells[row] for row in rows]
        return parse_cells(cells, parse_time, column, lambda index: self.table.format_location(rows[index]))

    def list_recordings(self) -> list[str]:
        """Return the recording of each timed row, or [] if no column names it."""
        id_cells = (self[name] for name in self.id_columns)
        shared_ids = next((ids for ids in id_cells if len(set(ids)) < len(ids) or len(ids) == 1), [])
        return self.get_role_cells("recording") or self.get_role_cells("audio") or shared_ids

    def build_keys(self, ids: Sequence[str], roles: Iterable[str]) -> list[tuple[str, ...]]:
        """Return each row's entry in `ids`, followed by its cells for those of `roles` that the file has."""
        return list(zip(ids, *filter(None, map(self.get_role_cells, roles)), strict=True))

    def validate_unique_ids(self, ids: Sequence[str], roles: Iterable[str]) -> None:
        """Raise InputError if two rows agree in `ids` and in the columns for `roles`."""
        keys = self.build_keys(ids, roles) if len(set(ids)) < len(ids) else []
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            lines = [self.table.line_numbers[row] for row, key in enumerate(keys) if key == repeated[0]]
            raise InputError(
                f"{self} repeats {len(repeated):,} of its ids: {format_values([key[0] for key in repeated])}"
                f". The first is on lines {format_values(lines)}. Keep one row for each clip, or set ",
                Option("id_column"),
                ".",
            )


def read_transcript_file(path: Path, options: FileOptions) -> TranscriptFile:
    """Read the file or directory at `path` in `options.layout`, or else in the detected layout."""
    chosen_prediction = options.prediction_column[0] if len(options.prediction_column) == 1 else None
    return _decode_columns(TranscriptFile(*_read_layout(path, options), options, chosen_prediction))


def read_file_text(path: Path, options: FileOptions) -> str:
    """Return the text of the file at `path`, decoded according to `options`."""
    return read_text(path, encoding=options.encoding, language=options.language)


def reparse_as_kaldi(file: TranscriptFile) -> TranscriptFile:
    """Return a `file` of plain lines with the first token of each line as its id."""
    logger.info("The lines of %s start with ids, so it is %s.", file, LAYOUTS["kaldi"])
    table = parse_lines(file.table.path, file["text"], "kaldi")
    return _decode_columns(replace(file, table=table, layout="kaldi"))


def _read_layout(path: Path, options: FileOptions) -> tuple[Table, Layout]:
    layout, suffix = options.layout, path.suffix.lower()
    chosen = (options.id_column, options.reference_column, *options.prediction_column)
    known_columns = [*_HEADER_NAMES, *filter(None, chosen)]
    if path.is_dir():
        return _read_documents(path, options), "document"
    if layout == "document" or suffix == ".nlp":
        return Table(path, {"text": [_parse_document(path, read_file_text(path, options))]}, [1]), "document"
    if layout is None and suffix in _TIMED_SUFFIXES:
        raise InputError(
            f"{path} holds timed segments, whose times would be scored as words. Convert it to a line for "
            f"each clip: {LAYOUTS['kaldi']} or {LAYOUTS['trn']}."
        )
    if suffix in WORKBOOK_SUFFIXES:
        return read_table(path, known_columns=known_columns), "table"
    text = read_file_text(path, options)
    if not text or text.isspace():
        return parse_lines(path, [], "plain"), "plain"
    if layout == "table" or (layout is None and _is_table(suffix, text, known_columns)):
        return parse_table(path, text, known_columns), "table"
    lines = text.removesuffix("\n").split("\n")
    if layout is None:
        if (table := parse_decoding_log(path, lines)) is not None:
            logger.info("Reading %s as lines that are labelled as references and predictions.", path)
            return table, "table"
        # The semicolon of an entity is not a separator.
        layout = detect_layout(path, list(map(decode_html_entities, lines[:SAMPLE_LINE_COUNT])))
        logger.info("Reading %s as %s.", path, LAYOUTS[layout])
    return parse_lines(path, lines, layout), layout


def _is_table(suffix: str, text: str, known_columns: list[str]) -> bool:
    if suffix in JSON_SUFFIXES or _JSON_START.match(text):
        return True
    known_count = find_header(text, set(map(get_column_key, known_columns))).score.known_count
    if suffix == ".csv":
        # LJSpeech's metadata.csv has no header.
        return known_count > 0 or find_separator(list(filter(str.strip, text[: 1 << 14].split("\n")))) != "|"
    # A line of prose may be the one word "text", so other files need two known names.
    return bool(_HEADER_WITH_TEXT_COLUMN.match(text)) or known_count >= (1 if suffix == ".tsv" else 2)


def _read_documents(directory: Path, options: FileOptions) -> Table:
    """Read a `directory` of .txt or .nlp files with one transcript each, or of LibriSpeech's .trans.txt."""
    paths = sorted(Path(name) for name in walk_files(directory) if name.lower().endswith((".txt", ".nlp")))
    if not paths:
        raise InputError(
            f"{directory} holds neither runs nor .txt files. Give a transcript file or a run directory."
        )
    ids, texts = [], []
    for path in paths:
        text = read_file_text(path, options)
        lines = text.split("\n")
        if path.name.endswith(".trans.txt") and any(lines) and detect_layout(path, lines) == "kaldi":
            chapter = parse_lines(path, lines, "kaldi").columns
            ids += chapter["id"]
            texts += chapter["text"]
        else:
            ids.append(path.relative_to(directory.absolute()).with_suffix("").as_posix())
            texts.append(_parse_document(path, text))
    return Table(directory, {"id": ids, "text": texts}, list(range(1, len(ids) + 1)))


def _parse_document(path: Path, text: str) -> str:
    if path.suffix.lower() == ".nlp":
        # Rev's format, of the Earnings corpora, has a header and then a token with its fields on each line.
        return " ".join(line.partition("|")[0] for line in text.splitlines()[1:])
    return " ".join(text.split())


def _decode_columns(file: TranscriptFile) -> TranscriptFile:
    """Return `file` with its texts decoded. If both sides are token lists, the references become texts."""
    columns = file.table.columns | {name: decode_texts(file[name], file) for name in file.text_columns}
    if reference_column := file.inline_reference_column:
        references = parse_token_lists(columns[reference_column])
        predictions = parse_token_lists(columns[file.require_prediction_column(has_references=True)])
        if references and any(len(tokens) > 1 for tokens in predictions):
            columns[reference_column] = decode_texts(list(map(" ".join, references)), file)
    return replace(file, table=replace(file.table, columns=columns))
