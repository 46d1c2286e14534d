"""Splitting, checking and synthesizing the datasets that a user names, for `asr-atlas dataset`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from asr_atlas.api.selecting import DataOptions, load_named_splits, load_splits, pool_splits
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import GroupField, get_group_name
from asr_atlas.corpora.source_files import bypass_build
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.folds import Layout, build_split_table, split_dataset
from asr_atlas.curation.leaks import build_leak_table, find_overlaps
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, Option

if TYPE_CHECKING:
    from asr_atlas.curation.synthesis.engines import SpeechEngine


class LeakReport(NamedTuple):
    """The `table` of overlaps, a sentence for each of the `leaks`, and `notes` on clips that lack a label."""

    table: Grid
    leaks: list[str]
    notes: list[str]


def parse_layout(folds: str) -> Layout:
    """Return the layout that `folds`, such as "17/2/1", describes."""
    if not re.fullmatch(r"\d{1,3}/\d{1,3}/\d{1,3}", folds):
        raise InputError(Option("folds"), f" is {folds!r}. Give train, validation and test, as in 17/2/1.")
    return Layout(*map(int, folds.split("/")))


def write_split_dataset(
    datasets: Sequence[str],
    output_directory: Path,
    options: DataOptions,
    *,
    layout: Layout,
    group_fields: Sequence[GroupField],
    leave_out: str | None,
    seed: int,
    overwrite: bool,
) -> tuple[Grid, list[str]]:
    """Pool `datasets`, divide them with `split_dataset` and write them. Return the sizes and the notes."""
    sources = [bypass_build(dataset, output_directory) for dataset in datasets]
    clips = pool_splits(_load_clip_sets(sources, options))
    clips, notes = split_dataset(clips, layout, seed, group_fields, leave_out)
    card = CardFields(title=output_directory.resolve().name, notes=notes)
    write_dataset(clips, output_directory, card, overwrite=overwrite, sources=sources)
    return build_split_table(clips), notes


def find_leaks(
    datasets: Sequence[str], options: DataOptions, group_fields: Sequence[GroupField]
) -> LeakReport:
    """Return the `group_fields` that any two splits of `datasets` share."""
    clip_sets = _load_clip_sets(datasets, options, include_remote=True)
    if len(clip_sets) < 2:
        raise InputError("There is only one split to check. Name a second dataset to compare it with.")
    overlaps = find_overlaps(clip_sets)
    leaks = [text for overlap in overlaps for text in overlap.describe_leaks(group_fields)]
    leaks += [text for overlap in overlaps for text in overlap.describe_name_collisions(group_fields)]
    clips = [clip for members in clip_sets.values() for clip in members]
    notes = []
    for field in group_fields:
        if field != "audio" and (count := sum(not get_group_name(clip, field) for clip in clips)):
            notes.append(f"{count:,} clips have no {field} label, so they could not be compared by {field}.")
    return LeakReport(build_leak_table(overlaps), leaks, notes)


def _load_clip_sets(
    datasets: Sequence[str | Path], options: DataOptions, *, include_remote: bool = False
) -> dict[str, list[Clip]]:
    """Return the clips of each split of `datasets`, keyed by the split, the dataset or both, as needed."""
    clip_sets = {}
    for name, splits in load_named_splits(datasets, options, include_remote=include_remote).items():
        for split, clips in splits.items():
            qualified_name = f"{name} {split}" if len(splits) > 1 else name
            clip_sets[qualified_name if len(datasets) > 1 else split] = clips
    return clip_sets


def synthesize_dataset(
    dataset: str,
    output_directory: Path,
    options: DataOptions,
    engine: "SpeechEngine",
    *,
    train_hours: float | None,
    validation_hours: float | None,
    seed: int,
    overwrite: bool,
) -> tuple[Grid, list[str]]:
    """Synthesize the sentences of `dataset`, which may be a .txt file, with `write_synthetic_datasets`.

    `validation_hours` defaults to a third of `train_hours`. Without either, every sentence is synthesized.
    Returns the table of the written datasets, and an error message for each sentence that failed.
    """
    from asr_atlas.curation.synthesis import synthesizer

    requested = {"train": train_hours, "validation": validation_hours}
    hours = {split: value for split, value in requested.items() if value is not None}
    if hours and ("train" not in hours or not all(0 < value < math.inf for value in hours.values())):
        problem = " must be more than 0, and so must "
        raise InputError(Option("hours"), problem, Option("validation_hours"), ", which needs it.")
    source = bypass_build(dataset, output_directory)
    is_text_file = dataset.lower().endswith(".txt")
    if not is_text_file:
        splits = load_splits(source, options)
    elif len(options.language) == 1:
        splits = {"train": synthesizer.read_sentences(Path(dataset), options.language[0], options.encoding)}
    else:
        raise InputError(f"Say which language {dataset} is in, with one ", Option("language"), ".")
    splits = synthesizer.select_training_splits(splits)
    if hours and "validation" in splits:
        hours.setdefault("validation", hours["train"] / 3)
    return synthesizer.write_synthetic_datasets(
        splits,
        engine,
        output_directory,
        hours,
        mixes=bool(hours) and not is_text_file,
        seed=seed,
        overwrite=overwrite,
        sources=[source],
    )
