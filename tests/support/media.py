"""Synthetic waveforms, and media files that FFmpeg's encoders make of them."""

import io

import av
import numpy as np


def make_waveform(seconds, sample_rate=16_000, seed=0):
    """Return a sum of tones that does not repeat, so that a slice matches only its own position."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    frequencies = np.random.default_rng(seed).uniform(150, 900, 12)
    return (0.04 * np.sin(2 * np.pi * frequencies[:, None] * times).sum(axis=0)).astype(np.float32)


def encode_tracks(tracks, container, codec, sample_rate=16_000, default_index=None, options=None):
    """Return a file with one audio track for each list of channels in `tracks`."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, options=options or {}) as file:
        layouts = [{1: "mono", 2: "stereo", 6: "5.1"}[len(channels)] for channels in tracks]
        streams = [file.add_stream(codec, rate=sample_rate, layout=layout) for layout in layouts]
        for index, stream in enumerate(streams):
            stream.codec_context.bit_rate = 32_000 if codec == "g726" else 64_000
            stream.disposition = av.stream.Disposition.default.value * (index == default_index)
        for stream, channels, layout in zip(streams, tracks, layouts, strict=True):
            frame = av.AudioFrame.from_ndarray(np.stack(channels), format="fltp", layout=layout)
            frame.sample_rate, frame.pts = sample_rate, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def encode_channels(channels, container="wav", codec="pcm_s16le", sample_rate=16_000, **options):
    """Return a file with one audio track. `options` are those of the muxer."""
    return encode_tracks([channels], container, codec, sample_rate, options=options)


def measure_alignment(actual, expected):
    """Return the lag in samples at which two waveforms agree best, and their correlation at that lag."""
    size = 1 << (len(actual) + len(expected)).bit_length()
    products = np.fft.irfft(np.fft.rfft(actual, size) * np.fft.rfft(expected, size).conj())
    lag = (int(products.argmax()) + size // 2) % size - size // 2
    return lag, float(products.max() / (np.linalg.norm(actual) * np.linalg.norm(expected)))


def assert_close(actual, expected, tolerance=1e-4):
    """Assert that two waveforms have one shape, and that no samples differ by more than `tolerance`."""
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)
