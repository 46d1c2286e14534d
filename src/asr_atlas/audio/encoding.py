"""Converting waveforms to the bytes of a file, or to another sample rate."""

import io
import struct
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asr_atlas.audio.headers import WAV_FLOAT, WAV_PCM
from asr_atlas.audio.waveform import SAMPLE_RATE, AudioError, Waveform

# The container, codec and sample rate of each format.
_FORMATS = {
    "wav": ("wav", "pcm_s16le", SAMPLE_RATE),
    "flac": ("flac", "flac", SAMPLE_RATE),
    "opus": ("ogg", "libopus", SAMPLE_RATE),
    "mulaw": ("wav", "pcm_mulaw", 8000),
}
# An array with more rows and columns than this holds features, such as a spectrogram.
_MAX_CHANNEL_COUNT = 12
_MAX_SAMPLE_RATE = 1_000_000


def encode(waveform: Waveform, file_format: Literal["wav", "flac", "opus", "mulaw"] = "wav") -> bytes:
    """Return `waveform` as a mono file in `file_format`. Equal waveforms give equal bytes."""
    import av

    pcm = np.clip(np.rint(waveform * 32768), -32768, 32767).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    container, codec, sample_rate = _FORMATS[file_format]
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, options={"fflags": "bitexact"}) as file:
        stream = file.add_stream(codec, rate=sample_rate, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def encode_array(samples: Any, sample_rate: Any) -> bytes:
    """Return a user's decoded `samples` as a WAV file, or raise AudioError if they are not a waveform.

    The shorter axis of a 2-D array holds the channels. Signed integers are 16-bit if they fit, else 32-bit.
    """
    is_number = isinstance(sample_rate, int | float | np.integer | np.floating)
    if not (is_number and 0 < sample_rate < _MAX_SAMPLE_RATE and sample_rate % 1 == 0):
        raise AudioError(f"the sample rate is {sample_rate!r}, but must be a positive whole number")
    try:
        array = np.asarray(samples)
        # pandas stores a 2-D array as an array of objects.
        array = np.array(array.tolist()) if array.dtype == object else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise AudioError(f"the samples are not an array of numbers ({error})") from error
    frames = np.atleast_2d(array)
    if frames.shape[0] < frames.shape[1]:
        frames = frames.T
    is_numeric = array.dtype.kind in "fi" or array.dtype == np.uint8
    if not is_numeric or array.ndim not in (1, 2) or not 0 < frames.shape[1] <= _MAX_CHANNEL_COUNT:
        raise AudioError(f"an array of {array.dtype} with shape {array.shape} is not a waveform")

    if array.dtype.kind == "i":
        dtype = next((name for name in ("<i2", "<i4") if np.array_equal(frames.astype(name), frames)), "<f4")
    else:
        dtype = "<f4" if array.dtype.kind == "f" else "u1"
    return _build_wav(frames.astype(dtype), int(sample_rate))


def _build_wav(frames: NDArray[Any], sample_rate: int) -> bytes:
    """Return a WAV file of `frames`, whose shape is (samples, channels). `wave` cannot write floats."""
    codec = WAV_FLOAT if frames.dtype.kind == "f" else WAV_PCM
    channel_count, sample_bits, data = frames.shape[1], 8 * frames.itemsize, frames.tobytes()
    frame_bytes = channel_count * frames.itemsize
    format_fields = codec, channel_count, sample_rate, sample_rate * frame_bytes, frame_bytes, sample_bits
    header = b"WAVEfmt " + struct.pack("<IHHIIHH4sI", 16, *format_fields, b"data", len(data))
    return b"RIFF" + struct.pack("<I", len(header) + len(data)) + header + data


def resample(waveform: Waveform, sample_rate: int) -> Waveform:
    """Return `waveform` at `sample_rate`, for the few models that do not take 16 kHz."""
    import av

    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(waveform[None]), format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    resampler = av.AudioResampler("flt", "mono", sample_rate)
    blocks = [*resampler.resample(frame), *resampler.resample(None)]
    return np.concatenate([block.to_ndarray()[0] for block in blocks])
