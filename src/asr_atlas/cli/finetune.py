"""`asr-atlas finetune`: one fine-tune, or a study of many."""

import argparse
import logging
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from asr_atlas.api.options import FinetuneOptions, list_bundled_files
from asr_atlas.cli.main import INCOMPLETE_STATUS
from asr_atlas.cli.options import add_options, read_options
from asr_atlas.tables.grid import strip_controls
from asr_atlas.tables.terminal import to_text
from asr_atlas.utils.errors import InputError

if TYPE_CHECKING:
    from asr_atlas.results.model import Results

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `finetune` to `parser`."""
    parser.add_argument("--train", action="append", metavar="DATASET", help="training data; repeat to mix")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="rerun the command to resume")
    add_options(parser, FinetuneOptions)
    names = ", ".join(list_bundled_files("studies"))
    study = parser.add_argument_group("studies, in which the options above override the file's")
    study.add_argument("--study", metavar="FILE", help=f"a TOML file, or {names}")
    study.add_argument("--data", action="append", metavar="NAME=DATASET", help="a dataset for the study")
    study.add_argument("--only", action="append", metavar="TEXT", help="filter rows by name or model")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    if not arguments.study and (arguments.data or arguments.only):
        raise InputError("--data and --only are for a --study. For one fine-tune, give --train.")
    if bool(arguments.study) == bool(arguments.train):
        raise InputError("Give either --train DATASET or --study FILE.")
    run = _run_study if arguments.study else _run_finetune
    try:
        text, results = run(arguments, read_options(arguments, FinetuneOptions))
    except KeyboardInterrupt:
        logger.info("Checkpoints are kept in %s. Rerun the command to resume.", arguments.out)
        raise
    # Under a launcher, every process reaches this line.
    if os.environ.get("RANK", "0") == "0":
        print(text)
    return 0 if results is None or results.is_complete else INCOMPLETE_STATUS


def _run_finetune(arguments: argparse.Namespace, options: FinetuneOptions) -> tuple[str, "Results | None"]:
    from asr_atlas.api.finetuning import run_finetune
    from asr_atlas.reports.terminal import render_results
    from asr_atlas.training.card import build_validation_table

    result = run_finetune(arguments.train, arguments.out, options)
    parts = [to_text(build_validation_table(result.record))]
    if result.scores:
        parts.append(render_results(result.scores))
    return "\n".join([*parts, strip_controls(f"The model is in {arguments.out}.")]), result.scores


def _run_study(arguments: argparse.Namespace, options: FinetuneOptions) -> tuple[str, "Results | None"]:
    from asr_atlas.api.studies import run_study

    data = defaultdict(list)
    for assignment in arguments.data or ():
        name, _, dataset = assignment.partition("=")
        if not dataset:
            raise InputError(f"--data is {name!r}. Write NAME=DATASET, as in --data news=corpus/.")
        data[name].append(dataset)
    keywords = options.get_given()
    table, results = run_study(arguments.study, out=arguments.out, data=data, only=arguments.only, **keywords)
    return to_text(table), results
