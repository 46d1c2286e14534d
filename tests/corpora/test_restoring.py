import hashlib

import pytest
from support.corpus_layouts import RELEASE, build_common_voice, build_tar, encode_tone, write_files
from support.runs import decode_clip_number

from asr_atlas.api.datasets import run_build
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.cli.main import main
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("host")

CLIP = f"{RELEASE}/de/clips/common_voice_de_1.mp3"


@pytest.fixture
def manifest_dataset(tmp_path):
    """German as a manifest, beside the demo's Basque with its audio."""
    german = write_files(tmp_path / "built-from", build_common_voice("de", range(4)))
    run_build([german, "demo"], tmp_path / "listed", DataOptions(language=["de", "eu"]), shareable=True)
    return tmp_path / "listed"


def restore_numbers(manifest_dataset, copy):
    output_directory = manifest_dataset.with_name("restored")
    run_build([manifest_dataset], output_directory, DataOptions(copy=copy), require_audio=True)
    return [
        decode_clip_number(clip.load_waveform())
        for clip in select([output_directory], DataOptions(language="de"))[0].clips
    ]


def test_the_manifest_has_names_and_checksums_and_is_not_in_the_default_config(manifest_dataset):
    from datasets import load_dataset

    assert set(load_dataset(str(manifest_dataset))["test"]["language"]) == {"eu"}
    row = load_dataset(str(manifest_dataset), "de")["test"][1]
    assert "audio" not in row
    assert (row["audio_file"], row["audio_sha256"]) == (
        "common_voice_de_1.mp3",
        hashlib.sha256(encode_tone(1)).hexdigest(),
    )


def test_missing_audio_is_logged_or_raises_if_its_language_is_requested(manifest_dataset, caplog):
    assert {clip.language for clip in select([manifest_dataset], DataOptions())[0].clips} == {"eu"}
    assert "only lists the audio of common-voice (de)" in caplog.text
    with pytest.raises(InputError, match="`copy="):
        select([manifest_dataset], DataOptions(language="de"))


def test_manifest_survives_another_build(manifest_dataset, tmp_path):
    run_build([manifest_dataset], tmp_path / "again", shareable=True)
    assert restore_numbers(tmp_path / "again", tmp_path / "built-from") == [0, 1, 2, 3]


@pytest.mark.parametrize("is_archived", [False, True])
def test_later_release_with_other_splits_restores_the_audio(manifest_dataset, tmp_path, is_archived):
    files = build_common_voice("de", range(9), release="cv-corpus-25.0-2026-03-09")
    assert restore_numbers(
        manifest_dataset,
        write_files(tmp_path / "copy", {"de.tar.gz": build_tar(files)} if is_archived else files),
    ) == [0, 1, 2, 3]


def test_copy_with_a_changed_or_missing_file_is_rejected(manifest_dataset, tmp_path):
    copy = write_files(tmp_path / "copy", build_common_voice("de", range(4)) | {CLIP: encode_tone(99)})
    with pytest.raises(InputError, match=r"'common_voice_de_1\.mp3' differ from the manifest's checksums"):
        restore_numbers(manifest_dataset, copy)
    (copy / CLIP).unlink()
    with pytest.raises(InputError, match=r"lacks 1 of the 4 files .*'common_voice_de_1\.mp3'"):
        restore_numbers(manifest_dataset, copy)


def test_the_command_restores_everything_or_nothing(manifest_dataset, tmp_path, capsys):
    command = ["dataset", "restore", str(manifest_dataset), "--out", str(tmp_path / "out"), "--copy"]
    assert main([*command, str(write_files(tmp_path / "other", build_common_voice("eu", [1])))]) == 2
    assert not (tmp_path / "out").exists()
    assert main([*command, str(tmp_path / "built-from")]) == 0
    assert "Do not redistribute this directory" in capsys.readouterr().out


def test_real_clips_are_restored_bit_for_bit(shared_data, tmp_path):
    directory = shared_data / "common-voice" / "de"
    run_build([directory], tmp_path / "listed", DataOptions(limit=10), shareable=True)
    clips = select([tmp_path / "listed"], DataOptions(copy=directory))[0].clips
    assert [clip.audio.fetch() for clip in clips] == [
        directory / "clips" / f"{clip.id}.mp3" for clip in clips
    ]
    assert len(clips) == 10
