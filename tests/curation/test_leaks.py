from dataclasses import replace

import pytest
from support.recordings import InMemoryAudio, make_clip, make_waveform

from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main
from asr_atlas.curation.leaks import find_overlaps, refuse_leaks
from asr_atlas.utils.errors import InputError


def find_leaks(train, test):
    (overlap,) = find_overlaps({"train": train, "test": test})
    return {field: [clip.id for clip in clips] for field, clips in overlap.leaks.items() if clips}, overlap


def test_renamed_and_reencoded_audio_leaks_but_another_reading_does_not():
    first, second = make_waveform(3, 1), make_waveform(3, 2)
    train = [make_clip("a", first), make_clip("b", second, text="Bună ziua, țară!")]
    test = [
        make_clip("renamed", first, corpus="other"),
        make_clip("lossy", text="buna ziua tara", audio=InMemoryAudio(encode(second[500:] / 2, "opus"))),
        make_clip("reread", make_waveform(3, 3), text="Bună ziua, țară!"),
    ]
    leaks, overlap = find_leaks(train, test)
    assert leaks == {"audio": ["renamed", "lossy"]}
    assert [clip.id for clip in overlap.same_text] == ["reread"]


def test_spans_of_one_file_leak_only_where_they_overlap():
    whole = make_clip("whole")

    def make_span(start, end):
        return replace(whole, id=f"{start}", text=f"from {start}", start=start, end=end)

    leaks, _ = find_leaks([make_span(0, 5)], [make_span(3, 4), make_span(4.9, 9), make_span(20, 25)])
    assert leaks == {"audio": ["3"]}
    leaks, _ = find_leaks([whole], [make_span(20, 25)])
    assert leaks == {"audio": ["20"]}


def test_equal_names_leak_across_a_users_corpora_and_languages():
    train = [make_clip("a", speaker="Ana", recording="r"), make_clip("c", speaker="unknown")]
    test = [
        make_clip("same", speaker="Ana", recording="r"),
        make_clip("other file", speaker="ana", recording="r", corpus="march"),
        make_clip("other language", speaker="Ana", language="es"),
        make_clip("nobody", speaker="unknown"),
    ]
    leaks, _ = find_leaks(train, test)
    assert leaks == {"recording": ["same", "other file"], "speaker": ["same", "other file", "other language"]}


def test_short_names_of_a_declared_corpus_only_collide_and_long_ones_leak():
    train = [make_clip("a", speaker="1"), make_clip("b", speaker="f" * 64)]
    test = [make_clip("short", speaker="1", corpus="mls"), make_clip("hash", speaker="f" * 64, corpus="mls")]
    leaks, overlap = find_leaks(train, test)
    assert leaks == {"speaker": ["hash"]}
    assert [clip.id for clip in overlap.colliding_clips] == ["short"]


@pytest.mark.parametrize(
    ("second_name", "message"), [("april", "share their speaker with"), ("mls", "If it is the same speaker")]
)
def test_check_fails_for_one_speaker_name_in_two_manifests(tmp_path, capsys, second_name, message):
    paths = [tmp_path / f"{name}.csv" for name in ("march", second_name)]
    for seed, path in enumerate(paths):
        path.with_suffix(".flac").write_bytes(encode(make_waveform(1, seed), "flac"))
        path.write_text(f"audio,text,speaker\n{path.stem}.flac,text {seed},ana\n")
    arguments = ["dataset", "split", *map(str, paths), "--language", "es", "--check"]
    assert main(arguments) == 1
    output = capsys.readouterr().out
    assert message in output
    assert "No leak" not in output
    assert main([*arguments, "--together", "recording"]) == 0


def test_a_synthetic_reading_of_a_test_recording_leaks_but_a_shared_voice_does_not():
    voice = {"speaker": "voice", "synthetic": True}
    test = [make_clip("t", recording="r"), make_clip("u", **voice)]
    assert find_leaks([make_clip("s", recording="r", **voice)], test)[0] == {"recording": ["t"]}


def test_refuse_leaks_raises_for_given_fields_and_logs_others(caplog):
    sets = {"train": [make_clip("a", speaker="ana")], "test": [make_clip("b", speaker="ana")]}
    with pytest.raises(InputError, match=r"1 clips of test share their speaker with train \('ana'\)"):
        refuse_leaks(sets)
    refuse_leaks(sets, fields=["audio", "recording"])
    assert "share their speaker" in caplog.text
