"""The ranking that the terminal, notebooks, the report and the leaderboard all show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import Any, NamedTuple, Self

from asr_atlas.results.caveats import (
    Caveat,
    format_caveat_notes,
    format_labels,
    format_legend,
    format_symbols,
)
from asr_atlas.results.conclusion import (
    describe_average,
    describe_intervals,
    format_conclusion,
    format_coverage,
)
from asr_atlas.results.formatting import (
    ABSENT,
    RATE_NAMES,
    LanguageFormat,
    format_percent,
    format_rate_interval,
    format_speed,
)
from asr_atlas.scoring.comparison import Comparison, PairedTest
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.error_rate import ErrorRate
from asr_atlas.tables.grid import Grid


class Timing(NamedTuple):
    """A system's speed. Speeds are comparable only within one `setup`: the hardware and the method."""

    setup: str
    total_rtfx: float | None = None  # total audio over total time
    median_rtf: float | None = None
    median_rtfx: float | None = None

    @property
    def rtfx(self) -> float | None:
        """The speed that is plotted: the median over clips if it was measured, else the total."""
        return self.median_rtfx or self.total_rtfx

    @property
    def measure(self) -> str:
        """The heading for `rtfx` in tables and charts."""
        return "Median RTFx" if self.median_rtfx else "RTFx"


UNTIMED = Timing("")


@dataclass(frozen=True, kw_only=True)
class RankedSystem:
    """One row of a ranking. Rates are fractions."""

    name: str
    short_name: str
    model: str
    variant: str = ""  # its non-default settings, as its name shows them
    rank: str = ""  # such as "1" or "2="; empty if it is not ranked
    rate: float | None
    error_rate: ErrorRate | None = None  # `rate` with its interval and counts; None if it is published
    error_kinds: Sequence[float | None]  # the substitution, deletion and insertion rates
    other_rates: Mapping[str, float | None] = field(default_factory=dict)  # by heading, such as "CER"
    timing: Timing = UNTIMED
    metadata: Mapping[str, Any] = field(default_factory=dict)
    caveats: Sequence[Caveat] = ()
    is_comparable: bool = True

    @property
    def interval(self) -> Sequence[float] | None:
        """The 95% interval of `rate`."""
        return self.error_rate["interval"] if self.error_rate else None

    @property
    def label(self) -> str:
        """The short name, followed by the symbols of the caveats."""
        return f"{self.short_name} {format_symbols(self.caveats)}".rstrip()

    def get_language_symbols(self, language: str) -> str:
        """Return the symbols of the caveats that are specific to `language`."""
        return format_symbols(caveat for caveat in self.caveats if language in caveat.languages)


class Breakdown(NamedTuple):
    """The rates of a ranking's systems in the `groups` of one `column`. `rates` has a row per system."""

    column: str
    groups: Sequence[str]
    headings: Sequence[str]
    rates: Sequence[Sequence[float | None]]

    def get_symbols(self, ranking: "Ranking") -> list[list[str]]:
        """Return the symbols of the caveats that are specific to each cell's language."""
        languages = self.groups if self.column == "language" else [""] * len(self.groups)
        return [list(map(system.get_language_symbols, languages)) for system in ranking.systems]


class _Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    values: Sequence[float | None] = ()  # The lowest is printed in bold.


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """Systems, best first, with the conclusion. All are measured or all are published, never a mix."""

    systems: Sequence[RankedSystem]
    conclusion: str
    subject: str = ""  # the data and its split
    unit: Unit = "word"
    coverage: str = ""  # such as " (6 of 7)" for a partial average
    signature: str = ""
    method_notes: Sequence[str] = ()
    pairs: Sequence[PairedTest] = ()
    # The cells of the columns that count missing, empty and looping outputs, by heading.
    output_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def from_comparison(
        cls,
        comparison: Comparison,
        systems: Sequence[RankedSystem],
        subject: str,
        format_language: LanguageFormat,
    ) -> Self:
        """Return the ranking of `systems`, which are those of `comparison` in its order."""
        short_names = {system.name: system.short_name for system in systems}
        caveats = {system.name: system.caveats for system in systems}
        rate_name = RATE_NAMES[comparison["unit"]]
        output_columns = _tabulate_outputs(comparison)
        notes = [
            describe_average(comparison["macro"], rate_name),
            describe_intervals({system.short_name: system.error_rate for system in systems}),
        ]
        if len(systems) > 1:
            notes.append(
                "A rank is 1 plus the number of systems that are significantly better, by paired tests with "
                "Holm's correction; = marks a shared rank."
            )
            if not all(system.rank for system in systems):
                notes[-1] += " A system that could not be tested has none."
        if "Missing" in output_columns:
            notes.append(f"Completed {rate_name} excludes a system's missing clips, as the paired tests do.")
        return cls(
            systems=systems,
            conclusion=format_conclusion(comparison, short_names, caveats, format_language),
            subject=subject,
            unit=comparison["unit"],
            coverage=format_coverage(comparison["macro"]),
            signature=comparison["signature"],
            method_notes=notes,
            pairs=comparison["pairs"],
            output_columns=output_columns,
        )

    @property
    def rate_name(self) -> str:
        """WER or CER."""
        return RATE_NAMES[self.unit]

    @property
    def setup_letters(self) -> dict[str, str]:
        """A letter for each timing setup."""
        setups = dict.fromkeys(system.timing.setup for system in self.systems if system.timing.rtfx)
        return {setup: ascii_lowercase[index % 26] for index, setup in enumerate(setups)}

    @property
    def notes(self) -> list[str]:
        """The notes under the table: the method, the timing setups, the caveats and the signature."""
        notes, letters = list(self.method_notes), self.setup_letters
        setups = [f"({letter}) {setup}" if len(letters) > 1 else setup for setup, letter in letters.items()]
        if setups:
            notes.append(f"RTFx is seconds of audio per second, timed {'; '.join(setups)}.")
        return [note for note in (*notes, *self.caveat_notes) if note]

    @property
    def caveat_notes(self) -> list[str]:
        """A sentence for each caveat, then the signature."""
        notes = format_caveat_notes({system.short_name: system.caveats for system in self.systems})
        return [*notes, f"Signature: {self.signature}"] if self.signature else notes

    def find_best(self, values: Sequence[float | None]) -> list[int]:
        """Return the indices of the ranked systems with the lowest of `values`, or none if all are equal."""
        ranked = {
            index: value
            for index, value in enumerate(values)
            if value is not None and self.systems[index].rank
        }
        lowest = min(ranked.values(), default=None)
        best = [index for index, value in ranked.items() if value == lowest]
        return best if len(best) < len(ranked) else []

    def to_grid(self) -> Grid:
        """Return the ranking as a table with its notes."""
        systems = self.systems
        error_kinds = zip(*(system.error_kinds for system in systems), strict=True)
        other_headings = dict.fromkeys(heading for system in systems for heading in system.other_rates)
        columns = [
            _Column("Rank", [system.rank or ABSENT for system in systems]),
            _Column("System", [system.label for system in systems]),
            _build_rate_column(self.rate_name + self.coverage, [system.rate for system in systems]),
            _Column("95% interval", [format_rate_interval(system.error_rate) for system in systems]),
            *map(_build_rate_column, ("Sub", "Del", "Ins"), error_kinds),
            *(
                _build_rate_column(heading, [system.other_rates.get(heading) for system in systems])
                for heading in other_headings
            ),
            *(_Column(heading, cells) for heading, cells in self.output_columns.items()),
            *self._build_speed_columns(),
        ]
        return Grid(
            [column.heading for column in columns],
            list(zip(*(column.cells for column in columns), strict=True)),
            f"Error rates (%) on {self.subject}",
            self.notes,
            best={
                (row, index) for index, column in enumerate(columns) for row in self.find_best(column.values)
            },
            caveats=[format_labels(system.caveats) for system in systems],
            key_columns=2,
            text_columns=["Setup"],
        )

    def _build_speed_columns(self) -> list[_Column]:
        timings, letters = [system.timing for system in self.systems], self.setup_letters
        measures = {
            "RTFx": [timing.total_rtfx for timing in timings],
            "Median RTF": [timing.median_rtf for timing in timings],
            "Median RTFx": [timing.median_rtfx for timing in timings],
        }
        if all(measures["Median RTFx"]):
            del measures["RTFx"]  # Without batching it adds little, and the table is wide.
        columns = []
        for heading, speeds in measures.items():
            if any(speeds):
                # The lowest value is the best one, so RTFx is negated.
                costs = [speed and -speed for speed in speeds] if heading.endswith("RTFx") else speeds
                values = costs if len(letters) == 1 else ()  # Speeds from different setups have no best.
                columns.append(_Column(heading, list(map(format_speed, speeds)), values))
        if len(letters) > 1:
            columns.append(_Column("Setup", [letters.get(timing.setup, ABSENT) for timing in timings]))
        return columns


def format_ranks(ranks: Sequence[int | None]) -> list[str]:
    """Return each of `ranks` as text, with "=" if it is shared, and "" for None."""
    return ["" if rank is None else f"{rank}=" if ranks.count(rank) > 1 else str(rank) for rank in ranks]


def format_system_legend(systems: Iterable[RankedSystem]) -> str:
    """Return the legend of the symbols after the names of `systems`, or ""."""
    return format_legend(caveat for system in systems for caveat in system.caveats)


def get_error_kinds(error_rate: ErrorRate | None) -> list[float | None]:
    """Return the substitution, deletion and insertion rates of `error_rate`."""
    if error_rate is None:
        return [None, None, None]
    return [error_rate["substitution_rate"], error_rate["deletion_rate"], error_rate["insertion_rate"]]


def _build_rate_column(heading: str, rates: Sequence[float | None]) -> _Column:
    return _Column(heading, list(map(format_percent, rates)), rates)


def _tabulate_outputs(comparison: Comparison) -> dict[str, list[str]]:
    """Return the columns on missing, empty and looping outputs, omitting those that are all zero."""
    systems = comparison["systems"]
    columns = {}
    if any(system["missing_clips"] for system in systems):
        heading = f"Completed {RATE_NAMES[comparison['unit']]}"
        columns[heading] = [format_percent(system["completed_rate"]) for system in systems]
    output_counts: dict[str, list[int | None]] = {
        "Missing": [system["missing_clips"] for system in systems],
        "Empty": [system["empty_outputs"] for system in systems],
        "Looping": [system["looping_outputs"] for system in systems],
    }
    for heading, counts in output_counts.items():
        if any(counts):
            columns[heading] = [ABSENT if count is None else f"{count:,}" for count in counts]
    return columns
