"""Age bands, from ages as corpora give them: years, ranges, or Common Voice's decades."""

import re

AGE_BAND = "age_band"

_MAX_AGE = 130
_BANDS = {"0-12": range(13), "13-17": range(13, 18), "18-59": range(18, 60), "60+": range(60, _MAX_AGE + 1)}
_DECADE_NAMES = "twenties thirties forties fifties sixties seventies eighties nineties".split()
# Common Voice's teens are those under 19, most of whom are in the second band.
_DECADES = {"teens": 15, "fourties": 40} | dict(zip(_DECADE_NAMES, range(20, 100, 10), strict=True))
_YEARS = re.compile(r"(?P<min>\d{1,3})(?:[.,]\d+)?(?:\s*[-–]\s*(?P<max>\d{1,3}))?\s*(?:\+|years|anos)?")


def find_age_band(age: str, corpus_ages: tuple[int, int] | None = None) -> str:
    """Return the band of `age`, or of the range `corpus_ages` if `age` is unknown. "" means no band."""
    label = age.strip().lower()
    if label in _DECADES:
        return _find_band(_DECADES[label])
    if years := _YEARS.fullmatch(label):
        default_max = _MAX_AGE if label.endswith("+") else years["min"]
        return _find_band(int(years["min"]), int(years["max"] or default_max))
    return _find_band(*corpus_ages) if corpus_ages else ""


def _find_band(*ages: int) -> str:
    """Return the band that contains all `ages`, or "" if none does."""
    return next((name for name, band in _BANDS.items() if all(age in band for age in ages)), "")
