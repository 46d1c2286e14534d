"""Phi-4-multimodal."""

from collections.abc import Collection
from typing import Any, override

from asr_atlas.audio.waveform import Waveform
from asr_atlas.systems.adapters.generative import Generative
from asr_atlas.systems.adapters.loading import AudioProcessor, hide_loading_bar
from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.in_memory import InMemoryCheckpoint
from asr_atlas.systems.languages import get_english_name


class Phi4(Generative):
    """Phi-4-multimodal with its speech LoRA. Its language code is the language's English name."""

    @override
    def _load_processor(self) -> AudioProcessor:
        # The full processor would require torchvision, for images.
        return AudioProcessor(self.checkpoint, self.options)

    @override
    def _load_model(self) -> Any:
        model = super()._load_model()
        if not isinstance(self.checkpoint, InMemoryCheckpoint):
            arguments = {"subfolder": "speech-lora", **self.checkpoint.loading_arguments}
            with hide_loading_bar():
                model.load_adapter(self.checkpoint.source, adapter_name="speech", adapter_kwargs=arguments)
            model.set_adapter("speech")
        return model.eval()

    @override
    def _list_language_codes(self) -> Collection[str]:
        return [*super()._list_language_codes(), *self.checkpoint.languages]

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        choice = super().resolve_language(language)
        return LanguageChoice(choice.code and get_english_name(choice.code), choice.supported)

    @override
    def _build_inputs(self, waveforms: list[Waveform], language_code: str | None) -> Any:
        inputs = self._extract_features(waveforms)
        prompt = build_phi4_prompt(self.tokenizer, int(inputs["audio_embed_sizes"][0]), language_code)
        inputs.update(self.tokenizer([prompt], add_special_tokens=False, return_tensors="pt"))
        return inputs


def build_phi4_prompt(tokenizer: Any, audio_token_count: int, language_name: str | None) -> str:
    """Return Phi-4's transcription prompt, which names the language unless `language_name` is None."""
    subject = f"{language_name} audio clip" if language_name else "audio clip"
    request = f"Transcribe the {subject} into text."
    return f"<|user|>{tokenizer.audio_token * audio_token_count}{request}<|end|><|assistant|>"
