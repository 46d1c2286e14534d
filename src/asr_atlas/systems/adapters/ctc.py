"""Models with a CTC head: wav2vec2, XLS-R, w2v-BERT, HuBERT, Parakeet CTC, MMS and omniASR CTC."""

from collections.abc import Collection
from typing import override

import torch

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform
from asr_atlas.inference.wav2vec2 import optimize_wav2vec2
from asr_atlas.systems.adapters.base import Adapter
from asr_atlas.systems.adapters.loading import AudioProcessor
from asr_atlas.systems.base import Capacity, LanguageChoice
from asr_atlas.systems.in_memory import InMemoryCheckpoint
from asr_atlas.utils.errors import InputError


class Ctc(Adapter):
    """Takes the most likely token of each frame."""

    @override
    def _load_processor(self) -> AudioProcessor:
        # AutoProcessor would require pyctcdecode for a checkpoint that includes a language model.
        return AudioProcessor(self.checkpoint, self.options)

    @override
    def _optimize(self) -> None:
        super()._optimize()
        optimize_wav2vec2(self.model)

    @override
    def _compute_capacity(self) -> Capacity:
        config = self.model.config
        # Group norm and strided adapters mix padding into real frames, even under a mask.
        ignores_padding = (
            config.model_type == "wav2vec2"
            and config.feat_extract_norm == "layer"
            and not config.add_adapter
            and self.feature_extractor.return_attention_mask
        )
        # On a CPU one waveform occupies all cores, so a batch would only add padding.
        if ignores_padding and (self.placement.device != "cpu" or self.options.batch_size):
            return super()._compute_capacity()
        return Capacity(max_seconds=self.family.max_seconds)

    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        rows = self.model(**self._extract_features(waveforms, padding=True)).logits.argmax(-1).tolist()
        if len(waveforms) > 1:
            # Frames past the end of a waveform would add to its text.
            lengths = self.model._get_feat_extract_output_lengths(torch.tensor(list(map(len, waveforms))))
            rows = [row[:length] for row, length in zip(rows, lengths.tolist(), strict=True)]
        return list(map(self._decode, rows))

    def _decode(self, tokens: list[int]) -> str:
        # `skip_special_tokens` would drop the blanks that separate double letters.
        text: str = self.tokenizer.decode(tokens)
        for token in (self.tokenizer.bos_token, self.tokenizer.eos_token, self.tokenizer.unk_token):
            if token:
                text = text.replace(token, "")
        return text


class Mms(Ctc):
    """wav2vec2 with adapter weights and an alphabet for each language."""

    @override
    def _list_language_codes(self) -> Collection[str]:
        # A fine-tune for one language has a single built-in adapter, so it takes no language code.
        if self.tokenizer.target_lang is None or len(self.tokenizer.vocab) == 1:
            return []
        # Loading another adapter would overwrite the user's weights.
        return [self.tokenizer.target_lang] if self._is_in_memory else list(self.tokenizer.vocab)

    @property
    def _is_in_memory(self) -> bool:
        return isinstance(self.checkpoint, InMemoryCheckpoint)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        choice = super().resolve_language(language)
        # Fetched now, so that the download is not timed as inference.
        names = [f"adapter.{choice.code}.{suffix}" for suffix in ("safetensors", "bin")]
        if choice.code and not self._is_in_memory and not any(map(self.checkpoint.fetch_file, names)):
            raise InputError(
                f"{self.checkpoint.source} has no {names[0]}, which {language} needs. "
                "Check the connection, or fetch the model again."
            )
        return choice

    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        if language_code not in (None, self.model.target_lang) and not self._is_in_memory:
            self.model.load_adapter(language_code, **self.checkpoint.loading_arguments)
            self.tokenizer.set_target_lang(language_code)
        return super()._transcribe(waveforms, language_code)


class OmniAsrCtc(Adapter):
    """omniASR with a CTC head, whose `generate` removes the padding."""

    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        inputs = self._to_device(self.processor(waveforms, sampling_rate=SAMPLE_RATE))
        rows = self.model.generate(**inputs).tolist()
        return [self.processor.decode(row, skip_special_tokens=True) for row in rows]
