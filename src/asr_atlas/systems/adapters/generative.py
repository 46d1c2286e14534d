"""Models that generate text from a prompt. A family has a subclass only where its TOML file is not enough."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, override

import torch
from torch.nn.functional import pad
from transformers import BatchFeature

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform, get_duration
from asr_atlas.systems.adapters.base import Adapter

# Added to each token limit, which is otherwise proportional to the duration.
_EXTRA_TOKENS = 32


class Generative(Adapter):
    """A model whose processor builds the prompt with `apply_transcription_request`, such as Canary."""

    min_seconds = 0.1

    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        # The decoder continues from the last token of each row, so that must not be padding.
        self.tokenizer.padding_side = "left"
        inputs = self._to_device(self._build_inputs(waveforms, language_code))
        limits, start = self._compute_token_limits(waveforms, inputs), self._get_prompt_length(inputs)
        rows = self.model.generate(
            **inputs, max_new_tokens=max(limits), num_beams=self.options.beams, do_sample=False
        ).tolist()
        return [self._decode(row[start : start + limit]) for row, limit in zip(rows, limits, strict=True)]

    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        """Return a `BatchFeature` with the arguments of `generate`."""
        arguments = {self.family.language_argument: language_code}
        return self.processor.apply_transcription_request(waveforms, **arguments)

    def _get_prompt_length(self, inputs: Any) -> int:
        return int(inputs["decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"].shape[1])

    def _compute_token_limits(self, waveforms: list[Waveform], inputs: Any) -> list[int]:
        """Return the most tokens to keep for each waveform, so that a loop has one length in any batch."""
        durations = list(map(get_duration, waveforms))
        if self.options.beams > 1:
            # The batch's limit affects which hypothesis wins a beam search, so it must be a constant.
            durations = [self.family.max_seconds] * len(waveforms)
        position_count = self.model.config.get_text_config(decoder=True).max_position_embeddings
        available, rate = position_count - self._get_prompt_length(inputs), self.family.tokens_per_second
        return [min(available, _EXTRA_TOKENS + int(rate * seconds)) for seconds in durations]

    def _decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))


class OmniAsr(Generative):
    """omniASR with its language-model decoder."""

    @override
    def _list_language_codes(self) -> Collection[str]:
        tokens = sorted(token for token in self.tokenizer.get_vocab() if token.startswith("<|lang:"))
        return [token.removeprefix("<|lang:").removesuffix("|>") for token in tokens]

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        return self.processor.apply_transcription_request(
            waveforms, language=language_code, return_tensors="pt", processor_kwargs={"padding": True}
        )


class Qwen3Asr(Generative):
    """Qwen3-ASR."""

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        # Padding changes the last features of a waveform, so each one is processed alone.
        request = partial(self.processor.apply_transcription_request, language=language_code)
        rows = list(map(request, waveforms))
        prompts = {"input_ids": [row["input_ids"][0] for row in rows]}
        inputs = dict(self.tokenizer.pad(prompts, return_attention_mask=True, return_tensors="pt"))
        frame_count = max(row["input_features"].shape[-1] for row in rows)
        for name in ("input_features", "input_features_mask"):
            inputs[name] = torch.cat([pad(row[name], (0, frame_count - row[name].shape[-1])) for row in rows])
        return BatchFeature(inputs)

    @override
    def _decode(self, tokens: list[int]) -> str:
        # Qwen's parser removes the detected language, and also collapses loops.
        return str(self.processor.decode(tokens, return_format="transcription_only"))


class Seamless(Generative):
    """SeamlessM4T v2, which transcribes when it is asked to translate into the spoken language."""

    @override
    def _list_language_codes(self) -> Collection[str]:
        return list(self.model.generation_config.text_decoder_lang_to_code_id)

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        inputs = self._extract_features(waveforms)
        inputs["tgt_lang"] = language_code
        return inputs

    @override
    def _get_prompt_length(self, inputs: Any) -> int:
        # The start token and the language.
        return 2


class Voxtral(Generative):
    """Voxtral in its transcription mode."""

    @override
    def _list_language_codes(self) -> Collection[str]:
        # The prompt takes any two-letter code, so the languages on a fine-tune's card are valid too.
        codes = [tag.split("-")[0] for tag in (*super()._list_language_codes(), *self.checkpoint.languages)]
        return [code for code in codes if len(code) == 2]

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        arguments = {"model_id": self.checkpoint.source, "sampling_rate": SAMPLE_RATE, "format": "wav"}
        return self.processor.apply_transcription_request(waveforms, language=language_code, **arguments)


class VoxtralRealtime(Generative):
    """Voxtral Realtime at its default delay. It takes no language, and emits one token per 80 ms."""

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        return self.processor(waveforms, return_tensors="pt")

    @override
    def _compute_token_limits(self, waveforms: list[Waveform], inputs: Any) -> list[int]:
        # The model is causal, so a row that is cut at the end of its audio equals that of a batch of one.
        samples_per_token = self.processor.raw_audio_length_per_tok
        token_counts = [math.ceil(len(waveform) / samples_per_token) for waveform in waveforms]
        padded_length = math.ceil(inputs["input_features"].shape[-1] / self.model.config.audio_length_per_tok)
        longest_limit = padded_length - self._get_prompt_length(inputs)
        return [longest_limit - (max(token_counts) - count) for count in token_counts]
