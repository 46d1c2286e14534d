"""The optimized routes against `generate`, with random weights, on every device that is present."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers
from random_models import (
    build_random_parakeet,
    build_random_whisper,
    generate_stock_tokens,
    make_random_waveforms,
    remove_control_tokens,
)

from asr_atlas.inference.features import compute_parakeet_features, compute_whisper_features
from asr_atlas.inference.parakeet import OptimizedParakeet
from asr_atlas.inference.wav2vec2 import optimize_wav2vec2
from asr_atlas.inference.whisper import (
    DecoderState,
    GraphDecoderState,
    OptimizedWhisper,
    build_prompt,
    decode_greedy,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Using the model-agnostic default")]


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.inference_mode():
        yield torch.device(request.param)


def test_features_equal_those_of_the_stock_extractors(device):
    waveforms = [
        *make_random_waveforms(3),
        make_random_waveforms(1, 200)[0][:480_000],
        np.zeros(800, np.float32),
    ]
    extractor = build_random_whisper(64, 1)[1]
    for batch in (waveforms, waveforms[:1], waveforms[-1:], [waveforms[3][:479_900]]):
        expected = extractor(batch, sampling_rate=16_000, return_tensors="pt").input_features
        actual = compute_whisper_features(extractor, batch, device).cpu()
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)

    extractor = build_random_parakeet(64, 1)[1]
    expected = extractor(waveforms[:4], sampling_rate=16_000, return_tensors="pt")
    features, mask = compute_parakeet_features(extractor, waveforms[:4], device)
    assert torch.equal(mask.cpu(), expected.attention_mask)
    torch.testing.assert_close(features.cpu(), expected.input_features, atol=2e-3, rtol=0)


@pytest.mark.parametrize("state_class", [DecoderState, GraphDecoderState])
def test_whisper_gives_the_stock_tokens_as_rows_finish_and_caches_are_reused(device, state_class):
    model, extractor = build_random_whisper(128, 2)
    waveforms = make_random_waveforms(7)
    expected = [generate_stock_tokens(model.to(device), extractor, [waveform])[0] for waveform in waveforms]
    assert len(set(map(len, expected))) > 2

    optimized = OptimizedWhisper(deepcopy(model), extractor)
    optimized.state_class = state_class
    for rows in (slice(0, 2), slice(0, 7), slice(4, 7)):
        assert remove_control_tokens(model, optimized.generate(waveforms[rows], "es")) == expected[rows]


@pytest.mark.parametrize("state_class", [DecoderState, GraphDecoderState])
@pytest.mark.parametrize("loops", [False, True])
def test_whisper_without_an_end_token_stops_at_the_stock_limit(device, state_class, loops):
    model, extractor = build_random_whisper(64, 1)
    model.generation_config.max_length = 90
    model.generation_config.suppress_tokens += [model.generation_config.eos_token_id]
    if loops:
        # With a vocabulary of four tokens, spans repeat, and the drafts that continue them are often wrong.
        model.generation_config.suppress_tokens = list(range(4, model.config.vocab_size))
        model.model.decoder.embed_positions.weight[:, 0] *= 0.2
    waveforms = make_random_waveforms(2)
    expected = generate_stock_tokens(model.to(device), extractor, waveforms)
    assert [len(tokens) for tokens in expected] == [90, 90]

    optimized = OptimizedWhisper(deepcopy(model), extractor)
    optimized.state_class = state_class
    assert remove_control_tokens(model, optimized.generate(waveforms, "es")) == expected


@pytest.mark.parametrize("stop_length", [1, 30, 70])
def test_should_stop_ends_one_row_even_within_an_accepted_draft(device, stop_length):
    model, _ = build_random_whisper(64, 1)
    model.generation_config.suppress_tokens = list(range(1, model.config.vocab_size))
    state = DecoderState(model.to(device), torch.zeros(2, 10, 64, device=device))
    prompts = [build_prompt(model.generation_config, "es")] * 2

    def should_stop(row, tokens):
        return row == 0 and len(tokens) == stop_length

    sequences = decode_greedy(model, state, prompts, max_new_tokens=90, should_stop=should_stop)
    assert sequences == [[0] * stop_length, [0] * 90]


def test_unsupported_generation_settings_are_left_to_generate(device):
    model, extractor = build_random_whisper(64, 1)
    model.generation_config.repetition_penalty = 1.2
    optimized = OptimizedWhisper(model.to(device), extractor)
    assert optimized.generate(make_random_waveforms(2), "es") == [None, None]


@pytest.mark.parametrize(("norm", "bias"), [("group", False), ("group", True), ("layer", True)])
def test_wav2vec2_gives_the_stock_logits_across_block_boundaries(device, norm, bias):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.Wav2Vec2Config(
        **sizes,
        conv_dim=[16] * 7,
        feat_extract_norm=norm,
        conv_bias=bias,
        do_stable_layer_norm=norm == "layer",
    )
    model = transformers.Wav2Vec2ForCTC(config).to(device).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    optimized = deepcopy(model)
    optimize_wav2vec2(optimized)
    for length in (400, 16_079, 16_080, 16_399, 16_400, 40_000):
        # Noise around an offset, and silence.
        waveforms = torch.stack([torch.randn(length) + 1, torch.zeros(length)]).to(device)
        torch.testing.assert_close(optimized(waveforms).logits, model(waveforms).logits, atol=2e-4, rtol=0)


def test_parakeet_gives_the_stock_tokens_in_any_batch(device):
    model, extractor = build_random_parakeet(64, 2)
    waveforms = [*make_random_waveforms(5), make_random_waveforms(1, 25)[0]]
    expected = [generate_stock_tokens(model.to(device), extractor, [waveform])[0] for waveform in waveforms]
    assert len({token for tokens in expected for token in tokens}) > 10

    optimized = OptimizedParakeet(deepcopy(model), extractor)
    for rows in (slice(0, 1), slice(0, 5), slice(3, 6)):
        assert remove_control_tokens(model, optimized.generate(waveforms[rows])) == expected[rows]
