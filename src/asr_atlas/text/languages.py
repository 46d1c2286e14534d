"""Language tags, and the rule file of each language. docs/normalizers.md lists the keys of a rule file."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import langcodes

from ..utils.errors import InputError

type Rules = dict[str, Any]

_RULES_DIRECTORY = Path(__file__).parent / "rules"
_UNSPACED_LANGUAGES = frozenset("zh nan yue hak wuu gan hsn cdo lzh ja th lo km my bo dz".split())
# The language that a model writes for speech that it does not support: Whisper answers Taigi in Mandarin.
_FALLBACK_OUTPUT_LANGUAGES = {"nan": "zh"}
# Common names that the subtag registry omits, or assigns to more than one tag.
_LANGUAGE_ALIASES = {
    "mandarin": "zh",
    "simplified chinese": "zh-Hans",
    "traditional chinese": "zh-Hant",
    "taiwanese mandarin": "zh-TW",
    "cantonese": "yue",
    "taigi": "nan",
    "hokkien": "nan",
    "taiwanese hokkien": "nan",
    "brazilian portuguese": "pt-BR",
    "european portuguese": "pt-PT",
    "greek": "el",
    "farsi": "fa",
}


def canonicalize_language(tag: str) -> str:
    """Return the BCP 47 form of a `tag`, FLEURS configuration or English name: `eus`, `pt_br`, `Basque`."""
    if isinstance(tag, str) and (canonical := find_language(tag)):
        return canonical
    raise InputError(
        f"{tag!r:.60} is not a language. "
        "Use a BCP 47 tag such as 'eu', 'pt-BR' or 'zh-TW', or an English name."
    )


@cache
def find_language(tag: str) -> str | None:
    """Return the result of `canonicalize_language` for `tag`, or None if it denotes no language."""
    if langcodes.tag_is_valid(tag.strip()):
        return langcodes.standardize_tag(tag.strip(), macro=True)
    name = " ".join(tag.lower().replace("_", " ").split())
    named_tag = _LANGUAGE_ALIASES.get(name) or _load_registered_names().get(name)
    return find_language(named_tag) if named_tag else None


@cache
def _load_registered_names() -> dict[str, str]:
    from langcodes.registry_parser import parse_registry

    names: dict[str, str] = {}
    # Two-letter tags come first in the registry, so Swahili is sw.
    for entry in parse_registry():  # type: ignore[no-untyped-call]
        if entry["Type"] == "language" and "Deprecated" not in entry and "." not in entry["Subtag"]:
            for description in entry["Description"]:
                names.setdefault(description.partition(" (")[0].lower(), entry["Subtag"])
    return names


def get_base_language(tag: str) -> str:
    """Return `tag` without its script or region: `pt-BR` gives `pt`."""
    return canonicalize_language(tag).partition("-")[0]


def get_fallback_output_language(tag: str) -> str | None:
    """Return the language in which a model that does not support `tag` transcribes it, if that is known."""
    return _FALLBACK_OUTPUT_LANGUAGES.get(get_base_language(tag))


def matches_language(language: str, language_range: str) -> bool:
    """Return whether the canonical tag `language` is `language_range` or a variety of it."""
    if language == language_range:
        return True
    has_subtags = set(language_range.split("-")) <= set(language.split("-"))
    return get_base_language(language) == get_base_language(language_range) and has_subtags


def is_unspaced(language: str) -> bool:
    """Return whether `language` is written without spaces between words, so that CER ranks its systems."""
    base, *subtags = canonicalize_language(language).split("-")
    return base in _UNSPACED_LANGUAGES and "Latn" not in subtags


@cache
def load_rules(language: str) -> Rules:
    """Return the rules of `language` with the overrides of its variety, or {} if it has no rule file."""
    base, *subtags = canonicalize_language(language).split("-")
    rules = _read_rule_file(base)
    if "same_as" in rules:
        rules = _merge_rules(_read_rule_file(rules["same_as"]), rules)
    for varieties, overrides in rules.pop("variety", {}).items():
        if set(varieties.split()) & set(subtags):
            rules = {} if overrides.get("unsupported") else _merge_rules(rules, overrides)
    return rules


def _read_rule_file(name: str) -> Rules:
    path = _RULES_DIRECTORY / f"{name}.toml"
    return tomllib.loads(path.read_text("utf-8")) if path.exists() else {}


def _merge_rules(rules: Rules, overrides: Rules, section: str = "") -> Rules:
    merged = dict(rules)
    for key, value in overrides.items():
        if isinstance(value, dict):
            merged[key] = _merge_rules(rules.get(key, {}), value, key)
        elif section == "spell" and key in rules:
            # A later rule for the same number replaces the earlier one.
            merged[key] = f"{rules[key]}; {value}"
        else:
            merged[key] = value
    return merged
