"""A system that cannot transcribe stops the run with its cause, and one with a few bad clips does not."""

import json
import sys
import threading

import pytest
from support.runs import decode_clip_number, make_corpus, make_sentence

from asr_atlas import evaluate_model
from asr_atlas.cli.main import main
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.utils.errors import RunError

pytestmark = pytest.mark.slow


@pytest.fixture
def manifest(tmp_path):
    return make_corpus(tmp_path / "data", 120)


@pytest.fixture
def evaluate(manifest, tmp_path):
    def evaluate(should_fail, **options):
        """Return the system's scores. `evaluate.calls` has the number of each clip that it was given."""

        def transcribe(samples, language):
            evaluate.calls.append(number := decode_clip_number(samples))
            if should_fail(number):
                raise RuntimeError("no licence")
            return make_sentence(number)

        evaluate.calls = []
        scores = evaluate_model(transcribe, manifest, out=tmp_path / "out", revision="1", **options)
        return scores["systems"][0]

    return evaluate


def read_errors(output_directory):
    lines = next(output_directory.glob("*/transcripts.jsonl")).read_text().splitlines()
    return [error for line in lines if (error := json.loads(line)["error"])]


@pytest.mark.parametrize("concurrency", [1, 4])
def test_system_that_always_fails_is_stopped_early_and_resumes(evaluate, concurrency):
    with pytest.raises(RunError, match=r"none succeeded.*RuntimeError: no licence"):
        evaluate(lambda _: True, concurrency=concurrency)
    assert len(evaluate.calls) < 25
    assert evaluate(lambda _: False)["complete"]


@pytest.mark.parametrize(
    "should_fail",
    [lambda number: number % 2 == 0, lambda number: number % 7 > 3],
    ids=["first language", "longest clips"],
)
def test_failures_in_the_first_batches_do_not_stop_the_run_or_its_retry(evaluate, should_fail):
    failing = [number for number in range(120) if should_fail(number)]
    assert evaluate(should_fail)["failed"] == len(failing)
    assert sorted(evaluate.calls) == list(range(120))
    assert evaluate(should_fail)["failed"] == len(failing)
    assert sorted(evaluate.calls) == failing


def test_resumed_run_stops_if_its_new_clips_all_fail(evaluate):
    evaluate(lambda _: False, limit=4)
    with pytest.raises(RunError, match="no licence"):
        evaluate(lambda _: True)
    assert len(evaluate.calls) < 25


def test_unreadable_audio_is_not_the_failure_of_the_system(evaluate, manifest):
    for number in range(118):
        manifest.with_name(f"{number}.wav").write_text("not audio")
    assert evaluate(lambda _: False)["failed"] == 118


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def run(samples, language): sys.exit()", "called sys.exit()"),
        ("def run(samples, language): sys.exit('no GPU')", "called sys.exit('no GPU')"),
        ("def run(samples, language): return {'text': 'hola'}", "returned dict"),
        ("sys.exit(0)", "called sys.exit(0) when imported"),
    ],
)
def test_broken_function_exits_with_its_cause_and_runs_once_repaired(
    manifest, tmp_path, capsys, source, message
):
    (script := tmp_path / "broken.py").write_text(f"import sys\n{source}")
    arguments = ["eval", "--model", f"python:{script}:run", "--dataset", str(manifest)]
    assert main([*arguments, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    script.write_text("def run(samples, language): return 'hola'")
    assert main([*arguments, "--out", str(tmp_path / "out")]) == 0


def test_timeout_fails_the_clip_and_ends_the_function(evaluate, tmp_path):
    has_ended = threading.Event()

    def hang_on_one_clip(number):
        if number == 3:
            try:
                while True:
                    has_ended.wait(0.01)
            finally:
                has_ended.set()

    assert evaluate(hang_on_one_clip, timeout=2)["failed"] == 1
    assert read_errors(tmp_path / "out") == [
        "TimeoutError: the function did not return within the timeout of 2 s"
    ]
    assert has_ended.wait(30)


def test_credential_and_paths_of_a_command_reach_no_output(tmp_path, capsys):
    manifest, output_directory = make_corpus(tmp_path / "data", 3), tmp_path / "out"
    (script := tmp_path / "private" / "client.py").parent.mkdir()
    script.write_text(
        "import os, sys\n"
        "if len(sys.stdin.buffer.read()) < 380: sys.exit(f'{__file__} rejects {sys.argv[2]}')\n"
        "print(os.environ['SIZE'], os.environ['MY_KEY'])"
    )

    def evaluate(key):
        model = f"command:MY_KEY=env-{key} SIZE=large {sys.executable} -S {script} --api-key {key}"
        return main(["eval", "--model", model, "--dataset", str(manifest), "--out", str(output_directory)])

    assert evaluate("first-credential") == evaluate("other-credential") == 1
    (run_path,) = output_directory.glob("*/run.json")
    assert read_errors(output_directory)[0].endswith("status 1: .../client.py rejects ***")
    assert "large ***" in run_path.with_name("transcripts.jsonl").read_text()
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    output = "".join([*capsys.readouterr(), *(f"{path} {path.read_bytes()}" for path in files)])
    assert "-credential" not in output
    assert str(script.parent) not in output


@pytest.mark.parametrize("key", ["", " --token first-credential"])
def test_run_that_is_named_after_a_path_or_credential_resumes(tmp_path, key):
    manifest, output_directory = make_corpus(tmp_path / "data", 2), tmp_path / "out"
    (script := tmp_path / "client.sh").write_text("echo hola")
    model = f"command:sh {script}{key}"
    evaluate_model(model, manifest, out=output_directory)
    (run_path,) = output_directory.glob("*/run.json")
    record = json.loads(run_path.read_text())
    run_path.write_text(json.dumps(record | {"name": model, "model": model}))
    run_path.parent.rename(output_directory / f"earlier{key}")

    scores = evaluate_model(model.replace("first", "other"), manifest, out=output_directory)
    (resumed_path,) = output_directory.glob("*/run.json")
    assert resumed_path.parent.name == (run_path.parent.name if key else "earlier")
    assert scores["systems"][0]["name"] == record["name"]
    assert json.loads(resumed_path.read_text())["inference_seconds"] == record["inference_seconds"]


def test_stored_runs_that_differ_only_in_their_key_open_under_distinct_names(tmp_path):
    manifest, output_directory = make_corpus(tmp_path / "data", 2), tmp_path / "out"
    evaluate_model(["command:echo uno", "command:echo dos"], manifest, out=output_directory)
    for index, path in enumerate(sorted(output_directory.glob("*/run.json"))):
        model = f"command:echo --api-key credential-{index}"
        changes = {"name": model, "model": model, "started": f"2026-01-0{index + 1}T00:00:00+00:00"}
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    assert [run.name for run in load_runs(output_directory)] == [
        "command:echo --api-key ***",
        "command:echo --api-key *** (started 2026-01-02T00:00:00+00:00)",
    ]
