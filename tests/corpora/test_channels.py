"""The `channel` column, and rows that select the same audio."""

import pytest
from support.manifests import FORMATS, decode_channel, load_rows, write_ramp

from asr_atlas import InputError

TEXTS = ("How can I help you today?", "My parcel never arrived.")
MIX = 0.5


@pytest.fixture
def directory(tmp_path):
    for name in ("call", "other"):
        write_ramp(tmp_path / f"{name}.wav", 1, channel_count=2)
    return tmp_path


def build_rows(labels, paths=("call.wav", "call.wav"), name="channel"):
    return [
        {"audio": path, name: label, "text": text}
        for path, label, text in zip(paths, labels, TEXTS, strict=False)
    ]


def load_channels(*arguments, **options):
    return [decode_channel(clip) for clip in load_rows(*arguments, **options)]


@pytest.mark.parametrize("dataset_format", FORMATS)
@pytest.mark.parametrize(
    "labels",
    [(0, 1), (1, 2), (0.0, 1.0), "AB", "lr", ("Left", "Right"), ("ch_0", "ch_1"), ([0], [1])],
    ids=str,
)
def test_label_selects_the_channel(directory, dataset_format, labels):
    clips = load_rows(directory, build_rows(labels), dataset_format)
    assert [(clip.id, decode_channel(clip)) for clip in clips] == [("call-ch0", 0), ("call-ch1", 1)]
    assert len({clip.extra["channel"] for clip in clips}) == 2


@pytest.mark.parametrize("name", ["Channel ID", "channel_selector", "canal", "side"])
def test_other_column_names_select_the_channel(directory, name):
    assert load_channels(directory, build_rows("AB", name=name)) == [0, 1]


@pytest.mark.parametrize(("labels", "expected"), [("00", [0, 0]), ("22", [1, 1]), (["B", ""], [1, MIX])])
def test_each_file_may_use_one_channel(directory, labels, expected):
    assert load_channels(directory, build_rows(labels, ["call.wav", "other.wav"])) == expected


def test_channel_1_alone_is_rejected_until_its_numbering_is_stated(directory):
    rows = build_rows([1])
    with pytest.raises(InputError, match=r"first channel may be 0 or 1\. Pass `channel_numbering"):
        load_rows(directory, rows)
    for numbering, expected in {"from-0": 1, "from-1": 0, "none": MIX}.items():
        assert load_channels(directory, rows, channel_numbering=numbering) == [expected]


def test_rows_of_other_splits_show_the_numbering(directory):
    rows = [row | {"split": split} for row, split in zip(build_rows([1, 2]), ["test", "train"], strict=True)]
    assert load_channels(directory, rows) == [0]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("channel", ("phone", "mobile")),
        ("channel", ("TV3", "UCx9f")),
        ("channel", (1, 24)),
        ("channel", ("A", "BBC")),
        ("track", (1, 2)),
    ],
)
def test_other_values_are_only_labels(directory, name, labels):
    clips = load_rows(directory, build_rows(labels, ["call.wav", "other.wav"], name))
    assert [(decode_channel(clip), clip.extra[name]) for clip in clips] == [
        (MIX, str(label)) for label in labels
    ]


def test_channel_of_a_mono_file_is_ignored(directory):
    write_ramp(directory / "a.wav", 1)
    write_ramp(directory / "b.wav", 1)
    assert load_channels(directory, build_rows("AB", ["a.wav", "b.wav"])) == [0, 0]
    assert load_channels(directory, build_rows("BB", ["a.wav", "call.wav"])) == [0, 1]


@pytest.mark.parametrize("labels", [("agent", "customer"), (0, 5)])
def test_unknown_labels_within_one_stereo_file_are_rejected(directory, labels):
    with pytest.raises(InputError, match="is not a channel of audio that has 2 channels"):
        load_rows(directory, build_rows(labels))


@pytest.mark.parametrize("dataset_format", FORMATS)
def test_whole_file_with_unrelated_references_is_rejected(directory, dataset_format):
    rows = [row | {"id": row["party"]} for row in build_rows([0, 1], name="party")]
    with pytest.raises(InputError, match=r"selects the same audio as .*`channel_column`"):
        load_rows(directory, rows, dataset_format)
    assert load_channels(directory, rows, dataset_format, columns={"channel": "party"}) == [0, 1]


@pytest.mark.parametrize(
    ("texts", "span"), [(("How can I help?", "how can i help you"), {}), (TEXTS, {"start": 0, "end": 1})]
)
def test_other_rows_that_share_audio_are_reported(directory, caplog, texts, span):
    rows = [{"id": index, "audio": "call.wav", "text": text, **span} for index, text in enumerate(texts)]
    assert len(load_rows(directory, rows)) == 2
    assert "line 3 selects the same audio as" in caplog.text
