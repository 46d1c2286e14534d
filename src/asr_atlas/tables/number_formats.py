"""Excel's number formats (ECMA-376, 18.8.31): the text that a cell displays for its value.

A workbook does not store its author's regional settings, so the separators are "." and ",". Month and day
names are in the locale that the format names, as in [$-C0A], and otherwise in English.
"""

import locale
import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from operator import eq, ge, gt, le, lt, ne

from babel import localedata
from babel.dates import format_datetime
from openpyxl.utils.datetime import WINDOWS_EPOCH

_TIME_FIELD = re.compile(r"y+|m+|d+|h+|s+|\[(?:h+|m+|s+)]", re.IGNORECASE)
_MERIDIEMS = ("am/pm", "a/p", "上午/下午")
_FRACTION = r"(?:[0#?,]+\\? )?[0#?]*\?/(?:\?+|[1-9]\d*)"
_DECIMAL = r"\.?[0#?][0#?,]*(?:\.[0#?]*,*)?(?:e[+-][0#]+)?"
_TOKEN = re.compile(
    rf"(?P<field>general|@|{'|'.join(_MERIDIEMS)}|{_TIME_FIELD.pattern}|{_FRACTION}|{_DECIMAL})"
    r"|\[(?P<operator><=|>=|<>|<|>|=) *(?P<threshold>-?\d+(?:\.\d*)?)]"
    r"|\[\$(?P<currency>[^-\]]*)(?:-(?:(?P<locale_id>[\da-f]+)|(?P<language>[a-z]{2,3})(?:-[^\]]*)?|[^\]]*))?]"
    # Colours and fills display nothing, and _x is a space as wide as x.
    r'|\[[^]]*]|\*.|(?P<space>_.)|"(?P<quoted>[^"]*)"|\\?(?P<character>.)',
    re.IGNORECASE | re.DOTALL,
)
_OPERATORS = {"<": lt, "<=": le, "=": eq, ">": gt, ">=": ge, "<>": ne}
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}


@dataclass
class _Section:
    """A part of a format between semicolons. `template` is a format string with a {} for each of `fields`."""

    template: str = ""
    fields: list[str] = field(default_factory=list)
    operator: str = ""
    threshold: float = 0
    factor: int = 1
    language: str = "en"


def format_cell_value(value: str | float | date | time | timedelta, number_format: str) -> str:
    """Return the text that Excel displays for `value` under `number_format`, without its padding."""
    if number_format == "General" and isinstance(value, int | float):
        return _format_general(value)
    sections = _parse_sections(number_format or "General")
    if isinstance(value, str):
        section = sections[-1]  # The section for text is the fourth, or a last one with "@".
        if len(sections) < 4 and "@" not in section.fields:
            return value
        return section.template.format(*(value if code == "@" else code for code in section.fields)).strip()
    section, has_minus = sections[0], False
    if isinstance(value, int | float):
        section, has_minus = _select_section(sections, value)
        texts = _format_number(abs(value), section)
    elif any(map(_TIME_FIELD.fullmatch, section.fields)):
        texts = _format_time(value, section)
    else:
        return str(value) if section.template else ""
    text = " ".join(section.template.format(*texts).split())
    return f"-{text}" if has_minus and re.search("[1-9]", text) else text


@lru_cache(256)
def _parse_sections(number_format: str) -> list[_Section]:
    sections = [_Section()]
    for token in _TOKEN.finditer(number_format):
        section = sections[-1]
        if token[0] == ";":
            sections.append(_Section())
        elif token["field"]:
            section.template += "{}"
            section.fields.append(token[0])
        elif token["operator"]:
            section.operator, section.threshold = token["operator"], float(token["threshold"])
        else:
            literal = token["currency"] or token["quoted"] or token["character"] or ""
            section.template += " " if token["space"] else literal.replace("{", "{{").replace("}", "}}")
            if token[0] == "%":
                section.factor *= 100
            # The low 16 bits identify the Windows locale.
            locale_id = int(token["locale_id"] or "0", 16) & 0xFFFF
            language = token["language"] or locale.windows_locale.get(locale_id)
            if language and localedata.exists(language):
                section.language = language
    return sections


def _select_section(sections: list[_Section], value: float) -> tuple[_Section, bool]:
    """Return the section that applies to `value`, and whether a minus sign precedes its text."""
    general = _parse_sections("General")
    sections = [section for section in sections[:3] if "@" not in section.fields] or general
    # Without conditions such as [>100], the sections are for positive numbers, negative numbers and zero.
    if any(section.operator for section in sections):
        for section in sections:
            if section.operator and _OPERATORS[section.operator](value, section.threshold):
                is_for_negatives = section.operator == "<" and section.threshold <= 0
                return section, value < 0 and not is_for_negatives
            if not section.operator and (section is sections[-1] or value < 0):
                return section, value < 0 and section is sections[-1]
        return general[0], value < 0
    if value < 0 and len(sections) > 1:
        return sections[1], False
    if value == 0 and len(sections) > 2:
        return sections[2], False
    return sections[0], value < 0


def _format_general(value: float) -> str:
    # Excel shows fewer than 15 significant digits only to fit the column's width.
    return str(value) if isinstance(value, int) else f"{value or 0:.15g}"


def _format_number(value: float, section: _Section) -> list[str]:
    """Return the text of each field of `section` for the non-negative `value`."""
    general = _format_general(value)
    indices = [index for index, code in enumerate(section.fields) if code[0] in ".0#?"]
    texts = [general if code.lower() == "general" else code for code in section.fields]
    if not indices:
        return texts
    pattern = "".join(section.fields[index] for index in indices)
    format_digits = _format_fraction if "/" in pattern else _format_decimal
    with localcontext(rounding=ROUND_HALF_UP):
        text = format_digits(Decimal(general) * section.factor, pattern)
    # Literals may separate the digits, as in (###) ###-####. The fields are filled from the right.
    for index in reversed(indices[1:]):
        integer_pattern, point, _ = section.fields[index].partition(".")
        start = max((text.index(".") if point else len(text)) - len(integer_pattern), 0)
        text, texts[index] = text[:start], text[start:]
    texts[indices[0]] = text
    return texts


def _format_decimal(number: Decimal, pattern: str) -> str:
    pattern, marker, exponent_pattern = [*re.split("([eE][+-])", pattern), "", ""][:3]
    # A comma between digit placeholders groups thousands. After the last one, it divides by 1,000.
    number /= 1000 ** len("".join(re.findall(r",+(?![,0#?])", pattern)))
    integer_pattern, point, decimal_pattern = pattern.replace(",", "").partition(".")
    suffix = ""
    if marker:
        # As in ##0.0E+0, the exponent is a multiple of the number of integer placeholders.
        step = max(len(integer_pattern), 1)
        exponent = number.adjusted() // step * step if number else 0
        if Decimal(f"{number.scaleb(-exponent):.{len(decimal_pattern)}f}") >= 10**step:
            exponent += step
        number = number.scaleb(-exponent)
        sign = "-" if exponent < 0 else marker[1].removeprefix("-")
        suffix = marker[0] + sign + str(abs(exponent)).zfill(exponent_pattern.count("0"))
    integer, _, decimals = f"{number:.{len(decimal_pattern)}f}".partition(".")
    integer = integer.lstrip("0").zfill(integer_pattern.count("0"))
    if re.search(",[0#?]", pattern):
        integer = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", integer)
    return integer + point + decimals.rstrip("0").ljust(decimal_pattern.count("0"), "0") + suffix


def _format_fraction(number: Decimal, pattern: str) -> str:
    integer_pattern, _, fraction_pattern = pattern.replace("\\", "").rpartition(" ")
    denominator_pattern = fraction_pattern.partition("/")[2]
    if denominator_pattern.isdecimal():
        denominator = int(denominator_pattern)
    else:
        denominator = Fraction(number).limit_denominator(10 ** len(denominator_pattern) - 1).denominator
    numerator = int((number * denominator).to_integral_value())
    if not integer_pattern:
        return f"{numerator}/{denominator}"
    integer, numerator = divmod(numerator, denominator)
    integer_text = _format_decimal(Decimal(integer), integer_pattern)
    return f"{integer_text} {numerator}/{denominator}" if numerator else integer_text or "0"


def _format_time(value: date | time | timedelta, section: _Section) -> list[str]:
    """Return the text of each field of `section` for a date, a time of day or a duration."""
    if isinstance(value, time):
        value = datetime.combine(WINDOWS_EPOCH, value)
    elapsed = value if isinstance(value, timedelta) else datetime.fromisoformat(str(value)) - WINDOWS_EPOCH
    codes = [code.lower() for code in section.fields]
    decimal_count = next((len(code) - 1 for code in codes if code.startswith(".0")), 0)
    ticks = Decimal(elapsed // timedelta(microseconds=1)).scaleb(decimal_count - 6)
    seconds, fraction = divmod(int(ticks.to_integral_value(ROUND_HALF_UP)), 10**decimal_count)
    moment = WINDOWS_EPOCH + timedelta(seconds=seconds)
    texts = []
    for index, (code, text) in enumerate(zip(codes, section.fields, strict=True)):
        if code in _MERIDIEMS:
            text = (text.upper() if code == "am/pm" else text).split("/")[moment.hour // 12]
        elif code.startswith(".0"):
            text = f".{fraction:0{decimal_count}}"
        elif code.startswith("["):
            text = str(seconds // _SECONDS_PER_UNIT[code[1]]).zfill(len(code) - 2)
        elif _TIME_FIELD.fullmatch(code):
            text = format_datetime(moment, _get_cldr_pattern(codes, index), locale=section.language)
        texts.append(text)
    return texts


def _get_cldr_pattern(codes: list[str], index: int) -> str:
    """Return the CLDR equivalent of the date or time field at `index` of a section's lowercase `codes`."""
    code = codes[index]
    # m and mm are minutes after hours or before seconds, and otherwise the month.
    previous, following = "".join(codes[:index][-1:]), "".join(codes[index + 1 : index + 2])
    if code[0] == "s" or (code in ("m", "mm") and ("h" in previous or "s" in following)):
        return code[:2]
    if code[0] == "h":
        return code[:2].upper() if set(codes).isdisjoint(_MERIDIEMS) else code[:2]
    if code[0] == "y":
        return "yyyy" if len(code) > 2 else "yy"
    if code[0] == "m":
        return code[:5].upper()
    return code if len(code) <= 2 else "E" * min(len(code), 4)
