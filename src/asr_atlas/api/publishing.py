"""Building named datasets and uploading them to a repository on the Hub."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from asr_atlas.api.anonymizer import DatasetAnonymizer
from asr_atlas.api.datasets import run_build
from asr_atlas.api.selecting import DataOptions
from asr_atlas.benchmarks import find_benchmark
from asr_atlas.corpora.manifest import infer_path_defaults
from asr_atlas.corpora.metadata import CARD_FILE, METADATA_FILE, read_dataset_metadata
from asr_atlas.hub.client import Target, derive_repository_name, inspect_target
from asr_atlas.hub.dataset import publish_dataset, validate_dataset_target
from asr_atlas.utils.errors import InputError, Option


def choose_repository_name(sources: Sequence[str]) -> str:
    """Return the default name of the repository for `sources`."""
    if len(sources) > 1:
        raise InputError("Several datasets go into one repository. Set its ", Option("name"), ".")
    path = Path(sources[0]).expanduser()
    if benchmark := find_benchmark(sources[0]):
        return benchmark.repository
    if (metadata := read_dataset_metadata(path)) and metadata.benchmark:
        return str(metadata.benchmark["repository"])
    return derive_repository_name(infer_path_defaults(path)["corpus"])


def build_and_publish(
    sources: Sequence[str],
    options: DataOptions,
    target: Target,
    *,
    replace: bool = False,
    keep_speaker_names: bool = False,
) -> str:
    """Build the shareable, anonymized form of `sources`, upload it to `target` and return its address.

    `replace` deletes languages and splits that the build lacks. The build is cached until it is uploaded.
    """
    from huggingface_hub import constants

    target.validate_sources("dataset", sources)
    if local_repository := target.open_local_repository("dataset"):
        local_repository.validate([CARD_FILE, METADATA_FILE])
    existing = inspect_target(target, "dataset")
    if not replace:
        validate_dataset_target(target, existing.files)
    directory = Path(constants.HF_ASSETS_CACHE, "asr-atlas", "publishing", target.repo_id)
    anonymizer = DatasetAnonymizer(target.repo_id, keep_speaker_names=keep_speaker_names)
    metadata = run_build(
        sources,
        directory,
        options,
        shareable=True,
        address=target.repo_id,
        overwrite=True,
        transform=anonymizer,
    )
    anonymizer.report_changes()
    address = publish_dataset(directory, metadata, target, replace=replace)
    shutil.rmtree(directory)
    return address
