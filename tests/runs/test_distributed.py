"""Runs in real processes that are killed and resumed, and the protocol between ranks."""

import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from support.recordings import make_clip
from support.runs import FakeSystem, make_corpus
from torch.distributed import TCPStore

from asr_atlas.runs import distributed
from asr_atlas.runs.store import Outcome
from asr_atlas.utils.errors import RunError

pytestmark = pytest.mark.slow

CLIP_COUNT = 120
SYSTEM = """
import os, time
from pathlib import Path
from support.runs import FakeSystem, decode_clip_number

def transcribe(waveform, language):
    with Path(__file__).with_name("calls.log").open("a") as log:
        print(os.environ.get("RANK", 0), os.getpid(), decode_clip_number(waveform), file=log)
    time.sleep(float(os.environ["DELAY"]))
    return FakeSystem(0.2).predict(decode_clip_number(waveform))
"""


@pytest.fixture
def launch(tmp_path, repository):
    (tmp_path / "system.py").write_text(SYSTEM)
    (tmp_path / "calls.log").touch()
    manifest = make_corpus(tmp_path / "corpus", CLIP_COUNT)
    started = []

    def start_process(*, delay, processes=1):
        """Resume with an equal `delay`: after a changed variable, some stored clips are checked again."""
        command = [sys.executable]
        if processes > 1:
            command += ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
            command += ["--nproc-per-node", str(processes)]
        command.append(repository / "eval/run_eval.py")
        command += ["--model", "python:system.py:transcribe", "--dataset", manifest, "--out", "out"]
        environment = os.environ | {"PYTHONPATH": str(repository / "tests"), "DELAY": str(delay)}
        started.append(
            psutil.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start_process
    for process in started:
        if process.poll() is None:
            process.terminate()
        process.wait()
        process.stdout.close()


def read_calls(directory):
    return [tuple(map(int, line.split())) for line in (directory / "calls.log").read_text().splitlines()]


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, "the run ended before it could be killed"
        time.sleep(0.01)


def assert_transcripts_are_complete(directory):
    (path,) = directory.glob("out/*/transcripts.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["id"], line["prediction"]) for line in lines] == [
        (str(number), FakeSystem(0.2).predict(number)) for number in range(CLIP_COUNT)
    ]


def test_run_killed_three_times_equals_an_uninterrupted_run(launch, tmp_path):
    for call_count in sorted(random.Random(1).sample(range(1, CLIP_COUNT // 2), 3)):
        process = launch(delay=0.02)
        wait_until(lambda call_count=call_count: len(read_calls(tmp_path)) >= call_count, process)
        process.kill()
        process.wait()
    assert launch(delay=0.02).wait() == 0
    assert_transcripts_are_complete(tmp_path)
    # Only the clip in flight at each kill may be transcribed again.
    assert len(read_calls(tmp_path)) <= CLIP_COUNT + 3


def test_two_processes_resume_as_three_after_one_is_killed(launch, tmp_path):
    two_processes = launch(processes=2, delay=0.25)
    wait_until(lambda: sum(rank == 1 for rank, _, _ in read_calls(tmp_path)) >= 5, two_processes)
    psutil.Process(next(pid for rank, pid, _ in read_calls(tmp_path) if rank == 1)).kill()
    assert two_processes.wait() != 0
    earlier_call_count = len(read_calls(tmp_path))

    three_processes = launch(processes=3, delay=0.25)
    assert "python:system.py:transcribe" in three_processes.communicate()[0]
    assert three_processes.returncode == 0
    assert {rank for rank, _, _ in read_calls(tmp_path)[earlier_call_count:]} == {0, 1, 2}
    assert_transcripts_are_complete(tmp_path)
    assert len(read_calls(tmp_path)) <= CLIP_COUNT + 4


@pytest.fixture
def ranks():
    """Two ranks in this process, connected through a store on the loopback interface."""
    server = TCPStore("127.0.0.1", 0, is_master=True, timeout=timedelta(seconds=60))
    client = TCPStore("127.0.0.1", server.port, timeout=timedelta(seconds=60))
    return distributed.ProcessGroup(server, 0, 2), distributed.ProcessGroup(client, 1, 2)


def predict_ids(clips, on_batch):
    for clip in clips:
        on_batch([(clip, Outcome(prediction=clip.id))])


def test_rank_reports_a_missing_clip_and_then_serves_the_next_task(ranks, monkeypatch):
    monkeypatch.setattr(distributed, "_MAX_KEYS_PER_MESSAGE", 2)
    rank_zero, worker = ranks
    clips, results = [make_clip(str(number)) for number in range(11)], []
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(worker.serve, clips[:10], lambda run_name: predict_ids)
        try:
            with pytest.raises(RunError, match=r"Rank 1: its data has no clip .*'10'"):
                rank_zero.distribute("first", clips, predict_ids, lambda batch: None)
            rank_zero.distribute("second", clips[:10], predict_ids, results.extend)
        finally:
            rank_zero.shut_down()
        serving.result()
    assert sorted((clip.id, outcome.prediction) for clip, outcome in results) == [
        (clip.id, clip.id) for clip in clips[:10]
    ]


def test_rank_zero_keeps_its_results_when_another_rank_times_out(ranks, monkeypatch):
    monkeypatch.setattr(distributed, "_RESULT_TIMEOUT_SECONDS", 0.1)
    results = []
    with pytest.raises(RunError, match=r"Timed out .* rank 1"):
        ranks[0].distribute("first", [make_clip("a"), make_clip("b")], predict_ids, results.extend)
    assert [clip.id for clip, _ in results] == ["a"]
