"""`asr-atlas publish`: upload datasets, metrics, models, results and the Space to the Hub."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asr_atlas.cli.options import add_action, add_options, add_overwrite, read_options
from asr_atlas.corpora.source_options import SourceOptions
from asr_atlas.hub.client import RESULTS_NAME, SPACE_NAME, Target, derive_repository_name
from asr_atlas.utils.errors import InputError, format_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions of `publish` to `parser`."""
    kinds = parser.add_subparsers(required=True, metavar="WHAT", dest="what")

    dataset = _add_kind(kinds, "dataset", _run_dataset, "a benchmark or corpus, as Parquet with a card")
    dataset.add_argument("sources", nargs="+", metavar="DATASET", help="anything that `eval --dataset` takes")
    dataset.add_argument("--name", help="the repository's name (default: the benchmark's, or the file's)")
    dataset.add_argument("--replace", action="store_true", help="delete other languages and splits")
    dataset.add_argument("--keep-speaker-names", action="store_true", help="upload them, not pseudonyms")
    add_options(dataset, SourceOptions)

    metrics = _add_kind(kinds, "metrics", _run_metrics, "the modules for evaluate.load, each as a Space")
    metrics.add_argument("names", nargs="*", metavar="METRIC", help="default: all")

    model = _add_kind(kinds, "model", _run_model, "a fine-tuned model, without its data and checkpoints")
    model.add_argument("directory", type=Path, metavar="DIR", help="the output of `finetune` or of a Trainer")
    model.add_argument("--name", help="the repository's name (default: the directory's)")

    space = _add_kind(kinds, "space", _run_space, "the leaderboard, as a Space that includes this package")
    space.add_argument("--name", default=SPACE_NAME, help="the Space's name (default: %(default)s)")
    space.add_argument("--results", metavar="ID", help=f"the dataset it shows (default: ORG/{RESULTS_NAME})")

    results = _add_kind(kinds, "results", _run_results, "runs, to the dataset that the leaderboard reads")
    results.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="the output of `eval`")
    results.add_argument("--name", default=RESULTS_NAME, help="the dataset's name (default: %(default)s)")
    results.add_argument(
        "--pull-requests", action="store_true", help="propose benchmark results to each model's repository"
    )
    text = results.add_mutually_exclusive_group()
    for flag, policy, summary in (
        ("--with-text", "always", "also upload the transcripts, ids and columns of closed and private data"),
        ("--counts-only", "never", "upload no transcripts, even of open corpora"),
    ):
        text.add_argument(flag, dest="text", action="store_const", const=policy, default="open", help=summary)


def _add_kind(
    kinds: Any, name: str, run: Callable[[argparse.Namespace], int], summary: str
) -> argparse.ArgumentParser:
    parser = add_action(kinds, name, run, summary)
    parser.add_argument("--org", required=True, help="your organization or user name on the Hub")
    parser.add_argument("--public", action="store_true", help="make the repository public (default: private)")
    parser.add_argument("--dry-run", type=Path, metavar="DIR", help="write to DIR, and upload nothing")
    add_overwrite(parser)
    return parser


def _build_target(arguments: argparse.Namespace, name: str) -> Target:
    return Target(f"{arguments.org}/{name}", arguments.public, arguments.dry_run, arguments.overwrite)


def _run_dataset(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.publishing import build_and_publish, choose_repository_name
    from asr_atlas.api.selecting import DataOptions

    target = _build_target(arguments, arguments.name or choose_repository_name(arguments.sources))
    options = read_options(arguments, DataOptions)
    keywords = {"replace": arguments.replace, "keep_speaker_names": arguments.keep_speaker_names}
    print(build_and_publish(arguments.sources, options, target, **keywords))
    return 0


def _run_metrics(arguments: argparse.Namespace) -> int:
    from asr_atlas.hub.metrics import list_metric_names, publish_metric, validate_metric_target

    known = list_metric_names()
    if unknown := set(arguments.names) - set(known):
        raise InputError(f"There is no metric {format_values(unknown)}. Choose from {', '.join(known)}.")
    targets = [_build_target(arguments, name) for name in dict.fromkeys(arguments.names or known)]
    for target in targets:
        validate_metric_target(target)
    for target in targets:
        print(publish_metric(target), flush=True)
    return 0


def _run_model(arguments: argparse.Namespace) -> int:
    from asr_atlas.hub.model import publish_model

    directory = arguments.directory.expanduser()
    name = arguments.name or derive_repository_name(directory.resolve().name)
    print(publish_model(directory, _build_target(arguments, name)))
    return 0


def _run_space(arguments: argparse.Namespace) -> int:
    from asr_atlas.hub.space import publish_space

    results_id = arguments.results and Target(arguments.results.removeprefix("hf://datasets/")).repo_id
    print(publish_space(_build_target(arguments, arguments.name), results_id))
    return 0


def _run_results(arguments: argparse.Namespace) -> int:
    from huggingface_hub import constants

    from asr_atlas.hub.pull_requests import build_proposals, open_pull_request
    from asr_atlas.hub.results import publish_results
    from asr_atlas.runs.stored_run import load_runs

    runs = [run for directory in arguments.runs for run in load_runs(directory)]
    target = _build_target(arguments, arguments.name)
    target.validate_sources("dataset", [run.directory for run in runs])
    source_url = f"{constants.ENDPOINT}/datasets/{target.repo_id}" if target.public else None
    proposals = build_proposals(runs, target.org, source_url) if arguments.pull_requests else []
    print(publish_results(runs, target, arguments.text), flush=True)
    for proposal in proposals:
        print(open_pull_request(proposal, target.dry_run, overwrite=target.overwrite), flush=True)
    return 0
