"""espeak-ng runs for real. ElevenLabs is a loopback server that follows its client, elevenlabs 2.86."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
from support.recordings import make_clip, make_waveform

from asr_atlas.api.selecting import DataOptions, load_splits
from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.leaks import find_overlaps
from asr_atlas.curation.measurement import sum_durations

KEY = "sk-0f-the-fake-server-77c1"
pytestmark = pytest.mark.slow
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")


class FakeElevenLabsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.build_response(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def build_response(self, body):
        if self.headers["xi-api-key"] != KEY:
            return 401, json.dumps({"detail": f"invalid key {self.headers['xi-api-key']}"}).encode()
        if self.path != "/v1/text-to-speech/Voice1?output_format=wav_16000":
            return 404, b"{}"
        if "language_code" in body and body["model_id"] == "eleven_multilingual_v2":
            return 400, b"{}"
        if status := self.server.faults.pop(body["text"], None):
            return status, b"{}"
        self.server.billed_requests.append(body)
        return 200, encode(make_waveform(self.server.seconds, len(self.server.billed_requests)))

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeElevenLabsHandler) as server:
        server.billed_requests, server.faults, server.seconds = [], {}, 3.6
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ELEVENLABS_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ELEVENLABS_API_KEY", KEY)
        yield server
        server.shutdown()


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splits = ["train"] * 20 + ["validation"] * 4 + ["test"]
    clips = [make_clip(f"c{n}", make_waveform(3.6, 100 + n), split=split) for n, split in enumerate(splits)]
    write_dataset(clips, tmp_path / "corpus")
    return clips


def run_synthesize(line):
    return main(["dataset", "synthesize", *line.split()])


def test_mixes_synthesize_only_the_sentences_that_they_need(service, corpus):
    from datasets import Audio, load_dataset

    command = "corpus --out out --engine elevenlabs --voice Voice1 --hours 0.0059 --concurrency 1"
    assert run_synthesize(command) == 0
    assert len(service.billed_requests) == 6 + 2
    for name, synthetic in (("natural", 0), ("synthetic", 6), ("mixed", 3)):
        splits = load_splits(f"out/{name}", DataOptions())
        assert {split: len(clips) for split, clips in splits.items()} == {"train": 6, "validation": 2}
        assert sum(clip.synthetic for clip in splits["train"]) == synthetic
        assert len({clip.text for clip in splits["train"]}) == 6
    assert run_synthesize(command) == 0
    assert len(service.billed_requests) == 8

    synthetic_clips = load_splits("out", DataOptions())["train"]
    (overlap,) = find_overlaps({"synthetic": synthetic_clips, "test": corpus})
    assert len(overlap.leaks["audio"]) == 6
    rows = load_dataset("out", split="train", cache_dir="cache").cast_column("audio", Audio(decode=False))
    assert list(rows["synthetic"]) == [True] * 6


def test_a_slow_voice_still_fills_the_mixed_set(service, corpus):
    service.seconds = 5.4
    assert run_synthesize("corpus --out out --engine elevenlabs --voice Voice1 --hours 0.0059") == 0
    mixed = load_splits("out/mixed", DataOptions())["train"]
    assert sorted(clip.synthetic for clip in mixed) == [False] * 3 + [True] * 2
    assert len({clip.text for clip in mixed}) == 5
    assert len(load_splits("out/synthetic", DataOptions())["train"]) == 4


def test_too_little_data_is_detected_before_any_request(service, corpus, capsys):
    assert run_synthesize("corpus --out out --engine elevenlabs --voice Voice1 --hours 3") == 2
    assert "3 hours of natural speech in train are needed" in capsys.readouterr().err
    assert not service.billed_requests


def test_rejected_sentence_is_reported_and_rate_limited_request_is_retried(service, corpus, capsys):
    service.faults = {"text c1": 422, "text c2": 429}
    command = "corpus --out out --engine elevenlabs:eleven_v3 --voice Voice1"
    assert run_synthesize(command) == 1
    assert "Not synthesized: c1: HTTP 422" in capsys.readouterr().err
    assert run_synthesize(f"{command} --overwrite") == 0
    billed_texts = [body["text"] for body in service.billed_requests]
    assert sorted(billed_texts) == sorted(clip.text for clip in corpus if clip.split != "test")
    assert {body["language_code"] for body in service.billed_requests} == {"ro"}


def test_invalid_key_aborts_without_being_printed(service, corpus, capsys, monkeypatch):
    monkeypatch.setenv("ELEVENLABS_API_KEY", "sk-wrong-0123456789")
    assert run_synthesize("corpus --out out --engine elevenlabs --voice Voice1") == 2
    stderr = capsys.readouterr().err
    assert "Check ELEVENLABS_API_KEY" in stderr
    assert "0123456789" not in stderr


@needs_espeak
def test_espeak_synthesizes_a_text_file_without_interpreting_its_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lines = ["Bună ziua, țară!", "--version [[h@l'oU]] $(ls)", "", "..."]
    (tmp_path / "lines.txt").write_text("\r\n".join(lines), "utf-16")
    assert run_synthesize("lines.txt --language ro --out out") == 0
    synthetic_clips = load_splits("out", DataOptions())["train"]
    assert [(clip.text, clip.synthetic) for clip in synthetic_clips] == [(line, True) for line in lines[:2]]
    assert 2 < sum_durations(synthetic_clips) < 10
    assert run_synthesize("lines.txt --language gl --out galician") == 2
    assert "does not speak 'gl'" in capsys.readouterr().err
    (tmp_path / "lines.txt").write_text("\n")
    assert run_synthesize("lines.txt --language ro --out empty") == 2
    assert "lines.txt is empty" in capsys.readouterr().err


def test_clip_from_the_second_channel_gets_a_mono_reading(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("call.wav", np.stack([make_waveform(1, 0), make_waveform(1, 1)], axis=1), 16000)
    (tmp_path / "calls.csv").write_text("audio,text,language,channel\ncall.wav,bună ziua,ro,right\n", "utf-8")
    assert run_synthesize("calls.csv --out out --engine elevenlabs --voice Voice1") == 0
    (clip,) = load_splits("out", DataOptions())["train"]
    assert len(clip.load_waveform()) == round(service.seconds * 16000)
