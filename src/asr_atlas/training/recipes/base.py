"""The interface that a model family implements to be fine-tuned, and LoRA through PEFT."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform
from asr_atlas.systems.adapters.loading import load_component, load_model
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.options import ModelOptions
from asr_atlas.training.config import TrainingOptions
from asr_atlas.utils.errors import InputError, Option

# The label that the loss ignores.
IGNORED_LABEL = -100

_LORA_DROPOUT = 0.05
_TRAINER_FILES = ("optimizer", "scheduler", "scaler", "rng_state", "trainer_state", "training_args")


class Example(NamedTuple):
    """One clip's audio, target tokens and language."""

    waveform: Waveform
    tokens: list[int]
    language: str


class Recipe(ABC):
    """How to fine-tune `checkpoint`. It has no reference to the model, since data loaders copy it.

    `load_model` must be called before `tokenize`, `find_exclusion_reason`, `collate` and `save_components`.
    """

    # The values of the options that the user does not set.
    defaults: ClassVar[Mapping[str, Any]]
    max_seconds: float

    def __init__(self, checkpoint: Checkpoint, options: TrainingOptions) -> None:
        self._checkpoint, self._options = checkpoint, options

    @property
    def can_transcribe(self) -> bool:
        """False for a model that is only pre-trained, and so has no score before training."""
        return True

    def validate_options(self) -> None:
        """Raise InputError for options that this family or checkpoint does not support."""
        if self._options.lora and (adapter := self._checkpoint.peft):
            rank = adapter.config.get("r")
            if rank != self._options.lora:
                message = f"{adapter.source} is an adapter of rank {rank}, which training continues. Set "
                raise InputError(message, Option("lora", rank), ".")

    @abstractmethod
    def load_model(self, placement: Placement, texts: Sequence[str], languages: Collection[str]) -> Any:
        """Return the model for the target `texts` in `languages`, with gradients on its trained weights."""

    @abstractmethod
    def tokenize(self, text: str, language: str) -> list[int]:
        """Return the tokens that the model must learn to output for `text`."""

    def find_exclusion_reason(self, sample_count: int, tokens: Sequence[int]) -> str | None:
        """Return why a clip does not fit, or None. Truncating it would teach insertions or deletions."""
        is_too_long = sample_count > self.max_seconds * SAMPLE_RATE
        return f"longer than {self.max_seconds:g} s" if is_too_long else None

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Return the arguments of the model's `forward`, including the labels."""

    def save_components(self, directory: Path) -> None:  # noqa: B027 - an adapter uses those of its base
        """Save to `directory` what a checkpoint needs in addition to its weights in order to transcribe."""

    def export(self, checkpoint: Path, directory: Path) -> None:
        """Write `checkpoint` to `directory` as a finished model, without the Trainer's state."""
        directory.mkdir(exist_ok=True)
        for path in checkpoint.iterdir():
            if not path.name.startswith(_TRAINER_FILES):
                shutil.copyfile(path, directory / path.name)

    def _load_component(self, component_class: Any, **arguments: Any) -> Any:
        return load_component(component_class, self._checkpoint, ModelOptions(), **arguments)

    def _attach_lora(self, model: Any, layer_pattern: str, encoder_name: str) -> Any:
        """Return the base `model` with the checkpoint's adapter if it has one, or else with a new one.

        A new adapter targets the layers that match `layer_pattern`. With `freeze_encoder`, parameters whose
        names contain `encoder_name` are not trained.
        """
        from peft import LoraConfig, PeftModel, get_peft_model

        base, rank = self._checkpoint, self._options.lora or 0
        if base.peft:
            model = PeftModel.from_pretrained(
                model, base.peft.source, is_trainable=True, torch_device="cpu", **base.peft.loading_arguments
            )
        else:
            config = LoraConfig(
                r=rank, lora_alpha=2 * rank, lora_dropout=_LORA_DROPOUT, target_modules=layer_pattern
            )
            model = get_peft_model(model, config)
        # The saved adapter must identify its base weights exactly, from any working directory.
        config = model.peft_config["default"]
        config.base_model_name_or_path = str(Path(base.source).resolve()) if base.is_local else base.source
        config.revision = None if base.is_local else base.revision
        for name, weight in model.named_parameters():
            if self._options.freeze_encoder and encoder_name in name:
                weight.requires_grad_(False)
        return model


def load_on_cpu(model_class: Any, checkpoint: Checkpoint, dtype: str = "float32") -> Any:
    """Return the unoptimized model of `checkpoint`, with any adapter merged. The Trainer moves it."""
    return load_model(model_class, checkpoint, Placement("cpu", dtype), ModelOptions())


def pad_rows(rows: Sequence[Sequence[int]], value: int = IGNORED_LABEL) -> torch.Tensor:
    """Return `rows` as one tensor, padded on the right with `value`."""
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)
