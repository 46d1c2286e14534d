"""Recognizing start, end and duration columns by name."""

import pytest

from asr_atlas.tables.columns import parse_time_column_name


@pytest.mark.parametrize(
    ("name", "field", "unit"),
    [
        ("begin_time", "start", None),
        ("segmentStartTime", "start", None),
        ("start_ts", "start", None),
        ("Início", "start", None),
        ("frame_offset", "start", None),
        ("Begin Time - ss.msec", "start", "s"),
        ("Begin Time - msec", "start", "ms"),
        ("offset_in_ticks", "start", "100ns"),
        ("begin_sample", "start", "samples"),
        ("sample_end", "end", "samples"),
        ("end_offset", "end", None),
        ("End (ms)", "end", "ms"),
        ("stop", "end", None),
        ("t_end", "end", None),
        ("duration_sec", "duration", "s"),
        ("num_samples", "duration", "samples"),
    ],
)
def test_name_gives_field_and_unit(name, field, unit):
    assert parse_time_column_name(name) == (name, field, unit)


@pytest.mark.parametrize(
    "name", ["start_date", "recording_start", "char_end", "gender", "send", "fit", "time"]
)
def test_unrelated_name_is_not_a_time_column(name):
    assert parse_time_column_name(name) is None
