"""A clip's channel and its audio warning, through runs, builds, curation and playback."""

import json
from dataclasses import replace

import numpy as np
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient
from support.media import assert_close, encode_channels, make_waveform
from support.runs import FakeSystem

from asr_atlas import InputError, evaluate_model
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.app.audio_route import AudioRoute
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.audio.decoding import decode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.duplicates import find_duplicate_audio
from asr_atlas.curation.measurement import measure_audio, measure_durations
from asr_atlas.runs.store import compute_clip_digest
from asr_atlas.systems.contamination import TrainingIndex, compute_clip_hashes
from asr_atlas.utils.hashing import compute_digest

WAVEFORMS = [make_waveform(1), 0.5 * make_waveform(1, seed=1)]
TEXTS = ["good morning", "thank you for calling"]


class NearestWaveformSystem(FakeSystem):
    def transcribe(self, clips, code):
        return [TEXTS[np.argmax(np.stack(WAVEFORMS)[:, :4000] @ samples[:4000])] for samples in clips]


def write_manifest(directory, rows):
    path = directory / "manifest.jsonl"
    path.write_text("".join(json.dumps({"language": "en", **row}) + "\n" for row in rows))
    return path


def run_evaluation(manifest):
    output_directory = manifest.with_name("results")
    scores = evaluate_model(
        NearestWaveformSystem().build_plan(), manifest, out=output_directory, progress=False
    )
    [transcripts] = output_directory.glob("*/transcripts.jsonl")
    return scores["systems"][0], [json.loads(line) for line in transcripts.read_text().splitlines()]


def load_clips(source, **options):
    return select([source], DataOptions(**options))[0].clips


@pytest.fixture
def clips(tmp_path):
    path = tmp_path / "audio" / "call.wav"
    path.parent.mkdir()
    path.write_bytes(encode_channels(WAVEFORMS))
    return [
        Clip(id=f"c{index}", audio=AudioFile(path), text=text, language="en", corpus="calls", channel=index)
        for index, text in enumerate(TEXTS)
    ]


@pytest.fixture
def manifest(clips, tmp_path):
    rows = [
        {"id": clip.id, "audio": "audio/call.wav", "text": clip.text, "channel": clip.channel}
        for clip in clips
    ]
    return write_manifest(tmp_path, rows)


@pytest.mark.slow
def test_eval_transcribes_each_channel(manifest):
    system, lines = run_evaluation(manifest)
    assert system["wer"] == 0
    assert [line["channel"] for line in lines] == [0, 1]
    for field in ("audio_digest", "audio_stamp"):
        assert lines[0][field] != lines[1][field]


def test_digest_without_a_channel_is_that_of_stored_runs(clips):
    clip = replace(clips[0], channel=None)
    assert compute_clip_digest(clip, b"audio") == compute_digest(b"audio")
    assert (
        compute_clip_digest(replace(clip, start=0.0, end=1.5), b"audio")
        == compute_digest(b"audio") + "@0.0:1.5"
    )


@pytest.mark.slow
def test_explorer_plays_the_selected_channel(manifest):
    run_evaluation(manifest)
    store = ResultsStore(str(manifest.with_name("results")))
    results = store.benchmarks[0].result_sets[0]
    client = TestClient(Starlette(routes=[AudioRoute(store, shared=False).route]))
    response = client.get(
        "/atlas/clip", params={"results": results.key, "system": next(iter(results.runs)), "row": 1}
    )
    assert_close(decode(response.content), WAVEFORMS[1])


def test_build_stores_the_selected_channel(manifest, tmp_path):
    write_dataset(load_clips(manifest), tmp_path / "built")
    for clip, expected in zip(load_clips(tmp_path / "built"), WAVEFORMS, strict=True):
        assert_close(clip.load_waveform(), expected)


def test_build_of_the_mix_reads_back_as_the_mix(clips, tmp_path):
    write_dataset([replace(clips[1], channel=None, extra={"channel": "1"})], tmp_path / "built")
    assert_close(load_clips(tmp_path / "built")[0].load_waveform(), np.mean(WAVEFORMS, axis=0))


def test_build_keeps_inverted_stereo_audible(clips, tmp_path):
    clips[0].audio.fetch().write_bytes(encode_channels([WAVEFORMS[0], -WAVEFORMS[0]]))
    write_dataset([replace(clips[0], channel=None)], tmp_path / "built")
    assert_close(load_clips(tmp_path / "built")[0].load_waveform(), WAVEFORMS[0])


def test_restore_selects_the_channel_again(clips, tmp_path):
    restricted = [replace(clip, extra={"sharing": "text only"}) for clip in clips]
    write_dataset(restricted, tmp_path / "listed", shareable=True)
    restored = load_clips(tmp_path / "listed", copy=tmp_path / "audio")
    assert [clip.channel for clip in restored] == [0, 1]
    assert_close(restored[1].load_waveform(), WAVEFORMS[1])


@pytest.mark.slow
def test_curation_and_training_read_the_selected_channel(clips, tmp_path):
    from asr_atlas.training.examples import AudioStore, write_audio_store

    assert list(measure_audio(np.std, clips, "")) == pytest.approx(np.std(WAVEFORMS, axis=1), abs=1e-4)
    write_audio_store(tmp_path / "audio.pcm", clips)
    assert_close(AudioStore(tmp_path / "audio.pcm").read_waveform(1), WAVEFORMS[1])


def test_missing_channel_fails_with_its_cause(clips, tmp_path):
    clip, message = replace(clips[0], channel=2), "channel 2 was requested, but the file has channels 0 to 1"
    with pytest.raises(InputError, match=message):
        write_dataset([clip], tmp_path / "built")
    with pytest.raises(InputError, match=message):
        list(measure_durations([clip]))


def test_two_channels_are_not_duplicates_but_their_mix_duplicates_both(clips):
    assert list(find_duplicate_audio(clips)) == []
    assert list(find_duplicate_audio([*clips, replace(clips[1], text="other words")])) == [(1, 2)]
    assert set(find_duplicate_audio([*clips, replace(clips[0], text="other words", channel=None)])) == {
        (0, 2),
        (1, 2),
    }


def test_training_on_one_channel_does_not_mark_the_other_as_trained_on(clips):
    index = TrainingIndex(frozenset(compute_clip_hashes([(clips[0], "digest")], [])))
    assert ["audio" in index.find_overlap(clip, "digest") for clip in clips] == [True, False]
    index = TrainingIndex(frozenset(compute_clip_hashes([(replace(clips[0], channel=None), "digest")], [])))
    assert ["audio" in index.find_overlap(clip, "digest") for clip in clips] == [True, True]


@pytest.fixture
def truncated_manifest(tmp_path):
    content = encode_channels(WAVEFORMS[:1])
    (tmp_path / "short.wav").write_bytes(content[:-16_000])
    (tmp_path / "whole.wav").write_bytes(content)
    return write_manifest(
        tmp_path, [{"audio": name, "text": TEXTS[0]} for name in ("short.wav", "whole.wav")]
    )


@pytest.mark.slow
def test_eval_reports_truncation_also_when_it_reuses_the_transcript(truncated_manifest, caplog):
    warning = "the file is truncated: its header states 1.00 s but it has 0.50 s"
    for _ in range(2):
        caplog.clear()
        _, lines = run_evaluation(truncated_manifest)
        assert [line.get("audio_warning") for line in lines] == [warning, None]
        assert f"clip 'short': {warning}" in caplog.text


def test_build_reports_truncation(truncated_manifest, tmp_path, caplog):
    write_dataset(load_clips(truncated_manifest), tmp_path / "built")
    [message] = [message for message in caplog.messages if "truncated" in message]
    assert "short.wav" in message
    assert [clip.duration for clip in load_clips(tmp_path / "built")] == [0.5, 1.0]
