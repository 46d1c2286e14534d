"""Translation with a transformers model: an encoder-decoder, or a chat model with an instruction."""

import re
import textwrap
from collections.abc import Iterable

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from asr_atlas.systems.adapters.loading import load_component, load_model
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import choose_placement
from asr_atlas.systems.languages import choose_language, find_model_code, get_english_name
from asr_atlas.systems.options import ModelOptions
from asr_atlas.text.languages import is_unspaced
from asr_atlas.utils.errors import InputError, Option

# These models are trained on single sentences, and drop the rest of a longer text.
_SENTENCE_END = re.compile(r"(?<=[。！？])|(?<=[.!?])\s+")
_MAX_SENTENCE_LENGTH = 300
# Language tokens. NLLB's zho_Hant and M2M100's __zh__ start the output. MADLAD's <2zh> and Marian's
# >>cmn<< start the input.
_OUTPUT_TOKEN = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2}|__[a-z]{2,3}__")
_INPUT_TOKEN = re.compile(r"(?:<2|>>)([a-z]{2,3}(?:_\w+)?)(?:>|<<)")


class Translator:
    """Translates into the language `target` with the model of `checkpoint`."""

    def __init__(self, checkpoint: Checkpoint, target: str, options: ModelOptions) -> None:
        self._name, self._target = checkpoint.source, target
        self.tokenizer = tokenizer = load_component(AutoTokenizer, checkpoint, options)
        self._is_chat = bool(tokenizer.chat_template) and not checkpoint.config.get("is_encoder_decoder")
        model_class = AutoModelForCausalLM if self._is_chat else AutoModelForSeq2SeqLM
        placement = choose_placement(ModelOptions(device=options.device))
        self.model = load_model(model_class, checkpoint, placement, options)

        self._output_tokens = list(filter(_OUTPUT_TOKEN.fullmatch, tokenizer.all_special_tokens))
        vocabulary = [] if self._is_chat else sorted(tokenizer.get_vocab())
        input_tokens = {match[1]: token for token in vocabulary if (match := _INPUT_TOKEN.fullmatch(token))}
        target_name = get_english_name(target) or target
        if "-" in target:
            target_name += f" ({target})"
        # `_prefix` precedes each sentence, and may have a `{source}` placeholder for the language's name.
        self._prefix, self._generate_arguments = "", {"do_sample": False}
        if self._output_tokens:
            token = self._find_target_code(self._output_tokens)
            self._generate_arguments["forced_bos_token_id"] = tokenizer.convert_tokens_to_ids(token)
        elif input_tokens:
            self._prefix = f"{input_tokens[self._find_target_code(input_tokens)]} "
        elif self._is_chat:
            self._prefix = f"Translate this into {target_name}. Reply with the translation alone.\n\n"
        elif checkpoint.config.get("model_type") == "t5":
            self._prefix = f"translate {{source}} to {target_name}: "

    def translate(self, text: str, source: str) -> str:
        """Return the translation of `text`, which is in the language `source`, sentence by sentence."""
        if self._output_tokens:
            code = choose_language(source, self._output_tokens, required=True).code
            self.tokenizer.src_lang = str(code).strip("_")
        prefix = self._prefix.format(source=get_english_name(source) or "this")
        sentences = _SENTENCE_END.split(text)
        chunks = [chunk for sentence in sentences for chunk in textwrap.wrap(sentence, _MAX_SENTENCE_LENGTH)]
        separator = "" if is_unspaced(self._target) else " "
        return separator.join(self._generate(prefix + chunk) for chunk in chunks)

    def _find_target_code(self, codes: Iterable[str]) -> str:
        if code := find_model_code(self._target, codes):
            return code
        message = f"The translator {self._name} cannot write {self._target}. Use another, or change "
        raise InputError(message, Option("translate_to"), ".")

    @torch.inference_mode()
    def _generate(self, prompt: str) -> str:
        if self._is_chat:
            chat = [{"role": "user", "content": prompt}]
            inputs = self.tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_dict=True, return_tensors="pt", enable_thinking=False
            )
        else:
            inputs = self.tokenizer(prompt, return_tensors="pt")
        inputs, prompt_length = inputs.to(self.model.device), inputs["input_ids"].shape[1]
        limit = min(32 + 4 * prompt_length, getattr(self.model.config, "max_position_embeddings", 512) - 1)
        rows = self.model.generate(**inputs, **self._generate_arguments, max_new_tokens=limit)
        start = prompt_length if self._is_chat else 0
        return str(self.tokenizer.decode(rows[0, start:], skip_special_tokens=True)).strip()
