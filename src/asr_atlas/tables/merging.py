"""Joining the chunks or timed segments of one recording into one clip."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from asr_atlas.tables.ids import compute_stems
from asr_atlas.tables.table import Table
from asr_atlas.tables.transcript_files import TranscriptFile
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

_CHUNK_INDEX_NAMES = ("chunk_index", "chunk_idx", "chunk_number", "chunk_num", "chunk_id", "chunk")
_PARENT_NAMES = ("parent_id", "parent", "source_id", "original_id", "recording", "recording_id")
# Segments that overlap by less than this fraction of the shorter one still have a definite order.
_MAX_OVERLAP_FRACTION = 0.5


def merge_chunks(
    file: TranscriptFile, reference_column: str | None = None, reference_ids: Iterable[str] = ()
) -> TranscriptFile:
    """Return `file` with one row for each parent clip if its rows are chunks, and otherwise unchanged.

    Rows are chunks if they have a parent and an index, and either each parent's rows share one text in
    `reference_column` or all parents are among `reference_ids`.
    """
    index_column = file.find_column(*_CHUNK_INDEX_NAMES)
    parent_column = file.find_column(*_PARENT_NAMES, *file.id_columns)
    if index_column is None or parent_column is None:
        return file
    row_ids = file[file.id_columns[0]] if file.id_columns else map(str, file.table.line_numbers)
    parents = [parent or row_id for parent, row_id in zip(file[parent_column], row_ids, strict=True)]
    groups = _group_rows(file, parents)
    share_references = (
        reference_column is not None
        and len(groups) < len(file)
        and all(len({file[reference_column][row] for row in rows} - {""}) <= 1 for rows in groups)
    )
    if not share_references and not set(compute_stems(parents)) <= set(compute_stems(reference_ids)):
        return file
    groups = [_sort_chunks(file, index_column, rows) if len(rows) > 1 else rows for rows in groups]
    logger.info("%s: joined the chunks of each %r in %r order.", file, parent_column, index_column)
    return replace(file, table=_merge_rows(file, groups, parents, reference_column))


def merge_segments(files: Sequence[TranscriptFile]) -> list[TranscriptFile]:
    """Return each of `files` with one row for each recording, which joins its segments in time order."""
    recordings = {file: file.list_recordings() for file in files}
    if unnamed_files := [file for file in files if not recordings[file]]:
        for file, names in recordings.items():
            if len(set(names)) > 1:
                raise InputError(
                    f"{file} has segments of several recordings ({format_values(sorted(set(names)))}), but "
                    f"{unnamed_files[0]} does not name any. Add a `recording` column to it."
                )
        name = next((names[0] for names in recordings.values() if names), "recording")
        recordings = {file: [name] * len(file) for file in files}
    # Systems in the columns of one file keep sharing one table.
    tables: dict[int, Table] = {}
    for file, names in recordings.items():
        if id(file.table) not in tables:
            groups = [_sort_segments(file, rows) for rows in _group_rows(file, names)]
            tables[id(file.table)] = _merge_rows(file, groups, names)
    paths = " and ".join(dict.fromkeys(map(str, files)))
    logger.warning("The segment times of %s differ, so each recording is scored as one clip.", paths)
    return [replace(file, table=tables[id(file.table)]) for file in files]


def _group_rows(file: TranscriptFile, names: Sequence[str]) -> list[list[int]]:
    groups = defaultdict(list)
    for row, key in enumerate(file.build_keys(names, ["corpus"])):
        groups[key].append(row)
    return list(groups.values())


def _sort_chunks(file: TranscriptFile, index_column: str, rows: list[int]) -> list[int]:
    rows_by_index: dict[int, int] = {}
    for row in rows:
        cell = file[index_column][row]
        digits = cell.removesuffix(".0")
        if not digits.isdecimal() or int(digits) in rows_by_index:
            raise InputError(
                f"{file.table.format_location(row)}: {index_column!r} is {cell!r}, which is repeated or "
                "not an integer. Number the chunks of each clip 0, 1, 2 and so on."
            )
        rows_by_index[int(digits)] = row
    indices = sorted(rows_by_index)
    if gaps := [index + 1 for index, next_index in pairwise(indices) if next_index != index + 1]:
        location = file.table.format_location(rows_by_index[gaps[0] - 1])
        logger.warning("%s: the next chunk, %d, is absent, so its words are deletions.", location, gaps[0])
    return [rows_by_index[index] for index in indices]


def _sort_segments(file: TranscriptFile, rows: list[int]) -> list[int]:
    starts, ends = file.parse_times("start", rows), file.parse_times("end", rows)
    spans = sorted(zip(starts or ends, ends or starts, rows, strict=True))
    for (start, end, row), (next_start, next_end, next_row) in pairwise(spans):
        overlap = min(end, next_end) - next_start
        if start == next_start or overlap > _MAX_OVERLAP_FRACTION * min(end - start, next_end - next_start):
            lines = f"lines {file.table.line_numbers[row]} and {file.table.line_numbers[next_row]}"
            raise InputError(
                f"{file}, {lines} overlap in time, and the other file has different segments, so the word "
                "order is undefined. Give both files the same segments, or separate the recordings with ",
                Option("recording_column"),
                ".",
            )
    return [row for _, _, row in spans]


def _merge_rows(
    file: TranscriptFile, groups: list[list[int]], ids: Sequence[str], shared_column: str | None = None
) -> Table:
    """Return a table with one row for each of `groups`.

    Texts are joined, except in `shared_column`. A label is kept if its non-blank cells in the group agree.
    """
    dropped_columns = {*file.id_columns, *file.time_columns.values(), file.find_role_column("duration")}
    merged = {"id": [ids[rows[0]] for rows in groups]}
    for name, cells in file.table.columns.items():
        if name in dropped_columns:
            continue
        grouped_cells = [[cells[row] for row in rows if cells[row]] for rows in groups]
        if name in file.text_columns and name != shared_column:
            merged[name] = _join_texts(file, name, groups)
        elif name == file.error_column:
            merged[name] = [errors[0] if errors else "" for errors in grouped_cells]
        elif name == file.find_role_column("text_origin"):
            origins = ([cell.lower() for cell in group] or [""] for group in grouped_cells)
            merged[name] = ["machine" if "machine" in group else group[0] for group in origins]
        else:
            merged[name] = [group[0] if len(set(group)) == 1 else "" for group in grouped_cells]
    return Table(file.table.path, merged, [file.table.line_numbers[rows[0]] for rows in groups])


def _join_texts(file: TranscriptFile, column: str, groups: list[list[int]]) -> list[str]:
    cells = file[column]
    for row, cell in enumerate(cells):
        if cell.startswith(('["', "['", "[[")):
            raise InputError(
                f"{file.table.format_location(row)}: column {column!r} holds a list, which cannot be joined "
                "with the other rows of its recording. Write one text in each row."
            )
    # One failed chunk makes its clip's prediction missing.
    errors = file[file.error_column] if file.error_column and column in file.prediction_columns else []
    failed_rows = {row for row, error in enumerate(errors) if error and not cells[row]}
    return [
        " ".join(cells[row] for row in rows if cells[row]) if failed_rows.isdisjoint(rows) else ""
        for rows in groups
    ]
