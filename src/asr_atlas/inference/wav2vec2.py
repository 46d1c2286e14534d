"""wav2vec2 on a CPU, with its convolutions packed for oneDNN and applied in blocks of one second."""

import math
from typing import Any, override

import torch
from torch import Tensor, nn

from asr_atlas.inference.onednn import PackedConvolution, has_onednn, onednn_linear, pack_linear_layers

# The first feature map takes 6.5 MB per second of audio, so it is computed in blocks that fit the CPU cache.
_BLOCK_FRAMES = 50


def optimize_wav2vec2(model: Any) -> None:
    """Optimize `model` in place, unless it has another architecture or cannot use oneDNN."""
    if model.config.model_type != "wav2vec2" or not has_onednn(model.lm_head.weight):
        return
    network = model.wav2vec2
    network.feature_extractor = _FeatureEncoder(network.feature_extractor.conv_layers)
    network.encoder.pos_conv_embed.conv = PackedConvolution(network.encoder.pos_conv_embed.conv)
    # The other linear layers stay unpacked, since MMS replaces their weights for each language.
    for layer in network.encoder.layers:
        pack_linear_layers(layer.attention)
        pack_linear_layers(layer.feed_forward)


class _FeatureEncoder(nn.Module):
    """Replaces the convolutional `layers` of wav2vec2. It encodes each waveform block by block."""

    def __init__(self, layers: Any) -> None:
        super().__init__()
        self._layers, self._first_convolution = layers, layers[0].conv
        self._hop_length = math.prod(layer.conv.stride[0] for layer in layers)
        self._receptive_field = 1
        for layer in reversed(layers):
            stride, kernel_size = layer.conv.stride[0], layer.conv.kernel_size[0]
            self._receptive_field = (self._receptive_field - 1) * stride + kernel_size
        for layer in layers[1:]:
            layer.conv = PackedConvolution(layer.conv)

    @override
    def forward(self, waveforms: Tensor) -> Tensor:
        return torch.cat([self._encode(waveform) for waveform in waveforms]).mT

    def _encode(self, waveform: Tensor) -> Tensor:
        weight, bias = self._compute_first_filter(waveform)
        step = _BLOCK_FRAMES * self._hop_length
        blocks = []
        for start in range(0, len(waveform) - self._receptive_field + 1, step):
            patches = self._unfold(waveform[start : start + step - self._hop_length + self._receptive_field])
            frames = _activate(self._layers[0], onednn_linear(patches.contiguous(), weight, bias)[None])
            for layer in self._layers[1:]:
                frames = _activate(layer, layer.conv(frames.mT).mT)
            blocks.append(frames)
        return torch.cat(blocks, dim=1)

    def _unfold(self, waveform: Tensor) -> Tensor:
        return waveform.unfold(0, self._first_convolution.kernel_size[0], self._first_convolution.stride[0])

    def _compute_first_filter(self, waveform: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the first layer's weight and bias, with any group norm over `waveform` folded in."""
        weight, norm = self._first_convolution.weight[:, 0], self._layers[0].layer_norm
        if not isinstance(norm, nn.GroupNorm):
            return weight, self._first_convolution.bias
        # A channel's mean and variance follow from the mean and covariance of the patches.
        patches, weight = self._unfold(waveform.double()), weight.double()
        variance = (weight @ patches.T.cov(correction=0) * weight).sum(1)
        weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
        return weight.float(), (norm.bias - weight @ patches.mean(0)).float()


def _activate(layer: Any, frames: Tensor) -> Tensor:
    if isinstance(getattr(layer, "layer_norm", None), nn.LayerNorm):
        frames = layer.layer_norm(frames)
    activated: Tensor = layer.activation(frames)
    return activated
