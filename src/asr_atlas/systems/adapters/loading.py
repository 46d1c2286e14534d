"""Loads the model and processor of a checkpoint through transformers, in the same way for every family."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.utils.logging import set_tqdm_hook

from asr_atlas.systems.checkpoint import CONFIG_FILE, Checkpoint
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.in_memory import InMemoryCheckpoint
from asr_atlas.systems.options import ModelOptions


class AudioProcessor:
    """The tokenizer and feature extractor of `checkpoint`, where its full processor needs extra libraries."""

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions) -> None:
        self.feature_extractor = load_component(transformers.AutoFeatureExtractor, checkpoint, options)
        self.tokenizer = load_component(transformers.AutoTokenizer, checkpoint, options)


def load_component(
    component_class: Any, checkpoint: Checkpoint, options: ModelOptions, **arguments: Any
) -> Any:
    """Return the processor, tokenizer or feature extractor of `checkpoint`, preferring a PEFT adapter's."""
    if isinstance(checkpoint, InMemoryCheckpoint):
        return checkpoint.copy_component(component_class)
    if checkpoint.peft and _has_component(checkpoint.peft, component_class.__name__):
        checkpoint = checkpoint.peft
    return _from_pretrained(component_class, checkpoint, options, **arguments)


def load_model(model_class: Any, checkpoint: Checkpoint, placement: Placement, options: ModelOptions) -> Any:
    """Return the model of `checkpoint` on `placement` in evaluation mode, with any PEFT adapter merged."""
    if isinstance(checkpoint, InMemoryCheckpoint):
        return checkpoint.copy_model(placement)
    peft = checkpoint.peft
    arguments = {"dtype": getattr(torch, placement.dtype), "output_loading_info": True}
    if peft and peft.fetch_file(CONFIG_FILE):
        # An adapter for a new alphabet has an output layer of another size.
        config = _from_pretrained(transformers.AutoConfig, peft, options)
        arguments |= {"config": config, "ignore_mismatched_sizes": True}
    with _hide_missing_keys_report():
        model, report = _from_pretrained(model_class, checkpoint, options, **arguments)
    # transformers initializes missing weights at random. The masking vector is used only in training.
    exempt = ["masked_spec_embed"]
    if peft:
        exempt += peft.config.get("modules_to_save") or ()
    unloaded = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    if missing := [name for name in unloaded if not any(f".{part}." in f".{name}." for part in exempt)]:
        raise ValueError(f"its weights lack {len(missing)} tensors, such as {min(missing)}")
    if peft:
        model = _merge_adapter(model, peft)
    checkpoint.validate_unchanged()
    return model.to(placement.device).eval()


@contextmanager
def hide_loading_bar() -> Iterator[None]:
    """Hide transformers' progress bars in the block. `disable_progress_bar` would hide downloads too."""
    previous = set_tqdm_hook(lambda bar, items, settings: bar(*items, **settings | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)


@contextmanager
def _hide_missing_keys_report() -> Iterator[None]:
    """Hide a load report that lists only missing weights, which `load_model` checks itself."""

    def is_relevant(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        return "LOAD REPORT" not in text or bool(re.search("MISMATCH|CONVERSION|UNEXPECTED", text))

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_relevant)
    try:
        yield
    finally:
        logger.removeFilter(is_relevant)


def _has_component(checkpoint: Checkpoint, class_name: str) -> bool:
    if class_name.endswith(("Tokenizer", "Processor")) and not checkpoint.fetch_file("tokenizer_config.json"):
        return False
    if class_name.endswith(("FeatureExtractor", "Processor")):
        return any(map(checkpoint.fetch_file, ("preprocessor_config.json", "processor_config.json")))
    return class_name.endswith("Tokenizer")


def _from_pretrained(loader: Any, checkpoint: Checkpoint, options: ModelOptions, **arguments: Any) -> Any:
    # An explicit False keeps transformers from prompting.
    arguments["trust_remote_code"] = options.trust_remote_code
    with hide_loading_bar():
        return loader.from_pretrained(checkpoint.source, **checkpoint.loading_arguments, **arguments)


def _merge_adapter(model: Any, peft: Checkpoint) -> Any:
    from peft import PeftModel

    arguments = peft.loading_arguments
    with warnings.catch_warnings():
        # PEFT would continue with untrained layers, so the base model would be scored as the adapter.
        warnings.filterwarnings("error", message=".*missing adapter keys")
        adapted = PeftModel.from_pretrained(model, peft.source, torch_device="cpu", **arguments)
    model = adapted.merge_and_unload()
    if model.can_generate() and peft.fetch_file("generation_config.json"):
        model.generation_config = transformers.GenerationConfig.from_pretrained(peft.source, **arguments)
    return model
