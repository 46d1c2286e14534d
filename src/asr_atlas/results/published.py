"""A paper's results: its table as a ranking, and whether a measured value is comparable with a cell."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from statistics import fmean

from asr_atlas.benchmarks import Benchmark, PublishedColumn, PublishedRow, PublishedTable
from asr_atlas.results.caveats import Caveat, format_labels
from asr_atlas.results.formatting import RATE_NAMES, format_percent, get_language_name
from asr_atlas.results.ranking import Breakdown, RankedSystem, Ranking, Timing, format_ranks
from asr_atlas.results.runs import get_part_sizes
from asr_atlas.results.scores import RunDescription
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.catalogue import find_entry
from asr_atlas.utils.formatting import format_count, join_words

ERROR_KINDS = ("substitutions", "deletions", "insertions")
_UNITS: dict[object, Unit] = {"wer": "word", "cer": "char"}


def is_rankable(table: PublishedTable) -> bool:
    """Return whether `table` has error rates, overall or for the groups of its benchmark's average."""
    return any(column.measure in _UNITS and column.level != "sex" for column in table.columns)


class PublishedRates:
    """The error rates of a rankable table. They have no intervals, so no difference can be tested."""

    def __init__(self, benchmark: Benchmark, table: PublishedTable) -> None:
        """`table` is one of `benchmark.published` for which `is_rankable` holds."""
        self.benchmark, self.table = benchmark, table
        rate_columns = [column for column in table.columns if column.measure in _UNITS]
        self._measure = rate_columns[0].measure
        self._unit = _UNITS[self._measure]
        self._overall: dict[object, PublishedColumn] = {
            column.measure: column for column in table.columns if not column.level
        }
        # `level` is what the table is broken down by, such as "language". Each of its groups has a column.
        self.level = next((column.level for column in rate_columns if column.level), "")
        self._columns = {
            column.group: column
            for column in rate_columns
            if self.level and (column.level, column.measure) == (self.level, self._measure)
        }
        self.group_names = {
            group: get_language_name(group) if self.level == "language" else column.label
            for group, column in self._columns.items()
        }
        excluded = {getattr(part, self.level, None) for part in benchmark.parts if part.apart}
        self.default_groups = tuple(group for group in self._columns if group not in excluded)

    def list_languages(self, groups: Sequence[str]) -> list[str]:
        """Return the languages that `groups` cover."""
        tags = (part.language for part in self.benchmark.parts if getattr(part, self.level, None) in groups)
        return list(dict.fromkeys(tags)) or self.benchmark.languages

    def rank(self, rows: Sequence[PublishedRow], groups: Sequence[str]) -> tuple[Ranking, Breakdown]:
        """Return the ranking of `rows` on `groups`, and their rates in each group."""
        # The paper's average is kept as printed, since a mean of rounded cells can differ from it.
        is_printed = groups == self.default_groups and self._measure in self._overall
        languages = self.list_languages(groups)
        entries = []
        for row in rows:
            rates = [self.table.get_value(row, self._columns[group]) for group in groups]
            entries.append((self._build_row(row, rates, languages, is_printed), rates))
        entries.sort(key=lambda entry: _get_displayed_rate(entry[0]))
        systems = _assign_ranks([system for system, _ in entries])
        rate_name = RATE_NAMES[self._unit]
        measure = f"published {rate_name}"
        notes = [f"Values as published in {self.benchmark.citation}"]
        if self.table.note:
            notes.append(f"Note on the published table: {self.table.note}")
        if not is_printed and len(groups) > 1:
            measure = f"mean of the published {rate_name}s"
            notes.append(f"{rate_name} is the mean of the columns shown, which the paper does not print.")
        conclusion = _format_conclusion(systems, measure)
        ranking = Ranking(systems=systems, conclusion=conclusion, unit=self._unit, method_notes=notes)
        headings = [self.group_names[group] for group in groups]
        return ranking, Breakdown(self.level, groups, headings, [rates for _, rates in entries])

    def _build_row(
        self,
        row: PublishedRow,
        group_rates: Sequence[float | None],
        languages: Sequence[str],
        is_printed: bool,
    ) -> RankedSystem:
        """With `is_printed`, the rate is the paper's average; otherwise it is the mean of `group_rates`."""
        overall = {measure: self.table.get_value(row, column) for measure, column in self._overall.items()}
        known_rates = [rate for rate in group_rates if rate is not None]
        mean = fmean(known_rates) if known_rates and None not in group_rates else None
        entry = find_entry(row.model) if row.model else None
        unsupported = tuple(tag for tag in languages if entry and entry.supports(tag) is False)
        reason = f"the model does not claim {join_words(list(map(get_language_name, unsupported)))}"
        setup = "through an API" if entry and entry.open_weights is False else "on the paper's hardware"
        return RankedSystem(
            name=row.label,
            short_name=row.label,
            model=entry.id if entry else "",
            rate=overall[self._measure] if is_printed else mean,
            error_kinds=[overall.get(kind) if is_printed else None for kind in ERROR_KINDS],
            timing=Timing(setup, median_rtfx=overall.get("median_rtfx")),
            metadata=entry.to_metadata() if entry else {},
            caveats=[Caveat("unsupported", reason, unsupported)] if unsupported else [],
        )


def find_mismatch(
    run: RunDescription, benchmark: Benchmark, protocol: Protocol, column: PublishedColumn
) -> str:
    """Return why the published value of `column` is not comparable with that of `run`, or "" if it is."""
    available = {(subset["corpus"], subset["language"]) for subset in run["dataset"]["corpora"]}
    if column.level:
        parts = [part for part in benchmark.parts if getattr(part, column.level, None) == column.group]
    else:
        parts = [part for part in benchmark.parts if not part.apart]
    if missing := [part for part in parts if (part.corpus, part.language) not in available]:
        return "on data not run here" if len(missing) == len(parts) else "on more corpora"
    return "averaged another way" if protocol.levels != benchmark.levels else ""


def find_deviations(
    run: RunDescription, variant: str, benchmark: Benchmark, protocol: Protocol
) -> Iterator[str]:
    """Yield the known differences between the paper's method and `run`, whose settings are `variant`."""
    dataset = run["dataset"]
    if protocol.normalizer != benchmark.normalizer or protocol.equivalences:
        yield f"not scored with the plain {benchmark.normalizer} normalizer"
    if dataset["clips"] < dataset["available_clips"]:
        yield f"on a sample of {format_count(dataset['clips'], 'clip')}"
    elif sizes := [size for size in get_part_sizes(dataset, benchmark) if size.clips != size.declared]:
        phrases = [
            f"{format_count(count, 'clip')} of {part.corpus} ({part.language}) for the paper's {declared:,}"
            for part, count, declared in sizes
        ]
        yield join_words(phrases)
    if not run["complete"]:
        yield "incomplete"
    if variant:
        yield f"run with other settings {variant}"


def _get_displayed_rate(system: RankedSystem) -> float:
    return inf if system.rate is None else round(system.rate, 4)


def _assign_ranks(systems: Sequence[RankedSystem]) -> list[RankedSystem]:
    """Return the sorted `systems` with their ranks. Only rates that are equal as displayed tie."""
    rates = list(map(_get_displayed_rate, systems))
    ranks = format_ranks([None if rate == inf else 1 + rates.index(rate) for rate in rates])
    return [replace(system, rank=rank) for system, rank in zip(systems, ranks, strict=True)]


def _format_conclusion(systems: Sequence[RankedSystem], measure: str) -> str:
    ranked = [(system, system.rate) for system in systems if system.rate is not None]
    if not ranked:
        return "The paper has no value for these filters."
    (best, rate), *others = ranked
    labels = format_labels(best.caveats)
    name = f"{best.name} ({labels})" if labels else best.name
    if not others:
        return f"{name} has a {measure} of {format_percent(rate)}%, with no other model to compare."
    second, second_rate = others[0]
    lead = (
        "level with" if best.rank == second.rank else f"{format_percent(second_rate - rate)} points ahead of"
    )
    return (
        f"{name} has the lowest {measure}, {format_percent(rate)}%, {lead} {second.name}. "
        "A published table cannot show whether a lead is statistically significant."
    )
