"""`asr-atlas queue`: list, evaluate and retry the models submitted to a leaderboard."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from asr_atlas.api.options import EvalOptions
from asr_atlas.cli.main import INCOMPLETE_STATUS
from asr_atlas.cli.options import add_action, add_options, read_options
from asr_atlas.corpora.source_options import SourceOptions
from asr_atlas.submissions.queue import DirectoryQueue, Submission, SubmissionQueue, open_queue
from asr_atlas.systems.options import ModelOptions
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text
from asr_atlas.utils.errors import InputError, format_values

logger = logging.getLogger(__name__)

_LOCATION_HELP = "a directory, or hf://datasets/OWNER/NAME"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions of `queue` to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    show = add_action(actions, "list", _run_list, "show every submission and its status")
    run = add_action(actions, "run", _run_worker, "evaluate the pending submissions of one benchmark")
    retry = add_action(actions, "retry", _run_retry, "requeue a model that failed or was interrupted")
    for action in (show, run, retry):
        action.add_argument("queue", metavar="QUEUE", help=_LOCATION_HELP)
    retry.add_argument("model", metavar="MODEL", help="its Hub id")
    run.add_argument("--dataset", action="append", required=True, help="anything that `eval --dataset` takes")
    run.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the runs, with private transcripts"
    )
    run.add_argument("--results", metavar="LOCATION", help=f"where to publish counts: {_LOCATION_HELP}")
    run.add_argument("--settings", type=Path, metavar="FILE", help="the leaderboard's, for its size limit")
    add_options(run, EvalOptions, *SourceOptions.get_fields(), "device", "overwrite")


def _open_queue(location: str) -> SubmissionQueue:
    queue = open_queue(location)
    if isinstance(queue, DirectoryQueue) and not queue.directory.is_dir():
        raise InputError(
            f"There is no queue in {queue.directory}. The first submission creates it; give {_LOCATION_HELP}."
        )
    return queue


def _run_list(arguments: argparse.Namespace) -> int:
    _print_submissions(_open_queue(arguments.queue).read())
    return 0


def _run_retry(arguments: argparse.Namespace) -> int:
    queue = _open_queue(arguments.queue)
    if not queue.retry(arguments.model):
        raise InputError(f"{arguments.model} has no failed or running submission. See `queue list`.")
    _print_submissions(queue.read())
    return 0


def _run_worker(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.jobs import build_job
    from asr_atlas.app.settings import read_settings
    from asr_atlas.submissions.worker import Worker
    from asr_atlas.systems.devices import choose_placement

    queue = _open_queue(arguments.queue)
    max_model_gb = read_settings(arguments.settings).largest_model_gb
    options = read_options(arguments, ModelOptions)
    choose_placement(options)  # An invalid --device would otherwise fail every submission.
    job = build_job(arguments.dataset, read_options(arguments, EvalOptions))
    worker = Worker(job, arguments.out, arguments.results, options, max_model_gb)
    finished = worker.evaluate_queue(queue)
    if finished:
        _print_submissions(finished)
    else:
        logger.info("No submission is pending for %r.", worker.benchmark_names[0])
    if pending := {submission.benchmark for submission in queue.read() if submission.status == "pending"}:
        logger.info("Submissions are still pending for %s.", format_values(sorted(pending)))
    return INCOMPLETE_STATUS if any(submission.status == "failed" for submission in finished) else 0


def _print_submissions(submissions: Sequence[Submission]) -> None:
    header, rows = ["Submitted", "Model", "Commit", "Benchmark", "Status", "Reason"], []
    for entry in submissions:
        date, commit = f"{entry.submitted:%Y-%m-%d}", entry.revision[:7]
        rows.append([date, entry.model, commit, entry.benchmark, entry.status, entry.reason])
    print(to_text(Grid(header, rows, text_columns=header)), end="")
