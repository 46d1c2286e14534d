"""Words with their times, confidence and spoken language, from one pass of Whisper's encoder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from asr_atlas.audio.waveform import Waveform, get_duration
from asr_atlas.curation.segmentation.timeline import Span, Word, ends_sentence
from asr_atlas.inference.whisper import DecoderState, build_prompt, decode_greedy, find_period
from asr_atlas.systems.adapters.whisper import Whisper
from asr_atlas.text.languages import is_unspaced

_FRAME_SECONDS = 0.02
_MAX_BATCH_SIZE = 32
# Above the rate of any speech, even in a script whose characters take three tokens each.
_MAX_TOKENS_PER_SECOND = 20
_MIN_LOOP_REPEATS = 4
_MIN_LOOP_TOKENS = 16
_MEDIAN_FILTER_FRAMES = 7
# A token gets no frames further than this from its peak, so that skipped speech shows as a gap.
_MAX_FRAMES_FROM_PEAK = 20
# A sentence is foreign if another language has this probability, and this ratio to the expected language's.
_MIN_FOREIGN_PROBABILITY = 0.6
_MIN_FOREIGN_RATIO = 100.0
_MIN_DETECTION_SECONDS = 1.5
# The first frames of the padding still reflect the speech before them.
_PADDING_OFFSET_FRAMES = 10


@dataclass
class _WordTokens:
    """A word's text, the indices of its tokens, and the indices of those that are not punctuation."""

    text: str
    indices: list[int]
    spoken_indices: list[int]


class WhisperWordTimer:
    """Transcribes windows of speech in `language` with `whisper`, up to `batch_size` at a time."""

    def __init__(self, whisper: Whisper, language: str) -> None:
        self.batch_size = min(whisper.capacity.max_batch_size, _MAX_BATCH_SIZE)
        self._whisper, self._model, self._config = whisper, whisper.model, whisper.model.generation_config
        self._code = whisper.resolve_language(language).code
        self._unspaced = is_unspaced(language)
        layer_count = self._model.config.decoder_layers
        head_count = self._model.config.decoder_attention_heads
        heads = getattr(self._config, "alignment_heads", None)
        if not heads or any(layer >= layer_count or head >= head_count for layer, head in heads):
            # Some fine-tunes list no heads, or a larger model's. Use the upper layers, as OpenAI's code does.
            heads = list(product(range(layer_count // 2, layer_count), range(head_count)))
        self._alignment_heads = heads

    @torch.inference_mode()
    def time_words(self, windows: Sequence[Waveform]) -> list[list[Word]]:
        """Return the words of each of `windows` (at most 30 s), timed from the start of that window."""
        encoded = self._whisper.encode(windows)
        prompts = [build_prompt(self._config, self._choose_language(states)) for states in encoded.split(1)]
        durations = [get_duration(window) for window in windows]
        max_tokens = self._model.config.max_target_positions - len(prompts[0])

        def is_looping(row: int, tokens: list[int]) -> bool:
            is_too_long = len(tokens) >= min(max_tokens, _MAX_TOKENS_PER_SECOND * (durations[row] + 1))
            return is_too_long or find_period(tokens, _MIN_LOOP_REPEATS, _MIN_LOOP_TOKENS) is not None

        state = DecoderState(self._model, encoded)
        sequences = decode_greedy(self._model, state, prompts, text_only=True, should_stop=is_looping)
        del state  # The alignment allocates another cache.
        results = []
        for row, (states, tokens) in enumerate(zip(encoded.split(1), sequences, strict=True)):
            words = self._align(states, prompts[row], tokens, durations[row]) if tokens else []
            if is_looping(row, tokens):
                words = [replace(word, looping=True) for word in words]
            results.append(list(self._mark_foreign_sentences(states, words, durations[row])))
        return results

    def _align(self, states: Tensor, prompt: list[int], tokens: list[int], seconds: float) -> list[Word]:
        attention, log_probabilities = self._force_decode(states, prompt, tokens, max(1, _to_frames(seconds)))
        spans = _compute_token_spans(attention)
        words = []
        for word in self._group_tokens(tokens):
            timed_indices = word.spoken_indices or word.indices
            (start, _), (_, end) = spans[timed_indices[0]], spans[timed_indices[-1]]
            confidence = float(np.mean([log_probabilities[index] for index in word.indices]))
            words.append(Word(text=word.text, start=start, end=end, confidence=confidence))
        return words

    def _force_decode(
        self, states: Tensor, prompt: list[int], tokens: list[int], frame_count: int
    ) -> tuple[NDArray[np.float32], list[float]]:
        """Return the cross-attention for each token and the end token, and each token's log-probability."""
        layers, head_count = self._model.model.decoder.layers, self._model.config.decoder_attention_heads
        projections: dict[Any, Tensor] = {}

        def store_projection(module: Any, inputs: object, output: Any) -> None:
            projections[module] = output[0].unflatten(-1, (head_count, -1)).float()

        with ExitStack() as hooks:
            for layer in {layer for layer, _ in self._alignment_heads}:
                for module in (layers[layer].encoder_attn.q_proj, layers[layer].encoder_attn.k_proj):
                    hooks.enter_context(module.register_forward_hook(store_projection))
            logits = self._compute_logits(states, prompt + tokens, len(tokens) + 1)[:-1]
        attention = []
        for layer, head in self._alignment_heads:
            queries = projections[layers[layer].encoder_attn.q_proj][len(prompt) - 1 :, head]
            keys = projections[layers[layer].encoder_attn.k_proj][:frame_count, head]
            attention.append((queries @ keys.T * keys.shape[1] ** -0.5).softmax(-1))
        log_probabilities = logits.log_softmax(-1)[range(len(tokens)), tokens]
        return torch.stack(attention).cpu().numpy(), log_probabilities.tolist()

    def _compute_logits(self, states: Tensor, tokens: list[int], count: int) -> Tensor:
        """Return the logits at the last `count` of `tokens`, for the encoder `states` of one window."""
        inputs = torch.tensor([tokens], device=states.device)
        return DecoderState(self._model, states).compute_logits(inputs, 0, count)[0].float()

    def _group_tokens(self, tokens: list[int]) -> list[_WordTokens]:
        """Return the words of `tokens`. In an unspaced language, each non-ASCII token starts a word."""
        words: list[_WordTokens] = []
        start = 0
        for stop in range(1, len(tokens) + 1):
            text = self._whisper.tokenizer.decode(tokens[start:stop], clean_up_tokenization_spaces=False)
            # The bytes of one character may span up to four tokens.
            if text.endswith("\ufffd") and stop - start < 4 and stop < len(tokens):
                continue
            text = text.replace("\ufffd", "")
            is_spoken = any(map(str.isalnum, text))
            starts_word = text.startswith(" ") or (self._unspaced and is_spoken and not text.isascii())
            if not words or (starts_word and words[-1].spoken_indices):
                words.append(_WordTokens("", [], []))
            words[-1].text += text
            words[-1].indices += range(start, stop)
            if is_spoken:
                words[-1].spoken_indices += range(start, stop)
            start = stop
        return words

    def _choose_language(self, states: Tensor) -> str | None:
        if self._code or not self._config.is_multilingual:
            return self._code
        probabilities = self._detect_language(states)
        return max(probabilities, key=probabilities.__getitem__)

    def _detect_language(self, states: Tensor) -> dict[str, float]:
        """Return the probability of each language code, given the encoder `states`."""
        (logits,) = self._compute_logits(states, [self._config.decoder_start_token_id], 1)
        token_ids = {token.strip("<|>"): token_id for token, token_id in self._config.lang_to_id.items()}
        return dict(zip(token_ids, logits[list(token_ids.values())].softmax(-1).tolist(), strict=True))

    def _mark_foreign_sentences(self, states: Tensor, words: list[Word], seconds: float) -> Iterator[Word]:
        """Yield `words` with `foreign` set, detecting each sentence's language from its frames alone."""
        # Without the padding frames that it was trained with, Whisper often detects a wrong language.
        padding = states[:, _to_frames(seconds) + _PADDING_OFFSET_FRAMES :]
        first = 0
        for stop, word in enumerate(words, 1):
            if stop < len(words) and not ends_sentence(word.text, words[stop].text):
                continue
            foreign, start, end = "", words[first].start, word.end
            if self._code and end - start >= _MIN_DETECTION_SECONDS:
                sentence = states[:, _to_frames(start) : _to_frames(end)]
                probabilities = self._detect_language(torch.cat([sentence, padding], 1))
                threshold = max(_MIN_FOREIGN_PROBABILITY, _MIN_FOREIGN_RATIO * probabilities[self._code])
                foreign = next((code for code, value in probabilities.items() if value >= threshold), "")
            yield from (replace(member, foreign=foreign) for member in words[first:stop])
            first = stop


def _to_frames(seconds: float) -> int:
    return round(seconds / _FRAME_SECONDS)


def _compute_token_spans(attention: NDArray[np.float32]) -> list[Span]:
    """Return each token's start and end, from `attention` of shape (heads, tokens, frames)."""
    attention = attention - attention.mean(axis=1, keepdims=True)
    attention /= attention.std(axis=1, keepdims=True) + 1e-9
    padded = np.pad(attention.mean(axis=0), ((0, 0), (_MEDIAN_FILTER_FRAMES // 2,) * 2), mode="edge")
    scores = np.median(sliding_window_view(padded, _MEDIAN_FILTER_FRAMES, axis=1), axis=2)
    spans = []
    for row, (first, stop) in zip(scores, pairwise(align_monotonically(scores)), strict=True):
        peak = first + int(row[first:stop].argmax()) if stop > first else first
        first, stop = max(first, peak - _MAX_FRAMES_FROM_PEAK), min(stop, peak + _MAX_FRAMES_FROM_PEAK)
        spans.append((first * _FRAME_SECONDS, stop * _FRAME_SECONDS))
    return spans


def align_monotonically(scores: NDArray[np.float32]) -> list[int]:
    """Return the frame edges of the ordered partition that maximizes `scores`, of shape (tokens, frames).

    Each token gets a frame or more, if there are enough. It is dynamic time warping, vectorized over frames.
    """
    token_count, frame_count = scores.shape
    if token_count > frame_count:
        return [token * frame_count // token_count for token in range(token_count + 1)]
    # best[j] is the score of the tokens so far on the first j frames.
    best = np.full(frame_count + 1, -np.inf)
    best[0] = 0
    start_scores = []
    for cumulative in np.pad(scores.cumsum(axis=1, dtype=np.float64), ((0, 0), (1, 0))):
        start_scores.append(best - cumulative)
        best = cumulative + np.concatenate([[-np.inf], np.maximum.accumulate(start_scores[-1])[:-1]])
    edges = [frame_count]
    for row in reversed(start_scores):
        edges.append(int(row[: edges[-1]].argmax()))
    return edges[::-1]
