"""Plausibility checks that compare the texts of two columns, on a sample of their rows."""

from collections import Counter
from collections.abc import Sequence

from rapidfuzz import fuzz, process
from rapidfuzz.utils import default_process

_SAMPLE_ROW_COUNT = 1000
_SAMPLE_CHARACTER_COUNT = 200
# On rapidfuzz's scale of 0 to 100, unrelated sentences of one language score about 40.
_MIN_RELATED_SCORE = 55
_MIN_MATCH_SCORE = 80
# Shorter texts match each other by coincidence.
_MIN_DISTINCTIVE_LENGTH = 8


def compute_identical_fraction(references: Sequence[str], texts: Sequence[str]) -> float:
    """Return the fraction of rows whose two texts are equal except in case, punctuation and spacing."""
    pairs = list(zip(references[:_SAMPLE_ROW_COUNT], texts, strict=False))
    count = sum(
        default_process(reference).split() == default_process(text).split() for reference, text in pairs
    )
    return count / max(len(pairs), 1)


def are_related(references: Sequence[str], texts: Sequence[str]) -> bool:
    """Return whether `texts` resemble `references` row by row, as transcripts of the same speech do."""
    scores = list(map(fuzz.ratio, _sample_texts(references), _sample_texts(texts)))
    return sum(scores) > _MIN_RELATED_SCORE * len(scores)


def find_displaced_row(references: Sequence[str], texts: Sequence[str]) -> tuple[int, int] | None:
    """Return a row of `references` and the different row of `texts` that matches it, if their orders differ.

    Isolated matches are mislabelled clips or recognition errors, and give None.
    """
    references, texts = _sample_texts(references), _sample_texts(texts)
    scores = list(map(fuzz.ratio, references, texts))
    unrelated_rows = [row for row, score in enumerate(scores) if score < _MIN_RELATED_SCORE]
    tenth_of_rows = len(scores) / 10
    if len(unrelated_rows) < tenth_of_rows:
        return None
    counts = Counter(reference for reference in references if len(reference) >= _MIN_DISTINCTIVE_LENGTH)
    candidates = {row: references[row] for row in unrelated_rows if counts[references[row]] == 1}
    rows_by_reference: dict[int, int] = {}
    for row in unrelated_rows:
        match = process.extractOne(texts[row], candidates, scorer=fuzz.ratio, score_cutoff=_MIN_MATCH_SCORE)
        if match:
            _, _, reference_row = match
            rows_by_reference.setdefault(reference_row, row)
    related_count = len(scores) - len(unrelated_rows)
    is_widespread = len(rows_by_reference) >= tenth_of_rows or related_count <= tenth_of_rows
    return next(iter(rows_by_reference.items())) if len(rows_by_reference) > 1 and is_widespread else None


def _sample_texts(texts: Sequence[str]) -> list[str]:
    return [default_process(text[:_SAMPLE_CHARACTER_COUNT]) for text in texts[:_SAMPLE_ROW_COUNT]]
