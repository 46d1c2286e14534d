"""The numbers in a transcript, and the other ways to write them.

The normalizer's rules only spell digits out. To parse words, this module proposes a value and accepts it if
those rules give the same spelling, so no language needs further rules.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex

from asr_atlas.text.languages import is_unspaced, load_rules
from asr_atlas.text.normalizers import normalize, readings
from asr_atlas.text.numbers.grammar import Grammar

_DIGITS = regex.compile(r"(?:%\s?)?\d+(?:[.,:]\d+)*(?:\s?%)?")
_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+(?:['’·][^\W\p{Han}]+)*")
_NUMERAL = regex.compile(r"\d|^[IVXL]+$")
_PHRASE = regex.compile(r"[\w'’·]+(?:[\s-]+[\w'’·]+)*")
# Replaces a word that must not be parsed. It occurs in no spelling of a number.
_NO_MATCH = "#"
# A conjunction, such as Basque "eta" or German "und", may follow the thousands.
_MAX_CONJUNCTION_LENGTH = 3
# German and English read these in hundreds, and Chinese digit by digit.
_YEARS = range(1010, 2100)


def find_digit_readings(text: str, language: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each number that `text` writes in digits, with its readings if `language` has number rules."""
    for digits in _DIGITS.findall(text):
        yield digits, [reading for reading in readings(digits, language) if not _DIGITS.search(reading)]


def formatting_variants(text: str, language: str) -> list[str]:
    """Return `text` in each common style of writing numbers in `language`, except `text` itself.

    The styles are plain digits and typeset digits, each for all numbers and for those from 10 up, and words.
    A language without number rules has no variants.
    """
    rules = load_rules(language)
    if "numbers" not in rules:
        return []
    numbers = list(_load_parser(language).find_numbers(text))

    def rewrite_numbers(min_value: int, typeset: bool) -> str:
        variant = text
        for start, end, number in reversed(numbers):
            if number.value >= min_value or not number.plain.isdecimal():
                variant = variant[:start] + (number.typeset if typeset else number.plain) + variant[end:]
        return variant

    variants = [rewrite_numbers(min_value, typeset) for min_value in (0, 10) for typeset in (False, True)]
    if linker := rules["numbers"].get("written_linker"):
        # Romanian says "trei mii de lei", and recognizers write "3.000 lei".
        pattern = rf"(?<=[2-9]\d|00) {linker}(?= )"
        variants += [regex.sub(pattern, "", variant) for variant in variants if variant != text]
    if _DIGITS.search(text):
        variants.append(normalize(text, language))
    return [variant for variant in dict.fromkeys(variants) if variant != text]


class _Number(NamedTuple):
    """A number that was parsed from words."""

    # The offset after its spelling, in the `letters` of its phrase.
    end: int
    # The integer part.
    value: int
    plain: str
    # With thousands separators, or a word for the millions.
    typeset: str


class _NumberParser:
    """Parses the numbers that are spelled in `language`.

    The `_parse` methods take `letters`, a normalized phrase without spaces; `start`, an offset in it; and
    `ends`, which maps the offset of each word's end in `letters` to that in the original text.
    """

    def __init__(self, language: str) -> None:
        self._language, self._unspaced = language, is_unspaced(language)
        rules = load_rules(language)
        self._grammar = Grammar(rules, "" if self._unspaced else " ")
        self._decimal_mark = rules["numbers"].get("decimal_mark", ",")
        self._normalize_word = cache(self._normalize_spelled_word)
        scale = 10_000 if self._unspaced else 1000
        values = [*_YEARS, 0, *(count * scale**power for power in range(3) for count in range(1, scale))]
        # Larger numbers are sums of these values.
        self._values = {spelling: value for value in values for spelling in self._spell(value)}
        self._prefixes = {spelling[:size] for spelling in self._values for size in range(len(spelling) + 1)}
        # The words around 7 and 3 in these readings are the language's "percent" and "point".
        seven, three = self._normalize("7"), self._normalize("3")
        affixes = self._normalize("7%").split(seven)
        self._percent_prefix, self._percent_suffix = affixes if len(affixes) == 2 else ("", "")
        decimal = self._normalize(f"7{self._decimal_mark}3")
        self._decimal_word = decimal.removeprefix(seven).removesuffix(three)

    def find_numbers(self, text: str) -> Iterator[tuple[int, int, _Number]]:
        """Yield the start offset, the end offset and the parse of each spelled number in `text`."""
        for phrase in _PHRASE.finditer(text):
            letters, starts, ends = "", {}, {}
            for word in _WORD.finditer(text, *phrase.span()):
                starts[len(letters)] = word.start()
                letters += self._normalize_word(word[0])
                ends[len(letters)] = word.end()
            parsed_until = 0
            for start in starts:
                if start >= parsed_until and (number := self._parse_amount(letters, start, ends)):
                    parsed_until = number.end
                    yield starts[start], ends[number.end], number

    def _normalize(self, text: str) -> str:
        return normalize(text, self._language).replace(" ", "")

    def _normalize_spelled_word(self, word: str) -> str:
        # The normalizer would spell out digits and Roman numerals, which need no parsing.
        return _NO_MATCH if _NUMERAL.search(word) else self._normalize(word) or _NO_MATCH

    def _spell(self, value: int) -> list[str]:
        return [words.replace(" ", "") for words in self._grammar.list_spellings(value, "cardinal", "year")]

    def _parse_amount(self, letters: str, start: int, ends: dict[int, int]) -> _Number | None:
        """Parse a number or a percentage."""
        prefix, suffix = self._percent_prefix, self._percent_suffix
        has_prefix = prefix and letters.startswith(prefix, start)
        if has_prefix and (number := self._parse_decimal(letters, start + len(prefix), ends)):
            digits = f"{number.plain}%" if self._unspaced else f"%{number.plain}"
            return number._replace(plain=digits, typeset=digits)
        number = self._parse_decimal(letters, start, ends)
        if number is None:
            return None
        if suffix and letters.startswith(suffix, number.end) and number.end + len(suffix) in ends:
            return _Number(number.end + len(suffix), number.value, f"{number.plain}%", f"{number.plain} %")
        # "One" is also the article, and a single Han numeral is as often part of a word.
        if number.plain == "1" or (self._unspaced and number.end - start == 1):
            return None
        return number

    def _parse_decimal(self, letters: str, start: int, ends: dict[int, int]) -> _Number | None:
        integer = self._parse_integer(letters, start, ends)
        if integer is None:
            return None
        end, value = integer
        if self._decimal_word and letters.startswith(self._decimal_word, end):
            fraction_end, fraction = end + len(self._decimal_word), ""
            while part := self._parse_integer(letters, fraction_end, ends):
                fraction_end, digits = part
                fraction += str(digits)
            if fraction:
                decimal = f"{value}{self._decimal_mark}{fraction}"
                return _Number(fraction_end, value, decimal, decimal)
        return _Number(end, value, str(value), self._typeset_integer(value))

    def _parse_integer(self, letters: str, start: int, ends: dict[int, int]) -> tuple[int, int] | None:
        """Return the end and the value of the longest integer that is spelled at `start`."""
        for end, value in sorted(self._propose_integers(letters, start, 10**12), reverse=True):
            if end in ends and letters[start:end] in self._spell(value):
                return end, value
        return None

    def _propose_integers(self, letters: str, start: int, limit: int) -> Iterator[tuple[int, int]]:
        """Yield candidates for the end and value of an integer below `limit`, as sums of decreasing parts."""
        for end in range(start + 1, len(letters) + 1):
            if letters[start:end] not in self._prefixes:
                return
            value = self._values.get(letters[start:end], limit)
            if value < limit:
                yield end, value
            if 1000 <= value < limit:
                for gap in range(_MAX_CONJUNCTION_LENGTH + 1):
                    for rest_end, rest in self._propose_integers(letters, end + gap, value):
                        yield rest_end, value + rest

    def _typeset_integer(self, value: int) -> str:
        """Return `value` with thousands separators, or whole millions as in "3 millones"."""
        millions, remainder = divmod(value, 10**6)
        if remainder or not 1 < millions < 1000 or self._unspaced:
            return f"{value:,}".replace(",", "," if self._decimal_mark == "." else ".")
        words = self._grammar.list_spellings(value, "cardinal")[0].split()
        has_linker = words[-2] == self._grammar.numbers.get("before_scale")
        return " ".join([str(millions), *(words[-2:] if has_linker else words[-1:])])


_load_parser = cache(_NumberParser)
