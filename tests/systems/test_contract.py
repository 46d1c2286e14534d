"""The contract between every adapter and the runner, tested through its real model and processor classes.

A new family is one builder in support/tiny_models.py and one row here.
"""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.recordings import make_waveform

from asr_atlas.audio.waveform import SAMPLE_RATE
from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system

pytestmark = pytest.mark.slow

# The code of each family for Spanish, English, Basque and Taigi. A star marks a fallback.
CODES = {
    "whisper": "es en eu *",
    "ctranslate2": "es en eu *",
    "canary": "es en es* en*",
    "seamless": "spa eng eus cmn_Hant*",
    "nemotron": "es-ES en-US * *",
    "qwen3_asr": "es en * *",
    "voxtral": "es en * *",
    "omniasr": "spa_latn eng_latn eus_latn nan_latn",
    "phi4": "Spanish English * *",
    "mms": "spa eng eus eng*",
}
FAMILIES_WITHOUT_LANGUAGE = [
    "parakeet",
    "voxtral_realtime",
    "omniasr_ctc",
    "wav2vec2",
    "wav2vec2_layer_norm",
    "moonshine",
]
FAMILIES = [*CODES, *FAMILIES_WITHOUT_LANGUAGE]
PROMPT_PATTERN = re.compile(
    r"PROMPT|reply:|Transcribe|language|lang:|<\||__\w{3}__|</?s>|<pad>|<blank>|\[[A-Z_]{4,}\]"
)
WAVEFORMS = [make_waveform(seconds, seed) for seed, seconds in enumerate((1.0, 0.2, 0.63))]


@pytest.fixture(scope="module")
def load(tiny):
    @cache
    def load(family, **options):
        if family.startswith("voxtral"):
            pytest.importorskip("mistral_common")
        if family == "ctranslate2":
            pytest.importorskip("ctranslate2")
        model = f"ctranslate2:{tiny('whisper', positions=448)}" if family == "ctranslate2" else tiny(family)
        return plan_system(model, ModelOptions(device="cpu", batch_size=4, **options)).load()

    return load


def limit_tokens(system, monkeypatch):
    """Shorten the output of a generative model, since random weights never emit the end token."""
    if family := getattr(system.adapter, "family", None):
        monkeypatch.setattr(system.adapter, "family", replace(family, tokens_per_second=0))


def transcribe(system, waveforms, language="es"):
    """Return the texts of `waveforms`, transcribed in batches of the maximum size."""
    code, size = system.resolve_language(language).code, system.capacity.max_batch_size
    return [
        text
        for start in range(0, len(waveforms), size)
        for text in system.transcribe(waveforms[start : start + size], code)
    ]


@pytest.mark.parametrize("family", CODES)
def test_language_maps_to_its_code_or_a_fallback(load, family):
    expected = [LanguageChoice(code.rstrip("*") or None, "*" not in code) for code in CODES[family].split()]
    assert [load(family).resolve_language(tag) for tag in ("es", "en", "eu", "nan-TW")] == expected


@pytest.mark.parametrize("family", FAMILIES_WITHOUT_LANGUAGE)
def test_model_without_language_input_gets_no_code(load, family):
    assert load(family).resolve_language("es") == LanguageChoice(None, None)


@pytest.mark.parametrize("family", CODES)
def test_language_code_changes_the_text(load, family):
    spanish, english, spanish_again = (transcribe(load(family), WAVEFORMS, tag) for tag in ("es", "en", "es"))
    assert spanish != english
    assert spanish == spanish_again


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("language", ["es", "nan"])
def test_batched_text_equals_single_text_and_contains_no_prompt(load, family, language):
    batched_texts = transcribe(load(family), WAVEFORMS, language)
    assert batched_texts == [transcribe(load(family), [waveform], language)[0] for waveform in WAVEFORMS]
    assert len(set(batched_texts)) > 1
    assert not PROMPT_PATTERN.search(" ".join(batched_texts))


@pytest.mark.parametrize("family", FAMILIES)
def test_end_of_long_audio_changes_the_text(load, family, monkeypatch):
    system = load(family)
    limit_tokens(system, monkeypatch)
    assert system.capacity.max_seconds <= 600, "an hour must be split, so that memory stays bounded"
    # Past the 30 s at which Whisper's feature extractor, which several families use, cuts by default.
    seconds = min(38, system.capacity.max_seconds)
    waveform = make_waveform(seconds, 3)
    head, tail = np.split(waveform, [-7 * SAMPLE_RATE])
    with_shuffled_tail = np.concatenate([head, np.random.default_rng(0).permutation(tail)])
    first, second, short = transcribe(system, [waveform, with_shuffled_tail, WAVEFORMS[0]])
    assert first != second
    assert [short] == transcribe(system, WAVEFORMS[:1])


@pytest.mark.parametrize("family", FAMILIES)
def test_waveform_is_not_modified_and_text_is_deterministic(load, family):
    waveforms = [WAVEFORMS[1].copy()]
    assert transcribe(load(family), waveforms) == transcribe(load(family), waveforms)
    assert np.array_equal(waveforms[0], WAVEFORMS[1])


@pytest.mark.parametrize("family", FAMILIES)
def test_silence_and_very_short_waveforms_give_text(load, family):
    waveforms = [np.zeros(SAMPLE_RATE // 2, np.float32), make_waveform(0.1, 0), make_waveform(0.1, 0)[:1]]
    assert [type(text) for text in transcribe(load(family), waveforms)] == [str] * 3


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "ctranslate2"])
def test_optimized_route_gives_the_stock_text(load, family):
    assert transcribe(load(family), WAVEFORMS[:1]) == transcribe(load(family, route="stock"), WAVEFORMS[:1])


@pytest.mark.parametrize("family", ["whisper", "ctranslate2", "canary", "seamless", "qwen3_asr", "omniasr"])
def test_beam_count_changes_the_text(load, family, monkeypatch):
    system = load(family, beams=3)
    limit_tokens(system, monkeypatch)
    limit_tokens(load(family), monkeypatch)
    batched_texts = transcribe(system, WAVEFORMS[:2])
    assert batched_texts != transcribe(load(family), WAVEFORMS[:2])
    assert batched_texts[1:] == transcribe(system, WAVEFORMS[1:2])


def test_streaming_latency_changes_the_text_of_nemotron(load, tiny):
    default_texts = transcribe(load("nemotron"), WAVEFORMS)
    assert transcribe(load("nemotron", streaming_latency=160), WAVEFORMS) != default_texts
    default, low_latency = (
        plan_system(tiny("nemotron"), ModelOptions(streaming_latency=latency)) for latency in (1120, 160)
    )
    assert (default.variant, low_latency.variant) == ((), ("160 ms",))
    assert (default.settings["streaming_latency"], low_latency.settings["streaming_latency"]) == (1120, 160)


def test_mms_writes_in_the_alphabet_of_each_language(load):
    for language, alphabet in (("eu", "rstuvwxyz "), ("es", "klmnñopq "), ("en", "abcdefghij ")):
        assert set() < set(transcribe(load("mms"), WAVEFORMS[:1], language)[0]) <= set(alphabet)


def test_phi4_runs_with_its_speech_lora(load):
    model = load("phi4").adapter.model
    adapted = transcribe(load("phi4"), WAVEFORMS[:1])
    model.disable_adapters()
    unadapted = transcribe(load("phi4"), WAVEFORMS[:1])
    model.enable_adapters()
    assert adapted != unadapted


@pytest.mark.parametrize(("family", "code"), [("whisper", None), ("qwen3_asr", None), ("canary", "es")])
def test_detection_forces_no_code_unless_one_is_required(load, family, code):
    assert load(family, detect_language=True).resolve_language("es") == LanguageChoice(code, True)
