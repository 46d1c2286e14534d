"""Linking clips that share their audio, recording or speaker, and grouping the linked clips."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform, pad_waveform
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import GroupField, compute_text_key, get_group_key
from asr_atlas.curation.columns import ORIGINAL_ID
from asr_atlas.curation.measurement import compute_audio_digest, measure_audio

# The indices of two clips that belong to one group.
type Link = tuple[int, int]
type _Fingerprint = NDArray[np.int8]

# Adjacent spans of one file often share a little padding.
_MIN_OVERLAP_SECONDS = 0.25
# A clip is compared with this many clips of equal text and similar length, since a text may be very common.
_MAX_COMPARISONS = 32
# Two readings of one sentence correlate well below this, and lossy copies of one reading well above.
_MIN_DUPLICATE_CORRELATION = 0.6

_HOP_SAMPLES = 256
_WINDOW = np.hanning(1024).astype(np.float32)
_BAND_EDGES = (np.geomspace(200, 3400, 11) * len(_WINDOW) / SAMPLE_RATE).astype(int)
# Relative to the peak. Lossy encoders do not preserve bands that are 35 dB below it.
_POWER_FLOOR = 10**-3.5
_LAG_FRAMES = 2
_MIN_COMPARED_FRAMES = 24
# Encoders add up to a tenth of a second before and after the audio.
_PADDING_FRAMES = round(0.12 * SAMPLE_RATE / _HOP_SAMPLES)


def find_components(size: int, links: Iterable[Link]) -> list[int]:
    """Return, for each index below `size`, the lowest index of its connected component under `links`."""
    parents = list(range(size))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, second in links:
        low, high = sorted((find_root(first), find_root(second)))
        parents[high] = low
    return [find_root(index) for index in range(size)]


def group_by_key[K: Hashable](keys: Iterable[K]) -> defaultdict[K, list[int]]:
    """Return the indices at which each of `keys` occurs, in order of first occurrence."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return groups


def find_name_links(clips: Sequence[Clip], fields: Collection[GroupField]) -> Iterator[Link]:
    """Yield links that connect the clips with the same recording or speaker, if that is among `fields`."""
    for field in fields:
        if field != "audio":
            first_indices: dict[Hashable, int] = {}
            for index, clip in enumerate(clips):
                if (key := get_group_key(clip, field)) is not None:
                    yield first_indices.setdefault(key, index), index


def find_duplicate_audio(clips: Sequence[Clip], set_ids: Sequence[Hashable] = ()) -> Iterator[Link]:
    """Yield links that connect the clips with the same audio, ignoring wordless ones such as silence.

    The same audio is an overlapping span of an identical file, a lossy copy, or a synthetic reading. With
    `set_ids`, one for each clip, lossy copies are searched only for texts that occur in several sets.
    """
    text_keys = [compute_text_key(clip.text) for clip in clips]
    yield from _find_overlapping_spans(clips, text_keys)
    yield from _find_synthetic_readings(clips, text_keys)
    yield from _find_lossy_copies(clips, text_keys, set_ids or range(len(clips)))


def _find_overlapping_spans(clips: Sequence[Clip], text_keys: Sequence[str]) -> Iterator[Link]:
    indices_by_file = defaultdict(list)
    for index, clip in enumerate(clips):
        if text_keys[index]:
            indices_by_file[compute_audio_digest(clip)].append(index)
    groups = (group for indices in indices_by_file.values() for group in _group_by_channel(clips, indices))
    for indices in groups:
        # Each span is compared with the earlier span that ends last.
        latest_index, latest_end = indices[0], -math.inf
        for index in sorted(indices, key=lambda index: clips[index].start or 0.0):
            start, end = clips[index].start or 0.0, clips[index].end or math.inf
            if min(latest_end, end) - start >= min(_MIN_OVERLAP_SECONDS, end - start):
                yield latest_index, index
            if end > latest_end:
                latest_index, latest_end = index, end


def _group_by_channel(clips: Sequence[Clip], indices: list[int]) -> list[list[int]]:
    """Group the `indices` of one file's clips. A clip that mixes all channels belongs to every group."""
    channels = sorted({channel for index in indices if (channel := clips[index].channel) is not None})
    groups = [[index for index in indices if clips[index].channel in (channel, None)] for channel in channels]
    return groups or [indices]


def _find_synthetic_readings(clips: Sequence[Clip], text_keys: Sequence[str]) -> Iterator[Link]:
    synthetic_indices = {
        (clip.extra[ORIGINAL_ID], text_keys[index]): index
        for index, clip in enumerate(clips)
        if clip.extra.get(ORIGINAL_ID)
    }
    for index, clip in enumerate(clips):
        sentence_key = (clip.extra.get(ORIGINAL_ID) or clip.id, text_keys[index])
        if sentence_key in synthetic_indices:
            yield synthetic_indices[sentence_key], index


def _find_lossy_copies(
    clips: Sequence[Clip], text_keys: Sequence[str], set_ids: Sequence[Hashable]
) -> Iterator[Link]:
    groups = [
        group
        for text_key, group in group_by_key(text_keys).items()
        if text_key and len({set_ids[index] for index in group}) > 1
    ]
    indices = sorted(index for group in groups for index in group)
    measured = measure_audio(_compute_fingerprint, [clips[index] for index in indices], "Comparing audio")
    fingerprints = dict(zip(indices, measured, strict=True))
    for group in groups:
        group.sort(key=lambda index: len(fingerprints[index]))
        for rank, index in enumerate(group):
            for shorter in reversed(group[max(0, rank - _MAX_COMPARISONS) : rank]):
                if len(fingerprints[index]) - len(fingerprints[shorter]) > 2 * _PADDING_FRAMES:
                    break
                correlation = _compute_correlation(fingerprints[index], fingerprints[shorter])
                if correlation >= _MIN_DUPLICATE_CORRELATION:
                    yield shorter, index
                    break


def _compute_fingerprint(waveform: Waveform) -> _Fingerprint:
    """Return the change over time in the energy ratios of adjacent bands, after Haitsma and Kalker.

    It is robust to lossy coding, a telephone channel and a change of gain.
    """
    frames = sliding_window_view(pad_waveform(waveform, 0.1), len(_WINDOW))[::_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * _WINDOW)[:, : _BAND_EDGES[-1]]) ** 2
    bands = np.add.reduceat(power, _BAND_EDGES[:-1], axis=1)
    ratios = np.diff(np.log(bands + _POWER_FLOOR * bands.max() + 1e-20), axis=1)
    changes = ratios[_LAG_FRAMES:] - ratios[:-_LAG_FRAMES]
    return np.asarray(np.rint(32 * changes).clip(-64, 64), np.int8)


def _compute_correlation(first: _Fingerprint, second: _Fingerprint) -> float:
    """Return the highest correlation of the shorter fingerprint, without padding, at any offset."""
    shorter, longer = (fingerprint.astype(np.float32) for fingerprint in sorted((first, second), key=len))
    core = shorter[_PADDING_FRAMES : len(shorter) - _PADDING_FRAMES]
    if len(core) < _MIN_COMPARED_FRAMES:
        return 0.0
    windows = sliding_window_view(longer.ravel(), core.size)[:: core.shape[1]]
    energy = np.einsum("ij,ij->i", windows, windows) * (core**2).sum()
    return float((np.einsum("ij,j->i", windows, core.ravel()) / np.sqrt(energy + 1)).max())
