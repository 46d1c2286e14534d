"""Finds the written numbers in a text, with regular expressions built from a language's rules."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise
from string import ascii_lowercase
from typing import NamedTuple

from ..readings import Choice, deduplicate
from .grammar import Grammar, Readings, expand_template
from .verbalization import (
    Amount,
    Context,
    find_entry,
    verbalize_amount,
    verbalize_date,
    verbalize_fraction,
    verbalize_time,
)

FRACTION_SIGNS = "¼½¾⅓⅔⅕⅛"

_LETTER = r"[^\W\d_ºª]"
# A longer run of digits is a recognizer's loop. It stays one word, and so counts as an error.
_OVERLONG = r"\d(?:[.,]?\d){40,}"
_DATE = (
    r"(?<![\d./-])(?P<date>[0-3]?\d(?P<mark>[./-])[0-3]?\d(?P=mark)[12]\d{3}|[12]\d{3}-[01]\d-[0-3]\d)"
    r"(?![./-]?\d)"
)
_FRACTION = rf"(?<![\d/])(?P<fraction>[1-9]\d?/[1-9]\d?)(?![/.,]?\d)|(?P<vulgar>[{FRACTION_SIGNS}])"
# Roman numerals up to 89. In lowercase, only the forms that are not common words match.
_ROMAN = (
    r"(?<![\w·&])(?P<roman>(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3})|(?=[xi][ivx]|vii)x{0,3}(?:ix|iv|v?i{0,3}))"
    rf"(?<=\w)(?P<roman_mark>-{_LETTER}+)?(?![\w·&])"
)
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_NEXT_WORD = re.compile(rf" ({_LETTER}+)")
_DIGIT_SERIES = re.compile(r"\d(?:[ -]?\d){6,}")
_RANGE_LINK = re.compile(rf" ?[-–~] ?| ?({_LETTER}+) ?")
_DOTTED_TIME = re.compile(r"([01]?\d|2[0-4])\.([0-5]\d)")


class Span(NamedTuple):
    """The character offsets of a part of a text, and what replaces that part."""

    start: int
    end: int
    replacement: str | Choice


class NumberFinder:
    """Finds numbers by `grammar`. `fold` converts lines of readings to the form of the text around them."""

    def __init__(self, grammar: Grammar, fold: Callable[[str], str]) -> None:
        self._grammar = grammar
        self._fold = fold
        self._start_pattern = re.compile(_build_start_pattern(grammar))
        self._get_choice = lru_cache(1 << 14)(self._build_choice)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(_build_number_pattern(self._grammar))

    @cached_property
    def _month_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"\.? (?:de |d'|of )?{_build_alternation(self._grammar.months)}(?!{_LETTER})")

    def find_numbers(self, text: str) -> Iterator[Span]:
        """Yield each number in `text`, which still has its case and punctuation, with its readings."""
        has_capitals = not text.islower()
        for match in self._iterate_matches(text):
            if not match["roman"] or self._is_roman_numeral(match):
                context = self._build_context(match, has_capitals) if match["number"] else Context()
                yield Span(*match.span(), self._get_choice(match[0], match.groups(), context))

    def _iterate_matches(self, text: str) -> Iterator[re.Match[str]]:
        """Yield the non-overlapping matches. One is tried at each possible start, and after each match."""
        end = 0
        for candidate in self._start_pattern.finditer(text):
            start = candidate.start()
            while start >= end and (match := self._pattern.match(text, start)):
                yield match
                start = end = match.end()

    def _is_roman_numeral(self, match: re.Match[str]) -> bool:
        """Return whether `match` is a numeral. A single letter needs a context, as in "Felipe V"."""
        text, (start, end) = match.string, match.span("roman")
        if end - start > 1:
            return True
        if match["roman"] in self._grammar.numbers.get("not_roman", "L") or text.startswith("'", end):
            return False
        follows_lowercase = start > 1 and text[start - 2].islower()
        return follows_lowercase or text.startswith(".", end) or text[end + 1 : end + 3].istitle()

    def _build_context(self, match: re.Match[str], has_capitals: bool) -> Context:
        grammar, text, (start, end), number = self._grammar, match.string, match.span(), match["number"]
        next_match = _NEXT_WORD.match(text, end)
        next_word = next_match[1] if next_match else ""
        is_day = len(number) <= 2 and self._is_next_to_month(match)
        if "year_mark" in grammar.numbers:
            has_year_mark = text.startswith(grammar.numbers["year_mark"], end)
            is_year = has_year_mark and len(number) == 4
        else:
            has_year_mark = False
            is_year = len(number) == 4 and number.isdecimal() and bool(grammar.spell(int(number), "year"))
        return Context(
            precedes_word=bool(next_word),
            precedes_noun=bool(next_word) and not is_day and next_word.lower() not in grammar.function_words,
            # A lowercase letter shows that a full stop ends no sentence, but only in text that has capitals.
            precedes_lowercase=next_word.islower() and (start == 0 or has_capitals),
            is_day=is_day,
            is_year=is_year,
            in_series=len(number) == 2 and (has_year_mark or _is_in_series(match)),
            starts_range=self._starts_range(match),
        )

    def _is_next_to_month(self, match: re.Match[str]) -> bool:
        if self._month_pattern.match(match.string, match.end()):
            return True
        if not self._grammar.numbers.get("month_first"):
            return False
        previous_words = match.string[max(match.start() - 12, 0) : match.start()].lower().split()
        return bool(previous_words) and previous_words[-1] in self._grammar.months

    def _starts_range(self, match: re.Match[str]) -> bool:
        """Return whether `match` starts a range such as `$2 to $4`, whose unit may be spoken only once."""
        unit = match["leading"] or match["unit"]
        link = _RANGE_LINK.match(match.string, match.end()) if unit else None
        if not link or (link[1] and link[1] not in self._grammar.range_words):
            return False
        other = self._pattern.match(match.string, link.end())
        return other is not None and unit == (other["leading"] or other["unit"])

    def _build_choice(self, text: str, values: tuple[str | None, ...], context: Context) -> str | Choice:
        """Return the readings of `text`, given the `values` of the pattern's groups."""
        indices = self._pattern.groupindex
        groups = {name: value for name, index in indices.items() if (value := values[index - 1])}
        if "overlong" in groups:
            return text
        if_written: Sequence[str] = ()
        if "number" in groups:
            readings, if_written = self._verbalize_number(groups, context)
        elif "hour" in groups:
            readings, if_written = self._verbalize_time(groups["hour"], groups["minute"])
        else:
            readings = self._verbalize_other(text, groups)
        if ending := groups.get("ending"):
            readings = readings.transform(lambda texts: self._add_ending(texts, ending))
            if_written = self._add_ending(if_written, ending)
        if "roman" in groups:
            # It stays as letters unless the other transcript has the number, since XL and VI are also words.
            if_written = readings.strict
            readings = Readings([text, text.lower()], [*readings.strict, *readings.loose])
        # These are the fields of `Choice`. One call folds them all, which is faster than three.
        tiers = (readings.strict or [text], readings.loose, if_written)
        folded = iter(self._fold("\n".join(chain(*tiers))).split("\n"))
        return Choice(*[deduplicate(islice(folded, len(tier))) for tier in tiers])

    def _verbalize_number(self, groups: dict[str, str], context: Context) -> tuple[Readings, Sequence[str]]:
        """Return the readings, and those that only match a number that is also written in digits."""
        grammar, number = self._grammar, groups["number"]
        if "dot" in groups or "ending" in groups:
            context = context._replace(precedes_noun=False)
        minus = groups.get("minus") or groups.get("inner_minus", "")
        unit = groups.get("leading") or groups.get("unit", "")
        amount = Amount(number, minus, groups.get("scale", ""), unit, groups.get("ordinal", ""), context)
        readings = verbalize_amount(grammar, amount)
        if context.starts_range:
            bare_amount = amount._replace(unit="", context=context._replace(precedes_noun=False))
            readings += verbalize_amount(grammar, bare_amount)
        if amount.minus or amount.scale or amount.unit or amount.ordinal:
            return readings, ()
        if match := _DOTTED_TIME.fullmatch(number):
            time, if_written = self._verbalize_time(match[1], match[2])
            # Where the full stop is the decimal mark, 20.05 is seldom a time, and never "eight oh five".
            loose = time.loose if grammar.numbers["decimal_mark"] == "," else ()
            return readings + Readings(loose=[*time.strict, *loose]), if_written
        if "dot" in groups and re.fullmatch(r"\d{1,4}|\d{1,3}\.\d{3}", number):
            ordinals = Readings(grammar.list_spellings(int(number.replace(".", "")), "ordinal"))
            if len(number) < 4 and (context.precedes_lowercase or context.is_day or "ending" in groups):
                return ordinals, readings.strict
            is_inside_sentence = context.precedes_word and len(number) < 3
            readings = ordinals + readings if is_inside_sentence else readings + ordinals
        return readings, ()

    def _verbalize_time(self, hour: str, minute: str) -> tuple[Readings, Sequence[str]]:
        return verbalize_time(self._grammar, int(hour), int(minute)), [f"{int(hour)} {minute}"]

    def _verbalize_other(self, text: str, groups: dict[str, str]) -> Readings:
        """Return the readings of a Roman numeral, date, fraction, a.m. or p.m., link or sign."""
        grammar = self._grammar
        if "roman" in groups:
            values = [_ROMAN_VALUES[letter] for letter in groups["roman"].upper()]
            number = sum(-value if value < later else value for value, later in pairwise([*values, 0]))
            mark = groups.get("roman_mark", "")
            if mark in grammar.ordinals:
                return Readings(grammar.list_spellings(number, grammar.ordinals[mark]))
            spellings = grammar.list_spellings(number, "cardinal", "ordinal", "regnal")
            return Readings([spelling + mark for spelling in spellings])
        if "date" in groups:
            return verbalize_date(grammar, re.split(r"\D", groups["date"]))
        if fraction := groups.get("fraction") or groups.get("vulgar"):
            numerator, denominator = re.split(r"\D", unicodedata.normalize("NFKC", fraction))
            return verbalize_fraction(grammar, int(numerator), int(denominator))
        if "meridiem" in groups:
            return Readings(expand_template(f"{groups['meridiem']}( |)m"))
        return grammar.fill(grammar.links[text] if "link" in groups else find_entry(grammar.signs, text))

    def _add_ending(self, texts: Sequence[str], ending: str) -> list[str]:
        """Return `texts` with `ending` joined by the `joins` rules, and as a word if it has no apostrophe."""
        letters = self._fold(ending).replace(" ", "")
        marked = (f"{text.strip()}+{letters}" for text in texts)
        joined = [result for text in marked for result in self._grammar.joins.apply_first(text)]
        separate = [] if ending[0] == "'" else [f"{text} {letters}" for text in texts]
        return [text.replace("+", "") for text in joined] + separate


def _is_in_series(match: re.Match[str]) -> bool:
    """Return whether the number is one group of a long series of digits, such as a telephone number."""
    series = _DIGIT_SERIES.finditer(match.string, max(match.start() - 16, 0), match.end() + 16)
    return any(digits.start() <= match.start("number") < digits.end() for digits in series)


def _build_start_pattern(grammar: Grammar) -> str:
    """Return a pattern for the offsets where a number may start. Trying every offset would be much slower."""
    if not grammar.separator:
        return r"[^\u3400-\u9fff]"
    initials = {"i", "v", "x", *(word[0] for word in [*grammar.signs, *grammar.currency_signs])}
    other_letters = "".join(letter for letter in ascii_lowercase if letter not in initials)
    return rf"[^ {other_letters}à-ÿ](?<!\w[a-z])"


def _build_number_pattern(grammar: Grammar) -> str:
    """Return a pattern for one number, link or sign. The named groups that match identify its kind."""
    letter = _get_letter_pattern(grammar)
    time_mark = _build_word_pattern(grammar, grammar.clock.get("marks", "").split())
    time = (
        rf"(?<![\d:])(?P<hour>[01]?\d|2[0-4])(?::|h|\.(?=\d\d ?{time_mark}))(?P<minute>[0-5]\d)(?![:.,]?\d)"
        rf"(?: ?{time_mark})?"
    )
    number = "|".join([_DATE, time, _FRACTION, _build_amount_pattern(grammar), _ROMAN])
    dot = r"(?P<dot>\.(?![.\d]))?" if grammar.numbers.get("ordinal_dot") else ""
    return (
        rf"(?P<overlong>{_OVERLONG})|(?<=\d) ?(?P<meridiem>[AaPp])\.? ?[Mm](?!{letter}|')"
        rf"|(?<=[\d%])(?P<link>{_build_alternation(grammar.links)})(?=[$€£%]?\d)"
        rf"|(?:{number}){dot}(?P<ending>{grammar.numbers.get('ending', '(?!)')})?"
        rf"|(?:(?<!{letter})|(?!{letter}))(?P<sign>{_build_word_pattern(grammar, grammar.signs)})"
    )


def _build_amount_pattern(grammar: Grammar) -> str:
    """Return a pattern for digits with an optional minus sign, and an ordinal mark or a scale and a unit."""
    letter, rules = _get_letter_pattern(grammar), grammar.numbers
    # After these characters a dash is a hyphen or a range, and not a minus sign.
    not_before_minus = r"\w%°)€$.-" if grammar.separator else r"A-Za-z0-9%°)年月日號号點点分時时-"
    leading_unit = _build_alternation([*grammar.currency_signs, *rules.get("leading_units", ())])
    prefix = (
        rf"(?P<minus>(?<![{not_before_minus}])[-–])?"
        rf"(?:(?<!{letter})(?P<leading>{leading_unit}) ?(?P<inner_minus>-)?)?"
    )
    forms = [
        r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?",  # 1.234,5
        r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?",  # 1,234.5
        r"[1-9]\d{0,2}(?:'\d{3})+(?:[.,]\d+)?",  # 1'234.5
        r"(?<!\b\d\d\d )[1-9]\d{0,2}(?: \d{3}){1,4}(?:[.,]\d+)?(?! \d{3}\b)",  # 1 234,5
        r"\d+(?:[.,]\d+|'\d\d?)" if rules["decimal_mark"] == "," else r"(?:\d+|(?<![\w.]))\.\d+",
    ]
    digits = rf"(?<!\d[.,])(?:{'|'.join(forms)})(?![.,]?\d)|\d+"
    # No ordinal mark follows a decimal, and the º of ºC starts a temperature.
    ordinal = (
        rf"(?<![.,']\d)(?<![.,']\d\d)(?<!\d{{10}})(?![º°] ?[CF]\b)"
        rf"(?P<ordinal>{_build_alternation(grammar.ordinals)})(?!{letter}|\d)"
    )
    linker = f"(?: {rules['written_linker']}(?= ))?" if "written_linker" in rules else ""
    # After a currency sign, m is a million and not a metre.
    million = rf"|(?(leading)m(?!{letter})|(?!))" if "M" in grammar.scales else ""
    scale = rf"{linker} ?(?P<scale>{_build_word_pattern(grammar, grammar.scales)}{million})"
    # A currency in words matters only for its cents, so it matches only directly after the digits.
    currency_word = _build_word_pattern(grammar, grammar.units.keys() - grammar.unit_signs)
    unit_sign = _build_word_pattern(grammar, grammar.unit_signs)
    unit = (
        rf"(?(scale)(?:{rules.get('before_unit', '')})?|{linker})[ -]?"
        rf"(?P<unit>{unit_sign}|(?(scale)(?!)|(?<=\d ){currency_word}))(?!(?<=[%€$£])\d)"
    )
    return rf"{prefix}(?P<number>{digits})(?:{ordinal}|(?:{scale})?(?(leading)|(?:{unit})?))"


def _get_letter_pattern(grammar: Grammar) -> str:
    # In scripts without spaces a word directly follows a number, so only Latin letters continue a unit.
    return _LETTER if grammar.separator else "[A-Za-z]"


def _build_word_pattern(grammar: Grammar, words: Iterable[str]) -> str:
    """Return a pattern for one of `words`. A letter may follow a sign such as %, but not another letter."""
    letter = _get_letter_pattern(grammar)
    return rf"{_build_alternation(words)}(?:(?<!{letter})|(?!{letter}|\d))"


def _build_alternation(words: Iterable[str]) -> str:
    """Return a pattern for the longest of `words`. Lowercase ones of three letters or more ignore case."""
    alternatives = [
        f"(?i:{re.escape(word)})" if word.islower() and len(word) > 2 else re.escape(word)
        for word in sorted(words, key=len, reverse=True)
    ]
    return f"(?:{'|'.join(alternatives) or '(?!)'})"
