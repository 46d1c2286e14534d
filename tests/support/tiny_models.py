"""Checkpoints of each family's real transformers classes, with a few random weights and a made-up vocabulary.

Their text is noise, but it depends on the audio and the prompt.
"""

import json

import torch
import transformers as tf

from support.tiny_tokenizers import (
    PRINTABLE_COUNT,
    build_byte_tokenizer,
    build_tekken_tokenizer,
    build_whisper_tokenizer,
)

# Large enough that a change in the input changes the text.
WEIGHT_STD = 0.3
LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = LAYERS | {"initializer_range": WEIGHT_STD}
DECODER = LAYERS | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 2 * WEIGHT_STD}
CONFORMER = ENCODER | {
    "subsampling_conv_channels": 4,
    "num_mel_bins": 80,
    "layerdrop": 0.0,
    "scale_input": False,
}
WAVEFORM = ENCODER | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
TRANSDUCER = {"decoder_hidden_size": 16, "num_decoder_layers": 1, "max_symbols_per_step": 2}
ALPHABETS = {"eng": "abcdefghij", "spa": "klmnñopq", "eus": "rstuvwxyz"}


def build_tiny_model(family, directory, **changes):
    """Write a checkpoint of `family`, such as "whisper", to `directory`, and return `directory`."""
    torch.manual_seed(0)
    directory.mkdir(parents=True, exist_ok=True)
    for component in globals()[f"_build_{family}"](directory, **changes):
        component.save_pretrained(directory)
    return directory


def _build_whisper(directory, positions=24):
    tokenizer = build_whisper_tokenizer()
    ids = tokenizer.get_vocab()
    end = ids["<|endoftext|>"]
    special_ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end}
    special_ids["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = tf.WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        init_std=3 * WEIGHT_STD,
        max_target_positions=positions,
        begin_suppress_tokens=None,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **special_ids,
    )
    model = tf.WhisperForConditionalGeneration(config)
    first, last = ids["<|startoftranscript|>"], ids["<|notimestamps|>"]
    model.generation_config = tf.GenerationConfig(
        **special_ids,
        max_length=positions,
        is_multilingual=True,
        no_timestamps_token_id=last,
        lang_to_id={
            token: token_id for token, token_id in ids.items() if first < token_id < ids["<|translate|>"]
        },
        task_to_id={task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
        # Random timestamps would make long-form decoding advance very slowly through the audio.
        suppress_tokens=[
            *range(PRINTABLE_COUNT, end),
            *range(first, last + 1),
            *range(last + 2, len(tokenizer)),
        ],
        begin_suppress_tokens=[end],
    )
    return model, tf.WhisperProcessor(tf.WhisperFeatureExtractor(), tokenizer)


def _build_vocabulary(alphabet):
    return {
        token: token_id for token_id, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *alphabet])
    }


def _build_wav2vec2(directory, norm="group", vocabulary=None, target_lang=None, **changes):
    (directory / "vocab.json").write_text(json.dumps(vocabulary or _build_vocabulary(ALPHABETS["eng"])))
    tokenizer = tf.Wav2Vec2CTCTokenizer(str(directory / "vocab.json"), target_lang=target_lang)
    config = tf.Wav2Vec2Config(
        vocab_size=len(tokenizer),
        feat_extract_norm=norm,
        do_stable_layer_norm=norm == "layer",
        **WAVEFORM,
        **changes,
    )
    extractor = tf.Wav2Vec2FeatureExtractor(return_attention_mask=norm == "layer")
    return tf.Wav2Vec2ForCTC(config), tf.Wav2Vec2Processor(extractor, tokenizer)


def _build_wav2vec2_layer_norm(directory):
    return _build_wav2vec2(directory, norm="layer")


def _build_mms(directory):
    from safetensors.torch import save_file

    vocabulary = {code: _build_vocabulary(alphabet) for code, alphabet in ALPHABETS.items()}
    for code in reversed(ALPHABETS):
        model, processor = _build_wav2vec2(directory, "layer", vocabulary, code, adapter_attn_dim=4)
        adapter = {name: weight.detach() for name, weight in model._get_adapters().items()}
        save_file(adapter, directory / f"adapter.{code}.safetensors")
    return model, processor


def _build_transducer(model_class, config_class, **settings):
    tokenizer = build_byte_tokenizer(["<blank>"], tokenizer_class=tf.ParakeetTokenizer)
    blank = tokenizer.convert_tokens_to_ids("<blank>")
    config = config_class(
        vocab_size=len(tokenizer),
        blank_token_id=blank,
        pad_token_id=tokenizer.pad_token_id,
        **TRANSDUCER,
        **settings,
    )
    model = model_class(config)
    for weight in model.parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=WEIGHT_STD)
        if weight.dim() == 2:
            # Rows that sum to zero ignore the constant part of their input, which would favour one token.
            weight.data -= weight.mean(-1, keepdim=True)
    model.generation_config.decoder_start_token_id = blank
    return model, tokenizer


def _build_parakeet(directory):
    model, tokenizer = _build_transducer(tf.ParakeetForTDT, tf.ParakeetTDTConfig, encoder_config=CONFORMER)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    # The duration logits follow the tokens', and must never be taken for tokens.
    model.generation_config.suppress_tokens = list(range(len(tokenizer), len(tokenizer) + 5))
    return model, tf.ParakeetProcessor(tf.ParakeetFeatureExtractor(), tokenizer, decoder_type="tdt")


def _build_nemotron(directory):
    model, tokenizer = _build_transducer(
        tf.Nemotron3_5AsrForRNNT,
        tf.Nemotron3_5AsrConfig,
        encoder_config=CONFORMER,
        prompt_intermediate_size=16,
    )
    extractor = tf.NemotronAsrStreamingFeatureExtractor(feature_size=80)
    # As on the Hub, the list of look-aheads lacks 1, which is 160 ms.
    return model, tf.Nemotron3_5AsrProcessor(extractor, tokenizer, supported_num_lookahead_tokens=[13, 6, 0])


def _get_special_ids(tokenizer):
    return {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}


def _build_canary(directory):
    from transformers.models.canary.processing_canary import LANGUAGE_CODE_TO_NAME

    tokenizer = build_byte_tokenizer([f"<|{code}|>" for code in LANGUAGE_CODE_TO_NAME])
    sizes = {"vocab_size": len(tokenizer), **_get_special_ids(tokenizer)}
    config = tf.CanaryConfig(
        encoder_config=CONFORMER,
        decoder_config=DECODER | sizes,
        decoder_start_token_id=tokenizer.bos_token_id,
        initializer_range=WEIGHT_STD,
        tie_word_embeddings=False,
        **sizes,
    )
    template = (
        "{% set request = messages[0].content[1] %}"
        "<s><|{{ request.source_language }}|><|{{ request.target_language }}|>PROMPT"
    )
    processor = tf.CanaryProcessor(tf.ParakeetFeatureExtractor(), tokenizer, template)
    return tf.CanaryForConditionalGeneration(config), processor


def _build_seamless(directory):
    codes = ["eng", "spa", "eus", "por", "cmn", "cmn_Hant"]
    tokenizer = build_byte_tokenizer([f"__{code}__" for code in codes])
    sides = ("encoder", "decoder", "speech_encoder")
    config = tf.SeamlessM4Tv2Config(
        vocab_size=len(tokenizer),
        hidden_size=16,
        initializer_range=WEIGHT_STD,
        speech_encoder_intermediate_size=32,
        decoder_ffn_dim=32,
        decoder_start_token_id=tokenizer.eos_token_id,
        scale_embedding=False,
        **{f"{side}_layers": 1 for side in sides},
        **{f"{side}_attention_heads": 2 for side in sides},
        **_get_special_ids(tokenizer),
    )
    model = tf.SeamlessM4Tv2ForSpeechToText(config)
    ids = {code: tokenizer.convert_tokens_to_ids(f"__{code}__") for code in codes}
    model.generation_config = tf.GenerationConfig(
        decoder_start_token_id=tokenizer.eos_token_id,
        text_decoder_lang_to_code_id=ids,
        **_get_special_ids(tokenizer),
    )
    return model, tf.SeamlessM4TProcessor(tf.SeamlessM4TFeatureExtractor(), tokenizer)


def _build_omniasr_ctc(directory):
    tokenizer = build_byte_tokenizer([], tokenizer_class=tf.ParakeetTokenizer)
    config = tf.OmniASRCTCConfig(
        vocab_size=len(tokenizer),
        audio_config=WAVEFORM,
        initializer_range=WEIGHT_STD,
        blank_token_id=tokenizer.bos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return tf.OmniASRForCTC(config), tf.OmniASRCTCProcessor(tf.OmniASRFeatureExtractor(), tokenizer)


def _build_omniasr(directory):
    codes = "auto eng_latn spa_latn eus_latn por_latn cmn_hans cmn_hant nan_latn".split()
    tokenizer = build_byte_tokenizer(["<extra_id_1>", *(f"<|lang:{code}|>" for code in codes)])
    config = tf.OmniASRConfig(
        audio_config=WAVEFORM,
        text_config=DECODER | {"vocab_size": len(tokenizer), "max_position_embeddings": 8192},
        audio_token_id=tokenizer.convert_tokens_to_ids("<extra_id_1>"),
        initializer_range=WEIGHT_STD,
        **_get_special_ids(tokenizer),
    )
    template = (
        "{% set parts = messages[0].content %}"
        "PROMPT<extra_id_1><|lang:{{ parts[1].language if parts | length > 1 else 'auto' }}|><s>"
    )
    processor = tf.OmniASRProcessor(tf.OmniASRFeatureExtractor(), tokenizer, template)
    return tf.OmniASRForConditionalGeneration(config), processor


def _build_qwen3_asr(directory):
    names = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio|>", "audio_eos_token": "<|/audio|>"}
    tokenizer = build_byte_tokenizer([], **names)
    tokenizer.add_tokens(["<asr_text>"])
    encoder = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    config = tf.Qwen3ASRConfig(
        audio_config=encoder
        | {"output_dim": 16, "downsample_hidden_size": 4, "initializer_range": WEIGHT_STD},
        text_config=DECODER | {"vocab_size": len(tokenizer), "max_position_embeddings": 65536},
        audio_token_id=tokenizer.audio_token_id,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=WEIGHT_STD,
        tie_word_embeddings=False,
    )
    template = "PROMPT<|audio|><|audio_pad|><|/audio|>reply:{{ messages[-1].content[0].text }}</s>"
    processor = tf.Qwen3ASRProcessor(tf.Qwen3ASRFeatureExtractor(), tokenizer, template)
    return tf.Qwen3ASRForConditionalGeneration(config), processor


def _restrict_to_ascii(model, tokenizer):
    """Stray bytes would all be decoded as the same replacement character, which would hide differences."""
    model.generation_config.suppress_tokens = list(range(len(tokenizer) - 128, len(tokenizer)))
    return model


def _build_voxtral(directory):
    tokenizer = build_tekken_tokenizer(directory, chunk_length_s=30.0)
    # Enough that some attend to the language, which is among 375 audio tokens.
    heads = {"num_attention_heads": 16, "num_key_value_heads": 16}
    config = tf.VoxtralConfig(
        # Four frames make one token, so the encoder's inner width is four times its own.
        audio_config=ENCODER | {"intermediate_size": 64},
        text_config=DECODER
        | heads
        | {"vocab_size": len(tokenizer), "model_type": "llama", **_get_special_ids(tokenizer)},
        audio_token_id=24,
        initializer_range=WEIGHT_STD,
    )
    processor = tf.VoxtralProcessor(tf.WhisperFeatureExtractor(feature_size=128), tokenizer)
    return _restrict_to_ascii(tf.VoxtralForConditionalGeneration(config), tokenizer), processor


def _build_voxtral_realtime(directory):
    tokenizer = build_tekken_tokenizer(
        directory,
        transcription_format="streaming",
        transcription_delay_ms=480,
        streaming_look_ahead_ms=2.5,
        streaming_look_back_ms=52.5,
        streaming_n_left_pad_tokens=4,
    )
    config = tf.VoxtralRealtimeConfig(
        audio_config=ENCODER | {"head_dim": 8},
        text_config=DECODER | {"vocab_size": len(tokenizer), **_get_special_ids(tokenizer)},
        initializer_range=WEIGHT_STD,
        tie_word_embeddings=False,
    )
    processor = tf.VoxtralRealtimeProcessor(tf.VoxtralRealtimeFeatureExtractor(), tokenizer)
    return _restrict_to_ascii(tf.VoxtralRealtimeForConditionalGeneration(config), tokenizer), processor


def _build_phi4(directory):
    from peft import LoraConfig, get_peft_model

    tokenizer = build_byte_tokenizer(
        ["<|user|>", "<|end|>", "<|assistant|>"], audio_token="<|audio|>", image_token="<|image|>"
    )
    channels = {"ext_pw_out_channel": 16, "depthwise_separable_out_channel": 16, "nemo_conv_channels": 4}
    audio = {name: value for name, value in ENCODER.items() if name != "num_hidden_layers"}
    config = tf.Phi4MultimodalConfig(
        vocab_size=len(tokenizer),
        num_key_value_heads=2,
        audio_config=audio | channels | {"num_blocks": 1, "audio_token_id": tokenizer.audio_token_id},
        vision_config=LAYERS
        | {"image_size": 28, "crop_size": 28, "image_token_id": tokenizer.image_token_id},
        **ENCODER,
        **_get_special_ids(tokenizer),
    )
    lora = LoraConfig(r=2, target_modules=r"model\.layers\.\d+\.self_attn\.qkv_proj", init_lora_weights=False)
    get_peft_model(tf.Phi4MultimodalForCausalLM(config), lora).save_pretrained(directory / "speech-lora")
    return tf.Phi4MultimodalForCausalLM(config), tf.Phi4MultimodalFeatureExtractor(), tokenizer


def _build_moonshine(directory):
    """Build a model of a family that has no adapter."""
    tokenizer = build_byte_tokenizer([])
    sides = {
        f"{side}_num_{name}": 1
        for side in ("encoder", "decoder")
        for name in ("hidden_layers", "attention_heads")
    }
    config = tf.MoonshineConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=32,
        initializer_range=WEIGHT_STD,
        decoder_start_token_id=tokenizer.bos_token_id,
        tie_word_embeddings=False,
        **sides,
        **_get_special_ids(tokenizer),
    )
    model = tf.MoonshineForConditionalGeneration(config)
    model.generation_config.max_new_tokens = 20
    return model, tf.Wav2Vec2FeatureExtractor(return_attention_mask=True), tokenizer
