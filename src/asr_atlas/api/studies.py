"""Running a study: validate all of it, train each model, then score them all on one test set."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from asr_atlas.api.evaluation import run_job
from asr_atlas.api.finetuning import (
    TEST_DIRECTORY,
    add_checkpoint,
    build_test_job,
    load_finetune_splits,
    prepare_training_data,
)
from asr_atlas.api.jobs import Job
from asr_atlas.api.options import FinetuneOptions, find_option_file
from asr_atlas.api.selecting import wrap_in_list
from asr_atlas.results.model import Results
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.tables.grid import Grid
from asr_atlas.training.config import TrainingOptions
from asr_atlas.training.data import TrainingData
from asr_atlas.training.processes import TrainingProcesses
from asr_atlas.training.studies import results as study_results
from asr_atlas.training.studies.study import Study, Trial, build_trials
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.options import OneOrMany, StrPath
from asr_atlas.utils.validation import read_toml, validate_model

logger = logging.getLogger(__name__)


def read_study(name: StrPath) -> Study:
    """Return the study in the file `name`, or the bundled one of that name."""
    path = find_option_file(name, "studies")
    return validate_model(Study, read_toml(path), path)


def run_study(
    name: StrPath,
    *,
    out: StrPath,
    data: Mapping[str, OneOrMany[StrPath]] | None = None,
    only: OneOrMany[str] | None = None,
    **keywords: Any,
) -> tuple[Grid, Results]:
    """Run a study, and return its table and the results of its models on the test set.

    Args:
        name: A study file, or the name of a bundled one.
        out: The output directory. A second call with the same arguments resumes.
        data: The datasets that the study requires, by name.
        only: Keep only the rows whose name or model contains one of these strings.
        **keywords: Options of `finetune`, which override the file's.
    """
    options = FinetuneOptions(**keywords)
    output_directory = Path(out).expanduser()
    if options.chunks is not None:
        raise InputError(Option("chunks"), " is for one fine-tune. In a study, set chunks = [...] in a row.")
    study, overrides = read_study(name), options.get_given(TrainingOptions)
    output = study_results.open_study_output(output_directory, overwrite=options.overwrite)
    rows = study.select_rows(overrides, wrap_in_list(only))
    paths = {key: list(map(os.fspath, wrap_in_list(value))) for key, value in (data or {}).items()}
    resolve_datasets = partial(study.resolve_datasets, data=paths)
    # Resolve all datasets at once, so that a single error lists every missing one.
    resolve_datasets([*(dataset for row, _ in rows for dataset in row.train), *study.test])
    processes = TrainingProcesses(cpu=options.cpu)
    for unknown in study.not_known:
        logger.info("Not known: %s", unknown)

    options = options.replace(
        test=list(dict.fromkeys([*resolve_datasets(study.test), *options.test])),
        allow_shared=[*study.allow_shared, *options.allow_shared],
    )
    last_row, _ = rows[-1]
    scoring = study.scoring.get_given(ScoringOptions)
    job = test_job = build_test_job(resolve_datasets(last_row.train), options, by=study.columns, **scoring)
    # Validation data has languages, but none of the test set's domains.
    protocol = replace(job.protocol, levels=("language",), expected=())
    get_splits = cache(partial(load_finetune_splits, options=options))
    trials = build_trials(rows, resolve_datasets, lambda train: get_splits(train).corpora)

    @cache
    def get_data(train: tuple[str, ...], corpus: str | None, chunks: int | None) -> TrainingData:
        splits = get_splits(train).filter_corpora(wrap_in_list(corpus))
        return prepare_training_data(splits, test_job, protocol, processes, options.replace(chunks=chunks))

    def get_directory(trial: Trial) -> Path:
        return get_system_directory(output_directory / "models", trial.name)

    def add_trial(job: Job, trial: Trial) -> Job:
        model = get_directory(trial) if trial.train else trial.options.model
        revision = None if trial.train else trial.options.revision
        plan = plan_system(model, ModelOptions(revision=revision, device=processes.device), name=trial.name)
        return add_checkpoint(job, plan, output_directory / TEST_DIRECTORY, vad=study.scoring.vad)

    from asr_atlas.training.plan import plan_training
    from asr_atlas.training.trainer import train_model

    # Validate every trial before the first one trains.
    for trial in trials:
        if trial.train:
            plan_training(trial.options)
            get_data(trial.train, trial.corpus, trial.chunks)
        else:
            job = add_trial(job, trial)

    finetunes = [trial for trial in trials if trial.train]
    for number, trial in enumerate(finetunes, 1):
        logger.info("Fine-tune %s of %s: %s", number, len(finetunes), trial.name)
        stage_options = trial.options
        if trial.after:
            stage_options = stage_options.replace(model=get_directory(trial.after), revision=None)
        plan, clips = plan_training(stage_options), get_data(trial.train, trial.corpus, trial.chunks)
        train_model(plan, clips, protocol, get_directory(trial), processes, overwrite=options.overwrite)
        job = add_trial(job, trial)

    def evaluate() -> tuple[Grid, Results]:
        results = run_job(job, output_directory / TEST_DIRECTORY, retain_texts=True)
        summaries = study_results.summarize_trials(trials, results, study.columns)
        table = study_results.build_study_table(study, summaries, results, _describe_overrides(overrides))
        study_results.write_study_results(output, table, summaries, results)
        logger.info("The table and any curves are in %s.", output_directory)
        return table, results

    return processes.run_on_rank_zero(evaluate)


def _describe_overrides(overrides: Mapping[str, Any]) -> Sequence[str]:
    """Return the table's note on `overrides`, so that a small trial run is not mistaken for the paper's."""
    changes = [
        f"{name} = {Path(value).name if name == 'model' else value}" for name, value in overrides.items()
    ]
    return [f"Run with other settings than the study's own: {', '.join(changes)}."] if changes else []
