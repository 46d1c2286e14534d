"""Diagnostics of predictions: empty, looping and wrong-script outputs, and the most frequent confusions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from heapq import nsmallest
from itertools import batched
from math import ceil
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from ..text.characters import get_code_points
from ..text.normalizers import get_normalizer
from .alignment import compute_edit_operations, iter_compared_units
from .clips import ClipFlag, ScoredClips
from .counts import ERRORS, Unit
from .grouping import Floats, Indices
from .inputs import References, to_pairs
from .protocol import Protocol

type FailureKind = Literal["empty", "looping", "wrong_script"]
FAILURE_FLAGS: dict[FailureKind, ClipFlag] = {
    "empty": ClipFlag.EMPTY,
    "looping": ClipFlag.LOOPING,
    "wrong_script": ClipFlag.WRONG_SCRIPT,
}

MIN_REPEATS = 4
MIN_LOOP_LENGTH = 24  # In characters, so that "no no no no" and "10000" are not loops.
MAX_PHRASE_LENGTH = 250

_BATCH_SIZE = 2_000
# The number of characters that `_iter_loop_candidates` compares within the shortest loop.
_PROBE_COUNT = 6
_NON_WORD_CHARACTERS = re.compile(r"[\W_]+")
# An output is in the wrong script if its distribution of scripts overlaps the reference's by less than this.
_MIN_SCRIPT_OVERLAP = 1 / 3
_DIGIT_SCRIPT = ""
# A character of these scripts is a syllable, and counts as this many letters.
_SCRIPT_WEIGHTS = {"CJK": 3, "HANGUL": 3}
# Japanese mixes these with Han characters, and may write one word either way.
_HAN_COMPATIBLE_SCRIPTS = frozenset({"HIRAGANA", "KATAKANA", "IDEOGRAPHIC"})


class Confusion(TypedDict):
    """One error and its frequency. `reference` is "" for an insertion, and `prediction` for a deletion."""

    reference: str
    prediction: str
    count: int


class Confusions(TypedDict):
    """The errors of each kind in normalized text, most frequent first."""

    unit: Unit
    substitutions: list[Confusion]
    deletions: list[Confusion]
    insertions: list[Confusion]


def find_failures(references: References, predictions: Sequence[str]) -> dict[FailureKind, list[int]]:
    """Return the indices of the clips with each kind of failure, from raw texts. Kinds can overlap."""
    references, predictions = to_pairs(references, predictions)
    failures: dict[FailureKind, list[int]] = {kind: [] for kind in FAILURE_FLAGS}
    for start in range(0, len(predictions), _BATCH_SIZE):
        batch_references = _join_alternatives(references[start : start + _BATCH_SIZE])
        batch_predictions = list(map(str, predictions[start : start + _BATCH_SIZE]))
        expected, actual = np.split(_count_scripts(batch_references + batch_predictions), 2)
        failures["empty"] += (np.flatnonzero(expected.any(axis=1) & ~actual.any(axis=1)) + start).tolist()
        failures["looping"] += (find_loops(batch_references, batch_predictions) + start).tolist()
        # Digits, in the first column, belong to every script.
        failures["wrong_script"] += (_find_script_mismatches(expected[:, 1:], actual[:, 1:]) + start).tolist()
    return failures


def _join_alternatives(references: References) -> list[str]:
    return [text if isinstance(text, str) else "\n".join(text) for text in references]


def _concatenate_code_points(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Indices]:
    """Return all `texts` as one array, each followed by a space, and the offset of each."""
    lengths = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
    return get_code_points(" ".join([*texts, ""])), np.cumsum(lengths) - lengths


def _count_scripts(texts: Sequence[str]) -> Floats:
    """Return letter counts with a row per text and a column per script. The first column counts digits."""
    code_points, starts = _concatenate_code_points(texts)
    frequencies = np.bincount(code_points)
    members: dict[str, list[int]] = {_DIGIT_SCRIPT: []}
    for code_point in np.flatnonzero(frequencies).tolist():
        if (script := _get_script(chr(code_point))) is not None:
            members.setdefault(script, []).append(code_point)
    counts = np.zeros((len(texts), len(members)))
    for column, script in enumerate(members):
        weights = np.zeros(len(frequencies), np.uint8)
        weights[members[script]] = _SCRIPT_WEIGHTS.get(script, 1)
        counts[:, column] = np.add.reduceat(weights.take(code_points), starts, dtype=np.int32)
    return counts


@cache
def _get_script(character: str) -> str | None:
    """Return the first word of a letter's Unicode name, such as LATIN, or None if it is not alphanumeric."""
    if not character.isalnum() or unicodedata.category(character) == "Lm":
        return None
    if unicodedata.category(character).startswith("N"):
        return _DIGIT_SCRIPT
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "UNNAMED").partition(" ")[0]
    return "CJK" if name in _HAN_COMPATIBLE_SCRIPTS else name


def _find_script_mismatches(expected: Floats, actual: Floats) -> Indices:
    """Return the rows whose distributions of scripts overlap by less than `_MIN_SCRIPT_OVERLAP`."""
    shares = [counts / np.maximum(counts.sum(axis=1), 1)[:, None] for counts in (expected, actual)]
    overlaps = np.minimum(*shares).sum(axis=1)
    return np.flatnonzero(expected.any(axis=1) & actual.any(axis=1) & (overlaps < _MIN_SCRIPT_OVERLAP))


def find_loops(references: Sequence[str], predictions: Sequence[str]) -> Indices:
    """Return the indices of `predictions` that repeat a phrase at least twice as often as the reference."""
    rows: set[int] = set()
    for period, candidates in _iter_loop_candidates(predictions):
        rows |= {row for row in candidates - rows if _has_loop(references[row], predictions[row], period)}
    return np.array(sorted(rows), np.intp)


def _iter_loop_candidates(texts: Sequence[str]) -> Iterator[tuple[int, set[int]]]:
    """Yield each phrase length with the indices of the texts that may loop. There are no false negatives.

    Within a loop, every character recurs one period later. This samples every `step`th character, and
    reports the texts in which `_PROBE_COUNT` consecutive samples recur.
    """
    code_points, starts = _concatenate_code_points(texts)
    max_period = min(MAX_PHRASE_LENGTH, (max(map(len, texts), default=0) + 1) // MIN_REPEATS)
    for period in range(1, max_period + 1):
        step = (_get_min_repeats(period) - 1) * period // _PROBE_COUNT
        recurs = code_points[:-period:step] == code_points[period::step]
        runs = recurs[_PROBE_COUNT - 1 :].copy()
        for probe in range(_PROBE_COUNT - 1):
            runs &= recurs[probe : probe + len(runs)]
        run_offsets = np.flatnonzero(runs) * step
        run_counts = np.diff(np.searchsorted(run_offsets, np.append(starts, len(code_points))))
        yield period, set(np.flatnonzero(run_counts).tolist())


def _get_min_repeats(period: int) -> int:
    return max(MIN_REPEATS, ceil(MIN_LOOP_LENGTH / period))


def _has_loop(reference: str, prediction: str, period: int) -> bool:
    """Return whether `prediction` repeats `period` characters at least twice as often as `reference`."""
    pattern = rf"(.{{{period}}})\1{{{_get_min_repeats(period) - 1},}}"
    for match in re.finditer(pattern, prediction + " ", re.DOTALL):
        phrase = _NON_WORD_CHARACTERS.sub("", match[1]).casefold()
        majority_count = len(match[0]) // period // 2 + 1
        if phrase * majority_count not in _NON_WORD_CHARACTERS.sub("", reference).casefold():
            return True
    return False


def common_confusions(
    references: References,
    predictions: Sequence[str],
    clips: ScoredClips,
    protocol: Protocol,
    *,
    max_count: int = 20,
) -> dict[str, Confusions]:
    """Return each language's `max_count` most frequent errors of each kind.

    `clips` holds the counts of these texts under `protocol`. Looping outputs are excluded, since a single
    one would put its phrase at the top of the insertions.
    """
    confusions: dict[str, Confusions] = {}
    for language, rows in clips.get_coded_column("language").split(np.flatnonzero(~clips.skipped)):
        unit = protocol.get_unit([language])
        normalizer = get_normalizer(protocol.normalizer, language, protocol.equivalences)
        has_errors = clips.get_counts(unit)[rows, ERRORS].any(axis=1)
        edits: Counter[tuple[str, str]] = Counter()
        for batch in batched(rows[has_errors].tolist(), _BATCH_SIZE):
            joined = _join_alternatives([references[row] for row in batch])
            kept = np.delete(batch, find_loops(joined, [predictions[row] for row in batch])).tolist()
            texts = [references[row] for row in kept], [predictions[row] for row in kept]
            pairs = iter_compared_units(*texts, normalizer, unit, protocol.sclite_braces)
            edits.update(
                ("" if tag == "insert" else reference[i], "" if tag == "delete" else prediction[j])
                for reference, prediction in pairs
                for tag, i, j, *_ in compute_edit_operations(reference, prediction).as_list()
            )
        confusions[language] = _select_most_common(edits, unit, max_count)
    return confusions


def _select_most_common(edits: Counter[tuple[str, str]], unit: Unit, max_count: int) -> Confusions:
    """Return the `max_count` most frequent `edits` of each kind. Ties are in alphabetical order."""

    def select(candidates: Iterable[tuple[str, str]]) -> list[Confusion]:
        top = nsmallest(max_count, candidates, key=lambda edit: (-edits[edit], edit))
        return [{"reference": old, "prediction": new, "count": edits[old, new]} for old, new in top]

    return {
        "unit": unit,
        "substitutions": select((old, new) for old, new in edits if old and new),
        "deletions": select((old, new) for old, new in edits if not new),
        "insertions": select((old, new) for old, new in edits if not old),
    }
