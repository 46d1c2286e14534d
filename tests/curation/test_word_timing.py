from importlib import import_module
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.api.datasets import load_clips
from asr_atlas.curation.segmentation.timeline import join_words
from asr_atlas.systems.checkpoint import find_checkpoint
from asr_atlas.systems.options import ModelOptions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def word_timing():
    """The module under test, which imports torch and so is not imported at collection."""
    return import_module("asr_atlas.curation.segmentation.word_timing")


@pytest.fixture(scope="module")
def whisper():
    from asr_atlas.systems.adapters.whisper import load_whisper

    return load_whisper(find_checkpoint("openai/whisper-tiny", None), ModelOptions(device="cpu"))


@pytest.fixture(scope="module")
def waveforms():
    return [clip.load_waveform() for clip in load_clips("demo", language="es")[:2]]


@given(st.integers(1, 4), st.integers(0, 5), st.integers(0, 1000))
def test_alignment_equals_exhaustive_search(word_timing, token_count, extra_frame_count, seed):
    frame_count = token_count + extra_frame_count
    scores = np.random.default_rng(seed).standard_normal((token_count, frame_count)).astype(np.float32)

    def sum_scores(edges):
        return sum(row[first:stop].sum() for row, (first, stop) in zip(scores, pairwise(edges), strict=True))

    partitions = combinations(range(1, frame_count), token_count - 1)
    expected = max(sum_scores([0, *inner, frame_count]) for inner in partitions)
    assert sum_scores(word_timing.align_monotonically(scores)) == pytest.approx(expected, abs=1e-4)


def test_drafts_equal_the_adapters_transcripts(word_timing, whisper, waveforms):
    timed = word_timing.WhisperWordTimer(whisper, "es").time_words(waveforms)
    assert list(map(join_words, timed)) == [text.strip() for text in whisper.transcribe(waveforms, "es")]
    assert not any(word.foreign for words in timed for word in words)


def test_foreign_language_is_detected(word_timing, whisper, waveforms):
    (words,) = word_timing.WhisperWordTimer(whisper, "de").time_words(waveforms[:1])
    assert "es" in {word.foreign for word in words}


def test_a_fine_tune_with_unusable_heads_gets_nearly_the_same_times(
    word_timing, whisper, waveforms, monkeypatch
):
    (expected,) = word_timing.WhisperWordTimer(whisper, "es").time_words(waveforms[:1])
    monkeypatch.setattr(whisper.model.generation_config, "alignment_heads", [[31, 0]])
    (actual,) = word_timing.WhisperWordTimer(whisper, "es").time_words(waveforms[:1])
    assert np.median([abs(a.end - b.end) for a, b in zip(expected, actual, strict=True)]) < 0.1
