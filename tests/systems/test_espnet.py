"""ESPnet's real classes with tiny random weights. Those that load a model need Python 3.12 and the extra."""

import argparse

import numpy as np
import pytest
import torch
import yaml
from support.recordings import make_waveform

from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow

ENCODER = {
    "output_size": 16,
    "attention_heads": 2,
    "num_blocks": 1,
    "cgmlp_linear_units": 16,
    "linear_units": 16,
}
FRONTEND = {"frontend": "default", "frontend_conf": {"fs": "16k", "hop_length": 160}}
LETTERS = list("abcdefgh")
WAVEFORMS = [make_waveform(1, 0), make_waveform(0.6, 1)]


def write_pack(directory, task, config):
    (directory / "exp").mkdir(exist_ok=True)
    (directory / "exp/config.yaml").write_text(yaml.safe_dump(config))
    meta = {
        "files": {f"{task}_model_file": "exp/model.pth"},
        "yaml_files": {f"{task}_train_config": "exp/config.yaml"},
    }
    (directory / "meta.yaml").write_text(yaml.safe_dump(meta))
    return f"espnet:{directory}"


def build_pack(directory, task, task_class, **settings):
    """Write a pack that, as on the Hub, names its statistics relative to its root."""
    (directory / "exp").mkdir()
    np.savez(directory / "exp/stats.npz", count=1, sum=np.full(80, -8.0), sum_square=np.full(80, 80.0))
    config = task_class.get_default_config() | FRONTEND | settings
    config |= {
        "token_type": "char",
        "normalize": "global_mvn",
        "normalize_conf": {"stats_file": "exp/stats.npz"},
    }
    torch.manual_seed(0)
    resolved = config | {"normalize_conf": {"stats_file": str(directory / "exp/stats.npz")}}
    model = task_class.build_model(argparse.Namespace(**resolved))
    for weight in model.parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.3)
    torch.save(model.state_dict(), directory / "exp/model.pth")
    return write_pack(directory, task, config)


@pytest.fixture
def e_branchformer(tmp_path):
    return build_pack(
        tmp_path,
        "asr",
        pytest.importorskip("espnet2.tasks.asr").ASRTask,
        token_list=["<blank>", "<unk>", *LETTERS, "<sos/eos>"],
        encoder="e_branchformer",
        encoder_conf=ENCODER,
        decoder="transformer",
        decoder_conf={"attention_heads": 2, "linear_units": 16, "num_blocks": 1},
    )


@pytest.fixture
def owsm_ctc(tmp_path):
    symbols = "<na> <nolang> <eng> <por> <zho> <asr>".split()
    return build_pack(
        tmp_path,
        "s2t",
        pytest.importorskip("espnet2.tasks.s2t_ctc").S2TTask,
        token_list=["<blank>", "<unk>", *symbols, *LETTERS, "<sos>", "<eos>", "<sop>"],
        model="espnet_ctc",
        model_conf={},
        encoder="e_branchformer_ctc",
        encoder_conf=ENCODER | {"use_cross_attention": [True]},
        promptencoder="transformer",
        promptencoder_conf={"output_size": 16, "attention_heads": 2, "linear_units": 16, "num_blocks": 1},
        preprocessor_conf={"fs": 16000, "speech_length": 2},
    )


def transcribe(model, waveforms=WAVEFORMS, language="pt-PT", **options):
    system = plan_system(model, ModelOptions(device="cpu", **options)).load()
    return system.transcribe(waveforms, system.resolve_language(language).code)


@pytest.mark.parametrize("family", ["e_branchformer", "owsm_ctc"])
def test_text_depends_only_on_the_waveform(family, request):
    model = request.getfixturevalue(family)
    first, second, *short = transcribe(model, [*WAVEFORMS, np.zeros(8000, np.float32), make_waveform(0.1, 0)])
    assert first != second
    assert [second] == transcribe(model, WAVEFORMS[1:])
    assert all(isinstance(text, str) for text in short)
    assert set((first + second).replace("<unk>", "")) <= set(LETTERS)


def test_owsm_gets_the_language_token_and_one_window(owsm_ctc):
    system = plan_system(owsm_ctc, ModelOptions(device="cpu")).load()
    assert system.resolve_language("zh-TW") == LanguageChoice("<zho>", supported=True)
    assert system.resolve_language("eu") == LanguageChoice(None, supported=False)
    assert system.capacity.max_seconds == 2
    model, prompts = system.adapter.recognizer.s2t_model, []
    model.embed.register_forward_hook(lambda _, inputs, __: prompts.extend(inputs[0].flatten().tolist()))
    for code, token in (("<zho>", "<zho>"), (None, "<nolang>")):
        prompts.clear()
        system.transcribe(WAVEFORMS[:1], code)
        prompt_tokens = {model.token_list[token_id] for token_id in prompts}
        assert prompt_tokens & {"<zho>", "<eng>", "<nolang>", "<asr>"} == {token, "<asr>"}


def test_ngram_model_changes_the_text_and_is_recorded(e_branchformer, tmp_path):
    pytest.importorskip("kenlm")
    words = ["<unk>", "<s>", "</s>", *LETTERS]
    unigrams = "".join(f"{-0.1 if word in ('a', '</s>') else -9}\t{word}\t0\n" for word in words)
    arpa = f"\\data\\\nngram 1={len(words)}\nngram 2=1\n\n"
    arpa += f"\\1-grams:\n{unigrams}\n\\2-grams:\n-0.1\ta a\n\n\\end\\\n"
    (ngram := tmp_path / "4gram.arpa").write_text(arpa)
    options = {"beams": 3, "ngram": str(ngram), "ngram_weight": 5.0}
    assert set("".join(transcribe(e_branchformer, **options))) == {"a"}
    assert set("".join(transcribe(e_branchformer, beams=3))) != {"a"}
    plan = plan_system(e_branchformer, ModelOptions(**options))
    assert plan.variant == ("3 beams", "4gram.arpa", "weight 5")
    assert plan.settings["ngram_weight"] == 5


def test_missing_weights_raise(e_branchformer, tmp_path):
    weights = torch.load(tmp_path / "exp/model.pth")
    torch.save(
        {name: value for name, value in weights.items() if "ctc" not in name}, tmp_path / "exp/model.pth"
    )
    with pytest.raises(InputError, match="lack 2 tensors"):
        transcribe(e_branchformer)


def test_checkpoint_of_the_camoes_fork_raises_before_its_weights_are_fetched(tmp_path):
    model = write_pack(tmp_path, "asr", {"encoder_conf": {"use_rope": True, "pos_enc_layer_type": ""}})
    with pytest.raises(InputError, match=r"fork of ESPnet.*command:"):
        plan_system(model, ModelOptions())


@pytest.mark.parametrize("meta", ["", "[", "files: {model_file: x}\nyaml_files: {train_config: y}"])
def test_pack_of_another_task_raises(tmp_path, meta):
    (tmp_path / "meta.yaml").write_text(meta)
    with pytest.raises(InputError, match="does not describe an ESPnet speech recognizer"):
        plan_system(f"espnet:{tmp_path}", ModelOptions())
