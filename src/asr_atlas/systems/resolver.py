"""Resolves what a user gives as a model (a name, a function or a transformers object) to a `SystemPlan`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from asr_atlas.systems import catalogue
from asr_atlas.systems.base import System, SystemPlan
from asr_atlas.systems.checkpoint import Checkpoint, find_checkpoint, has_saved_language
from asr_atlas.systems.devices import Placement, choose_placement, get_default_route
from asr_atlas.systems.engines.ctranslate2 import is_converted, plan_ctranslate2
from asr_atlas.systems.engines.custom import plan_callable, plan_command, plan_python
from asr_atlas.systems.engines.espnet import plan_espnet
from asr_atlas.systems.loading import plan_checkpoint, validate_supported_options
from asr_atlas.systems.model_card import describe_checkpoint
from asr_atlas.systems.options import DEFAULT_STREAMING_LATENCY, ModelOptions
from asr_atlas.systems.translation.planning import add_translator
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.redaction import redact_model_name, redact_secrets

# Pipelines and models are callable too. A tuple is a model with its processor.
type ModelSpec = str | os.PathLike[str] | SystemPlan | Callable[..., Any] | tuple[Any, Any]

# The planning function for each prefix of a model name. It receives the text after the colon.
_ENGINES: dict[str, Callable[[str, ModelOptions], SystemPlan]] = {
    "ctranslate2": plan_ctranslate2,
    "espnet": plan_espnet,
    "python": plan_python,
    "command": plan_command,
}


def plan_system(
    model: ModelSpec, options: ModelOptions, *, name: str | None = None, processor: object = None
) -> SystemPlan:
    """Identify `model` and return the plan for loading it.

    Args:
        model: A name or path, a function of `(waveform, language)`, a transformers pipeline or model, a
            `(model, processor)` pair, or a plan. An object in memory is never modified.
        options: How to run it.
        name: The name of the system in results, instead of one derived from `model`.
        processor: The processor of a transformers model.

    Raises:
        InputError: `model` is none of these, or does not support `options`.
    """
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InputError(f"The name of a system must be a non-empty string, not {name!r}.")
    source: Any = model
    if is_model_pair(source):
        source, processor = source
    # These methods identify a model and a pipeline without importing transformers.
    if processor is not None or hasattr(source, "can_generate") or hasattr(source, "check_model_type"):
        plan = _plan_in_memory(source, processor, options, is_named=name is not None)
    elif isinstance(source, SystemPlan):
        plan = source
    elif isinstance(source, str | os.PathLike):
        plan = _plan_named(os.fspath(source), options)
        plan = replace(plan, model=redact_model_name(plan.model))
    else:
        plan = plan_callable(source, options)
    can_loop = plan.can_loop and catalogue.can_family_loop(plan.metadata.get("family"))
    plan = replace(plan, model=name or plan.model, can_loop=can_loop)
    if options.output_language:
        language = _parse_language("output_language", options.output_language)
        plan = replace(plan, metadata={**plan.metadata, "output_language": language})
    if options.translate:
        target = _parse_language("translate_to", options.translate_to)
        plan = add_translator(plan, options.translate, target, options)
    return plan


def is_model_pair(value: object) -> bool:
    """Return whether `value` is a `(model, processor)` tuple, and not a tuple of two systems."""
    if not (isinstance(value, tuple) and len(value) == 2):
        return False
    model, processor = value
    # A pipeline has a tokenizer too.
    return hasattr(model, "state_dict") and hasattr(processor, "tokenizer") and not hasattr(processor, "task")


def is_service(model: str) -> bool:
    """Return whether the name `model` has a vendor's prefix, so that running it may cost money."""
    prefix, colon, _ = model.partition(":")
    return bool(colon) and prefix in catalogue.list_vendors()


def _parse_language(option: str, tag: str) -> str:
    try:
        return canonicalize_language(tag)
    except InputError as error:
        raise InputError(Option(option), ": ", error) from error


def _plan_named(model: str, options: ModelOptions) -> SystemPlan:
    prefix, colon, remainder = model.partition(":")
    if prefix in catalogue.list_vendors() and (colon or not Path(model).is_dir()):
        plan: SystemPlan = catalogue.load_service_class(prefix).plan(remainder, options)
        return plan
    if colon and prefix in _ENGINES:
        return _ENGINES[prefix](remainder, options)
    if colon and prefix.isalpha() and not Path(model).exists():
        prefixes = ", ".join(f"{known}:" for known in (*_ENGINES, *catalogue.list_vendors()))
        raise InputError(f"The model {redact_secrets(model)!r} has an unknown prefix. Use one of {prefixes}.")
    model = model.rstrip("/") or model
    entry = catalogue.find_entry(model)
    checkpoint = find_checkpoint(model, options.revision or (entry.revision if entry else None))
    if is_converted(checkpoint):
        return replace(plan_ctranslate2(model, options), model=model)
    entry = describe_checkpoint(model, catalogue.find_family(checkpoint.config).name, checkpoint)
    return _plan_transformers(checkpoint, entry, choose_placement(options), options)


def _plan_in_memory(source: Any, processor: Any, options: ModelOptions, *, is_named: bool) -> SystemPlan:
    from asr_atlas.systems.in_memory import build_checkpoint

    checkpoint = build_checkpoint(source, processor, options.revision)
    plan = _plan_transformers(checkpoint, checkpoint.describe(), checkpoint.get_placement(options), options)
    # Its weights may differ from those of the checkpoint after which it is named.
    variant = plan.variant if is_named else ("in memory", *plan.variant)
    return replace(plan, settings={**plan.settings, "in_memory": True}, variant=variant)


def _plan_transformers(
    checkpoint: Checkpoint, entry: catalogue.CatalogueEntry, placement: Placement, options: ModelOptions
) -> SystemPlan:
    family = catalogue.find_family(checkpoint.config)
    validate_supported_options(entry.id, options, family.supported_options)
    settings: dict[str, object] = {"dtype": placement.dtype, "route": placement.route}
    labels: list[str] = []
    if options.dtype and (placement.is_cuda or options.dtype != "float32"):
        labels.append(options.dtype)
    if options.route and options.route != get_default_route(placement.device):
        labels.append(f"{options.route} route")
    if family.timestamps:
        settings["timestamps"] = family.timestamps
    if family.chunk_seconds:
        settings["chunk_seconds"] = family.chunk_seconds
    if "streaming_latency" in family.supported_options:
        settings["streaming_latency"] = options.streaming_latency
        if options.streaming_latency != DEFAULT_STREAMING_LATENCY:
            labels.append(f"{options.streaming_latency} ms")
    if options.detect_language and has_saved_language(checkpoint):
        # Earlier releases forced the saved language here, so their transcripts must not be reused.
        settings["saved_language"] = "ignored"

    def build_adapter(*arguments: object) -> System:
        # An adapter imports torch, so it is not imported until the model is loaded.
        adapter: System = resolve_name(f"{__package__}.{family.adapter}")(*arguments)
        return adapter

    return plan_checkpoint(build_adapter, checkpoint, entry, placement, options, settings, labels)
