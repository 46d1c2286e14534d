"""A fine-tune whose base model and options are resolved and validated, before anything large is loaded."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from asr_atlas.corpora.clip import Clip
from asr_atlas.runs.anonymize import NumberedPseudonyms, build_anonymizer
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.catalogue import CatalogueEntry, find_entry
from asr_atlas.systems.checkpoint import Checkpoint, find_checkpoint
from asr_atlas.systems.model_card import describe_checkpoint, find_training_file
from asr_atlas.text.languages import get_base_language
from asr_atlas.text.normalizers import get_normalizer
from asr_atlas.training.config import TrainingOptions
from asr_atlas.training.data import TrainingData
from asr_atlas.training.recipes.base import Recipe
from asr_atlas.training.record import TRAINING_RECORD, CorpusUsage, TrainingRecord, read_training_record
from asr_atlas.utils.errors import InputError, Option

logger = logging.getLogger(__name__)

# The recipe's module and class for each `model_type`. XLS-R has the type wav2vec2.
_RECIPES = {
    "whisper": "whisper:WhisperRecipe",
    "wav2vec2": "ctc:CtcRecipe",
    "wav2vec2-bert": "ctc:CtcRecipe",
    "phi4_multimodal": "phi4:Phi4Recipe",
}
_LORA_LEARNING_RATE = 2e-4
_VALIDATION_COUNT, _MAX_VALIDATION_INTERVAL = 10, 1000
_WARMUP_SHARE, _MAX_WARMUP_STEPS = 0.1, 500
# These cannot change the result of a run that has started, so they may differ when it resumes.
_UNCOMPARED_OPTIONS = {"model", "revision", "activation_checkpointing", "leave_out_unfit"}


@dataclass(frozen=True)
class TrainingPlan:
    """The base `checkpoint`, its family's `recipe`, and `options` with that family's defaults."""

    options: TrainingOptions
    checkpoint: Checkpoint
    recipe: Recipe

    @cached_property
    def entry(self) -> CatalogueEntry:
        """The base model's metadata, from the catalogue or from its card."""
        return describe_checkpoint(self.options.model, "", self.checkpoint)

    def build_config(self, data: TrainingData, protocol: Protocol, process_count: int) -> dict[str, Any]:
        """Return everything that determines the result, for `TrainingRecord.terms`."""
        languages = {clip.language for clip in (*data.train, *data.validation)}
        normalizers = (get_normalizer(protocol.normalizer, tag, protocol.equivalences) for tag in languages)
        return {
            "the model's revision": self.checkpoint.full_revision,
            "data": data.fingerprint,
            "normalizer": sorted({normalizer.signature for normalizer in normalizers}),
            "unit": protocol.unit,
            "processes": process_count,
            **self.options.model_dump(exclude=_UNCOMPARED_OPTIONS),
        }

    def resolve_schedule(self, clip_count: int, process_count: int) -> TrainingOptions:
        """Return the options with `steps`, `warmup_steps` and `validate_every` filled in."""
        options = self.options
        batch_count = math.ceil(clip_count / (options.batch_size * process_count))
        steps_per_epoch = math.ceil(batch_count / options.accumulation)
        steps = options.steps or math.ceil((options.epochs or 1) * steps_per_epoch)
        warmup = options.warmup_steps
        if warmup is None:
            warmup = min(_MAX_WARMUP_STEPS, int(_WARMUP_SHARE * steps))
        elif warmup >= steps:
            message = "The warm-up takes %s steps of %s, so the learning rate never peaks. Lower %s."
            logger.warning(message, warmup, steps, Option("warmup_steps"))
        default_interval = min(_MAX_VALIDATION_INTERVAL, math.ceil(steps / _VALIDATION_COUNT))
        schedule = {"warmup_steps": warmup, "validate_every": options.validate_every or default_interval}
        return options.model_copy(update={"steps": steps, **schedule})

    def record_lineage(self, record: TrainingRecord, clips: Sequence[Clip], seconds: Sequence[float]) -> None:
        """Set in `record` the original base model, and the data of every stage up to this one's `clips`."""
        if path := find_training_file(self.checkpoint, TRAINING_RECORD):
            earlier = read_training_record(path)
            record.base, record.base_is_on_hub = earlier.base, earlier.base_is_on_hub
            record.base_corpora, record.license = earlier.base_corpora, earlier.license
            record.shares = earlier.shares
        else:
            source, is_local = self.checkpoint.source, self.checkpoint.is_local
            # The card must not show this machine's paths.
            record.base = Path(source).resolve().name if is_local else source
            record.base_is_on_hub = not is_local
            record.base_corpora, record.license = list(self.entry.training_corpora), self.entry.license
            record.shares = []
        stage = 1 + max((usage.stage for usage in record.shares), default=0)
        record.shares += summarize_corpus_usage(clips, seconds, stage)
        # Taigi speech with Mandarin text teaches a model to write Mandarin.
        written = {clip.text_language or clip.language for clip in clips}
        spoken = {clip.language for clip in clips}
        is_translated = set(map(get_base_language, spoken)) != set(map(get_base_language, written))
        record.output_language = written.pop() if is_translated and len(written) == 1 else None


def plan_training(options: TrainingOptions) -> TrainingPlan:
    """Return the plan for `options`. Raises InputError if their model cannot be fine-tuned with them."""
    model = options.model.rstrip("/") or options.model
    entry = find_entry(model)
    checkpoint = find_checkpoint(model, options.revision or (entry.revision if entry else None))
    config = checkpoint.config
    # MMS has the type wav2vec2, but its language adapters are not supported.
    model_type = "MMS" if config.get("adapter_attn_dim") else str(config.get("model_type"))
    if model_type not in _RECIPES:
        raise InputError(
            f"{checkpoint.source} is a model of type {model_type}, which cannot be fine-tuned here. "
            "Use a Whisper, wav2vec2, XLS-R, w2v-BERT or Phi-4 checkpoint in transformers' format."
        )
    recipe: Recipe = resolve_name(f"asr_atlas.training.recipes.{_RECIPES[model_type]}")(checkpoint, options)
    recipe.validate_options()
    defaults = dict(recipe.defaults)
    if options.lora:
        defaults["learning_rate"] = _LORA_LEARNING_RATE
    if options.steps:
        del defaults["epochs"]
    unset = {name: value for name, value in defaults.items() if getattr(options, name) is None}
    return TrainingPlan(options.model_copy(update={**unset, "model": model}), checkpoint, recipe)


def summarize_corpus_usage(clips: Sequence[Clip], seconds: Sequence[float], stage: int) -> list[CorpusUsage]:
    """Return the totals of `clips`, whose durations are `seconds`, for each corpus and language."""
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[clip.corpus, clip.language].append(index)
    # The card is published with the model, and a corpus may be named after its speaker.
    anonymizer = build_anonymizer([{"speaker": [clip.speaker for clip in clips]}], NumberedPseudonyms())
    return [
        CorpusUsage(
            stage=stage,
            corpus=anonymizer.replace_label("corpus", corpus),
            language=language,
            clips=len(indices),
            seconds=sum(seconds[index] for index in indices),
            synthetic=sum(clips[index].synthetic for index in indices),
            unreviewed=sum(clips[index].text_origin == "machine" for index in indices),
            licenses=sorted({clips[index].license for index in indices} - {""}),
        )
        for (corpus, language), indices in groups.items()
    ]
