"""The scoring protocol: the normalizer, the unit and the averaging that define an error rate."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..text.languages import canonicalize_language, is_unspaced
from ..text.normalizers import NormalizerChoice
from ..utils.errors import InputError
from .counts import UNITS, Unit


@dataclass(frozen=True)
class Protocol:
    """The settings that define an error rate.

    Attributes:
        normalizer: A normalizer's name, or a function from text to text.
        equivalences: A file of further spellings that count as equal.
        unit: The unit that ranks systems; None selects it by language.
        levels: The columns to average over, outermost first. `()` pools, `("domain", "corpus")` is a mean
            over corpora and then over domains, and `("id",)` is a mean over clips.
        expected: The groups of the innermost level that make up a benchmark. An average without one of them
            is marked partial, and any other group is reported but not averaged.
        sclite_braces: Read `{ a / b / @ }` in references as alternatives.
    """

    normalizer: NormalizerChoice = "fair"
    equivalences: str | Path | None = None
    unit: Unit | None = None
    levels: tuple[str, ...] = ("language",)
    expected: tuple[str, ...] = ()
    sclite_braces: bool = False

    def __post_init__(self) -> None:
        if self.unit is not None and self.unit not in UNITS:
            raise InputError(f"The unit is {self.unit!r}. Use 'word' or 'char'.")
        if isinstance(self.levels, str) or len(set(self.levels)) < len(self.levels):
            raise InputError(f"The levels are {self.levels!r}. Give a list of columns, each one once.")
        if self.expected and not self.levels:
            raise InputError("Expected groups need an averaging level, such as 'language' or 'corpus'.")
        object.__setattr__(self, "levels", tuple(self.levels))
        expects_languages = self.levels[-1:] == ("language",)
        expected = map(canonicalize_language, self.expected) if expects_languages else self.expected
        object.__setattr__(self, "expected", tuple(dict.fromkeys(expected)))

    def has_words(self, language: str) -> bool:
        """Return whether `language` enters word error rates. An unspaced one does only if `unit` is word."""
        return self.unit == "word" or not is_unspaced(language)

    def get_unit(self, languages: Iterable[str]) -> Unit:
        """Return the unit that ranks systems on `languages`."""
        return self.unit or ("word" if any(map(self.has_words, languages)) else "char")

    @property
    def averaging(self) -> str:
        """The name of the averaging: `pooled`, `per-clip`, or the levels, as in `domain>corpus`."""
        return "per-clip" if self.levels == ("id",) else ">".join(self.levels) or "pooled"


def parse_levels(text: str) -> list[str]:
    """Return the levels for `text`: `pooled`, `per-clip` or a list such as `domain,corpus`."""
    named = {"pooled": [], "per-clip": ["id"]}
    return named.get(text, [level.strip() for level in text.split(",")])


def format_signature(normalizers: Iterable[str], unit: Unit, averaging: str) -> str:
    """Return the line that identifies how a rate was computed. Only equal signatures are comparable."""
    return f"normalizer:{','.join(sorted(set(normalizers)))}|unit:{unit}|average:{averaging}"
