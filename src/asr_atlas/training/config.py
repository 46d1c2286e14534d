"""The hyperparameters of one fine-tune, merged from a preset, a study file and the user's options."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from asr_atlas.systems.options import Revision
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.option_model import Options
from asr_atlas.utils.options import Flag

# Published hyperparameters, by name.
_PRESETS = tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


class TrainingOptions(Options):
    """How a model is trained. None leaves the choice to the model's family or to the length of the run."""

    title = "training"

    model: Annotated[str, Flag("a Hub id or a directory, which may be an earlier fine-tune")] = ""
    revision: Revision = None
    # A record stores the resulting values, not the preset.
    preset: Annotated[
        str | None, Field(exclude=True), Flag(f"published hyperparameters: {', '.join(_PRESETS)}", "NAME")
    ] = None
    steps: Annotated[PositiveInt | None, Flag("optimizer steps, in place of epochs")] = None
    epochs: Annotated[
        PositiveFloat | None, Flag("passes over the data (default: 5 for Whisper, 15 for CTC, 2 for Phi-4)")
    ] = None
    batch_size: Annotated[PositiveInt, Flag("clips per batch and process")] = 8
    accumulation: Annotated[PositiveInt, Flag("batches per optimizer step")] = 1
    learning_rate: Annotated[
        PositiveFloat | None, Flag("the peak rate (default: 1e-5 for Whisper, 1e-4 for CTC, 2e-4 for LoRA)")
    ] = None
    warmup_steps: Annotated[
        NonNegativeInt | None, Flag("steps of linear warm-up (default: a tenth of the run, at most 500)")
    ] = None
    weight_decay: Annotated[NonNegativeFloat, Flag("AdamW's weight decay (default: 0)")] = 0.0
    freeze_encoder: Annotated[bool, Flag("train only the decoder, or a CTC model's output layer")] = False
    lora: Annotated[PositiveInt | None, Flag("train only a LoRA adapter of this rank (Whisper, Phi-4)")] = (
        None
    )
    targets: Annotated[
        Literal["as-written", "normalized"] | None,
        Flag("the form of the training text (default: normalized for CTC, otherwise as-written)"),
    ] = None
    validate_every: Annotated[
        PositiveInt | None, Flag("steps per checkpoint (default: a tenth of the run, at most 1000)")
    ] = None
    validation_clips: Annotated[PositiveInt, Flag("the maximum number of validation clips")] = 1000
    leave_out_unfit: Annotated[bool, Flag("skip clips that are too long for the model or have no words")] = (
        False
    )
    activation_checkpointing: Annotated[bool, Flag("recompute activations to save memory")] = False
    # NumPy accepts no larger seed.
    seed: Annotated[int, Field(ge=0, lt=2**32), Flag("the random seed of training (default: 0)")] = 0

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.steps and self.epochs:
            raise InputError("Set ", Option("steps"), " or ", Option("epochs"), ", not both.")
        if self.preset is not None and self.preset not in _PRESETS:
            raise InputError(Option("preset"), f" is {self.preset!r}. Choose from {', '.join(_PRESETS)}.")
        return self


def merge_training_options(*tables: Mapping[str, Any], source: str = "The options") -> TrainingOptions:
    """Return the options in `tables` merged. Later tables win, and all win over the last preset named.

    Raises:
        InputError: If a value is invalid or no table names a model. The message starts with `source`.
    """
    layers = [TrainingOptions.from_table(table, source) for table in tables]
    presets = [TrainingOptions(**_PRESETS[layer.preset]) for layer in layers if layer.preset]
    merged: dict[str, Any] = {}
    for layer in (*presets[-1:], *layers):
        if layer.steps or layer.epochs:
            merged |= {"steps": None, "epochs": None}
        if layer.model:
            merged["revision"] = None
        merged |= layer.get_given()
    if not merged.get("model"):
        example = Option("model", "openai/whisper-small")
        raise InputError(f"{source}: no model is given. Set ", example, " or ", Option("preset"), ".")
    return TrainingOptions(**merged)
