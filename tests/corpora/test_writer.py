"""Writing datasets: their rows, audio, card and terms, and resuming."""

import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from filelock import FileLock
from support.corpus_layouts import build_common_voice, encode_tone, write_files
from support.runs import decode_clip_number, make_sentence

from asr_atlas.api.datasets import run_build
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.cli.main import main
from asr_atlas.corpora import shards
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.parquet import find_embedded_audio
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.utils.errors import InputError


def load_clips(source, **options):
    return select([source], DataOptions(**options))[0].clips


def make_clips(directory, count, **fields):
    write_files(directory, {f"{number}.wav": encode_tone(number) for number in range(count)})
    defaults = {"language": "eu", "corpus": "calls"} | fields
    return [
        Clip(
            id=f"u{number}",
            audio=AudioFile(directory / f"{number}.wav"),
            text=make_sentence(number),
            **defaults,
        )
        for number in range(count)
    ]


def load_with_datasets(directory, *config, **options):
    import datasets

    return datasets.load_dataset(str(directory), *config, **options)


def read_all_text(directory):
    texts = [path.read_text() for path in directory.iterdir() if path.is_file()]
    return "".join(texts + [str(pq.read_table(path).to_pylist()) for path in directory.rglob("*.parquet")])


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 5000)
    monkeypatch.setattr(shards, "_GROUP_ROWS", 4)
    monkeypatch.setattr(shards, "_BATCH_CLIPS", 4)


def test_all_fields_and_audio_bytes_round_trip(tmp_path):
    fields = {
        "alternatives": ("bat", 'bi "2"'),
        "domain": "d",
        "split": "test",
        "speaker": "007",
        "sex": "male",
        "age": "31",
        "recording": "r",
        "license": "MIT",
        "text_language": "es",
        "text_origin": "machine",
    }
    clips = make_clips(tmp_path, 3, synthetic=True, duration=0.02, extra={"room": "null"}, **fields)
    write_dataset(clips, tmp_path / "out")
    loaded = load_clips(tmp_path / "out")
    assert [replace(clip, audio=None) for clip in loaded] == [replace(clip, audio=None) for clip in clips]
    assert [clip.audio.fetch() for clip in loaded] == [encode_tone(number) for number in range(3)]


@pytest.mark.slow
def test_load_dataset_gives_an_audio_column_a_config_per_language_and_a_default(tmp_path, small_shards):
    import datasets

    clips = make_clips(tmp_path / "a", 20) + make_clips(tmp_path / "b", 2, language="pt-PT")
    metadata = write_dataset(clips, tmp_path / "out")
    assert len(metadata.sections[0].files) > 1
    everything = load_with_datasets(tmp_path / "out")["test"]
    assert isinstance(everything.features["audio"], datasets.Audio)
    rows = everything.cast_column("audio", datasets.Audio(decode=False))
    assert [row["audio"]["bytes"] for row in rows] == [clip.audio.fetch().read_bytes() for clip in clips]
    assert load_with_datasets(tmp_path / "out", "pt-PT")["test"]["language"] == ["pt-PT"] * 2
    assert [clip.language for clip in load_clips(tmp_path / "out", config="pt-PT")] == ["pt-PT"] * 2
    assert [
        decode_clip_number(clip.load_waveform())
        for clip in reversed(load_clips(tmp_path / "out", language="eu"))
    ] == list(range(20))[::-1]


def test_a_stored_clip_is_found_again_by_its_name(tmp_path, small_shards):
    write_dataset(make_clips(tmp_path, 20), tmp_path / "out")
    assert find_embedded_audio(str(load_clips(tmp_path / "out")[17].audio)).fetch() == encode_tone(17)
    assert find_embedded_audio(f"{tmp_path}/gone.parquet, row 1") is None


def test_spans_are_cut_once_and_columns_named_like_spans_cut_nothing(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, 32_000).astype(np.float32) / 32768
    (clip,) = make_clips(tmp_path, 1, start=0.5, end=1.25, extra={"offset": "1", "split": "x"})
    clip.audio.path.write_bytes(encode(samples))
    write_dataset([clip], tmp_path / "out")
    (loaded,) = load_clips(tmp_path / "out")
    assert np.array_equal(loaded.load_waveform(), samples[8000:20_000])
    assert loaded.extra == {
        "extra_offset": "1",
        "extra_split": "x",
        "recording_start": "0.5",
        "recording_end": "1.25",
    }


@pytest.mark.parametrize(
    ("container", "subtype", "stored"),
    [
        ("MP3", None, "mp3"),
        ("OGG", "VORBIS", "ogg"),
        ("OGG", "OPUS", "opus"),
        ("FLAC", None, "flac"),
        ("AIFF", None, "flac"),
    ],
)
def test_common_formats_keep_their_bytes_and_others_become_flac(tmp_path, container, subtype, stored):
    (clip,) = make_clips(tmp_path, 1)
    clip.audio.path.write_bytes(content := encode_tone(1, container, 1.5, subtype))
    (row,) = pq.read_table(tmp_path / "out" / write_dataset([clip], tmp_path / "out").files[-1]).to_pylist()
    assert (row["audio"]["path"], row["audio"]["bytes"] == content) == (f"u0.{stored}", container != "AIFF")
    assert row["duration"] == pytest.approx(len(clip.load_waveform()) / 16_000, abs=1e-3)


def test_a_file_that_is_damaged_past_its_header_is_reported(tmp_path, caplog):
    (clip,) = make_clips(tmp_path, 1)
    content = encode(np.random.default_rng(0).uniform(-0.5, 0.5, 48_000).astype(np.float32), "flac")
    clip.audio.path.write_bytes(content[: len(content) // 2])
    write_dataset([clip], tmp_path / "out")
    assert "Clip 'u0' of calls" in caplog.text
    assert "the file is truncated: its header states 3.00 s" in caplog.text
    assert load_clips(tmp_path / "out")[0].duration == pytest.approx(1.5, abs=0.3)


def test_recompressing_gives_flac(tmp_path):
    write_dataset(make_clips(tmp_path, 2), tmp_path / "out", recompress=True)
    assert [
        (clip.audio.fetch()[:4], decode_clip_number(clip.load_waveform()))
        for clip in load_clips(tmp_path / "out")
    ] == [
        (b"fLaC", 0),
        (b"fLaC", 1),
    ]


@pytest.mark.slow
def test_an_interrupted_build_never_opens_and_resumes_after_its_last_shard(
    tmp_path, small_shards, monkeypatch
):
    clips, output = make_clips(tmp_path / "audio", 60), tmp_path / "out"
    clips[50].audio.path.write_bytes(b"not audio")
    with pytest.raises(InputError, match=r"Clip 'u50' of calls .*50\.wav.*resume"):
        write_dataset(clips, output)
    with pytest.raises(InputError, match="has not finished"):
        load_clips(output)
    with pytest.raises(FileNotFoundError):
        load_with_datasets(output)

    clips[50].audio.path.write_bytes(encode_tone(50))
    fetched = []

    def record_fetch(audio):
        fetched.append(audio)
        return audio.path

    monkeypatch.setattr(AudioFile, "fetch", record_fetch)
    write_dataset(clips, output)
    assert 10 <= len(fetched) <= 20
    assert [decode_clip_number(clip.load_waveform()) for clip in load_clips(output)] == list(range(60))
    assert sorted(path.name for path in output.iterdir()) == [".asr-atlas", "README.md", "atlas.json", "data"]


@pytest.mark.slow
def test_a_resumed_build_does_not_keep_shards_of_changed_clips(tmp_path, small_shards):
    clips = make_clips(tmp_path / "audio", 40)
    clips[39].audio.path.write_bytes(b"")
    with pytest.raises(InputError):
        write_dataset(clips, tmp_path / "out")
    clips[0].audio.path.write_bytes(encode_tone(77))
    write_dataset([clips[0], replace(clips[1], text="changed")], tmp_path / "out")
    assert [
        (decode_clip_number(clip.load_waveform()), clip.text) for clip in load_clips(tmp_path / "out")
    ] == [
        (77, make_sentence(0)),
        (1, "changed"),
    ]
    assert len(load_with_datasets(tmp_path / "out")["test"]) == 2


def test_replacing_needs_overwrite_and_a_repeat_writes_nothing(tmp_path):
    clips, output = make_clips(tmp_path / "audio", 3), tmp_path / "out"
    shard = output / write_dataset(clips, output).files[-1]
    before = shard.stat().st_ino
    write_dataset(clips, output, overwrite=True)
    assert shard.stat().st_ino == before
    with pytest.raises(InputError, match="overwrite=True"):
        write_dataset(clips[:1], output)
    write_dataset(clips[:2], output, overwrite=True)
    assert len([clip.load_waveform() for clip in load_clips(output)]) == 2
    with pytest.raises(InputError, match=r"'README\.md' \(not written by asr-atlas"):
        write_dataset(clips, write_files(tmp_path / "project", {"README.md": "mine"}))


def test_concurrent_build_in_one_directory_raises(tmp_path):
    with (
        FileLock(tmp_path / "out" / ".building" / "lock"),
        pytest.raises(InputError, match="Another command"),
    ):
        write_dataset(make_clips(tmp_path, 1), tmp_path / "out")


@pytest.mark.slow
def test_building_a_built_dataset_keeps_its_splits_and_its_card(tmp_path):
    clips = make_clips(tmp_path, 3)
    splits = [
        replace(clip, split=split) for clip, split in zip(clips, ("train", "fold-1", "test"), strict=True)
    ]
    write_dataset(splits, tmp_path / "one", CardFields(title="Calls", notes=["Recorded indoors."]))
    run_build([tmp_path / "one"], tmp_path / "two", address="org/calls", shareable=True)
    assert {split: rows["id"][0] for split, rows in load_with_datasets(tmp_path / "two").items()} == {
        "train": "u0",
        "fold_1": "u1",
        "test": "u2",
    }
    card = (tmp_path / "two" / "README.md").read_text()
    assert "- Recorded indoors." in card
    assert 'load_dataset("org/calls"' in card


def test_card_is_valid_for_the_hub_and_escapes_user_text(tmp_path):
    from huggingface_hub import DatasetCard

    clips = make_clips(tmp_path, 2, language="no", corpus="a|<b>", license="Ours", synthetic=True)
    write_dataset(clips, tmp_path / "out", CardFields(title="x: <script>\n---"))
    card = DatasetCard.load(tmp_path / "out" / "README.md")
    metadata = yaml.safe_load(card.data.to_yaml())
    assert (metadata["language"], metadata["license"]) == (["no"], ["other"])
    assert "<script>" not in card.text
    assert "<b>" not in card.text
    assert "2 of the 2 clips are synthetic speech." in card.text


def test_a_shareable_dataset_has_nothing_of_a_closed_corpus(tmp_path):
    closed_clips = [
        replace(make_clips(tmp_path / "a", 1, corpus="alert")[0], text="planted one"),
        replace(
            make_clips(tmp_path / "b", 1, corpus="ours", extra={"sharing": "closed"})[0], text="planted two"
        ),
    ]
    assert not write_dataset(make_clips(tmp_path, 2) + closed_clips, tmp_path / "mine").shareable
    assert "Do not upload" in (tmp_path / "mine" / "README.md").read_text()
    metadata = run_build([tmp_path / "mine"], tmp_path / "public", shareable=True)
    assert (metadata.clip_count, metadata.withheld, metadata.shareable) == (2, ("alert", "ours"), True)
    assert "planted" in read_all_text(tmp_path / "mine")
    assert "planted" not in read_all_text(tmp_path / "public")
    assert str(tmp_path) not in read_all_text(tmp_path / "public")


def test_common_voice_audio_under_other_names_is_still_not_shared(tmp_path):
    row = {"id": "mine-1", "audio": "common_voice_de_1.mp3", "text": "eins", "language": "de"}
    write_files(tmp_path, {"list.jsonl": json.dumps(row), row["audio"]: encode_tone(1)})
    run_build([tmp_path / "list.jsonl"], tmp_path / "mine")
    releases = [write_files(tmp_path / name, build_common_voice("de", [1])) for name in ("old", "new")]
    for number, sources in enumerate([[tmp_path / "list.jsonl"], [tmp_path / "mine"], releases]):
        metadata = run_build(sources, tmp_path / f"public{number}", shareable=True)
        assert [section.has_audio for section in metadata.sections] == [False]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda output, shard: shard.unlink(), "lacks data/eu/test-00000.parquet"),
        (lambda output, shard: shard.write_bytes(shard.read_bytes()[:-9]), "test-00000.parquet is damaged"),
        (lambda output, shard: (output / "atlas.json").write_text("{"), "atlas.json is damaged"),
        (
            lambda output, shard: (output / "atlas.json").write_text(
                (output / "atlas.json").read_text().replace("data/eu", "../eu")
            ),
            "atlas.json is damaged",
        ),
    ],
)
def test_damaged_dataset_is_rejected(tmp_path, damage, message):
    output = tmp_path / "out"
    damage(output, output / write_dataset(make_clips(tmp_path, 2), output).files[-1])
    with pytest.raises(InputError, match=message):
        load_clips(output)


def test_build_command_stores_the_demo_audio(tmp_path, capsys):
    assert main(["dataset", "build", "demo", "--out", str(tmp_path / "out"), "--language", "eu"]) == 0
    assert "4 clips are in" in capsys.readouterr().out
    assert [clip.load_waveform().tolist() for clip in load_clips(tmp_path / "out")] == [
        clip.load_waveform().tolist() for clip in load_clips("demo", language="eu")
    ]
