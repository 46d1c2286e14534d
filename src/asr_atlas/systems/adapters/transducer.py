"""NVIDIA's transducers: Parakeet (TDT and RNN-T) and Nemotron streaming."""

import warnings
from abc import abstractmethod
from collections.abc import Collection
from typing import Any, override

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform
from asr_atlas.inference.parakeet import OptimizedParakeet
from asr_atlas.systems.adapters.base import Adapter
from asr_atlas.systems.options import FRAME_MILLISECONDS


class _Transducer(Adapter):
    @override
    def _transcribe(self, waveforms: list[Waveform], language_code: str | None) -> list[str]:
        blank = self.model.config.blank_token_id
        return [
            self.processor.decode([token for token in row if token != blank], skip_special_tokens=True)
            for row in self._generate(waveforms, language_code)
        ]

    @abstractmethod
    def _generate(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        """Return a list of tokens for each of `waveforms`, blanks included."""


class Parakeet(_Transducer):
    """Parakeet, which takes no language code. Only its TDT models have an optimized route."""

    _optimized: OptimizedParakeet | None = None

    @override
    def _optimize(self) -> None:
        if self.model.config.model_type == "parakeet_tdt":
            self._optimized = OptimizedParakeet(self.model, self.feature_extractor)

    @override
    def _generate(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        if self._optimized:
            return self._optimized.generate(waveforms)
        inputs = self._extract_features(waveforms, padding=True, return_attention_mask=True)
        with warnings.catch_warnings():
            # transformers advises setting a length limit, although Parakeet computes one from the audio.
            warnings.filterwarnings("ignore", "Using the model-agnostic default")
            return self.model.generate(**inputs).sequences.tolist()


class Nemotron(_Transducer):
    """Nemotron, which encodes whole waveforms under the attention mask of `streaming_latency`."""

    @override
    def _list_language_codes(self) -> Collection[str]:
        return list(self.processor.prompt_dictionary)

    @override
    def _generate(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        config = self.model.config
        inputs = self.processor(waveforms, sampling_rate=SAMPLE_RATE, language=language_code or "auto")
        # The processor's setter may reject 160 ms, which the model supports.
        inputs["num_lookahead_tokens"] = self.options.streaming_latency // FRAME_MILLISECONDS - 1
        frame_count = 2 + inputs["input_features"].shape[1] // config.encoder_config.subsampling_factor
        return self.model.generate(
            **self._to_device(inputs),
            max_new_tokens=frame_count * config.max_symbols_per_step,
            # Without an end token, `generate` lets a row continue past its audio. This id never occurs.
            eos_token_id=config.vocab_size,
            pad_token_id=config.blank_token_id,
        ).sequences.tolist()
