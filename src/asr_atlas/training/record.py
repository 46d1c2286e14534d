"""A fine-tune's directory: its record, its checkpoints and its model files.

Everything but the model is in a subdirectory, because `eval` hashes the top-level files for the revision.
"""

import shutil
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from asr_atlas.scoring.counts import Unit
from asr_atlas.systems.checkpoint import CONFIG_FILE, PEFT_CONFIG_FILE, Checkpoint
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.files import write_json
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since, list_files
from asr_atlas.utils.validation import validate_model

STATE_DIRECTORY = "training"
TRAINING_RECORD = f"{STATE_DIRECTORY}/record.json"
# Checkpoints and decoded audio, removed at the end.
WORK_DIRECTORY = f"{STATE_DIRECTORY}/work"
# Replaces `OutputDirectory`'s advice to overwrite, which here would also discard the training.
MOVE_REMEDY = ("move those files and try again",)


class ValidationResult(BaseModel):
    """A checkpoint's error rates on the validation clips. Step 0 is the model before training."""

    step: int
    rate: float
    cer: float
    unit: Unit
    signature: str


class CorpusUsage(BaseModel):
    """The clips of one corpus and language that a stage of training used."""

    stage: int
    corpus: str
    language: str
    clips: int
    seconds: float
    synthetic: int
    unreviewed: int
    licenses: list[str]


class TrainingRecord(BaseModel):
    """A fine-tune's configuration, data and progress. The field names are the keys of record.json."""

    format_version: Literal[1] = 1
    # The configuration that determines the result. Training resumes only if all of it is unchanged.
    terms: dict[str, Any]
    # The model that the first stage started from.
    base: str = ""
    base_is_on_hub: bool = False
    base_corpora: list[str] = []
    license: str | None = None
    output_language: str | None = None
    # The training data of every stage.
    shares: list[CorpusUsage] = []
    # The ids of the excluded training clips, by reason.
    left_out: dict[str, list[str]] = {}
    validation_clips: int = 0
    test_clips: int = 0
    # The group fields that the splits were checked not to share.
    kept_apart: list[str] = []
    versions: dict[str, str] = {}
    hardware: str = ""
    # The training options, with every default resolved.
    settings: dict[str, Any] = {}
    # The last complete checkpoint.
    saved_step: int = 0
    # One result per validated checkpoint, and the mean training loss since the previous checkpoint.
    checks: list[ValidationResult] = []
    losses: dict[int, float] = {}
    finished: bool = False
    # The model's files and directories, which are all that overwriting may delete.
    files: list[Annotated[str, Field(pattern=r"^[^./\\][^/\\]*$")]] = []

    @property
    def best(self) -> ValidationResult:
        """The best trained checkpoint. Ties (common in CTC) go to the lower CER, then the later step."""
        trained = [result for result in self.checks if result.step]
        return min(trained, key=lambda result: (result.rate, result.cer, -result.step))

    @property
    def before(self) -> ValidationResult | None:
        """The result before training, or None if the base model cannot transcribe."""
        return next((result for result in self.checks if not result.step), None)


def read_training_record(path: Path) -> TrainingRecord:
    """Return the record at `path`. Raises InputError if it is corrupt or from a newer version."""
    return validate_model(TrainingRecord, path.read_bytes(), path, remedy="Use another output directory.")


def validate_output_directory(directory: Path, base: Checkpoint) -> None:
    """Raise InputError if `directory` contains the model `base`, or files that are not a fine-tune's."""
    remedy = ("Use another ", Option("out"), ".")
    for checkpoint in filter(None, (base, base.peft)):
        if checkpoint.is_local and Path(checkpoint.source).resolve().is_relative_to(directory.resolve()):
            raise InputError(f"{directory} contains the model that training starts from. ", *remedy)
    if not (directory / TRAINING_RECORD).exists():
        paths = [*directory.glob("[!.]*"), *directory.glob(f"{STATE_DIRECTORY}/[!.]*")]
        if names := sorted(path.name for path in paths if path != directory / STATE_DIRECTORY):
            raise InputError(f"{directory} is not a fine-tune: it has {format_values(names, 3)}. ", *remedy)


def _describe_changes(record: TrainingRecord, config: dict[str, Any]) -> list[str]:
    changes = []
    for name, value in config.items():
        stored = record.terms.get(name)
        # A finished fine-tune may be opened with any number of processes.
        if stored != value and not (name == "processes" and record.finished):
            changes.append(
                "the data has changed" if name == "data" else f"{name} was {stored!r} and is {value!r}"
            )
    return changes


class FinetuneDirectory:
    """The files of the fine-tune in `root`. `overwrite` permits discarding an earlier one. Rank 0 writes."""

    def __init__(self, root: Path, *, overwrite: bool) -> None:
        self.root, self.work_directory = root, root / WORK_DIRECTORY
        self._overwrite = overwrite

    def open_record(self, config: dict[str, Any]) -> TrainingRecord:
        """Return the record to resume, or a new one with `config` after deleting the earlier fine-tune.

        Raises InputError if a checkpoint exists that was trained with another `config`.
        """
        if (self.root / TRAINING_RECORD).exists():
            record = read_training_record(self.root / TRAINING_RECORD)
            changes = _describe_changes(record, config)
            if not changes and not self._overwrite:
                return record
            if record.saved_step and not self._overwrite:
                message = f"{self.root} cannot be continued: {'; '.join(changes)}. Use another "
                raise InputError(message, Option("out"), ", or ", Option("overwrite", True), " to restart.")
            self._delete_model(record)
        record = TrainingRecord(terms=config)
        self.save(record)
        return record

    def save(self, record: TrainingRecord) -> None:
        """Write `record` atomically."""
        write_json(self.root / TRAINING_RECORD, record.model_dump())

    def get_checkpoint_path(self, step: int) -> Path:
        """Return the directory in which the Trainer saves the checkpoint of `step`."""
        return self.work_directory / f"checkpoint-{step}"

    def get_audio_path(self, record: TrainingRecord) -> Path:
        """Return the path of the `AudioStore` for the data of `record`."""
        return self.work_directory / f"{record.terms['data']}.pcm"

    def prune_checkpoints(self, record: TrainingRecord) -> None:
        """Delete every checkpoint, complete or not, except the last and the best of `record`."""
        kept = {self.get_checkpoint_path(record.saved_step)}
        if any(result.step for result in record.checks):
            kept.add(self.get_checkpoint_path(record.best.step))
        for path in set(self.work_directory.glob("checkpoint-*")) - kept:
            shutil.rmtree(path)

    def open_model_output(self, record: TrainingRecord) -> OutputDirectory:
        """Return the `OutputDirectory` of the model's files. Without a manifest, `record` identifies them."""
        entries = set(record.files)

        def is_legacy_file(name: str) -> bool:
            is_listed = name.partition("/")[0] in entries
            return is_listed and is_unmodified_since(self.root / name, self.root / TRAINING_RECORD)

        return OutputDirectory(
            self.root,
            overwrite=self._overwrite,
            is_legacy_output=is_legacy_file,
            marker_names=entries,
            remedy=MOVE_REMEDY,
        )

    def commit_model(self, record: TrainingRecord, staging: Path) -> None:
        """Move the model in `staging` into the root, and mark `record` as finished."""
        output = self.open_model_output(record)
        files = {name: staging / name for name in list_files(staging)}
        output.validate_files(files)
        record.files = sorted(path.name for path in staging.iterdir())
        self.save(record)
        # A directory counts as a model once it has a configuration file.
        output.commit(files, last=[CONFIG_FILE, PEFT_CONFIG_FILE])
        record.finished = True
        self.save(record)

    def _delete_model(self, record: TrainingRecord) -> None:
        """Delete the checkpoints and the model, but no file that the user added to its subdirectories."""
        output = self.open_model_output(record)
        recorded_names = set(output.recorded_names)
        nested = [f"{entry}/{name}" for entry in record.files for name in list_files(self.root / entry)]
        names = [entry for entry in record.files if not (self.root / entry).is_dir()]
        names += [name for name in nested if name in recorded_names or output.is_owned(name)]
        output.validate(names)
        # The record is reset first, so that a kill during the deletion leaves nothing that looks complete.
        self.save(TrainingRecord(terms={}, files=record.files))
        output.commit({}, remove=names)
        for path in self.work_directory.glob("checkpoint-*"):
            shutil.rmtree(path)
