"""The length of the chunks that a long clip is split into."""

import json
from dataclasses import replace

import pytest
from support.media import encode_channels, make_waveform
from support.runs import FakeSystem

from asr_atlas import evaluate_model
from asr_atlas.audio.vad import split_clip
from asr_atlas.systems.base import Capacity
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system


class RecordingSystem(FakeSystem):
    def __init__(self, chunk_seconds):
        super().__init__()
        self.capacity, self.durations = Capacity(max_seconds=60, chunk_seconds=chunk_seconds), []

    def transcribe(self, clips, code):
        self.durations += [len(clip) / 16_000 for clip in clips]
        return ["word"] * len(clips)


@pytest.fixture
def dataset(tmp_path):
    directory = tmp_path / "clips"
    directory.mkdir()
    for seconds in (30, 40):
        (directory / f"{seconds}.wav").write_bytes(encode_channels([make_waveform(seconds)]))
        (directory / f"{seconds}.txt").write_text("word")
    return directory


def run_evaluation(plan, dataset):
    evaluate_model(plan, dataset, language="en", out=dataset.with_name("results"), progress=False)
    [path] = dataset.with_name("results").glob("*/run.json")
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("seconds", "max_seconds", "chunk_seconds", "expected_max"),
    [
        (35, 60, 10, 35),
        (36, 60, 10, 10),
        (36, 60, None, 36),
        (36, None, 10, 10),
        (34, 30, 10, 30),
        (36, 5, 10, 5),
    ],
)
def test_only_clips_over_35_seconds_use_the_chunk_length(seconds, max_seconds, chunk_seconds, expected_max):
    lengths = [
        len(chunk) / 16_000 for chunk in split_clip(make_waveform(seconds), max_seconds, chunk_seconds)
    ]
    assert sum(lengths) == pytest.approx(seconds)
    assert expected_max / 2 <= max(lengths) <= expected_max
    assert (len(lengths) == 1) == (expected_max == seconds)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["wav2vec2", "mms", "omniasr_ctc", "parakeet"])
def test_families_use_and_record_10_second_chunks(family, tmp_path):
    from support.tiny_models import build_tiny_model

    plan = plan_system(build_tiny_model(family, tmp_path / "model"), ModelOptions(device="cpu"))
    assert plan.settings["chunk_seconds"] == plan.load().capacity.chunk_seconds == 10


@pytest.mark.slow
def test_resuming_transcribes_only_long_clips_again_after_the_chunk_length_changed(dataset, caplog):
    run_evaluation(RecordingSystem(None).build_plan(), dataset)
    system = RecordingSystem(10)
    record = run_evaluation(system.build_plan(chunk_seconds=10), dataset)
    assert sum(system.durations) == pytest.approx(40)
    assert max(system.durations) <= 10
    assert (record["settings"]["chunk_seconds"], record["transcribed"]) == (10, 2)
    assert "1 stored transcripts of clips over 35 s used another chunk length" in caplog.text

    system = RecordingSystem(10)
    run_evaluation(system.build_plan(chunk_seconds=10), dataset)
    assert system.load_count == 0


@pytest.mark.slow
def test_transcripts_are_kept_if_the_model_fails_to_load(dataset):
    def fail_to_load():
        raise RuntimeError("no weights")

    run_evaluation(RecordingSystem(None).build_plan(), dataset)
    [path] = dataset.with_name("results").glob("*/transcripts.jsonl")
    content = path.read_bytes()
    with pytest.raises(RuntimeError, match="no weights"):
        run_evaluation(replace(RecordingSystem(10).build_plan(chunk_seconds=10), load=fail_to_load), dataset)
    assert path.read_bytes() == content
