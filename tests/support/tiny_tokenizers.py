"""Real tokenizer classes over a vocabulary of single bytes."""

import base64
import json

import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

BYTES = {token: index for index, token in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
# The number of leading tokens that are printable ASCII.
PRINTABLE_COUNT = 94


def build_byte_tokenizer(special, tokenizer_class=None, **named):
    backend = Tokenizer(models.BPE(BYTES, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    # Each token stays a character of its own, so that no two outputs are decoded alike.
    backend.decoder = decoders.Fuse()
    defaults = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    tokenizer = (tokenizer_class or tf.TokenizersBackend)(tokenizer_object=backend, **defaults, **named)
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    return tokenizer


def build_whisper_tokenizer():
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    tasks = "translate transcribe startoflm startofprev nospeech notimestamps".split()
    # CTranslate2 recognizes a multilingual vocabulary by its empty token.
    tokenizer = tf.WhisperTokenizer(
        vocab=BYTES | {"": len(BYTES), "<|endoftext|>": len(BYTES) + 1}, merges=[]
    )
    special = [f"<|{name}|>" for name in ("startoftranscript", *LANGUAGES, *tasks)]
    tokenizer.add_special_tokens({"extra_special_tokens": special})
    tokenizer.add_tokens([f"<|{step * 0.02:.2f}|>" for step in range(1501)])
    return tokenizer


def build_tekken_tokenizer(directory, **audio):
    """Return a tokenizer in Mistral's format. Voxtral's processor takes the audio token to be number 24."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    special = [
        str(getattr(token["token_str"], "value", token["token_str"]))
        for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS
    ]
    special += [f"<SPECIAL_{index}>" for index in range(len(special), 24)]
    special += ["[AUDIO]", "[BEGIN_AUDIO]", "[TRANSCRIBE]", "[STREAMING_PAD]", "[STREAMING_WORD]"]
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    content = {
        "config": {
            "version": "v7",
            "pattern": r"\s+|\S+",
            "default_vocab_size": 256 + len(special),
            "default_num_special_tokens": len(special),
        },
        "vocab": [
            {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
            for byte in range(256)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": token, "is_control": True} for rank, token in enumerate(special)
        ],
        "audio": {"sampling_rate": 16000, "frame_rate": 12.5, "audio_encoding_config": spectrogram, **audio},
    }
    path = directory / "source" / "tekken.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content))
    return tf.MistralCommonBackend(tokenizer_path=path)
