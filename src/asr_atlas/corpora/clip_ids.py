"""The ids and recording names of a dataset's rows. Generated ones never contain an absolute path."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from asr_atlas.corpora.fields import RowFields
from asr_atlas.corpora.group_keys import MIN_UNIQUE_NAME_LENGTH
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

_PART_OPTIONS = (Option("start_column"), " and ", Option("end_column"), ", or ", Option("channel_column"))
SELECTION_REMEDY = (". If the rows are parts of one file, name their columns with ", *_PART_OPTIONS, ".")
_ABSOLUTE_PATH = re.compile(r"[/\\~]|[A-Za-z]:[/\\]|file:")


def is_absolute_path(path: str) -> bool:
    """Return whether `path` is absolute on POSIX or Windows."""
    return _ABSOLUTE_PATH.match(path) is not None


def build_recording_name(path: str) -> str:
    """Return `path` if it is relative, or else its file name with a hash that stands for the directory."""
    if not is_absolute_path(path):
        return path
    return f"{_get_file_name(path)} {compute_digest(path.encode(errors='replace'))[:MIN_UNIQUE_NAME_LENGTH]}"


def read_recordings(fields: RowFields, starts: Sequence[float | None]) -> Sequence[str]:
    """Return each row's recording. Without that column, rows that have `starts` are named by their files."""
    if fields.names["recording"] is not None or all(start is None for start in starts):
        return fields.get_cells("recording")
    paths = fields.get_cells("audio")
    names = {path: build_recording_name(path) for path in set(paths)}
    return [names[path] for path in paths]


def read_ids(
    fields: RowFields, scopes: list[Sequence[str]], starts: Sequence[float | None], channels: list[int | None]
) -> tuple[Sequence[str], str | None]:
    """Return ids that are unique within each value of the columns `scopes`, and the column that held them.

    An id column whose values repeat across different clips identifies something else, such as the sentence,
    so ids are then generated.
    Raises InputError if the generated ids repeat too, or the user chose that column.
    """
    column = fields.names["id"] if fields.names["id"] != fields.names["audio"] else None
    blanks = [""] * len(fields)
    ids = _fill_ids(fields, fields.get_cells("id") if column else blanks, starts, channels)
    if not (repeated := _find_duplicates(scopes, ids)):
        return ids, column
    if column and "id" not in fields.options.columns:
        generated = _fill_ids(fields, blanks, starts, channels)
        # Unnamed embedded audio gets row numbers as ids, which would hide a duplicated shard.
        distinct_rows = set(zip(*map(fields.get_column, fields.rows.columns), strict=True))
        if not _find_duplicates(scopes, generated) and len(distinct_rows) == len(fields):
            logger.info("%s: column %r repeats, so ids are generated from the audio.", fields.source, column)
            return generated, None
    first, second, *_ = (row for row, key in enumerate(zip(*scopes, ids, strict=True)) if key == repeated[0])
    problem = (
        f"{fields.format_location(second)}: duplicate id {ids[first]!r}, first at "
        f"{fields.format_location(first)}. Repeated ids: {format_values([key[-1] for key in repeated])}. "
    )
    raise InputError(problem, "Give each clip a unique id, or set ", Option("id_column"), *SELECTION_REMEDY)


def _find_duplicates(scopes: Sequence[Sequence[str]], ids: Sequence[str]) -> list[tuple[str, ...]]:
    if len(set(ids)) == len(ids):
        return []
    return [key for key, count in Counter(zip(*scopes, ids, strict=True)).items() if count > 1]


def _fill_ids(
    fields: RowFields, given: Sequence[str], starts: Sequence[float | None], channels: Sequence[int | None]
) -> Sequence[str]:
    """Return `given`, with blanks replaced by the file's name (or the row number), channel and start."""
    if all(given):
        return given
    paths = fields.get_cells("audio")
    names = _build_unique_names({path for path, clip_id in zip(paths, given, strict=True) if not clip_id})
    channel_counts: Counter[str] = Counter()
    if len(set(channels)) > 1:
        channel_counts.update(path for path, _ in set(zip(paths, channels, strict=True)))
    ids = list(given)
    for row, (path, start, channel) in enumerate(zip(paths, starts, channels, strict=True)):
        if not ids[row]:
            ids[row] = names[path] or str(fields.indices[row] + 1)
            if channel is not None and channel_counts[path] > 1:
                ids[row] += f"-ch{channel}"
            if start is not None:
                ids[row] += f"@{start:.3f}"
    return ids


def _build_unique_names(paths: Collection[str]) -> dict[str, str]:
    """Return the files' stems; if those repeat, their paths, with absolute ones cut to a unique suffix."""
    names = {path: _get_stem(path) for path in paths}
    if len(set(names.values())) == len(names):
        return names
    names = {path: path.replace("\\", "/") for path in names}
    components = {path: name.split("/") for path, name in names.items() if is_absolute_path(path)}
    distinct_count = len(set(names.values()))
    for depth in range(1, max(map(len, components.values()), default=0) + 1):
        names |= {path: "/".join(parts[-depth:]) for path, parts in components.items()}
        if len(set(names.values())) == distinct_count:
            break
    return names


def _get_stem(path: str) -> str:
    name = _get_file_name(path)
    return name.rpartition(".")[0] or name


def _get_file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]
