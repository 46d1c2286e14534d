"""Translation with real transformers classes and tiny random weights."""

import pytest
import torch
import transformers
from support.tiny_models import DECODER
from support.tiny_tokenizers import build_byte_tokenizer

from asr_atlas.systems.checkpoint import find_checkpoint
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.translation.model import Translator
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow


def build_translator(directory, tokens=(), target="zh-TW", chat_template=None):
    """Return a translator, and a list that receives the prompt and output of each `generate` call."""
    torch.manual_seed(0)
    tokenizer = build_byte_tokenizer(list(tokens), chat_template=chat_template)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "eos_token_id": None}
    if chat_template:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER, **ids))
    else:
        sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
        sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        model = transformers.M2M100ForConditionalGeneration(
            transformers.M2M100Config(d_model=8, **sides, **ids)
        )
    for part in (tokenizer, model):
        part.save_pretrained(directory)
    translator = Translator(find_checkpoint(str(directory), None), target, ModelOptions(device="cpu"))
    generate, calls = translator.model.generate, []

    def record_generate(**inputs):
        tokens = generate(**inputs | {"max_new_tokens": 4})
        calls.append((tokenizer.decode(inputs["input_ids"][0]), tokenizer.decode(tokens[0])))
        return tokens

    translator.model.generate = record_generate
    return translator, calls


def test_multilingual_model_gets_both_languages(tmp_path):
    translator, calls = build_translator(tmp_path, ["eng_Latn", "zho_Hans", "zho_Hant"])
    assert "zho" not in translator.translate("a", "nan-TW")
    assert "zho_Hant" in calls[0][1]
    assert translator.tokenizer.src_lang == "zho_Hant"


def test_unsupported_target_raises(tmp_path):
    with pytest.raises(InputError, match="cannot write eu"):
        build_translator(tmp_path, ["eng_Latn"], "eu")


def test_every_sentence_of_a_long_text_is_translated(tmp_path):
    translator, calls = build_translator(tmp_path, [">>cmn_Hans<<", ">>cmn_Hant<<"])
    translator.translate("One. Two? " + "x" * 400, "en")
    prompts = [prompt.replace("Ġ", " ") for prompt, _ in calls]
    assert prompts == [f">>cmn_Hant<< {part}" for part in ("One.", "Two?", "x" * 300, "x" * 100)]


def test_chat_model_gets_an_instruction_that_is_not_in_the_output(tmp_path):
    translator, calls = build_translator(tmp_path, chat_template="{{ messages[0].content }}</s>")
    output = translator.translate("words", "en")
    assert "Chinese (zh-TW)" in calls[0][0].replace("Ġ", " ")
    assert 0 < len(output) <= 4
