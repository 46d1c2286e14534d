"""Filtering and ordering the clips that two runs share. A run's texts are loaded on first use."""

from functools import cached_property, lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np

from asr_atlas.app.result_sets import MeasuredResults
from asr_atlas.results.outputs import SystemOutput
from asr_atlas.runs.anonymize import find_closed_rows
from asr_atlas.runs.reconciliation import iter_keys
from asr_atlas.scoring.clips import ClipFlag, has_flag
from asr_atlas.scoring.counts import ERRORS, LENGTH
from asr_atlas.scoring.diagnostics import FAILURE_FLAGS
from asr_atlas.scoring.grouping import Indices, Mask

_FAILURE_FLAGS: dict[str, ClipFlag] = dict([*FAILURE_FLAGS.items(), ("failed", ClipFlag.MISSING)])
_MAX_CACHED_RUNS = 6
_load_lock = Lock()


class RunTranscripts:
    """A run's `output`, with each clip's `errors`, `rates` and `failures`, in its language's unit."""

    def __init__(self, output: SystemOutput) -> None:
        self.output, self.columns = output, output.texts.columns
        clips, protocol = output.counts, output.protocol
        is_word = clips.get_coded_column("language").match(lambda tag: protocol.get_unit([tag]) == "word")
        counts = np.where(is_word[:, None], clips.word, clips.char)
        self.errors = counts[:, ERRORS].sum(axis=1)
        # With an empty reference, any error counts as a rate of 100% or more.
        self.rates = self.errors / np.maximum(counts[:, LENGTH], 1)
        self.failures = {kind: has_flag(clips.flags, flag) for kind, flag in _FAILURE_FLAGS.items()}

    @cached_property
    def is_closed(self) -> Mask:
        """Whether each clip belongs to a closed corpus."""
        return np.isin(np.arange(len(self.errors)), find_closed_rows(self.columns))


class ClipFilter(NamedTuple):
    """The conditions on a clip. Either system may meet `min_rate` and `failure`.

    `labels` has pairs of a column and its required value. `include_closed` is for a page that no other
    machine can open.
    """

    labels: tuple[tuple[str, str], ...] = ()
    min_rate: float = 0.0
    failure: str = ""
    include_closed: bool = False


def load_transcripts(results: MeasuredResults, system: str) -> RunTranscripts | None:
    """Return the transcripts of `system`, or None if they cannot be aligned, as when it has only counts."""
    # Concurrent requests wait for one load and share it.
    with _load_lock:
        return _load_cached(results, system)


@lru_cache(_MAX_CACHED_RUNS)
def _load_cached(results: MeasuredResults, system: str) -> RunTranscripts | None:
    output = results.scored.load_output(system)
    return RunTranscripts(output) if output else None


def find_matches(
    first: RunTranscripts, second: RunTranscripts, clip_filter: ClipFilter, order: str = "listed"
) -> Indices:
    """Return the rows in `first` and `second` of the clips that pass `clip_filter`, with shape (2, clips).

    `order` sorts by descending errors of the "first" or "second" run, or by their "difference". "listed"
    keeps the order of `first`.
    """
    rows = _pair_rows(first, second)
    first_rows, second_rows = rows
    matches = ~first.output.counts.skipped[first_rows] & ~second.output.counts.skipped[second_rows]
    if not clip_filter.include_closed:
        matches &= ~first.is_closed[first_rows] & ~second.is_closed[second_rows]
    for column, value in clip_filter.labels:
        matches &= first.output.counts.get_coded_column(column).match(value.__eq__)[first_rows]
    matches &= np.maximum(first.rates[first_rows], second.rates[second_rows]) >= clip_filter.min_rate
    if kind := clip_filter.failure:
        matches &= first.failures[kind][first_rows] | second.failures[kind][second_rows]
    first_errors, second_errors = first.errors[first_rows][matches], second.errors[second_rows][matches]
    keys = {"first": first_errors, "second": second_errors, "difference": abs(first_errors - second_errors)}
    if order not in keys:
        return rows[:, matches]
    tiebreaker = np.maximum(first_errors, second_errors)
    return rows[:, matches][:, np.lexsort((-tiebreaker, -keys[order]))]


@lru_cache(4)
def _pair_rows(first: RunTranscripts, second: RunTranscripts) -> Indices:
    second_rows = {key: row for row, key in enumerate(iter_keys(second.output.counts))}
    paired = np.array([second_rows.get(key, -1) for key in iter_keys(first.output.counts)], np.intp)
    return np.stack([np.flatnonzero(paired >= 0), paired[paired >= 0]])
