"""Formats, length limits, pauses, conditions and voice activity detection."""

import tracemalloc
from importlib.resources import files
from unittest import mock

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.media import assert_close

from asr_atlas.audio.conditions import parse_condition
from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode, encode_array
from asr_atlas.audio.probing import measure_intact_duration
from asr_atlas.audio.vad import SpeechDetector, split_at_pauses
from asr_atlas.audio.waveform import AudioError

CODECS = {
    "wav": "pcm_s24le",
    "flac": "flac",
    "mp3": "libmp3lame",
    "ogg": "libopus",
    "opus": "libopus",
    "m4a": "aac",
    "aac": "aac",
    "webm": "libopus",
}


def make_tone(frequency, seconds, rate=16_000):
    return (0.4 * np.sin(2 * np.pi * frequency * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def measure_pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def write_audio(path, channels, rate):
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]
    frame = av.AudioFrame.from_ndarray(np.stack(channels), format="fltp", layout=layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(path, "w") as file:
        stream = file.add_stream(CODECS[path.suffix[1:]], rate=rate, layout=layout)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("suffix", CODECS)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (48_000, 2)])
def test_every_format_gives_16_khz_mono_and_exact_spans(tmp_path, suffix, rate, channels):
    scale = np.concatenate([make_tone(300 + 200 * second, 1, rate) for second in range(6)])
    path = write_audio(tmp_path / f"río: 1.{suffix}", [scale] * channels, rate)
    whole = decode(path)
    assert (whole.dtype, whole.ndim) == (np.float32, 1)
    assert len(whole) == pytest.approx(6 * 16_000, abs=2500)
    assert np.array_equal(decode(path.read_bytes()), whole)

    span = decode(path, 3.25, 3.75)
    assert len(span) == 8000
    assert measure_pitch(span) == pytest.approx(900, abs=3)
    # Containers time their frames to a millisecond, so the samples may differ in phase.
    actual, expected = (np.abs(np.fft.rfft(part)) for part in (decode(path, 3.9, 4.2), whole[62_400:67_200]))
    assert actual == pytest.approx(expected, abs=float(expected.max()) / 50)


@pytest.mark.parametrize("channels", [2, 6])
def test_a_voice_on_any_one_channel_is_kept(tmp_path, channels):
    for voice_channel in range(channels):
        tracks = [make_tone(440, 0.2) * (track == voice_channel) for track in range(channels)]
        samples = decode(write_audio(tmp_path / "call.wav", tracks, 16_000))
        assert_close(samples, make_tone(440, 0.2) / channels)


@pytest.mark.parametrize(
    ("content", "span", "message"),
    [
        (b"", (), "not readable"),
        (b"<html>Not found</html>", (), "not readable"),
        (b"ffconcat version 1.0\nfile other.wav\n", (), "not readable"),
        (encode(make_tone(440, 1))[:44], (), "empty|not readable"),
        (encode(make_tone(440, 1)), (0.5, 3), "past the end"),
        (encode(make_tone(440, 1)), (5,), "no audio after"),
    ],
    ids=["empty", "page", "playlist", "header", "long span", "late span"],
)
def test_unreadable_audio_raises_with_its_cause(tmp_path, content, span, message):
    (tmp_path / "other.wav").write_bytes(encode(make_tone(440, 1)))
    (tmp_path / "clip.wav").write_bytes(content)
    with pytest.raises(AudioError, match=message):
        decode(tmp_path / "clip.wav", *span)


def test_audio_over_max_seconds_raises():
    with pytest.raises(AudioError, match="longer than the limit of 2 s"):
        decode(encode(make_tone(440, 3)), max_seconds=2)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "webm"])
def test_audio_far_over_max_seconds_raises_before_decoding(tmp_path, suffix):
    path = write_audio(tmp_path / f"long.{suffix}", [make_tone(440, 40, 8000)], 8000)
    tracemalloc.start()
    with pytest.raises(AudioError, match="longer than the limit of 30 s"):
        decode(path, max_seconds=30)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 16_000 * 4
    assert len(decode(path, 15, max_seconds=30)) == pytest.approx(25 * 16_000, abs=2500)
    assert len(decode(path, 0, 29, max_seconds=30)) == 29 * 16_000


def test_48_khz_stereo_reaches_models_as_16_khz_mono(tmp_path):
    samples = decode(write_audio(tmp_path / "a.wav", [make_tone(440, 0.2, 48_000)] * 2, 48_000))
    assert samples.shape == (3200,)
    assert_close(samples[50:-50], make_tone(440, 0.2)[50:-50], 1e-3)


def test_16_bit_samples_round_trip():
    samples = np.random.default_rng(0).integers(-32768, 32768, 100_001).astype(np.float32) / 32768
    assert np.array_equal(decode(encode(samples)), samples)
    assert np.array_equal(decode(encode(samples, "flac")), samples)


def test_a_recording_may_change_rate_and_channels_part_way(tmp_path):
    parts = [write_audio(tmp_path / "a.aac", [make_tone(440, 1, 8000)], 8000).read_bytes()]
    parts += [write_audio(tmp_path / "b.aac", [make_tone(880, 1, 48_000)] * 2, 48_000).read_bytes()]
    samples = decode(b"".join(parts))
    assert len(samples) == pytest.approx(2 * 16_000, abs=3500)
    assert [measure_pitch(samples[4000:12_000]), measure_pitch(samples[-12_000:-4000])] == pytest.approx(
        [440, 880], abs=3
    )


def test_long_audio_is_cut_only_in_pauses_and_nothing_is_lost():
    rng = np.random.default_rng(0)
    phrases = [
        part for _ in range(40) for part in (make_tone(200, rng.uniform(1, 4)), np.zeros(6000, np.float32))
    ]
    samples = np.concatenate(phrases)
    chunks = split_at_pauses(samples, 20)
    assert np.array_equal(np.concatenate(chunks), samples)
    assert max(map(len, chunks)) <= 20 * 16_000
    assert not any(chunk[-800:].any() for chunk in chunks)


def test_telephone_condition_removes_high_frequencies():
    degraded = parse_condition("telephone")(make_tone(1000, 1) + make_tone(6000, 1), "")
    spectrum = np.abs(np.fft.rfft(degraded, 16_000))
    assert spectrum[6000] < spectrum[1000] / 1000


def test_noise_has_the_requested_snr_and_depends_on_the_seed():
    clean, noisy = make_tone(440, 1) / 2, parse_condition("noise:10")
    noise = noisy(clean, "a") - clean
    assert 10 * np.log10(np.mean(clean**2) / np.mean(noise**2)) == pytest.approx(10, abs=0.01)
    assert np.array_equal(noisy(clean, "a"), noisy(clean, "a"))
    assert not np.array_equal(noisy(clean, "a"), noisy(clean, "b"))


@pytest.mark.slow
def test_speech_is_found_and_merged_up_to_the_limit():
    speech = decode(files("asr_atlas.corpora").joinpath("demo/es-1.opus").read_bytes())
    pause = np.zeros(3 * 16_000, np.float32)
    detector = SpeechDetector()
    spans = detector.find_merged_spans(np.concatenate([pause, speech] * 8), 30)
    assert len(spans) == 2
    assert spans[0][0] == pytest.approx(len(pause), abs=4000)
    assert all(end - start <= 30 * 16_000 for start, end in spans)
    assert detector.find_merged_spans(pause, 30) == []


def test_unknown_codec_raises():
    content = bytearray(encode(np.zeros(400, np.float32)))
    content[20] = 0
    assert measure_intact_duration(bytes(content), "wav") == 0
    with pytest.raises(AudioError, match="codec"):
        decode(bytes(content))


@pytest.mark.slow
@given(st.integers(4, 43), st.sampled_from([0, 1, 2, 16, 255]), st.integers(40, 1600), st.binary(max_size=20))
@settings(max_examples=400)
def test_native_wav_path_matches_ffmpeg_on_damaged_files(offset, byte, size, tail):
    content = bytearray(encode(np.linspace(-1, 1, 400, dtype=np.float32)))
    content[offset] = byte

    def try_decode():
        try:
            return decode(bytes(content[:size]) + tail).tolist()
        except AudioError:
            return None

    with mock.patch("asr_atlas.audio.decoding._read_native_wav", return_value=None):
        expected = try_decode()
    assert expected is None or try_decode() == expected


TONE = make_tone(440, 0.2)
INT16_TONE = np.rint(TONE * 32768).astype(np.int16)
ARRAYS = {
    "float32": TONE,
    "float64 list": TONE.tolist(),
    "int16": INT16_TONE,
    "int list": INT16_TONE.tolist(),
    "int32": INT16_TONE.astype(np.int32) << 16,
    "one channel": TONE[None],
    "channels first": np.stack([1.5 * TONE, 0.5 * TONE]),
    "channels last": np.stack([1.5 * TONE, 0.5 * TONE], axis=1),
    "objects": np.fromiter([TONE, TONE], object),
}


@pytest.mark.parametrize("samples", ARRAYS.values(), ids=ARRAYS)
def test_encoded_array_decodes_to_the_same_waveform(samples):
    assert_close(decode(encode_array(samples, 16_000)), TONE)


@pytest.mark.parametrize("sample_rate", [48_000, 48_000.0, np.int64(48_000)])
def test_encoded_array_keeps_its_sample_rate(sample_rate):
    waveform = decode(encode_array(make_tone(440, 0.2, 48_000), sample_rate))
    assert_close(waveform[50:-50], TONE[50:-50], 1e-3)


@pytest.mark.parametrize(
    "samples",
    [[], 0.5, None, ["a"], [[0.1], [0.1, 0.2]], np.zeros((80, 3000)), np.zeros((1, 2, 400))],
    ids=["empty", "scalar", "none", "text", "ragged", "spectrogram", "batch"],
)
def test_array_that_is_not_a_waveform_raises(samples):
    with pytest.raises(AudioError, match="array"):
        encode_array(samples, 16_000)


@pytest.mark.parametrize("sample_rate", [0, -8000, 22_050.5, float("nan"), None, "16000"])
def test_invalid_sample_rate_raises(sample_rate):
    with pytest.raises(AudioError, match="sample rate"):
        encode_array(TONE, sample_rate)
