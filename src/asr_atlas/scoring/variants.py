"""Texts with several valid readings: parsing sclite's alternatives, and choosing the best reading."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, product
from math import prod
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from ..text.base import Normalizer
from ..text.readings import Choice, Parts, PreparedText, deduplicate, get_first_reading, iterate_readings
from ..utils.errors import InputError

_BRACE_DELIMITER = re.compile(r"([{}]|(?<!\d)/|/(?!\d))")
_MAX_BRACE_READINGS = 10_000
_MAX_BRACE_DEPTH = 20

# Exhaustive search is used up to this many combinations; the higher limit applies to at most three slots.
_MAX_COMBINATIONS = 256
_MAX_COMBINATIONS_OF_THREE_SLOTS = 2048
# A span with more slots is also cut where the texts disagree, about every _CUT_STRIDE units.
_MAX_SPAN_SLOTS = 6
_CUT_STRIDE = 16
_MAX_ROUNDS = 4


def parse_braces(reference: str, normalizer: Normalizer) -> Parts:
    """Normalize `reference` and return it with a choice for each `{ a / b c / @ }`, where `@` is empty.

    Raises:
        InputError: The braces are unbalanced, nested too deeply or have too many readings.
    """
    tokens = iter(_BRACE_DELIMITER.split(reference))

    def normalize_words(words: str, depth: int) -> Parts:
        text = normalizer.prepare([re.sub(r"(?<!\S)@(?!\S)", "", words) if depth else words])[0]
        return [" ".join(text.split())] if isinstance(text, str) else text

    def parse_choice(depth: int) -> Choice:
        if depth > _MAX_BRACE_DEPTH:
            raise _build_error(reference, f"nests braces more than {_MAX_BRACE_DEPTH} deep")
        alternatives = parse_alternatives(depth)
        texts = (text for parts in alternatives for text in iterate_readings(parts, normalizer.separator))
        readings = list(islice(texts, _MAX_BRACE_READINGS + 1))
        if len(readings) > _MAX_BRACE_READINGS:
            raise _build_error(reference, f"has over {_MAX_BRACE_READINGS:,} readings in one pair of braces")
        return Choice(deduplicate(readings))

    def parse_alternatives(depth: int) -> list[Parts]:
        """Consume tokens up to the closing brace, or at depth 0 to the end."""
        alternatives: list[Parts] = [[]]
        words = ""
        for token in tokens:
            if token not in ("{", "}") and not (token == "/" and depth):
                words += token
                continue
            alternatives[-1] += normalize_words(words, depth)
            words = ""
            if token == "{":
                alternatives[-1].append(parse_choice(depth + 1))
            elif token == "/":
                alternatives.append([])
            elif depth:
                return alternatives
            else:
                raise _build_error(reference, "closes a brace that it never opened")
        if depth:
            raise _build_error(reference, "leaves a brace open")
        return [alternatives[0] + normalize_words(words, depth)]

    return parse_alternatives(depth=0)[0]


def _build_error(reference: str, fault: str) -> InputError:
    return InputError(f"The reference {reference[:80]!r} {fault}. Write alternatives as {{ a / b / @ }}.")


@dataclass(slots=True, eq=False)
class _Slot:
    """A choice during the search: its current reading, and the readings that it may take."""

    choice: Choice
    text: str
    candidates: Sequence[str] = ()


type _Side = list[str | _Slot]


class _Span(NamedTuple):
    """Corresponding parts of a reference and a prediction."""

    reference: _Side
    prediction: _Side

    @property
    def slots(self) -> list[_Slot]:
        return _get_slots(self.reference + self.prediction)

    @property
    def directions(self) -> tuple[tuple[_Side, _Side], ...]:
        """Each side, paired with the opposite one."""
        return (self.reference, self.prediction), (self.prediction, self.reference)


def choose_readings(reference: PreparedText, prediction: PreparedText, separator: str) -> tuple[str, str]:
    """Return both texts with the readings that leave the fewest errors.

    Ties in word errors are broken by character errors, and then by the order of the readings. A pair with few
    combinations is searched exhaustively. Any other is cut where the texts agree, and searched span by span.
    `separator` joins the parts of a text; if it is empty, the units are characters.
    """
    default = get_first_reading(reference, separator)
    if default == get_first_reading(prediction, separator):
        return default, default
    search, span = _ReadingSearch(separator), _Span(_build_side(reference), _build_side(prediction))
    search.solve(span)
    return search.join(span.reference), search.join(span.prediction)


def _build_side(text: PreparedText) -> _Side:
    parts = [text] if isinstance(text, str) else text
    return [part if isinstance(part, str) else _Slot(part, part.readings[0]) for part in parts]


def _get_slots(side: _Side) -> list[_Slot]:
    return [part for part in side if not isinstance(part, str)]


@dataclass(frozen=True)
class _ReadingSearch:
    """The search of `choose_readings`. Its methods update the slots of a span in place."""

    separator: str

    def join(self, side: _Side) -> str:
        texts = [part if isinstance(part, str) else part.text for part in side]
        return self.separator.join(filter(None, texts))

    def solve(self, pair: _Span) -> None:
        """Set each slot of `pair` to its best reading."""
        slots = pair.slots
        if len(slots) <= _MAX_SPAN_SLOTS and self._assign_candidates(pair) <= _MAX_COMBINATIONS:
            self._search_exhaustively(pair, slots)
            return
        for span in self._cut_spans(_Span(*map(self._split_fixed_text, pair))):
            if len(slots := span.slots) <= _MAX_SPAN_SLOTS:
                self._optimize(span)
                continue
            self._assign_candidates(span)
            self._initialize_greedily(span)
            for round_index in range(_MAX_ROUNDS):
                previous_texts = [slot.text for slot in slots]
                # The stride varies, so that slots which one round separates are joined in the next.
                for subspan in self._cut_spans(span, stride=_CUT_STRIDE + 3 * round_index):
                    self._optimize(subspan)
                if previous_texts == [slot.text for slot in slots]:
                    break

    def _split_units(self, text: str) -> Sequence[str]:
        return text.split() if self.separator else text.replace(" ", "")

    def _split_fixed_text(self, side: _Side) -> _Side:
        """Return `side` with one part per unit, so that a cut can fall anywhere in fixed text."""
        return [
            unit for part in side for unit in (self._split_units(part) if isinstance(part, str) else [part])
        ]

    def _pad(self, text: str) -> str:
        """Return `text` in a form in which a substring test matches whole units only."""
        return f" {text} " if self.separator else text.replace(" ", "")

    def _assign_candidates(self, span: _Span) -> int:
        """Set each slot's candidates, which depend on the other side. Return the number of combinations."""
        combination_count = 1
        for side, other in span.directions:
            if not (slots := _get_slots(side)):
                continue
            # A line break replaces each slot, so that no reading matches across one.
            literals = [part if isinstance(part, str) else "\n" for part in other]
            fixed = self._pad(self.separator.join(literals))
            choices = [slot.choice for slot in _get_slots(other)]
            written = {text for choice in choices for text in choice.readings + choice.if_written}
            for slot in slots:
                readings, if_spelled, if_written = slot.choice
                conditional = [text for text in if_spelled if text in fixed and self._pad(text) in fixed]
                conditional += filter(written.__contains__, if_written)
                slot.candidates = deduplicate([*readings, *conditional, slot.text])
            combination_count *= prod(len(slot.candidates) for slot in slots)
        return combination_count

    def _optimize(self, span: _Span) -> None:
        """Search `span` exhaustively if it has few combinations, and otherwise by coordinate descent."""
        slots = span.slots
        max_combinations = _MAX_COMBINATIONS_OF_THREE_SLOTS if len(slots) <= 3 else _MAX_COMBINATIONS
        if self._assign_candidates(span) <= max_combinations:
            self._search_exhaustively(span, slots)
            return
        self._initialize_greedily(span)
        free_slots = [slot for slot in slots if len(slot.candidates) > 1]
        stable_count = 0
        for slot in free_slots * _MAX_ROUNDS:
            previous_text = slot.text
            self._search_exhaustively(span, [slot])
            stable_count = stable_count + 1 if slot.text == previous_text else 1
            if stable_count == len(free_slots):
                break

    def _initialize_greedily(self, span: _Span) -> None:
        """Set each slot to a reading found on the other side. Revert if the edit distance increases."""
        previous_texts, previous_distance = [slot.text for slot in span.slots], self._compute_distance(span)
        for side, other in span.directions:
            other_text = self._pad(self.join(other))
            other_candidates = {text for slot in _get_slots(other) for text in slot.candidates}
            for slot in _get_slots(side):
                present = [text for text in slot.candidates if self._pad(text) in other_text]
                shared = next(filter(other_candidates.__contains__, slot.candidates), slot.text)
                slot.text = max(present, key=len, default=shared)
        if self._compute_distance(span) > previous_distance:
            for slot, text in zip(span.slots, previous_texts, strict=True):
                slot.text = text

    def _compute_distance(self, span: _Span) -> int:
        reference, prediction = (self._split_units(self.join(side)) for side in span)
        return Levenshtein.distance(reference, prediction)

    def _search_exhaustively(self, span: _Span, free_slots: list[_Slot]) -> None:
        """Set `free_slots` to the best combination of their candidates, keeping the other slots fixed."""
        references = self._enumerate_texts(span.reference, free_slots)
        predictions = self._enumerate_texts(span.prediction, free_slots)
        common_text = next(filter(predictions.__contains__, references), None)
        if common_text is None:
            reference, prediction = self._find_closest(list(references), list(predictions))
        else:
            reference = prediction = common_text
        for slot, text in (*references[reference], *predictions[prediction]):
            slot.text = text

    def _enumerate_texts(
        self, side: _Side, free_slots: list[_Slot]
    ) -> dict[str, Iterable[tuple[_Slot, str]]]:
        """Return each text that `side` can become, with the readings of its slots that produce it."""
        texts = [part if isinstance(part, str) else part.text for part in side]
        slots = [slot for slot in free_slots if slot in side]
        indices = list(map(side.index, slots))
        assignments: dict[str, Iterable[tuple[_Slot, str]]] = {}
        for readings in product(*[slot.candidates for slot in slots]):
            for index, text in zip(indices, readings, strict=True):
                texts[index] = text
            joined = self.separator.join(filter(None, texts))
            assignments.setdefault(joined, zip(slots, readings, strict=True))
        return assignments

    def _find_closest(self, references: list[str], predictions: list[str]) -> tuple[str, str]:
        """Return the first pair with the smallest edit distance in units, and then in characters."""
        units = product(map(self._split_units, references), map(self._split_units, predictions))
        distances = [Levenshtein.distance(reference, prediction) for reference, prediction in units]
        min_distance = min(distances)
        pairs = zip(product(references, predictions), distances, strict=True)
        tied = [pair for pair, distance in pairs if distance == min_distance]
        if self.separator and len(tied) > 1:
            return min(tied, key=lambda pair: Levenshtein.distance(*pair))
        return tied[0]

    def _cut_spans(self, span: _Span, stride: int = 0) -> Iterator[_Span]:
        """Yield the subspans that hold both an error and a slot, cut along the current alignment.

        Cuts fall where the sides agree and, if `stride` is not 0, also after about that many units.
        """
        reference_units, reference_parts = self._index_units(span.reference)
        prediction_units, prediction_parts = self._index_units(span.prediction)
        margin = 2 if self.separator else 3  # Matching units to keep on either side of an error.
        # i and j are offsets in the reference's and the prediction's units. The last cut was at the starts.
        start_i, start_j, has_error = 0, 0, False

        def slice_span(reference_end: int | None, prediction_end: int | None) -> _Span:
            return _Span(
                span.reference[reference_parts[start_i] : reference_end],
                span.prediction[prediction_parts[start_j] : prediction_end],
            )

        for tag, i1, i2, j1, j2 in Levenshtein.opcodes(reference_units, prediction_units).as_list():
            size = max(i2 - i1, j2 - j1)
            has_error |= tag != "equal"
            safe_offsets = range(margin, size - margin + 1) if tag == "equal" else range(0)
            for offset in range(size) if stride else safe_offsets:
                i, j = min(i1 + offset, i2), min(j1 + offset, j2)
                should_cut = offset in safe_offsets or max(i - start_i, j - start_j) >= stride
                if should_cut and i in reference_parts and j in prediction_parts:
                    if has_error and (subspan := slice_span(reference_parts[i], prediction_parts[j])).slots:
                        yield subspan
                    start_i, start_j, has_error = i, j, tag != "equal"
        if has_error and (subspan := slice_span(None, None)).slots:
            yield subspan

    def _index_units(self, side: _Side) -> tuple[list[str], dict[int, int]]:
        """Return the units of `side`, and the index of the first part that starts at each unit offset."""
        groups = [(part,) if isinstance(part, str) else self._split_units(part.text) for part in side]
        starts = list(accumulate(map(len, groups), initial=0))
        # Empty parts share an offset. The reversal makes the first of them overwrite the others.
        first_parts = dict(zip(reversed(starts), range(len(side), -1, -1), strict=True))
        return [unit for group in groups for unit in group], first_parts
