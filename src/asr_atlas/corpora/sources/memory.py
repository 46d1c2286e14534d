"""Datasets in memory: `datasets` objects, DataFrames, lists of dicts or clips, and dicts of columns."""

import json
import logging
import math
import os
import sys
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, override

import pyarrow as pa

from asr_atlas.audio.sources import AudioCell, AudioColumn, AudioSource, CellIterator
from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora import cells
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.options import ReadOptions, choose_split
from asr_atlas.corpora.paths import Locator, build_audio_locator
from asr_atlas.corpora.sources.base import DatasetSource, SplitSource, TableSource, validate_choice
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

_STREAM_BATCH_ROWS = 16
# A slice of a `Dataset` is memory-mapped, so its audio is not read.
_MAPPED_BATCH_ROWS = 256


class ClipSource(DatasetSource):
    """Clips that are already loaded, such as a filtered result of `load_clips`."""

    def __init__(self, name: str, options: ReadOptions, clips: Sequence[Clip]) -> None:
        super().__init__(name, options)
        self._clips = clips

    @override
    def list_splits(self) -> list[str]:
        return list(dict.fromkeys(clip.split for clip in self._clips))

    @override
    def list_languages(self) -> list[str]:
        return list(dict.fromkeys(clip.language for clip in self._clips))

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        split, available = choose_split(self.list_splits(), split, self.name), self.list_languages()
        languages = set(filter(self.options.accepts_language, available))
        validate_choice(self.name, "language", [] if languages else self.options.languages, available)
        return [clip for clip in self._clips if clip.split == split and clip.language in languages]


class _ObjectSource(TableSource):
    """The table `dataset`. `defaults` and `locate` are those of `Rows`."""

    def __init__(
        self, name: str, options: ReadOptions, dataset: Any, defaults: Mapping[str, str], locate: Locator
    ) -> None:
        super().__init__(name, options, self.read_rows)
        self._dataset, self._defaults, self._locate = dataset, defaults, locate

    @abstractmethod
    def read_rows(self) -> Rows:
        """Return the table's rows. Their audio is read on demand."""

    def _should_seek(self, current_row: int, row: int) -> bool:
        """Return True if the table has random access, which `AudioColumn` then uses for every row."""
        return True

    def _build_rows(
        self, values: dict[str, list[Any]], has_path: list[bool], read_from: Callable[[int], CellIterator]
    ) -> Rows:
        """Return rows of the columns `values`, audio first. `read_from` reads the audio that has no path."""
        audio_column = next(iter(values))
        columns, column_types = cells.format_columns(values)
        # An object has no cheap cache key, so a random one makes a rerun compare the audio's content.
        audio = AudioColumn(self.name, uuid.uuid4().hex, read_from, self._should_seek)

        def format_location(row: int) -> str:
            return str(AudioCell(audio, row))

        def get_audio_sources(rows: Sequence[int]) -> list[AudioSource]:
            path_rows = [row for row in rows if has_path[row]]
            files = iter(self._locate(columns[audio_column], path_rows, format_location))
            return [next(files) if has_path[row] else AudioCell(audio, row) for row in rows]

        return Rows(
            source=self.name,
            format_location=format_location,
            columns=columns,
            get_audio_sources=get_audio_sources,
            defaults=self._defaults,
            locate=self._locate,
            field_columns={"audio": audio_column},
            column_types=column_types,
        )


class ArrowSource(_ObjectSource):
    """A `Dataset` or an `IterableDataset`. Reading it as Arrow needs no torchcodec."""

    @cached_property
    def _is_stream(self) -> bool:
        from datasets import Dataset

        return not isinstance(self._dataset, Dataset)

    @override
    def _should_seek(self, current_row: int, row: int) -> bool:
        return not self._is_stream

    @override
    def read_rows(self) -> Rows:
        name, dataset = self.name, self._dataset
        if not self._is_stream and dataset.format["type"] == "custom":
            logger.warning("%s: the function of `set_transform` is not applied. Apply it with `map`.", name)
        values: dict[str, list[Any]] = {}
        for table in self._iterate_tables(0, _STREAM_BATCH_ROWS if self._is_stream else _MAPPED_BATCH_ROWS):
            schema = dataset.features.arrow_schema if dataset.features else table.schema
            audio_column = cells.find_arrow_audio_column(schema, self.options, name)
            for column, column_values in _read_values(table, schema, audio_column).items():
                values.setdefault(column, []).extend(column_values)
        if not values:
            raise InputError(f"{name} has no clips.")

        def read_cell(table: Any, row: int) -> Path | bytes | None:
            # A stream is read once for its text and again for its audio, so the two rows must match.
            if self._is_stream:
                actual = _read_values(table, schema, audio_column)
                expected = {column: values[column][row : row + 1] for column in actual}
                if cells.format_columns(actual).texts != cells.format_columns(expected).texts:
                    raise AudioError("the stream gave its rows in another order; shuffle it with a seed")
            (read_audio,) = cells.iterate_audio_readers(table, audio_column, self._locate, name)
            return read_audio()

        def read_from(row: int) -> CellIterator:
            start = 0 if self._is_stream else row
            for index, table in enumerate(self._iterate_tables(start, 1), start):
                yield index, partial(read_cell, table, index)

        has_paths = cells.is_path_column(schema.field(audio_column).type)
        return self._build_rows(values, [has_paths] * len(values[audio_column]), read_from)

    def _iterate_tables(self, start: int, batch_rows: int) -> Iterator[Any]:
        """Yield Arrow tables of `batch_rows` rows. For a stream, `start` must be 0."""
        if not self._is_stream:
            tables = self._dataset.with_format("arrow")
            yield from (tables[first : first + batch_rows] for first in range(start, len(tables), batch_rows))
        elif self._dataset.info.builder_name == "webdataset":
            # Its Arrow batches disagree about the order of their columns.
            yield from map(pa.table, self._dataset.iter(batch_rows))
        else:
            yield from self._dataset.with_format("arrow").iter(batch_rows)


class PythonSource(_ObjectSource):
    """A DataFrame, a list of dicts or a dict of columns."""

    @override
    def read_rows(self) -> Rows:
        columns = self._get_columns()
        embedded_names = [name for name in columns if any(map(_is_embedded, columns[name]))]
        audio_column = cells.select_audio_column(columns, embedded_names, self.options, self.name)
        audio_cells = columns.pop(audio_column)
        values = {audio_column: list(map(_get_path, audio_cells))}
        for name, column in columns.items():
            if name not in embedded_names:
                values[name] = list(map(_convert_value, column))

        def get_rates(row: int) -> dict[str, Any]:
            return {key: values[key][row] for key in cells.SAMPLE_RATE_KEYS if key in values}

        def read_from(row: int) -> CellIterator:
            cell, rates = audio_cells[row], get_rates(row)
            yield row, partial(cells.read_audio_cell, cell, rates, self._locate, self.name)

        has_path = list(map(_is_path, audio_cells))
        for row, cell in enumerate(audio_cells):
            if isinstance(cell, Mapping) and not cell.keys() & {"path", "bytes", "array"}:
                raise InputError(
                    f"{self.name}, row {row + 1}: column {audio_column!r} has a dict with the keys "
                    f"{list(cell)}. {cells.SAMPLE_RATE_REMEDY}"
                )
            if not (has_path[row] or _is_encoded(cell) or cells.find_sample_rate(cell, get_rates(row))):
                raise InputError(
                    f"{self.name}, row {row + 1}: column {audio_column!r} has a value of type "
                    f"{type(cell).__name__} with no sampling rate. {cells.SAMPLE_RATE_REMEDY}"
                )
        return self._build_rows(values, has_path, read_from)

    def _get_columns(self) -> dict[str, list[Any]]:
        name, table = self.name, self._dataset
        if _is_data_frame(table):
            # A named index, as after `set_index("id")`, counts as a column.
            levels = [level for level in table.index.names if level and level not in table.columns]
            frame = table.reset_index(levels) if levels else table
            if repeated := list(frame.columns[frame.columns.duplicated()]):
                raise InputError(f"{name} has the column {repeated[0]!r} twice.")
            table = frame.astype(object).where(frame.notna(), None).to_dict("list")
        elif is_row_list(table):
            keys = dict.fromkeys(key for row in table for key in row)
            table = {key: [row.get(key) for row in table] for key in keys}
        if not all(map(_is_column, table.values())):
            raise InputError(f"{name} is not a dict of columns or splits. Put a single clip in a list.")
        lengths = {str(key): len(column) for key, column in table.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"The columns of {name} differ in length: {lengths}.")
        if not any(lengths.values()):
            raise InputError(f"{name} has no clips.")
        return {str(key): list(column) for key, column in table.items()}


class _HashedCell(AudioCell):
    """An `AudioCell` whose cache key is the hash of its audio."""

    @override
    def get_cache_key(self) -> str:
        try:
            return compute_digest(self.fetch())
        except (AudioError, OSError):
            # The error is reported, with its clip, when the audio is read.
            return super().get_cache_key()


def use_content_cache_keys(clips: Sequence[Clip]) -> list[Clip]:
    """Return `clips` with hashes as the cache keys of in-memory audio, which otherwise are random."""
    return [
        replace(clip, audio=_HashedCell(clip.audio.column, clip.audio.row))
        if isinstance(clip.audio, AudioCell)
        else clip
        for clip in clips
    ]


def is_row_list(value: object) -> bool:
    """Return whether `value` is a non-empty list of clips or of dicts, and thus a single dataset."""
    if not isinstance(value, list | tuple) or not value or _is_split_mapping(value[0]):
        return False
    return all(isinstance(row, Clip) for row in value) or all(isinstance(row, Mapping) for row in value)


def open_object(dataset: Any, options: ReadOptions, name: str = "", split: str = "") -> DatasetSource:
    """Return the source for an in-memory `dataset`, or for a dict of them by split.

    `name` and `split` are the defaults for the rows' corpus and split.
    """
    if _is_datasets_object(dataset):
        name, split = name or dataset.info.dataset_name, split or str(dataset.split or "")
    name = name or "dataset"
    if _is_split_mapping(dataset):
        sources = {str(key): open_object(dataset[key], options, name, str(key)) for key in dataset}
        return SplitSource(name, options, sources)
    if is_row_list(dataset) and isinstance(dataset[0], Clip):
        return ClipSource(name, options, dataset)
    if not (_is_table(dataset) or isinstance(dataset, Mapping)):
        raise InputError(
            "A dataset is a name, a path, a Hub id, a `datasets` object, a DataFrame or a list of dicts, "
            f"not {type(dataset).__name__}."
        )
    source_class = ArrowSource if _is_datasets_object(dataset) else PythonSource
    defaults = {"corpus": name, "split": split}
    return source_class(name, options, dataset, defaults, build_audio_locator(options))


def _read_values(table: Any, schema: Any, audio_column: str) -> dict[str, list[Any]]:
    columns = cells.read_arrow_values(table, schema, audio_column)
    if "__key__" not in columns:
        return columns
    # A WebDataset identifies a clip by its key, and stores its labels in one JSON file.
    if "json" in columns:
        labels = [json.loads(cells.format_cell(label) or "{}") for label in columns.pop("json")]
        for field in schema.field("json").type:
            columns[field.name] = [label.get(field.name) for label in labels]
    columns.setdefault("id", columns.pop("__key__"))
    columns.pop("__url__", None)
    return columns


def _is_column(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _is_datasets_object(value: object) -> bool:
    return hasattr(value, "with_format") and not isinstance(value, Mapping)


def _is_data_frame(value: object) -> bool:
    # pandas is slow to import, and no DataFrame exists unless it is imported already.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _is_table(value: object) -> bool:
    return _is_datasets_object(value) or _is_data_frame(value) or is_row_list(value)


def _is_split_mapping(value: object) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(map(_is_table, value.values()))


def _is_encoded(cell: object) -> bool:
    """Return whether `cell` is an audio file's content or a torchcodec decoder. Both state their rate."""
    content = cell.get("bytes") if isinstance(cell, Mapping) else cell
    return isinstance(content, bytes) or hasattr(content, "get_all_samples")


def _is_embedded(cell: object) -> bool:
    return _is_encoded(cell) or (isinstance(cell, Mapping) and cell.get("array") is not None)


def _is_path(cell: object) -> bool:
    return cell is None or (isinstance(cell, str | os.PathLike | Mapping) and not _is_embedded(cell))


def _get_path(cell: object) -> str:
    path = cell.get("path") if isinstance(cell, Mapping) else cell
    return os.fspath(path) if isinstance(path, str | os.PathLike) else ""


def _convert_value(value: Any) -> Any:
    """Return a NumPy or torch `value` as a built-in type, and NaN as None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and math.isnan(value) else value
