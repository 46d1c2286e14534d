"""Whisper on CTranslate2: a converted checkpoint, or a transformers one that is converted once and cached."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform
from asr_atlas.systems.base import LanguageChoice, System, SystemPlan
from asr_atlas.systems.checkpoint import Checkpoint, find_checkpoint
from asr_atlas.systems.devices import Placement, choose_placement, compute_capacity
from asr_atlas.systems.languages import choose_language
from asr_atlas.systems.loading import plan_checkpoint
from asr_atlas.systems.model_card import describe_checkpoint
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import InputError, require_extra
from asr_atlas.utils.files import create_once
from asr_atlas.utils.hub import get_cache_directory

logger = logging.getLogger(__name__)

_WINDOW_SECONDS = 30
_DECODER_POSITIONS = 448
_START, _NO_TIMESTAMPS = "<|startoftranscript|>", "<|notimestamps|>"


def is_converted(checkpoint: Checkpoint) -> bool:
    """Return whether `checkpoint` is in CTranslate2's format."""
    return "model_type" not in checkpoint.config and "suppress_ids_begin" in checkpoint.config


def plan_ctranslate2(model: str, options: ModelOptions) -> SystemPlan:
    """Return the plan of the Whisper checkpoint `model`, in either format."""
    model = model.rstrip("/") or model
    checkpoint = find_checkpoint(model, options.revision)
    if not is_converted(checkpoint) and checkpoint.config.get("model_type") != "whisper":
        raise InputError(f"ctranslate2: is for Whisper checkpoints, and {model} is not one. Omit the prefix.")
    preferred = choose_placement(options)
    # CTranslate2 does not run on MPS. The default dtypes are those of WhisperX.
    device, default_dtype = (preferred.device, "float16") if preferred.is_cuda else ("cpu", "float32")
    placement = Placement(device, options.dtype or default_dtype)
    entry = replace(describe_checkpoint(model, "Whisper", checkpoint), id=f"ctranslate2:{model}")
    settings = {"engine": "ctranslate2", "dtype": placement.dtype, "timestamps": "never"}
    labels = [] if placement.dtype == default_dtype else [placement.dtype]
    return plan_checkpoint(CTranslate2, checkpoint, entry, placement, options, settings, labels)


class CTranslate2(System):
    """Decodes each waveform as one window, without timestamps or previous text, as WhisperX does."""

    def __init__(self, checkpoint: Checkpoint, placement: Placement, options: ModelOptions) -> None:
        with require_extra("ctranslate2"):
            import ctranslate2
        import torch
        from tokenizers.decoders import ByteLevel
        from transformers import WhisperFeatureExtractor

        if is_converted(checkpoint):
            directory = checkpoint.fetch_directory(["config.json", "model.bin", "vocabulary.*"])
        else:
            directory = get_cache_directory("ctranslate2", "v1") / checkpoint.full_revision
            create_once(directory, partial(_convert, checkpoint, options))
        device, _, index = placement.device.partition(":")
        self.model = ctranslate2.models.Whisper(
            str(directory),
            device=device,
            device_index=int(index or 0),
            compute_type=placement.dtype,
            intra_threads=torch.get_num_threads(),
        )
        checkpoint.validate_unchanged()
        self._options, self._storage_class, self._decoder = options, ctranslate2.StorageView, ByteLevel()
        self._extractor = WhisperFeatureExtractor(feature_size=self.model.n_mels)
        tokens = _read_vocabulary(directory)
        self._first_special_id = tokens.index("<|endoftext|>")
        language_tokens = tokens[tokens.index(_START) + 1 : tokens.index("<|translate|>")]
        self._language_codes = [token.strip("<|>") for token in language_tokens]
        self.capacity = compute_capacity(placement, options, _WINDOW_SECONDS, _WINDOW_SECONDS)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        if not self.model.is_multilingual:
            return choose_language(language, ["en"], detect=True)
        return choose_language(language, self._language_codes, detect=self._options.detect_language)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        inputs = self._extractor(list(waveforms), sampling_rate=SAMPLE_RATE, return_tensors="np")
        encoded = self.model.encode(self._storage_class.from_array(inputs["input_features"]))
        if not self.model.is_multilingual:
            prompts = [[_START, _NO_TIMESTAMPS]] * len(waveforms)
        elif language_code:
            prompts = [[_START, f"<|{language_code}|>", "<|transcribe|>", _NO_TIMESTAMPS]] * len(waveforms)
        else:
            # Each row lists (language token, probability) pairs, the most likely first.
            detected = [token for (token, _), *_ in self.model.detect_language(encoded)]
            prompts = [[_START, token, "<|transcribe|>", _NO_TIMESTAMPS] for token in detected]
        # CTranslate2 generates at most half of `max_length`, and 224 tokens can be too few for 30 s.
        max_length = 2 * (_DECODER_POSITIONS - len(prompts[0]))
        results = self.model.generate(encoded, prompts, beam_size=self._options.beams, max_length=max_length)
        return list(map(self._decode, results))

    def _decode(self, result: Any) -> str:
        pairs = zip(result.sequences[0], result.sequences_ids[0], strict=True)
        text_tokens = [token for token, token_id in pairs if token_id < self._first_special_id]
        return str(self._decoder.decode(text_tokens))


def _read_vocabulary(directory: Path) -> list[str]:
    if (directory / "vocabulary.json").exists():
        return list(json.loads((directory / "vocabulary.json").read_bytes()))
    return (directory / "vocabulary.txt").read_text(encoding="utf-8").split("\n")


def _convert(checkpoint: Checkpoint, options: ModelOptions, directory: Path) -> None:
    """Write `checkpoint` to `directory` in float32, from which CTranslate2 derives any dtype when loading."""
    from ctranslate2.converters import TransformersConverter

    from asr_atlas.systems.adapters.loading import load_component, load_model

    class Converter(TransformersConverter):  # type: ignore[misc]
        """Loads as the adapters do, so that a PEFT adapter is merged and missing weights raise."""

        def load_model(self, model_class: Any, *_: Any, **__: Any) -> Any:
            return load_model(model_class, checkpoint, Placement("cpu", "float32"), options)

        def load_tokenizer(self, tokenizer_class: Any, *_: Any, **__: Any) -> Any:
            return load_component(tokenizer_class, checkpoint, options)

    logger.info("Converting %s for CTranslate2, once, into %s.", checkpoint.source, directory.parent)
    Converter(checkpoint.source, **checkpoint.loading_arguments).convert(str(directory))
