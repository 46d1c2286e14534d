"""Loading the training, validation and test clips of the datasets that a user names."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from asr_atlas.api.selecting import DataOptions, distribute_options, list_splits, load_split, wrap_in_list
from asr_atlas.benchmarks import find_benchmark
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import GroupField
from asr_atlas.corpora.sources.base import validate_choice
from asr_atlas.corpora.sources.declared import VALIDATION_SPLITS
from asr_atlas.curation.folds import select_first_folds
from asr_atlas.training.data import TrainingData, hold_out_validation
from asr_atlas.utils.errors import InputError, Option, format_values


@dataclass(frozen=True)
class TrainingSplits:
    """The clips of all training datasets. `validation` and `test` are empty if no dataset has that split."""

    train: list[Clip] = field(default_factory=list)
    validation: list[Clip] = field(default_factory=list)
    test: list[Clip] = field(default_factory=list)

    @property
    def corpora(self) -> list[str]:
        """The names of the corpora in `train`."""
        return sorted({clip.corpus for clip in self.train})

    def filter_corpora(self, names: Collection[str]) -> Self:
        """Return the splits with `train` and `validation` limited to the corpora `names`, if any."""
        corpora = self.corpora
        validate_choice("The training data", "corpus", sorted(set(names).difference(corpora)), corpora)
        train = [clip for clip in self.train if not names or clip.corpus in names]
        validation = [clip for clip in self.validation if not names or clip.corpus in names]
        return type(self)(train, validation, self.test)


def load_training_splits(
    datasets: Sequence[object], options: DataOptions, validation: Sequence[object] = ()
) -> TrainingSplits:
    """Load the training split of each of `datasets`, and its validation and test splits if it has them.

    The datasets `validation`, if any, replace those validation splits.
    """
    if not datasets:
        raise InputError("No training data is given. Set ", Option("train"), ".")
    splits = TrainingSplits()
    requests = list(zip(datasets, distribute_options(options.replace(corpus=()), len(datasets)), strict=True))
    for dataset, dataset_options in requests:
        if isinstance(dataset, str) and find_benchmark(dataset):
            raise InputError(f"{dataset} is a benchmark, all test data. Give it as ", Option("test"), ".")
        available = list_splits(dataset, dataset_options)
        requested = wrap_in_list(dataset_options.split) or [
            _choose_split(dataset, available, ["train"], "split")
        ]
        train_names = [name and name.lower() for name in requested]
        clips = [clip for name in train_names for clip in load_split(dataset, dataset_options, name)]
        if not dataset_options.split and any(clip.split.lower() == "test" for clip in clips):
            message = f"{_get_name(dataset)} has only test clips. If you do mean to train on them, set "
            raise InputError(message, Option("split", "test"), ".")
        splits.train.extend(clips)
        for name in available:
            if name.lower() in train_names:
                continue
            if name.lower() == "test":
                splits.test.extend(load_split(dataset, dataset_options, name))
            elif name.lower() in VALIDATION_SPLITS and not validation:
                splits.validation.extend(load_split(dataset, dataset_options, name))
    splits = splits.filter_corpora(options.corpus)
    splits.validation.extend(_load_validation_clips(validation, requests, options))
    return splits


def _load_validation_clips(
    datasets: Sequence[object], train_requests: Sequence[tuple[object, DataOptions]], options: DataOptions
) -> Iterator[Clip]:
    """Yield the validation clips of `datasets`. A dataset in `train_requests` is read with those options."""
    language = options.language if len(options.language) == 1 else ()
    defaults = DataOptions(language=language, audio_folder=options.audio_folder)
    defaults = defaults.replace(columns=options.column_names)
    options_by_key = {get_dataset_key(dataset): given for dataset, given in reversed(train_requests)}
    for dataset in datasets:
        dataset_options = options_by_key.get(get_dataset_key(dataset), defaults)
        split = _choose_split(dataset, list_splits(dataset, dataset_options), VALIDATION_SPLITS, "validation")
        yield from load_split(dataset, dataset_options, split)


def build_training_data(
    splits: TrainingSplits, group_fields: Collection[GroupField], fold_count: int | None = None
) -> TrainingData:
    """Return the first `fold_count` folds of `splits`, with validation clips held out if there are none."""
    train, validation = splits.train, splits.validation
    if not validation:
        train, validation = hold_out_validation(train, group_fields)
    if fold_count is not None:
        train = select_first_folds(train, fold_count)
    return TrainingData(train, validation, splits.test, group_fields)


def _choose_split(
    dataset: object, available: Sequence[str], preferred: Sequence[str], option: str
) -> str | None:
    """Return the first of `available` that is `preferred`, or else the only one, or None if there is none."""
    if matches := [name for name in available if name.lower() in preferred]:
        return matches[0]
    if len(available) > 1:
        message = f"{_get_name(dataset)} has no {preferred[0]} split among {format_values(available, 20)}."
        raise InputError(message, " Select the data with ", Option(option), ".")
    return available[0] if available else None


def _get_name(dataset: object) -> str:
    return str(dataset) if isinstance(dataset, str | os.PathLike) else "The dataset"


def get_dataset_key(dataset: object) -> str | int:
    """Return the name or path of `dataset`, or else its `id`: `==` would compare a DataFrame's cells."""
    return str(dataset) if isinstance(dataset, str | os.PathLike) else id(dataset)
