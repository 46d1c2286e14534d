"""Normalization and alignment of references and predictions, which yield the error counts.

Every edit costs 1. Where alignments tie, RapidFuzz's choice is kept, which is also jiwer's: it removes the
common prefix and suffix, then works backwards and prefers, in this order, a deletion, a substitution,
an insertion and a match.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from operator import attrgetter, countOf, itemgetter, ne
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Editops, Levenshtein

from ..text.base import Normalizer
from ..text.normalizers import NormalizerChoice, get_normalizer
from ..text.readings import PreparedText
from .counts import ERRORS, LENGTH, UNITS, CountRows, Unit
from .grouping import Indices, Mask, find_run_starts
from .inputs import References, to_pairs
from .variants import choose_readings, parse_braces

# A batch of this size amortizes the fixed cost of normalization and still fits in the processor's cache.
_BATCH_CHARACTERS = 60_000
# Longer texts are aligned only within a band around the diagonal of the edit matrix, which is faster.
_MAX_UNBANDED_LENGTH = 20_000
_get_tag = itemgetter(0)


class AlignmentCounts(NamedTuple):
    """Per-clip counts in each unit, the clips that the normalizer skips, and its signature."""

    word: CountRows
    char: CountRows
    skipped: Mask
    signature: str


class Edit(NamedTuple):
    """One step of an alignment. `reference` is "" for an insertion, and `prediction` is "" for a deletion."""

    kind: Literal["equal", "substitution", "deletion", "insertion"]
    reference: str
    prediction: str


class _Pairs(NamedTuple):
    """Parallel lists with one entry for each valid reference of each clip."""

    references: list[str]
    predictions: list[str]
    clip_indices: Indices
    is_sole_reference: list[bool]


def count_pairs(
    references: References,
    predictions: Sequence[str],
    *,
    language: str,
    normalizer: NormalizerChoice = "fair",
    equivalences: str | Path | None = None,
    units: Sequence[Unit] = UNITS,
    sclite_braces: bool = False,
) -> AlignmentCounts:
    """Return each clip's counts in `units`. The counts of other units and of skipped clips are zero.

    A clip with several references is scored against the first one with the fewest errors. The other
    arguments are those of `score`.
    """
    normalizer = get_normalizer(normalizer, language, equivalences)
    pairs = _expand_pairs(references, predictions)
    pair_counts = {unit: np.zeros((len(pairs.references), 4), np.int32) for unit in units}
    is_pair_skipped = np.zeros(len(pairs.references), bool)
    for batch in _split_batches(pairs):
        batch_references, batch_predictions = _normalize_batch(pairs, batch, normalizer, sclite_braces)
        for unit in units:
            pair_counts[unit][batch] = _count_errors(batch_references, batch_predictions, unit, normalizer)
        if normalizer.skips_empty:
            is_pair_skipped[batch] = [not text for text in batch_references]
    is_clip_skipped = np.bincount(pairs.clip_indices[~is_pair_skipped], minlength=len(predictions)) == 0
    counts = {unit: np.zeros((len(predictions), 4), np.int32) for unit in UNITS}
    for unit, rows in pair_counts.items():
        if not all(pairs.is_sole_reference):
            rows = rows[_find_best_pairs(rows, pairs.clip_indices, is_pair_skipped)]
        rows[is_clip_skipped] = 0
        counts[unit] = rows
    return AlignmentCounts(counts["word"], counts["char"], is_clip_skipped, normalizer.signature)


def iter_compared_units(
    references: References,
    predictions: Sequence[str],
    normalizer: Normalizer,
    unit: Unit,
    sclite_braces: bool,
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Yield the two sequences of units that `count_pairs` aligns, for each clip that is not skipped."""
    pairs = _expand_pairs(references, predictions)
    batches = [_normalize_batch(pairs, batch, normalizer, sclite_braces) for batch in _split_batches(pairs)]
    normalized_references = [text for texts, _ in batches for text in texts]
    normalized_predictions = [text for _, texts in batches for text in texts]
    is_skipped = np.array([normalizer.skips_empty and not text for text in normalized_references], bool)
    best = np.arange(len(normalized_references))
    if not all(pairs.is_sole_reference):
        rows = _count_errors(normalized_references, normalized_predictions, unit, normalizer)
        best = _find_best_pairs(rows, pairs.clip_indices, is_skipped)
    indices = best[~is_skipped[best]].tolist()
    return zip(
        normalizer.split_units([normalized_references[index] for index in indices], unit),
        normalizer.split_units([normalized_predictions[index] for index in indices], unit),
        strict=True,
    )


def align(
    reference: str | Sequence[str],
    prediction: str,
    *,
    language: str,
    unit: Unit = "word",
    normalizer: NormalizerChoice = "fair",
    equivalences: str | Path | None = None,
    sclite_braces: bool = False,
) -> list[Edit]:
    """Return the matches and edits of one clip, as `count_pairs` counts them. A skipped clip has none."""
    normalizer = get_normalizer(normalizer, language, equivalences)
    edits = []
    for source, target in iter_compared_units([reference], [prediction], normalizer, unit, sclite_braces):
        opcodes = compute_edit_operations(source, target).as_opcodes().as_list()
        for tag, source_start, source_end, target_start, target_end in opcodes:
            source_units, target_units = source[source_start:source_end], target[target_start:target_end]
            if tag == "delete":
                edits += [Edit("deletion", token, "") for token in source_units]
            elif tag == "insert":
                edits += [Edit("insertion", "", token) for token in target_units]
            else:
                kind: Literal["equal", "substitution"] = "equal" if tag == "equal" else "substitution"
                edits += map(Edit, repeat(kind), source_units, target_units)
    return edits


def compute_edit_operations(reference: Sequence[str], prediction: Sequence[str]) -> Editops:
    """Return the edits that turn the units of `reference` into those of `prediction`."""
    # Given a hint, RapidFuzz first finds the distance and then fills only a band that wide.
    score_hint = len(reference) // 16 if len(reference) > _MAX_UNBANDED_LENGTH else None
    return Levenshtein.editops(reference, prediction, score_hint=score_hint)


def _expand_pairs(references: References, predictions: Sequence[str]) -> _Pairs:
    references, predictions = to_pairs(references, predictions)
    if set(map(type, references)) <= {str}:
        size = len(references)
        return _Pairs(cast(list[str], references), predictions, np.arange(size), [True] * size)
    alternatives = [[texts] if isinstance(texts, str) else texts for texts in references]
    clip_indices = np.repeat(np.arange(len(references)), _to_array(map(len, alternatives)))
    return _Pairs(
        [str(text) for texts in alternatives for text in texts],
        [predictions[index] for index in clip_indices],
        clip_indices,
        (np.bincount(clip_indices) == 1)[clip_indices].tolist(),
    )


def _to_array(values: Iterable[int]) -> NDArray[np.int64]:
    return np.fromiter(values, np.int64)


def _split_batches(pairs: _Pairs) -> Iterator[slice]:
    """Yield consecutive slices of `pairs` with about `_BATCH_CHARACTERS` characters each."""
    sizes = _to_array(map(len, pairs.references)) + _to_array(map(len, pairs.predictions))
    starts = find_run_starts(np.cumsum(sizes + 2) // _BATCH_CHARACTERS).tolist()
    return map(slice, starts, [*starts[1:], None])


def _normalize_batch(
    pairs: _Pairs, batch: slice, normalizer: Normalizer, sclite_braces: bool
) -> tuple[list[str], list[str]]:
    """Return the references and the predictions in `batch`, normalized and in their best readings."""
    references, predictions = normalizer.prepare_pairs(
        pairs.references[batch], pairs.predictions[batch], pairs.is_sole_reference[batch]
    )
    if sclite_braces:
        for index, reference in enumerate(pairs.references[batch]):
            if "{" in reference or "}" in reference:
                references[index] = parse_braces(reference, normalizer)
    chosen_references, chosen_predictions = _resolve_choices(references, predictions, normalizer.separator)
    return _resolve_choices(
        normalizer.apply_equivalences(chosen_references, is_reference=True),
        normalizer.apply_equivalences(chosen_predictions),
        normalizer.separator,
    )


def _resolve_choices(
    references: Sequence[PreparedText], predictions: Sequence[PreparedText], separator: str
) -> tuple[list[str], list[str]]:
    """Return both sides as strings, by choosing the best readings for each pair that has a choice."""
    references, predictions = list(references), list(predictions)
    sides = references, predictions
    for index in {index for side in sides for index, text in enumerate(side) if type(text) is list}:
        references[index], predictions[index] = choose_readings(
            references[index], predictions[index], separator
        )
    return cast(tuple[list[str], list[str]], sides)


def _count_errors(
    references: list[str], predictions: list[str], unit: Unit, normalizer: Normalizer
) -> CountRows:
    """Return the counts in `unit` of each pair of normalized texts. Equal texts are not aligned."""

    def select_units(texts: list[str], mask: Mask) -> Iterable[Sequence[str]]:
        return normalizer.split_units(compress(texts, mask.tolist()), unit)

    differs = np.fromiter(map(ne, references, predictions), bool, len(references))
    rows = np.zeros((len(references), 4), np.int32)
    rows[~differs, LENGTH] = _to_array(map(len, select_units(references, ~differs)))
    is_banded = max(map(len, references)) > _MAX_UNBANDED_LENGTH
    compute_edits = compute_edit_operations if is_banded else Levenshtein.editops
    edits = list(map(compute_edits, select_units(references, differs), select_units(predictions, differs)))
    lengths = _to_array(map(attrgetter("src_len"), edits))
    length_differences = lengths - _to_array(map(attrgetter("dest_len"), edits))
    errors = _to_array(map(len, edits))
    # A difference in length forces that many deletions or insertions, and further ones come in pairs. If one
    # other error remains, it is therefore a substitution. Only if more remain are the edits listed.
    substitutions = errors - abs(length_differences)
    is_ambiguous = substitutions > 1
    substitutions[is_ambiguous] = [
        countOf(map(_get_tag, pair.as_list()), "replace") for pair in compress(edits, is_ambiguous.tolist())
    ]
    deletions = (errors - substitutions + length_differences) // 2
    rows[differs] = np.column_stack([substitutions, deletions, deletions - length_differences, lengths])
    return rows


def _find_best_pairs(rows: CountRows, clip_indices: Indices, is_skipped: Mask) -> Indices:
    """Return the index of each clip's pair with the fewest errors. A skipped pair is never preferred."""
    order: Indices = np.lexsort((rows[:, ERRORS].sum(axis=1), is_skipped, clip_indices))
    return order[find_run_starts(clip_indices)]
