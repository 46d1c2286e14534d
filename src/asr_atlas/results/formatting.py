"""The formats of numbers and names in all output. Rates are passed as fractions and shown as percentages."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from asr_atlas.scoring.averages import NOT_ENOUGH_DATA
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.error_rate import ErrorRate
from asr_atlas.utils.formatting import join_words

ABSENT = "–"
RATE_NAMES: dict[Unit, str] = {"word": "WER", "char": "CER"}

# Formats a language tag: `get_language_name` in reports, and `str` in the terminal, which avoids Babel.
type LanguageFormat = Callable[[str], str]


def format_percent(rate: float | None) -> str:
    """Return `rate` as a percentage with two decimals."""
    return ABSENT if rate is None else f"{100 * rate:.2f}"


def format_points(difference: float | None, digits: int = 2) -> str:
    """Return a `difference` of rates in percentage points, with its sign and `digits` decimals."""
    return ABSENT if difference is None else f"{100 * difference:+z.{digits}f}"


def format_interval(bounds: Sequence[float] | None) -> str:
    """Return the `bounds` of a rate as "[low, high]"."""
    return ABSENT if bounds is None else f"[{100 * bounds[0]:.1f}, {100 * bounds[1]:.1f}]"


def format_signed_interval(bounds: Sequence[float] | None) -> str:
    """Return the `bounds` of a difference as "[-low, +high]"."""
    return ABSENT if bounds is None else f"[{format_points(bounds[0], 1)}, {format_points(bounds[1], 1)}]"


def format_rate_interval(error_rate: ErrorRate | None) -> str:
    """Return the interval of `error_rate`, or "not enough data"."""
    if error_rate and error_rate["note"]:
        return NOT_ENOUGH_DATA
    return format_interval(error_rate and error_rate["interval"])


def format_speed(speed: float | None) -> str:
    """Return an RTF or RTFx with at least three significant digits and no exponent."""
    if speed is None:
        return ABSENT
    for minimum, decimals in ((100, 0), (10, 1), (1, 2)):
        if speed >= minimum:
            return f"{speed:,.{decimals}f}"
    return f"{speed:.4f}"


def format_p_value(p_value: float | None) -> str:
    """Return `p_value` with three decimals, or "<0.001"."""
    if p_value is None:
        return ABSENT
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_duration(seconds: float) -> str:
    """Return `seconds` in hours, minutes, seconds or milliseconds, whichever fits."""
    for unit_seconds, unit in ((3600, "h"), (60, "min")):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:,.1f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 0.1 else f"{1000 * seconds:.0f} ms"


def format_parameters(count: int | None) -> str:
    """Return a parameter `count` such as "244M" or "1.54B"."""
    if not count:
        return ABSENT
    return f"{count / 1e9:.3g}B" if count >= 999.5e6 else f"{count / 1e6:.3g}M"


def format_splits(splits: Sequence[str]) -> str:
    """Return the names of `splits`, as in "test split" or "dev and test splits"."""
    return f"{join_words(splits)} {'splits' if len(splits) > 1 else 'split'}"


def format_group_name(name: str, unit: Unit, table_unit: Unit) -> str:
    """Return a group's `name`, followed by its rate's name if its `unit` is not `table_unit`."""
    return name if unit == table_unit else f"{name} {RATE_NAMES[unit]}"


@cache
def get_language_name(tag: str) -> str:
    """Return the English name of `tag`, such as "Mandarin (Taiwan)". An unknown tag is returned as it is."""
    from babel import Locale

    english = Locale("en")
    # CLDR's "Chinese" and "Min Nan Chinese" do not distinguish the two languages spoken in Taiwan.
    names = {**english.languages, "zh": "Mandarin", "nan": "Taigi", "nan_TW": "Taigi"}
    base, *subtags = tag.split("-")
    if base not in names:
        return tag
    variety = ", ".join(english.territories.get(part) or english.scripts.get(part, part) for part in subtags)
    return str(names.get(tag.replace("-", "_")) or f"{names[base]} ({variety})")


def shorten_names(models: Mapping[str, str]) -> dict[str, str]:
    """Return each system's name without its model's owner or directory, unless that would be ambiguous.

    `models` maps each system's name, such as "openai/whisper-tiny (vad)", to its model id or path.
    """
    short_names = {
        name: name.replace(model, model.rstrip("/").rpartition("/")[2], 1) for name, model in models.items()
    }
    counts = Counter(short_names.values())
    return {name: short if short and counts[short] == 1 else name for name, short in short_names.items()}


def sort_naturally(labels: Iterable[str]) -> list[str]:
    """Return `labels` with numbers ordered by value, so that "3-10" precedes "13-59", and "unknown" last."""

    def get_sort_key(label: str) -> tuple[bool, str]:
        return label == "unknown", re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)

    return sorted(labels, key=get_sort_key)
