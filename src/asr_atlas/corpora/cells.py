"""Converting typed cells, from Arrow or Python, to the text and the audio files of clips."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa

from asr_atlas.audio.encoding import encode_array
from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora.clip import ColumnType
from asr_atlas.corpora.fields import find_field_column
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.paths import Locator
from asr_atlas.utils.errors import InputError

# The key in an audio cell, or else the column, that states the rate of decoded samples.
SAMPLE_RATE_KEYS = ("sampling_rate", "sample_rate")
SAMPLE_RATE_REMEDY = (
    'Give a path, the bytes of a file or {"array": ..., "sampling_rate": ...}, or add a sampling_rate column.'
)

_BINARY_TYPES = (pa.binary(), pa.large_binary())
_COLUMN_TYPES: dict[ColumnType, set[type]] = {
    "str": {str},
    "bool": {bool},
    "int": {int},
    "float": {int, float},
    "json": {list, tuple, dict},
    "date": {date},
    "datetime": {datetime},
}


class TextColumns(NamedTuple):
    """The cells of each column as text, and the type that restores their values."""

    texts: dict[str, list[str]]
    types: dict[str, ColumnType]


def format_cell(value: Any) -> str:
    """Return `value` as text: "" for None, and JSON for a list or a dict."""
    if type(value) in _COLUMN_TYPES["json"]:
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def format_columns(columns: Mapping[str, list[Any]]) -> TextColumns:
    """Return `columns` as text. A column of mixed or unsupported types gets the type "str"."""
    texts: dict[str, list[str]] = {}
    column_types: dict[str, ColumnType] = {}
    for name, values in columns.items():
        types = set(map(type, values))
        texts[name] = values if types == {str} else list(map(format_cell, values))
        # A pandas Timestamp is a datetime.
        types = {datetime if issubclass(kind, datetime) else kind for kind in types - {NoneType}}
        column_types[name] = next((key for key, members in _COLUMN_TYPES.items() if types <= members), "str")
    return TextColumns(texts, column_types)


def select_audio_column(
    names: Collection[str], embedded_names: Sequence[str], options: ReadOptions, source: object
) -> str:
    """Return the chosen audio column, or else the only one with embedded audio, or else a recognized name."""
    if len(embedded_names) == 1 and "audio" not in options.columns:
        return embedded_names[0]
    return str(find_field_column(names, "audio", options, source))


def find_sample_rate(cell: object, row: Mapping[str, Any]) -> Any:
    """Return the sample rate that the audio `cell`, or else its `row`, states; None if neither does."""
    scopes = [cell, row] if isinstance(cell, Mapping) else [row]
    rates = (scope.get(key) for scope in scopes for key in SAMPLE_RATE_KEYS)
    return next((rate for rate in rates if rate is not None), None)


def read_audio_cell(cell: Any, row: Mapping[str, Any], locate: Locator, location: str) -> Path | bytes | None:
    """Return `cell` as an audio file, or None if it is empty.

    Args:
        cell: Bytes, a torchcodec decoder, an array of samples, or a dict with `bytes`, `array` or `path`.
        row: Other cells of the row, which may state the sample rate of an array.
        locate: Finds the file that `path` names.
        location: The cell's location, for messages.
    """
    content = cell
    if isinstance(cell, Mapping):
        content = cell.get("array") if cell.get("bytes") is None else cell["bytes"]
        if content is None and cell.get("path"):
            return locate([cell["path"]], [0], lambda _: location)[0].fetch()
    if content is None or isinstance(content, bytes):
        return content
    if hasattr(content, "get_all_samples"):
        try:
            samples = content.get_all_samples()
        except RuntimeError as error:
            raise AudioError(f"not readable as audio ({error})") from error
        return encode_array(samples.data, samples.sample_rate)
    return encode_array(content, find_sample_rate(cell, row))


def is_embedded(arrow_type: Any) -> bool:
    """Return whether a column of `arrow_type` contains audio: bytes, or a struct with `bytes` or `array`."""
    return _has_field(arrow_type, "bytes", "array") or arrow_type in _BINARY_TYPES


def is_path_column(arrow_type: Any) -> bool:
    """Return whether an audio column of `arrow_type` contains paths rather than files or samples."""
    is_array = pa.types.is_nested(arrow_type) or isinstance(arrow_type, pa.ExtensionType)
    return not (is_array or is_embedded(arrow_type))


def find_arrow_audio_column(schema: Any, options: ReadOptions, source: object) -> str:
    """Return the audio column of `schema`. Raise InputError if it has samples with no sample rate."""
    embedded_names = [field.name for field in schema if is_embedded(field.type)]
    name = select_audio_column(schema.names, embedded_names, options, source)
    arrow_type = schema.field(name).type
    is_encoded = is_path_column(arrow_type) or arrow_type in _BINARY_TYPES or _has_field(arrow_type, "bytes")
    has_rate = _has_field(arrow_type, *SAMPLE_RATE_KEYS) or set(SAMPLE_RATE_KEYS) & set(schema.names)
    if not (is_encoded or has_rate):
        raise InputError(f"{source}: column {name!r} has samples with no sampling rate. {SAMPLE_RATE_REMEDY}")
    return name


def read_arrow_values(table: Any, schema: Any, audio_column: str) -> dict[str, list[Any]]:
    """Return the columns of `table`, with class labels by name, and file names instead of embedded audio."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    columns: dict[str, list[Any]] = {audio_column: [None] * table.num_rows}
    for name in table.column_names:
        column, feature = table[name], features.get(name)
        if name == audio_column and not is_path_column(column.type):
            if _has_field(column.type, "path"):
                columns[name] = table.select([name]).flatten()[f"{name}.path"].to_pylist()
        elif isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            labels = dict(enumerate(feature["names"]))
            columns[name] = [labels.get(index) for index in column.to_pylist()]
        elif not is_embedded(schema.field(name).type):
            columns[name] = column.to_pylist()
    return columns


def iterate_audio_readers(
    table: Any, audio_column: str, locate: Locator, location: str
) -> Iterator[Callable[[], Path | bytes | None]]:
    """Return a function for each row of an Arrow `table` or batch, which calls `read_audio_cell`."""
    column = table[audio_column]
    rates = {name: table[name] for name in table.column_names if name in SAMPLE_RATE_KEYS}
    is_encoded = _has_field(column.type, "bytes")

    def read_cell(index: int) -> Path | bytes | None:
        cell = column[index].as_py() if is_encoded else _convert_scalar(column[index])
        return read_audio_cell(cell, {name: rates[name][index].as_py() for name in rates}, locate, location)

    return (partial(read_cell, index) for index in range(len(column)))


def _convert_scalar(scalar: Any) -> Any:
    """Like `as_py`, but samples become a NumPy array, which is far faster than a list."""
    if isinstance(scalar, pa.StructScalar) and scalar.is_valid:
        return {name: _convert_scalar(value) for name, value in scalar.items()}
    if isinstance(scalar, pa.ListScalar) and scalar.is_valid:
        return scalar.values.to_numpy(zero_copy_only=False)
    return scalar.as_py()


def _has_field(arrow_type: Any, *names: str) -> bool:
    return pa.types.is_struct(arrow_type) and any(arrow_type.get_field_index(name) >= 0 for name in names)
