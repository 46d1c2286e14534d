"""The mapping from BCP 47 tags to the language codes of any model or service.

An adapter lists its model's codes as the model spells them (`eu`, `eus_Latn`, `<eus>`, `es-ES`). A tag maps
to the code with the smallest CLDR distance.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache

import langcodes

from asr_atlas.systems.base import LanguageChoice
from asr_atlas.text.languages import canonicalize_language, get_base_language

_SCRIPTS = {
    "simplified": "Hans",
    "traditional": "Hant",
    "latin": "Latn",
    "cyrillic": "Cyrl",
    "arabic": "Arab",
}
# Codes that models use interchangeably.
_EQUIVALENT_LANGUAGES = {"nb": "no", "tl": "fil"}
# The CLDR distance up to which speakers of one language are expected to read another.
_MAX_RELATED_DISTANCE = 45


def choose_language(
    language: str, codes: Collection[str], *, detect: bool = False, required: bool = False
) -> LanguageChoice:
    """Choose the code for `language` among `codes`, or no code if none matches or `detect` is set.

    With `required`, a code is always chosen: a match, or else a related language, or else English.
    """
    if code := find_model_code(language, codes):
        return LanguageChoice(None if detect and not required else code, supported=True)
    if not required:
        return LanguageChoice(None, supported=False)
    fallback = _find_related_code(language, codes) or find_model_code("en", codes) or next(iter(codes))
    return LanguageChoice(fallback, supported=False)


def find_model_code(language: str, codes: Iterable[str]) -> str | None:
    """Return the code among `codes` that denotes `language` and is closest in script and region, or None."""
    key = _get_language_key(language)
    tags = {code: tag for code in codes if (tag := parse_model_code(code)) and _get_language_key(tag) == key}
    # In a tie, a code with a region or script is safer: bare "es" is American Spanish to Nemotron.
    return min(
        tags,
        key=lambda code: (_compute_distance(language, tags[code]), "-" not in tags[code], len(code)),
        default=None,
    )


def has_language(codes: Iterable[str], language: str) -> bool:
    """Return whether any of `codes` denotes `language`."""
    return find_model_code(language, codes) is not None


def choose_locale(language: str, locales: Iterable[str]) -> str:
    """Return the match for `language` among `locales`, or else `language` with its most likely region."""
    region = langcodes.Language.get(canonicalize_language(language)).maximize().territory
    return find_model_code(language, locales) or f"{get_base_language(language)}-{region}"


def format_base_languages(locales: Iterable[str]) -> str:
    """Return the distinct languages of `locales`, separated by spaces as in a catalogue declaration."""
    return " ".join(dict.fromkeys(get_base_language(str(parse_model_code(locale))) for locale in locales))


def get_english_name(language: str) -> str | None:
    """Return the English name of `language` for a prompt, or None if Whisper's table does not have it."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    code = find_model_code(language, LANGUAGES)
    return str(LANGUAGES[code]).title() if code else None


@cache
def parse_model_code(code: str) -> str | None:
    """Return the tag of `code`: `jv` for `<|jw|>`, `zh-Hans` for `cmn-script_simplified`, None for `auto`."""
    language, *suffixes = re.split(r"[-_]", code.strip("<|>_"))
    subtags = [_SCRIPTS.get(suffix, suffix) for suffix in suffixes if suffix != "script"]
    # Dialect suffixes that BCP 47 does not know are dropped.
    for count in range(len(subtags), -1, -1):
        if len(language) in (2, 3) and langcodes.tag_is_valid(tag := "-".join([language, *subtags[:count]])):
            return canonicalize_language(tag)
    return None


def _find_related_code(language: str, codes: Collection[str]) -> str | None:
    """Return the code among `codes` of the nearest language that speakers of `language` can read, or None."""
    distances = {code: _compute_distance(language, tag) for code in codes if (tag := parse_model_code(code))}
    related = [code for code, distance in distances.items() if distance <= _MAX_RELATED_DISTANCE]
    nearest = min(related, key=distances.__getitem__, default=None)
    if nearest and (region := langcodes.Language.get(canonicalize_language(language)).territory):
        # The region determines the script: nan-TW gets Traditional Chinese.
        return find_model_code(f"{get_base_language(str(parse_model_code(nearest)))}-{region}", codes)
    return nearest


def _get_language_key(tag: str) -> str:
    return _EQUIVALENT_LANGUAGES.get(get_base_language(tag), get_base_language(tag))


def _compute_distance(language: str, tag: str) -> int:
    return langcodes.tag_distance(canonicalize_language(language), tag)
