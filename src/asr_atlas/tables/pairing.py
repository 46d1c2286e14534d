"""Pairing the rows of transcript files: by id, else by recording and time, else by position."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from asr_atlas.tables.columns import get_column_key
from asr_atlas.tables.ids import ID_NORMALIZERS, SCOPE_ROLES, IdColumn, list_id_candidates
from asr_atlas.tables.line_formats import (
    PLAIN_REMEDY,
    classify_shared_tokens,
    has_ambiguous_ids,
    is_number_token,
)
from asr_atlas.tables.merging import merge_segments
from asr_atlas.tables.similarity import find_displaced_row
from asr_atlas.tables.transcript_files import TranscriptFile, reparse_as_kaldi
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

# For each reference row, the index of the other file's row for the same clip, or None if it has none.
type _Rows = list[int | None]
# A column of the references, and one of the other file.
type _ColumnPair = tuple[IdColumn, IdColumn]


@dataclass(frozen=True, eq=False)
class PairedFile:
    """A file, and its row for each clip. `rows` is None for the file that defines the clips."""

    file: TranscriptFile
    rows: _Rows | None = None

    def select_cells(self, cells: list[str]) -> list[str]:
        """Return each clip's entry in `cells`, a column of the file, with "" for a missing row."""
        return cells if self.rows is None else ["" if row is None else cells[row] for row in self.rows]


class _SegmentationError(InputError):
    """Two files identify their rows only by times, and the times differ."""


def pair_files(
    references: TranscriptFile, others: list[TranscriptFile]
) -> tuple[TranscriptFile, list[PairedFile]]:
    """Return `references`, which defines the clips, and `others` paired with it.

    Plain lines that start with shared ids become Kaldi text. If the files segment their recordings at
    different times, each recording becomes one clip.
    """
    references, *others = _resolve_line_ids(references, others)
    try:
        return references, [PairedFile(file, _Pairer(references, file).pair_rows()) for file in others]
    except _SegmentationError:
        if not all(file.has_times for file in others):
            raise
    references, *others = merge_segments([references, *others])
    return references, [PairedFile(file, _Pairer(references, file).pair_rows()) for file in others]


def _resolve_line_ids(references: TranscriptFile, others: list[TranscriptFile]) -> list[TranscriptFile]:
    """Return `references` and `others`, with plain lines parsed as Kaldi text if they start with ids."""
    if references.options.layout is not None:
        return [references, *others]
    if references.layout == "plain":
        if not any(_share_line_ids(references, file) for file in others):
            return [references, *others]
        references = reparse_as_kaldi(references)
    return [references] + [
        reparse_as_kaldi(file) if file.layout == "plain" and _share_line_ids(references, file) else file
        for file in others
    ]


def _share_line_ids(references: TranscriptFile, other: TranscriptFile) -> bool:
    """Return whether the plain lines, of one file or both, start with ids. Raise InputError if ambiguous."""
    if not references or not other:
        return False
    tokens, other_tokens = _list_first_tokens(references), _list_first_tokens(other)
    if not other_tokens or len(set(tokens)) < len(tokens) or not set(tokens).issuperset(other_tokens):
        for file in (references, other):
            if file.layout not in ("plain", "table", "document") and has_ambiguous_ids(file.table):
                raise InputError(
                    f"{file} seems to have ids, such as {file['id'][0]!r}, but the other file has none. Give "
                    "both files the ids. ",
                    *PLAIN_REMEDY,
                )
        return False
    if references.layout != other.layout:
        return True
    kind = classify_shared_tokens(references.table, other_tokens)
    as_kaldi = Option("layout", "kaldi")
    if kind == "ambiguous":
        raise InputError(
            f"The lines of {references} and {other} start with the same distinct tokens, such as "
            f"{tokens[0]!r} and {tokens[1]!r}. If these are ids, set ",
            as_kaldi,
            ". ",
            *PLAIN_REMEDY,
        )
    if kind == "words" and all(map(is_number_token, tokens)):
        logger.info("The numbers that start the lines of %s are scored. For ids, set %s.", other, as_kaldi)
    return kind == "ids"


def _list_first_tokens(file: TranscriptFile) -> list[str]:
    if file.layout == "plain":
        return [line.split(maxsplit=1)[0] for line in file["text"] if line]
    return file[file.id_columns[0]] if file.id_columns else []


class _Pairer:
    """Finds the row of `other` for each row of `references`."""

    def __init__(self, references: TranscriptFile, other: TranscriptFile) -> None:
        self._references, self._other = self._files = references, other
        self._are_timed = references.has_times and other.has_times

    def pair_rows(self) -> _Rows | None:
        """Return the other file's row for each reference row, or None if both files are the same table.

        The named id columns are tried first, then other columns that hold ids, then times, then positions.
        """
        references, other = self._files
        if other.table is references.table:
            return None
        if not other:
            return [None] * len(references)
        reference_columns = [IdColumn(references, name) for name in references.id_columns]
        other_columns = [IdColumn(other, name) for name in other.id_columns]
        named_pair = max(product(reference_columns, other_columns), key=_have_same_name, default=None)
        if named_pair and references.options.id_column:
            return self._pair_by_id(named_pair)
        # Two row counters match whether or not the rows do, so they are the last resort.
        if named_pair and not all(column.is_row_counter for column in named_pair):
            try:
                return self._pair_by_id(named_pair)
            except _SegmentationError:
                raise
            except InputError as error:
                logger.debug("Trying other id columns: %s", error)
        for first, second in self._list_fallback_pairs(has_named_pair=named_pair is not None):
            with suppress(InputError):
                rows = self._pair_by_id((first, second))
                logger.info("Paired %r of %s with %r of %s.", second.name, other, first.name, references)
                return rows
        if self._are_timed and (named_pair is None or _are_numeric(named_pair)):
            return self._pair_by_time([file.list_recordings() for file in self._files], ["start", "end"])
        # Unless the named columns are row counters, this raises the error that explains their mismatch.
        return self._pair_by_id(named_pair) if named_pair else self._pair_by_position()

    def _list_fallback_pairs(self, *, has_named_pair: bool) -> list[_ColumnPair]:
        """Return the column pairs that may hold the same ids. Numbers can match by chance, so come last."""
        text_pairs, numeric_pairs = [], []
        for pair in product(list_id_candidates(self._references), list_id_candidates(self._other)):
            resemble_ids = all(column.resembles_ids for column in pair)
            if not _are_numeric(pair):
                if resemble_ids or not has_named_pair:
                    text_pairs.append(pair)
            elif not has_named_pair and not self._are_timed:
                counter_count = sum(column.is_row_counter for column in pair)
                is_shuffled_counter = counter_count == 1 and _have_same_name(pair)
                if is_shuffled_counter or (resemble_ids and counter_count < 2):
                    numeric_pairs.append(pair)
        return text_pairs + numeric_pairs

    def _list_shared_roles(self, roles: Iterable[str]) -> list[str]:
        return [role for role in roles if all(file.find_role_column(role) for file in self._files)]

    def _pair_by_id(self, pair: _ColumnPair) -> _Rows:
        """Return the pairing by the columns in `pair`. Raise InputError for a repeated or unknown id."""
        reference_ids, other_ids = ids = [column.require_ids() for column in pair]
        # If the ids alone are unique, it does not matter how each file spells its languages.
        roles = [] if _are_unique(pair, []) else self._list_shared_roles(SCOPE_ROLES)
        are_unique = _are_unique(pair, roles)
        # The spans of one recording share its path or id.
        if self._are_timed and (not are_unique or all(column.is_audio for column in pair)):
            return self._pair_by_time(ids, ["start"] if are_unique else ["start", "end"])
        if not are_unique:
            roles += self._list_shared_roles(["channel"])
            for column in pair:
                column.file.validate_unique_ids(column.cells, roles)
        rows, unmatched_rows = self._match_keys(ids, roles)
        if unmatched_rows:
            raise InputError(
                f"{len(unmatched_rows):,} of the ids in {self._other} are not in {self._references}: "
                f"{format_values([other_ids[row] for row in unmatched_rows])}. The ids there look like "
                f"{format_values(reference_ids[:2])}. Check that the files belong together, or set ",
                Option("id_column"),
                " or ",
                Option("layout"),
                ".",
            )
        return rows

    def _pair_by_time(self, recordings: list[list[str]], time_roles: list[str]) -> _Rows:
        references, other = self._files
        if not all(recordings):
            recordings = [[""] * len(file) for file in self._files]
        rows, unmatched_rows = self._match_keys(recordings, ["channel", *time_roles])
        if unmatched_rows or not set(time_roles).intersection(references.time_columns, other.time_columns):
            raise _SegmentationError(
                f"{other.table.format_location(min(unmatched_rows, default=0))} has times that match no "
                f"single row of {references}. Give both files the same segments or ids."
            )
        return rows

    def _match_keys(self, ids: list[list[str]], roles: list[str]) -> tuple[_Rows, list[int]]:
        """Pair rows by each file's `ids` and by the `roles` that both have, trying each id normalizer.

        Return the pairing and []. If no normalizer matches every row of the other file, return [] and the
        smallest set of its rows that stayed unmatched.
        """
        column_pairs = [[_get_key_cells(file, role) for file in self._files] for role in roles]
        # For each file, the columns that extend its ids to keys.
        scopes = [[pair[file_index] for pair in column_pairs if all(pair)] for file_index in (0, 1)]
        unmatched_rows = list(range(len(self._other)))
        for ignored, normalize in ID_NORMALIZERS.items():
            reference_keys, other_keys = (
                list(zip(normalize(cells), *scope, strict=True)) if scope else normalize(cells)
                for cells, scope in zip(ids, scopes, strict=True)
            )
            rows_by_key = {key: row for row, key in enumerate(other_keys)}
            if len(rows_by_key) < len(other_keys) or len(set(reference_keys)) < len(reference_keys):
                continue
            rows = [rows_by_key.pop(key, None) for key in reference_keys]
            if not rows_by_key:
                if ignored:
                    logger.info("Paired the ids of %s and %s ignoring %s.", *self._files, ignored)
                return rows, []
            unmatched_rows = min(unmatched_rows, list(rows_by_key.values()), key=len)
        return [], unmatched_rows

    def _pair_by_position(self) -> _Rows:
        references, other = self._files
        _validate_positional_pairing(references, other)
        shorter, longer = sorted(self._files, key=len)
        # Editors leave blank lines at the end of a file.
        for row in reversed(range(len(shorter), len(longer))):
            text = " ".join(cells[row] for cells in longer.table.columns.values())
            if text.strip():
                raise InputError(
                    f"{shorter} has {len(shorter):,} transcripts and {longer} has {row + 1:,}, ending with "
                    f"{text[:80]!r}. Without ids in both they are paired by position, so each clip needs a "
                    "line in each file, even an empty one."
                )
        if references.layout == "table" or references.layout != other.layout:
            logger.warning("%s and %s do not both have ids, so were paired by position.", *self._files)
        return [row if row < len(other) else None for row in range(len(references))]


def _have_same_name(pair: _ColumnPair) -> bool:
    return len({get_column_key(column.name) for column in pair}) == 1


def _are_numeric(pair: _ColumnPair) -> bool:
    return all(all(map(str.isdecimal, column.cells)) for column in pair)


def _are_unique(pair: _ColumnPair, roles: list[str]) -> bool:
    keys = (column.file.build_keys(column.cells, roles) if roles else column.cells for column in pair)
    return all(len(set(file_keys)) == len(file_keys) for file_keys in keys)


def _get_key_cells(file: TranscriptFile, role: str) -> Sequence[str | float]:
    return file.parse_times(role, range(len(file))) if role in ("start", "end") else file.get_role_cells(role)


def _validate_positional_pairing(references: TranscriptFile, other: TranscriptFile) -> None:
    """Raise InputError if the ids, the times or the texts of the files contradict pairing by position."""
    candidates = [list_id_candidates(references), list_id_candidates(other)]
    first, second = (
        next((column for column in columns if column.resembles_ids and not column.is_row_counter), None)
        for columns in candidates
    )
    if first and second:
        raise InputError(
            f"The ids {second.name!r} in {other} ({format_values(second.cells[:2])} ...) are repeated or do "
            f"not match {first.name!r} in {references} ({format_values(first.cells[:2])} ...). Give each "
            "clip one row and the same id in both files, or remove one of these columns to pair by position."
        )
    for file, id_column, counterpart in ((references, first, other), (other, second, references)):
        if file.has_times and id_column is None and len(file) > 1:
            raise InputError(
                f"{file} has timed segments, and {counterpart} has neither their times nor their ids. Give "
                "both files ids or times, or remove the time columns to pair the rows by position."
            )
    if not any(candidates) or not other.prediction_columns:
        return
    reference_texts = references[references.require_reference_columns()[0]]
    if displaced := find_displaced_row(reference_texts, other[other.prediction_columns[0]]):
        reference_row, row = displaced
        raise InputError(
            f"{other} and {references} have no ids in common and are in different orders: line "
            f"{other.table.line_numbers[row]} of the first matches line "
            f"{references.table.line_numbers[reference_row]} of the second. Give both files the ids."
        )
