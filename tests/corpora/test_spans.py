"""The part of its audio file that a manifest row denotes."""

from unittest import mock

import pytest
from support.manifests import FORMATS, decode_span, load_rows, write_ramp

from asr_atlas import InputError
from asr_atlas.corpora import fields

TEXTS = ("Please take your seats.", "The first item is the roof.", "Any other business?")
SPANS = [(0.0, 1.5), (2.0, 4.0), (4.5, 6.0)]


@pytest.fixture
def directory(tmp_path):
    write_ramp(tmp_path / "talk.wav", 6)
    return tmp_path


def build_rows(start_name, end_name, convert=float, spans=SPANS, paths=("talk.wav",) * 3, **columns):
    return [
        {"id": f"u{index}", "audio": path, start_name: convert(start), end_name: convert(end), "text": text}
        | columns
        for index, (path, (start, end), text) in enumerate(zip(paths, spans, TEXTS, strict=False))
    ]


def scale_by(factor):
    return lambda seconds: round(seconds * factor)


def load_spans(*arguments, **options):
    return [decode_span(clip) for clip in load_rows(*arguments, **options)]


@pytest.mark.parametrize("dataset_format", FORMATS)
@pytest.mark.parametrize(
    ("start_name", "end_name", "convert"),
    [
        ("begin_time", "end_time", float),
        ("start", "stop", float),
        ("onset", "offset", float),
        ("from", "to", float),
        ("Inicio", "Fin", float),
        ("start_ms", "end_ms", scale_by(1000)),
        ("start_ms", "end_ms", lambda seconds: f"{seconds * 1000:,.0f}"),
        ("start_ms", "end_ms", lambda seconds: f"{seconds * 1000:.3f}"),
        ("begin_sample", "end_sample", lambda seconds: f"{seconds * 16_000:,.0f}".replace(",", ".")),
        ("begin_sample", "end_sample", scale_by(16_000)),
        ("start", "end", scale_by(100)),
        ("start", "end", scale_by(1000)),
        ("start", "end", scale_by(16_000)),
        ("start", "end", scale_by(10**7)),
        ("start_frame", "end_frame", scale_by(16_000)),
        ("start", "end", "{:.3f}s".format),
        ("Begin Time", "End Time", "0 days 00:00:{:09.6f}".format),
    ],
)
def test_names_and_units_give_the_same_spans(directory, dataset_format, start_name, end_name, convert):
    assert load_spans(directory, build_rows(start_name, end_name, convert), dataset_format) == SPANS


@pytest.mark.parametrize(
    ("start_name", "start_factor", "duration_name", "duration_factor"),
    [
        ("offset", 1.0, "dur", 1.0),
        ("start", 1.0, "length", 1.0),
        ("offset", 1000, "duration", 1000),
        ("offset_ms", 1000, "duration", 1.0),
        ("offset", 1000, "duration", 1.0),
        ("offset", 1000, "duration_ms", 1000),
        ("frame_offset", 16_000, "num_frames", 16_000),
    ],
)
def test_start_and_duration_give_the_end(directory, start_name, start_factor, duration_name, duration_factor):
    rows = [
        {"audio": "talk.wav", start_name: start * start_factor, "text": text}
        | {duration_name: (end - start) * duration_factor}
        for (start, end), text in zip(SPANS, TEXTS, strict=True)
    ]
    assert load_spans(directory, rows) == SPANS


def test_end_and_duration_give_the_start(directory):
    rows = [
        {"audio": "talk.wav", "end": end, "duration": end - start, "text": text}
        for (start, end), text in zip(SPANS, TEXTS, strict=True)
    ]
    assert load_spans(directory, rows) == SPANS


def test_sample_indices_use_each_files_rate(tmp_path):
    rates = {"a.wav": 8000, "b.wav": 44_100}
    for name, rate in rates.items():
        write_ramp(tmp_path / name, 4, sample_rate=rate)
    rows = [
        {"audio": name, "start": rate, "stop": 3 * rate, "duration": 2.0, "text": TEXTS[0]}
        for name, rate in rates.items()
    ]
    assert load_spans(tmp_path, rows) == [(1.0, 3.0)] * 2


@pytest.mark.parametrize("factor", [1000, 16_000])
def test_speaking_rate_gives_the_unit_when_spans_cover_little_of_the_file(tmp_path, factor):
    write_ramp(tmp_path / "talk.wav", 120)
    assert load_spans(tmp_path, build_rows("start", "end", scale_by(factor))) == SPANS


def test_ambiguous_unit_is_rejected_until_stated(tmp_path):
    write_ramp(tmp_path / "talk.wav", 120)
    rows = [{"audio": "talk.wav", "start": 2000, "end": 4000, "text": "Yes, sure"}]
    with pytest.raises(InputError, match=r"may be in ms or samples\. State their unit with `time_unit`"):
        load_rows(tmp_path, rows)
    assert load_spans(tmp_path, rows, time_unit="ms") == [(2.0, 4.0)]


def test_times_that_fit_in_no_unit_are_rejected(directory):
    rows = build_rows("start", "end", spans=[(7000.5, 9000.5), (9000.5, 11000.5)])
    with pytest.raises(InputError, match=r"line 2: .* lie outside the audio, which is 6\.00 s long"):
        load_rows(directory, rows)


def test_seconds_beyond_a_truncated_file_are_not_reinterpreted(directory):
    clips = load_rows(directory, build_rows("start", "end", spans=[(0, 2), (1000, 1002)]))
    assert [(clip.start, clip.end) for clip in clips] == [(0, 2), (1000, 1002)]


@pytest.mark.parametrize("end", [-1, "-1.0", "", "inf", "NaN"])
def test_open_end_is_the_end_of_the_file(directory, end):
    rows = build_rows("start", "end")
    rows[-1]["end"] = end
    assert load_spans(directory, rows) == SPANS


@pytest.mark.parametrize("dataset_format", FORMATS)
@pytest.mark.parametrize("convert", [float, scale_by(1000), scale_by(16_000)])
@pytest.mark.parametrize(
    "spans",
    [
        [(131.4, 133.4), (402.5, 405.5)],
        [(0.0, 2.0), (0.2, 3.2)],
        [(0.5, 2.5), (1.0, 4.0)],
        [(20, 22), (0, 3)],
    ],
)
def test_clips_that_are_already_cut_are_used_whole(tmp_path, dataset_format, convert, spans):
    write_ramp(tmp_path / "a.wav", 2)
    write_ramp(tmp_path / "b.wav", 3)
    rows = build_rows("begin_time", "end_time", convert, spans, ["a.wav", "b.wav"])
    clips = load_rows(tmp_path, rows, dataset_format)
    assert [decode_span(clip) for clip in clips] == [(0, 2), (0, 3)]
    assert float(clips[0].extra["begin_time"]) == convert(spans[0][0])


@pytest.mark.parametrize("columns", [{"end": 132.9}, {"duration": 2.0}, {}])
def test_cut_clip_with_padding_or_without_an_end_is_used_whole(tmp_path, columns):
    write_ramp(tmp_path / "a.wav", 2)
    assert load_spans(tmp_path, [{"audio": "a.wav", "start": 131.4, "text": TEXTS[0], **columns}]) == [(0, 2)]


@pytest.mark.parametrize("convert", [float, scale_by(1000)])
def test_one_span_per_file_is_still_cut(tmp_path, convert):
    write_ramp(tmp_path / "a.wav", 2)
    write_ramp(tmp_path / "b.wav", 3)
    spans = [(0.2, 2.0), (1.0, 2.5)]
    assert load_spans(tmp_path, build_rows("start", "end", convert, spans, ["a.wav", "b.wav"])) == spans


def test_manifest_may_mix_cut_and_uncut_files(directory):
    write_ramp(directory / "a.wav", 2)
    rows = build_rows("start", "end", spans=[(50, 52), (2, 4)], paths=["a.wav", "talk.wav"])
    assert load_spans(directory, rows) == [(0, 2), (2, 4)]


@pytest.mark.parametrize("dataset_format", FORMATS)
@pytest.mark.parametrize("row_count", [1, 2])
@pytest.mark.parametrize(("names", "field"), [(("cue_in", "end"), "start"), (("start", "cue_out"), "end")])
def test_one_unrecognized_side_is_rejected_until_named(directory, dataset_format, row_count, names, field):
    spans = SPANS[1 : 1 + row_count]
    rows = build_rows(*names, spans=spans)
    with pytest.raises(InputError, match=f"no column gives its {field}.*`{field}_column`"):
        load_rows(directory, rows, dataset_format)
    column = names[field == "end"]
    assert load_spans(directory, rows, dataset_format, columns={field: column}) == spans


def test_lone_start_or_end_of_a_file_is_a_span(directory):
    row = {"audio": "talk.wav", "text": TEXTS[0], "year": 2020}
    assert load_spans(directory, [row | {"start": 2}]) == [(2, 6)]
    assert load_spans(directory, [row | {"end": 2, "duration": 6}]) == [(0, 2)]


@pytest.mark.parametrize(
    "columns",
    [
        {"from": "+34600111222", "to": "+34600333444"},
        {"from": "201", "to": "105"},
        {"from": "ana", "to": "jon"},
        {"begin_time": "2024-03-05 10:00:00", "stop_time": "2024-03-05 10:00:06"},
        {"duration_ms": "6000", "length": "23"},
    ],
)
def test_columns_that_are_not_spans_stay_extra(directory, columns):
    (clip,) = load_rows(directory, [{"audio": "talk.wav", "text": TEXTS[0], **columns}])
    assert (decode_span(clip), clip.extra) == ((0, 6), columns)


def test_only_a_sample_of_the_files_is_opened(tmp_path):
    rows = []
    for index in range(200):
        write_ramp(tmp_path / f"{index}.wav", 0.5)
        rows.append(
            {"audio": f"{index}.wav", "start": index, "end": index + 0.5, "channel": 1, "text": "Yes"}
        )
    with mock.patch.object(fields, "probe_audio", wraps=fields.probe_audio) as probe_audio:
        assert {clip.start for clip in load_rows(tmp_path, rows)} == {None}
    assert 0 < probe_audio.call_count <= 20
