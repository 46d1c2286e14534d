"""A system's directory inside an output directory: its name and its lock."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import RECORD, Selection, get_subset_key, read_record, read_redacted_record
from asr_atlas.runs.stored_run import find_run_directories
from asr_atlas.systems.base import SystemPlan
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.redaction import REDACTED, has_shortened_path

_MAX_NAME_LENGTH = 100


def format_run_name(plan: SystemPlan, options: RunOptions) -> str:
    """Return the model's name with its non-default settings, so that variants have distinct names."""
    notes = list(plan.variant)
    if options.vad:
        notes.append("VAD")
    if options.condition:
        notes.append(f"simulated {options.condition}")
    if options.latency:
        notes.append("latency")
    return f"{plan.model} ({', '.join(notes)})" if notes else plan.model


def get_system_directory(output_directory: Path, name: str) -> Path:
    """Return the path in `output_directory` whose last component is a portable form of `name`."""
    slug = re.sub(r"[^\w.-]+", "-", name.replace("/", "--"), flags=re.ASCII).strip(".-")
    # If the slug loses part of the name, a hash keeps it unique.
    if len(slug) > _MAX_NAME_LENGTH or not name.isascii() or not slug:
        digest = compute_digest(name.encode(errors="replace"))[:8]
        slug = f"{slug[-_MAX_NAME_LENGTH:].lstrip('.-')}-{digest}".lstrip("-")
    return output_directory / slug


def find_run_directory(output_directory: Path, plan: SystemPlan, options: RunOptions) -> Path:
    """Return the directory in `output_directory` for the run of `plan`, which need not exist yet.

    A directory that an earlier release named after an absolute path is used as it is. One that it named
    after a credential is renamed.
    """
    name = format_run_name(plan, options)
    directory = get_system_directory(output_directory, name)
    if directory.exists() or not (REDACTED in name or has_shortened_path(name)):
        return directory
    for stored in sorted(path.parent for path in output_directory.glob(f"*/{RECORD}")):
        if read_redacted_record(stored)["name"] == name:
            if REDACTED not in name:
                return stored
            with lock_directory(stored):
                return stored.rename(directory)
    return directory


def distinguish_revision(
    output_directory: Path, plan: SystemPlan, options: RunOptions, revision: str | None
) -> SystemPlan:
    """Return `plan`, with `revision` in its name if another revision is stored under the plain name.

    This applies to a function or a model in memory, whose `revision` is a label such as "step-500".
    """
    is_function = plan.dependencies and plan.dependencies.is_revision_declared
    if not revision or not (is_function or "in_memory" in plan.settings):
        return plan
    labelled = replace(plan, variant=(*plan.variant, revision))
    if (find_run_directory(output_directory, labelled, options) / RECORD).exists():
        return labelled
    directory = find_run_directory(output_directory, plan, options)
    if options.overwrite or not (directory / RECORD).exists():
        return plan
    stored = str(read_record(directory)["revision"])
    # A model's revision is its label, then the hash of its weights.
    return plan if revision in (stored, stored.rpartition(" ")[0]) else labelled


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, or raise InputError. The operating system unlocks it after a kill."""
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is writing {directory}. Wait for it, or use another ", Option("out"), "."
        ) from None
    with lock:
        yield


def validate_same_data(output_directory: Path, selection: Selection, replaced: set[Path]) -> None:
    """Raise InputError if a run in `output_directory`, except `replaced`, has data outside `selection`."""
    if (output_directory / RECORD).exists():
        raise InputError(
            f"{output_directory} is one system's directory. Give its parent as ", Option("out"), "."
        )
    available = {(clip.corpus, clip.language, clip.split) for clip in selection.available}
    for directory in sorted(set(find_run_directories(output_directory)) - replaced):
        if others := set(map(get_subset_key, read_record(directory)["dataset"]["corpora"])) - available:
            subsets = format_values(sorted(map(" ".join, others)), 3)
            raise InputError(
                f"{directory} has results on other data ({subsets}). Use another ",
                Option("out"),
                ", add that dataset, or rerun that model with ",
                Option("overwrite", True),
                ".",
            )
