"""A study's TOML file, and the fine-tunes that its rows expand to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from asr_atlas.scoring.options import AverageBy, MetricOptions
from asr_atlas.training.config import TrainingOptions, merge_training_options
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.option_model import Options
from asr_atlas.utils.options import Flag, filter_by_substring


class StudyRow(BaseModel):
    """A row of a study's table. `per_corpus`, `chunks` and `seeds` each expand it to several fine-tunes."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    name: str
    # Datasets, or keys of the study's `data`. Without any, the model is scored untrained.
    train: list[str] = []
    # The name of an earlier row with the same model, whose result this row continues to train.
    after: str | None = None
    per_corpus: bool = False
    chunks: list[int] = []
    seeds: list[int] = []
    options: dict[str, Any] = {}


class StudyScoring(MetricOptions, Options):
    """How a study's models are evaluated on its test set."""

    average_by: AverageBy = None
    vad: Annotated[bool, Flag("transcribe only detected speech")] = False


class Study(BaseModel):
    """The content of a study file."""

    model_config = StudyRow.model_config

    title: str = ""
    # Details that the study's paper omits. They are logged when it runs.
    not_known: list[str] = []
    # The datasets that the user must supply: a name, and a description for the error if it is missing.
    data: dict[str, str] = {}
    test: list[str] = Field(min_length=1)
    # The test set's column whose values head the table's columns.
    columns: str = "corpus"
    scoring: StudyScoring = Field(default_factory=StudyScoring)
    allow_shared: list[Literal["speaker", "recording"]] = []
    options: dict[str, Any] = {}
    rows: list[StudyRow] = Field(min_length=1)

    def select_rows(
        self, overrides: Mapping[str, Any], only: Sequence[str]
    ) -> list[tuple[StudyRow, TrainingOptions]]:
        """Return the rows that match `only` and those that they continue, in order, with their options."""
        rows: dict[tuple[str, str], tuple[StudyRow, TrainingOptions]] = {}
        for number, row in enumerate(self.rows, 1):
            source = f"Row {number} ({row.name})"
            options = merge_training_options(self.options, row.options, overrides, source=source)
            if not row.train and (row.after or row.per_corpus or row.chunks or row.seeds):
                raise InputError(f'{source} has no data to train on. Add train = ["..."].')
            if row.after and (row.after, options.model) not in rows:
                raise InputError(
                    f"{source} comes after {row.after!r}, but no earlier row of its model has that name."
                )
            # Rows that differ only in their model merge when `overrides` sets the model.
            if (row.name, options.model) in rows and not overrides.keys() & {"model", "preset"}:
                raise InputError(f"{source} has the name and model of an earlier row. Give it another name.")
            rows.setdefault((row.name, options.model), (row, options))
        selected = set(filter_by_substring(rows, only, " ".join))
        for key, (row, options) in reversed(rows.items()):
            if key in selected and row.after:
                selected.add((row.after, options.model))
        return [entry for key, entry in rows.items() if key in selected]

    def resolve_datasets(self, names: Sequence[str], data: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
        """Return `names`, with the user's `data` in place of the datasets that the study requires."""
        if unknown := data.keys() - self.data.keys():
            known = format_values(self.data, 20)
            raise InputError(
                "The study takes no ", Option("data"), f" {format_values(unknown)}. It has {known}."
            )
        if missing := [name for name in dict.fromkeys(names) if name in self.data and name not in data]:
            lines = "".join(f"\n  {name}=DATASET: {self.data[name]}" for name in missing)
            raise InputError("The study needs these datasets as ", Option("data"), f":{lines}")
        return tuple(dataset for name in names for dataset in data.get(name, [name]))


@dataclass(frozen=True)
class Trial:
    """One model of a study. `options.model` is the model that its first stage starts from."""

    row: str
    options: TrainingOptions
    train: tuple[str, ...]
    corpus: str | None = None
    chunks: int | None = None
    after: "Trial | None" = None

    @property
    def model(self) -> str:
        """The starting model's name, without its owner or parent directories."""
        return Path(self.options.model).name or self.options.model

    @property
    def label(self) -> str:
        """The row's name, and the corpus if the row is expanded by corpus."""
        return ": ".join(filter(None, [self.row, self.corpus]))

    @property
    def name(self) -> str:
        """The name of the trial's model directory and run, which is unique in the study."""
        notes = [self.label]
        if self.chunks:
            notes.append(f"{self.chunks} chunks")
        if self.train:
            notes.append(f"seed {self.options.seed}")
        return f"{self.model} ({', '.join(notes)})"


def build_trials(
    rows: Sequence[tuple[StudyRow, TrainingOptions]],
    resolve_datasets: Callable[[Sequence[str]], tuple[str, ...]],
    list_corpora: Callable[[tuple[str, ...]], Sequence[str]],
) -> list[Trial]:
    """Return the trials that `rows` expand to.

    `resolve_datasets` maps a row's `train` to datasets, and `list_corpora` maps those to their corpora.
    """
    trials: list[Trial] = []
    for row, options in rows:
        train = resolve_datasets(row.train)
        corpora: Sequence[str | None] = list_corpora(train) if row.per_corpus else [None]
        chunk_counts: Sequence[int | None] = row.chunks or [None]
        for corpus, chunks, seed in product(corpora, chunk_counts, row.seeds or [options.seed]):
            seeded = options.from_table(options.get_given() | {"seed": seed}, f"The seeds of {row.name}")
            first_stage = _find_first_stage(trials, row, seeded)
            trials.append(Trial(row.name, seeded, train, corpus, chunks, first_stage))
    names = [trial.name for trial in trials]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"The study has {format_values(repeated, 3)} twice. Give each row a unique name.")
    return trials


def _find_first_stage(trials: Sequence[Trial], row: StudyRow, options: TrainingOptions) -> Trial | None:
    if row.after is None:
        return None
    matches = [trial for trial in trials if (trial.row, trial.options.model) == (row.after, options.model)]
    if len(matches) > 1:
        matches = [trial for trial in matches if trial.options.seed == options.seed]
    if len(matches) != 1 or not matches[0].train:
        raise InputError(
            f"{row.name!r} comes after {row.after!r}, which must be one fine-tune, or one per seed."
        )
    return matches[0]
