"""Greedy Whisper decoding of waveforms up to 30 s, in which a looping row does not delay the others."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional

from asr_atlas.audio.waveform import Waveform
from asr_atlas.inference.cuda_graphs import GraphCache
from asr_atlas.inference.features import compute_whisper_features
from asr_atlas.inference.onednn import has_onednn, onednn_linear, pack_linear_layers

# Generation settings that `decode_greedy` follows, or that have no effect on greedy decoding.
_SUPPORTED_SETTINGS = frozenset(
    "alignment_heads begin_suppress_tokens bos_token_id decoder_start_token_id eos_token_id is_multilingual "
    "forced_decoder_ids lang_to_id language max_initial_timestamp_index max_length no_timestamps_token_id "
    "num_beams pad_token_id prev_sot_token_id suppress_tokens task task_to_id transformers_version use_cache "
    "_from_model_config".split()
)
# The indices on a cache's second axis.
_KEYS, _VALUES = 0, 1
_MAX_DRAFT_TOKENS = 64
_ENCODER_FRAMES_PER_THREAD = 375
# A CUDA graph has fixed shapes, so the row count and the text length are rounded up to a few sizes.
_GRAPH_ROW_STEP, _MIN_GRAPH_LENGTH = 16, 64


class OptimizedWhisper:
    """Greedy decoding of `model`. It packs the layers in place, which also speeds up `model.generate`."""

    def __init__(self, model: Any, extractor: Any) -> None:
        self._model, self._extractor = model, extractor
        self.state_class = GraphDecoderState if model.device.type == "cuda" else DecoderState
        # Reused between batches, since allocating its caches takes as long as filling them.
        self._state: DecoderState | None = None
        pack_linear_layers(model)

    def generate(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[list[int] | None]:
        """Return the tokens of each of `waveforms`, or None for one that needs `model.generate`."""
        config = self._model.generation_config
        active_settings = {name for name, value in config.to_diff_dict().items() if value}
        needs_detection = language_code is None and config.is_multilingual
        if active_settings - _SUPPORTED_SETTINGS or self._extractor.dither or needs_detection:
            return [None] * len(waveforms)
        # `self._state` is None meanwhile, so that an out-of-memory error frees the caches for a retry.
        state, self._state = self._state, None
        if state is not None and len(waveforms) <= state.max_rows:
            state.reset(self._encode(waveforms))
        else:
            del state
            state = self.state_class(self._model, self._encode(waveforms))
        prompts = [build_prompt(config, language_code)] * len(waveforms)
        sequences = decode_greedy(self._model, state, prompts, max_new_tokens=config.max_length)
        self._state = state
        # After an unrequested timestamp, transformers may cut the audio there and decode the rest again.
        last_non_timestamp_id = config.no_timestamps_token_id
        return [tokens if max(tokens, default=0) <= last_non_timestamp_id else None for tokens in sequences]

    def _encode(self, waveforms: Sequence[Waveform]) -> Tensor:
        model, encoder = self._model, self._model.model.encoder
        # The activations of one row stay in the CPU cache, and those of a batch do not.
        batches = [[waveform] for waveform in waveforms] if model.device.type == "cpu" else [waveforms]
        features = (compute_whisper_features(self._extractor, batch, model.device) for batch in batches)
        if has_onednn(encoder.conv1.weight):
            return torch.stack([_encode_in_blocks(encoder, batch[0]) for batch in features])
        return torch.cat([encoder(batch.to(model.dtype)).last_hidden_state for batch in features])


def _encode_in_blocks(encoder: Any, features: Tensor) -> Tensor:
    """Return the encoder states of one row of `features`, computed on oneDNN in cache-sized blocks."""
    block_size = _ENCODER_FRAMES_PER_THREAD * torch.get_num_threads()
    embedded = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(features))))
    frames = embedded.T.contiguous().add_(encoder.embed_positions.weight)
    for layer in encoder.layers:
        frames += _attend_in_blocks(layer.self_attn, layer.self_attn_layer_norm(frames), block_size)
        for block in frames.split(block_size):
            block += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(block))))
    normalized: Tensor = encoder.layer_norm(frames)
    return normalized


def _attend_in_blocks(attention: Any, frames: Tensor, block_size: int) -> Tensor:
    """Compute self-attention head by head, since torch's attention kernel does not use oneDNN."""
    attended = torch.empty_like(frames)
    scaled_queries = attention.q_proj(frames).mul_(attention.scaling)
    tensors = scaled_queries, attention.k_proj(frames), attention.v_proj(frames), attended
    heads = (tensor.split(attention.head_dim, dim=1) for tensor in tensors)
    for queries, keys, values, outputs in zip(*heads, strict=True):
        keys, values = keys.contiguous(), values.T.contiguous()
        blocks = zip(queries.contiguous().split(block_size), outputs.split(block_size), strict=True)
        for query_block, output_block in blocks:
            scores = onednn_linear(query_block, keys)
            output_block.copy_(onednn_linear(torch.softmax(scores, -1, out=scores), values))
    projected: Tensor = attention.out_proj(attended)
    return projected


class DecoderState:
    """The decoder of `model` over the `encoded` audio, with preallocated key-value caches."""

    def __init__(self, model: Any, encoded: Tensor) -> None:
        self._decoder, self._output_layer = model.model.decoder, model.proj_out
        self._head_count = model.config.decoder_attention_heads
        self.max_rows, frame_count, width = encoded.shape
        # The axes are layer, keys or values, row, head, position and channel.
        leading_axes = len(self._decoder.layers), 2, self.max_rows, self._head_count
        self._text_cache, self._audio_cache = (
            encoded.new_empty(*leading_axes, length, width // self._head_count)
            for length in (model.config.max_target_positions, frame_count)
        )
        self.reset(encoded)

    def reset(self, encoded: Tensor) -> None:
        """Fill the audio cache from `encoded`, which has at most `max_rows` rows, to decode a new batch."""
        self._row_count = len(encoded)
        # The activations of one row stay in the CPU cache, and those of a batch do not.
        step = len(encoded) if encoded.is_cuda else 1
        for layer, cache in zip(self._decoder.layers, self._audio_cache[:, :, : len(encoded)], strict=True):
            for row in range(0, len(encoded), step):
                rows = slice(row, row + step)
                cache[_KEYS, rows] = self._split_heads(layer.encoder_attn.k_proj(encoded[rows]))
                cache[_VALUES, rows] = self._split_heads(layer.encoder_attn.v_proj(encoded[rows]))

    def drop_row(self, row: int, length: int) -> None:
        """Remove `row` by moving the last row, which has `length` cached tokens, to its index."""
        self._row_count -= 1
        if row != self._row_count:
            self._text_cache[:, :, row, :, :length] = self._text_cache[:, :, self._row_count, :, :length]
            self._audio_cache[:, :, row] = self._audio_cache[:, :, self._row_count]

    def compute_logits(self, tokens: Tensor, start: int, count: int) -> Tensor:
        """Decode `tokens` from position `start`, and return the logits after the last `count` of them."""
        end = start + tokens.shape[1]
        positions = torch.arange(start, end, device=tokens.device)
        return self._forward(tokens, positions, end, count, is_masked=len(positions) > 1)

    def _forward(self, tokens: Tensor, positions: Tensor, length: int, count: int, is_masked: bool) -> Tensor:
        """Attend to `length` cached positions. No shape depends on tensor values, as CUDA graphs require."""
        decoder, rows = self._decoder, slice(len(tokens))
        states = decoder.embed_tokens(tokens) + decoder.embed_positions.weight.index_select(0, positions)
        mask = torch.arange(length, device=tokens.device) <= positions[:, None] if is_masked else None
        caches = zip(decoder.layers, self._text_cache[:, :, rows], self._audio_cache[:, :, rows], strict=True)
        for layer, text_cache, audio_cache in caches:
            attention, normalized = layer.self_attn, layer.self_attn_layer_norm(states)
            text_cache[_KEYS].index_copy_(2, positions, self._split_heads(attention.k_proj(normalized)))
            text_cache[_VALUES].index_copy_(2, positions, self._split_heads(attention.v_proj(normalized)))
            states += self._attend(attention, normalized, text_cache[:, :, :, :length], mask)
            normalized = layer.encoder_attn_layer_norm(states)
            states += self._attend(layer.encoder_attn, normalized, audio_cache, None)
            states += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
        logits: Tensor = self._output_layer(decoder.layer_norm(states[:, -count:]))
        return logits

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:2], self._head_count, -1).transpose(1, 2)

    def _attend(self, attention: Any, states: Tensor, cache: Tensor, mask: Tensor | None) -> Tensor:
        queries = self._split_heads(attention.q_proj(states))
        attended = functional.scaled_dot_product_attention(queries, cache[_KEYS], cache[_VALUES], mask)
        projected: Tensor = attention.out_proj(attended.transpose(1, 2).flatten(2))
        return projected


class GraphDecoderState(DecoderState):
    """Replays single-token steps as CUDA graphs. On a CPU, the same padded steps run without a graph."""

    def __init__(self, model: Any, encoded: Tensor) -> None:
        super().__init__(model, encoded)
        # A masked value is still multiplied by zero, so it must not be an uninitialized NaN.
        self._text_cache.zero_()
        self._tokens = torch.zeros(self.max_rows, 1, dtype=torch.long, device=encoded.device)
        self._position = self._tokens.new_zeros(1)
        self._graphs = GraphCache(encoded.device) if encoded.is_cuda else None

    @override
    def compute_logits(self, tokens: Tensor, start: int, count: int) -> Tensor:
        if tokens.shape[1] > 1:
            return super().compute_logits(tokens, start, count)
        next_multiple = math.ceil(len(tokens) / _GRAPH_ROW_STEP) * _GRAPH_ROW_STEP
        row_count = min(self.max_rows, _round_up_to_power_of_two(len(tokens)), next_multiple)
        length = min(self._text_cache.shape[4], max(_MIN_GRAPH_LENGTH, _round_up_to_power_of_two(start + 1)))
        self._tokens[: len(tokens)] = tokens
        self._position.fill_(start)
        step = partial(self._forward, self._tokens[:row_count], self._position, length, 1, is_masked=True)
        logits = self._graphs.run((row_count, length), step) if self._graphs else step()
        return logits[: len(tokens)]


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


def build_prompt(config: Any, language_code: str | None) -> list[int]:
    """Return the tokens of the generation `config` that request a transcript without timestamps."""
    if language_code is None:
        return [config.decoder_start_token_id, config.no_timestamps_token_id]
    language, task = config.lang_to_id[f"<|{language_code}|>"], config.task_to_id["transcribe"]
    return [config.decoder_start_token_id, language, task, config.no_timestamps_token_id]


def decode_greedy(
    model: Any,
    state: DecoderState,
    prompts: Sequence[list[int]],
    *,
    max_new_tokens: int | None = None,
    text_only: bool = False,
    should_stop: Callable[[int, list[int]], bool] | None = None,
) -> list[list[int]]:
    """Return the tokens that `model` generates for each row of `state`, without the end token.

    Args:
        model: The Whisper model of `state`.
        state: A decoder state that has decoded no tokens since it was created or reset.
        prompts: One prompt per row, all of the same length.
        max_new_tokens: A limit in addition to the model's number of positions.
        text_only: Whether to suppress all control and timestamp tokens.
        should_stop: Called with a row's index and tokens after each new token. True ends that row.
    """
    config, device, prompt_length = model.generation_config, model.device, len(prompts[0])
    limit = model.config.max_target_positions - prompt_length
    limit = min(limit, max_new_tokens or limit)
    suppressed = torch.tensor(config.suppress_tokens or [], dtype=torch.long, device=device)
    suppressed_first = torch.cat([suppressed, suppressed.new_tensor(config.begin_suppress_tokens or [])])
    sequences: list[list[int]] = [[] for _ in prompts]

    def extend(index: int, tokens: list[int]) -> bool:
        """Append `tokens` to the sequence at `index`, and return whether it continues."""
        for token in tokens:
            if token == config.eos_token_id:
                return False
            sequences[index].append(token)
            if should_stop and should_stop(index, sequences[index]):
                return False
        return True

    active_indices, cached_count, length = list(range(len(prompts))), 0, 0
    while active_indices and length < limit:
        drafts = _draft_tokens([sequences[index] for index in active_indices], limit - length - 1)
        uncached = [sequences[index][-1:] or prompts[index] for index in active_indices]
        inputs = [tokens + draft for tokens, draft in zip(uncached, drafts, strict=True)]
        logits = state.compute_logits(torch.tensor(inputs, device=device), cached_count, len(drafts[0]) + 1)
        logits.index_fill_(-1, suppressed if length else suppressed_first, -torch.inf)
        if text_only:
            logits = logits[..., : config.eos_token_id + 1]
        predicted = logits.argmax(-1).tolist()
        # A draft token is accepted only if the model predicts it too, so the result is that of single steps.
        accepted_count = 1 + min(map(_count_common_prefix, drafts, predicted))
        length += accepted_count
        cached_count = prompt_length + length - 1
        for row in reversed(range(len(active_indices))):
            if not extend(active_indices[row], predicted[row][:accepted_count]):
                active_indices[row] = active_indices[-1]
                active_indices.pop()
                state.drop_row(row, cached_count)
    return sequences


def find_period(tokens: list[int], min_repeats: int, min_span: int) -> int | None:
    """Return the length of the shortest pattern that repeats at the end of `tokens`, or None.

    The pattern must occur `min_repeats` times, and its repetitions must cover at least `min_span` tokens.
    """
    for period in range(1, len(tokens) // min_repeats + 1):
        span = max(period * (min_repeats - 1), min_span)
        if tokens[-1] == tokens[-1 - period] and tokens[-span:] == tokens[-span - period : -period]:
            return period
    return None


def _draft_tokens(sequences: Sequence[list[int]], max_count: int) -> list[list[int]]:
    """Return up to `max_count` guessed next tokens for each of `sequences`, or none unless all are looping.

    This is speculative decoding: verifying many tokens takes little longer than generating one.
    """
    count, drafts = min(max_count, _MAX_DRAFT_TOKENS), []
    for tokens in sequences:
        if (period := find_period(tokens, min_repeats=2, min_span=8)) is None:
            return [[] for _ in sequences]
        drafts.append((tokens[-period:] * count)[:count])
    return drafts


def _count_common_prefix(draft: list[int], predicted: list[int]) -> int:
    return next((index for index, token in enumerate(draft) if token != predicted[index]), len(draft))
