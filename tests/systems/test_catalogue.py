import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from asr_atlas.benchmarks import list_benchmarks
from asr_atlas.cli.main import main
from asr_atlas.systems.catalogue import can_family_loop, find_entry, find_family, list_entries
from asr_atlas.systems.contamination import is_likely_trained_on
from asr_atlas.systems.languages import parse_model_code


def list_models(capsys, *options):
    assert main(["models", "--json", *options]) == 0
    return {entry["id"]: entry for entry in json.loads(capsys.readouterr().out)}


def test_every_entry_is_well_formed():
    assert len({entry.id.lower() for entry in list_entries()}) == len(list_entries())
    for entry in list_entries():
        assert all(map(parse_model_code, (*entry.languages, *entry.unsupported_languages))), entry.id
        assert not set(entry.languages) & set(entry.unsupported_languages), entry.id
        assert (entry.license is None) == (entry.commercial_use is None), entry.id


def test_every_model_in_a_published_table_has_an_entry():
    tables = [table for benchmark in list_benchmarks() for table in benchmark.published]
    models = {row.model for table in tables for row in table.rows if row.model}
    assert models
    assert [model for model in models if find_entry(model) is None] == []


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"model_type": "wav2vec2", "adapter_attn_dim": None}, "wav2vec2"),
        ({"model_type": "wav2vec2", "adapter_attn_dim": 16}, "MMS"),
        ({"model_type": "parakeet_rnnt"}, "Parakeet"),
        ({"model_type": "hubert", "architectures": ["HubertForCTC"]}, "hubert"),
    ],
)
def test_family_is_found_from_the_config_without_an_entry(config, name):
    family = find_family(config)
    assert family.name == name
    assert find_spec(f"asr_atlas.systems.{family.adapter.rpartition('.')[0]}")
    assert config["model_type"] in family.model_classes


def test_only_ctc_families_are_declared_unable_to_loop():
    families = {entry.family for entry in list_entries() if not can_family_loop(entry.family)}
    assert families == {"wav2vec2", "MMS", "omniASR CTC", "OWSM-CTC"}


@pytest.mark.parametrize(
    ("model", "corpus", "language", "expected"),
    [
        ("nvidia/parakeet-tdt-0.6b-v3", "common-voice", "de", True),
        ("nvidia/parakeet-tdt-0.6b-v3", "cv-corpus-21.0-2025-03-14", "de", True),
        ("nvidia/parakeet-tdt-0.6b-v3", "mozilla-foundation/common_voice_17_0", "eu", False),
        ("nvidia/parakeet-tdt-0.6b-v3", "fleurs", "es", False),
        ("nvidia/canary-1b-v2", "fleurs-es", "es", True),
        ("facebook/wav2vec2-base-960h", "openslr/librispeech_asr", "en", True),
        ("facebook/wav2vec2-base-960h", "facebook/multilingual_librispeech", "en", False),
        ("inesc-id/WhisperLv3-EP-X", "camoes-si", "pt-PT", True),
        ("inesc-id/WhisperLv3-EP-X", "fleurs", "pt-BR", False),
        ("openai/whisper-small", "common-voice", "de", False),
    ],
)
def test_declared_training_corpora_are_flagged(model, corpus, language, expected):
    assert is_likely_trained_on(find_entry(model).to_metadata(), corpus, language) is expected


@pytest.mark.parametrize(
    ("training_corpus", "test_corpus", "expected"),
    [
        ("openslr76", "slr76", True),
        ("slr76", "slr77", False),
        ("me/My_Calls", "my-calls", True),
        # Parts of one benchmark, and unrelated names that share a word, are not one corpus.
        ("protv", "ro-n3ws-films", False),
        ("alert", "lectra", False),
        ("echo", "echo-cancelled-calls", False),
    ],
)
def test_training_corpora_of_a_fine_tune_are_matched_by_name(training_corpus, test_corpus, expected):
    assert is_likely_trained_on({"training_corpora": [training_corpus]}, test_corpus, "ro") is expected


def test_models_command_applies_its_filters(capsys):
    basque = list_models(capsys, "--language", "eu", "--commercial", "--open", "--max-parameters", "1B")
    assert {"openai/whisper-small", "hf-audio/omniasr-ctc-1b-v2"} <= basque.keys()
    absent = {"facebook/mms-1b-all", "nvidia/canary-1b-v2", "openai/whisper-large-v3", "azure:fast"}
    assert not absent & basque.keys()
    assert basque["openai/whisper-small"]["supports"] == {"eu": True}
    assert set(list_models(capsys, "CHIRP", "--services")) == {
        "google:chirp",
        "google:chirp_2",
        "google:chirp_3",
    }


def test_invalid_language_exits_with_status_2(capsys):
    assert main(["models", "--language", "Basque!"]) == 2
    assert "not a language" in capsys.readouterr().err


@pytest.mark.slow
def test_listing_and_planning_load_no_heavy_library(tiny):
    script = f"""
import sys
from asr_atlas.cli.main import main
main(["models"])
assert "pydantic" not in sys.modules
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
for model in ({str(tiny("wav2vec2"))!r}, "ctranslate2:" + {str(tiny("whisper"))!r}, "azure:fast"):
    plan_system(model, ModelOptions(device="cpu"))
print({{"torch", "transformers", "ctranslate2"}} & set(sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "openai/whisper-large-v3-turbo" in output
    assert output.endswith("set()\n")
