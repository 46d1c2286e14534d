"""The normalizers of other toolkits and papers, with their defects, so that error rates can be compared."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import override

from .base import Normalizer
from .characters import CharacterMap, collapse_spaces, find_characters, find_line_indices, join_lines
from .languages import canonicalize_language, get_base_language, load_rules
from .numbers.finder import NumberFinder
from .numbers.grammar import Grammar, Speller
from .readings import Choice, Parts, PreparedText, deduplicate, get_first_reading

# The repetitions are bounded, so that a loop of opening brackets does not take quadratic time.
_BRACKETED = re.compile(r"[<\[][^>\]\n]{0,2000}+[>\]]")
_PARENTHESIZED = re.compile(r"\([^)\n]{1,2000}+\)")


def _build_category_map(categories: str, replacement: str) -> CharacterMap:
    """Return a map from the Unicode `categories` to `replacement`, and from all whitespace to a space."""

    def map_character(character: str) -> str:
        if character.isspace():
            return " "
        return replacement if unicodedata.category(character)[0] in categories else character

    return CharacterMap(map_character)


_delete_punctuation = _build_category_map("P", "")
_delete_symbols = _build_category_map("SP", "")
_split_at_symbols = _build_category_map("SP", " ")
_split_at_marks_and_symbols = _build_category_map("MSP", " ")


@cache
def _load_num2words(language: str) -> Callable[..., str] | None:
    """Return a function that spells digits in `language`, or None if num2words does not support it."""
    from num2words import CONVERTER_CLASSES, num2words

    # With a hyphen, num2words would read pt-BR as European Portuguese.
    codes = (canonicalize_language(language).replace("-", "_"), get_base_language(language))
    code = next((code for code in codes if code in CONVERTER_CLASSES), None)

    @lru_cache(1 << 14)
    def spell(digits: str, kind: str = "cardinal") -> str:
        try:
            return str(num2words(int(digits), lang=code, to=kind)) if len(digits) <= 18 else digits
        except (OverflowError, NotImplementedError, LookupError):
            return digits

    return spell if code else None


class Identity(Normalizer):
    """Only strips the whitespace around each text."""

    signature = "none"

    @override
    def prepare(self, texts: Sequence[str]) -> list[PreparedText]:
        return [text.strip() for text in texts]


class _LineNormalizer(Normalizer):
    """A normalizer whose `_rewrite` keeps line breaks, and so processes many texts in one call."""

    @override
    def prepare(self, texts: Sequence[str]) -> list[PreparedText]:
        return [*collapse_spaces(self._rewrite(join_lines(texts))).split("\n")] if texts else []

    def _rewrite(self, lines: str) -> str:
        raise NotImplementedError


class WhisperBasic(_LineNormalizer):
    """Whisper's `BasicTextNormalizer`."""

    signature = "whisper-basic/1"

    @override
    def _rewrite(self, lines: str) -> str:
        lines = _PARENTHESIZED.sub("", _BRACKETED.sub("", lines.lower()))
        return _split_at_marks_and_symbols(unicodedata.normalize("NFKC", lines)).lower()


class Iberian(_LineNormalizer):
    """Lowercases, deletes punctuation and then spells digits, in the order of the Iberian benchmark."""

    def __init__(self, language: str) -> None:
        super().__init__(language)
        self._spell = None if get_base_language(language) == "tr" else _load_num2words(language)
        self.signature = "iberian/1" if self._spell else "iberian/1+numbers-left-alone"

    @override
    def _rewrite(self, lines: str) -> str:
        lines, spell = _delete_punctuation(lines.lower()), self._spell
        if spell is None:
            return lines
        return re.sub("[0-9]+", lambda match: _delete_punctuation(f" {spell(match[0])} ".lower()), lines)


class Camoes(_LineNormalizer):
    """Removes case, punctuation, annotations and fillers, and spells numbers in European Portuguese."""

    signature = "camoes/1"
    skips_empty = True
    _ANNOTATION = re.compile(r"\{[^}\n]{0,2000}+\}|(?<![\w%])[%&#@][^\W\d]+")
    # Excludes é, ah and ai, which are words as often as they are hesitations.
    _FILLER = re.compile(
        r"(?<!\S)(?:e+h+m*|é+h+|a{2,}h*|ah{2,}|ahn|h?ã+[hm]*|h+u+m+|h+m+|m{3,}|u+h+m*|é{2,})(?!\S)"
    )
    _NUMBER = re.compile(r"([0-9]{1,3}(?:\.[0-9]{3})+(?![0-9])|[0-9]+)(?:,([0-9]+)|\.?([ºª]))?( ?[%€])?")

    @override
    def _rewrite(self, lines: str) -> str:
        lines = unicodedata.normalize("NFC", lines).lower()
        for pattern in (_BRACKETED, _PARENTHESIZED, self._ANNOTATION):
            lines = pattern.sub(" ", lines)
        return self._FILLER.sub("", _split_at_symbols(self._NUMBER.sub(self._spell_number, lines)))

    @staticmethod
    def _spell_number(match: re.Match[str]) -> str:
        spell = _load_num2words("pt")
        assert spell is not None
        whole, fraction, ordinal, unit = match.groups("")
        words = spell(whole.replace(".", ""), "ordinal" if ordinal else "cardinal")
        if ordinal == "ª":
            words = re.sub(r"o\b", "a", words)
        if fraction:
            rest = fraction.lstrip("0")
            zeros = ["zero"] * (len(fraction) - len(rest))
            words = " ".join([words, "vírgula", *zeros, spell(rest) if rest else ""])
        unit_names = {"": "", "%": "por cento", "€": "euro" if words == "um" else "euros"}
        return f" {words} {unit_names[unit.strip()]} "


class Taigi(_LineNormalizer):
    """Spells numbers in Han characters and removes case and punctuation. It does not convert the script."""

    signature = "taigi/1"

    def __init__(self, language: str) -> None:
        super().__init__(language)
        self._number_finder = NumberFinder(Grammar(load_rules("nan"), separator=""), fold=str)

    @override
    def _rewrite(self, lines: str) -> str:
        lines = unicodedata.normalize("NFKC", lines).replace("〇", "零")
        texts = lines.split("\n")
        for index in find_line_indices(find_characters(string.digits, lines), lines):
            texts[index] = self._spell_numbers(texts[index])
        return _delete_symbols("\n".join(texts)).lower()

    def _spell_numbers(self, text: str) -> str:
        parts, offset = [], 0
        for start, end, choice in self._number_finder.find_numbers(text):
            parts += [text[offset:start], get_first_reading([choice])]
            offset = end
        return "".join(parts) + text[offset:]


_RO_SCALES = {
    "mie": 10**3,
    "mii": 10**3,
    "milion": 10**6,
    "milioane": 10**6,
    "miliard": 10**9,
    "miliarde": 10**9,
}
# The words of each unit, and the texts that may replace them directly after digits, without punctuation.
_RO_UNITS = {
    "la sută": [""],
    "lei": [" ron", "ron"],
    "euro": [" €", "€", " eur"],
    "dolari": [" $", "$", " usd"],
    "kilometri": [" km"],
    "metri": [" m"],
    "centimetri": [" cm"],
    "kilograme": [" kg"],
    "grade celsius": ["°c", " °c"],
    "grade": ["°"],
}
_RO_MAX_NUMBER_WORDS = 24


class RoN3ws(_LineNormalizer):
    """RO-N3WS's relaxed WER. It generates the reference variants in digits, which are unreleased."""

    signature = "ro-n3ws/1+variants-generated-if-none"

    def __init__(self, language: str) -> None:
        super().__init__(language)
        self._spell = spell = Speller(load_rules("ro")["spell"]).spell
        one_word_numbers = [*range(20), *range(20, 100, 10)]
        self._values = {word: number for number in one_word_numbers for word in spell(number, "cardinal")}
        self._ordinals = {"întâi": "1"}
        for suffix in ("lea", "a"):
            self._ordinals |= {
                text: f"{number}{suffix}" for number in range(2, 101) for text in spell(number, suffix)
            }
        self._first_words = {*self._values, *(text.split()[0] for text in self._ordinals)}

    @override
    def _rewrite(self, lines: str) -> str:
        return _delete_punctuation(lines.lower())

    @override
    def prepare_pairs(
        self, references: list[str], predictions: list[str], is_sole_reference: Sequence[bool]
    ) -> tuple[list[PreparedText], list[PreparedText]]:
        prepared_references, prepared_predictions = self.prepare(references), self.prepare(predictions)
        for index, prediction in enumerate(prepared_predictions):
            # A variant in digits can only match a prediction that has digits.
            if is_sole_reference[index] and any(map(str.isdecimal, str(prediction))):
                prepared_references[index] = self._add_variants(str(prepared_references[index]).split())
        return prepared_references, prepared_predictions

    def _add_variants(self, words: list[str]) -> Parts:
        parts: Parts = []
        start = 0
        while start < len(words):
            end, variants = self._find_variants(words, start)
            text = " ".join(words[start:end])
            parts.append(Choice(deduplicate([text, *variants])) if variants else text)
            start = end
        return parts

    def _find_variants(self, words: list[str], start: int) -> tuple[int, list[str]]:
        """Return the end of the number and unit at `start`, or of one word, and its forms in digits."""
        if words[start] not in self._first_words:
            return start + 1, []
        for length in (3, 1):  # An ordinal has three words or one.
            if ordinal := self._ordinals.get(" ".join(words[start : start + length])):
                return min(start + length, len(words)), [ordinal]
        end, value = self._parse_number(words, start)
        if value is None:
            return start + 1, []
        forms = list(self._format_digits(value, words[start:end]))
        if words[end : end + 1] == ["virgulă"]:
            decimals_end, decimals = self._parse_decimals(words, end + 1)
            if decimals:
                end, forms = decimals_end, [f"{value}{decimals}"]
        suffixes = [""]
        # "de" links a number to its noun, unless the number ends in 01 to 19.
        if words[end : end + 1] == ["de"] and (value % 100 >= 20 or value % 100 == 0):
            end, suffixes = end + 1, ["", " de"]
        for unit, abbreviations in _RO_UNITS.items():
            if words[end : end + len(unit.split())] == unit.split():
                end += len(unit.split())
                suffixes = [suffix + text for suffix in suffixes for text in (f" {unit}", *abbreviations)]
                break
        return end, [form + suffix for form in forms for suffix in suffixes]

    def _parse_number(self, words: list[str], start: int) -> tuple[int, int | None]:
        """Return the end and the value of the longest run of `words` from `start` that spells one number."""
        result: tuple[int, int | None] = (start, None)
        total = group = 0
        is_decimal_part = words[start - 1 : start] == ["virgulă"]
        for end, word in enumerate(words[start : start + _RO_MAX_NUMBER_WORDS], start + 1):
            if word in self._values:
                group += self._values[word]
            elif word in ("sută", "sute"):
                group *= 100
            elif word in _RO_SCALES and not is_decimal_part:
                total, group = total + group * _RO_SCALES[word], 0
            elif word not in ("și", "de"):
                break
            value = total + group
            if value < 10**12 and " ".join(words[start:end]) in self._spell(value, "cardinal"):
                result = end, value
        return result

    def _parse_decimals(self, words: list[str], start: int) -> tuple[int, str]:
        """Return the end of the consecutive numbers at `start`, and their concatenated digits."""
        digits = ""
        while len(digits) < 6:
            start, value = self._parse_number(words, start)
            if value is None:
                break
            digits += str(value)
        return start, digits

    @staticmethod
    def _format_digits(value: int, words: list[str]) -> Iterator[str]:
        """Yield the ways to write `value` in digits, given the `words` that spell it."""
        yield str(value)
        if value >= 10_000:
            yield f"{value:,}".replace(",", " ")
        scale = _RO_SCALES.get(words[-1])
        if scale and value // scale < 10**6:
            if words[-2] == "de":
                yield f"{value // scale} de {words[-1]}"
            yield f"{value // scale} {words[-1]}"
