"""A system's texts with their counts: alignments, failed outputs and confusions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from asr_atlas.results.formatting import RATE_NAMES, format_percent
from asr_atlas.scoring.alignment import Edit, align
from asr_atlas.scoring.clips import ScoredClips, has_flag
from asr_atlas.scoring.counts import ERRORS, Counts, Unit
from asr_atlas.scoring.diagnostics import FAILURE_FLAGS, Confusions, FailureKind, common_confusions
from asr_atlas.scoring.grouping import Indices
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.utils.formatting import format_count


class Texts(NamedTuple):
    """A system's texts, and the `columns` that describe its clips."""

    references: Sequence[str | Sequence[str]]
    predictions: Sequence[str]
    columns: Mapping[str, Sequence[Any]]
    # The original type of each column whose values are stored as text, or None where it is unknown.
    column_types: Mapping[str, str | None]


class AlignedClip(NamedTuple):
    """The alignment of one clip."""

    id: str
    language: str
    unit: Unit
    counts: Counts
    edits: Sequence[Edit]

    @property
    def summary(self) -> str:
        """The counts in words, as in "2 errors in 4 words (S 1, D 1, I 0), WER 50.00%"."""
        counts = self.counts
        length = format_count(counts.reference_length, "word" if self.unit == "word" else "character")
        kinds = f"S {counts.substitutions}, D {counts.deletions}, I {counts.insertions}"
        rate = "" if counts.rate is None else f", {RATE_NAMES[self.unit]} {format_percent(counts.rate)}%"
        return f"{format_count(counts.errors, 'error')} in {length} ({kinds}){rate}"


class FailedClip(NamedTuple):
    """A clip whose prediction is empty, looping or in the wrong script."""

    id: str
    language: str
    prediction: str


class Diagnosis(NamedTuple):
    """The excerpts of a system's texts that are shown, so that its other texts need not stay in memory."""

    clip_count: int
    failure_counts: Mapping[FailureKind, int]  # including the clips that may not be quoted
    failures: Mapping[FailureKind, list[FailedClip]]
    confusions: Mapping[str, Confusions]  # by language
    worst_clips: Mapping[str, list[AlignedClip]]  # by language


@dataclass(frozen=True)
class SystemOutput:
    """A system's `texts` and their error `counts` under `protocol`. Both have a row per clip."""

    texts: Texts
    counts: ScoredClips
    protocol: Protocol

    @cached_property
    def failures(self) -> dict[FailureKind, list[int]]:
        """The rows of each kind of failed output. A missing prediction is not a failed output."""
        flags = self.counts.flags
        return {kind: np.flatnonzero(has_flag(flags, flag)).tolist() for kind, flag in FAILURE_FLAGS.items()}

    def count_confusions(self, rows: Sequence[int]) -> Mapping[str, Confusions]:
        """Return the most frequent errors of each language among the distinct `rows`."""
        if not rows:
            return {}
        references, predictions, counts = self.texts.references, self.texts.predictions, self.counts
        if len(rows) < len(counts):
            references, predictions = [references[row] for row in rows], [predictions[row] for row in rows]
            counts = counts.select(rows)
        return common_confusions(references, predictions, counts, self.protocol)

    def find_worst_rows(self) -> dict[str, Indices]:
        """Return each language's rows that have errors, by descending error count."""
        counts = self.counts
        worst_rows = {}
        for language, rows in counts.get_coded_column("language").split(np.flatnonzero(~counts.skipped)):
            errors = counts.get_counts(self.protocol.get_unit([language]))[rows, ERRORS].sum(axis=1)
            order = np.argsort(-errors, kind="stable")
            worst_rows[language] = rows[order[: np.count_nonzero(errors)]]
        return worst_rows

    def align_clip(self, row: int, unit: Unit | None = None) -> AlignedClip:
        """Return the alignment of the clip at `row`. `unit` defaults to the one that scores its language."""
        protocol, languages = self.protocol, self.counts.get_coded_column("language")
        language = languages.labels[languages.codes[row]]
        unit = unit or protocol.get_unit([language])
        edits = align(
            self.texts.references[row],
            self.texts.predictions[row],
            language=language,
            unit=unit,
            normalizer=protocol.normalizer,
            equivalences=protocol.equivalences,
            sclite_braces=protocol.sclite_braces,
        )
        counts = Counts(*self.counts.get_counts(unit)[row].tolist())
        return AlignedClip(self.counts.columns["id"][row], language, unit, counts, edits)

    def diagnose(
        self,
        confusion_rows: Sequence[int],
        worst_count: int,
        is_quotable: Callable[[int], bool] = lambda row: True,
    ) -> Diagnosis:
        """Return the failed outputs, the confusions in `confusion_rows` and each language's worst clips.

        Only rows for which `is_quotable` holds are used. `worst_count` is the number of clips per language.
        """
        ids, languages = self.counts.columns["id"], self.counts.columns["language"]
        predictions = self.texts.predictions
        failures, worst_clips = {}, {}
        for kind, failed_rows in self.failures.items():
            rows = filter(is_quotable, failed_rows)
            failures[kind] = [FailedClip(ids[row], languages[row], predictions[row]) for row in rows]
        for language, worst_rows in self.find_worst_rows().items():
            rows = filter(is_quotable, map(int, worst_rows))
            worst_clips[language] = [self.align_clip(row) for row in islice(rows, worst_count)]
        failure_counts = {kind: len(rows) for kind, rows in self.failures.items()}
        confusions = self.count_confusions(list(filter(is_quotable, confusion_rows)))
        return Diagnosis(len(self.counts), failure_counts, failures, confusions, worst_clips)


def spread_rows(rows: Indices, max_count: int) -> list[int]:
    """Return at most `max_count` of `rows`, evenly spaced."""
    selected: list[int] = rows[np.linspace(0, len(rows) - 1, min(max_count, len(rows))).astype(int)].tolist()
    return selected
