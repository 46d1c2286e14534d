"""A transformers model or pipeline in memory, presented as a checkpoint so that the same adapters run it.

Adapters patch layers and generation settings, so they get a copy of the modules that shares the weights.
"""

import hashlib
import json
import logging
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, override
from uuid import uuid4

import torch
import transformers
from transformers.modeling_utils import unwrap_model

from asr_atlas.systems.catalogue import CatalogueEntry, find_family
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import Placement, choose_placement, get_default_route
from asr_atlas.systems.loading import wrap_load_errors
from asr_atlas.systems.model_card import describe_checkpoint
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.redaction import redact_model_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InMemoryCheckpoint(Checkpoint):
    """A user's `model`, which was loaded from `source` if that is not empty."""

    model: Any
    tokenizer: Any
    feature_extractor: Any
    # None for a pipeline, which keeps only the two components.
    processor: Any

    @override
    def fetch_file(self, name: str) -> Path | None:
        return super().fetch_file(name) if self.source else None

    def describe(self) -> CatalogueEntry:
        """Return the metadata of `source`, under its name or else that of the model's class."""
        name = redact_model_name(self.source.rstrip("/")) or type(self.model).__name__
        entry = describe_checkpoint(name, find_family(self.config).name, self)
        return replace(entry, parameters=self.model.num_parameters(), open_weights=None)

    def get_placement(self, options: ModelOptions) -> Placement:
        """Return the model's own device and dtype, unless `options` has others."""
        device = choose_placement(options).device if options.device else str(self.model.device)
        dtype = options.dtype or str(self.model.dtype).removeprefix("torch.")
        # The optimized route bypasses the `forward` of most modules.
        route = "stock" if _has_custom_code(self.model) else get_default_route(device)
        return Placement(device, dtype, options.route or route)

    def copy_model(self, placement: Placement) -> Any:
        """Return a copy of the model in evaluation mode. Weights are copied only to convert or move them."""
        shared_weights = {
            id(weight): torch.nn.Parameter(weight.detach(), requires_grad=False)
            for weight in self.model.parameters()
            if type(weight) is torch.nn.Parameter
        }
        model = deepcopy(self.model, shared_weights).eval()
        # A quantized or sharded model rejects `to`, even where that would change nothing.
        if model.dtype != getattr(torch, placement.dtype):
            model.to(getattr(torch, placement.dtype))
        return model if str(model.device) == placement.device else model.to(placement.device)

    def copy_components(self) -> dict[str, Any]:
        """Return copies of the tokenizer and the feature extractor, under transformers' keywords for them."""
        return deepcopy({"tokenizer": self.tokenizer, "feature_extractor": self.feature_extractor})

    def copy_component(self, component_class: Any) -> Any:
        """Return a copy of what `component_class` would load: a tokenizer, feature extractor or processor."""
        if component_class is transformers.AutoTokenizer:
            return deepcopy(self.tokenizer)
        if component_class is transformers.AutoFeatureExtractor:
            return deepcopy(self.feature_extractor)
        if self.processor is not None:
            return deepcopy(self.processor)
        if component_class is not transformers.AutoProcessor:
            return component_class(**self.copy_components())
        if not self.source:
            raise InputError("The pipeline lacks the processor of its model. Pass (model, processor).")
        # Prompt templates and language tables belong to the processor, which a pipeline does not load.
        processor = component_class.from_pretrained(self.source, trust_remote_code=False)
        vars(processor).update(self.copy_components())
        return processor


def build_checkpoint(source: Any, processor: Any, label: str | None) -> InMemoryCheckpoint:
    """Return the checkpoint of `source`, a pipeline or a model. Its revision starts with any `label`."""
    components = processor
    if isinstance(source, transformers.Pipeline):
        _warn_about_call_arguments(source)
        components = processor or source
        source, processor = source.model, processor or source.processor
    model = _unwrap(source)
    tokenizer, extractor = (getattr(components, name, None) for name in ("tokenizer", "feature_extractor"))
    if tokenizer is None or extractor is None:
        raise InputError(
            f"{type(model).__name__} needs a processor with a tokenizer and an audio feature extractor. "
            "Pass (model, processor), or a speech recognition pipeline."
        )
    with wrap_load_errors(type(model).__name__):
        revision = _compute_revision(model, processor, tokenizer, extractor)
    return InMemoryCheckpoint(
        source=model.name_or_path,
        revision=f"{label} {revision}" if label else revision,
        is_local=True,
        config=model.config.to_dict() | {"architectures": [type(model).__name__]},
        model=model,
        tokenizer=tokenizer,
        feature_extractor=extractor,
        processor=processor,
    )


def _unwrap(source: Any) -> Any:
    """Return the transformers model inside any compiled, distributed or PEFT wrapper."""
    model = source
    if isinstance(model, torch.nn.Module):
        model = unwrap_model(getattr(model, "_orig_mod", model))
    # LoRA layers stay in the base model, whereas a learned prompt is part of the wrapper.
    if hasattr(model, "active_peft_config") and not model.active_peft_config.is_prompt_learning:
        model = model.get_base_model()
    is_model = isinstance(model, transformers.PreTrainedModel)
    if not is_model or not (model.can_generate() or type(model).__name__.endswith("ForCTC")):
        raise InputError(
            f"{type(model).__name__} is not a transformers model with a generation or CTC head. "
            "Wrap it in a function of (samples, language)."
        )
    return model


def _warn_about_call_arguments(pipeline: Any) -> None:
    groups = ("_preprocess_params", "_forward_params", "_postprocess_params", "_generate_kwargs")
    names = {name for group in groups for name in getattr(pipeline, group, ())}
    if getattr(pipeline, "decoder", None) is not None:
        names.add("decoder")
    if names:
        logger.warning(
            "The pipeline's %s will not be used, since its model is decoded like any other checkpoint. To "
            "evaluate the pipeline as it is, wrap it in a function of (samples, language).",
            ", ".join(sorted(names)),
        )


def _has_custom_code(model: torch.nn.Module) -> bool:
    """Return whether `model` runs code from outside torch and transformers, such as a hook or LoRA."""
    return any(
        not type(module).__module__.startswith(("torch.", "transformers."))
        or "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        for module in model.modules()
    )


def _compute_revision(model: Any, processor: Any, tokenizer: Any, extractor: Any) -> str:
    """Return a hash of the weights, the vocabulary and the plain attributes of every part."""
    if _has_custom_code(model):
        # No hash covers the state of that code, so stored results must never match.
        return uuid4().hex
    hasher = hashlib.sha256()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        hasher.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        hasher.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    # Some tokenizers store the result as an attribute, so it is computed first.
    vocabulary = sorted(tokenizer.get_vocab().items())
    parts = [getattr(model, "generation_config", None), processor, tokenizer, extractor, *model.modules()]
    attributes = [vars(part) | {"training": False} for part in parts if part is not None]
    settings = [model.config.to_dict(), vocabulary, attributes]
    hasher.update(json.dumps(settings, skipkeys=True, default=lambda value: type(value).__name__).encode())
    return hasher.hexdigest()[:32]
