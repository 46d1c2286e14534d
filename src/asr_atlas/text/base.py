"""The base class of the normalizers."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Literal, Self, overload

from .equivalences import Equivalences, SpellingGroups
from .languages import is_unspaced
from .readings import PreparedText, get_first_reading


class Normalizer:
    """Converts texts in one language to the form in which they are compared.

    Scoring calls `prepare_pairs`, selects a reading for each choice, and calls `apply_equivalences`.

    Attributes:
        signature: The name and version, which are part of each score's signature.
        separator: The text between words: a space, or nothing in a script without spaces.
        skips_empty: Whether a pair with an empty normalized reference is excluded from the score.
    """

    signature: str
    skips_empty = False

    def __init__(self, language: str) -> None:
        self.separator = "" if is_unspaced(language) else " "
        self._equivalences: Equivalences | None = None

    def prepare(self, texts: Sequence[str]) -> list[PreparedText]:
        """Return the normalized `texts`, with a `Choice` for each span that has several readings."""
        raise NotImplementedError

    def prepare_pairs(
        self, references: list[str], predictions: list[str], is_sole_reference: Sequence[bool]
    ) -> tuple[list[PreparedText], list[PreparedText]]:
        """Return both sides prepared. `is_sole_reference` is True where a clip has only that reference."""
        return self.prepare(references), self.prepare(predictions)

    def apply_equivalences(self, texts: list[str], *, is_reference: bool = False) -> Sequence[PreparedText]:
        """Return `texts` with canonical spellings. A spelling in several groups becomes a `Choice`."""
        return self._equivalences.apply(texts, is_reference) if self._equivalences else texts

    @overload
    def __call__(self, text: str) -> str: ...
    @overload
    def __call__(self, text: list[str]) -> list[str]: ...
    def __call__(self, text: str | list[str]) -> str | list[str]:
        """Return `text` normalized, in its default reading. `jiwer.Compose` passes a list of texts."""
        if isinstance(text, str):
            return self([text])[0]
        texts = [get_first_reading(prepared, self.separator) for prepared in self._prepare_unpaired(text)]
        return [get_first_reading(prepared, self.separator) for prepared in self.apply_equivalences(texts)]

    def _prepare_unpaired(self, texts: Sequence[str]) -> list[PreparedText]:
        """Return `texts` prepared for `__call__`, where there is no other transcript to compare with."""
        return self.prepare(texts)

    def split_units(self, texts: Iterable[str], unit: Literal["word", "char"]) -> Iterable[Sequence[str]]:
        """Return the words or characters of normalized `texts`. An unspaced script drops its spaces."""
        if unit == "word":
            return map(str.split, texts)
        return texts if self.separator else map("".join, map(str.split, texts))

    def for_jiwer(
        self, unit: Literal["word", "char"] = "word"
    ) -> Callable[[str | list[str]], list[list[str]]]:
        """Return a `reference_transform` or `hypothesis_transform` that splits texts into `unit`s."""

        def transform(texts: str | list[str]) -> list[list[str]]:
            normalized = self([texts] if isinstance(texts, str) else texts)
            return list(map(list, self.split_units(normalized, unit)))

        return transform

    def with_equivalences(self, groups: SpellingGroups) -> Self:
        """Return a copy for which the spellings in each of `groups` are equal."""
        extended = copy(self)
        extended._equivalences = Equivalences(groups, self, self.separator)
        extended.signature = f"{self.signature}+equivalences-{groups.digest}"
        return extended
