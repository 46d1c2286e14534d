"""The rule files, compared with independent number-spelling libraries."""

import random
import re
from functools import cache, partial

import pytest
from num2words import num2words
from ovos_number_parser import pronounce_number, pronounce_ordinal
from unicode_rbnf import RbnfEngine

from asr_atlas.text.languages import load_rules
from asr_atlas.text.normalizers import get_normalizer
from asr_atlas.text.numbers.grammar import Speller

RNG = random.Random(0)
LARGE_NUMBERS = [RNG.randrange(10**exponent) for exponent in range(5, 16) for _ in range(15)]
LARGE_NUMBERS += [RNG.randrange(1, 1000) * 10**exponent for exponent in range(3, 12) for _ in range(8)]


load_engine = cache(RbnfEngine.for_language)


def build_cldr_speller(language, rules):
    return lambda number: load_engine(language).format_number(number, ruleset_names=[rules]).text


def spell_galician(number):
    # ovos puts e after hundreds and thousands; the official norm has it only after tens.
    return re.sub(r"(cento|centos|quiñentos|mil|llóns?) e ", r"\1 ", pronounce_number(number, "gl"))


def spell_european_portuguese(number):
    # From 10^9, num2words drops the e after mil that it writes everywhere else.
    if number < 10**9:
        return num2words(number, lang="pt")
    return None


CARDINALS = {
    "es": build_cldr_speller("es", "spellout-cardinal-masculine"),
    "de": build_cldr_speller("de", "spellout-numbering"),
    "tr": build_cldr_speller("tr", "spellout-numbering"),
    "zh-TW": build_cldr_speller("zh_Hant", "spellout-cardinal"),
    "en": num2words,
    "ca": partial(num2words, lang="ca"),
    "pt-BR": partial(num2words, lang="pt_BR"),
    "pt-PT": spell_european_portuguese,
    "eu": partial(pronounce_number, lang="eu"),
    "ro": partial(pronounce_number, lang="ro"),
    "gl": spell_galician,
}
ORDINALS = {
    "es": build_cldr_speller("es", "spellout-ordinal-masculine"),
    "de": build_cldr_speller("de", "spellout-ordinal"),
    "tr": build_cldr_speller("tr", "spellout-ordinal"),
    "en": partial(num2words, to="ordinal"),
    "pt": partial(num2words, lang="pt", to="ordinal"),
    **{language: partial(pronounce_ordinal, lang=language) for language in ("ca", "eu", "gl", "ro")},
}


def find_disagreements(language, library, numbers, *rule_sets):
    spell = Speller(load_rules(language)["spell"]).spell
    expected = {number: text for number in numbers if (text := library(number))}
    folded = get_normalizer("fair", language)(list(expected.values()))
    return {
        number: text
        for number, text in zip(expected, folded, strict=True)
        if not any(text in spell(number, name) for name in rule_sets)
    }


@pytest.mark.slow
@pytest.mark.parametrize("language", CARDINALS)
def test_cardinals_include_the_library_spelling(language):
    numbers = [*range(10_001), *LARGE_NUMBERS]
    assert find_disagreements(language, CARDINALS[language], numbers, "cardinal") == {}


@pytest.mark.parametrize("language", ORDINALS)
def test_ordinals_include_the_library_spelling(language):
    assert find_disagreements(language, ORDINALS[language], range(1, 101), "ordinal", "regnal") == {}


def test_european_portuguese_uses_the_long_scale():
    spell = Speller(load_rules("pt-PT")["spell"]).spell
    assert spell(10**9, "cardinal") == ("mil milhões",)
    assert spell(69_700_000_000, "cardinal") == ("sessenta e nove mil e setecentos milhões",)
    assert spell(2 * 10**12, "cardinal") == ("dois biliões",)
