"""Directories of recordings with .txt transcripts."""

import pytest
from support.manifests import load_directory, write_ramp

from asr_atlas import InputError


def write_pairs(directory, *stems):
    for stem in stems:
        write_ramp(directory / f"{stem}.wav", 0.1)
        (directory / f"{stem}.txt").write_text(f"text of {stem}")


def load_speakers(directory, **options):
    return {clip.text.removeprefix("text of "): clip.speaker for clip in load_directory(directory, **options)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("speakers.csv", "file,speaker\nb.wav,jon\nday 1/a.wav,ana\n"),
        ("speakers.tsv", "id\tspeaker_id\na\tana\nB\tjon\n"),
        ("metadata.csv", "file_name;Hablante\nday 1\\a.wav;ana\nb.txt;jon\n"),
        ("utt2spk", "a ana\nb jon\n"),
    ],
)
def test_table_without_text_gives_speakers(tmp_path, name, content):
    write_pairs(tmp_path, "day 1/a", "b")
    (tmp_path / name).write_text(content)
    assert load_speakers(tmp_path) == {"day 1/a": "ana", "b": "jon"}


def test_table_gives_other_labels_and_respects_split_directories(tmp_path):
    write_pairs(tmp_path, "train/a", "test/a")
    (tmp_path / "metadata.csv").write_text("file,sex,room\ntrain/a.wav,f,1\ntest/a.wav,m,2\n")
    for source in (tmp_path, tmp_path / "metadata.csv"):
        (clip,) = load_directory(source)
        assert (clip.text, clip.split, clip.sex, clip.extra) == (
            "text of test/a",
            "test",
            "male",
            {"room": "2"},
        )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x/a,ana\n", r"no row for 1 of 2 recordings: 'y/a\.wav'"),
        ("a,ana\n", r"line 2: 'a' may be 'x/a\.wav', 'y/a\.wav'"),
        ("x/a,ana\ny/a,jon\nc,eva\n", "line 4: there is no recording 'c'"),
        ("x/a,ana\nx/a.wav,jon\n", "line 3: 'x/a.wav' is also on line 2"),
    ],
)
def test_table_must_match_the_recordings(tmp_path, rows, message):
    write_pairs(tmp_path, "x/a", "y/a")
    (tmp_path / "speakers.csv").write_text(f"file,speaker\n{rows}")
    with pytest.raises(InputError, match=message):
        load_directory(tmp_path)


def test_table_of_speaker_attributes_is_not_a_label_table(tmp_path):
    write_pairs(tmp_path, "a")
    (tmp_path / "speakers.csv").write_text("id,age\nana,31\n")
    assert load_speakers(tmp_path) == {"a": ""}


def test_subdirectories_are_speakers_only_on_request(tmp_path):
    write_pairs(tmp_path, "test/ana/book/1", "test/jon/news/1")
    assert set(load_speakers(tmp_path).values()) == {""}
    assert list(load_speakers(tmp_path, columns={"speaker": "directory"}).values()) == ["ana", "jon"]
    assert list(load_speakers(tmp_path, columns={"speaker": "parent_directory"}).values()) == ["book", "news"]
    write_pairs(tmp_path, "test/loose")
    with pytest.raises(InputError, match=r"'loose\.wav' is in no subdirectory"):
        load_directory(tmp_path, columns={"speaker": "directory"})


@pytest.mark.parametrize("orphan", ["c.txt", "lost/a.txt", "a.2.txt"])
def test_transcript_without_audio_is_rejected(tmp_path, orphan):
    write_pairs(tmp_path, "a", "b")
    (tmp_path / orphan).parent.mkdir(exist_ok=True)
    (tmp_path / orphan).write_text("lost")
    with pytest.raises(InputError, match=f"no audio file of the same stem: '{orphan}'"):
        load_directory(tmp_path)


def test_documentation_and_other_versions_are_not_transcripts(tmp_path):
    write_pairs(tmp_path, "a", "b")
    (tmp_path / "b.txt").rename(tmp_path / "b.wav.txt")
    for name in ("README.txt", "LICENSE.TXT", "a.normalized.txt"):
        (tmp_path / name).write_text("other")
    assert list(load_speakers(tmp_path)) == ["a", "b"]
