import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support.runs import make_corpus, make_sentence

from asr_atlas.api.jobs import build_job
from asr_atlas.api.options import EvalOptions
from asr_atlas.app.result_sets import Filters
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.cli.main import main
from asr_atlas.runs.anonymize import build_corpus_pseudonyms
from asr_atlas.submissions.queue import Submission, SubmissionLimits, open_queue
from asr_atlas.submissions.validation import validate_submitted_model
from asr_atlas.submissions.worker import Worker
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError

MODEL_FILES = {"config.json": '{"model_type": "whisper"}', "model.safetensors": b"not really weights"}


def make_submission(model="org/model", revision="a" * 40, **fields):
    return Submission(model=model, revision=revision, benchmark="calls", training_data="none", **fields)


def add_submission(queue, new, **limits):
    queue.add(new, SubmissionLimits(**limits))


def set_queue(queue, submissions):
    def replace_all(queued):
        queued[:] = submissions

    queue.update(replace_all)


@pytest.fixture
def run_worker(tmp_path):
    """A function that runs `asr-atlas queue run` on a closed set of six clips."""
    manifest = make_corpus(tmp_path / "calls", clips=6, languages=["es"])

    def run(queue, *options):
        private = ["--dataset", str(manifest), "--out", str(tmp_path / "private"), "--device", "cpu"]
        return main(["queue", "run", str(queue), *private, *map(str, options)])

    return run


def test_a_branch_is_pinned_to_its_commit(hub):
    first = hub.add("org/model", MODEL_FILES).refs["main"]
    second = hub.add("org/model", MODEL_FILES | {"README.md": "new"}).refs["main"]
    assert validate_submitted_model(" https://huggingface.co/org/model/ ", "", 1) == ("org/model", second)
    assert validate_submitted_model("org/model", first, 1) == ("org/model", first)


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"config.json": "{}", "pytorch_model.bin": b"x"}, {}, "no model.safetensors"),
        ({"model.safetensors": b"x"}, {}, "no config.json"),
        (MODEL_FILES | {"config.json": '{"auto_map": {"AutoModel": "m.M"}}'}, {}, "needs code"),
        (
            MODEL_FILES | {"tokenizer_config.json": '{"auto_map": {"AutoTokenizer": ["t.T"]}}'},
            {},
            "needs code",
        ),
        (MODEL_FILES | {"config.json": '{"transformers_weights": "other.bin"}'}, {}, "not safetensors"),
        (
            MODEL_FILES | {"model.safetensors.index.json": '{"weight_map": {"w": "a.bin"}}'},
            {},
            "not safetensors",
        ),
        (MODEL_FILES | {"config.json": "[1]"}, {}, "not a valid configuration"),
        (MODEL_FILES | {"adapter_config.json": "{}"}, {}, "is an adapter"),
        (MODEL_FILES | {"model.safetensors": bytes(2000)}, {}, "the limit is"),
        (MODEL_FILES, {"gated": True}, "is gated"),
        (MODEL_FILES, {"private": True}, "no public model"),  # though the operator's own token could see it
    ],
)
def test_unsafe_model_is_rejected_with_the_reason(hub, files, settings, message):
    hub.add("org/model", files, **settings)
    with pytest.raises(InputError, match=message):
        validate_submitted_model("org/model", "", 1e-6)


@pytest.mark.parametrize("name", ["", "whisper", "command:echo a/b", "python:a/b.py:f", "../a", "a/b/c"])
def test_only_hub_ids_are_accepted(hub, name):
    with pytest.raises(InputError, match="owner/name"):
        validate_submitted_model(name, "", 1)
    assert not hub.requests


def test_missing_model_or_revision_is_named(hub):
    hub.add("org/model", MODEL_FILES)
    for model, revision in (("org/other", "main"), ("org/model", "v9")):
        with pytest.raises(InputError, match=f"no public model {model} at {revision}"):
            validate_submitted_model(model, revision, 1)


@pytest.mark.parametrize(
    ("earlier", "message"),
    [
        (make_submission("Org/Model"), "already in the queue"),
        (make_submission(status="finished"), "already on the leaderboard"),
    ],
)
def test_duplicate_commit_is_rejected(tmp_path, earlier, message):
    queue = open_queue(str(tmp_path))
    set_queue(queue, [earlier])
    with pytest.raises(InputError, match=message):
        add_submission(queue, make_submission())


@pytest.mark.parametrize("earlier", [make_submission(status="failed"), make_submission(revision="b" * 40)])
def test_failed_or_different_commit_does_not_block_a_submission(tmp_path, earlier):
    queue = open_queue(str(tmp_path))
    set_queue(queue, [earlier])
    add_submission(queue, make_submission())
    assert len(queue.read()) == 2


def test_daily_limits_survive_a_restart_and_expire(tmp_path):
    old = datetime.now(UTC) - timedelta(hours=25)
    limits = {"submissions_per_owner_per_day": 1, "submissions_per_day": 2}
    for entry in (make_submission("org/old", submitted=old), make_submission("org/a")):
        add_submission(open_queue(str(tmp_path)), entry, **limits)
    with pytest.raises(InputError, match="a day from org"):
        add_submission(open_queue(str(tmp_path)), make_submission("org/b"), **limits)
    add_submission(open_queue(str(tmp_path)), make_submission("other/a"), **limits)
    with pytest.raises(InputError, match="takes 2 models a day"):
        add_submission(open_queue(str(tmp_path)), make_submission("third/a"), **limits)


@pytest.mark.slow
@pytest.mark.parametrize(("on_hub", "writers"), [(False, 20), (True, 4)])
def test_simultaneous_submissions_are_each_kept_once(hub, tmp_path, on_hub, writers):
    location = "hf://datasets/org/requests" if on_hub else str(tmp_path)
    models = [f"owner{number}/model" for number in range(writers)]

    def try_submit(model):
        try:
            add_submission(
                open_queue(location), make_submission(model)
            )  # Each opens its own, as separate processes would.
        except InputError as error:
            return str(error)

    with ThreadPoolExecutor(writers + 1) as pool:
        rejections = [message for message in pool.map(try_submit, [models[0], *models]) if message]
    # The Hub's client takes a commit that changes nothing for a success, so both duplicates may pass.
    duplicate_rejection = [f"{models[0]} at aaaaaaa is already in the queue for calls."]
    assert rejections == duplicate_rejection or (on_hub and not rejections)
    assert sorted(entry.model for entry in open_queue(location).read()) == sorted(models)
    assert not on_hub or hub.repository("org/requests").private


@pytest.mark.parametrize(
    ("line", "message"), [("{", "line 2: invalid JSON"), ('{"format_version": 2}', "newer")]
)
def test_a_queue_that_cannot_be_read_is_never_overwritten(tmp_path, line, message):
    content = f"{make_submission().model_dump_json()}\n{line}\n"
    (tmp_path / "submissions.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        add_submission(open_queue(str(tmp_path)), make_submission("org/new"))
    assert (tmp_path / "submissions.jsonl").read_text() == content


@pytest.mark.slow
def test_the_queue_is_evaluated_and_published_without_references(
    hub, checkpoint, run_worker, tmp_path, capsys
):
    location = "hf://datasets/org/requests"
    queue = open_queue(location)
    add_submission(queue, make_submission("org/broken", hub.add("org/broken", MODEL_FILES).refs["main"]))
    hub.add("org/tiny", MODEL_FILES)  # a later commit, which must not be loaded
    # Published results hide the name of the maintainer's own corpus, so a submitter selects the pseudonym.
    selection = build_job([tmp_path / "calls"], EvalOptions()).selection
    (pseudonym,) = build_corpus_pseudonyms(selection.to_record()).values()
    add_submission(
        queue, make_submission("org/tiny", checkpoint, trained_on=(pseudonym,)).replace(benchmark=pseudonym)
    )
    add_submission(queue, make_submission("org/elsewhere").replace(benchmark="camoes"))

    assert run_worker(location, "--results", "hf://datasets/org/results") == 1
    broken, tiny, elsewhere = queue.read()
    assert (broken.status, tiny.status, elsewhere.status) == ("failed", "finished", "pending")
    assert "Cannot load org/broken" in broken.reason
    assert str(hub.home) not in broken.reason
    assert broken.reason in capsys.readouterr().out

    files = hub.repository("org/results").files()
    assert not [name for name in files if name.endswith((".jsonl", ".wav"))]
    assert not [
        name for name, data in files.items() if make_sentence(0).encode() in data or bytes(tmp_path) in data
    ]
    results = ResultsStore("hf://datasets/org/results").get_benchmark(pseudonym).result_sets[0]
    (row,) = results.rank(Filters()).ranking.systems
    private = json.loads((tmp_path / "private" / "scores.json").read_text())["systems"][0]
    assert (row.name, row.rate) == (f"org/tiny ({checkpoint[:7]})", pytest.approx(private["wer"]))
    assert "possibly contaminated" in [caveat.label for caveat in row.caveats]

    assert main(["queue", "retry", location, "org/broken"]) == 0
    assert queue.read()[0].status == "pending"
    assert main(["queue", "retry", location, "org/tiny"]) == 2


@pytest.mark.slow
def test_entry_that_bypassed_the_form_is_still_validated(hub, run_worker, tmp_path):
    queue = open_queue(str(tmp_path / "queue"))
    add_submission(queue, make_submission(f"command:touch {tmp_path / 'ran'}"))
    assert run_worker(queue.directory) == 1
    assert "owner/name" in queue.read()[0].reason
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_model_that_fails_on_every_clip_is_recorded_without_its_errors(run_worker, tmp_path, monkeypatch):
    def transcribe(audio, language):
        raise ValueError("a closed transcript")

    monkeypatch.setattr(Worker, "_plan_submission", lambda *_: plan_system(transcribe, ModelOptions()))
    queue = open_queue(str(tmp_path / "queue"))
    add_submission(queue, make_submission())
    assert run_worker(queue.directory) == 1
    (entry,) = queue.read()
    assert (entry.status, entry.reason) == ("failed", "The model loaded, but failed on the clips.")


@pytest.mark.slow
def test_local_results_do_not_overwrite_edited_files(hub, checkpoint, run_worker, tmp_path):
    queue = open_queue(str(tmp_path / "queue"))

    def evaluate_again(*options):
        set_queue(queue, [make_submission("org/tiny", checkpoint)])
        return run_worker(queue.directory, "--results", tmp_path / "results", *options)

    assert evaluate_again() == 0
    (record,) = tmp_path.glob("results/*/*/run.json")
    record.write_text("edited")
    record.with_name("notes.txt").write_text("user")
    assert evaluate_again() == 2
    assert record.read_text() == "edited"
    assert evaluate_again("--overwrite") == 0
    assert record.with_name("notes.txt").read_text() == "user"


@pytest.mark.slow
def test_publishing_error_leaves_the_submission_pending(hub, checkpoint, run_worker, tmp_path):
    queue = open_queue(str(tmp_path / "queue"))
    add_submission(queue, make_submission("org/tiny", checkpoint))
    hub.fail(403, "/commit/")
    assert run_worker(queue.directory, "--results", "hf://datasets/org/results") == 2
    assert (queue.read()[0].status, queue.read()[0].attempts) == ("pending", 0)
    assert run_worker(queue.directory, "--results", tmp_path / "results") == 0
    assert len(list(tmp_path.glob("results/*/*/counts-*.parquet"))) == 1


@pytest.mark.slow
def test_killed_evaluation_is_resumed_by_its_worker_up_to_three_times(hub, checkpoint, run_worker, tmp_path):
    queue = open_queue(str(tmp_path / "queue"))
    set_queue(queue, [])
    run_worker(queue.directory)
    worker_id = (tmp_path / "private" / ".queue" / "worker").read_text()
    interrupted = [
        make_submission(model, checkpoint, status="running", worker=worker, attempts=attempts)
        for model, worker, attempts in [
            ("org/tiny", worker_id, 1),
            ("org/other", "another", 1),
            ("org/huge", worker_id, 3),
        ]
    ]
    set_queue(queue, interrupted)
    run_worker(queue.directory)
    assert [entry.status for entry in queue.read()] == ["finished", "running", "failed"]
    assert "killed 3 times" in queue.read()[2].reason
