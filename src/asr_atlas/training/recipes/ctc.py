"""wav2vec2, XLS-R and w2v-BERT, with a CTC head over the characters of the target texts."""

import json
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, override

import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer, Wav2Vec2CTCTokenizer

from asr_atlas.audio.waveform import SAMPLE_RATE, pad_waveform
from asr_atlas.systems.devices import Placement
from asr_atlas.training.recipes.base import Example, Recipe, pad_rows
from asr_atlas.utils.errors import InputError, Option

# The first is CTC's blank, and the last is the word delimiter.
_SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>", "|")
# SpecAugment fails on a batch that is shorter than one of its masks.
_MIN_SECONDS = 0.5
_SAMPLES_PER_FRAME = 320


class CtcRecipe(Recipe):
    """Extends the checkpoint's output layer with any new characters, or adds one to a pre-trained encoder."""

    defaults: ClassVar = {"learning_rate": 1e-4, "epochs": 15.0, "targets": "normalized"}
    # Attention's memory grows with the square of the length.
    max_seconds = 60

    @property
    @override
    def can_transcribe(self) -> bool:
        architectures = self._checkpoint.config.get("architectures") or ()
        return any(str(name).endswith("ForCTC") for name in architectures)

    @override
    def validate_options(self) -> None:
        if self._options.lora or self._checkpoint.peft:
            raise InputError(
                "LoRA is for Whisper and Phi-4. Start from a full CTC model, and train all of it or set ",
                Option("freeze_encoder", True),
                " to train only its output layer.",
            )

    @override
    def load_model(self, placement: Placement, texts: Sequence[str], languages: Collection[str]) -> Any:
        self._extractor = self._load_component(AutoFeatureExtractor)
        # The checkpoint's processor class may require an n-gram model, which is not saved with the result.
        vars(self._extractor).pop("processor_class", None)
        base_vocabulary = self._read_base_vocabulary() if self.can_transcribe else {}
        # The base model's characters are kept, even if `texts` never use them.
        characters = {*base_vocabulary, *"".join(texts)} - {*_SPECIAL_TOKENS, " "}
        self._vocabulary = {token: row for row, token in enumerate([*_SPECIAL_TOKENS, *sorted(characters)])}

        model = self._load_with_head(base_vocabulary)
        config = model.config
        config.update({"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2})
        config.update({"ctc_loss_reduction": "mean", "ctc_zero_infinity": True})
        adapter_stride = config.adapter_stride**config.num_adapter_layers if config.add_adapter else 1
        self._samples_per_frame = _SAMPLES_PER_FRAME * adapter_stride
        if self._options.freeze_encoder:
            model.base_model.requires_grad_(False)
        # The convolutions over the waveform are never trained, as in the wav2vec 2.0 paper.
        if hasattr(model, "freeze_feature_encoder"):
            model.freeze_feature_encoder()
        return model

    @override
    def tokenize(self, text: str, language: str) -> list[int]:
        return [self._vocabulary[character] for character in "|".join(text.replace("|", " ").split())]

    @override
    def find_exclusion_reason(self, sample_count: int, tokens: Sequence[int]) -> str | None:
        if reason := super().find_exclusion_reason(sample_count, tokens):
            return reason
        # Each token takes a frame, and a repeated token takes a blank in between.
        required_frames = len(tokens) + sum(first == second for first, second in pairwise(tokens))
        frame_count = max(sample_count, int(_MIN_SECONDS * SAMPLE_RATE)) // self._samples_per_frame - 1
        return "more letters than frames" if required_frames > frame_count else None

    @override
    def collate(self, examples: Sequence[Example]) -> dict[str, Any]:
        waveforms = [pad_waveform(example.waveform, _MIN_SECONDS) for example in examples]
        # Always with a mask, so that each clip is normalized over its samples and not over its padding.
        arguments = {"padding": True, "return_attention_mask": True, "return_tensors": "pt"}
        inputs = self._extractor(waveforms, sampling_rate=SAMPLE_RATE, **arguments)
        if not self._extractor.return_attention_mask:
            del inputs["attention_mask"]
        return {**inputs, "labels": pad_rows([example.tokens for example in examples])}

    @override
    def save_components(self, directory: Path) -> None:
        self._extractor.save_pretrained(directory)
        with TemporaryDirectory() as temporary:
            path = Path(temporary, "vocab.json")
            path.write_text(json.dumps(self._vocabulary), encoding="utf-8")
            Wav2Vec2CTCTokenizer(str(path), clean_up_tokenization_spaces=False).save_pretrained(directory)

    def _read_base_vocabulary(self) -> dict[str, int]:
        """Return the row of the checkpoint's output layer for each special token and character."""
        tokenizer = self._load_component(AutoTokenizer)
        vocabulary = tokenizer.get_vocab()
        rows = {
            token: row for token, row in vocabulary.items() if len(token) == 1 or token in _SPECIAL_TOKENS
        }
        # An upper-case vocabulary is lower-cased. The slice keeps "İ" one character long.
        if not any(token.islower() for token in rows if len(token) == 1):
            rows = {token.lower()[: len(token)]: row for token, row in rows.items()}
        special = {"<pad>": tokenizer.pad_token_id, "|": getattr(tokenizer, "word_delimiter_token_id", None)}
        rows |= {token: row for token, row in special.items() if row is not None}
        return {token: row for token, row in rows.items() if row < self._checkpoint.config["vocab_size"]}

    def _load_with_head(self, base_vocabulary: dict[str, int]) -> Any:
        """Return the model with an output layer for `_vocabulary`: a new one without `base_vocabulary`."""
        overrides = {} if base_vocabulary else {"vocab_size": len(self._vocabulary)}
        model, info = self._load_component(
            AutoModelForCTC, dtype=torch.float32, output_loading_info=True, **overrides
        )
        missing = sorted(name for name in info["missing_keys"] if not name.startswith("lm_head."))
        if required := [name for name in missing if not name.endswith("masked_spec_embed")]:
            raise ValueError(f"its weights lack {len(required)} tensors, such as {required[0]}")
        if missing:
            # Checkpoints that were saved for inference omit this tensor, which would be left uninitialized.
            torch.nn.init.uniform_(model.base_model.masked_spec_embed)
        if base_vocabulary:
            model.lm_head = self._resize_head(model.lm_head, base_vocabulary)
        model.config.vocab_size = len(self._vocabulary)
        return model

    @torch.no_grad()
    def _resize_head(self, head: Any, base_vocabulary: dict[str, int]) -> torch.nn.Linear:
        """Return `head` with a row per token. New rows get the mean weights, so no prediction changes."""
        resized = torch.nn.Linear(head.in_features, len(self._vocabulary))
        for token, row in self._vocabulary.items():
            base_row = base_vocabulary.get(token)
            resized.weight[row] = head.weight.mean(0) if base_row is None else head.weight[base_row]
            resized.bias[row] = head.bias.mean() if base_row is None else head.bias[base_row]
        return resized
