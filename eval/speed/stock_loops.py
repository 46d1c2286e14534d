"""transformers' own greedy decoding, called as its documentation shows. Nothing here is optimized."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import transformers

# Takes a batch of 16 kHz waveforms and their language, and returns their texts.
type Loop = Callable[[Sequence[np.ndarray], str], list[str]]


def load_stock_loop(name: str, device: str = "cpu", dtype: torch.dtype = torch.float32) -> Loop:
    """Load the Whisper, Parakeet or wav2vec2 checkpoint `name`, and return its decoding loop."""
    model_type = transformers.AutoConfig.from_pretrained(name).model_type
    model_class, transcribe = {
        "whisper": (transformers.WhisperForConditionalGeneration, _transcribe_whisper),
        "parakeet_tdt": (transformers.ParakeetForTDT, _transcribe_parakeet),
        "wav2vec2": (transformers.Wav2Vec2ForCTC, _transcribe_ctc),
    }[model_type]
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = model_class.from_pretrained(name, dtype=dtype).to(device).eval().requires_grad_(False)

    @torch.inference_mode()
    def loop(waveforms: Sequence[np.ndarray], language: str) -> list[str]:
        return [text.strip() for text in transcribe(model, processor, list(waveforms), language)]

    return loop


def _transcribe_whisper(model, processor, waveforms, language):
    inputs = processor(waveforms, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt")
    tokens = model.generate(**inputs.to(model.device, model.dtype), language=language, task="transcribe")
    return processor.batch_decode(tokens, skip_special_tokens=True)


def _transcribe_parakeet(model, processor, waveforms, language):
    inputs = processor(waveforms, sampling_rate=16_000, return_tensors="pt")
    tokens = model.generate(**inputs.to(model.device, model.dtype)).sequences
    return processor.batch_decode(tokens, skip_special_tokens=True)


def _transcribe_ctc(model, processor, waveforms, language):
    inputs = processor(waveforms, sampling_rate=16_000, padding=True, return_tensors="pt")
    return processor.batch_decode(model(**inputs.to(model.device, model.dtype)).logits.argmax(-1))
