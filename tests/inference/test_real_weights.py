"""Real checkpoints on real speech: the runner's text is that of transformers, one clip at a time."""

import json

import jiwer
import numpy as np
import pytest
from stock_loops import load_stock_loop

from asr_atlas import evaluate_model, normalize
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.audio.encoding import encode

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Using the model-agnostic default")]


def read_clips(source, language):
    selection, _ = select([source], DataOptions(language=language))
    return selection.clips


def read_lines(output_directory):
    (path,) = output_directory.glob("*/transcripts.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("model", "language"),
    [
        ("openai/whisper-tiny", "eu"),
        ("nvidia/parakeet-tdt-0.6b-v3", "es"),
        ("facebook/wav2vec2-base-960h", "en"),
    ],
)
def test_transcripts_equal_the_stock_ones_and_wer_equals_that_of_jiwer(
    shared_data, tmp_path, model, language
):
    directory = shared_data / "common-voice" / language
    scores = evaluate_model(model, directory, out=tmp_path, limit=5, device="cpu", normalizer="whisper-basic")
    lines, clips = read_lines(tmp_path), {clip.id: clip for clip in read_clips(directory, language)}

    transcribe_with_stock = load_stock_loop(model)
    expected = [transcribe_with_stock([clips[line["id"]].load_waveform()], language)[0] for line in lines]
    assert [line["prediction"] for line in lines] == expected
    references = [normalize(line["reference"], language, "whisper-basic") for line in lines]
    predictions = [normalize(line["prediction"], language, "whisper-basic") for line in lines]
    assert scores["systems"][0]["wer"] == pytest.approx(jiwer.wer(references, predictions))


def test_speech_after_thirty_seconds_is_transcribed(shared_data, tmp_path):
    clips = read_clips(shared_data / "common-voice" / "en", "en")[:10]
    waveform = np.concatenate([clip.load_waveform() for clip in clips])
    assert len(waveform) > 40 * 16_000
    (tmp_path / "long.flac").write_bytes(encode(waveform, "flac"))
    (tmp_path / "long.txt").write_text(" ".join(clip.text for clip in clips))

    scores = evaluate_model("openai/whisper-tiny", tmp_path, out=tmp_path / "out", language="en")
    assert scores["systems"][0]["word"]["deletion_rate"] < 0.2
    last_words = set(normalize(clips[-1].text, "en").split())
    predicted_words = set(normalize(read_lines(tmp_path / "out")[0]["prediction"], "en").split()[-20:])
    assert len(last_words & predicted_words) >= len(last_words) / 2
