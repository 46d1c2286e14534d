import json
import os
from collections import Counter
from dataclasses import replace

import numpy as np
import parselmouth
import pytest
from support.recordings import make_clip, make_waveform

from asr_atlas.api.datasets import load_clips
from asr_atlas.cli.main import main
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation import measurement
from asr_atlas.curation.measurement import measure_prosody
from asr_atlas.curation.statistics import compute_statistics


def make_tone(hertz, amplitude=0.1, seconds=1.0):
    """Return a sine tone of frequency `hertz`, or a linear glide if `hertz` is a pair."""
    frequency = np.linspace(*np.broadcast_to(hertz, 2), round(16000 * seconds))
    return (amplitude * np.sin(2 * np.pi * frequency.cumsum() / 16000)).astype(np.float32)


@pytest.mark.parametrize(("hertz", "amplitude"), [(110, 0.5), (220, 0.1), (440, 0.01)])
def test_prosody_of_a_tone_equals_its_frequency_and_level(hertz, amplitude):
    level = 20 * np.log10(amplitude / np.sqrt(2) / 2e-5)
    prosody = measure_prosody(make_tone(hertz, amplitude))
    assert prosody == pytest.approx((1, hertz, 0, 0, level, level), abs=0.05)


def test_a_glide_has_the_spread_of_a_uniform_distribution():
    glide = measure_prosody(make_tone((150, 250), seconds=4))
    actual = (glide.pitch_mean, glide.pitch_deviation, glide.pitch_range)
    assert actual == pytest.approx((200, 100 / np.sqrt(12), 100), rel=0.02)


def test_prosody_equals_direct_parselmouth_calls():
    clips = load_clips("demo", language="ro")
    expected = []
    for clip in clips:
        signal = parselmouth.Sound(clip.load_waveform().astype(float), 16000)
        pitch = [value for value in signal.to_pitch().selected_array["frequency"] if value]
        level = signal.to_intensity()
        expected.append(
            [np.mean(pitch), np.std(pitch), np.ptp(pitch), level.values.mean(), level.get_average()]
        )
    actual = compute_statistics({"demo": clips}, skip=["entities"]).groups["demo"]["prosody"]
    assert list(actual.values()) == pytest.approx([*np.mean(expected, axis=0), 0], rel=1e-12)


@pytest.mark.slow
def test_entities_equal_direct_spacy_calls(shared_data):
    pipeline = pytest.importorskip("ro_core_news_md").load()
    clips = load_clips(shared_data / "common-voice/ro")
    clips = [*clips, replace(clips[0], text="Ion Popescu a plătit 90.000 de lei la Cluj. București, 3 mai")]
    documents = list(map(pipeline, (clip.text for clip in clips)))
    counts = Counter(entity.label_ for document in documents for entity in document.ents)
    actual = compute_statistics({"ro": clips}, skip=["prosody"]).groups["ro"]["entities"]
    assert (actual["counts"], actual["tokens"]) == (counts, sum(map(len, documents)))
    assert counts.total() > 15


@pytest.mark.skipif(measurement.cpu_count() < 2, reason="one core")
@pytest.mark.slow
def test_measure_audio_runs_in_worker_processes(monkeypatch):
    monkeypatch.setattr(measurement, "_CLIPS_PER_WORKER", 2)
    clips = [make_clip(str(n), make_tone(200, seconds=(n + 1) / 10)) for n in range(4)]
    actual = list(
        measurement.measure_audio(lambda waveform: (len(waveform), os.getpid()), clips, "", processes=True)
    )
    assert [length for length, _ in actual] == [1600, 3200, 4800, 6400]
    assert os.getpid() not in {pid for _, pid in actual}


@pytest.mark.slow
def test_stats_command_reports_each_corpus_and_source(tmp_path, capsys):
    import spacy

    pipeline = spacy.blank("ro")
    pipeline.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "Cluj"}])
    pipeline.to_disk(tmp_path / "ner")
    news = [
        make_clip("a", make_tone(100, seconds=1), text="La Cluj plouă.", domain="tv", split="train"),
        make_clip("b", make_tone(200, seconds=3), text="Ninge", domain="radio", split="test"),
    ]
    write_dataset(news, tmp_path / "news")
    write_dataset([make_clip("c", np.zeros(8000, np.float32), text="")], tmp_path / "quiet")
    datasets = [str(tmp_path / "news"), str(tmp_path / "quiet")]
    options = ["--spacy-model", str(tmp_path / "ner"), "--out", str(tmp_path / "stats")]
    assert main(["dataset", "stats", *datasets, *options]) == 0

    groups = json.loads((tmp_path / "stats/stats.json").read_text())["groups"]
    assert list(groups) == ["news: radio", "news: tv", "news", "quiet"]
    assert groups["news"]["seconds"] == {"total": 4, "min": 1, "max": 3, "mean": 2, "deviation": 1}
    assert groups["news"]["prosody"]["pitch_mean"] == pytest.approx(150, abs=0.1)
    assert (tmp_path / "stats/entities.csv").read_text().splitlines()[-1] == "TOTAL,0.00,25.00,20.00,–"
    assert "quiet: 1 clips have no pitch" in capsys.readouterr().out
    assert len(list((tmp_path / "stats").glob("*.svg"))) == 4


def test_durations_are_those_of_the_decoded_audio_in_any_format_or_span():
    whole = load_clips("demo")[0]
    clips = [
        whole,
        replace(whole, start=0.0, end=1.0),
        replace(whole, start=0.5, end=1.25),
        make_clip("a", make_waveform(2, 0)),
    ]
    expected = [len(whole.load_waveform()) / 16000, 1, 0.75, 2]
    assert list(measurement.measure_durations(clips)) == pytest.approx(expected, abs=1e-3)
