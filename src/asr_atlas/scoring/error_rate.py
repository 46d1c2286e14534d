"""Error rates with their intervals, and the description of the headline average, as JSON objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypedDict

import numpy as np

from .averages import SAMPLED_LEVELS, Averaging, Estimate
from .clips import ScoredClips
from .counts import ERRORS, LENGTH, Unit
from .grouping import Indices, Mask
from .intervals import compute_interval, describe_assumption
from .protocol import Protocol, format_signature


class ErrorRate(TypedDict):
    """An error rate in one unit. The rates of the three kinds of error sum to it. Counts are totals."""

    rate: float
    interval: list[float] | None  # [low, high] at 95%
    note: str | None  # why there is no interval; starts with "not enough data"
    assumption: str | None  # a caveat about loops too rare to be sampled; None if they are negligible
    resampled: dict[str, int]  # such as {"speaker": 36, "clip": 2507}
    substitution_rate: float
    deletion_rate: float
    insertion_rate: float
    errors: int
    substitutions: int
    deletions: int
    insertions: int
    reference_length: int


class GroupScores(TypedDict):
    """The scores of a set of clips. A rate is None if no clip with reference text enters it."""

    wer: float | None
    cer: float | None
    unit: Unit  # the ranking unit, so `group[group["unit"]]` is the rate to show
    clips: int
    speakers: int  # 0 if no speaker is known
    word: ErrorRate | None
    char: ErrorRate | None


class Macro(TypedDict):
    """The languages and groups that the headline average covers, and those of the benchmark that it lacks."""

    levels: list[str]
    languages: list[str]  # those in the average
    left_out: list[str]  # unspaced languages, which are excluded from a WER
    clips: dict[str, int]  # the number of clips in each of `languages`
    machine_references: int  # how many of those clips have an unreviewed machine draft as their reference
    groups: list[str]  # the innermost groups that have a rate; empty for a pooled or per-clip average
    missing: list[str]  # expected groups that have no rate
    apart: list[str]  # groups that the benchmark does not expect: reported, but not averaged
    partial: bool
    coverage: str | None  # such as "6 of 7", if groups are expected


class Headline(NamedTuple):
    """The clips that a protocol averages, the ranking unit, and the description of that average."""

    rows: Indices
    unit: Unit
    macro: Macro
    signature: str


@dataclass(frozen=True)
class Scorer:
    """Computes the scores of any subset of one system's `clips`. `seed` is the bootstrap's."""

    clips: ScoredClips
    protocol: Protocol
    seed: int = 0
    _cache: dict[tuple[bytes, tuple[str, ...]], GroupScores] = field(default_factory=dict, repr=False)

    @cached_property
    def _has_words(self) -> Mask:
        return self.clips.get_coded_column("language").match(self.protocol.has_words)

    def get_unit(self, rows: Indices) -> Unit:
        """Return the ranking unit for the languages of `rows`."""
        return self.protocol.get_unit(self.clips.get_coded_column("language").find_labels(rows))

    def select_rows(self, unit: Unit, rows: Indices) -> Indices:
        """Return those of `rows` that enter a rate in `unit`."""
        return rows[self._has_words[rows]] if unit == "word" else rows

    def score_group(self, rows: Indices, levels: Sequence[str] = ()) -> GroupScores:
        """Return the scores of `rows`, averaged over `levels`."""
        # An average over a single group equals the pooled rate, so both share one cache entry.
        has_subgroups = any(
            level in SAMPLED_LEVELS or len(self.clips.get_coded_column(level).find_labels(rows)) > 1
            for level in levels
        )
        levels = tuple(levels) if has_subgroups else ()
        if (key := (rows.tobytes(), levels)) not in self._cache:
            by_char = Averaging(self.clips, rows, levels)
            word_rows = self.select_rows("word", rows)
            by_word = by_char if len(word_rows) == len(rows) else Averaging(self.clips, word_rows, levels)
            word, char = by_word.estimate(self.clips.word), by_char.estimate(self.clips.char)
            self._cache[key] = {
                "wer": word and word.rate,
                "cer": char and char.rate,
                "unit": self.get_unit(rows),
                "clips": len(rows),
                "speakers": by_char.resampled.get("speaker", 0),
                "word": word and self.build_error_rate(word, "word"),
                "char": char and self.build_error_rate(char, "char"),
            }
        return self._cache[key]

    def build_error_rate(self, estimate: Estimate, unit: Unit | None = None) -> ErrorRate:
        """Return the rate of `estimate` with its interval. `unit` defaults to its clips' ranking unit."""
        unit = unit or self.get_unit(estimate.averaging.rows)
        total = estimate.total
        bounds = compute_interval(estimate, unit, seed=self.seed)
        substitution_rate, deletion_rate, insertion_rate = map(estimate.compute_rate, estimate.blocks[ERRORS])
        return {
            "rate": estimate.rate,
            "interval": bounds and list(bounds),
            "note": estimate.insufficient_data_note,
            "assumption": bounds and describe_assumption(estimate, unit, bounds[1]),
            "resampled": estimate.averaging.resampled,
            "substitution_rate": substitution_rate,
            "deletion_rate": deletion_rate,
            "insertion_rate": insertion_rate,
            "errors": total.errors,
            "substitutions": total.substitutions,
            "deletions": total.deletions,
            "insertions": total.insertions,
            "reference_length": total.reference_length,
        }


def select_headline(scorer: Scorer, rows: Indices) -> Headline:
    """Return those of `rows` that the protocol of `scorer` averages, with the description of the average."""
    clips, protocol = scorer.clips, scorer.protocol
    groups: list[str] = []
    unexpected: list[str] = []
    if protocol.levels and protocol.levels[-1] not in SAMPLED_LEVELS:
        innermost = clips.get_coded_column(protocol.levels[-1])
        if protocol.expected:
            is_expected = innermost.is_in(protocol.expected)[rows]
            rows, unexpected = rows[is_expected], innermost.find_labels(rows[~is_expected])
        has_text = np.maximum(clips.word[rows, LENGTH], clips.char[rows, LENGTH]) > 0
        groups = innermost.find_labels(rows[has_text])
    unit = scorer.get_unit(rows)
    language_column = clips.get_coded_column("language")
    averaged_rows = scorer.select_rows(unit, rows)
    clip_counts = {language: len(members) for language, members in language_column.split(averaged_rows)}
    missing = [name for name in protocol.expected if name not in groups]
    coverage = f"{len(groups)} of {len(protocol.expected)}" if protocol.expected else None
    macro: Macro = {
        "levels": list(protocol.levels),
        "languages": list(clip_counts),
        "left_out": [tag for tag in language_column.find_labels(rows) if tag not in clip_counts],
        "clips": clip_counts,
        "machine_references": int(clips.has_machine_reference[averaged_rows].sum()),
        "groups": groups,
        "missing": missing,
        "apart": unexpected,
        "partial": bool(missing),
        "coverage": coverage,
    }
    averaging = f"{protocol.averaging} ({coverage})" if missing else protocol.averaging
    normalizers = [clips.signatures[language] for language in clip_counts]
    return Headline(rows, unit, macro, format_signature(normalizers, unit, averaging))
