"""Each family trains, and its result loads where users will load it."""

import json
import re

import numpy as np
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file
from support.tiny_models import LAYERS, WAVEFORM, build_tiny_model
from support.tone_speech import make_tone_corpus, synthesize_tones

from asr_atlas import InputError
from asr_atlas.api.finetuning import finetune
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.training.config import TrainingOptions
from asr_atlas.training.plan import plan_training
from asr_atlas.training.recipes.base import IGNORED_LABEL, Example

pytestmark = pytest.mark.slow

QUICK = {"steps": 2, "batch_size": 2, "validate_every": 2, "learning_rate": 1e-2, "cpu": True}


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def find_changed_weights(before, after):
    old, new = load_weights(before), load_weights(after)
    return {name for name in new if name not in old or not torch.equal(old[name], new[name])}


def transcribe_with_pipeline(directory, waveform, **arguments):
    recognizer = tf.pipeline("automatic-speech-recognition", model=str(directory), device="cpu")
    return recognizer(waveform, **arguments)["text"].strip()


def transcribe_with_adapter(directory, waveform, language="es"):
    system = plan_system(directory, ModelOptions(device="cpu")).load()
    return system.transcribe([waveform], system.resolve_language(language).code)[0].strip()


def load_recipe(model, texts=(), languages=("es",), **settings):
    recipe = plan_training(TrainingOptions(model=str(model), **settings)).recipe
    return recipe, recipe.load_model(Placement("cpu", "float32"), texts, languages)


def test_pretrained_encoder_gets_a_vocabulary_and_overfits_a_few_clips(tmp_path):
    torch.manual_seed(0)
    no_dropout = {f"{name}_dropout": 0.0 for name in ("hidden", "attention", "activation", "final")}
    sizes = WAVEFORM | {"conv_dim": [16] * 7, "hidden_size": 32, "initializer_range": 0.05}
    config = tf.Wav2Vec2Config(
        **sizes, **no_dropout, feat_extract_norm="layer", mask_time_prob=0.0, layerdrop=0.0
    )
    tf.Wav2Vec2ForPreTraining(config).save_pretrained(tmp_path / "xls-r")
    tf.Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(tmp_path / "xls-r")
    data, out = make_tone_corpus(tmp_path, train=4), tmp_path / "out"

    options = QUICK | {"steps": 150, "validate_every": 150, "batch_size": 4, "learning_rate": 5e-3}
    record = finetune(tmp_path / "xls-r", data, out=out, **options).record

    assert record.before is None
    assert set(json.loads((out / "vocab.json").read_text())) == {*"abñz|", "<pad>", "<s>", "</s>", "<unk>"}
    for clip in select([data], DataOptions(split=["train"]))[0].clips:
        assert transcribe_with_adapter(out, clip.load_waveform()) == clip.text
    assert transcribe_with_pipeline(out, clip.load_waveform()) == clip.text


def test_new_letters_leave_a_ctc_models_text_unchanged(ctc, tmp_path):
    recipe, model = load_recipe(ctc, ["ñz"])
    model.save_pretrained(tmp_path)
    recipe.save_components(tmp_path)
    assert {"ñ", "z", "j"} <= json.loads((tmp_path / "vocab.json").read_text()).keys()
    assert (
        transcribe_with_adapter(tmp_path, synthesize_tones("ab zab"))
        == transcribe_with_adapter(ctc, synthesize_tones("ab zab"))
        != ""
    )


def test_uppercase_vocabulary_initializes_the_lowercase_tokens(tmp_path):
    capitals = {token: row for row, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", "B", "A"])}
    base = build_tiny_model("wav2vec2", tmp_path, vocabulary=capitals)
    recipe, model = load_recipe(base, ["a"])
    assert torch.equal(
        model.lm_head.weight[recipe.tokenize("ab", "es")], load_weights(base)["lm_head.weight"][[6, 5]]
    )


def test_w2v_bert_with_a_frozen_encoder_trains_its_output_layer_alone(tones, tmp_path):
    base, out = tmp_path / "w2v-bert", tmp_path / "out"
    tf.Wav2Vec2BertModel(tf.Wav2Vec2BertConfig(**LAYERS)).save_pretrained(base)
    tf.SeamlessM4TFeatureExtractor().save_pretrained(base)
    finetune(base, tones, out=out, freeze_encoder=True, **QUICK)
    trained = {name.removeprefix("wav2vec2_bert."): value for name, value in load_weights(out).items()}
    assert all(torch.equal(value, trained[name]) for name, value in load_weights(base).items())
    assert trained["lm_head.bias"].abs().sum() > 0
    prediction = re.sub("</?s>|<unk>", "", transcribe_with_pipeline(out, synthesize_tones("ab")))
    assert prediction.split() == transcribe_with_adapter(out, synthesize_tones("ab")).split() != []


def test_whisper_labels_have_the_decoding_prompt_and_the_end_token(whisper):
    recipe, model = load_recipe(whisper, languages=["eu", "nan-TW"])
    tokenizer = tf.AutoTokenizer.from_pretrained(whisper)
    short, long = recipe.tokenize("a", "eu"), recipe.tokenize("a<|en|>", "nan-TW")
    assert tokenizer.convert_ids_to_tokens(short) == [
        "<|eu|>",
        "<|transcribe|>",
        "<|notimestamps|>",
        "a",
        "<|endoftext|>",
    ]
    assert tokenizer.convert_ids_to_tokens(long)[0] == "<|zh|>"
    assert tokenizer.convert_tokens_to_ids("<|en|>") not in long
    labels = recipe.collate([Example(synthesize_tones("a"), tokens, "eu") for tokens in (short, long)])[
        "labels"
    ]
    assert labels[0].tolist() == short + [IGNORED_LABEL] * (len(long) - len(short))
    assert model.generation_config.language is None


def test_whisper_with_a_frozen_encoder_loads_in_the_pipeline_with_its_language(whisper, tones, tmp_path):
    finetune(whisper, tones, out=tmp_path, freeze_encoder=True, **QUICK)
    assert {name.split(".")[1] for name in find_changed_weights(whisper, tmp_path)} == {"decoder"}
    assert json.loads((tmp_path / "generation_config.json").read_text())["language"] == "es"
    assert json.loads((tmp_path / "config.json").read_text())["use_cache"]
    greedy = {"generate_kwargs": {"num_beams": 1, "max_new_tokens": 20}}
    assert (
        transcribe_with_pipeline(tmp_path, synthesize_tones("ab"), **greedy)
        == transcribe_with_adapter(tmp_path, synthesize_tones("ab"))
        != ""
    )


def test_whisper_lora_is_merged_and_its_adapter_can_be_trained_further(whisper, tones, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    finetune(whisper, tones, out=first, lora=2, activation_checkpointing=True, **QUICK)
    names = find_changed_weights(whisper, first)
    assert {name.split(".")[1] for name in names} == {"encoder", "decoder"}
    assert all(name.endswith(("_proj.weight", "fc1.weight", "fc2.weight")) for name in names)
    assert transcribe_with_adapter(first / "adapter", synthesize_tones("ab")) == transcribe_with_adapter(
        first, synthesize_tones("ab")
    )
    # They have learnt no timestamps, so long clips must be cut at pauses.
    systems = [plan_system(model, ModelOptions()).load() for model in (whisper, first, first / "adapter")]
    assert [system.capacity.max_seconds for system in systems] == [600, 30, 30]

    with pytest.raises(InputError, match="Set `lora=2`"):
        finetune(first / "adapter", tones, out=second, lora=4, **QUICK)
    finetune(first / "adapter", tones, out=second, lora=2, **QUICK | {"learning_rate": 1e-9})
    torch.testing.assert_close(load_weights(second), load_weights(first))


def test_phi4_trains_the_same_model_and_prompt_that_eval_runs(tones, tmp_path):
    base, out, waveform = (
        build_tiny_model("phi4", tmp_path / "phi4"),
        tmp_path / "out",
        synthesize_tones("ab"),
    )
    with pytest.raises(InputError, match="lora=16"):
        finetune(base, tones, out=out, **QUICK)
    finetune(base, tones, out=out, lora=2, validation_clips=1, **QUICK)

    recipe, model = load_recipe(out, lora=2)
    batch = recipe.collate([Example(waveform, recipe.tokenize("ab", "es"), "es")])
    prompt = int((batch["labels"] == IGNORED_LABEL).sum())

    def compute_eval_logits(directory):
        system = plan_system(directory, ModelOptions(device="cpu", route="stock")).load()
        inputs = system.adapter._build_inputs([waveform], system.resolve_language("es").code)
        assert inputs["input_ids"].tolist() == batch["input_ids"][:, :prompt].tolist()
        return system.adapter.model(**inputs).logits

    with torch.no_grad():
        trained = model.eval()(**batch).logits[:, :prompt]
        torch.testing.assert_close(compute_eval_logits(out), trained, atol=1e-3, rtol=1e-3)
        assert not np.allclose(compute_eval_logits(base), trained, atol=1e-2)


@pytest.mark.parametrize(("family", "message"), [("mms", "type MMS"), ("moonshine", "type moonshine")])
def test_other_families_are_rejected_by_name(family, message, tones, tmp_path):
    with pytest.raises(InputError, match=message):
        finetune(build_tiny_model(family, tmp_path / "model"), tones, out=tmp_path / "out", **QUICK)
