"""What each format version wrote still opens whole. Add a directory for a new version; never edit an old one.

The clips are synthetic, and the system is the tests' `FakeSystem`.
"""

import shutil
from pathlib import Path

import pytest
from datasets import load_dataset
from support.runs import FakeSystem

from asr_atlas import evaluate_model
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.cli.main import main
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.submissions.queue import open_queue


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda directory: directory.name)
def stored_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.parametrize("name", ["run", "counts-only"])
def test_run_gives_its_scores_and_its_report(stored_directory, name):
    (summary,) = score_runs(load_runs(stored_directory / name))["systems"]
    word = summary["word"]
    assert (word["errors"], word["reference_length"], word["resampled"]) == (15, 55, {"speaker": 6})
    assert (summary["char"]["errors"], summary["speed"]["audio_seconds"]) == (66, 0.075)
    assert main(["report", str(stored_directory / name), "--out", str(stored_directory / "page.html")]) == 0


def test_counts_only_run_pairs_with_a_new_run_in_another_clip_order(stored_directory):
    clips = load_dataset(
        str(stored_directory / "dataset"), split="test", cache_dir=str(stored_directory / "cache")
    )
    evaluate_model(
        FakeSystem(0.3).build_plan("new"), clips.select(range(5, -1, -1)), out=stored_directory / "out"
    )
    (pair,) = score_runs(
        [*load_runs(stored_directory / "counts-only"), *load_runs(stored_directory / "out")]
    )["comparison"]["pairs"]
    assert (pair["clips"], pair["difference"]) == (6, 0)


def test_run_resumes_without_transcribing_a_clip(stored_directory):
    shutil.copytree(stored_directory / "run", stored_directory / "out" / "example--parrot")
    system = FakeSystem()
    scores = evaluate_model(
        system.build_plan("example/parrot"), stored_directory / "dataset", out=stored_directory / "out"
    )
    assert (scores["systems"][0]["word"]["errors"], system.transcribed_numbers) == (15, [])


def test_a_built_dataset_loads(stored_directory):
    rows = load_dataset(
        str(stored_directory / "dataset"), split="test", cache_dir=str(stored_directory / "cache")
    )
    assert list(rows["speaker"]) == [f"s{number}" for number in range(6)]


def test_review_keeps_its_decisions(stored_directory):
    assert (
        main(
            [
                "dataset",
                "review",
                str(stored_directory / "dataset"),
                "--out",
                str(stored_directory / "review"),
                "--export",
            ]
        )
        == 0
    )
    clips = select([stored_directory / "review"], DataOptions())[0].clips
    assert ([clip.id for clip in clips], clips[0].text) == (["0", "2", "3", "4", "5"], "uno corregido")


def test_a_queue_keeps_its_submissions(stored_directory):
    (entry,) = open_queue(str(stored_directory / "queue")).read()
    assert (entry.model, entry.status, entry.reason) == ("example/model", "failed", "It does not load.")
