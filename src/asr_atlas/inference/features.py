"""The spectrograms of transformers' extractors, computed on the model's device with minimal padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asr_atlas.audio.waveform import Waveform

_WHISPER_LOG_FLOOR = -10.0
_PARAKEET_LOG_EPSILON = 2**-24
_PARAKEET_STD_EPSILON = 1e-5


def compute_whisper_features(extractor: Any, waveforms: Sequence[Waveform], device: torch.device) -> Tensor:
    """Return log-mel features of shape (batch, bands, frames) for `waveforms` of up to 30 s."""
    # Frames that cover only padding all have the floor value, so they need no transform.
    length = min(extractor.n_samples, max(map(len, waveforms)) + 2 * extractor.n_fft)
    batch, _ = _pad_batch(waveforms, length, device)
    window = torch.hann_window(extractor.n_fft, device=device)
    spectrum = torch.stft(batch, extractor.n_fft, extractor.hop_length, window=window, return_complex=True)
    filters = torch.from_numpy(extractor.mel_filters).to(device, torch.float32)
    power = (spectrum[..., :-1].abs() ** 2).contiguous()
    levels = (filters.T @ power).clamp(min=10**_WHISPER_LOG_FLOOR).log10()
    levels = functional.pad(levels, (0, extractor.nb_max_frames - levels.shape[2]), value=_WHISPER_LOG_FLOOR)
    scaled: Tensor = (levels.maximum(levels.amax((1, 2), keepdim=True) - 8) + 4) / 4
    return scaled


def compute_parakeet_features(
    extractor: Any, waveforms: Sequence[Waveform], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return standardized log-mel features of shape (batch, frames, bands), and their frame mask."""
    batch, sample_mask = _pad_batch(waveforms, max(map(len, waveforms)), device)
    if extractor.preemphasis is not None:
        batch = (batch - extractor.preemphasis * functional.pad(batch, (1, -1))) * sample_mask
    window = torch.hann_window(extractor.win_length, periodic=False, device=device)
    sizes = extractor.n_fft, extractor.hop_length, extractor.win_length
    spectrum = torch.stft(batch, *sizes, window, pad_mode="constant", return_complex=True)
    power = spectrum.real**2 + spectrum.imag**2
    levels = (extractor.mel_filters.to(device) @ power + _PARAKEET_LOG_EPSILON).log().mT
    frame_counts = (sample_mask.sum(1) // extractor.hop_length)[:, None, None]
    mask = torch.arange(levels.shape[1], device=device)[:, None] < frame_counts
    centered = (levels - (levels * mask).sum(1, keepdim=True) / frame_counts) * mask
    deviation = (centered.square().sum(1, keepdim=True) / (frame_counts - 1)).sqrt()
    return centered / (deviation + _PARAKEET_STD_EPSILON), mask[..., 0]


def _pad_batch(waveforms: Sequence[Waveform], length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return `waveforms` padded to `length`, and their mask. No padding is transferred to `device`."""
    samples = torch.from_numpy(np.concatenate(waveforms))
    if device.type == "cuda":
        samples = samples.pin_memory()
    lengths = torch.tensor([len(waveform) for waveform in waveforms], device=device)
    mask = torch.arange(length, device=device) < lengths[:, None]
    batch = torch.zeros(mask.shape, device=device)
    return batch.masked_scatter_(mask, samples.to(device, non_blocking=True)), mask
