"""A dataset's rows as text columns, and access to their cells and audio files by the fields of `Clip`."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from asr_atlas.audio.probing import AudioInfo, probe_audio
from asr_atlas.audio.sources import AudioSource
from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora.clip import ColumnType
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.paths import Locator
from asr_atlas.tables.cells import parse_cells
from asr_atlas.tables.columns import TEXT_NAMES, find_column, get_column_key, list_candidates, require_column
from asr_atlas.utils.errors import InputError, Option

# The fields of `Clip` that come from a column. In `tables.columns`, the role of `text` is `reference`.
FIELDS = (
    *"audio text id language speaker sex start end recording corpus domain split age duration".split(),
    *"alternatives license text_language text_origin synthetic".split(),
)
TIME_FIELDS: tuple[Literal["start", "end", "duration"], ...] = ("start", "end", "duration")
# Every built dataset has these columns.
_BUILT_COLUMNS = frozenset("id text alternatives corpus license text_language text_origin synthetic".split())
_TRANSCRIPT_PATH_NAMES = [
    f"{content}_{kind}"
    for content in ("text", "txt", "transcript", "transcription", "reference")
    for kind in ("path", "file", "filepath", "filename")
]
# A sample of a dataset's files has this many evenly spaced ones, and this many of the highest priority.
_SPACED_SAMPLE_COUNT, _PRIORITY_SAMPLE_COUNT = 12, 4
# The number of rows with a repeated file name whose audio is compared.
_CONTENT_COMPARISON_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class Rows:
    """A dataset's columns as text. The audio column holds each clip's file name, if it has one."""

    # The dataset's name and a row's location, for messages.
    source: object
    format_location: Callable[[int], str]
    columns: Mapping[str, Sequence[str]]
    # Returns the audio of the rows with the given indices. Rows that are not selected are never requested.
    get_audio_sources: Callable[[Sequence[int]], Sequence[AudioSource]]
    # Values for fields that have no column. `corpus` is required.
    defaults: Mapping[str, str]
    # Finds the transcript files that the text column names. None if that column always holds the text itself.
    locate: Locator | None = None
    # The columns that the source's format assigns to fields. They override the options.
    field_columns: Mapping[str, str] = field(default_factory=dict)
    column_types: Mapping[str, ColumnType] = field(default_factory=dict)


def find_field_column(names: Collection[str], field: str, options: ReadOptions, source: object) -> str | None:
    """Return the column among `names` that holds `field` (one of `FIELDS`, or "channel"), or None.

    Raises InputError, naming `source`, if a chosen or required column is absent, or the text is ambiguous.
    """
    option = Option(f"{field}_column")
    if field in options.columns:
        return require_column(names, [options.columns[field]], source=source, option=option)
    # In a built dataset, `reference` or `begin_time` is an extra column of the source manifest.
    if field in ("text", *TIME_FIELDS) and _BUILT_COLUMNS.issubset(names):
        return find_column(names, [field])
    candidates = _list_text_candidates(names) if field == "text" else list_candidates(names, field)
    if field not in ("audio", "text"):
        return find_column(names, candidates)
    column = require_column(names, candidates, source=source, option=option)
    if get_column_key(column) == "target" and (other := find_column(names, TEXT_NAMES)):
        problem = f"{source} has the columns {column!r} and {other!r}, and {column!r} may be the reference"
        raise InputError(f"{problem}, a translation or a class label. Name the references with ", option, ".")
    return column


def has_text_column(names: Collection[str], options: ReadOptions) -> bool:
    """Return whether `options` names a text column, or one of `names` is recognized as one."""
    return "text" in options.columns or find_column(names, _list_text_candidates(names)) is not None


def _list_text_candidates(names: Collection[str]) -> list[str]:
    return [*list_candidates(names, "reference"), *_TRANSCRIPT_PATH_NAMES]


class RowFields:
    """The cells of `rows` by field, whatever their columns are called.

    Only the rows with the given `indices` (default: all) are selected. Methods number those rows from 0.
    """

    def __init__(self, rows: Rows, options: ReadOptions, indices: Sequence[int] | None = None) -> None:
        options = replace(options, columns={**options.columns, **rows.field_columns})
        self.rows, self.source, self.options = rows, rows.source, options
        # The column of each field, or None.
        self.names = {name: find_field_column(rows.columns, name, options, rows.source) for name in FIELDS}
        self.extra_names = [name for name in rows.columns if name not in self.names.values()]
        self.indices = indices or range(len(next(iter(rows.columns.values()))))
        # Whether `write_dataset` wrote the rows, so that they were validated and need no inference.
        self.is_built = _BUILT_COLUMNS.issubset(rows.columns)

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def files(self) -> "AudioFiles":
        """The audio of the selected rows."""
        return AudioFiles(self.rows.get_audio_sources(self.indices), self.get_cells("audio"))

    def format_location(self, row: int) -> str:
        """Return the file and line of `row`."""
        return self.rows.format_location(self.indices[row])

    def get_column(self, name: str) -> Sequence[str]:
        """Return the selected cells of the column `name`, as written."""
        cells = self.rows.columns[name]
        return cells if len(cells) == len(self) else [cells[index] for index in self.indices]

    def get_cells(self, field: str) -> Sequence[str]:
        """Return the selected cells of `field`, stripped, with the dataset's default for blank ones."""
        default, name = self.rows.defaults.get(field, ""), self.names[field]
        if name is None:
            return [default] * len(self)
        cells = self.get_column(name)
        # Equal cells become one string, which all their clips share.
        stripped = {cell: cell.strip() or default for cell in set(cells)}
        return [stripped[cell] for cell in cells]

    def parse_field[T](self, field: str, parse: Callable[[str], T]) -> list[T]:
        """Return `parse` of each cell of `field`. A ValueError becomes an InputError that names the row."""
        return parse_cells(self.get_cells(field), parse, str(self.names[field]), self.format_location)


class AudioFiles:
    """The audio `sources` and file `names` of some rows. A file's index is that of its first row."""

    def __init__(self, sources: Sequence[AudioSource], names: Sequence[str]) -> None:
        self.sources, self._names = sources, names
        self._headers: dict[int, AudioInfo | None] = {}

    @cached_property
    def file_by_row(self) -> Sequence[int]:
        """For each row, the index of the first row that has the same audio file."""
        rows = range(len(self._names))
        if len(set(self._names)) == len(rows):
            return rows
        first_rows: dict[str, int] = {}
        by_name = [first_rows.setdefault(name, row) if name else row for row, name in enumerate(self._names)]
        # Embedded audio with equal names may be one file or different clips, so a few contents are compared.
        repeats = _space_evenly([row for row in rows if by_name[row] != row], _CONTENT_COMPARISON_COUNT)
        try:
            pairs = ((self.sources[by_name[row]], self.sources[row]) for row in repeats)
            is_same_file = all(first == second or first.fetch() == second.fetch() for first, second in pairs)
        except (AudioError, OSError):
            return rows
        return by_name if is_same_file else rows

    @cached_property
    def rows_by_file(self) -> dict[int, list[int]]:
        """For each file, the indices of its rows."""
        groups: dict[int, list[int]] = {}
        for row, file in enumerate(self.file_by_row):
            groups.setdefault(file, []).append(row)
        return groups

    def probe(self, files: Iterable[int]) -> dict[int, AudioInfo]:
        """Return the headers of `files`. Unreadable files are omitted: their clips fail when decoded."""
        # Embedded audio is cheapest to read in row order.
        files = sorted(files)
        for file in files:
            try:
                if file not in self._headers:
                    self._headers[file] = probe_audio(self.sources[file].fetch())
            except (AudioError, OSError):
                self._headers[file] = None
        return {file: header for file in files if (header := self._headers[file])}

    def probe_sample(self, files: Sequence[int], priority: Callable[[int], float]) -> dict[int, AudioInfo]:
        """Return the headers of evenly spaced `files`, and of the few with the highest `priority`."""
        prioritized = heapq.nlargest(_PRIORITY_SAMPLE_COUNT, files, key=priority)
        return self.probe({*_space_evenly(files, _SPACED_SAMPLE_COUNT), *prioritized})


def _space_evenly(indices: Sequence[int], max_count: int) -> Sequence[int]:
    return indices[:: math.ceil(len(indices) / max_count) or 1]
