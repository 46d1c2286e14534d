import pytest

from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.languages import choose_language, choose_locale, find_model_code

WHISPER = "en zh es pt no nn jw tl he yue eu"
OMNI = "auto cat_latn_vale1252 cat_latn cmn_hans cmn_hant nan_latn arb_arab srp_cyrl"
MMS = (
    "eng cmn-script_simplified azj-script_latin azj-script_cyrillic srp-script_latin srp-script_cyrillic nan"
)
NEMOTRON = "es esES es-US es-ES pt pt-BR pt-PT zh-ZH zh-CN zh-TW auto"


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (WHISPER, {"pt": "pt", "pt-BR": "pt", "zh-TW": "zh", "cmn": "zh", "eus": "eu", "nan": None}),
        (WHISPER, {"nb": "no", "nn": "nn", "jv": "jw", "fil": "tl", "iw": "he", "yue-HK": "yue"}),
        (
            OMNI,
            {"ca": "cat_latn", "zh": "cmn_hans", "zh-TW": "cmn_hant", "nan-TW": "nan_latn", "ar": "arb_arab"},
        ),
        (MMS, {"zh-TW": "cmn-script_simplified", "az": "azj-script_latin", "sr": "srp-script_cyrillic"}),
        (MMS, {"sr-Latn": "srp-script_latin", "nan-TW": "nan"}),
        (NEMOTRON, {"es": "es-ES", "es-MX": "es-US", "pt-PT": "pt-PT", "pt-AO": "pt-PT", "pt": "pt-BR"}),
        (NEMOTRON, {"zh": "zh-CN", "zh-Hant": "zh-TW", "ca": None}),
        ("<na> <nolang> <zho> <por> <0.00>", {"zh-TW": "<zho>", "pt-PT": "<por>", "eu": None}),
    ],
)
def test_tag_maps_to_the_closest_code_in_any_scheme(codes, expected):
    assert {tag: find_model_code(tag, codes.split()) for tag in expected} == expected


def test_unsupported_language_forces_no_code():
    assert choose_language("nan", WHISPER.split()) == LanguageChoice(None, False)


@pytest.mark.parametrize(("language", "code"), [("gl", "es"), ("ca", "es"), ("eu", "es"), ("tr", "en")])
def test_required_code_falls_back_to_a_related_language_or_english(language, code):
    assert choose_language(language, ["de", "en", "es", "pt"], required=True) == LanguageChoice(code, False)


def test_locale_defaults_to_the_most_likely_region():
    locales = ["es-MX", "es-ES", "no-NO"]
    expected = {"ro": "ro-RO", "es": "es-ES", "es-419": "es-MX", "nb": "no-NO"}
    assert {tag: choose_locale(tag, locales) for tag in expected} == expected
