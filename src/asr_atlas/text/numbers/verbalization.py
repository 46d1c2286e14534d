"""The valid readings of written numbers: amounts, times, dates and fractions, and the digits in them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from ..readings import deduplicate
from .grammar import Grammar, Noun, Readings

# The rule files spell numbers up to this length. Longer ones are read digit by digit.
_MAX_DIGITS = 15
_NON_DIGIT = re.compile(r"(\D)")


class _Numeral(NamedTuple):
    """The digits before and after the decimal mark."""

    whole: str
    fraction: str = ""

    def multiply(self, factor: int) -> int | None:
        """Return the value times `factor`, or None unless that is an integer of at most _MAX_DIGITS."""
        value, remainder = divmod(int(self.whole + self.fraction) * factor, 10 ** len(self.fraction))
        return None if remainder or value >= 10**_MAX_DIGITS else value


class Context(NamedTuple):
    """The properties of the text around a number that affect its readings."""

    precedes_word: bool = False
    precedes_noun: bool = False
    precedes_lowercase: bool = False
    is_day: bool = False
    is_year: bool = False
    in_series: bool = False  # Two digits of a longer code, such as a telephone number.
    starts_range: bool = False  # As in "$2 to $4".


class Amount(NamedTuple):
    """The parts of a number as written, each "" if absent."""

    number: str
    minus: str
    scale: str
    unit: str
    ordinal: str
    context: Context


def find_entry[T](table: Mapping[str, T], text: str) -> T:
    """Return the value in `table` for `text`, which a pattern matched, possibly ignoring case."""
    if text in table:
        return table[text]
    return next(value for key, value in table.items() if _fold_case(key) == _fold_case(text))


def _fold_case(text: str) -> str:
    # Case-insensitive regular expressions treat all four Turkish forms of i as one letter.
    return text.replace("İ", "i").lower().replace("ı", "i")


def verbalize_amount(grammar: Grammar, amount: Amount) -> Readings:
    """Return the readings of `amount`, starting with the likeliest in its context."""
    if amount.ordinal:
        return _verbalize_ordinal(grammar, amount)
    number, readings = amount.number, Readings()
    for numeral in _parse_numeral(grammar, number):
        readings += _verbalize_quantity(grammar, amount, numeral)
    if amount.minus:
        loose = grammar.fill(grammar.numbers["minus"], n=readings.loose).strict
        return grammar.fill(grammar.numbers["minus"], n=readings.strict) + Readings(loose=loose)
    if amount.unit in grammar.ordinals and number.isdecimal():
        return readings + _verbalize_ordinal(grammar, amount._replace(ordinal=amount.unit, unit=""))
    if amount.unit or amount.scale:
        return readings
    codes = _verbalize_code(grammar, number, amount.context.in_series)
    if number[0] == "0" and len(number) > 2 and number.isdecimal():
        return codes
    if amount.context.is_day and number.isdecimal():
        return Readings(grammar.list_spellings(int(number), "day")) + readings + codes
    return codes + readings if amount.context.is_year else readings + codes


def _verbalize_ordinal(grammar: Grammar, amount: Amount) -> Readings:
    number = int(re.sub(r"\D", "", amount.number))
    ordinals = grammar.list_spellings(number, find_entry(grammar.ordinals, amount.ordinal))
    # The mark may be a letter of a name, as in 802.11a, or a degree sign typed as º.
    as_letters = grammar.concatenate([grammar.list_spellings(number, "cardinal"), [amount.ordinal]])
    readings = Readings(ordinals or as_letters, [*grammar.lenient.add_variants(ordinals), *as_letters])
    if amount.ordinal in grammar.units:
        readings += _verbalize_quantity(grammar, amount._replace(unit=amount.ordinal), _Numeral(str(number)))
    return readings


def _verbalize_quantity(grammar: Grammar, amount: Amount, numeral: _Numeral) -> Readings:
    """Return the readings of `numeral` with the scale word and the unit of `amount`."""
    factor, scale = find_entry(grammar.scales, amount.scale) if amount.scale else (1, None)
    unit = _find_unit(grammar, amount.unit) if amount.unit else None
    # Each is None unless it is an integer: "2.5 million" has no `count`, and a `value` of 2,500,000.
    count, value = numeral.multiply(1), numeral.multiply(factor)
    precedes_noun = amount.context.precedes_noun
    readings = _verbalize_numeral(grammar, numeral, "before_noun" if scale or unit or precedes_noun else "")
    if scale:
        scale_words = list(scale.singular if count == 1 else scale.plural)
        if numeral.fraction:
            scale_words += scale.singular
        scale_words.append(amount.scale.lower())
        readings = readings.transform(lambda texts: _add_noun(grammar, texts, scale_words, count))
        if value is not None:
            readings += _verbalize_cardinal(grammar, value)
    rescaled = _verbalize_with_scale_word(grammar, value) if value and value >= 10**6 else []
    may_need_linker = precedes_noun and (value is None or scale or rescaled or grammar.spell(value, "linker"))
    if unit or may_need_linker:
        # The empty noun adds only the linking word, for a noun that follows in the text.
        nouns = (unit.singular if value == 1 else unit.plural) if unit else ("",)
        readings = readings.transform(lambda texts: _add_noun(grammar, texts, nouns, value, factor))
        rescaled = _add_noun(grammar, rescaled, nouns, 10**6)
    readings += Readings(loose=rescaled)
    if scale or count is not None or len(numeral.whole) > _MAX_DIGITS:
        return readings
    if numeral.fraction.rstrip("0") == "5":
        readings += Readings(loose=_verbalize_half(grammar, int(numeral.whole), unit))
    if unit and unit.is_currency and len(numeral.fraction) <= 2:
        readings += _verbalize_money(grammar, numeral, unit)
    return readings


def _find_unit(grammar: Grammar, text: str) -> Noun:
    """Return the unit written as `text`. An abbreviation is also read as itself, since it may be a word."""
    noun = find_entry(grammar.units, text)
    letters = (text.lower(),) if text[0].isalpha() and text not in grammar.ordinals else ()
    return Noun(noun.singular + letters, noun.plural + letters, noun.is_currency)


def _add_noun(
    grammar: Grammar, numbers: Sequence[str], nouns: Sequence[str], *values: int | None
) -> list[str]:
    """Return each of `numbers` with each of `nouns`, and optionally the linking word that `values` take.

    A linking word, such as Romanian `de`, is optional because it is often unwritten.
    """
    decimal_linkers = grammar.numbers.get("decimal_linker", ())
    linkers_by_value = [grammar.spell(value, "linker") if value else decimal_linkers for value in values]
    linkers = [*deduplicate(linker for linkers in linkers_by_value for linker in linkers), ""]
    if nouns == ("",):  # Before a noun in the text, the default reading has no linker.
        linkers.reverse()
    texts = []
    for noun in deduplicate(nouns):
        if "{n}" in noun:
            texts += [noun.replace("{n}", number) for number in numbers]
        else:
            for linker in linkers:
                texts += [grammar.separator.join((number, linker, noun)) for number in numbers]
    return texts


def _verbalize_with_scale_word(grammar: Grammar, value: int) -> list[str]:
    """Return readings such as `two point five million` and `two and a half million` for 2,500,000."""
    texts: list[str] = []
    for factor, noun in grammar.scale_nouns.items():
        count, remainder = divmod(value, factor)
        if factor >= 10**4 and 0 < count < 10**4 and remainder and remainder % (factor // 100) == 0:
            fraction = f"{remainder * 100 // factor:02}".rstrip("0")
            decimal = _verbalize_numeral(grammar, _Numeral(str(count), fraction))
            texts += _add_noun(grammar, decimal.strict, noun.plural + noun.singular, None)
            if fraction == "5":
                texts += _verbalize_half(grammar, count, noun)
    return texts


def _verbalize_half(grammar: Grammar, count: int, noun: Noun | None) -> Sequence[str]:
    """Return the readings of `count` and a half of `noun`."""
    if "halves" not in grammar.numbers:
        return ()
    nouns = [word for word in noun.singular + noun.plural if "{n}" not in word] if noun else [""]
    if noun and not nouns:
        return _add_noun(grammar, _verbalize_half(grammar, count, None), noun.plural, None)
    numbers = grammar.list_spellings(count, "before_noun", "cardinal")
    # The templates are for a count of 0, of 1, and of more.
    return grammar.fill(grammar.numbers["halves"][min(count, 2)], n=numbers, noun=nouns).strict


def _verbalize_money(grammar: Grammar, numeral: _Numeral, currency: Noun) -> Readings:
    whole, cents = int(numeral.whole), numeral.fraction.ljust(2, "0")
    numbers = grammar.list_spellings(whole, "before_noun", "cardinal")
    units = currency.singular + currency.plural if whole == 1 else currency.plural
    readings = grammar.fill(
        grammar.numbers.get("money" if whole else "cents", ""),
        n=numbers,
        amount=_add_noun(grammar, numbers, units, whole),
        unit=units,
        c=grammar.list_spellings(int(cents), "cardinal"),
        cc=_verbalize_group(grammar, cents),
    )
    return Readings(readings.strict, _exclude_spellings(grammar, readings.loose, whole + int(cents)))


def verbalize_time(grammar: Grammar, hour: int, minute: int) -> Readings:
    """Return the readings of a time. Those on the 12-hour clock are loose, because 15:00 is not 3:00."""
    readings = _fill_clock_templates(grammar, hour, minute)
    if hour > 12 or hour == 0:
        twelve_hour = _fill_clock_templates(grammar, hour % 12 or 12, minute)
        readings += Readings(loose=[*twelve_hour.strict, *twelve_hour.loose])
    if minute:
        return readings.transform(lambda texts: _exclude_spellings(grammar, texts, hour + minute))
    return readings


def _fill_clock_templates(grammar: Grammar, hour: int, minute: int) -> Readings:
    def spell_hour(number: int) -> tuple[str, ...]:
        return grammar.list_spellings(number, "hour") or grammar.list_spellings(number, "cardinal")

    keys = ["any", str(minute), "late" if minute > 30 else "early"] if minute else ["0"]
    return grammar.fill(
        "|".join(grammar.clock[key] for key in keys if key in grammar.clock),
        h=spell_hour(hour),
        next=spell_hour(1 if hour == 12 else hour + 1),
        m=grammar.list_spellings(minute, "cardinal"),
        mm=_verbalize_group(grammar, f"{minute:02}"),
        left=grammar.list_spellings(60 - minute, "cardinal"),
    )


def verbalize_date(grammar: Grammar, groups: list[str]) -> Readings:
    """Return the readings of a date's three `groups` of digits, as numbers and with the month's name."""
    texts = grammar.concatenate(
        [*grammar.list_spellings(int(group), "cardinal")[:1], *_verbalize_group(grammar, group)[:1]]
        for group in groups
    )
    first, second, third = map(int, groups)
    dates = [(third, second, first) if len(groups[0]) == 4 else (first, second, third)]
    if len(groups[0]) < 4 and grammar.numbers.get("month_first"):
        dates.append((second, first, third))
    for day, month, year in dates:
        if 1 <= month <= len(grammar.months) and 1 <= day <= 31:
            texts += grammar.fill(
                grammar.numbers.get("date", ""),
                d=grammar.list_spellings(day, "day", "cardinal"),
                month=[grammar.months[month - 1]],
                m=grammar.list_spellings(month, "day", "cardinal"),
                y=grammar.list_spellings(year, "year", "hundreds", "cardinal"),
            ).strict
    return Readings(texts)


def verbalize_fraction(grammar: Grammar, numerator: int, denominator: int) -> Readings:
    """Return the readings of two numbers around a slash: as a fraction, and separately as in 24/7."""
    numerators = grammar.list_spellings(numerator, "before_noun", "cardinal")
    denominators = grammar.list_spellings(denominator, "cardinal")
    parts = grammar.list_spellings(denominator, "part" if numerator == 1 else "parts")
    named = grammar.fill(grammar.fractions.get(f"{numerator}/{denominator}", ""))
    regular = grammar.fill(grammar.fractions.get("any", ""), n=numerators, d=denominators, part=parts)
    fractions, both_numbers = named + regular, grammar.concatenate([numerators, denominators])
    separate = _exclude_spellings(grammar, both_numbers, numerator + denominator)
    # The fraction may follow an integer: two and a half.
    mixed = Readings(loose=grammar.concatenate([[grammar.numbers.get("and", "")], fractions.strict]))
    if not grammar.separator:
        return fractions + mixed
    if named.strict:
        return fractions + mixed + Readings(loose=separate)
    if numerator < denominator <= 10:
        return fractions + mixed + Readings(separate)
    return Readings(separate) + fractions


def _parse_numeral(grammar: Grammar, text: str) -> list[_Numeral]:
    """Return the numeral that `text` denotes. An ambiguous one, such as 3,000 in Spanish, gives two."""
    parts = _NON_DIGIT.split(text)
    groups, marks = parts[::2], parts[1::2]
    integer = _Numeral("".join(groups))
    if not marks or marks[-1] == " ":
        return [integer]
    decimal = _Numeral("".join(groups[:-1]) or "0", groups[-1])
    if len(marks) > 1:  # 1.234.567 is an integer, and 1.234,5 is a decimal.
        return [integer if len(set(marks)) == 1 else decimal]
    may_group_thousands = 1 <= len(groups[0]) <= 3 and len(groups[1]) == 3 and text[0] != "0"
    if not may_group_thousands:
        return [decimal]
    if marks[0] != grammar.numbers["decimal_mark"]:
        return [integer]
    return [integer, decimal] if re.search(grammar.numbers.get("also_thousands", "$^"), text) else [decimal]


def _verbalize_digits(grammar: Grammar, digits: str) -> Sequence[str]:
    """Return the readings of `digits` one by one."""
    text = grammar.separator.join([grammar.digits[digit] for digit in digits])
    return grammar.digit_variants.add_variants(grammar.variants.add_variants([text]))


def _verbalize_group(grammar: Grammar, digits: str) -> Sequence[str]:
    """Return the readings of `digits` with leading zeros one by one and the rest as a number: `007`, `25`."""
    rest = digits.lstrip("0")
    if not rest or len(rest) > _MAX_DIGITS:
        return _verbalize_digits(grammar, digits)
    zeros, number = digits.removesuffix(rest), grammar.list_spellings(int(rest), "cardinal")
    return grammar.concatenate([_verbalize_digits(grammar, zeros), number]) if zeros else number


def _exclude_spellings(grammar: Grammar, readings: Iterable[str], number: int) -> list[str]:
    """Return `readings` without those of `number`: 20 followed by 5 must not match 25."""
    excluded = grammar.list_spellings(number, "cardinal")
    return [reading for reading in readings if reading not in excluded]


def _verbalize_cardinal(grammar: Grammar, number: int, preferred_set: str = "") -> Readings:
    """Return the readings of `number`, starting with those of the rule set `preferred_set`."""
    strict = grammar.list_spellings(number, preferred_set, "cardinal", "hundreds")
    return Readings(strict, grammar.lenient.add_variants(strict)[len(strict) :])


def _verbalize_numeral(grammar: Grammar, numeral: _Numeral, preferred_set: str = "") -> Readings:
    """Return the readings of the value of `numeral`. `preferred_set` applies only to an integer."""
    if len(numeral.whole) > _MAX_DIGITS:
        whole = Readings(_verbalize_digits(grammar, numeral.whole))
    else:
        whole = _verbalize_cardinal(grammar, int(numeral.whole), "" if numeral.fraction else preferred_set)
    if not numeral.fraction:
        return whole
    template = grammar.numbers["decimal"]
    if not numeral.whole.strip("0"):
        template = grammar.numbers.get("below_one", template)
    decimals = _verbalize_decimals(grammar, numeral.fraction)
    readings = grammar.fill(template, n=whole.strict, f=decimals)
    loose = grammar.fill(template, n=whole.loose, f=decimals)
    loose += grammar.fill(template, n=whole.strict, f=_verbalize_in_groups(grammar, numeral.fraction))
    # With only zeros after the mark, as in 3.00, the integer's readings are valid too.
    return readings + Readings(() if numeral.fraction.strip("0") else whole.strict, loose.strict)


def _verbalize_decimals(grammar: Grammar, digits: str) -> list[str]:
    """Return the readings of the `digits` after a decimal mark, with and without their trailing zeros."""
    # None allows only digit by digit. False also allows one number, and True makes that the default.
    prefers_number = grammar.numbers.get("decimals_as_number")
    readings: list[str] = []
    for fraction in filter(None, dict.fromkeys([digits, digits.rstrip("0")])):
        forms = [_verbalize_digits(grammar, fraction)]
        if prefers_number is not None and len(fraction) <= 6:
            index = 0 if prefers_number and len(fraction) <= 2 else 1
            forms.insert(index, _verbalize_group(grammar, fraction))
        readings += chain(*forms)
    return list(dict.fromkeys(readings))


def _verbalize_in_groups(grammar: Grammar, digits: str) -> list[str]:
    """Return the readings of `digits` in groups of two or three, as in a telephone number."""
    length = len(digits)
    if not grammar.separator or not 3 <= length <= 12:
        return []
    pairs = [2] * (length // 2)
    layouts = [[1, *pairs] if length % 2 else pairs]
    if length > 4 and length % 2:
        layouts.append([3, *pairs[1:]])
    if length > 4 and length % 3 == 0:
        layouts.append([3] * (length // 3))
    readings = []
    for group_lengths in layouts:
        groups = [digits[start:end] for start, end in pairwise(accumulate(group_lengths, initial=0))]
        # 200 followed by 20 would be read like 220.
        if not any(len(group) == 3 and group.endswith("0") for group in groups[:-1]):
            readings += grammar.concatenate(_verbalize_group(grammar, group)[:2] for group in groups)
    return readings


def _verbalize_code(grammar: Grammar, text: str, in_series: bool) -> Readings:
    """Return the readings of `text` as a year or a code. Two digits are a code only if `in_series`."""
    groups = text.split()
    digits = "".join(groups)
    if not digits.isdecimal() or (len(text) < 3 and not in_series and text[0] != "0"):
        return Readings()
    if len(groups) > 1:
        loose = grammar.concatenate(_verbalize_group(grammar, group)[:1] for group in groups)
        if len(groups) == 2:
            loose = _exclude_spellings(grammar, loose, int(groups[0]) * 100 + int(groups[1]) % 100)
        return Readings(_verbalize_digits(grammar, digits), loose)
    years = grammar.list_spellings(int(text), "year") if len(text) == 4 and text[0] != "0" else ()
    loose = _verbalize_in_groups(grammar, text)
    if text[0] == "0":
        loose += _verbalize_group(grammar, text)
    return Readings([*years, *_verbalize_digits(grammar, text)], loose)
