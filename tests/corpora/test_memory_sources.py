"""In-memory datasets: every container with every form of audio."""

from types import SimpleNamespace

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from asr_atlas.api.datasets import load_clips
from asr_atlas.api.selecting import DataOptions, list_splits
from asr_atlas.audio.waveform import AudioError
from asr_atlas.utils.errors import InputError

TEXTS = ["bat", "bi hiru"]
FREQUENCIES = [300, 700]
CONTAINERS = {
    "rows": lambda rows: rows,
    "columns": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "data frame": pd.DataFrame,
    "dataset": datasets.Dataset.from_list,
    "stream": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
    "converted dataset": lambda rows: datasets.Dataset.from_list(rows).to_pandas(),
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


def build_tone(frequency, sample_rate=16_000):
    return (0.5 * np.sin(2 * np.pi * frequency * np.arange(sample_rate // 2) / sample_rate)).astype(
        np.float32
    )


def write_tone(directory, frequency):
    soundfile.write(directory / f"{frequency}.wav", build_tone(frequency), 16_000)
    return directory / f"{frequency}.wav"


def build_rows(build_cell, **columns):
    return [
        {"audio": build_cell(frequency), "text": text, **columns}
        for frequency, text in zip(FREQUENCIES, TEXTS, strict=True)
    ]


def build_array_cell(frequency, sample_rate=16_000):
    return {"array": build_tone(frequency, sample_rate), "sampling_rate": sample_rate}


def assert_tones(clips):
    assert [clip.text for clip in clips] == TEXTS
    for clip, frequency in zip(clips, FREQUENCIES, strict=True):
        # A resampler's filter distorts the first and last samples.
        np.testing.assert_allclose(clip.load_waveform()[100:-100], build_tone(frequency)[100:-100], atol=0.01)


@pytest.mark.parametrize(
    "build_cell",
    [
        pytest.param(str, id="path"),
        pytest.param(lambda path: path.read_bytes(), id="bytes"),
        pytest.param(lambda path: {"bytes": path.read_bytes(), "path": path.name}, id="bytes and path"),
        pytest.param(lambda path: {"bytes": None, "path": str(path)}, id="path without bytes"),
    ],
)
def test_encoded_audio_loads(container, tmp_path, build_cell):
    rows = build_rows(lambda frequency: build_cell(write_tone(tmp_path, frequency)))
    assert_tones(load_clips(container(rows), language="eu"))


@pytest.mark.parametrize("sample_rate", [8000, 16_000, 44_100])
def test_decoded_audio_is_resampled_from_its_rate(container, sample_rate):
    rows = build_rows(lambda frequency: build_array_cell(frequency, sample_rate))
    assert_tones(load_clips(container(rows), language="eu"))


def test_samples_at_16_khz_are_unchanged(container):
    clip = load_clips(container(build_rows(build_array_cell)), language="eu")[0]
    np.testing.assert_array_equal(clip.load_waveform(), build_tone(FREQUENCIES[0]))


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda samples: samples.tolist(), id="list"),
        pytest.param(lambda samples: (samples * 32768).astype(np.int16), id="int16"),
        pytest.param(lambda samples: (samples * 32768).astype(np.int16).tolist(), id="list of ints"),
        pytest.param(lambda samples: np.stack([samples, samples]).tolist(), id="channels first"),
        pytest.param(lambda samples: np.stack([samples, samples], axis=1).tolist(), id="channels last"),
    ],
)
def test_integer_and_stereo_samples_are_converted(container, convert):
    rows = build_rows(lambda frequency: {"array": convert(build_tone(frequency)), "sampling_rate": 16_000})
    assert_tones(load_clips(container(rows), language="eu"))


@pytest.mark.parametrize("wrap", [lambda samples: samples, lambda samples: {"array": samples}])
def test_array_takes_its_rate_from_a_column_and_is_rejected_without_one(container, wrap):
    def build_cell(frequency):
        return wrap(build_tone(frequency, 8000))

    assert_tones(load_clips(container(build_rows(build_cell, sampling_rate=8000)), language="eu"))
    with pytest.raises(InputError, match=r"column 'audio'.* no sampling rate"):
        load_clips(container(build_rows(build_cell)), language="eu")


def test_parquet_file_with_decoded_audio_loads(tmp_path):
    rows = build_rows(lambda frequency: build_tone(frequency, 8000), sampling_rate=8000)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "clips.parquet")
    assert_tones(load_clips(tmp_path / "clips.parquet", language="eu"))


def test_features_are_not_read_as_a_waveform():
    rows = [{"audio": {"array": np.zeros((80, 3000)), "sampling_rate": 16_000}, "text": "bat"}]
    with pytest.raises(AudioError, match="not a waveform"):
        load_clips(rows, language="eu")[0].load_waveform()


class FakeDecoder:
    """The part of torchcodec's `AudioDecoder` that is used."""

    def __init__(self, frequency):
        self.frequency, self.decode_count = frequency, 0

    def get_all_samples(self):
        self.decode_count += 1
        return SimpleNamespace(data=build_tone(self.frequency, 8000)[None], sample_rate=8000)


def test_decoder_is_called_only_when_its_audio_is_needed():
    rows = build_rows(FakeDecoder)
    clips = load_clips(rows, language="eu")
    assert [row["audio"].decode_count for row in rows] == [0, 0]
    assert_tones(clips)


def test_one_column_may_mix_forms_of_audio(tmp_path):
    rows = build_rows(build_array_cell)
    rows[0]["audio"] = write_tone(tmp_path, FREQUENCIES[0])
    assert_tones(load_clips(rows, language="eu"))


def test_extra_columns_keep_their_types_and_missing_values_are_blank(container):
    rows = build_rows(build_array_cell, snr=np.float32(12.5), take=3, is_noisy=True, room="007", tags=["a"])
    rows[1]["snr"] = None
    first, second = load_clips(container(rows), language="eu")
    assert first.extra == {"snr": "12.5", "take": "3", "is_noisy": "True", "room": "007", "tags": '["a"]'}
    assert second.extra["snr"] == ""
    assert first.extra_types == {
        "snr": "float",
        "take": "int",
        "is_noisy": "bool",
        "room": "str",
        "tags": "json",
    }


def test_named_index_of_a_filtered_data_frame_is_a_column():
    rows = [row | {"id": f"u{index}"} for index, row in enumerate(build_rows(build_array_cell))]
    frame = pd.DataFrame(rows).set_index("id")
    assert [(clip.id, clip.text) for clip in load_clips(frame.iloc[1:], language="eu")] == [("u1", TEXTS[1])]


def test_dict_of_tables_has_splits():
    rows = build_rows(build_array_cell)
    splits = {"test": pd.DataFrame(rows[:1]), "train": rows[1:]}
    assert list_splits(splits, DataOptions()) == ["train", "test"]
    (clip,) = load_clips(splits, language="eu", split="train")
    assert (clip.split, clip.text) == ("train", TEXTS[1])


def test_transform_of_a_dataset_is_reported(caplog):
    dataset = datasets.Dataset.from_list(build_rows(build_array_cell)).with_transform(lambda batch: batch)
    assert_tones(load_clips(dataset, language="eu"))
    assert "`set_transform` is not applied" in caplog.text


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([], "No dataset is given"),
        (pd.DataFrame({"audio": [], "text": []}), "has no clips"),
        (pd.DataFrame([["a.wav", "a", "b"]], columns=["audio", "text", "text"]), "column 'text' twice"),
        ({"audio": "a.wav", "text": "bat"}, "Put a single clip in a list"),
        ({"audio": ["a.wav"], "text": ["bat", "bi"]}, "differ in length"),
        ([{"audio": "missing.wav", "text": "bat"}], "row 1: audio file not found"),
        ([{"audio": 3, "text": "bat"}], "row 1: column 'audio' has a value of type int"),
    ],
)
def test_invalid_dataset_is_rejected(dataset, message):
    with pytest.raises(InputError, match=message):
        load_clips(dataset, language="eu")


def test_audio_dict_without_a_known_key_is_rejected():
    rows = build_rows(lambda frequency: {"raw": build_tone(frequency), "sampling_rate": 16_000})
    with pytest.raises(InputError, match=r"row 1: column 'audio' has a dict with the keys \['raw'"):
        load_clips(rows, language="eu")
