"""One fine-tune from start to end: decode the audio, train, validate each checkpoint, export the best."""

import logging
import math
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed

from asr_atlas.audio.waveform import SAMPLE_RATE
from asr_atlas.corpora.sampling import sample_clips
from asr_atlas.results.formatting import RATE_NAMES, format_duration, format_percent
from asr_atlas.runs.batching import transcribe_clips
from asr_atlas.runs.directory import lock_directory
from asr_atlas.runs.record import describe_hardware, get_library_versions
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import summarize
from asr_atlas.systems.adapters.loading import hide_loading_bar
from asr_atlas.systems.checkpoint import CONFIG_FILE
from asr_atlas.systems.contamination import TRAINING_INDEX_FILE, read_training_index
from asr_atlas.systems.loading import wrap_load_errors
from asr_atlas.systems.model_card import find_training_file
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.training.card import write_card
from asr_atlas.training.data import TrainingData
from asr_atlas.training.examples import AudioStore, TrainingExamples, build_target_texts, write_audio_store
from asr_atlas.training.plan import TrainingPlan
from asr_atlas.training.processes import COLLECTIVE_TIMEOUT, TrainingProcesses
from asr_atlas.training.record import (
    STATE_DIRECTORY,
    FinetuneDirectory,
    TrainingRecord,
    ValidationResult,
    validate_output_directory,
)
from asr_atlas.utils.errors import InputError, Option, RunError
from asr_atlas.utils.files import stage_directory, write_json

logger = logging.getLogger(__name__)

# Checked for conflicts before training. The recipe's other files are checked when the model is written.
_COMMON_MODEL_FILES = ("README.md", CONFIG_FILE, "model.safetensors")
_GPU_LOADER_COUNT = 4


def train_model(
    plan: TrainingPlan,
    data: TrainingData,
    protocol: Protocol,
    output_directory: Path,
    processes: TrainingProcesses,
    *,
    overwrite: bool = False,
) -> TrainingRecord:
    """Start or resume a fine-tune, write its best checkpoint, and return its record. Every rank calls this.

    Args:
        plan: The base model and the options.
        data: The splits, which have passed `validate_no_leaks`.
        protocol: Scores the checkpoints, and normalizes the targets if the options say so.
        output_directory: Receives the model. A finished fine-tune there is left unchanged.
        processes: The ranks that train together.
        overwrite: Discard an earlier fine-tune in `output_directory`.

    Raises:
        InputError: The directory has other content, or clips do not fit the model.
        RunError: The loss diverged, memory ran out, or a validation clip failed.
    """
    directory = FinetuneDirectory(output_directory, overwrite=overwrite)
    locks = ExitStack()

    def prepare() -> TrainingRecord:
        validate_output_directory(output_directory, plan.checkpoint)
        index = read_training_index(find_training_file(plan.checkpoint, TRAINING_INDEX_FILE))
        data.validate_no_earlier_leaks(index, plan.options.model)
        locks.enter_context(lock_directory(output_directory / STATE_DIRECTORY))
        record = directory.open_record(plan.build_config(data, protocol, processes.count))
        if not record.finished:
            directory.open_model_output(record).validate(_COMMON_MODEL_FILES)
            index = data.extend_index(index, plan.entry.training_corpora)
            write_json(output_directory / TRAINING_INDEX_FILE, index.to_json())
            directory.work_directory.mkdir(exist_ok=True)
            directory.prune_checkpoints(record)
            write_audio_store(directory.get_audio_path(record), [*data.train, *data.validation])
        return record

    with locks, hide_loading_bar():
        record = processes.run_on_rank_zero(prepare)
        if record.finished:
            logger.info("%s is already trained.", output_directory)
        else:
            _TrainingRun(plan, data, protocol, directory, processes, record).run()
            processes.free_gpu_memory()
        processes.run_on_rank_zero(lambda: shutil.rmtree(directory.work_directory, ignore_errors=True))
        return record


class _TrainingRun:
    """A fine-tune in progress. Every rank keeps an equal record, and rank 0 alone writes it."""

    def __init__(
        self,
        plan: TrainingPlan,
        data: TrainingData,
        protocol: Protocol,
        directory: FinetuneDirectory,
        processes: TrainingProcesses,
        record: TrainingRecord,
    ) -> None:
        self._recipe, self._protocol, self._processes = plan.recipe, protocol, processes
        self._directory, self._record = directory, record
        options, store = plan.options, AudioStore(directory.get_audio_path(record))
        # The sample does not depend on the training seed, so that all seeds are scored on the same clips.
        sampled_keys = {clip.key for clip in sample_clips(data.validation, options.validation_clips, seed=0)}
        self._validation_clips = [
            store.attach(clip, index)
            for index, clip in enumerate(data.validation, len(data.train))
            if clip.key in sampled_keys
        ]

        texts = build_target_texts(data.train, protocol, normalized=options.targets == "normalized")
        # A new output layer or adapter is initialized at random.
        set_seed(options.seed)
        with wrap_load_errors(f"{options.model} for training"):
            languages = {clip.language for clip in data.train}
            self._model = plan.recipe.load_model(processes.placement, texts, languages)
        self._examples = TrainingExamples(
            data.train, texts, store, plan.recipe, exclude=options.leave_out_unfit
        )
        self._options = plan.resolve_schedule(len(self._examples), processes.count)

        seconds = [store.get_sample_count(index) / SAMPLE_RATE for index in self._examples.indices]
        plan.record_lineage(record, [data.train[index] for index in self._examples.indices], seconds)
        record.left_out, record.kept_apart = dict(self._examples.excluded_ids), list(data.group_fields)
        record.validation_clips, record.test_clips = len(self._validation_clips), len(data.test)
        record.versions, record.hardware = get_library_versions(), describe_hardware(processes.device)["name"]
        record.settings = self._options.model_dump(exclude={"model", "revision", "validation_clips"})
        record.settings |= {"processes": processes.count, "precision": processes.placement.dtype}
        logger.info(
            "Training %s parameters on %s clips (%s) for %s steps.",
            f"{sum(weight.numel() for weight in self._model.parameters() if weight.requires_grad):,}",
            f"{len(self._examples):,}",
            format_duration(sum(seconds)),
            f"{self._options.steps:,}",
        )

    def run(self) -> None:
        """Do whatever remains: validate the base model or the last checkpoint, train, and export."""
        record, options, step = self._record, self._options, self._record.saved_step
        if self._recipe.can_transcribe and not record.checks:
            self._validate(0)
        if step:
            logger.info("Resuming from step %s of %s.", f"{step:,}", f"{options.steps:,}")
            if all(result.step != step for result in record.checks):
                self._validate(step)
        if step != options.steps:
            self._train(step)
        del self._model
        self._processes.run_on_rank_zero(self._export)
        record.finished = True

    def _train(self, step: int) -> None:
        """Train from the checkpoint of `step`, or from the start if it is 0."""
        options, placement = self._options, self._processes.placement
        arguments = _SingleGpuArguments(
            output_dir=str(self._directory.work_directory),
            max_steps=options.steps,
            per_device_train_batch_size=options.batch_size,
            gradient_accumulation_steps=options.accumulation,
            learning_rate=options.learning_rate,
            lr_scheduler_type="linear",
            warmup_steps=options.warmup_steps,
            weight_decay=options.weight_decay,
            activation_checkpointing=options.activation_checkpointing,
            seed=options.seed,
            data_seed=options.seed,
            save_steps=options.validate_every,
            logging_steps=1,
            logging_nan_inf_filter=False,
            use_cpu=self._processes.is_cpu,
            bf16=placement.dtype == "bfloat16",
            fp16=placement.dtype == "float16",
            dataloader_num_workers=_GPU_LOADER_COUNT if placement.is_cuda else 0,
            dataloader_pin_memory=placement.is_cuda,
            remove_unused_columns=False,
            # The Trainer copies this to the model's configuration, and False would make decoding slow.
            use_cache=True,
            # LayerDrop skips different layers in each step.
            ddp_find_unused_parameters=True,
            ddp_timeout=int(COLLECTIVE_TIMEOUT.total_seconds()),
            report_to="none",
            disable_tqdm=True,
        )
        trainer = Trainer(
            self._model, arguments, data_collator=self._recipe.collate, train_dataset=self._examples
        )
        # Whisper and wav2vec2 accept a token count and ignore it, so accumulated losses would be summed.
        trainer.model_accepts_loss_kwargs = False
        trainer.remove_callback(PrinterCallback)
        checkpoint = str(self._directory.get_checkpoint_path(step)) if step else None
        # None disables the bar unless the output is a terminal.
        disable = True if self._processes.rank else None
        with tqdm(desc="Training", total=options.steps, initial=step, unit="step", disable=disable) as bar:
            trainer.add_callback(_ProgressCallback(bar, self._complete_checkpoint))
            try:
                trainer.train(resume_from_checkpoint=checkpoint)
            except torch.OutOfMemoryError as error:
                raise RunError(
                    f"Out of memory with {options.batch_size} clips in a batch. Halve ",
                    Option("batch_size"),
                    " and double ",
                    Option("accumulation"),
                    ", or set ",
                    Option("activation_checkpointing", True),
                    ".",
                ) from error

    def _complete_checkpoint(self, step: int, loss: float) -> None:
        """Make the Trainer's checkpoint of `step` loadable by `eval`, record it, and validate it."""
        record, path = self._record, self._directory.get_checkpoint_path(step)

        def save() -> None:
            self._recipe.save_components(path)
            write_card(record, path)
            self._directory.save(record)

        # The checkpoint is complete only when every rank has written its random state.
        self._processes.wait_for_all()
        record.saved_step, record.losses[step] = step, loss
        self._processes.run_on_rank_zero(save)
        self._validate(step)

    def _validate(self, step: int) -> None:
        def save() -> None:
            self._directory.save(self._record)
            self._directory.prune_checkpoints(self._record)

        result = self._score_checkpoint(step)
        self._record.checks.append(result)
        self._processes.run_on_rank_zero(save)
        rate = f"{RATE_NAMES[result.unit]} {format_percent(result.rate)}%"
        logger.info("Step %s: validation %s.", f"{step:,}", rate)

    def _score_checkpoint(self, step: int) -> ValidationResult:
        clips, processes = self._validation_clips, self._processes
        predictions = [""] * len(clips)
        processes.free_gpu_memory()
        for rank, texts in enumerate(processes.gather(lambda: self._transcribe_validation_clips(step))):
            predictions[rank :: processes.count] = texts
        processes.free_gpu_memory()
        references = [[clip.text, *clip.alternatives] for clip in clips]
        columns = {"language": [clip.language for clip in clips]}
        summary = summarize(score_clips(references, predictions, columns, self._protocol), self._protocol)
        rate, cer = summary["score"], summary["cer"]
        if rate is None or cer is None:
            raise InputError("The validation clips have no words to score. Set ", Option("validation"), ".")
        return ValidationResult(
            step=step, rate=rate, cer=cer, unit=summary["unit"], signature=summary["signature"]
        )

    def _transcribe_validation_clips(self, step: int) -> list[str]:
        """Return the predictions for this rank's clips, with the checkpoint loaded and run as in `eval`."""
        clips = self._validation_clips[self._processes.rank :: self._processes.count]
        model = str(self._directory.get_checkpoint_path(step)) if step else self._options.model
        revision = None if step else self._options.revision
        options = ModelOptions(revision=revision, device=self._processes.device)
        # Loading draws random numbers, and a resumed run must draw the same ones as an uninterrupted run.
        with torch.random.fork_rng(devices=[]), closing(plan_system(model, options).load()) as system:
            outcomes = transcribe_clips(system, clips)
        # Counting a failure as deletions, as `eval` does, could select the wrong checkpoint.
        for clip, outcome in zip(clips, outcomes, strict=True):
            if outcome.error:
                raise RunError(
                    f"Validation clip {clip.id!r} failed: {outcome.error}. Correct that, and rerun."
                )
        return [outcome.prediction or "" for outcome in outcomes]

    def _export(self) -> None:
        record, directory = self._record, self._directory
        checkpoint = directory.get_checkpoint_path(record.best.step)
        model_path = directory.work_directory / "model"
        write_card(record, checkpoint)
        with stage_directory(model_path) as staging:
            self._recipe.export(checkpoint, staging)
            write_card(record, staging)
        directory.commit_model(record, model_path)


class _SingleGpuArguments(TrainingArguments):  # type: ignore[misc]
    @property
    def n_gpu(self) -> int:
        """At most 1. A single process would otherwise use every GPU, and silently multiply the batch size."""
        return min(1, int(super().n_gpu))


class _ProgressCallback(TrainerCallback):  # type: ignore[misc]
    """Updates `bar`, and calls `on_checkpoint` with each saved step and the mean loss since the previous."""

    def __init__(self, bar: "tqdm[Any]", on_checkpoint: Callable[[int, float], None]) -> None:
        self._bar, self._on_checkpoint = bar, on_checkpoint
        self._losses: list[float] = []

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if (loss := logs.get("loss")) is None:
            return
        if not math.isfinite(loss):
            message = f"The loss is {loss} at step {state.global_step}: training has diverged. Use a lower "
            raise RunError(message, Option("learning_rate"), ".")
        self._losses.append(loss)
        self._bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
        self._bar.update(state.global_step - self._bar.n)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        losses, self._losses = self._losses, []
        self._bar.clear()
        self._on_checkpoint(state.global_step, sum(losses) / len(losses))
