"""Fine-tuning a model on any datasets, and comparing the result with the starting model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from asr_atlas.api.evaluation import run_job
from asr_atlas.api.jobs import Job, build_job
from asr_atlas.api.options import EvalOptions, FinetuneOptions, document_options, parse_keywords
from asr_atlas.api.selecting import DataOptions, wrap_in_list
from asr_atlas.api.training_data import (
    TrainingSplits,
    build_training_data,
    get_dataset_key,
    load_training_splits,
)
from asr_atlas.corpora.source_options import ChannelNumbering, SourceOptions, TimeUnit
from asr_atlas.results.model import Results
from asr_atlas.runs.directory import find_run_directory
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import RECORD, read_record
from asr_atlas.scoring.options import MetricOptions
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.base import SystemPlan
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.text.normalizers import NormalizerChoice, get_normalizer
from asr_atlas.training.config import TrainingOptions, merge_training_options
from asr_atlas.training.data import TrainingData, select_group_fields
from asr_atlas.training.processes import TrainingProcesses
from asr_atlas.training.record import TrainingRecord, validate_output_directory
from asr_atlas.utils.options import OneOrMany, StrPath

TEST_DIRECTORY = "test"


@dataclass(frozen=True)
class FinetuneResult:
    """The outcome of `finetune`.

    Attributes:
        record: The data, the hyperparameters and the validation results. `record.best` is the saved one.
        scores: The model before and after training on the test data, with their paired test; None without it.
    """

    record: TrainingRecord
    scores: Results | None


@document_options(FinetuneOptions)
def finetune(
    model: StrPath | None,
    train: Any,
    *,
    out: StrPath,
    revision: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    accumulation: int | None = None,
    learning_rate: float | None = None,
    warmup_steps: int | None = None,
    weight_decay: float | None = None,
    freeze_encoder: bool | None = None,
    lora: int | None = None,
    targets: Literal["as-written", "normalized"] | None = None,
    validate_every: int | None = None,
    validation_clips: int | None = None,
    leave_out_unfit: bool | None = None,
    activation_checkpointing: bool | None = None,
    seed: int | None = None,
    language: OneOrMany[str] = (),
    split: OneOrMany[str] = (),
    config: OneOrMany[str] = (),
    corpus: OneOrMany[str] = (),
    copy: OneOrMany[StrPath] | Mapping[str, StrPath] = (),
    dataset_revision: str | None = None,
    streaming: bool = False,
    audio_folder: StrPath | None = None,
    encoding: str | None = None,
    time_unit: TimeUnit | None = None,
    channel_numbering: ChannelNumbering | None = None,
    columns: Mapping[str, str] | None = None,
    audio_column: str | None = None,
    text_column: str | None = None,
    reference_column: str | None = None,
    id_column: str | None = None,
    language_column: str | None = None,
    speaker_column: str | None = None,
    sex_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    duration_column: str | None = None,
    channel_column: str | None = None,
    normalizer: NormalizerChoice | None = None,
    equivalences: StrPath | None = None,
    unit: Literal["word", "char"] | None = None,
    validation: Any = (),
    test: Any = (),
    test_language: OneOrMany[str] = (),
    test_config: OneOrMany[str] = (),
    test_split: OneOrMany[str] = (),
    test_copy: OneOrMany[StrPath] | Mapping[str, StrPath] = (),
    test_limit: int | None = None,
    allow_shared: OneOrMany[Literal["speaker", "recording"]] = (),
    chunks: int | None = None,
    cpu: bool = False,
    overwrite: bool = False,
) -> FinetuneResult:
    """Fine-tune `model` on `train`, and write the checkpoint with the lowest validation error rate to `out`.

    The keyword arguments are the options of `asr-atlas finetune`. A hyperparameter that is None takes the
    preset's value, or else its default.

    Args:
        model: A Hub id or a directory, which may be an earlier fine-tune. It may be None with a `preset`.
        train: A dataset in any form that `evaluate_model` takes, except a benchmark, or a list of them.
        out: The output directory. A second call with the same arguments resumes from the last checkpoint.

    Returns:
        The training record and, with `test`, the results before and after training.

    Raises:
        InputError: If an argument is invalid, or the training, validation and test data overlap.
        RunError: If training fails, as when the loss diverges.
    """
    return run_finetune(
        wrap_in_list(train), Path(out).expanduser(), parse_keywords(FinetuneOptions, locals())
    )


def run_finetune(datasets: Sequence[Any], output_directory: Path, options: FinetuneOptions) -> FinetuneResult:
    """Fine-tune on `datasets` as `finetune` does, with its keyword arguments in `options`."""
    training_options = merge_training_options(options.get_given(TrainingOptions))
    protocol = options.build_protocol()
    processes = TrainingProcesses(cpu=options.cpu)

    from asr_atlas.training.plan import plan_training
    from asr_atlas.training.trainer import train_model

    plan = plan_training(training_options)
    processes.run_on_rank_zero(lambda: validate_output_directory(output_directory, plan.checkpoint))
    test_job = build_test_job(datasets, options) if options.test else None
    data = prepare_training_data(
        load_finetune_splits(datasets, options), test_job, protocol, processes, options
    )
    record = train_model(plan, data, protocol, output_directory, processes, overwrite=options.overwrite)
    if test_job is None:
        return FinetuneResult(record, None)

    def evaluate() -> Results:
        job, test_directory = test_job, output_directory / TEST_DIRECTORY
        model_options = ModelOptions(device=processes.device)
        if plan.recipe.can_transcribe:
            before = plan_system(plan.options.model, model_options.replace(revision=plan.options.revision))
            job = add_checkpoint(job, before, test_directory)
        after = plan_system(output_directory, model_options)
        return run_job(add_checkpoint(job, after, test_directory), test_directory, retain_texts=True)

    return FinetuneResult(record, processes.run_on_rank_zero(evaluate))


def add_checkpoint(job: Job, plan: SystemPlan, test_directory: Path, *, vad: bool = False) -> Job:
    """Return `job` with `plan` added. Its stored run is overwritten if that was made with other weights.

    Otherwise the run would fail and ask for `overwrite`, which would also repeat the training.
    """
    directory = find_run_directory(test_directory, plan, RunOptions(vad=vad))
    is_stale = (directory / RECORD).exists() and read_record(directory)["revision"] != plan.revision
    return job.with_system(plan, RunOptions(vad=vad, overwrite=is_stale))


def build_test_job(train_datasets: Sequence[Any], options: FinetuneOptions, **defaults: Any) -> Job:
    """Return the job of `options.test`, without systems. `options` override the evaluation's `defaults`.

    If `options.test` equals `train_datasets`, it inherits every source option except `split` and `corpus`.
    Otherwise it inherits only the column names, the file options, and `language` if that has one value.
    """
    excluded = {"split", "corpus"}
    if list(map(get_dataset_key, options.test)) != list(map(get_dataset_key, train_datasets)):
        excluded |= {"config", "copy", "dataset_revision", "time_unit", "channel_numbering"}
        if len(options.language) > 1:
            excluded.add("language")
    values = {name: value for name, value in options.get_given(SourceOptions).items() if name not in excluded}
    for name in ("language", "config", "split", "copy", "limit"):
        if value := getattr(options, f"test_{name}"):
            values[name] = value
    values |= options.get_given(MetricOptions)
    return build_job(options.test, EvalOptions(**defaults | values, overwrite=options.overwrite))


def load_finetune_splits(datasets: Sequence[Any], options: FinetuneOptions) -> TrainingSplits:
    """Return the training, validation and test clips of `datasets` and of `options.validation`."""
    return load_training_splits(datasets, DataOptions(**options.get_given(SourceOptions)), options.validation)


def prepare_training_data(
    splits: TrainingSplits,
    test_job: Job | None,
    protocol: Protocol,
    processes: TrainingProcesses,
    options: FinetuneOptions,
) -> TrainingData:
    """Return the training data, validated against leaks into the test clips of `splits` and `test_job`."""
    job_clips = test_job.selection.available if test_job else ()
    test_clips = {(clip.key, clip.text): clip for clip in (*splits.test, *job_clips)}
    splits = replace(splits, test=list(test_clips.values()))
    data = build_training_data(splits, select_group_fields(options.allow_shared), options.chunks)
    # Raises for an unknown normalizer or invalid equivalences, before the model loads.
    for language in {clip.language for clip in (*data.train, *data.validation)}:
        get_normalizer(protocol.normalizer, language, protocol.equivalences)
    processes.run_on_rank_zero(data.validate_no_leaks)
    return data
