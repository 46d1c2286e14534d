"""Replacing names, paths and credentials in cells and in audio tags."""

import io

import av
import numpy as np
import pytest

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.tags import erase_private_tags
from asr_atlas.corpora.anonymizer import Anonymizer, NameIndex, select_names

SPEAKERS = ["María Zubeldia", "joao.quintela", "陳美玲", "Le Van", "spk03", "12", "agent", "3fa9bce1dead42"]
CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "ogg": "libopus"}


@pytest.fixture
def anonymizer():
    return Anonymizer(NameIndex(SPEAKERS), lambda kind, value: f"<{kind}>")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("maria_zubeldia_01.wav", "<speaker>_01.wav"),
        ("ZUBELDIA, Maria", "<speaker>"),
        ("MariaZubeldia2", "<speaker>2"),
        ("Mari\u0301a said so", "<name> said so"),
        ("mzubeldia-3", "<name>-3"),
        ("takemariazubeldia", "<name>"),
        ("call with João Quintela", "call with <speaker>"),
        ("訪談陳美玲一", "訪談<speaker>一"),
        ("le_van_1", "<speaker>_1"),
        ("/home/ana/a b/c.wav", "<path>"),
        ("C:\\Users\\ana\\c.wav", "<path>"),
        ("\\\\server\\share\\c.wav", "<path>"),
        ("~/calls/c.wav", "<path>"),
        ("file:///data/c.wav", "<path>"),
        ("cut from /home/ana/calls/c.wav today", "cut from .../c.wav today"),
        ("sk-proj-4bC9dE2fG7hI1jK3lM5n", "***"),
        ("https://example.org/a?api_key=abcd1234", "https://example.org/a?api_key=***"),
    ],
)
def test_private_cells_are_replaced(anonymizer, cell, expected):
    assert anonymizer.replace_cell("notes", cell) == expected
    assert anonymizer.replace_identifier("id", "clip", cell) == "<clip>"


@pytest.mark.parametrize(
    "cell",
    [
        *("spk03_12_agent", "dead end", "the van", "clips/a/1.wav", "and/or", "1/2/2020", "/laughs/"),
        *("https://example.org/a/b", "The secret: love.", "0123456789abcdef" * 4),
    ],
)
def test_ordinary_cells_are_kept(anonymizer, cell):
    assert anonymizer.replace_cell("notes", cell) == cell
    assert anonymizer.describe_changes() == []


def test_a_transcript_keeps_names_and_annotations(anonymizer):
    text = "soy María Zubeldia /k/a/t/ /risas/ password: hunter2"
    assert anonymizer.replace_transcript("text", text) == text
    assert anonymizer.replace_transcript("text", "open /home/ana/a.txt now") == "open .../a.txt now"


def test_credential_columns_and_environment_keys_are_replaced(monkeypatch):
    monkeypatch.setenv("AZURE_SPEECH_KEY", key := "0123456789abcdef" * 2)
    anonymizer = Anonymizer(NameIndex(()), lambda kind, value: kind)
    extra = {"API key": "swordfish", "notes": key, "sort_key": "b"}
    assert anonymizer.replace_extras(extra) == {"API key": "***", "notes": "***", "sort_key": "b"}
    assert anonymizer.describe_changes() == ["Replaced credentials in 'API key', 'notes'."]


def test_a_two_letter_name_is_replaced_in_identifiers_but_not_in_sentences():
    anonymizer = Anonymizer(NameIndex(["Ro"]), lambda kind, value: kind)
    assert anonymizer.replace_cell("id", "ro_1") == "speaker_1"
    assert anonymizer.replace_label("the card", "Speech in ro and es.") == "Speech in ro and es."


def test_name_columns_are_recognized():
    cells = ["Ana Pérez", "take_01"]
    assert list(select_names("Patient Name", cells)) == cells
    assert list(select_names("name", cells)) == ["Ana Pérez"]
    assert list(select_names("file_name", cells)) == list(select_names("subject", cells)) == []


def encode_with_tags(container, **tags):
    samples = (8000 * np.sin(np.arange(24_000) / 9)).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
    frame.sample_rate, buffer = 48_000, io.BytesIO()
    with av.open(
        buffer, "w", format=container, options={"write_id3v1": "1"} if container == "mp3" else {}
    ) as file:
        file.metadata.update(tags)
        stream = file.add_stream(CODECS[container], rate=48_000, layout="mono")
        file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return buffer.getvalue()


@pytest.mark.parametrize("container", CODECS)
@pytest.mark.parametrize(
    "tags",
    [
        {"comment": "/home/zarzamora/take.aup"},
        {"title": "zarzamora: María Zubeldia"},
        {"artist": "zarzamora"},
        {"comment": "x" * 70_000 + " D:\\zarzamora\\take.aup"},
    ],
    ids=["path", "name", "artist", "several pages"],
)
def test_private_tags_are_erased_and_samples_stay_equal(anonymizer, container, tags):
    original = encode_with_tags(container, **tags)
    erased = erase_private_tags(original, anonymizer.is_private)
    assert b"zarzamora" in original
    assert b"zarzamora" not in erased
    assert np.array_equal(decode(erased), decode(original))


@pytest.mark.parametrize("container", CODECS)
def test_a_file_with_harmless_tags_is_unchanged(anonymizer, container):
    original = encode_with_tags(container, title="Take 1", date="2020")
    assert erase_private_tags(original, anonymizer.is_private) is original


def test_tags_between_concatenated_mp3_files_are_erased(anonymizer):
    original = encode_with_tags("mp3", title="/home/zarzamora/a") * 2
    assert original.count(b"zarzamora") == 4
    erased = erase_private_tags(original, anonymizer.is_private)
    assert b"zarzamora" not in erased
    assert np.array_equal(decode(erased), decode(original))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_wav_chunk_that_ffmpeg_ignores_is_searched(anonymizer, encoding):
    body = "<BWFXML><PATH>C:\\Users\\ana\\take.wav</PATH></BWFXML> ".encode(encoding)
    audio = encode_with_tags("wav")
    erased = erase_private_tags(
        audio + b"iXML" + len(body).to_bytes(4, "little") + body, anonymizer.is_private
    )
    assert erased.endswith(b"JUNK" + len(body).to_bytes(4, "little") + bytes(len(body)))
    assert np.array_equal(decode(erased), decode(audio))
