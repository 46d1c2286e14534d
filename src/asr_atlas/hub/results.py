"""The results dataset: a directory for each set of clips and protocol, with one for each system in it."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

from asr_atlas.corpora.metadata import CARD_FILE
from asr_atlas.hub.client import Target, inspect_target, upload_directory
from asr_atlas.hub.public_run import PublicRun, find_open_dataset_name, has_closed_clips, is_open_run
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.runs.record import RunRecord
from asr_atlas.runs.stored_run import Run
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.files import encode_json, stage_directory
from asr_atlas.utils.formatting import format_count
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.hub import translate_hub_errors

logger = logging.getLogger(__name__)

# Which runs include their transcripts: those on open corpora, none, or all.
type TranscriptPolicy = Literal["open", "never", "always"]

_WITH_TEXT = Option("with_text", True)
_RESTRICTED_MARKER_FILE = "holds-restricted-text.txt"
_RESTRICTED_MARKER = (
    "Transcripts of closed or private data were published here. Deleted ones stay in the history.\n"
    "While this file exists, `asr-atlas publish results --public` will not make the repository public.\n"
)
_CARD_TEMPLATE = """\
---
pretty_name: ASR Atlas results
task_categories:
- automatic-speech-recognition
tags:
- asr-atlas
viewer: false
---

# ASR Atlas results

Each top-level directory is one set of clips under one protocol, with a subdirectory for each system:

- `run.json`: the model and its revision, the settings, the hardware and the time taken.
- `counts-*.parquet`: substitutions, deletions, insertions and reference length for each clip.
- `transcripts.jsonl`: references and predictions, where the data allows it. They keep their corpus's licence.

Without transcripts, ids and speakers are pseudonyms. Every average, interval and paired test still works.

    asr-atlas serve hf://datasets/{repo_id}
"""


def publish_results(runs: Sequence[Run], target: Target, text: TranscriptPolicy = "open") -> str:
    """Add `runs` to the results dataset `target`, and return its address. Its other runs are kept."""
    if target.public and text == "always" and (closed_runs := list(filter(has_closed_clips, runs))):
        message = f"{closed_runs[0].directory} has closed clips, whose text may not be made public."
        raise InputError(message, " Omit ", _WITH_TEXT, " or ", Option("public", True), ".")
    state = inspect_target(target, "dataset")
    if target.public and state.private and _RESTRICTED_MARKER_FILE in state.files:
        raise InputError(
            f"{target.repo_id} is private, and its history holds transcripts of closed or private data. "
            "Make it public yourself in its settings on the Hub, or publish under another ",
            Option("name"),
            ".",
        )
    with tempfile.TemporaryDirectory() as staging:
        directory = Path(staging)
        replaces = [f"{path.as_posix()}/*" for path in write_results(runs, directory, text)]
        if text == "always" and not all(map(is_open_run, runs)):
            (directory / _RESTRICTED_MARKER_FILE).write_text(_RESTRICTED_MARKER, "utf-8")
        if CARD_FILE not in state.files:
            (directory / CARD_FILE).write_text(_CARD_TEMPLATE.format(repo_id=target.repo_id), "utf-8")
        message = f"Add {format_count(len(runs), 'run')}"
        return upload_directory(directory, target, "dataset", message=message, replaces=replaces)


def write_results(runs: Sequence[Run], directory: Path, text: TranscriptPolicy = "open") -> list[Path]:
    """Write the public form of `runs` under `directory`, replacing earlier ones. Return relative paths."""
    for run in runs:
        if not run.record["ended"] or run.pending_count:
            raise InputError(f"{run.directory} is unfinished. Rerun its `asr-atlas eval` command first.")
        if text == "always" and not run.has_text:
            raise InputError(f"{run.directory} has counts but no transcripts. Omit ", _WITH_TEXT, ".")
    runs_by_path: dict[Path, Run] = {}
    # No directory is replaced until every run is written.
    with ExitStack() as stack:
        for run in runs:
            public_run = PublicRun(run)
            path = _get_run_path(public_run.record)
            if path in runs_by_path:
                directories = f"{runs_by_path[path].directory} and {run.directory}"
                raise InputError(f"{directories} are one system on the same clips. Give one.")
            runs_by_path[path] = run
            with_text = run.has_text and (text == "always" or (text == "open" and public_run.is_open))
            public_run.write(stack.enter_context(stage_directory(directory / path)), with_text=with_text)
            content = "counts and transcripts" if with_text else "counts only"
            logger.info("%s: %s.", public_run.record["name"], content)
            for change in public_run.anonymizer.describe_changes():
                logger.info("%s", change)
    return list(runs_by_path)


def download_results(repo_id: str, revision: str | None = None) -> Path:
    """Return a local snapshot of the results dataset `repo_id`. Only changed files are downloaded."""
    from huggingface_hub import snapshot_download

    with translate_hub_errors("read the results in", repo_id):
        return Path(str(snapshot_download(repo_id, repo_type="dataset", revision=revision)))


def _get_run_path(record: RunRecord) -> Path:
    """Return a relative path whose parent is shared only by runs that can be ranked together."""
    dataset = record["dataset"]
    key = compute_digest(encode_json([dataset["fingerprint"], record["protocol"]]))[:8]
    name = dataset["benchmark"] or find_open_dataset_name(dataset) or "own"
    # `get_system_directory` makes any name a valid path component.
    parent = get_system_directory(Path(), f"{name}-{key}")
    return get_system_directory(parent, record["name"])
