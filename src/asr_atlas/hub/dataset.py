"""Publishing a built dataset, after checking its rows against the terms of their corpora."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

import pyarrow.parquet as pq

from asr_atlas.benchmarks.loader import load_stored_benchmark
from asr_atlas.corpora.metadata import ALL_LANGUAGES, DATA_DIRECTORY, METADATA_FILE, DatasetMetadata
from asr_atlas.corpora.sharing import find_terms, select_sharing_columns
from asr_atlas.hub.client import Target, inspect_target, upload_directory
from asr_atlas.hub.tasks import EVAL_FILE, format_eval_file
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hub import HubError

logger = logging.getLogger(__name__)

_SHARD = re.compile(rf"{DATA_DIRECTORY}/(.+)-\d+\.parquet")
_REPLACE_REMEDY = ("another ", Option("name"), ", or add ", Option("replace", True))


def publish_dataset(
    directory: Path, metadata: DatasetMetadata, target: Target, *, replace: bool = False
) -> str:
    """Upload only the files of `directory` that `metadata` lists, and return the repository's address.

    Without `replace`, raises InputError rather than delete a language, a split or another tool's dataset.
    """
    validate_shareable(directory, metadata)
    if not replace:
        files = inspect_target(target, "dataset").files
        validate_dataset_target(target, files)
        if deleted := sorted(_list_splits(files) - _list_splits(metadata.files)):
            message = f"{target.repo_id} holds {format_values(deleted)}, which this build lacks."
            raise InputError(
                message, " Publish the whole dataset, choose ", *_REPLACE_REMEDY, " to delete them."
            )
    # A benchmark's eval.yaml is replaced by a second commit.
    replaces = [f"{DATA_DIRECTORY}/*"] if metadata.benchmark else [f"{DATA_DIRECTORY}/*", EVAL_FILE]
    message = f"Publish {metadata.clip_count:,} clips"
    address = upload_directory(
        directory, target, "dataset", message=message, files=metadata.files, replaces=replaces
    )
    if metadata.benchmark:
        _upload_eval_file(directory, metadata, target)
    return address


def validate_dataset_target(target: Target, files: Collection[str]) -> None:
    """Raise `InputError` if the existing `files` of `target` are a dataset that asr-atlas did not publish."""
    if METADATA_FILE not in files and set(files) - {".gitattributes"}:
        message = f"{target.repo_id} holds a dataset that asr-atlas did not publish. Choose "
        raise InputError(message, *_REPLACE_REMEDY, " to replace its card and data.")


def validate_shareable(directory: Path, metadata: DatasetMetadata) -> None:
    """Raise `InputError` if a row may not be shared. Uploads are irreversible, so every shard is read."""
    for path in (directory / file for section in metadata.sections for file in section.files):
        columns = pq.read_schema(path).names
        sharing_columns, corpus_columns = select_sharing_columns(tuple(columns))
        read_columns = list(dict.fromkeys(["id", "corpus", "language", *sharing_columns, *corpus_columns]))
        for row in pq.read_table(path, columns=read_columns).to_pylist():
            clip_id = row.pop("id")
            terms = find_terms(row.pop("corpus"), row.pop("language"), clip_id, "", row)
            if terms and (terms.corpus.closed or ("audio" in columns and not terms.corpus.may_rehost)):
                raise InputError(
                    f"{path} holds clip {clip_id!r} of {terms.corpus.title}, whose terms forbid "
                    f"redistributing {'it' if terms.corpus.closed else 'its audio'}. Nothing was uploaded."
                )
    if not metadata.shareable:
        raise InputError(f"{directory} holds data that may not be redistributed. Nothing was uploaded.")


def _list_splits(files: Collection[str]) -> set[str]:
    """Return CONFIG/SPLIT of each shard among `files`."""
    return {match[1] for match in map(_SHARD.fullmatch, files) if match}


def _upload_eval_file(directory: Path, metadata: DatasetMetadata, target: Target) -> None:
    """Commit eval.yaml separately, since the Hub rejects it unless its staff has admitted the framework."""
    configs = {section.config for section in metadata.sections}
    if any(section.has_audio for section in metadata.sections):
        configs.add(ALL_LANGUAGES)
    benchmark = load_stored_benchmark(metadata.benchmark or {}, directory)
    (directory / EVAL_FILE).write_text(format_eval_file(benchmark, configs), "utf-8")
    try:
        upload_directory(directory, target, "dataset", message="Declare the tasks", files=[EVAL_FILE])
    except HubError as error:
        if error.status not in (400, 422):
            raise
        logger.warning(
            "%s\nThe dataset is published and works without %s. To have it listed as a benchmark, ask "
            "Hugging Face to admit it and the asr-atlas framework, then rerun the command.",
            error,
            EVAL_FILE,
        )
