"""Looking up a normalizer, and applying it to one text."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from ..utils.errors import InputError
from .base import Normalizer
from .custom import CustomNormalizer
from .equivalences import read_equivalences
from .fair import Fair
from .languages import canonicalize_language
from .papers import Camoes, Iberian, Identity, RoN3ws, Taigi, WhisperBasic
from .readings import deduplicate, iterate_readings

type NormalizerChoice = str | Callable[[str], str] | Normalizer

_NORMALIZER_CLASSES: dict[str, type[Normalizer]] = {
    "fair": Fair,
    "none": Identity,
    "whisper-basic": WhisperBasic,
    "iberian": Iberian,
    "camoes": Camoes,
    "ro-n3ws": RoN3ws,
    "taigi": Taigi,
}
NORMALIZER_NAMES = tuple(_NORMALIZER_CLASSES)

_get_custom_normalizer = lru_cache(32)(CustomNormalizer)
_add_equivalences: Callable[..., Normalizer] = lru_cache(32)(Normalizer.with_equivalences)


@cache
def _get_built_in_normalizer(name: str, language: str) -> Normalizer:
    return _NORMALIZER_CLASSES[name](language)


def get_normalizer(
    choice: NormalizerChoice, language: str, equivalences: str | Path | None = None
) -> Normalizer:
    """Return a normalizer. A name never loads code: `custom.load_normalizer` does that.

    Args:
        choice: One of NORMALIZER_NAMES, a function from text to text, or a `Normalizer`.
        language: A BCP 47 tag or an English name.
        equivalences: The path of a file with a group of equal spellings on each line.

    Raises:
        InputError: If the name or the language is unknown, or the file is invalid.
    """
    language = canonicalize_language(language)
    if isinstance(choice, Normalizer):
        normalizer = choice
    elif callable(choice):
        build = _get_custom_normalizer if isinstance(choice, Hashable) else CustomNormalizer
        normalizer = build(choice, language)
    elif choice in NORMALIZER_NAMES:
        normalizer = _get_built_in_normalizer(choice, language)
    else:
        raise InputError(f"Unknown normalizer {choice!r}. Choose from {', '.join(NORMALIZER_NAMES)}.")
    if equivalences is None:
        return normalizer
    return _add_equivalences(normalizer, read_equivalences(Path(equivalences), language))


def normalize(
    text: str, language: str, normalizer: NormalizerChoice = "fair", equivalences: str | Path | None = None
) -> str:
    """Return `text` in the form in which it is compared, with each number in its default reading.

    Args:
        text: One transcript.
        language: A BCP 47 tag or an English name.
        normalizer: A built-in normalizer's name, or a function from text to text.
        equivalences: The path of a file with a group of equal spellings on each line.
    """
    if not isinstance(text, str):
        raise InputError(f"`text` must be one string, not a {type(text).__name__}.")
    return get_normalizer(normalizer, language, equivalences)(text)


def readings(text: str, language: str, max_count: int = 100) -> list[str]:
    """Return up to `max_count` valid readings of `text` under `fair`, starting with the default one."""
    fair = get_normalizer("fair", language)
    return list(deduplicate(islice(iterate_readings(fair.prepare([text])[0], fair.separator), max_count)))
