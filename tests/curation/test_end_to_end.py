"""From recordings to a score with the commands of docs/curation.md, real Whisper and a real browser."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from support.browser import launch_chromium, open_page
from support.recordings import join_waveforms, make_clip, make_waveform

from asr_atlas.api.datasets import load_clips
from asr_atlas.api.selecting import DataOptions, load_splits
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.vad import SpeechDetector
from asr_atlas.cli.main import main
from asr_atlas.corpora.writer import write_dataset

pytestmark = pytest.mark.slow
TINY = "--model openai/whisper-tiny"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(line):
    return main(line.split())


def load_all_clips(directory):
    return [clip for clips in load_splits(directory, DataOptions()).values() for clip in clips]


@contextmanager
def open_review_page(browser, options, stop_signal=signal.SIGINT):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "asr_atlas", *f"dataset review drafts --out reviewed {options}".split()]
    with subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.PIPE, text=True) as server:
        try:
            with open_page(browser, server.stdout.readline().strip()) as page:
                page.wait_for_selector("#title:has-text('Clip')", timeout=120_000)
                yield page
        finally:
            server.send_signal(stop_signal)
            server.wait(120)


def press_and_wait(page, keys):
    """Press `keys`, and wait for the next clip or the end of the review."""
    title = page.inner_text("#title")
    page.keyboard.press(keys)
    page.wait_for_function(
        "old => document.querySelector('#clip').hidden || document.querySelector('#title').innerText != old",
        arg=title,
    )


def replace_text(page, text):
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def test_twenty_recordings_become_a_reviewed_split_and_scored_corpus(shared_data, tmp_path, capsys):
    from datasets import load_dataset

    sentences = load_clips(shared_data / "common-voice/ro")
    detector, expected_sentences = SpeechDetector(), {}
    (tmp_path / "recordings").mkdir()
    for n in range(20):
        trim = n % 2 == 1
        sources = [sentences[(4 * n + k) % len(sentences)] for k in range(5 if trim else 3)]
        waveform, spans = join_waveforms([clip.load_waveform() for clip in sources], detector, trim)
        (tmp_path / f"recordings/{n}.flac").write_bytes(encode(waveform, "flac"))
        expected_sentences[f"{n}.flac"] = list(zip(spans, sources, strict=True))
    assert run_command(f"dataset segment recordings --language ro {TINY} --out drafts") == 0
    drafts = load_all_clips("drafts")
    assert max(clip.duration for clip in drafts) < 10

    # Only a cut between two sentences counts, though one inside a sentence may be between words too.
    def is_between_sentences(clip, edge):
        time = float(clip.extra[f"recording_{edge}"])
        return not any(
            start + 0.1 < time < end - 0.15 for (start, end), _ in expected_sentences[clip.recording]
        )

    cuts = [(before, after) for before, after in pairwise(drafts) if before.recording == after.recording]
    assert len(cuts) >= 15
    clean_count = sum(
        is_between_sentences(before, "end") and is_between_sentences(after, "start") for before, after in cuts
    )
    assert clean_count >= 0.9 * len(cuts)
    assert run_command(f"eval {TINY} --dataset drafts --out refused") == 2
    assert "--machine-references" in capsys.readouterr().err

    with launch_chromium() as browser, open_review_page(browser, "--reviewer ana") as page:
        for clip in drafts:
            start, end = (float(clip.extra[f"recording_{edge}"]) for edge in ("start", "end"))
            candidates = expected_sentences[clip.recording]
            text = " ".join(source.text for span, source in candidates if start < sum(span) / 2 < end)
            replace_text(page, text)
            press_and_wait(page, "Enter" if text else "Control+6")
    assert run_command("dataset split reviewed --out corpus") == 0
    assert run_command("dataset split corpus --check") == 0
    assert run_command("dataset build corpus --out built") == 0
    assert set(load_dataset("built", cache_dir="cache")) == {"train", "validation", "test"}
    assert run_command(f"eval {TINY} --dataset built --out results") == 0
    (lines,) = (tmp_path / "results").glob("*/transcripts.jsonl")
    assert {json.loads(line)["text_origin"] for line in lines.read_text().splitlines()} == {"human"}


def test_segmenting_resumes_reads_video_and_reports_a_broken_file(tmp_path, monkeypatch, capsys):
    import av

    from asr_atlas.curation.segmentation.word_timing import WhisperWordTimer

    demo = load_clips("demo", language="es")
    waveform, _ = join_waveforms([clip.load_waveform() for clip in demo[:3]], SpeechDetector(), trim=False)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.wav").write_bytes(encode(demo[3].load_waveform()))
    with av.open(tmp_path / "in/b.mp4", "w") as video:
        video_stream, audio_stream = (
            video.add_stream("mpeg4", rate=1),
            video.add_stream("aac", rate=16000, layout="mono"),
        )
        frame = av.AudioFrame.from_ndarray(waveform[None], format="fltp", layout="mono")
        frame.sample_rate = 16000
        for stream, content in ((video_stream, av.VideoFrame(640, 480, "yuv420p")), (audio_stream, frame)):
            video.mux([*stream.encode(content), *stream.encode(None)])

    batches, time_words = [], WhisperWordTimer.time_words

    def interrupt_second_call(self, windows):
        batches.append([len(window) for window in windows])
        if len(batches) == 2:
            raise KeyboardInterrupt
        return time_words(self, windows)

    monkeypatch.setattr(WhisperWordTimer, "time_words", interrupt_second_call)
    command = f"dataset segment in --language es {TINY} --out drafts"
    assert run_command(command) == 130
    assert run_command(command) == 0
    assert batches[2] == batches[1] != batches[0]
    drafts, batch_count = load_all_clips("drafts"), len(batches)
    assert {(clip.recording, clip.text_origin) for clip in drafts} == {
        ("a.wav", "machine"),
        ("b.mp4", "machine"),
    }
    assert {clip.extra["drafted_by"] for clip in drafts} == {"whisper-tiny"}
    assert sum(len(clip.text.split()) for clip in drafts) > 0.7 * sum(len(clip.text.split()) for clip in demo)

    (tmp_path / "in/c.mp3").write_text("not audio")
    assert run_command(command) == 1
    assert "c.mp3: not readable as audio" in capsys.readouterr().err
    assert run_command(f"{command} --max-seconds 5") == 2
    assert run_command(f"{command} --max-seconds 5 --overwrite") == 1
    assert max(clip.duration for clip in load_all_clips("drafts")) < 5
    assert len(batches) == batch_count


def test_two_reviewers_disagree_and_a_third_settles_it_by_keyboard(tmp_path, capsys):
    texts = ["au furat 100 de lei", "<img src=x onerror=alert(1)> ${1} {{x}}", "un oras", "la la"]
    drafts = [
        make_clip(
            str(n),
            make_waveform(1, n),
            text=text,
            text_origin="machine",
            extra={"flag_reasons": "music: loud" if n == 3 else ""},
        )
        for n, text in enumerate(texts)
    ]
    write_dataset(drafts, tmp_path / "drafts")
    with launch_chromium() as browser:
        # After SIGKILL, only the edits that were written immediately survive.
        with open_review_page(browser, "--reviewer Ana", signal.SIGKILL) as page:
            page.keyboard.press("Escape")
            page.wait_for_function("document.querySelector('#player').currentTime > 0")
            page.keyboard.press("Control+Enter")
            expect(page.locator("#text")).to_have_value("au furat o sută de lei")
            press_and_wait(page, "Enter")
            expect(page.locator("#text")).to_have_value(texts[1])
            press_and_wait(page, "Alt+ArrowDown")
            replace_text(page, "un oraș")
            press_and_wait(page, "Enter")
            expect(page.locator("#flags")).to_have_text("music: loud")
            press_and_wait(page, "Control+2")
            press_and_wait(page, "Alt+ArrowUp")
            expect(page.locator("#state")).to_have_text("You rejected this for music")
        with open_review_page(browser, "--reviewer dan") as page:
            expect(page.locator("#text")).to_have_value(texts[0])
            replace_text(page, "Au furat o sută de lei.")
            for keys in ("Enter", "Alt+ArrowDown", "Enter", "Control+2"):
                press_and_wait(page, keys)
        with open_review_page(browser, "--reviewer eva --settle") as page:
            expect(page.locator("#versions button")).to_contain_text(["ana: un oraș", "dan: un oras"])
            press_and_wait(page, "Control+8")
            expect(page.locator("#done")).to_be_visible()

    assert [(clip.text, clip.text_origin, clip.extra["review"]) for clip in load_all_clips("reviewed")] == [
        ("au furat o sută de lei", "human", "agreed"),
        (texts[1], "machine", "unreviewed"),
        ("un oraș", "human", "settled"),
    ]
    assert run_command("dataset review drafts --out reviewed --export") == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "Rejected for music 1 Cross-checked clips 3" in report
    assert "both kept the clip 50.0% Words that differ 12.5%" in report
