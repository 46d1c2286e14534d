"""The base class of adapters, which loads and runs a model as its file in families/ declares."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, override

import torch
import transformers

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform, pad_waveform
from asr_atlas.inference.onednn import use_fast_linear
from asr_atlas.systems.adapters.loading import load_component, load_model
from asr_atlas.systems.base import Capacity, LanguageChoice, System
from asr_atlas.systems.catalogue import find_family
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import Placement, compute_capacity
from asr_atlas.systems.languages import choose_language
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import require_extra


class Adapter(System):
    """A transformers model, run as its `Family` declares. Subclasses implement `_transcribe`."""

    # Shorter waveforms are padded, since a model's first convolution may need this many samples.
    min_seconds = 0.05

    def __init__(self, checkpoint: Checkpoint, placement: Placement, options: ModelOptions) -> None:
        self.checkpoint, self.placement, self.options = checkpoint, placement, options
        self.family = find_family(checkpoint.config)
        # transformers would report a missing module later, and without the command that installs it.
        for extra, modules in self.family.extras.items():
            with require_extra(extra):
                for module in modules:
                    import_module(module)
        self.processor = self._load_processor()
        self.tokenizer, self.feature_extractor = self.processor.tokenizer, self.processor.feature_extractor
        self.model = self._load_model()
        if placement.is_optimized:
            self._optimize()
        self.capacity = replace(self._compute_capacity(), chunk_seconds=self.family.chunk_seconds)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        if not (codes := self._list_language_codes()):
            return super().resolve_language(language)
        detect, required = self.options.detect_language, self.family.requires_language
        return choose_language(language, codes, detect=detect, required=required)

    @override
    @torch.inference_mode()
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        padded = [pad_waveform(waveform, self.min_seconds) for waveform in waveforms]
        return self._transcribe(padded, language_code)

    @abstractmethod
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]: ...

    def _load_processor(self) -> Any:
        return load_component(transformers.AutoProcessor, self.checkpoint, self.options)

    def _load_model(self) -> Any:
        model_class = getattr(transformers, self.family.model_classes[self.checkpoint.config["model_type"]])
        return load_model(model_class, self.checkpoint, self.placement, self.options)

    def _optimize(self) -> None:
        use_fast_linear(self.model)

    def _compute_capacity(self) -> Capacity:
        if not self.family.ignores_padding:
            return Capacity(max_seconds=self.family.max_seconds)
        return compute_capacity(self.placement, self.options, self.family.max_seconds)

    def _list_language_codes(self) -> Collection[str]:
        return self.family.language_codes.split()

    def _extract_features(self, waveforms: list[Waveform], **arguments: Any) -> Any:
        arguments |= {"sampling_rate": SAMPLE_RATE, "return_tensors": "pt"}
        return self._to_device(self.feature_extractor(waveforms, **arguments))

    def _to_device(self, inputs: Any) -> Any:
        return inputs.to(self.model.device, self.model.dtype)
