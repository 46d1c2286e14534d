"""`asr-atlas eval`: transcribe datasets and score the transcripts."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from asr_atlas.api.options import EvalOptions
from asr_atlas.cli.main import INCOMPLETE_STATUS
from asr_atlas.cli.options import add_options, read_options

if TYPE_CHECKING:
    from asr_atlas.api.jobs import Job
    from asr_atlas.runs.distributed import ProcessGroup

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `eval` to `parser`."""
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        help="a Hub id or a directory; ctranslate2:ID, espnet:ID, python:MODULE:FUNCTION or command:LINE; "
        "or a service such as elevenlabs:scribe_v2 (see `asr-atlas models`); repeat to compare",
    )
    parser.add_argument(
        "--dataset",
        action="append",
        required=True,
        help="demo, a benchmark, a Hub id, a manifest or a directory; repeat for one multilingual run",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="rerun the command to resume")
    add_options(parser, EvalOptions)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.jobs import plan_job
    from asr_atlas.runs.distributed import ProcessGroup

    process_group = ProcessGroup.from_environment()
    job = plan_job(arguments.model, arguments.dataset, read_options(arguments, EvalOptions))
    return run_and_print(job, arguments.out, process_group)


def run_and_print(job: "Job", output_directory: Path, process_group: "ProcessGroup | None") -> int:
    """Run `job`, print its results and return the exit status."""
    from asr_atlas.api.evaluation import SystemsFailedError, run_job_on_rank
    from asr_atlas.reports.terminal import render_results

    try:
        results = run_job_on_rank(job, output_directory, process_group)
    except SystemsFailedError as error:
        if error.results:
            print(render_results(error.results))
        raise
    except (KeyboardInterrupt, OSError):
        if any(output_directory.glob("*/transcripts.jsonl")):
            logger.info("Finished clips are kept in %s. Rerun the command to resume.", output_directory)
        raise
    if not results:
        return 0
    print(render_results(results))
    return 0 if results.is_complete else INCOMPLETE_STATUS
