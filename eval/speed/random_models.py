"""Whisper and Parakeet with random weights, for machines that cannot download.

Plain random weights repeat one token forever. These are set so that each waveform gives different tokens,
and about as many as real speech has.
"""

import numpy as np
import torch
import transformers

_END, _START, _SPANISH, _TRANSCRIBE, _NO_TIMESTAMPS = 50257, 50258, 50262, 50360, 50364


def make_random_waveforms(count: int, max_seconds: float = 10.0) -> list[np.ndarray]:
    """Return `count` tones in noise, with lengths of up to `max_seconds`."""
    rng = np.random.default_rng(0)
    lengths = (rng.uniform(0.2, 1, count) * max_seconds * 16_000).astype(int)
    waveforms = (
        np.sin(np.arange(length) * rng.uniform(0.02, 1)) + rng.normal(0, 0.3, length) for length in lengths
    )
    return [(0.1 * waveform).astype(np.float32) for waveform in waveforms]


@torch.no_grad()
def build_random_whisper(width: int = 1280, layers: int = 32):
    """Return a model and its extractor. The defaults are large-v3's shape."""
    torch.manual_seed(0)
    shape = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        vocab_size=51866,
        num_mel_bins=128,
        d_model=width,
        tie_word_embeddings=False,
        init_std=width**-0.5,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in shape.items()},
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=_START,
        eos_token_id=_END,
        pad_token_id=_END,
        max_length=448,
        is_multilingual=True,
        lang_to_id={"<|es|>": _SPANISH},
        task_to_id={"transcribe": _TRANSCRIBE},
        no_timestamps_token_id=_NO_TIMESTAMPS,
        suppress_tokens=list(range(_END + 1, config.vocab_size)),
    )
    decoder, scale = model.model.decoder, 2 * layers**0.5
    decoder.embed_tokens.weight.normal_(0, scale)
    # The first dimension grows with the position, and raises the logit of the end token.
    decoder.embed_positions.weight[:, 0] = torch.arange(448) * scale / 7
    model.proj_out.weight[_END] = torch.eye(width)[0]
    return model, transformers.WhisperFeatureExtractor(feature_size=128)


@torch.no_grad()
def build_random_parakeet(width: int = 1024, layers: int = 24):
    """Return a model and its extractor. The defaults are parakeet-tdt-0.6b-v3's shape."""
    torch.manual_seed(0)
    encoder = transformers.ParakeetEncoderConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        intermediate_size=4 * width,
        num_mel_bins=128,
        subsampling_conv_channels=width // 4,
        initializer_range=width**-0.5,
    )
    config = transformers.ParakeetTDTConfig(encoder_config=encoder.to_dict(), initializer_range=0.2)
    model = transformers.ParakeetForTDT(config).eval()
    durations = range(config.vocab_size, config.vocab_size + len(config.durations))
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=config.blank_token_id,
        pad_token_id=config.pad_token_id,
        eos_token_id=3,
        suppress_tokens=list(durations),
    )
    # Without these, it may stay on one frame, and it never emits a blank.
    model.joint.head.bias[durations[0]] = -1e4
    model.joint.head.weight[config.blank_token_id] = 3 * model.joint.head.weight[config.blank_token_id]
    return model, transformers.ParakeetFeatureExtractor(feature_size=128)


def generate_stock_tokens(model, extractor, waveforms) -> list[list[int]]:
    """Return the text tokens that `model.generate` gives for `waveforms`."""
    arguments = {"sampling_rate": 16_000, "return_attention_mask": True, "return_tensors": "pt"}
    if model.config.model_type == "whisper":
        inputs = extractor(waveforms, device=str(model.device), **arguments).to(model.device, model.dtype)
        return remove_control_tokens(
            model, model.generate(**inputs, language="es", task="transcribe").tolist()
        )
    inputs = extractor(waveforms, **arguments).to(model.device, model.dtype)
    return remove_control_tokens(model, model.generate(**inputs).sequences.tolist())


def remove_control_tokens(model, sequences) -> list[list[int]]:
    """Return `sequences` without the start, padding and end tokens of `model`."""
    config = model.generation_config
    control_tokens = {config.decoder_start_token_id, config.pad_token_id, config.eos_token_id}
    return [[token for token in tokens if token not in control_tokens] for tokens in sequences]
