"""Whisper, in full or through LoRA."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, override

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from asr_atlas.inference.features import compute_whisper_features
from asr_atlas.systems.adapters.whisper import complete_generation_config
from asr_atlas.systems.checkpoint import find_checkpoint
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.languages import choose_language
from asr_atlas.text.languages import is_unspaced
from asr_atlas.training.recipes.base import Example, Recipe, load_on_cpu, pad_rows

_LORA_LAYERS = r".*\.(q_proj|k_proj|v_proj|out_proj|fc1|fc2)"


class WhisperRecipe(Recipe):
    """Trains without timestamps. A LoRA is merged on export, and also kept in the subdirectory `adapter`."""

    defaults: ClassVar = {"learning_rate": 1e-5, "epochs": 5.0, "targets": "as-written"}

    @override
    def load_model(self, placement: Placement, texts: Sequence[str], languages: Collection[str]) -> Any:
        self._processor = self._load_component(WhisperProcessor)
        self.max_seconds = self._processor.feature_extractor.chunk_length
        self._space_tokens = self._encode(" ")
        base = replace(self._checkpoint, peft=None) if self._options.lora else self._checkpoint
        model = load_on_cpu(WhisperForConditionalGeneration, base)
        complete_generation_config(model, self._processor.tokenizer)
        self._generation_config = model.generation_config
        self._prompts = _configure_prompts(model.generation_config, languages)
        if self._options.lora:
            return self._attach_lora(model, _LORA_LAYERS, ".encoder.")
        model.requires_grad_(True)
        # The encoder's position embeddings are fixed sinusoids.
        encoder = model.model.encoder
        (encoder if self._options.freeze_encoder else encoder.embed_positions).requires_grad_(False)
        return model

    @override
    def tokenize(self, text: str, language: str) -> list[int]:
        # Whisper was trained with a leading space, but decoding suppresses a first token that is only that.
        tokens = self._encode(text if is_unspaced(language) else f" {text}")
        if tokens[:1] == self._space_tokens:
            tokens = self._encode(text)
        # The model prepends the start token itself.
        return [*self._prompts[language], *tokens, self._processor.tokenizer.eos_token_id]

    @override
    def find_exclusion_reason(self, sample_count: int, tokens: Sequence[int]) -> str | None:
        if reason := super().find_exclusion_reason(sample_count, tokens):
            return reason
        max_tokens = self._checkpoint.config.get("max_target_positions", 448)
        return f"over {max_tokens} tokens" if len(tokens) > max_tokens else None

    @override
    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        waveforms = [example.waveform for example in examples]
        features = compute_whisper_features(self._processor.feature_extractor, waveforms, torch.device("cpu"))
        # Labels are masked by length, because the padding token is also the end token, which must be learnt.
        labels = pad_rows([example.tokens for example in examples])
        return {"input_features": features, "labels": labels, "use_cache": False}

    @override
    def save_components(self, directory: Path) -> None:
        self._processor.save_pretrained(directory)
        self._generation_config.save_pretrained(directory)

    @override
    def export(self, checkpoint: Path, directory: Path) -> None:
        super().export(checkpoint, directory / "adapter" if self._options.lora else directory)
        if self._options.lora:
            # The merged model needs neither PEFT nor the base model.
            merged = load_on_cpu(WhisperForConditionalGeneration, find_checkpoint(str(checkpoint), None))
            merged.save_pretrained(directory)
            self.save_components(directory)

    def _encode(self, text: str) -> list[int]:
        tokenizer = self._processor.tokenizer
        return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))


def _configure_prompts(config: Any, languages: Collection[str]) -> dict[str, list[int]]:
    """Update the generation `config`, and return the tokens that decoding starts with in each language.

    A language that Whisper does not support uses the token of the nearest one.
    """
    config.forced_decoder_ids, config.predicts_timestamps = None, False
    if not config.is_multilingual:
        return {language: [config.no_timestamps_token_id] for language in languages}
    supported = [code for code in LANGUAGES if f"<|{code}|>" in config.lang_to_id]
    codes = {language: choose_language(language, supported, required=True).code for language in languages}
    # Otherwise `pipeline()` would detect the language for a model that was trained on only one.
    distinct_codes = set(codes.values())
    config.language = distinct_codes.pop() if len(distinct_codes) == 1 else None
    config.task = "transcribe"
    task_tokens = [config.task_to_id["transcribe"], config.no_timestamps_token_id]
    return {language: [config.lang_to_id[f"<|{code}|>"], *task_tokens] for language, code in codes.items()}
