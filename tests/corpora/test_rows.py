"""The `Rows` interface that dataset sources implement."""

from asr_atlas.audio.sources import AudioFile
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.rows import build_clips, list_splits

OPTIONS = ReadOptions(languages=("en",))


def build_rows(columns, **keywords):
    return Rows(
        source="calls",
        format_location=str,
        columns={"audio": ["a.wav", "b.wav"], "text": ["one", "two"], **columns},
        get_audio_sources=lambda rows: [AudioFile(f"{row}.wav") for row in rows],
        defaults={"corpus": "calls"},
        **keywords,
    )


def test_list_splits_names_a_blank_split_all():
    assert list_splits(build_rows({"split": ["train", " "]}), OPTIONS) == ["train", "all"]


def test_field_columns_override_the_vocabulary():
    rows = build_rows({"words": ["uno", "dos"]}, field_columns={"text": "words"})
    clips = build_clips(rows, OPTIONS)
    assert [clip.text for clip in clips] == ["uno", "dos"]
    assert clips[0].extra == {"text": "one"}


def test_clips_keep_the_declared_types_of_extra_columns_only():
    columns = {"speaker": ["1", "2"], "snr": ["1.5", ""], "room": ["a", "b"]}
    clips = build_clips(build_rows(columns, column_types={"speaker": "int", "snr": "float"}), OPTIONS)
    assert clips[0].extra == {"snr": "1.5", "room": "a"}
    assert clips[0].extra_types == {"snr": "float"}
