"""Segmentation logic, on tones that represent words. test_end_to_end.py uses Whisper."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.audio.waveform import SAMPLE_RATE
from asr_atlas.curation.segmentation.boundaries import cut_into_segments
from asr_atlas.curation.segmentation.flags import find_flags, find_repeated_texts
from asr_atlas.curation.segmentation.segmenter import find_recordings
from asr_atlas.curation.segmentation.timeline import AudioProfile, Word, ends_sentence, join_words
from asr_atlas.curation.segmentation.windowing import transcribe_windows
from asr_atlas.utils.errors import InputError


def make_recording(sentences, pause=0.0, background=0.0):
    """Return a profile and its words. A sentence is a count of 0.4 s words; a float is seconds of pause."""
    words, speech, time = [], [], 0.0
    for number, count in enumerate(sentences):
        if isinstance(count, float):
            time += count
            continue
        speech.append((time, time + count / 2))
        for n in range(count):
            text = f" {'w' if n else 'S'}{number}x{n}{'.' if n == count - 1 else ''}"
            words.append(Word(text=text, start=time + 0.05, end=time + 0.45))
            time += 0.5
        time += pause
    tone = np.sin(np.arange(round(time * SAMPLE_RATE), dtype=np.float32) / 8)
    amplitude = np.full(len(tone), background, np.float32)
    for word in words:
        amplitude[round(word.start * SAMPLE_RATE) : round(word.end * SAMPLE_RATE)] = 0.3
    return AudioProfile(tone * amplitude, speech), words


def list_flag_kinds(audio, words):
    return [
        [kind for kind, _ in find_flags(audio, segment)] for segment in cut_into_segments(audio, words, 10)
    ]


def test_whole_sentences_are_grouped_greedily_under_the_limit():
    audio, words = make_recording([6, 6, 6, 6, 12, 9, 4])
    segments = cut_into_segments(audio, words, 10)
    assert [len(segment.words) for segment in segments] == [18, 18, 13]
    assert list_flag_kinds(audio, words) == [[], [], []]


@pytest.mark.slow
@given(
    st.lists(st.integers(1, 30) | st.floats(0.3, 12), min_size=1, max_size=6),
    st.sampled_from([0.0, 0.6]),
    st.floats(-0.08, 0.05),
)
def test_each_word_lies_within_one_short_segment_despite_timing_error(sentences, pause, error):
    audio, words = make_recording(sentences, pause)
    timed = [replace(word, start=max(0, word.start + error), end=word.end + error) for word in words]
    segments = cut_into_segments(audio, timed, 10)
    assert all(0 < segment.end - segment.start < 10 for segment in segments)
    assert all(before.end <= after.start for before, after in pairwise(segments))
    word_segments = [segment for segment in segments for _ in segment.words]
    for word, segment in zip(words, word_segments, strict=True):
        assert segment.start - 0.011 <= word.start < word.end <= segment.end + 0.011


@pytest.mark.parametrize("fault", ["none", "skips", "loops", "stops early"])
def test_windowing_recovers_every_word_once(fault):
    audio, words = make_recording([7] * 20)

    def transcribe_window(start, end):
        window_words = [word for word in words if start <= word.start and word.end <= end]
        if fault == "skips" and end - start > 8:
            window_words = window_words[:7] + window_words[14:]
        if fault == "loops" and end - start > 13:
            window_words = [replace(word, text=" la", looping=True) for word in window_words]
        window_words = window_words[:10] if fault == "stops early" else window_words
        # Whisper ends every window with a full stop.
        return [*window_words[:-1], replace(window_words[-1], text=window_words[-1].text.rstrip(".") + ".")]

    transcribed = transcribe_windows(
        audio, lambda windows: [transcribe_window(*window) for window in windows]
    )
    assert join_words(transcribed) == join_words(words)


def test_empty_output_terminates_and_is_flagged_untranscribed():
    audio, _ = make_recording([50])
    assert transcribe_windows(audio, lambda windows: [[] for _ in windows]) == []
    assert list_flag_kinds(audio, []) == [["untranscribed"]] * 3


def test_each_kind_of_flag_is_detected():
    assert list_flag_kinds(*make_recording([4, 5.0, 4])) == [[], ["silence"], []]
    assert list_flag_kinds(*make_recording([4, 5.0, 4], background=0.1)) == [["music"]] * 3
    assert all(flags == ["cut"] for flags in list_flag_kinds(*make_recording([30])))
    audio, words = make_recording([6])
    assert list_flag_kinds(audio, [replace(word, foreign="hu") for word in words]) == [["language"]]
    for change in ({"looping": True}, {"confidence": -2.0}, {"text": " Amara.org"}):
        assert list_flag_kinds(audio, [replace(word, **change) for word in words]) == [["hallucination"]]


def test_repeated_text_is_found_despite_errors_and_surrounding_words():
    texts = [
        "Abonați-vă la canalul nostru pentru cele mai noi știri ale zilei.",
        "Bună seara.",
        "Guvernul a aprobat astăzi bugetul pentru anul viitor.",
        "Mâine plouă. Abonativă la canalu nostru pentru cele mai noi stiri ale zile!",
        "Bună seara.",
        "Parlamentul a respins ieri legea pensiilor speciale.",
    ]
    assert find_repeated_texts(texts) == {0: 3, 3: 0}


@pytest.mark.parametrize(
    ("text", "following", "ends"),
    [
        ("venit.»", "Apoi", True),
        ("好。", "我", True),
        ("3.", "Mai", False),
        ("J.", "Bond", False),
        ("etc.", "și", False),
        ("2024.", "Apoi", True),
    ],
)
def test_sentence_end_ignores_initials_ordinals_and_abbreviations(text, following, ends):
    assert ends_sentence(text, following) == ends


def test_directories_become_sources(tmp_path):
    for name in ("protv/a.MP4", "antena/2024/a.wav", "antena/._a.wav", "antena/notes.txt", "out/x.flac"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for paths in ([tmp_path], [tmp_path / "antena", tmp_path / "protv"]):
        recordings = find_recordings(paths, tmp_path / "out")
        sources = [(recording.name, recording.source) for recording in recordings]
        assert sources == [("antena/2024/a.wav", "antena"), ("protv/a.MP4", "protv")]
    with pytest.raises(InputError, match="Two recordings"):
        find_recordings([tmp_path / "protv/a.MP4"] * 2, tmp_path / "out")
