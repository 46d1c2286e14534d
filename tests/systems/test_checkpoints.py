"""Checkpoints with no catalogue entry: model cards, PEFT adapters, and damaged or changed files."""

import json
import logging
import os
import shutil

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support.recordings import make_waveform

from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow


def build_plan(model, **options):
    return plan_system(model, ModelOptions(device="cpu", **options))


def transcribe(model, **options):
    system = build_plan(model, **options).load()
    return system.transcribe([make_waveform(1, 0)], system.resolve_language("es").code)[0]


@pytest.fixture
def copy_checkpoint(tiny, tmp_path):
    return lambda family: shutil.copytree(tiny(family), tmp_path / family)


def save_lora(model, directory, **settings):
    torch.manual_seed(0)
    lora = LoraConfig(
        r=4, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **settings
    )
    model = get_peft_model(model, lora)
    model.save_pretrained(directory / "adapter", save_embedding_layers=False)
    model.merge_and_unload().save_pretrained(directory / "merged")
    return directory / "adapter", directory / "merged"


@pytest.mark.parametrize(("prefix", "changes"), [("", {}), ("ctranslate2:", {"positions": 448})])
def test_peft_adapter_gives_the_text_of_its_merged_model(tiny, tmp_path, prefix, changes):
    if prefix:
        pytest.importorskip("ctranslate2")
    base = tiny("whisper", **changes)
    adapter, merged = save_lora(transformers.WhisperForConditionalGeneration.from_pretrained(base), tmp_path)
    transformers.WhisperProcessor.from_pretrained(base).save_pretrained(merged)
    expected = transcribe(f"{prefix}{merged}")
    assert transcribe(f"{prefix}{adapter}") == expected
    assert transcribe(f"{prefix}{base}") != expected
    assert build_plan(adapter).revision.endswith(f"+{build_plan(base).revision}")


def test_peft_adapter_can_have_a_new_alphabet(tiny, tmp_path):
    letters = {token: index for index, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *"ăâîșț"])}
    (tmp_path / "vocab.json").write_text(json.dumps(letters))
    model = transformers.Wav2Vec2ForCTC.from_pretrained(
        tiny("wav2vec2"), vocab_size=10, ignore_mismatched_sizes=True
    )
    adapter, merged = save_lora(model, tmp_path, modules_to_save=["lm_head"])
    for directory in (adapter, merged):
        for part in (transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")), model.config):
            part.save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(merged)
    assert transcribe(adapter) == transcribe(merged)
    assert set() < set(transcribe(adapter)) <= set("ăâîșț ")


def test_adapter_with_mismatched_keys_raises(tiny, tmp_path):
    adapter, _ = save_lora(transformers.Wav2Vec2ForCTC.from_pretrained(tiny("wav2vec2")), tmp_path)
    weights = adapter / "adapter_model.safetensors"
    save_file({f"other.{name}": value.clone() for name, value in load_file(weights).items()}, weights)
    with pytest.raises(InputError, match="missing adapter keys"):
        build_plan(adapter).load()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_metadata_comes_from_the_model_card(copy_checkpoint, newline):
    directory = copy_checkpoint("wav2vec2")
    card = "license: mit\nlanguage: [no, eus]\ndatasets: slr76\nbase_model: facebook/mms-1b-all"
    revision = build_plan(directory).revision
    (directory / "README.md").write_text(f"---\n{card}\n---\n# Hi", encoding="utf-8-sig", newline=newline)
    plan = build_plan(directory)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(directory)
    assert plan.metadata["parameters"] == sum(weight.numel() for weight in model.parameters())
    assert (plan.metadata["family"], plan.metadata["languages"]) == ("wav2vec2", ["eu", "no"])
    # The base model's terms and training data carry over.
    assert (plan.metadata["license"], plan.metadata["commercial_use"]) == ("mit", False)
    assert plan.metadata["training_corpora"][:2] == ["slr76", "common-voice"]
    assert plan.revision == revision
    system = plan.load()
    assert [system.resolve_language(tag).supported for tag in ("eu", "nb", "es")] == [True, True, False]


@pytest.mark.parametrize(
    "card", ["", "# No metadata", "---\n[\n---\n", "---\n- a\n---\n", "---\nlanguage: {a: b}\n---"]
)
def test_empty_or_invalid_card_leaves_metadata_unknown(copy_checkpoint, card):
    directory = copy_checkpoint("wav2vec2")
    (directory / "README.md").write_text(card)
    metadata = build_plan(directory).metadata
    assert (metadata["license"], metadata["commercial_use"], metadata["languages"]) == (None, None, None)


def test_whisper_fine_tune_can_declare_a_language_without_a_token(copy_checkpoint):
    directory = copy_checkpoint("whisper")
    (directory / "README.md").write_text("---\nlanguage: [nan, multilingual]\noutput_language: zh-TW\n---\n")
    system = build_plan(directory).load()
    assert system.resolve_language("nan-TW") == LanguageChoice(None, supported=True)
    assert system.resolve_language("es") == LanguageChoice("es", supported=True)
    assert build_plan(directory).metadata["output_language"] == "zh-TW"
    assert build_plan(directory, output_language="nan_TW").metadata["output_language"] == "nan-TW"


def test_loading_shows_no_progress_bar(tiny, capsys):
    directory = tiny("wav2vec2")
    capsys.readouterr()
    build_plan(directory).load()
    assert "Loading weights" not in capsys.readouterr().err


def test_missing_masking_vector_logs_no_report(copy_checkpoint, caplog, monkeypatch):
    weights = copy_checkpoint("wav2vec2") / "model.safetensors"
    tensors = {name: value.clone() for name, value in load_file(weights).items()}
    del tensors["wav2vec2.masked_spec_embed"]
    save_file(tensors, weights)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    build_plan(weights.parent).load()
    assert "MISSING" not in caplog.text
    transformers.Wav2Vec2ForCTC.from_pretrained(weights.parent)
    assert "MISSING" in caplog.text


@pytest.mark.parametrize("route", ["tuned", "stock"])
def test_saved_language_applies_only_to_unsupported_languages(copy_checkpoint, route):
    def transcribe_as(system, language):
        return system.transcribe([make_waveform(1, 0)], system.resolve_language(language).code)

    directory = copy_checkpoint("whisper")
    original = build_plan(directory, route=route).load()
    config = transformers.GenerationConfig.from_pretrained(directory, language="en", task="transcribe")
    config.save_pretrained(directory)
    english = build_plan(directory, route=route).load()
    assert transcribe_as(original, "es") != transcribe_as(original, "en")
    assert transcribe_as(english, "es") == transcribe_as(original, "es")
    assert transcribe_as(english, "nan") == transcribe_as(original, "en")


def test_timestamp_setting_of_whisper_is_recorded(tiny):
    assert build_plan(tiny("whisper")).settings["timestamps"] == "only for clips over 30 s"
    assert build_plan(f"ctranslate2:{tiny('whisper')}").settings["timestamps"] == "never"


@pytest.mark.parametrize("route", ["stock", "tuned"])
def test_whisper_that_ends_segments_at_zero_does_not_hang(copy_checkpoint, route):
    settings = copy_checkpoint("whisper") / "generation_config.json"
    config = json.loads(settings.read_text())
    zero_timestamp_id, token_count = config["no_timestamps_token_id"] + 1, max(config["suppress_tokens"]) + 1
    config["suppress_tokens"] = [token for token in range(token_count) if token != zero_timestamp_id]
    settings.write_text(json.dumps(config))
    system = build_plan(settings.parent, route=route).load()
    assert system.transcribe([make_waveform(1, 0), make_waveform(2, 1)], "es") == ["", ""]


def test_missing_weights_raise(copy_checkpoint):
    weights = copy_checkpoint("wav2vec2") / "model.safetensors"
    before = build_plan(weights.parent).revision
    tensors = {name: value.clone() for name, value in load_file(weights).items() if "lm_head" not in name}
    save_file(tensors, weights)
    assert build_plan(weights.parent).revision != before
    with pytest.raises(InputError, match="lack 2 tensors, such as lm_head"):
        build_plan(weights.parent).load()


def modify_weights(weights):
    """Change one tensor, keeping the file's size and modification time."""
    status, tensors = weights.stat(), {name: value.clone() for name, value in load_file(weights).items()}
    next(iter(tensors.values())).add_(1e-3)
    save_file(tensors, weights, {"format": "pt"})
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("changed", ["adapter/adapter_model.safetensors", "wav2vec2/model.safetensors"])
def test_weights_changed_between_planning_and_loading_raise(copy_checkpoint, tmp_path, changed):
    adapter, _ = save_lora(transformers.Wav2Vec2ForCTC.from_pretrained(copy_checkpoint("wav2vec2")), tmp_path)
    before = build_plan(adapter)
    (adapter / "optimizer.pt").write_text("ignored")
    assert build_plan(adapter).revision == before.revision
    modify_weights(tmp_path / changed)
    assert build_plan(adapter).revision != before.revision
    with pytest.raises(InputError, match="written to after the evaluation began"):
        before.load()


def test_truncated_weights_raise_with_the_model_name(copy_checkpoint):
    weights = copy_checkpoint("wav2vec2") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(InputError, match=r"Cannot load .*wav2vec2"):
        build_plan(weights.parent).load()


def test_remote_code_does_not_run_by_default(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="trust_remote_code=True"):
        build_plan(tmp_path).load()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("wav2vec2", {"beams": 5}, "no beam search. Omit `beams`"),
        ("whisper", {"dtype": "int8"}, "int8'` is for CTranslate2"),
        ("nemotron", {"streaming_latency": 100}, "multiple of 80"),
        ("whisper", {"output_language": "Mandarin!"}, "output_language"),
    ],
)
def test_option_without_effect_raises(tiny, model, options, message):
    with pytest.raises(InputError, match=message):
        build_plan(tiny(model), **options)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("./absent", "not a directory"),
        ("deepgram:nova", "unknown prefix"),
        ("azure", "after a colon"),
        (".", "no config"),
    ],
)
def test_invalid_model_name_raises(model, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        build_plan(model)


def test_ctranslate2_converts_once_and_int8_is_a_variant(tiny, conversion_cache):
    pytest.importorskip("ctranslate2")
    model = f"ctranslate2:{tiny('whisper', positions=448)}"
    default_plan, int8_plan = build_plan(model), build_plan(model, dtype="int8")
    assert (default_plan.variant, int8_plan.variant) == ((), ("int8",))
    assert int8_plan.settings["dtype"] == "int8"
    assert int8_plan.load().adapter.model.compute_type.startswith("int8")

    (converted,) = conversion_cache.rglob(f"{default_plan.revision}/model.bin")
    written = converted.stat().st_mtime_ns
    # A converted directory is recognized without the prefix.
    assert transcribe(model) == transcribe(converted.parent)
    assert converted.stat().st_mtime_ns == written
    assert len(transcribe(model)) > 224, "CTranslate2 stops at 224 tokens by default"


def save_prompt(directory, kind):
    """Save German and the translation task in the checkpoint, in one of the ways that training scripts do."""
    generation = json.loads((directory / "generation_config.json").read_text())
    forced_ids = [[1, generation["lang_to_id"]["<|de|>"]], [2, generation["task_to_id"]["translate"]]]
    file_name, changes = {
        "names": ("generation_config.json", {"language": "german", "task": "translate"}),
        "ids": ("generation_config.json", {"forced_decoder_ids": forced_ids}),
        "model ids": ("config.json", {"forced_decoder_ids": forced_ids}),
    }[kind]
    path = directory / file_name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return directory


@pytest.mark.parametrize("kind", ["names", "ids", "model ids"])
@pytest.mark.parametrize("engine", ["tuned", "stock", "ctranslate2"])
def test_saved_language_and_task_do_not_override_the_request(tiny, tmp_path, kind, engine):
    prefix, options, changes = "", {"route": engine}, {}
    if engine == "ctranslate2":
        pytest.importorskip("ctranslate2")
        prefix, options, changes = "ctranslate2:", {}, {"positions": 448}
    original = tiny("whisper", **changes)
    saved = save_prompt(shutil.copytree(original, tmp_path / "saved"), kind)
    for detect_language in (True, False):
        expected = transcribe(f"{prefix}{original}", detect_language=detect_language, **options)
        assert transcribe(f"{prefix}{saved}", detect_language=detect_language, **options) == expected


@pytest.mark.parametrize("kind", ["names", "ids"])
def test_saved_language_is_reported_as_the_fallback_for_an_unsupported_language(tiny, copy_checkpoint, kind):
    saved = save_prompt(copy_checkpoint("whisper"), kind)
    assert build_plan(saved).load().resolve_language("nan") == LanguageChoice("de", supported=False)
    detecting = build_plan(saved, detect_language=True)
    assert detecting.load().resolve_language("nan") == LanguageChoice(None, supported=False)
    assert detecting.settings["saved_language"] == "ignored"
    assert "saved_language" not in build_plan(tiny("whisper"), detect_language=True).settings
