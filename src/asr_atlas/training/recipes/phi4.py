"""Phi-4-multimodal, through a LoRA that adds to the checkpoint's speech LoRA."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar, override

from transformers import AutoFeatureExtractor, AutoTokenizer, Phi4MultimodalForCausalLM

from asr_atlas.audio.waveform import SAMPLE_RATE, pad_waveform
from asr_atlas.systems.adapters.phi4 import build_phi4_prompt
from asr_atlas.systems.catalogue import find_family
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.languages import get_english_name
from asr_atlas.training.recipes.base import IGNORED_LABEL, Example, Recipe, load_on_cpu, pad_rows
from asr_atlas.utils.errors import InputError, Option

_SPEECH_LORA = "speech-lora"
_MIN_SECONDS = 0.1
_LORA_LAYERS = (
    r"model\.layers\.\d+\..*\.(qkv_proj|o_proj|gate_up_proj|down_proj)"
    r"|.*audio_embed\.encoder\..*\.(q_proj|k_proj|v_proj|o_proj)"
)


class Phi4Recipe(Recipe):
    """Trains on the prompt that `eval` uses. The result is an adapter."""

    defaults: ClassVar = {"epochs": 2.0, "targets": "as-written"}

    @override
    def validate_options(self) -> None:
        if not self._options.lora:
            raise InputError("Phi-4 is fine-tuned only through LoRA. Set ", Option("lora", 16), ".")
        super().validate_options()

    @override
    def load_model(self, placement: Placement, texts: Sequence[str], languages: Collection[str]) -> Any:
        self.max_seconds = find_family(self._checkpoint.config).max_seconds
        self._extractor = self._load_component(AutoFeatureExtractor)
        self._tokenizer = self._load_component(AutoTokenizer)
        # The two adapters are additive, so `eval` may apply them in the other order.
        directory = self._checkpoint.fetch_directory([f"{_SPEECH_LORA}/*"]) / _SPEECH_LORA
        base = replace(self._checkpoint, peft=Checkpoint(str(directory), "", is_local=True))
        # The frozen weights would take 22 GB in float32.
        model = load_on_cpu(Phi4MultimodalForCausalLM, base, placement.dtype)
        return self._attach_lora(model, _LORA_LAYERS, ".audio_embed.")

    @override
    def tokenize(self, text: str, language: str) -> list[int]:
        tokens = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [*tokens, self._tokenizer.convert_tokens_to_ids("<|end|>"), self._tokenizer.eos_token_id]

    @override
    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        waveforms = [pad_waveform(example.waveform, _MIN_SECONDS) for example in examples]
        inputs = self._extractor(waveforms, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        rows, labels = [], []
        for example, size in zip(examples, inputs["audio_embed_sizes"].tolist(), strict=True):
            text = build_phi4_prompt(self._tokenizer, int(size), get_english_name(example.language))
            prompt = self._tokenizer.encode(text, add_special_tokens=False)
            rows.append(prompt + example.tokens)
            labels.append([IGNORED_LABEL] * len(prompt) + example.tokens)
        return {
            **inputs,
            "input_ids": pad_rows(rows, self._tokenizer.eos_token_id),
            "attention_mask": pad_rows([[1] * len(row) for row in rows], 0),
            "labels": pad_rows(labels),
            "use_cache": False,
        }
