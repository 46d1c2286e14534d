"""Parakeet TDT: a conformer that skips padding, and greedy decoding that drops finished rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from asr_atlas.audio.waveform import Waveform
from asr_atlas.inference.features import compute_parakeet_features
from asr_atlas.inference.onednn import PackedLinear, pack_linear_layers

_POSITION_BLOCK_SIZE = 128


class OptimizedParakeet:
    """Greedy TDT decoding. The layers of `model` are repacked in place, so its `forward` no longer works."""

    def __init__(self, model: Any, extractor: Any) -> None:
        self._model, self._extractor = model, extractor
        self._device, self._dtype = model.device, model.dtype
        self._encoder = _Conformer(model.encoder)
        pack_linear_layers(model)

    def generate(self, waveforms: Sequence[Waveform]) -> list[list[int]]:
        """Return the tokens of each of `waveforms`, blanks included."""
        model, config = self._model, self._model.config
        features, mask = compute_parakeet_features(self._extractor, waveforms, self._device)
        frames, lengths = self._encoder(features.to(self._dtype), mask)
        frames = model.encoder_projector(frames)
        # `frames` concatenates all rows, so each row's position runs from its offset to its end.
        ends = lengths.cumsum(0)
        positions = ends - lengths
        # The step limit that transformers gives each waveform in a batch of one.
        max_frames = model.encoder._get_subsampling_output_length(mask.sum(-1) + 1)
        max_steps = max_frames * config.max_symbols_per_step - 1
        rows = torch.arange(len(lengths), device=frames.device)
        start_tokens = torch.full_like(rows, model.generation_config.decoder_start_token_id)
        context, hidden, cell = self._predict(start_tokens, None)
        end_tokens = torch.tensor(model.generation_config.eos_token_id or [], device=rows.device).flatten()

        steps: list[Tensor] = []
        while len(rows):
            logits = model.joint(context, frames[positions])
            tokens = logits[:, : config.vocab_size].argmax(-1)
            durations = logits[:, config.vocab_size :].argmax(-1)
            steps.append(torch.stack([rows, tokens]))
            is_blank = tokens == config.blank_token_id
            positions = positions + torch.where(is_blank, durations.clamp(min=1), durations)
            is_active = (positions < ends) & (max_steps > len(steps)) & ~torch.isin(tokens, end_tokens)
            # The prediction network advances only for the rows that emitted a token.
            if len(emitted := (is_active & ~is_blank).nonzero()[:, 0]):
                state = hidden[:, emitted], cell[:, emitted]
                context[emitted], hidden[:, emitted], cell[:, emitted] = self._predict(tokens[emitted], state)
            if not is_active.all():
                rows, positions, ends, max_steps, context = (
                    tensor[is_active] for tensor in (rows, positions, ends, max_steps, context)
                )
                hidden, cell = hidden[:, is_active], cell[:, is_active]

        sequences: list[list[int]] = [[] for _ in waveforms]
        for row, token in torch.cat(steps, dim=1).T.tolist():
            sequences[row].append(token)
        return sequences

    def _predict(self, tokens: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the prediction network's output for `tokens`, and its LSTM's new hidden and cell states."""
        decoder = self._model.decoder
        output, (hidden, cell) = decoder.lstm(decoder.embedding(tokens[:, None]), state)
        return decoder.decoder_projector(output[:, 0]), hidden, cell


class _FrameLayout:
    """Converts between a padded batch and the concatenation of its unpadded frames."""

    def __init__(self, lengths: Tensor) -> None:
        self.max_length = int(lengths.max())
        self.mask = torch.arange(self.max_length, device=lengths.device) < lengths[:, None]
        self._indices = self.mask.flatten().nonzero()[:, 0]

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._indices)

    def pad(self, frames: Tensor) -> Tensor:
        padded = frames.new_zeros(self.mask.numel(), frames.shape[1])
        return padded.index_copy_(0, self._indices, frames).view(*self.mask.shape, -1)


class _Conformer:
    """The encoder, with no matrix product on padding and with cached position projections."""

    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        pack_linear_layers(encoder)
        encoder.subsampling.to(memory_format=torch.channels_last)
        self._blocks = [_ConformerBlock(layer) for layer in encoder.layers]
        self._projected_length = 0

    def __call__(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the concatenated frames of all rows of `features`, and the frame count of each row."""
        lengths = self._encoder._get_subsampling_output_length(mask.sum(-1)).long()
        layout = _FrameLayout(lengths)
        frames = self._subsample(features, mask, layout) * self._encoder.input_scale
        if layout.max_length > self._projected_length:
            length = math.ceil(layout.max_length / _POSITION_BLOCK_SIZE) * _POSITION_BLOCK_SIZE
            embeddings = self._encoder.encode_positions(frames.new_empty(1, length, 0))[0]
            for block in self._blocks:
                block.project_positions(embeddings)
            self._projected_length = length
        for block in self._blocks:
            frames = block(frames, layout)
        return frames, lengths

    def _subsample(self, features: Tensor, mask: Tensor, layout: _FrameLayout) -> Tensor:
        subsample = self._encoder.subsampling
        if features.is_cuda:
            return layout.pack(subsample(features, mask)[:, : layout.max_length])
        # The feature maps of a batch take hundreds of megabytes. Those of one row nearly fit the CPU cache.
        rows = zip(features, mask, strict=True)
        return torch.cat([subsample(row[row_mask.bool()][None])[0] for row, row_mask in rows])


class _ConformerBlock:
    def __init__(self, layer: Any) -> None:
        self._layer, convolution = layer, layer.conv
        self._pointwise_in, self._pointwise_out = (
            PackedLinear(pointwise.weight[..., 0], pointwise.bias)
            for pointwise in (convolution.pointwise_conv1, convolution.pointwise_conv2)
        )
        del convolution.pointwise_conv1, convolution.pointwise_conv2
        # At inference, batch norm is a fixed scale and shift, which the depthwise filter can absorb.
        self._depthwise = torch.nn.utils.fuse_conv_bn_eval(convolution.depthwise_conv, convolution.norm)
        self._position_keys = torch.empty(0)

    def project_positions(self, embeddings: Tensor) -> None:
        attention = self._layer.self_attn
        self._position_keys = attention.relative_k_proj(embeddings).unflatten(-1, (-1, attention.head_dim))

    def __call__(self, frames: Tensor, layout: _FrameLayout) -> Tensor:
        layer = self._layer
        frames = frames.add(layer.feed_forward1(layer.norm_feed_forward1(frames)), alpha=0.5)
        frames += self._attend(layer.norm_self_att(frames), layout)
        frames += self._convolve(layer.norm_conv(frames), layout)
        frames.add_(layer.feed_forward2(layer.norm_feed_forward2(frames)), alpha=0.5)
        normalized: Tensor = layer.norm_out(frames)
        return normalized

    def _attend(self, frames: Tensor, layout: _FrameLayout) -> Tensor:
        attention = self._layer.self_attn
        query, key, value = (
            layout.pad(projection(frames)).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
            for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        # Position keys run from the largest distance to the smallest, with distance 0 in the middle.
        length, middle = query.shape[2], len(self._position_keys) // 2
        position_keys = self._position_keys[middle - length + 1 : middle + length]
        scaled = (query + attention.bias_v[:, None]) * attention.scaling
        by_distance = torch.einsum("bhtd,phd->bhtp", scaled, position_keys)
        # Row t starts at distance t, so stepping one column back per row aligns distances with keys.
        *outer_strides, row_stride, column_stride = by_distance.stride()
        strides = (*outer_strides, row_stride - column_stride, column_stride)
        bias = by_distance[..., length - 1 :].as_strided((*query.shape[:3], length), strides)
        bias = bias.masked_fill(~layout.mask[:, None, None], -torch.inf)
        attended = functional.scaled_dot_product_attention(
            query + attention.bias_u[:, None], key, value, bias, enable_gqa=key.shape != query.shape
        )
        projected: Tensor = attention.o_proj(layout.pack(attended.transpose(1, 2).flatten(2)))
        return projected

    def _convolve(self, frames: Tensor, layout: _FrameLayout) -> Tensor:
        gated = layout.pad(functional.glu(self._pointwise_in(frames)))
        # As a one-row image, the frames are already in the channels-last order that is fastest here.
        filtered = functional.conv2d(
            gated.transpose(1, 2)[:, :, None],
            self._depthwise.weight[:, :, None],
            self._depthwise.bias,
            padding=(0, self._layer.conv.padding),
            groups=gated.shape[2],
        )
        activated = self._layer.conv.activation(layout.pack(filtered[:, :, 0].transpose(1, 2)))
        projected: Tensor = self._pointwise_out(activated)
        return projected
