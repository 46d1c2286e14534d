"""`asr-atlas experiment`: run every system in an experiment file on every benchmark in it."""

import argparse
import logging
from functools import partial
from pathlib import Path

from asr_atlas.api.options import EvalOptions, list_bundled_files
from asr_atlas.cli.eval import run_and_print
from asr_atlas.cli.options import add_options, read_options
from asr_atlas.utils.errors import Option, RunError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `experiment` to `parser`."""
    names = ", ".join(list_bundled_files("experiments"))
    parser.add_argument("file", help=f"a TOML file, or a paper's table: {names}")
    parser.add_argument("--only", action="append", metavar="TEXT", help="run only models that contain TEXT")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="rerun the command to resume")
    add_options(parser, EvalOptions)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.experiments import read_experiment, run_experiment
    from asr_atlas.runs.distributed import ProcessGroup

    experiment, options = read_experiment(arguments.file), read_options(arguments, EvalOptions)
    process_group = ProcessGroup.from_environment()
    is_worker = process_group is not None and process_group.rank > 0
    if not is_worker:
        for unknown in experiment.not_known:
            logger.info("Not known: %s", unknown)
    run = partial(run_and_print, process_group=process_group)
    statuses, errors = run_experiment(experiment, options, arguments.out, run, arguments.only)
    # If a worker exited with an error, the launcher would stop rank 0.
    if errors and not is_worker:
        messages = dict.fromkeys(error.format_message(Option.format_flag) for error in errors)
        raise RunError("\n".join(["Not everything ran.", *messages]))
    return max(statuses, default=0)
