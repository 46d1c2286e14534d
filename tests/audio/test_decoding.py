"""Channels, tracks, spans and defective files."""

import io
import struct

import av
import numpy as np
import pytest
from support.media import assert_close, encode_channels, encode_tracks, make_waveform, measure_alignment

from asr_atlas.audio.decoding import decode, decode_audio
from asr_atlas.audio.probing import detect_portable_format, measure_intact_duration, probe_audio
from asr_atlas.audio.waveform import AudioError

LEFT, RIGHT = make_waveform(3), make_waveform(3, seed=1)
# Matroska and FLV round timestamps to a millisecond.
MAX_LAG_SAMPLES = 24


def encode_mono(container, codec, sample_rate=16_000, seconds=8, seed=0, **options):
    waveform = make_waveform(seconds, sample_rate, seed)
    return encode_channels([waveform], container, codec, sample_rate, **options)


def encode_mp3(sample_rate=16_000, seconds=4, seed=0, **options):
    return encode_mono("mp3", "libmp3lame", sample_rate, seconds, seed, **options)


def assert_aligned(actual, expected):
    lag, correlation = measure_alignment(actual, expected)
    assert len(actual) == pytest.approx(len(expected), abs=MAX_LAG_SAMPLES)
    assert abs(lag) <= MAX_LAG_SAMPLES
    assert correlation > 0.95


def assert_spans_match_slices(source):
    whole = decode_audio(source).waveform
    for start, end in [(0.4, 1.5), (2.31, 3.5), (3.6, 4.9), (5.123, 6.5), (6.5, None)]:
        expected = whole[round(start * 16_000) : end and round(end * 16_000)]
        assert_aligned(decode_audio(source, start, end).waveform, expected)


def overwrite_bytes(content, size=300):
    offset = len(content) // 3
    return content[:offset] + np.random.default_rng(0).bytes(size) + content[offset + size :]


def set_wav_size(content, size):
    offset = content.index(b"data") + 4
    return content[:offset] + struct.pack("<I", size) + content[offset + 4 :]


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("mov", "alac")])
def test_channel_selects_one_channel(container, codec):
    content = encode_channels([LEFT, RIGHT], container, codec)
    assert_close(decode(content, channel=0), LEFT)
    assert_close(decode(content, 1.5, 2, channel=1), RIGHT[24_000:32_000])


@pytest.mark.parametrize(
    ("channel_count", "channel", "available"),
    [(1, 1, "only channel 0"), (2, 2, "channels 0 to 1"), (2, -1, "channels 0 to 1")],
)
def test_missing_channel_raises(channel_count, channel, available):
    with pytest.raises(AudioError, match=f"channel {channel} was requested, but the file has {available}"):
        decode(encode_channels([LEFT] * channel_count), channel=channel)


@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("mp3", "libmp3lame")])
@pytest.mark.parametrize(
    "inverted",
    [-LEFT, -0.5 * LEFT, 0.3 * RIGHT - LEFT, -np.roll(LEFT, 1), 0.3 - LEFT],
    ids=["exact", "quieter", "noisy", "delayed", "offset"],
)
def test_opposite_polarity_does_not_cancel(container, codec, inverted):
    content, expected = encode_channels([LEFT, inverted], container, codec), (LEFT - inverted) / 2
    for samples in (decode(content), decode(content, 1.5, 2)):
        assert samples.std() == pytest.approx(expected.std(), rel=0.15)
    assert measure_alignment(np.diff(decode(content)), np.diff(expected))[1] > 0.9


@pytest.mark.parametrize("inverted_seconds", [6, 24])
def test_partly_inverted_recording_keeps_both_parts(inverted_seconds):
    left = make_waveform(30)
    right = np.where(np.arange(len(left)) < inverted_seconds * 16_000, -left, left)
    samples = decode(encode_channels([left, right]))
    assert_close(samples[:48_000], left[:48_000])
    assert_close(samples[-48_000:], left[-48_000:])


@pytest.mark.parametrize("right", [LEFT, RIGHT, RIGHT - 0.4 * LEFT, 0 * LEFT])
def test_ordinary_stereo_is_the_mean_of_its_channels(right):
    assert np.array_equal(decode(encode_channels([LEFT, right], codec="pcm_f32le")), (LEFT + right) / 2)


@pytest.mark.parametrize(("container", "codec"), [("matroska", "flac"), ("mov", "alac")])
@pytest.mark.parametrize("default_index", [0, 1])
def test_default_track_is_decoded(container, codec, default_index):
    content = encode_tracks([[LEFT, LEFT], [RIGHT]], container, codec, default_index=default_index)
    assert_close(decode(content), [LEFT, RIGHT][default_index])
    assert probe_audio(content) == (pytest.approx(3, abs=0.01), 16_000, [2, 1][default_index])


def test_track_with_most_channels_is_decoded_without_a_default():
    content = encode_tracks([[LEFT], [RIGHT, RIGHT]], "matroska", "flac")
    assert_close(decode(content), RIGHT)


@pytest.mark.parametrize(
    ("container", "codec", "sample_rate"),
    [
        *[("wav", codec, 16_000) for codec in ("pcm_s24le", "pcm_f32le", "g722", "libmp3lame")],
        *[
            ("wav", codec, 8000)
            for codec in ("pcm_alaw", "g726", "adpcm_ima_wav", "adpcm_ms", "adpcm_yamaha")
        ],
        *[("matroska", codec, 48_000) for codec in ("libopus", "aac", "flac", "pcm_s16le")],
        *[("mpegts", codec, 48_000) for codec in ("mp2", "aac")],
        ("mpeg", "mp2", 44_100),
        ("vob", "ac3", 48_000),
        ("mp3", "libmp3lame", 44_100),
        ("mp3", "libmp3lame", 8000),
        ("adts", "aac", 44_100),
        ("mp4", "aac", 44_100),
        ("ogg", "libopus", 48_000),
        ("ogg", "flac", 16_000),
        ("flac", "flac", 22_050),
        ("asf", "wmav2", 16_000),
        ("avi", "libmp3lame", 44_100),
        ("flv", "aac", 44_100),
        ("aiff", "adpcm_ima_qt", 16_000),
        ("caf", "alac", 16_000),
        ("au", "pcm_mulaw", 8000),
        ("w64", "pcm_s16le", 16_000),
    ],
)
def test_span_equals_slice_of_whole_file(container, codec, sample_rate):
    content = encode_mono(container, codec, sample_rate)
    assert decode_audio(content).warning is None
    assert probe_audio(content).seconds == pytest.approx(8, abs=0.3)
    assert_spans_match_slices(content)


@pytest.mark.parametrize(
    ("container", "codec", "sample_rates", "separator"),
    [
        ("mp3", "libmp3lame", (16_000, 16_000), b""),
        ("mp3", "libmp3lame", (8000, 44_100), b""),
        ("mp3", "libmp3lame", (44_100, 16_000), b"TAG" + b"title".ljust(125)),
        ("mp3", "libmp3lame", (16_000, 16_000), bytes(3000)),
        ("ogg", "libopus", (48_000, 48_000), b""),
        ("adts", "aac", (44_100, 16_000), b""),
        ("mpegts", "mp2", (48_000, 48_000), b""),
    ],
    ids=["mp3", "mp3 rates", "mp3 tag", "mp3 zeros", "opus", "aac rates", "mpegts"],
)
def test_concatenated_files_decode_whole(tmp_path, container, codec, sample_rates, separator):
    parts = [encode_mono(container, codec, rate, 4, seed) for seed, rate in enumerate(sample_rates)]
    path = tmp_path / "joined"
    path.write_bytes(separator.join(parts))
    samples, warning = decode_audio(path)
    assert warning is None
    assert len(samples) == pytest.approx(8 * 16_000, abs=5000)
    assert measure_alignment(samples[:48_000], make_waveform(3))[1] > 0.9
    assert measure_alignment(samples[-48_000:], make_waveform(4, seed=1)[-48_000:])[1] > 0.9
    assert_spans_match_slices(path)


@pytest.mark.parametrize(
    "trailer",
    [bytes(3000), b"TAG" + bytes(125), b"APETAGEX" + struct.pack("<4I", 2000, 32, 0, 0) + bytes(8)],
    ids=["zeros", "id3v1", "ape"],
)
def test_mp3_trailer_is_ignored(trailer):
    samples, warning = decode_audio(encode_mp3() + trailer)
    assert np.array_equal(samples[:64_000], decode(encode_mp3())[:64_000])
    assert len(samples) == pytest.approx(64_000, abs=1152)
    assert warning is None


@pytest.mark.parametrize(
    ("container", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus"), ("mp4", "aac"), ("flac", "flac")]
)
def test_damage_is_reported_and_the_rest_is_decoded(container, codec):
    content = overwrite_bytes(encode_mono(container, codec), 700)
    samples, warning = decode_audio(content)
    assert "damaged" in warning or "missing" in warning
    assert len(samples) == pytest.approx(8 * 16_000, abs=5000)
    assert measure_alignment(samples[-48_000:], make_waveform(8)[-48_000:])[1] > 0.85
    span, span_warning = decode_audio(content, 6, 7)
    assert_aligned(span, samples[96_000:112_000])
    assert span_warning is None
    assert container == "mp4" or measure_intact_duration(content, detect_portable_format(content)) == 0


def test_audio_after_a_timestamp_gap_keeps_its_time():
    buffer = io.BytesIO()
    with (
        av.open(io.BytesIO(encode_mono("matroska", "flac"))) as source,
        av.open(buffer, "w", "matroska") as file,
    ):
        stream = file.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux():
            if packet.size and not 1 < packet.pts * packet.time_base < 2:
                packet.stream = stream
                file.mux(packet)
    samples, warning = decode_audio(buffer.getvalue())
    assert "replaced by silence" in warning
    assert_aligned(samples[48_000:], make_waveform(8)[48_000:])
    assert_spans_match_slices(buffer.getvalue())


@pytest.mark.parametrize(
    ("container", "codec", "sample_rate", "options"),
    [
        ("wav", "pcm_s16le", 16_000, {}),
        ("wav", "pcm_s16le", 44_100, {}),
        ("wav", "pcm_s16le", 16_000, {"rf64": "always"}),
        ("wav", "pcm_f32le", 16_000, {}),
        ("wav", "g722", 16_000, {}),
        *[("mp3", "libmp3lame", sample_rate, {}) for sample_rate in (8000, 16_000, 44_100)],
        ("ogg", "libopus", 48_000, {}),
        ("flac", "flac", 16_000, {}),
        ("webm", "libopus", 48_000, {}),
        ("aiff", "pcm_s16be", 16_000, {}),
    ],
)
def test_truncated_file_is_reported(container, codec, sample_rate, options):
    content = encode_mono(container, codec, sample_rate, **options)
    truncated = content[: len(content) // 2]
    samples, warning = decode_audio(truncated)
    assert "truncated" in warning
    assert len(samples) == pytest.approx(4 * 16_000, abs=17_000)
    assert decode_audio(truncated, 1.5, 2.5).warning is None
    assert decode_audio(content).warning is None
    if file_format := detect_portable_format(content):
        assert measure_intact_duration(content, file_format) == pytest.approx(
            len(decode(content)) / 16_000, abs=0.001
        )
        assert measure_intact_duration(truncated, file_format) == 0


def test_truncated_m4a_is_reported(tmp_path):
    path = tmp_path / "clip.m4a"
    frame = av.AudioFrame.from_ndarray(LEFT[None], format="fltp", layout="mono")
    frame.sample_rate, frame.pts = 16_000, 0
    with av.open(path, "w", options={"movflags": "faststart"}) as file:
        stream = file.add_stream("aac", rate=16_000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert decode_audio(path).warning is None
    assert "truncated: its header states 3.00 s" in decode_audio(path.read_bytes()[:-10_000]).warning


def test_decode_logs_the_warning_with_the_path(tmp_path, caplog):
    path = tmp_path / "clip.wav"
    path.write_bytes(encode_channels([LEFT])[:-32_000])
    assert len(decode(path)) == 32_000
    assert f"{path}: the file is truncated: its header states 3.00 s but it has 2.00 s" in caplog.text


@pytest.mark.parametrize("channel_count", [1, 2])
def test_wav_is_read_past_an_understated_size(channel_count):
    content = set_wav_size(encode_channels([LEFT] * channel_count), 32_000 * channel_count)
    samples, warning = decode_audio(content)
    assert_close(samples, LEFT)
    assert "states 1.00 s but the file has 3.00 s" in warning
    assert_close(decode(content, 2, 2.5), LEFT[32_000:40_000])
    assert measure_intact_duration(content, "wav") == 0


def test_concatenated_wavs_are_reported():
    samples, warning = decode_audio(encode_channels([LEFT]) + encode_channels([RIGHT]))
    assert len(samples) == len(LEFT)
    assert "only the first (3.00 s)" in warning


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF])
def test_streamed_wav_has_no_warning(size, channel_count):
    samples, warning = decode_audio(set_wav_size(encode_channels([LEFT] * channel_count), size))
    assert (len(samples), warning) == (len(LEFT), None)


@pytest.mark.parametrize(
    "trailer",
    [b"LIST" + struct.pack("<I", 40_000) + b"x" * 40_000, b"ID3\x03\0" + b"x" * 40_000, bytes(40_000)],
    ids=["chunk", "tag", "zeros"],
)
def test_wav_metadata_after_the_data_is_not_audio(trailer):
    samples, warning = decode_audio(encode_channels([LEFT]) + trailer)
    assert (len(samples), warning) == (len(LEFT), None)


def test_headerless_variable_bit_rate_mp3_has_no_warning():
    parts = []
    for bit_rate in (8000, 128_000):
        encoder = av.CodecContext.create("libmp3lame", "w")
        encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = (
            16_000,
            "mono",
            "fltp",
            bit_rate,
        )
        frame = av.AudioFrame.from_ndarray(LEFT[None], format="fltp", layout="mono")
        frame.sample_rate = 16_000
        parts += map(bytes, [*encoder.encode(frame), *encoder.encode(None)])
    content = b"".join(parts)
    with av.open(io.BytesIO(content)) as file:
        assert file.duration > 10 * av.time_base
    samples, warning = decode_audio(content)
    assert (len(samples), warning) == (pytest.approx(6 * 16_000, abs=4000), None)


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_float_samples_at_integer_scale_are_scaled(bits):
    content = encode_channels([LEFT * 2 ** (bits - 1)], codec="pcm_f32le")
    samples, warning = decode_audio(content)
    assert_close(samples, LEFT, 1e-6)
    assert f"scaled as {bits}-bit integers" in warning
    assert measure_intact_duration(content, "wav") == 0


def test_float_samples_slightly_above_full_scale_are_kept():
    samples, warning = decode_audio(encode_channels([LEFT * 8], codec="pcm_f32le"))
    assert samples.max() > 2
    assert (samples.tolist(), warning) == ((LEFT * 8).tolist(), None)


def test_float_samples_beyond_every_integer_scale_raise():
    with pytest.raises(AudioError, match="must be between -1 and 1"):
        decode(encode_channels([LEFT * 1e12], codec="pcm_f32le"))
