"""Which part of its audio file each row of a dataset denotes.

Column names alone do not determine this: the times may be in any unit, or may only record where an already
cut clip came from. The headers of a sample of the files decide.
"""

import logging
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from asr_atlas.audio.headers import DURATION_TOLERANCE_SECONDS
from asr_atlas.audio.probing import AudioInfo
from asr_atlas.audio.waveform import SAMPLE_RATE
from asr_atlas.corpora.fields import TIME_FIELDS, RowFields
from asr_atlas.tables.cells import parse_cells, parse_seconds
from asr_atlas.tables.columns import (
    COLUMN_NAMES,
    SAMPLES,
    TIME_UNITS,
    UNITS_PER_SECOND,
    TimeField,
    find_column,
    find_role_column,
    get_column_key,
    list_time_columns,
    parse_time_column_name,
)
from asr_atlas.utils.errors import InputError, Option

logger = logging.getLogger(__name__)

# The unit of each time column.
type _Units = Mapping[TimeField, str]
type _Bounds = tuple[float | None, float | None]
# The headers of some of the audio files, by file index.
type _Headers = Mapping[int, AudioInfo]

_SAMPLE_RATE_NAMES = ("sample_rate", "sampling_rate")
_THOUSANDS_SEPARATOR = re.compile(r"[.,'\s]")
_GROUPED_INTEGER = re.compile(rf"|0|-1|[1-9]\d{{0,2}}(?:{_THOUSANDS_SEPARATOR.pattern}\d{{3}})*")
_MISSING = re.compile(r"|nan|none|null|n/?a|<na>", re.IGNORECASE)
# Kaldi writes -1 for the end of the recording.
_OPEN_END = re.compile(r"-1(?:[.,]0*)?|inf(?:inity)?|end|eof", re.IGNORECASE)
# pandas saves a Timedelta as "0 days 00:00:01.500000", and Google's APIs write "1.500s".
_TIME = re.compile(r"(?:0 days )?(?P<number>.*?) ?(?P<unit>ms|s|sec)?", re.DOTALL)

# The error that rounding gives the times in a manifest.
_ROUNDING_SECONDS = 0.02
# A cut clip may be padded, so its length may differ from that of its span by this much.
_PADDING_SECONDS = 1.0
# Speech is 10 to 40 bytes of UTF-8 a second in any script, and the units differ by a factor of 8 or more.
_MIN_BYTES_PER_SECOND, _MAX_BYTES_PER_SECOND = 2, 100
_SPEAKING_RATE_ROW_COUNT = 500
_MIN_SPAN_SECONDS = 0.1
# The spans of a fully transcribed file extend over at least this fraction of its length.
_MIN_COVERAGE = 0.5


class Spans(NamedTuple):
    """Each row's times in seconds, and the `columns` that they replace. No end means the end of the file."""

    starts: Sequence[float | None]
    ends: Sequence[float | None]
    durations: Sequence[float | None]
    columns: Collection[str]


class _TimeValues(NamedTuple):
    """One column's numbers, with None for blanks. `unit` is None unless the name or the cells state it."""

    name: str
    values: Sequence[float | None]
    unit: str | None
    is_integral: bool


class _TrialSpan(NamedTuple):
    """The span of `row` under candidate units. `length` is None unless the columns give both of its sides."""

    row: int
    start: float
    end: float | None
    length: float | None
    file_seconds: float

    @property
    def is_inside(self) -> bool:
        """Whether the span is a non-empty part of its file."""
        end = self.file_seconds if self.end is None else self.end
        max_end = self.file_seconds + DURATION_TOLERANCE_SECONDS
        return self.start < min(end, self.file_seconds) and end <= max_end

    @property
    def is_cut(self) -> bool:
        """Whether the file is as long as the span, whose end lies past that of the file."""
        if self.end is None or self.length is None:
            return False
        error = abs(self.file_seconds - self.length)
        overrun = self.end - self.file_seconds
        return error <= DURATION_TOLERANCE_SECONDS and overrun > error + _ROUNDING_SECONDS

    @property
    def is_uncut(self) -> bool:
        """Whether the span lies inside a clearly longer file. A span may be neither cut nor uncut."""
        length = self.file_seconds if self.length is None else self.length
        return self.is_inside and abs(self.file_seconds - length) > _PADDING_SECONDS

    @property
    def is_cut_with_padding(self) -> bool:
        """Whether the span lies outside its file, which is about as long as the span."""
        length = self.file_seconds if self.length is None else self.length
        return not self.is_inside and abs(self.file_seconds - length) <= max(_PADDING_SECONDS, length / 4)


def read_spans(fields: RowFields, texts: Sequence[str], channels: Sequence[int | None]) -> Spans:
    """Return the spans of the rows of `fields`, given their references `texts` and their `channels`.

    Raises InputError if a time is invalid, one side of the spans is unknown, or their unit is ambiguous.
    """
    names = {field: name for field in TIME_FIELDS if (name := _find_time_column(fields, field))}
    if not fields.is_built and (generic := _find_generic_columns(fields, names)):
        try:
            return _read_named_spans(fields, texts, channels, names | generic)
        except InputError as error:
            logger.debug("%s are not times: %s", list(generic.values()), error)
    if names.keys() - {"duration"}:
        return _read_named_spans(fields, texts, channels, names)
    # A duration alone describes the whole file and cuts nothing.
    blanks, name = [None] * len(fields), names.get("duration", "")
    if get_column_key(name) == "duration" or "duration" in fields.options.columns:
        return Spans(blanks, blanks, _read_time_values(fields, name, "duration").values, [name])
    return Spans(blanks, blanks, blanks, ())


def _read_named_spans(
    fields: RowFields, texts: Sequence[str], channels: Sequence[int | None], names: Mapping[TimeField, str]
) -> Spans:
    columns = {field: _read_time_values(fields, name, field) for field, name in names.items()}
    # A duration that exceeds the end is that of the whole file, and does not give the span's start.
    if names.keys() == {"end", "duration"} and not _is_within(columns["duration"], columns["end"]):
        del columns["duration"]
    times = _TimeColumns(fields, texts, columns)
    units = default_units = times.candidate_units[0]
    cut_files: Collection[int] = ()
    if not fields.is_built:
        cut_files, cut_units = _find_cut_files(times)
        if cut_files:
            message = "%s: %s audio files are already cut to %s, so they are used whole."
            logger.info(message, fields.source, f"{len(cut_files):,}", times)
        uncut_files = [file for file in fields.files.rows_by_file if file not in cut_files]
        if not uncut_files:
            blanks = [None] * len(fields)
            return Spans(blanks, blanks, blanks, [names["duration"]] if "duration" in names else [])
        if len(columns) == 1:
            _validate_single_column(times, uncut_files, channels)
        units = cut_units or _infer_units(times, uncut_files)
    if units != default_units:
        logger.info("%s: %s are read as %s.", fields.source, times, _get_first_unit(units))
    return times.build_spans(units, cut_files, names.values())


def _get_first_unit(units: _Units) -> str:
    """Return the unit of the first time column, which messages use as the name of `units`."""
    return next(iter(units.values()))


def _find_time_column(fields: RowFields, field: TimeField) -> str | None:
    """Return the column of `field`. An uncommon name must hold times, since `begin_time` may hold dates."""
    name = fields.names[field]
    if name is None or field in fields.options.columns or find_column([name], COLUMN_NAMES[field]):
        return name
    return name if any(map(_is_time, fields.get_column(name))) else None


def _find_generic_columns(fields: RowFields, names: Mapping[TimeField, str]) -> dict[TimeField, str]:
    """Return the columns with names such as `from`, `to` and `length` that would complete the span."""
    columns = list_time_columns(fields.extra_names, generic=True)
    candidates = {column.field: column.name for column in reversed(columns)}
    missing: list[TimeField] = []
    if "start" not in names:
        missing = ["start"] if "end" in names else ["start", "end"]
    elif len(names) == 1:
        missing = ["end" if "end" in candidates else "duration"]
    return {field: candidates[field] for field in missing} if candidates.keys() >= set(missing) else {}


def _parse_time(cell: str, *, allow_open_end: bool = False) -> float | None:
    """Return the number in `cell`. It is in seconds if the cell states a unit or is a clock time."""
    cell = cell.strip()
    if cell.replace(".", "", 1).isdecimal():
        return float(cell)
    if _MISSING.fullmatch(cell) or (allow_open_end and _OPEN_END.fullmatch(cell)):
        return None
    match = _TIME.fullmatch(cell)
    number, unit = match.groups(default="s") if match else (cell, "s")
    try:
        return parse_seconds(number) / UNITS_PER_SECOND.get(unit, 1)
    except ValueError:
        raise ValueError(f"{cell!r} is not a time such as 1.5 or 0:01:02.5") from None


def _is_time(cell: str) -> bool:
    try:
        return _parse_time(cell) is not None
    except ValueError:
        return False


def _read_time_values(fields: RowFields, name: str, field: TimeField) -> _TimeValues:
    """Return the times in the column `name`, which holds `field`. Raises InputError for any other cell."""
    cells, column = fields.get_column(name), parse_time_column_name(name)
    named_unit = column.unit if column else None
    # "1,500" is a decimal in seconds, but has a thousands separator in the smaller units.
    unit = named_unit or (fields.options.time_unit if field != "duration" else None)
    if unit not in (None, "s") and all(map(_GROUPED_INTEGER.fullmatch, cells)):
        cells = [_THOUSANDS_SEPARATOR.sub("", cell) for cell in cells]
    parse = partial(_parse_time, allow_open_end=field != "start")
    values = parse_cells(cells, parse, name, fields.format_location)
    is_integral = all(value is None or value.is_integer() for value in values)
    # `_parse_time` converts clock times and cells with a unit, such as "20 ms", to seconds.
    is_converted = re.search("[:s]", "".join(cells))
    return _TimeValues(name, values, "s" if is_converted else named_unit, is_integral)


def _is_within(durations: _TimeValues, ends: _TimeValues) -> bool:
    """Return whether both columns have one unit, and no duration exceeds its row's end."""
    return ends.unit == durations.unit and all(
        end is None or (duration is not None and duration <= end + _ROUNDING_SECONDS)
        for end, duration in zip(ends.values, durations.values, strict=True)
    )


@dataclass(frozen=True)
class _TimeColumns:
    """The time `columns` of `fields`, whose units are not yet known. `texts` are the rows' references."""

    fields: RowFields
    texts: Sequence[str]
    columns: Mapping[TimeField, _TimeValues]

    def __str__(self) -> str:
        return "the times in " + " and ".join(repr(column.name) for column in self.columns.values())

    @cached_property
    def candidate_units(self) -> list[_Units]:
        """The possible units of the columns, with the default first."""
        columns, option = self.columns, self.fields.options.time_unit
        stated = {field: column.unit for field, column in columns.items() if column.unit}
        # SpeechBrain gives the start and end in samples, and the duration in seconds.
        has_both_sides = "start" in columns and "end" in columns
        if "duration" in columns and (has_both_sides or not columns["duration"].is_integral):
            stated.setdefault("duration", "s")
        if option:
            units = [option]
        elif boundary_unit := stated.get("start") or stated.get("end"):
            # With a column `end_ms`, a column `start` is in seconds or milliseconds.
            units = ["s", boundary_unit]
        elif all(column.is_integral for field, column in columns.items() if field not in stated):
            units = list(TIME_UNITS)
        else:
            units = ["s", "ms"]
        candidates = [{field: stated.get(field, unit) for field in columns} for unit in units]
        return [mapping for index, mapping in enumerate(candidates) if mapping not in candidates[:index]]

    def get_last_time(self, file: int) -> float:
        """Return the greatest start (or else end) among the rows of `file`."""
        values = (self.columns.get("start") or self.columns["end"]).values
        return max([values[row] or 0.0 for row in self.fields.files.rows_by_file[file]])

    def probe_sample(self, files: Sequence[int]) -> _Headers:
        """Return the headers of a sample of `files` that includes those with the latest times."""
        return self.fields.files.probe_sample(files, self.get_last_time)

    def compute_bounds(self, rows: Sequence[int], units: _Units, rates: Sequence[float]) -> Iterator[_Bounds]:
        """Yield the start and end in seconds of each of `rows`, whose audio has the sample `rates`."""

        def convert_to_seconds(field: TimeField) -> Sequence[float | None]:
            if field not in self.columns:
                return [None] * len(rows)
            values, unit = self.columns[field].values, units[field]
            scales = rates if unit == SAMPLES else [UNITS_PER_SECOND[unit]] * len(rows)
            pairs = zip(map(values.__getitem__, rows), scales, strict=True)
            return [None if value is None else value / scale for value, scale in pairs]

        for start, end, duration in zip(*map(convert_to_seconds, TIME_FIELDS), strict=True):
            if end is None and start is not None and duration is not None:
                end = round(start + duration, 6)
            elif end is not None and duration is not None and "start" not in self.columns:
                start = max(0.0, round(end - duration, 6))
            if start is None and end is not None:
                start = 0.0
            yield start, end

    def list_trials(self, units: _Units, headers: _Headers, max_count: int | None = None) -> list[_TrialSpan]:
        """Return up to `max_count` spans of each file of `headers`, under `units`."""
        trials = []
        for file, header in headers.items():
            rows = self.fields.files.rows_by_file[file][:max_count]
            bounds = self.compute_bounds(rows, units, [header.sample_rate] * len(rows))
            for row, (start, end) in zip(rows, bounds, strict=True):
                length = None if end is None or len(self.columns) == 1 else end - (start or 0.0)
                trials.append(_TrialSpan(row, start or 0.0, end, length, header.seconds))
        return trials

    def compute_speaking_rate(self, units: _Units, headers: _Headers) -> float | None:
        """Return the references' bytes per second under `units`, or None if no span has an end and a text."""
        step = math.ceil(len(self.texts) / _SPEAKING_RATE_ROW_COUNT)
        rows = [row for row in range(0, len(self.texts), step) if self.texts[row]]
        file_rates = {file: header.sample_rate for file, header in headers.items()}
        default_rate = next(iter(file_rates.values()), SAMPLE_RATE)
        rates = [file_rates.get(self.fields.files.file_by_row[row], default_rate) for row in rows]
        bounds = zip(rows, self.compute_bounds(rows, units, rates), strict=True)
        lengths = {row: end - (start or 0.0) for row, (start, end) in bounds if end is not None}
        if not lengths:
            return None
        if (seconds := sum(lengths.values())) < _MIN_SPAN_SECONDS * len(lengths):
            return math.inf
        return sum(len(self.texts[row].encode(errors="replace")) for row in lengths) / seconds

    def build_spans(self, units: _Units, cut_files: Collection[int], names: Collection[str]) -> Spans:
        """Return the spans of the columns `names`, except in `cut_files`. An empty span is an error."""
        fields, row_count = self.fields, len(self.fields)
        cut_rows = {row for file in cut_files for row in fields.files.rows_by_file[file]}
        rates = _read_sample_rates(fields) if SAMPLES in units.values() else []
        stated = self.columns["duration"].values if units.get("duration") == "s" else [None] * row_count
        starts, ends, durations = [], [], list(stated)
        for row, bounds in enumerate(self.compute_bounds(range(row_count), units, rates)):
            start, end = (None, None) if row in cut_rows else bounds
            starts.append(start)
            ends.append(end)
            if end is not None:
                durations[row] = seconds = round(end - (start or 0.0), 6)
                if seconds <= 0:
                    location = fields.format_location(row)
                    raise InputError(f"{location}: the span ends at or before its start. Correct it.")
        return Spans(starts, ends, durations, names)


def _read_sample_rates(fields: RowFields) -> list[float]:
    """Return each row's sample rate: that of the `sample_rate` column, or else of its file."""
    name = find_column(fields.rows.columns, _SAMPLE_RATE_NAMES)
    stated = _read_time_values(fields, name, "duration").values if name else [None] * len(fields)
    rows = list(zip(stated, fields.files.file_by_row, strict=True))
    headers = fields.files.probe({file for rate, file in rows if not rate})
    # An unreadable file fails when it is decoded, whatever its span.
    return [rate or (headers[file].sample_rate if file in headers else SAMPLE_RATE) for rate, file in rows]


def _find_cut_files(times: _TimeColumns) -> tuple[Collection[int], _Units | None]:
    """Return the files that are already cut to their spans, and the units that show this."""
    columns = [column.values for column in times.columns.values()]
    single_span_files = [
        file
        for file, rows in times.fields.files.rows_by_file.items()
        if len(rows) == 1 or all(len({values[row] for row in rows}) == 1 for values in columns)
    ]
    # A span that starts at 0 is the same whether or not its file is cut.
    if not any(map(times.get_last_time, single_span_files)):
        return (), None
    headers = times.probe_sample(single_span_files)
    samples = [(units, times.list_trials(units, headers, max_count=1)) for units in times.candidate_units]
    for units, spans in samples:
        if not any(span.is_cut for span in spans):
            continue
        if not any(span.is_uncut for span in spans):
            return set(single_span_files), units
        # The dataset mixes cut and uncut files, unless `units` match by coincidence.
        if all(span.is_cut or span.is_inside for span in spans):
            spans = times.list_trials(units, times.fields.files.probe(single_span_files), max_count=1)
            # A file's index is that of its first row.
            return {span.row for span in spans if span.is_cut}, units
    if not _select_fitting_units(times, headers):
        for units, spans in samples:
            if 2 * sum(span.is_cut_with_padding for span in spans) > len(spans):
                return set(single_span_files), units
    return (), None


def _infer_units(times: _TimeColumns, files: Sequence[int]) -> _Units:
    """Return the units under which the spans of the uncut `files` fit, or raise InputError."""
    default, *alternatives = times.candidate_units
    rate = times.compute_speaking_rate(default, {})
    is_typical = rate is not None and _MIN_BYTES_PER_SECOND <= rate < math.inf
    # If the duration's unit is known, the speaking rate does not depend on the unit of the start.
    if times.columns.keys() == {"start", "duration"} and times.columns["start"].is_integral:
        is_typical &= any(units["duration"] != default["duration"] for units in alternatives)
    if is_typical or not alternatives:
        return default
    headers = times.probe_sample(files)
    fitting = _select_fitting_units(times, headers)
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        choices = " or ".join(_get_first_unit(units) for units in fitting)
        problem = f"{times.fields.source}: {times} are too large to be seconds, and may be in {choices}"
        raise InputError(f"{problem}. State their unit with ", Option("time_unit"), ".")
    # Spans that exceed a truncated file fail individually.
    spans = times.list_trials(default, headers)
    if any(span.is_inside for span in spans):
        return default
    # This raises a more specific error if a span is empty.
    times.build_spans(default, (), ())
    raise InputError(
        f"{times.fields.format_location(spans[0].row)}: {times} lie outside the audio, which is "
        f"{spans[0].file_seconds:,.2f} s long, and no unit makes them fit. Correct them or set ",
        Option("time_unit"),
        ". If the audio is already cut, remove those columns.",
    )


def _select_fitting_units(times: _TimeColumns, headers: _Headers) -> list[_Units]:
    """Return the best supported of the units under which the spans lie inside the files of `headers`."""
    columns, ranked = times.columns, []
    for units in times.candidate_units:
        spans = times.list_trials(units, headers)
        if not all(span.is_inside for span in spans):
            continue
        if units == times.candidate_units[0]:
            return [units]
        rate = times.compute_speaking_rate(units, headers)
        is_integral = all(column.is_integral for column in columns.values())
        is_plausible = is_integral if rate is None else rate <= _MAX_BYTES_PER_SECOND
        if is_plausible:
            # The criteria, in order of precedence.
            has_typical_rate = rate is not None and rate >= _MIN_BYTES_PER_SECOND
            matches_duration = _matches_duration(times, spans[0])
            matches_name = len(set(units.values())) == 1 and any(column.unit for column in columns.values())
            covers_file = any((span.end or span.start) >= _MIN_COVERAGE * span.file_seconds for span in spans)
            ranked.append(((has_typical_rate, matches_duration, matches_name, covers_file), units))
    best_rank = max((rank for rank, _ in ranked), default=None)
    return [units for rank, units in ranked if rank == best_rank]


def _matches_duration(times: _TimeColumns, span: _TrialSpan) -> bool:
    """Return whether the row of `span` has a duration besides its start and end, which equals its length."""
    if times.columns.keys() != set(TIME_FIELDS):
        return False
    duration = times.columns["duration"].values[span.row] or 0.0
    return abs((span.end or 0.0) - span.start - duration) <= _ROUNDING_SECONDS


def _validate_single_column(times: _TimeColumns, files: list[int], channels: Sequence[int | None]) -> None:
    """Reject a lone start or end column where the other side is evidently missing or unrecognized."""
    fields = times.fields
    field, column = next(iter(times.columns.items()))
    other: TimeField = "end" if field == "start" else "start"
    problem = f"column {column.name!r} gives each clip's {field}, but no column gives its {other}"
    if other == "end":
        hint = ". If every clip runs to the end of its file, add an `end` column of -1."
        remedy: list[str | Option] = [Option("end_column"), " or ", Option("duration_column"), hint]
    else:
        remedy = [Option("start_column"), ". If every clip starts at 0, add a `start` column of 0."]
    first_values: dict[tuple[int, int | None], float] = {}
    for row, value in enumerate(column.values):
        key = fields.files.file_by_row[row], channels[row]
        if value is not None and first_values.setdefault(key, value) != value:
            problem = f"{fields.format_location(row)}: {problem}, so the clips of its file would overlap"
            raise InputError(f"{problem}. Name that column with ", *remedy)
    names = fields.extra_names
    excluded = find_role_column(names, "channel"), find_column(names, _SAMPLE_RATE_NAMES)
    for name in names:
        if name not in excluded and _completes_spans(times, files, name, other):
            raise InputError(f"{fields.source}: {problem}; {name!r} may be it. Name it with ", *remedy)


def _completes_spans(times: _TimeColumns, files: Sequence[int], name: str, field: TimeField) -> bool:
    """Return whether the column `name`, read as `field`, would give valid spans with the one of `times`."""
    if not all(map(_is_time, times.fields.get_column(name))):
        return False
    completed = replace(times, columns={**times.columns, field: _read_time_values(times.fields, name, field)})
    if not any(completed.columns[field].values):
        return False
    headers = times.probe_sample(files)
    for units in _select_fitting_units(times, headers):
        spans = completed.list_trials({**units, field: _get_first_unit(units)}, headers, max_count=1)
        min_length = min((span.length for span in spans if span.length is not None), default=math.inf)
        if min_length >= _MIN_SPAN_SECONDS and all(span.is_inside for span in spans):
            return True
    return False
