"""`load_clips`, `build_dataset` and the listing of splits."""

import inspect

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.corpus_layouts import RELEASE, build_common_voice, build_zip, encode_tone, write_files
from support.directories import read_tree

from asr_atlas.api.datasets import build_dataset, load_clips
from asr_atlas.api.selecting import DataOptions, list_splits, resolve_source
from asr_atlas.cli.main import main
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.utils.errors import InputError


@pytest.fixture(autouse=True)
def _use_empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))


@pytest.mark.parametrize("function", [load_clips, build_dataset])
def test_every_data_option_is_a_documented_keyword(function):
    names = set(DataOptions.get_spellings())
    assert names <= inspect.signature(function).parameters.keys()
    assert all(f"{name}:" in function.__doc__ for name in names)


def test_load_clips_applies_the_language_and_the_limit():
    clips = load_clips("demo", language="eu", limit=3)
    assert [clip.language for clip in clips] == ["eu"] * 3
    assert len(clips[0].load_waveform()) > 16_000


def test_loaded_clips_are_a_dataset():
    clips = load_clips("demo")
    assert load_clips(clips[1:]) == clips[1:]
    assert load_clips(clips, language="eu") == load_clips("demo", language="eu")
    with pytest.raises(InputError, match="has no 'fi'"):
        load_clips(clips, language="fi")


def test_build_dataset_writes_the_same_files_as_the_command(tmp_path):
    metadata = build_dataset("demo", tmp_path / "a/set", language="eu", limit=2, recompress=True)
    options = ["--language", "eu", "--limit", "2", "--recompress"]
    assert main(["dataset", "build", "demo", "--out", str(tmp_path / "b/set"), *options]) == 0
    assert metadata.clip_count == 2
    assert read_tree(tmp_path / "a/set") == read_tree(tmp_path / "b/set")


def test_dataset_built_from_arrays_has_their_samples_and_is_built_once(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 1600).astype(np.float32)
    rows = [{"audio": {"array": samples, "sampling_rate": 16_000}, "text": "bat"}]
    assert build_dataset(rows, tmp_path, language="eu") == build_dataset(rows, tmp_path, language="eu")
    np.testing.assert_array_equal(load_clips(tmp_path)[0].load_waveform(), samples)
    samples[0] = 0
    with pytest.raises(InputError, match="another dataset"):
        build_dataset(rows, tmp_path, language="eu")


MANIFEST = "audio,text\n1.wav,bat\n"


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        ({"clips.csv": MANIFEST}, "clips.csv", ["all"]),
        (
            {"clips.csv": "audio,text,split\n1.wav,a,test\n2.wav,b,dev\n3.wav,c,train\n"},
            "",
            ["train", "dev", "test"],
        ),
        ({"test.csv": MANIFEST, "train.csv": MANIFEST}, "", ["train", "test"]),
        ({"dev/1.wav": encode_tone(1), "dev/1.txt": "bat"}, "dev", ["dev"]),
        ({"a.zip": build_zip({"test.csv": MANIFEST, "dev.csv": MANIFEST})}, "a.zip", ["dev", "test"]),
        (build_common_voice("eu", [1]) | {f"{RELEASE}/eu/validated.tsv": ""}, "", ["train", "test"]),
    ],
)
def test_splits_of_local_data_are_listed_without_its_audio_or_language(tmp_path, files, path, expected):
    assert list_splits(write_files(tmp_path, files) / path, DataOptions()) == expected


@pytest.mark.parametrize(
    ("name", "splits", "languages"),
    [("mls", ["test", "dev", "train"], ["pt-BR"]), ("slr76", ["all"], ["eu"]), ("open-ro", [], ["ro"])],
)
def test_declared_source_lists_its_splits_and_languages_without_a_download(name, splits, languages):
    source = resolve_source(name, ReadOptions())
    assert source.list_splits() == splits
    assert source.list_languages() == languages


def test_built_dataset_names_its_languages_when_another_is_requested(tmp_path):
    build_dataset("demo", tmp_path, language="eu")
    with pytest.raises(InputError, match=r"has no 'ro'\. Choose `language` from 'eu'"):
        load_clips(tmp_path, language="ro")


def test_rebuild_beside_parquet_sources_does_not_read_the_earlier_build(tmp_path):
    def write_source(text):
        pq.write_table(pa.table({"audio": [encode_tone(1)], "text": [text]}), tmp_path / "test.parquet")

    write_source("bat")
    build_dataset(tmp_path, tmp_path, language="eu")
    write_source("bi")
    with pytest.raises(InputError, match="both a build and other Parquet files"):
        build_dataset(tmp_path, tmp_path, language="eu")
    build_dataset(tmp_path / "test.parquet", tmp_path, language="eu")
    assert [clip.text for clip in load_clips(tmp_path)] == ["bi"]
