"""Whisper and its fine-tunes."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, override

import torch
from transformers import WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from asr_atlas.audio.waveform import Waveform
from asr_atlas.inference.whisper import OptimizedWhisper
from asr_atlas.systems.adapters.base import Adapter
from asr_atlas.systems.adapters.loading import load_component
from asr_atlas.systems.base import Capacity, LanguageChoice
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import choose_placement, compute_capacity
from asr_atlas.systems.languages import has_language
from asr_atlas.systems.loading import build_with_fallback, wrap_load_errors
from asr_atlas.systems.options import ModelOptions

_MULTILINGUAL_TOKEN_COUNT = 51865


class Whisper(Adapter):
    """Decodes waveforms of up to 30 s in batches, and longer ones with transformers' long-form decoding."""

    min_seconds = 0.0
    _optimized: OptimizedWhisper | None = None

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        if not self.model.generation_config.is_multilingual:
            return LanguageChoice(code=None, supported=has_language(["en"], language))
        choice = super().resolve_language(language)
        needs_fallback = not choice.supported and not self.options.detect_language
        if needs_fallback and self._saved_code in self._list_language_codes():
            # A fine-tune for a language that Whisper lacks was trained under another language's token.
            return LanguageChoice(self._saved_code, supported=False)
        return choice

    def encode(self, waveforms: Sequence[Waveform]) -> torch.Tensor:
        """Return the encoder states, of shape (batch, frames, width), of `waveforms` of up to 30 s."""
        features = self._extract_features(list(waveforms))["input_features"]
        batches = features.split(len(features) if features.is_cuda else 1)
        return torch.cat([self.model.model.encoder(batch).last_hidden_state for batch in batches])

    @override
    def _load_processor(self) -> Any:
        return load_component(WhisperProcessor, self.checkpoint, self.options)

    @override
    def _load_model(self) -> Any:
        model = super()._load_model()
        complete_generation_config(model, self.tokenizer)
        self._saved_code = _remove_saved_prompt(model)
        return model

    @override
    def _optimize(self) -> None:
        self._optimized = OptimizedWhisper(self.model, self.feature_extractor)

    @override
    def _compute_capacity(self) -> Capacity:
        window_seconds = self.feature_extractor.chunk_length
        # Long-form decoding advances by timestamps, which our fine-tunes are not trained to predict.
        has_timestamps = getattr(self.model.generation_config, "predicts_timestamps", True)
        max_seconds = self.family.max_seconds if has_timestamps else window_seconds
        return compute_capacity(self.placement, self.options, max_seconds, window_seconds)

    @override
    def _list_language_codes(self) -> Collection[str]:
        return [token.strip("<|>") for token in self.model.generation_config.lang_to_id]

    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        window_length = self.feature_extractor.n_samples
        sequences: dict[int, list[int] | None] = {}
        short = {row: waveform for row, waveform in enumerate(waveforms) if len(waveform) <= window_length}
        if short and self._optimized and self.options.beams == 1:
            generated = self._optimized.generate(list(short.values()), language_code)
            sequences.update(zip(short, generated, strict=True))
        if pending_rows := [row for row in short if sequences.get(row) is None]:
            generated_by_stock = self._generate_short([short[row] for row in pending_rows], language_code)
            sequences.update(zip(pending_rows, generated_by_stock, strict=True))
        for row, waveform in enumerate(waveforms):
            if row not in short:
                # By default the extractor silently truncates at 30 s.
                inputs = self._extract_features([waveform], truncation=False, padding="longest")
                sequences[row] = self._generate(inputs, language_code, return_timestamps=True)[0]
        # The tokenizer ignores `clean_up_tokenization_spaces`, but warns unless it is False.
        decode = partial(self.tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [decode(sequences[row]) for row in range(len(waveforms))]

    @override
    def _extract_features(self, waveforms: list[Waveform], **arguments: Any) -> Any:
        device = self.placement.device if self.placement.is_cuda else "cpu"
        return super()._extract_features(waveforms, return_attention_mask=True, device=device, **arguments)

    def _generate_short(self, waveforms: list[Waveform], language_code: str | None) -> list[list[int]]:
        inputs = self._extract_features(waveforms)
        try:
            return self._generate(inputs, language_code)
        except _StalledError:
            if len(waveforms) > 1:
                return [self._generate_short([waveform], language_code)[0] for waveform in waveforms]
            # The waveform fits one window, so the first pass covers all of it.
            return self._generate(inputs, language_code, force_unique_generate_call=True)

    def _generate(self, inputs: Any, language_code: str | None, **arguments: Any) -> list[list[int]]:
        if language_code is not None:
            arguments["language"] = f"<|{language_code}|>"
        arguments |= {"num_beams": self.options.beams, "do_sample": False, "monitor_progress": _StallGuard()}
        return list(self.model.generate(**inputs, **arguments).tolist())


class _StalledError(Exception):
    pass


class _StallGuard:
    """A progress callback that raises `_StalledError` when `generate` does not advance in the audio.

    `generate` continues from the end of its last segment, so it would loop forever if that is at 0.00 s.
    """

    def __init__(self) -> None:
        self._previous: torch.Tensor | None = None

    def __call__(self, progress: torch.Tensor) -> None:
        position, total = progress.T
        if self._previous is not None and ((position == self._previous) & (position < total)).any():
            raise _StalledError("the model ends a segment where it began; VAD avoids long-form decoding")
        self._previous = position


def load_whisper(checkpoint: Checkpoint, options: ModelOptions) -> Whisper:
    """Return the adapter of the Whisper `checkpoint`, for callers that need its model. Raises InputError."""
    build = partial(Whisper, checkpoint, options=options)
    with wrap_load_errors(checkpoint.source):
        whisper, _ = build_with_fallback(build, choose_placement(options))
    return whisper


def complete_generation_config(model: Any, tokenizer: Any) -> None:
    """Add the generation settings that older fine-tunes lack: token tables, and a `max_length` for 30 s."""
    config, vocabulary = model.generation_config, tokenizer.get_vocab()
    is_multilingual = hasattr(config, "lang_to_id") or model.config.vocab_size >= _MULTILINGUAL_TOKEN_COUNT
    defaults = {"is_multilingual": is_multilingual, "no_timestamps_token_id": vocabulary["<|notimestamps|>"]}
    if getattr(config, "is_multilingual", is_multilingual):
        tokens = (f"<|{code}|>" for code in LANGUAGES)
        defaults["lang_to_id"] = {token: vocabulary[token] for token in tokens if token in vocabulary}
        defaults["task_to_id"] = {task: vocabulary[f"<|{task}|>"] for task in ("transcribe", "translate")}
    for name, value in defaults.items():
        if getattr(config, name, None) is None:
            setattr(config, name, value)
    if (config.max_length or 0) < model.config.max_target_positions // 2:
        config.max_length = model.config.max_target_positions


def _remove_saved_prompt(model: Any) -> str | None:
    """Clear the saved language, task and forced ids, which `generate` would use. Return that language."""
    config, key = model.generation_config, "forced_decoder_ids"
    language = getattr(config, "language", None)
    forced_ids = getattr(config, key, None) or getattr(model.config, key, None)
    config.language = config.forced_decoder_ids = None
    config.task = "transcribe" if config.is_multilingual else None
    if hasattr(model.config, key):
        model.config.forced_decoder_ids = None
    if not language and config.is_multilingual:
        tokens = {token_id: token for token, token_id in config.lang_to_id.items()}
        # `forced_ids` pairs positions in the prompt with token ids. The language is at position 1.
        language = tokens.get(dict(forced_ids or ()).get(1))
    if not isinstance(language, str):
        return None
    code = language.lower().strip("<|>")
    return str(TO_LANGUAGE_CODE.get(code, code))
