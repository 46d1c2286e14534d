"""Hints at text that may violate the transcription guidelines: digits, abbreviations and wrong diacritics."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, filterfalse
from typing import NamedTuple

import regex

from asr_atlas.curation.number_forms import find_digit_readings
from asr_atlas.text.languages import get_base_language

GUIDELINES = (
    "Restore the diacritics.",
    "Write numbers out, as they are said.",
    "Expand abbreviations, as they are said.",
    "Keep names as they are pronounced.",
    "Correct the spelling.",
)

# Each language's non-ASCII letters, and the look-alikes that keyboards and models substitute for them.
_ALPHABETS: dict[str, tuple[str, dict[str, str]]] = {
    "ro": ("ăâîșț", {"ş": "ș", "ţ": "ț", "ã": "ă", "ǎ": "ă"}),
    "tr": ("çğıöşüâîû", {"ș": "ş", "ǧ": "ğ", "ý": "ı", "þ": "ş", "ð": "ğ"}),
    "ca": ("àçéèíïóòúü", {"á": "à", "ì": "í", "ù": "ú", "ŀ": "l·"}),
    "es": ("áéíóúüñ", {"à": "á", "è": "é", "ì": "í", "ò": "ó", "ù": "ú"}),
    "gl": ("áéíóúüïñ", {"à": "á", "è": "é", "ì": "í", "ò": "ó", "ù": "ú"}),
    "pt": ("áàâãçéêíóôõúü", {"ă": "ã", "è": "é", "ì": "í", "ò": "ó", "ù": "ú", "ő": "õ"}),
    "eu": ("ñü", {}),
    "de": ("äöüßé", {"ő": "ö", "ű": "ü"}),
}
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
_ABBREVIATION = regex.compile(
    r"\b(?:\p{L}\.){2,}|\b\p{Lu}{2,}\b|\b\p{Latin}{1,4}\.(?=\s+[\p{Ll}\d])|[%&+§°\p{Sc}]"
    # Titles and units have no vowel, unlike nearly every word of these languages.
    r"|(?<![-'’])\b(?i:[b-df-hj-np-tv-xz]{2,4})\b(?![-'’])\.?"
)
# An ASCII word gets a hint if its spelling with diacritics is this many times as frequent in the corpus.
_MIN_ACCENTED_RATIO = 2


class Hint(NamedTuple):
    """Advice on the `text` of a word or number, with `suggestions` that can replace it."""

    text: str
    advice: str
    suggestions: tuple[str, ...] = ()


class HintFinder:
    """Finds hints for transcripts in `language`. Each word's most frequent spelling is taken from `texts`."""

    def __init__(self, language: str, texts: Iterable[str]) -> None:
        self._language = language
        self._letters, self._lookalikes = _ALPHABETS.get(get_base_language(language), ("", {}))
        self._spellings: dict[str, Counter[str]] = defaultdict(Counter)
        self.count_spellings(texts)

    def count_spellings(self, texts: Iterable[str]) -> None:
        """Add the words of `texts` to the known spellings."""
        for token, count in Counter(chain.from_iterable(map(str.split, texts))).items():
            for word in _WORD.findall(unicodedata.normalize("NFC", token)):
                spelling = self._replace_lookalikes(_lowercase(word))
                self._spellings[_strip_diacritics(spelling)][spelling] += count

    def find_hints(self, text: str) -> list[Hint]:
        """Return the distinct hints for `text`: numbers, then abbreviations, then diacritics."""
        hints = [
            Hint(digits, "Write the number as it is said.", tuple(readings[:3]))
            for digits, readings in find_digit_readings(text, self._language)
        ]
        hints += [Hint(match, "If it is said in full, expand it.") for match in _ABBREVIATION.findall(text)]
        hints += filter(None, map(self._find_diacritic_hint, _WORD.findall(text)))
        return list(dict.fromkeys(hints))

    def _find_diacritic_hint(self, word: str) -> Hint | None:
        composed = unicodedata.normalize("NFC", word)
        corrected, lowercase = self._replace_lookalikes(composed), _lowercase(composed)
        if corrected != composed:
            return Hint(word, "This has a look-alike of the right letter.", (corrected,))
        if self._letters and not all(letter.isascii() or letter in self._letters for letter in lowercase):
            return Hint(word, "This has a letter that the language does not use.")
        if lowercase.isascii() and (spellings := self._spellings.get(lowercase)):
            dominant_spelling, count = spellings.most_common(1)[0]
            if dominant_spelling != lowercase and count >= _MIN_ACCENTED_RATIO * spellings[lowercase]:
                suggestion = dominant_spelling.capitalize() if word[0].isupper() else dominant_spelling
                return Hint(word, "Elsewhere this word has diacritics.", (suggestion,))
        return None

    def _replace_lookalikes(self, word: str) -> str:
        for lookalike, letter in self._lookalikes.items():
            word = word.replace(lookalike, letter).replace(lookalike.upper(), letter.upper())
        return word


def _lowercase(word: str) -> str:
    return word.replace("İ", "i").lower()


def _strip_diacritics(word: str) -> str:
    return "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFD", word)))
