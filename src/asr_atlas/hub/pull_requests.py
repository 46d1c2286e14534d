"""Pull requests that add a run's results to its model's repository, in both of the Hub's formats."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from asr_atlas.benchmarks import Benchmark
from asr_atlas.benchmarks.loader import find_built_in_benchmark
from asr_atlas.corpora.metadata import CARD_FILE
from asr_atlas.hub.client import list_upload_files
from asr_atlas.hub.local_repository import LocalRepository
from asr_atlas.hub.public_run import build_public_record, get_hub_model_id
from asr_atlas.hub.tasks import Task, list_tasks
from asr_atlas.results.runs import get_part_sizes
from asr_atlas.runs.flags import find_other_languages
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.protocol import format_signature
from asr_atlas.scoring.summary import summarize
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.hub import translate_hub_errors

logger = logging.getLogger(__name__)


class ResultEntry(NamedTuple):
    """The error rate on one task. `notes` has the interval and signature, which have no Hub field."""

    task: Task
    percent: float
    notes: str


@dataclass(frozen=True)
class Proposal:
    """One pull request: the results of `model` on the benchmark in the Hub dataset `dataset`."""

    model: str
    dataset: str
    benchmark_title: str
    date: str
    entries: Sequence[ResultEntry]
    # None while the results are private.
    source_url: str | None


def build_proposals(runs: Sequence[Run], org: str, source_url: str | None) -> list[Proposal]:
    """Return a proposal for each eligible run, which cites its benchmark under `org`. Log the other runs."""
    proposals: dict[tuple[str, str], Proposal] = {}
    for run in runs:
        benchmark = find_built_in_benchmark(run.record["dataset"]["benchmark"])
        reason = _find_exclusion_reason(run, benchmark)
        entries = list(_build_entries(run, benchmark)) if benchmark and not reason else []
        if not entries or benchmark is None:
            reason = reason or "it covers none of the benchmark's columns in full"
            logger.warning("No pull request for %s: %s.", run.name, reason)
            continue
        model, dataset = run.record["model"], f"{org}/{benchmark.repository}"
        date = run.record["started"][:10]
        if (model, dataset) in proposals:
            raise InputError(f"Several runs are of {model} on {benchmark.name}. Give only one.")
        proposals[model, dataset] = Proposal(model, dataset, benchmark.title, date, entries, source_url)
    if not proposals:
        raise InputError("No run is eligible for a pull request. Omit ", Option("pull_requests", True), ".")
    return list(proposals.values())


def open_pull_request(proposal: Proposal, dry_run: Path | None = None, *, overwrite: bool = False) -> str:
    """Open a pull request, or update the user's open one, and return its URL.

    With `dry_run`, write the files under that directory instead; `overwrite` then replaces edited ones.
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    api, model = HfApi(), proposal.model
    title = f"Add {proposal.benchmark_title} results from {proposal.dataset}"
    with translate_hub_errors("open a pull request on", model), tempfile.TemporaryDirectory() as staging:
        directory = Path(staging)
        if dry_run:
            local = LocalRepository(dry_run, f"pull-requests/{model}", overwrite=overwrite)
            _write_files(directory, proposal, list_upload_files(local.directory), local.directory.joinpath)
            local.write(directory, list_upload_files(directory))
            return str(local.directory)
        user = api.whoami(cache=True)["name"]
        requests = api.get_repo_discussions(
            model, author=user, discussion_type="pull_request", discussion_status="open"
        )
        existing = next((request for request in requests if request.title == title), None)
        revision = existing.git_reference if existing else None
        info = api.model_info(model, revision=revision)
        files = [file.rfilename for file in info.siblings or ()]
        _write_files(directory, proposal, files, partial(api.hf_hub_download, model, revision=info.sha))
        commit = api.create_commit(
            model,
            [CommitOperationAdd(name, directory / name) for name in list_upload_files(directory)],
            commit_message=title,
            commit_description="Error rates in percent, measured with ASR Atlas. Lower is better.",
            revision=revision,
            create_pr=existing is None,
            parent_commit=info.sha,
        )
    return existing.url if existing else commit.pr_url or f"{model} has these results already."


def _find_exclusion_reason(run: Run, benchmark: Benchmark | None) -> str | None:
    """Return why `run` is ineligible, or None. A model's page cannot show caveats, so any is a reason."""
    dataset, settings = run.record["dataset"], run.record["settings"]
    reasons = {
        "it is not a model on the Hub": not get_hub_model_id(run.record),
        "it is not on a built-in benchmark": benchmark is None,
        "it is not scored by the benchmark's protocol": benchmark and run.protocol != benchmark.protocol,
        "some clips failed": not run.is_complete,
        "it is on a sample": dataset["clips"] < dataset["available_clips"],
        "it does not write the references' language": find_other_languages(run.load_counts()),
        "its references are machine-made": run.load_counts().has_machine_reference.any(),
        "its audio has changed since": run.is_stale,
        "its audio or output was altered": settings.get("condition") or settings.get("translate"),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _build_entries(run: Run, benchmark: Benchmark) -> Iterator[ResultEntry]:
    """Yield an entry for each task whose parts all have nearly the paper's number of clips."""
    counts, tasks = run.load_counts(), list_tasks(benchmark)
    summary = summarize(counts, run.protocol)
    levels = {"language": summary["languages"], **summary["levels"]}
    system = f"{build_public_record(run.record)['name']} at {(run.record['revision'] or '')[:7]}"
    complete_parts = [size.part for size in get_part_sizes(run.record["dataset"], benchmark) if size.is_close]
    covered = [task for task in tasks if all(part in complete_parts for part in task.parts)]
    if covered and (excluded := [task.id for task in tasks if task not in covered]):
        logger.info("%s: not proposed, for lack of the paper's clips: %s.", run.name, ", ".join(excluded))
    for task in covered:
        group = levels[benchmark.levels[0]][task.group] if task.group else summary
        if error_rate := group["word" if task.metric == "wer" else "char"]:
            interval = error_rate["interval"]
            normalizers = [counts.signatures[part.language] for part in task.parts]
            notes = [f"95% interval {interval[0]:.2%} to {interval[1]:.2%}"] if interval else []
            signature = format_signature(normalizers, group["unit"], run.protocol.averaging)
            notes += [f"{group['clips']:,} clips", system, signature]
            yield ResultEntry(task, round(100 * error_rate["rate"], 2), "; ".join(notes))


def _write_files(
    directory: Path, proposal: Proposal, existing: Collection[str], fetch: Callable[[str], Any]
) -> None:
    """Write the card and the results file. One that is in `existing` is merged with `fetch(name)`."""
    from huggingface_hub import metadata_load, metadata_save

    results_file = f".eval_results/{proposal.dataset.replace('/', '--')}.yaml"
    card, results = directory / CARD_FILE, directory / results_file
    results.parent.mkdir()
    for name in {CARD_FILE, results_file}.intersection(existing):
        shutil.copyfile(fetch(name), directory / name)
    index_entries, result_entries = _serialize_entries(proposal)
    try:
        # The card is edited as plain data, because the client's card class drops what it cannot parse.
        metadata = (metadata_load(card) if card.exists() else None) or {}
        metadata["model-index"] = metadata.get("model-index") or [{"name": proposal.model.split("/")[1]}]
        index = metadata["model-index"][0]
        index["results"] = _merge_entries(index.get("results"), index_entries, ("type", "config", "split"))
        old_entries = yaml.safe_load(results.read_bytes()) if results.exists() else None
        result_entries = _merge_entries(old_entries, result_entries, ("id", "task_id"))
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"The card or the earlier results of {proposal.model} are not in the Hub's format ({error}). "
            "Add the entries by hand: ",
            Option("dry_run", "DIR"),
            " writes them.",
        ) from error
    metadata_save(card, metadata)
    results.write_text(yaml.safe_dump(result_entries, sort_keys=False, allow_unicode=True), "utf-8")


def _serialize_entries(proposal: Proposal) -> tuple[list[Any], list[Any]]:
    """Return the entries for the card's `model-index`, and those for the file in .eval_results."""
    from huggingface_hub import EvalResultEntry, eval_result_entries_to_yaml
    from huggingface_hub.repocard_data import EvalResult, eval_results_to_model_index

    url = proposal.source_url
    source: dict[str, Any] = {"source_url": url, "source_name": "ASR Atlas" if url else None}
    index_entries = [
        EvalResult(
            task_type="automatic-speech-recognition",
            dataset_type=proposal.dataset,
            dataset_name=proposal.benchmark_title,
            dataset_config=task.config,
            dataset_split="test",
            metric_type=task.metric,
            metric_name=f"{task.metric.upper()} (%)",
            metric_value=percent,
            metric_args={"notes": notes},
            **source,
        )
        for task, percent, notes in proposal.entries
    ]
    result_entries = [
        EvalResultEntry(proposal.dataset, task.id, percent, date=proposal.date, notes=notes, **source)
        for task, percent, notes in proposal.entries
    ]
    model_index = eval_results_to_model_index(proposal.model, index_entries)
    return model_index[0]["results"], eval_result_entries_to_yaml(result_entries)


def _merge_entries(old: Sequence[Any] | None, new: Sequence[Any], key_fields: Sequence[str]) -> list[Any]:
    """Return `old` and `new`, without the old entries whose dataset has the `key_fields` of a new one."""

    def get_key(entry: Any) -> list[Any]:
        return [entry.get("dataset", {}).get(name) for name in key_fields]

    new_keys = list(map(get_key, new))
    return [*(entry for entry in old or () if get_key(entry) not in new_keys), *new]
