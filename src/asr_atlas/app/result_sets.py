"""The results that the leaderboard offers, measured or published, ranked under a user's filters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from asr_atlas.benchmarks import Benchmark, PublishedTable, find_run_benchmark
from asr_atlas.corpora.declarations import find_corpus
from asr_atlas.hub.public_run import get_hub_model_id, get_results_name
from asr_atlas.results.formatting import (
    format_group_name,
    format_parameters,
    format_percent,
    get_language_name,
    sort_naturally,
)
from asr_atlas.results.published import PublishedRates
from asr_atlas.results.ranking import Breakdown, RankedSystem, Ranking
from asr_atlas.results.runs import count_runs
from asr_atlas.results.systems import ClipSelection
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.averages import SAMPLED_LEVELS
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.error_rate import Scorer, select_headline
from asr_atlas.scoring.grouping import Indices, combine_codes
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.sex_gap import SexScores
from asr_atlas.systems.catalogue import find_entry
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.formatting import format_count, join_words
from asr_atlas.utils.hub import is_repo_id

MAX_GROUP_FILTERS = 2
_MAX_GROUPS = 120
_CACHED_RANKINGS = 64
_NO_MODEL = "No model meets these requirements. Loosen a filter."

# The selected groups of each `GroupFilter`. The empty tuple selects the defaults of every filter.
type Groups = tuple[tuple[str, ...], ...]


class GroupFilter(NamedTuple):
    """A column whose groups a user can select. `defaults` are those of the benchmark's average."""

    column: str
    names: Mapping[str, str]
    defaults: tuple[str, ...]

    @property
    def title(self) -> str:
        """The label of its control."""
        return "Corpora" if self.column == "corpus" else f"{self.column.capitalize()}s"


@dataclass(frozen=True)
class Filters:
    """A user's selection of clips, and requirements on models."""

    groups: Groups = ()
    commercial: bool = False
    open_weights: bool = False
    supported: bool = False
    max_parameters: int | None = None

    def check_model(self, metadata: Mapping[str, Any], supports: Iterable[bool | None]) -> bool | None:
        """Return whether a model with `metadata` meets the requirements, or None if that is unknown.

        `supports` says whether it supports each selected language.
        """
        answers = list(supports) if self.supported else []
        if self.commercial:
            answers.append(metadata.get("commercial_use"))
        if self.open_weights:
            answers.append(metadata.get("open_weights"))
        if self.max_parameters:
            answers.append(size <= self.max_parameters if (size := metadata.get("parameters")) else None)
        if False in answers:
            return False
        return None if None in answers else True

    def describe(self, title: str, group_filters: Sequence[GroupFilter]) -> str:
        """Return the filters in words, as in "For Basque, with open weights" or "On `title`"."""
        selections = [
            join_words([group_filter.names[group] for group in groups], 8)
            for group_filter, groups in zip(group_filters, self.groups, strict=False)
            if groups != group_filter.defaults
        ]
        requirements = {
            "commercial use": self.commercial,
            "open weights": self.open_weights,
            "declared support": self.supported,
            f"up to {format_parameters(self.max_parameters)} parameters": self.max_parameters,
        }
        scope = f"For {' in '.join(selections)}" if selections else f"On {title}"
        phrases = [phrase for phrase, is_required in requirements.items() if is_required]
        return f"{scope}, with {join_words(phrases)}" if phrases else scope


@dataclass(frozen=True)
class FilteredRanking:
    """The ranking under a user's filters. If it has no systems, its conclusion says why."""

    source: "ResultSet"
    filter_description: str
    ranking: Ranking
    # For each hidden system, False if it fails a requirement, or None if its metadata is unknown.
    hidden: Mapping[str, bool | None]
    breakdown: Breakdown

    def to_grid(self) -> Grid:
        """Return the report's ranking table with further columns, so that a row can be copied on its own."""
        grid = self.ranking.to_grid()
        rows = []
        coverage = self.filter_description
        if self.source.origin == "measured":  # The first note says what the average includes.
            coverage += f". {self.ranking.method_notes[0]}"
        for index, system in enumerate(self.ranking.systems):
            rates = [*(system.interval or (None, None)), *self.breakdown.rates[index]]
            cells = ["" if rate is None else format_percent(rate) for rate in rates]
            cells += [system.timing.setup if system.timing.rtfx else "", system.name]
            cells += [str(system.metadata.get(key) or "") for key in ("parameters", "license")]
            rows.append([*grid.rows[index], *cells, f"{self.source.origin}: {self.source.title}", coverage])
        header = ["95% low", "95% high", *self.breakdown.headings, "Timed", "Model", "Parameters", "Licence"]
        return replace(grid, header=[*grid.header, *header, "Origin", "Covers"], rows=rows)


class MeasuredResults:
    """The runs of one directory, ranked again from their per-clip counts for each set of filters."""

    origin = "measured"

    def __init__(self, key: str, runs: Sequence[Run], protocol: Protocol, *, is_local: bool) -> None:
        """`is_local` says that `runs` were made on this machine, so that their audio paths are valid."""
        self.key, self.protocol, self.is_local = key, protocol, is_local
        self.runs = {run.name: run for run in runs}
        self.hub_ids = {run.name: get_hub_model_id(run.record) for run in runs}
        self.scored = count_runs(runs, protocol)
        for run in runs:
            run.release_clips()
        self.clips = self.scored.paired.clips
        dataset = runs[0].record["dataset"]
        self.name = get_results_name(dataset["benchmark"], self.clips.get_coded_column("corpus").labels)
        self.benchmark = find_run_benchmark(dataset)
        self.title = self.benchmark.title if self.benchmark else self.name
        self.label = f"Measured: {format_count(len(runs), 'system')}, {format_count(len(self.clips), 'clip')}"
        self.group_filters = self._build_group_filters()
        # These caches belong to the instance, so they are freed when its directory changes.
        self.rank = lru_cache(_CACHED_RANKINGS)(self._rank)
        self._get_group_rates = lru_cache(_MAX_GROUPS * 4)(self._compute_group_rates)

    def rank_systems(self, names: Sequence[str], where: ClipSelection) -> Ranking | None:
        """Return the ranking of the systems `names` on the clips in `where`, or None if they have none."""
        return self.scored.rank(names, where, self._get_protocol(where), get_language_name)

    def compute_sex_scores(self, filters: Filters) -> list[tuple[RankedSystem, SexScores | None]]:
        """Return each system of the ranking under `filters` with its rates by sex."""
        rows, systems = self._select_averaged_rows(filters.groups), self.rank(filters).ranking.systems
        return [(system, self.scored.compute_sex_scores(system.name, rows)) for system in systems]

    def _rank(self, filters: Filters) -> FilteredRanking:
        rows = self._select_averaged_rows(filters.groups)
        languages = self.clips.get_coded_column("language").find_labels(rows)
        names, hidden = [], {}
        for name, run in self.runs.items():
            if answer := filters.check_model(run.record["facts"], map(run.get_support, languages)):
                names.append(name)
            else:
                hidden[name] = answer
        ranking = None
        if not languages:
            reason = "No clip is in all of these groups. Select more of them."
        elif not names:
            reason = _NO_MODEL
        else:
            ranking = self.rank_systems(names, self._to_selection(filters.groups))
            reason = "No model that meets these requirements has such clips."
        ranking = ranking or Ranking(systems=[], conclusion=reason)
        description = filters.describe(self.title, self.group_filters)
        return FilteredRanking(
            self, description, ranking, hidden, self._build_breakdown(ranking, filters.groups)
        )

    def _build_breakdown(self, ranking: Ranking, groups: Groups) -> Breakdown:
        """Return the rates in each selected group of the first filter, within the selection of the others."""
        if not self.group_filters or not ranking.systems:
            return Breakdown("", (), (), [()] * len(ranking.systems))
        column, names, defaults = self.group_filters[0]
        shown, *others = groups or (defaults,)
        headings, columns = [], []
        for group in shown:
            unit, rates_by_system = self._get_group_rates(((group,), *others))
            headings.append(format_group_name(names[group], unit, ranking.unit))
            columns.append(rates_by_system)
        rates = [[by_system[system.name] for by_system in columns] for system in ranking.systems]
        return Breakdown(column, shown, headings, rates)

    def _compute_group_rates(self, groups: Groups) -> tuple[Unit, dict[str, float | None]]:
        return self.scored.compute_rates(self._to_selection(groups))

    def _to_selection(self, groups: Groups) -> ClipSelection:
        return dict(zip((group_filter.column for group_filter in self.group_filters), groups, strict=False))

    def _select_averaged_rows(self, groups: Groups) -> Indices:
        where = self._to_selection(groups)
        scorer = Scorer(self.clips, self._get_protocol(where))
        return select_headline(scorer, np.flatnonzero(self.scored.select_clips(where))).rows

    def _get_protocol(self, where: ClipSelection) -> Protocol:
        """Return the protocol with `expected` limited to `where`. A missing selected group stays a caveat."""
        if not self.benchmark or not self.protocol.expected:
            return self.protocol
        defaults = {group_filter.column: group_filter.defaults for group_filter in self.group_filters}
        # A part that the benchmark does not average joins the average only if the user selects it.
        parts, has_excluded_part = list(self.benchmark.parts), False
        for column in where.keys() & {"language", "domain", "corpus"}:
            averaged = {getattr(part, column) for part in self.benchmark.parts if not part.apart}
            if not averaged.issuperset(where[column]) and where[column] != defaults.get(column):
                has_excluded_part = True
            parts = [part for part in parts if getattr(part, column) in where[column]]
        groups = (self.benchmark.get_group(part) for part in parts if has_excluded_part or not part.apart)
        return replace(self.protocol, expected=tuple(filter(None, groups)))

    def _build_group_filters(self) -> list[GroupFilter]:
        """Return filters for the average's outermost level, and the next column that divides it further."""
        clips = self.clips
        outermost = [level for level in self.protocol.levels[:1] if level not in SAMPLED_LEVELS]
        candidates = [name for name in (*outermost, "language", "domain", "corpus") if name in clips.columns]
        columns = {name: clips.get_coded_column(name) for name in candidates}
        columns = {name: coded for name, coded in columns.items() if 1 < len(coded.labels) <= _MAX_GROUPS}
        if not columns:
            return []
        (first_name, first), *others = columns.items()
        averaged = select_headline(Scorer(clips, self.protocol), np.arange(len(clips))).rows
        filters = [self._build_group_filter(first_name, first.labels, first.find_labels(averaged))]
        for name, coded in others:
            combination_count = combine_codes(first.codes, coded.codes).max() + 1
            if combination_count > len(first.labels):
                filters.append(self._build_group_filter(name, coded.labels, coded.labels))
        return filters[:MAX_GROUP_FILTERS]

    def _build_group_filter(self, column: str, groups: Sequence[str], defaults: Sequence[str]) -> GroupFilter:
        """`groups` are sorted as the benchmark lists its parts, and otherwise by name."""
        declared = [getattr(part, column, None) for part in self.benchmark.parts] if self.benchmark else []
        ordered = sorted(groups, key=get_language_name) if column == "language" else sort_naturally(groups)
        ordered.sort(key=lambda group: declared.index(group) if group in declared else len(declared))
        names = {group: _name_group(column, group) for group in ordered}
        return GroupFilter(column, names, tuple(group for group in names if group in (defaults or groups)))


class PublishedResults:
    """One table of a benchmark's paper."""

    origin = "published"

    def __init__(self, benchmark: Benchmark, table: PublishedTable) -> None:
        """`table` must be rankable."""
        self.benchmark, self._rates = benchmark, PublishedRates(benchmark, table)
        self.key, self.label = f"{benchmark.name}/{table.name}", f"Published: {table.name}"
        self.title = f"{benchmark.title}, {table.name}: {table.title}"
        group_filter = GroupFilter(self._rates.level, self._rates.group_names, self._rates.default_groups)
        self.group_filters = [group_filter] if group_filter.names else []

    @cached_property
    def hub_ids(self) -> dict[str, str]:
        """The Hub repository of each row's model, by label, where the catalogue has one."""
        entries = {row.label: find_entry(row.model) for row in self._rates.table.rows if row.model}
        return {label: entry.id for label, entry in entries.items() if entry and is_repo_id(entry.id)}

    def rank(self, filters: Filters) -> FilteredRanking:
        """Return the ranking of the table's rows under `filters`."""
        groups = filters.groups[0] if filters.groups else self._rates.default_groups
        languages = self._rates.list_languages(groups)
        rows, hidden = [], {}
        for row in self._rates.table.rows:
            entry = find_entry(row.model) if row.model else None
            supports = [entry.supports(tag) if entry else None for tag in languages]
            if answer := filters.check_model(entry.to_metadata() if entry else {}, supports):
                rows.append(row)
            else:
                hidden[row.label] = answer
        ranking, breakdown = self._rates.rank(rows, groups)
        if not rows:
            ranking = replace(ranking, conclusion=_NO_MODEL)
        description = filters.describe(self.benchmark.title, self.group_filters)
        return FilteredRanking(self, description, ranking, hidden, breakdown)


type ResultSet = MeasuredResults | PublishedResults


def _name_group(column: str, group: str) -> str:
    if column == "language":
        return get_language_name(group)
    corpus = find_corpus(group) if column == "corpus" else None
    return corpus.title if corpus else group or "unknown"
