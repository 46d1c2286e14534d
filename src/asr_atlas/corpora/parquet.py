"""Parquet files, local or streamed. Text is read up front, and audio only when a clip is fetched."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from asr_atlas.audio.sources import AudioColumn, AudioSource, CellIterator
from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora import cells
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.hub_files import HUB_FILE_URL, HubFile
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.paths import Locator
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hashing import get_file_cache_key

_BATCH_ROWS = 16
# With a buffer, Arrow reads a large row group page by page instead of whole.
_BUFFER_BYTES = 1 << 22


class Shard(NamedTuple):
    """One Parquet file of a dataset. `name` is its absolute path or its URL."""

    name: str
    cache_key: str
    open: Callable[[], BinaryIO]


class _RowGroup(NamedTuple):
    shard: Shard
    group_index: int
    # The index of the shard's first row among the rows of all shards.
    shard_start: int


@dataclass(frozen=True, slots=True)
class _ShardCell:
    """The `AudioSource` of one row. Runs store its `str`, which `find_embedded_audio` resolves."""

    column: AudioColumn
    row: int
    group: _RowGroup

    def fetch(self) -> Path | bytes:
        try:
            return self.column.fetch(self.row)
        except pa.ArrowException as error:
            raise AudioError(f"its Parquet file is damaged ({error})") from error

    def get_cache_key(self) -> str:
        return f"{self.group.shard.cache_key}-{self.row - self.group.shard_start:x}"

    def __str__(self) -> str:
        return f"{self.group.shard.name}, row {self.row - self.group.shard_start + 1}"


class _ShardedColumn:
    """The audio column of several shards, as one sequence of rows. One file is open at a time."""

    def __init__(self, locate: Locator) -> None:
        self.name, self.has_paths = "", False
        self._locate = locate
        self._groups: list[_RowGroup] = []
        self._group_starts = [0]
        # A footer grows with the number of row groups, so the last one is not parsed again for each group.
        self._footers: dict[str, pq.FileMetaData] = {}
        self._column = AudioColumn("", "", self._read_from, self._should_seek)

    def __len__(self) -> int:
        return self._group_starts[-1]

    def add_shard(self, shard: Shard, options: ReadOptions) -> dict[str, list[Any]]:
        """Append the rows of `shard`, and return its columns without the audio."""
        try:
            with shard.open() as file:
                reader = pq.ParquetFile(file)
                schema = reader.schema_arrow
                self.name = cells.find_arrow_audio_column(schema, options, shard.name)
                self.has_paths = cells.is_path_column(schema.field(self.name).type)
                names = [field.name for field in schema if not cells.is_embedded(field.type)]
                names = [name for name in names if name != self.name]
                table = reader.read([*names, self.name if self.has_paths else f"{self.name}.path"])
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{shard.name} is not a valid Parquet file ({error}). Fetch it again."
            ) from error
        shard_start = len(self)
        for index in range(reader.num_row_groups):
            self._groups.append(_RowGroup(shard, index, shard_start))
            self._group_starts.append(len(self) + reader.metadata.row_group(index).num_rows)
        return cells.read_arrow_values(table, schema, self.name)

    def get_cell(self, row: int) -> _ShardCell:
        return _ShardCell(self._column, row, self._groups[self._find_group(row)])

    def _find_group(self, row: int) -> int:
        return bisect_right(self._group_starts, row) - 1

    def _should_seek(self, current_row: int, row: int) -> bool:
        """Return whether `row` lies past the row group of the earlier `current_row`."""
        return row >= self._group_starts[bisect_right(self._group_starts, current_row)]

    def _read_from(self, row: int) -> CellIterator:
        group = self._find_group(row)
        shard, group_index, _ = self._groups[group]
        with shard.open() as file:
            footer = self._footers.get(shard.name)
            reader = pq.ParquetFile(file, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            self._footers = {shard.name: reader.metadata}
            names = [self.name, *cells.SAMPLE_RATE_KEYS]
            batches = reader.iter_batches(_BATCH_ROWS, [group_index], names, use_threads=False)
            readers = (
                cells.iterate_audio_readers(batch, self.name, self._locate, shard.name) for batch in batches
            )
            yield from enumerate(chain.from_iterable(readers), self._group_starts[group])


def open_shard(location: Path | str, streaming: bool = False) -> Shard:
    """Return the shard at a local path or an hf:// URL. A remote one is downloaded unless `streaming`."""
    if isinstance(location, str) and location.startswith("hf://"):
        file = HubFile(location, streaming)
        open_file = file.open if streaming else open_shard(file.download()).open
        return Shard(location, file.get_cache_key(), open_file)
    path = Path(location).absolute()
    return Shard(str(path), get_file_cache_key(path), lambda: path.open("rb"))


def read_parquet_rows(
    source: object,
    shards: Sequence[Shard],
    options: ReadOptions,
    defaults: Mapping[str, str],
    locate: Locator,
) -> Rows:
    """Return the rows of `shards`. `source`, `defaults` and `locate` are those of `Rows`."""
    audio = _ShardedColumn(locate)
    values: dict[str, list[Any]] = {}
    for shard in shards:
        shard_values = audio.add_shard(shard, options)
        if values and shard_values.keys() != values.keys():
            raise InputError(f"{shard.name} and {shards[0].name} have different columns. Pass each alone.")
        for name, column in shard_values.items():
            values.setdefault(name, []).extend(column)
    columns, column_types = cells.format_columns(values)

    def format_location(row: int) -> str:
        return str(audio.get_cell(row))

    def get_audio_sources(rows: Sequence[int]) -> Sequence[AudioSource]:
        if audio.has_paths:
            return locate(columns[audio.name], rows, format_location)
        return list(map(audio.get_cell, rows))

    return Rows(
        source=source,
        format_location=format_location,
        columns=columns,
        get_audio_sources=get_audio_sources,
        defaults=defaults,
        locate=locate,
        field_columns={"audio": audio.name},
        column_types=column_types,
    )


def find_embedded_audio(location: str) -> AudioSource | None:
    """Return the audio that a stored run locates as "SHARD, row N", or None if it no longer exists."""
    match = re.fullmatch(r"(?P<shard>.+\.parquet), row (?P<row>[1-9]\d*)", location, re.DOTALL)
    if match is None or not (HUB_FILE_URL.fullmatch(match["shard"]) or Path(match["shard"]).is_file()):
        return None
    audio, row = _ShardedColumn(_reject_paths), int(match["row"]) - 1
    audio.add_shard(open_shard(match["shard"], streaming=True), ReadOptions())
    return audio.get_cell(row) if row < len(audio) else None


def _reject_paths(*_: object) -> Sequence[AudioSource]:
    """Raise AudioError. As a `Locator`, this prevents a row from naming a local file."""
    raise AudioError("the row has a path and no audio")
