"""Which audio channel each row of a dataset selects."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from asr_atlas.corpora.fields import AudioFiles, RowFields, find_field_column
from asr_atlas.tables.columns import find_column, get_column_key
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

# These select a channel only where one file has several values: `track` may also number an album's tracks.
_GENERIC_NAMES = ("side", "track", "leg")
# "1.0" is how pandas saves an integer column that has blanks, and "[1]" is a one-element list.
_NUMBER = re.compile(r"(?:channel|chan|ch|c)?\[?(\d{1,2})(?:\.0)?\]?")
_SIDES = (
    "a l left izquierda izquierdo esquerre esquerra esquerdo esquerda ezkerra links sol stanga".split(),
    "b r right derecha derecho dret dreta direito direita dereito dereita eskuina rechts sag dreapta".split(),
)
_NAMED_INDICES = {name: index for index, names in enumerate([*_SIDES, *"cdefgh"]) for name in names}
_MIX = re.compile(r"|mono|stereo|mix|mixed|both|all|average|nan|none|\[\d+(?:,\d+)+\]")
_MIX_REMEDY = (", or pass ", Option("channel_numbering", "none"), " to mix all channels.")


class _Label(NamedTuple):
    """A cell of the channel column. A `number` may count from 0 or 1, whereas an `index` is zero-based."""

    kind: Literal["number", "index", "mix", "other"]
    value: int = 0

    def is_out_of_range(self, channel_count: int) -> bool:
        """Return whether audio with `channel_count` channels has no such channel under either numbering."""
        return self.value > channel_count or (self.kind == "index" and self.value == channel_count)


def read_channels(fields: RowFields) -> list[int | None]:
    """Return each row's zero-based channel, or None for the mix of all channels.

    The channel column is only a label if the audio is mono or its values are not channels ("phone", "BBC").
    Raises InputError if the values denote channels but do not determine which.
    """
    try:
        channels = _read_channel_column(fields)
    except InputError:
        # `write_dataset` accepted this column, so it is a label, and there is no manifest left to correct.
        if not fields.is_built:
            raise
        channels = None
    return channels or [None] * len(fields)


def _read_channel_column(fields: RowFields) -> list[int | None] | None:
    """Return each row's channel, or None if there is no channel column or it is only a label."""
    options, columns, files = fields.options, fields.rows.columns, fields.files
    specific_column = find_field_column(columns, "channel", options, fields.source)
    column = specific_column or find_column(columns, _GENERIC_NAMES)
    if column is None or options.channel_numbering == "none":
        return None
    cells = fields.get_column(column)
    # Rows of other splits and languages also show how the column is numbered.
    labels = {cell: _parse_label(cell) for cell in dict.fromkeys(columns[column])}
    multi_label_files = {
        file
        for file, rows in files.rows_by_file.items()
        if len(rows) > 1 and len({cells[row] for row in rows} - {""}) > 1
    }
    kinds = Counter(labels[cell].kind for cell in cells)
    is_mostly_channels = kinds["number"] + kinds["index"] > kinds["other"]
    is_explicit = "channel" in options.columns or options.channel_numbering is not None
    if specific_column is None and (kinds["other"] or not multi_label_files):
        return None
    if not (is_mostly_channels or multi_label_files or is_explicit):
        return None

    channel_counts = _probe_channel_counts(files, multi_label_files)
    max_count = max(channel_counts.values(), default=1)
    is_selector = is_explicit or any(channel_counts.get(file, 1) > 1 for file in multi_label_files)
    # A station's number or initial, such as 5 or "E", is not a channel of stereo audio.
    out_of_range = {cell for cell, label in labels.items() if label.is_out_of_range(max_count)}
    if max_count == 1 or not (is_selector or (is_mostly_channels and not out_of_range)):
        return None
    invalid = [cell for cell in dict.fromkeys(cells) if cell in out_of_range or labels[cell].kind == "other"]
    if invalid:
        raise InputError(
            f"{fields.format_location(cells.index(invalid[0]))}, column {column!r}: "
            f"{format_values(invalid, 3)} is not a channel of audio that has {max_count} channels. "
            "Write 0 and 1, A and B, or left and right",
            *_MIX_REMEDY,
        )

    indices = _resolve_indices(fields, column, labels, max_count)
    rows = zip(cells, files.file_by_row, strict=True)
    return [None if channel_counts.get(file) == 1 else indices.get(cell) for cell, file in rows]


def _probe_channel_counts(files: AudioFiles, prioritized: Collection[int]) -> dict[int, int]:
    """Return the channel count by file: for a sample of `files`, or for all if the sample's counts differ."""
    headers = files.probe_sample(list(files.rows_by_file), priority=lambda file: file in prioritized)
    if len({header.channel_count for header in headers.values()}) > 1:
        headers = files.probe(files.rows_by_file)
    return {file: header.channel_count for file, header in headers.items()}


def _resolve_indices(
    fields: RowFields, column: str, labels: Mapping[str, _Label], channel_count: int
) -> dict[str, int]:
    """Return and log the zero-based channel of each cell in `labels` that denotes one."""
    numbers = {cell: label.value for cell, label in labels.items() if label.kind == "number"}
    first_number = _infer_first_number(fields, column, set(numbers.values()), channel_count)
    indices = {cell: label.value for cell, label in labels.items() if label.kind == "index"}
    indices |= {cell: number - first_number for cell, number in numbers.items()}
    if meanings := ", ".join(f"{cell!r} is channel {index}" for cell, index in indices.items()):
        logger.info("%s: in column %r, %s (counted from 0).", fields.source, column, meanings)
    return indices


def _parse_label(cell: str) -> _Label:
    key = get_column_key(cell)
    if _MIX.fullmatch(key) or cell.strip() == "-1":
        return _Label("mix")
    if number := _NUMBER.fullmatch(key):
        return _Label("number", int(number[1]))
    index = _NAMED_INDICES.get(key.removeprefix("channel").removesuffix("channel"))
    return _Label("other") if index is None else _Label("index", index)


def _infer_first_number(fields: RowFields, column: str, numbers: Collection[int], channel_count: int) -> int:
    """Return the number, 0 or 1, that `column` gives the first channel."""
    possible = [first for first in (0, 1) if all(0 <= number - first < channel_count for number in numbers)]
    if numbering := fields.options.channel_numbering:
        possible = [first for first in possible if numbering == f"from-{first}"]
    if len(possible) == 1 or not numbers:
        return possible[0]
    context = (
        f"{fields.source}: column {column!r} holds {format_values(sorted(numbers))}, and the audio has "
        f"{channel_count} channels, so "
    )
    if possible:
        remedy = ("Pass ", Option("channel_numbering", "from-0"), " or from-1", *_MIX_REMEDY)
        raise InputError(context, "the first channel may be 0 or 1. ", *remedy)
    raise InputError(context, "a value is out of range. Correct the column or its numbering", *_MIX_REMEDY)
