"""Transformers pipelines and models in memory: their text, their identity, and that they stay unmodified."""

import json
from functools import partial

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from support.recordings import make_waveform
from support.runs import make_corpus

from asr_atlas import evaluate_model
from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.catalogue import find_family
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import is_model_pair, plan_system
from asr_atlas.utils.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Using the model-agnostic default")]

WAVEFORM = make_waveform(1, 0)
OPTIONS = ModelOptions(device="cpu")


@pytest.fixture
def load_pair(tiny):
    def load_pair(family):
        directory = tiny(family)
        config = transformers.AutoConfig.from_pretrained(directory)
        model_class = getattr(transformers, find_family(config.to_dict()).model_classes[config.model_type])
        return model_class.from_pretrained(directory), transformers.AutoProcessor.from_pretrained(directory)

    return load_pair


def load_pipeline(directory, **arguments):
    return transformers.pipeline("automatic-speech-recognition", str(directory), device="cpu", **arguments)


def transcribe(model, options=OPTIONS):
    system = plan_system(model, options).load()
    return system.transcribe([WAVEFORM], system.resolve_language("es").code)[0]


def get_revision(model):
    return plan_system(model, OPTIONS).revision


def capture_state(model, processor):
    """Return everything that an adapter could modify."""
    tensors = model.state_dict(keep_vars=True)
    return {
        "weights": {name: tensor.tolist() for name, tensor in tensors.items()},
        "layout": [(tensor.dtype, tensor.stride(), tensor.requires_grad) for tensor in tensors.values()],
        "modules": [(id(module), module.training, sorted(vars(module))) for module in model.modules()],
        "config": model.config.to_dict(),
        "generation": model.generation_config.to_dict() if model.can_generate() else None,
        "padding_side": processor.tokenizer.padding_side,
    }


@pytest.mark.parametrize(
    "family",
    "whisper wav2vec2 parakeet nemotron canary seamless qwen3_asr omniasr omniasr_ctc voxtral".split(),
)
def test_model_gives_the_text_of_its_checkpoint_and_is_not_modified(tiny, load_pair, family):
    if family == "voxtral":
        pytest.importorskip("mistral_common")
    model, processor = load_pair(family)
    before, revision = capture_state(model.train(), processor), get_revision((model, processor))
    assert transcribe((model, processor)) == transcribe(tiny(family))
    assert capture_state(model, processor) == before
    assert get_revision((model, processor)) == revision


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "parakeet", "moonshine"])
def test_pipeline_gives_the_text_of_its_checkpoint_and_still_works(tiny, family):
    pipeline = load_pipeline(tiny(family))
    before = capture_state(pipeline.model, pipeline)
    assert transcribe(pipeline) == transcribe(tiny(family))
    assert capture_state(pipeline.model, pipeline) == before
    assert isinstance(pipeline(WAVEFORM)["text"], str)


def test_weights_are_shared_unless_another_dtype_is_requested(load_pair):
    model, processor = load_pair("whisper")
    before, weight = capture_state(model, processor), model.model.encoder.conv1.weight
    copy = plan_system((model, processor), OPTIONS).load().adapter.model
    assert copy.model.encoder.conv1.weight.data_ptr() == weight.data_ptr()
    converted = plan_system((model, processor), ModelOptions(dtype="bfloat16")).load().adapter.model
    assert converted.dtype == torch.bfloat16
    assert capture_state(model, processor) == before


def test_revision_follows_the_weights_and_settings(load_pair):
    model, processor = pair = load_pair("whisper")
    revisions = [get_revision(pair)]
    assert get_revision(load_pair("whisper")) == revisions[0]
    assert get_revision((model.train(), processor)) == revisions[0]
    model.model.decoder.layers[0].fc1.weight.data[3, 3] += 1e-3
    revisions.append(get_revision(pair))
    model.generation_config.repetition_penalty = 1.5
    revisions.append(get_revision(pair))
    processor.feature_extractor.dither = 0.1
    revisions.append(get_revision(pair))
    processor.tokenizer.add_tokens(["<new>"])
    revisions.append(get_revision(pair))
    assert len(set(revisions)) == 5


def test_lora_takes_effect_and_stays_unmerged(tiny, load_pair):
    model, processor = load_pair("whisper")
    torch.manual_seed(0)
    lora = LoraConfig(r=4, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(model, lora)
    before = capture_state(model, processor)
    text = transcribe((model, processor))
    assert capture_state(model, processor) == before
    with model.disable_adapter():
        assert transcribe((model, processor)) == transcribe(tiny("whisper")) != text
    assert transcribe((model.merge_and_unload(), processor)) == text


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, partial(torch.compile, backend="eager")])
def test_wrapped_model_is_unwrapped(load_pair, wrap):
    model, processor = pair = load_pair("wav2vec2")
    assert get_revision((wrap(model), processor)) == get_revision(pair)


def test_training_continues_after_an_evaluation(load_pair):
    model, processor = pair = load_pair("wav2vec2")
    optimizer, revisions = torch.optim.SGD(model.train().parameters(), lr=0.01), set()
    inputs = processor(WAVEFORM, sampling_rate=16_000, return_tensors="pt")
    for _ in range(2):
        model(**inputs, labels=torch.tensor([[5, 6]])).loss.backward()
        gradient = model.lm_head.weight.grad.clone()
        transcribe(pair)
        assert torch.equal(model.lm_head.weight.grad, gradient)
        optimizer.step()
        revisions.add(get_revision(pair))
    assert len(revisions) == 2


def test_hook_takes_effect_and_prevents_reuse(tiny, load_pair):
    model, _ = pair = load_pair("whisper")
    model.model.decoder.layers[0].fc2.register_forward_hook(lambda module, inputs, output: -output)
    assert transcribe(pair) != transcribe(tiny("whisper"))
    assert get_revision(pair) != get_revision(pair)


def test_mms_keeps_its_active_language(load_pair):
    model, processor = pair = load_pair("mms")
    before = capture_state(model, processor)
    assert plan_system(pair, OPTIONS).load().resolve_language("es") == LanguageChoice("eng", supported=False)
    assert set() < set(transcribe(pair)) <= set("abcdefghij ")
    assert capture_state(model, processor) == before


def test_name_is_that_of_the_checkpoint_with_a_variant_unless_one_is_given(tiny, load_pair):
    model, processor = load_pair("wav2vec2")
    unnamed = plan_system(model, OPTIONS, processor=processor)
    assert unnamed.model == plan_system(tiny("wav2vec2"), OPTIONS).model
    assert unnamed.variant == ("in memory",)
    assert unnamed.metadata["parameters"] == model.num_parameters()
    assert not unnamed.can_loop
    named = plan_system((model, processor), OPTIONS, name="step 500")
    assert (named.model, named.variant) == ("step 500", ())
    model.name_or_path = ""
    assert plan_system((model, processor), OPTIONS).model == "Wav2Vec2ForCTC"


def test_ignored_pipeline_arguments_are_reported(tiny, caplog):
    plan_system(load_pipeline(tiny("whisper")), OPTIONS)
    assert "will not be used" not in caplog.text
    plan_system(load_pipeline(tiny("whisper"), generate_kwargs={"task": "translate"}), OPTIONS)
    assert "pipeline's task will not be used" in caplog.text


def test_incomplete_model_raises_input_error(load_pair):
    model, processor = load_pair("whisper")
    with pytest.raises(InputError, match=r"needs a processor.*\(model, processor\)"):
        plan_system(model, OPTIONS)
    with pytest.raises(InputError, match="needs a processor"):
        plan_system(model, OPTIONS, processor=processor.tokenizer)
    with pytest.raises(InputError, match="WhisperModel is not a transformers model with a generation"):
        plan_system((model.model, processor), OPTIONS)
    with pytest.raises(InputError, match="non-empty string"):
        plan_system((model, processor), OPTIONS, name=" ")


def test_pair_is_distinguished_from_two_systems(tiny, load_pair):
    (model, processor), pipeline = load_pair("whisper"), load_pipeline(tiny("whisper"))
    assert is_model_pair((model, processor))
    assert not any(map(is_model_pair, [(pipeline, pipeline), (model, pipeline), ("a", "b"), model]))


def test_results_are_reused_until_the_model_is_trained_further(tiny, tmp_path, caplog):
    pipeline, manifest = load_pipeline(tiny("whisper")), make_corpus(tmp_path / "data", 2, ["es"])

    def evaluate():
        caplog.clear()
        evaluate_model(pipeline, manifest, out=tmp_path / "out")
        (path,) = tmp_path.glob("out/*/transcripts.jsonl")
        return [json.loads(line)["prediction"] for line in path.read_text().splitlines()]

    predictions = evaluate()
    assert evaluate() == predictions
    assert "reusing the stored transcripts" in caplog.text
    pipeline.model.model.decoder.layer_norm.weight.data *= -1
    assert evaluate() != predictions
    assert "reusing the stored transcripts" not in caplog.text
