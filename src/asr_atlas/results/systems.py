"""The per-clip error counts of several systems, and the ranking of any subset of systems and clips."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from asr_atlas.results.caveats import (
    Caveat,
    find_average_caveats,
    find_comparison_caveats,
    sort_caveats,
)
from asr_atlas.results.formatting import RATE_NAMES, LanguageFormat, shorten_names
from asr_atlas.results.outputs import SystemOutput, Texts
from asr_atlas.results.ranking import UNTIMED, RankedSystem, Ranking, Timing, format_ranks, get_error_kinds
from asr_atlas.results.scores import SystemScores, get_rate
from asr_atlas.scoring.averages import Averaging
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.comparison import Comparison, SystemRank, compare_systems, is_comparable
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.error_rate import Macro, Scorer, select_headline
from asr_atlas.scoring.grouping import Indices, Mask
from asr_atlas.scoring.paired_counts import PairedCounts
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.sex_gap import SexScores, compute_sex_scores

if TYPE_CHECKING:
    from asr_atlas.runs.stored_run import Run

# Selects the clips that have one of the listed values in each column, as in {"language": ["eu", "ca"]}.
type ClipSelection = Mapping[str, Collection[str]]


@dataclass(frozen=True, kw_only=True)
class ScoredSystem:
    """A system's per-clip `counts`, with the `caveats` that do not depend on other systems."""

    name: str
    model: str
    counts: ScoredClips
    caveats: Sequence[Caveat]
    timing: Timing = UNTIMED
    run: "Run | None" = None
    texts: Texts | None = None  # None while they are only in the run's directory

    def load_texts(self) -> Texts | None:
        """Return the system's texts, or None for a run that has only counts."""
        if self.texts or not self.run or not self.run.has_text:
            return self.texts
        run = self.run
        run.validate_unchanged()
        return Texts(run.references, run.clips["prediction"], run.clips, run.column_types)


class ScoredSystems:
    """Systems that are matched clip by clip once, so that subsets of them or their clips rank quickly."""

    def __init__(
        self, systems: Sequence[ScoredSystem], protocol: Protocol, subject: str, seed: int = 0
    ) -> None:
        """`subject` describes the data, and `seed` seeds the bootstrap."""
        self.by_name = {system.name: system for system in systems}
        self.protocol, self.subject, self.seed = protocol, subject, seed
        self.paired = PairedCounts({system.name: system.counts for system in systems})
        self.short_names = shorten_names({system.name: system.model for system in systems})

    def __getstate__(self) -> dict[str, Any]:
        """Omit a custom normalizer, which may be a lambda. After unpickling, `load_output` returns None."""
        from asr_atlas.runs.counts import RecordedNormalizer

        if isinstance(self.protocol.normalizer, str):
            return vars(self)
        return {**vars(self), "protocol": replace(self.protocol, normalizer=RecordedNormalizer("custom"))}

    def select_clips(self, where: ClipSelection) -> Mask:
        """Return the mask of the paired clips that `where` selects."""
        mask = np.ones(len(self.paired.clips), bool)
        for column, values in where.items():
            mask &= self.paired.clips.get_coded_column(column).match(set(values).__contains__)
        return mask

    def rank(
        self,
        names: Collection[str],
        where: ClipSelection,
        protocol: Protocol,
        format_language: LanguageFormat,
    ) -> Ranking | None:
        """Return the ranking of the systems `names` on the clips in `where`, or None if they have none.

        `protocol` may differ from `self.protocol` in the groups that it expects.
        """
        paired, selected = self.paired.select_systems(names), self.select_clips(where)
        if not (selected & paired.present).any():
            return None
        comparison = compare_systems(paired, protocol, where=where, seed=self.seed)
        macro = comparison["macro"]
        # A caveat on languages outside a selection does not apply to it.
        languages = {*macro["languages"], *macro["left_out"]}
        has_average_caveats = macro["coverage"] or macro["machine_references"]
        # CER would slow down every selection, so it is given only for all clips.
        has_cer = not where and comparison["unit"] == "word"
        systems = []
        for rank in comparison["systems"]:
            name = rank["name"]
            caveats = [
                caveat
                for caveat in self.by_name[name].caveats
                if not where or not caveat.languages or languages.intersection(caveat.languages)
            ]
            # The average of a system that lacks clips has a different coverage than that of the comparison.
            system_macro = macro
            if has_average_caveats and rank["clips"] < sum(macro["clips"].values()):
                rows = np.flatnonzero(selected & paired.systems[name].present)
                system_macro = select_headline(Scorer(paired.clips, protocol), rows).macro
            other_rates = {"CER": self._character_rates[name]} if has_cer else {}
            systems.append(self._build_row(rank, caveats, system_macro, other_rates))
        return self._build_ranking(comparison, systems, format_language)

    def rank_scores(self, comparison: Comparison, scores: Sequence[SystemScores]) -> Ranking:
        """Return the ranking of all systems on all clips. `scores` is in the order of `comparison`."""
        unit = comparison["unit"]
        systems = []
        for rank, summary in zip(comparison["systems"], scores, strict=True):
            other_rates = {"CER": summary["cer"]} if unit == "word" else {}
            if fair := summary.get("fair"):
                other_rates[f"Fair {RATE_NAMES[unit]}"] = get_rate(fair, unit)
            caveats = self.by_name[rank["name"]].caveats
            systems.append(self._build_row(rank, caveats, summary["macro"], other_rates))
        return self._build_ranking(comparison, systems, str)

    def compute_rates(self, where: ClipSelection) -> tuple[Unit, dict[str, float | None]]:
        """Return the unit that ranks the clips in `where`, and each system's rate on them."""
        scorer, rows = Scorer(self.paired.clips, self.protocol), np.flatnonzero(self.select_clips(where))
        unit = scorer.get_unit(rows)
        return unit, self._compute_rates(scorer.select_rows(unit, rows), unit)

    def compute_sex_scores(self, name: str, rows: Indices) -> SexScores | None:
        """Return the rates by sex of the system `name` on those of the paired `rows` that it has."""
        scorer = Scorer(self.paired.get_clips(name), self.protocol, self.seed)
        return compute_sex_scores(scorer, rows[self.paired.systems[name].present[rows]])

    def load_output(self, name: str) -> SystemOutput | None:
        """Return the texts and counts of the system `name`. Texts that are read from disk are not retained.

        Returns None for a run that has only counts, or whose custom normalizer is not available.
        """
        system = self.by_name[name]
        if not self._has_normalizer() or not (texts := system.load_texts()):
            return None
        if system.run:
            system.run.release_clips()
        return SystemOutput(texts, system.counts, self.protocol)

    @cached_property
    def _character_rates(self) -> dict[str, float | None]:
        clips = self.paired.clips
        headline = select_headline(Scorer(clips, self.protocol), np.arange(len(clips)))
        return self._compute_rates(headline.rows, "char")

    def _compute_rates(self, rows: Indices, unit: Unit) -> dict[str, float | None]:
        averaging, systems = Averaging(self.paired.clips, rows, self.protocol.levels), self.paired.systems
        estimates = {name: averaging.estimate(system.counts[unit]) for name, system in systems.items()}
        return {name: estimate.rate if estimate else None for name, estimate in estimates.items()}

    def _has_normalizer(self) -> bool:
        if isinstance(self.protocol.normalizer, str):
            return True
        from asr_atlas.runs.counts import RecordedNormalizer

        return not isinstance(self.protocol.normalizer, RecordedNormalizer)

    def _build_row(
        self,
        rank: SystemRank,
        caveats: Sequence[Caveat],
        macro: Macro,
        other_rates: Mapping[str, float | None],
    ) -> RankedSystem:
        system, error_rate = self.by_name[rank["name"]], rank["figure"]
        comparison_caveats = find_comparison_caveats(rank, caveats)
        return RankedSystem(
            name=system.name,
            short_name=self.short_names[system.name],
            model=system.model,
            variant=system.run.variant if system.run else "",
            rate=error_rate["rate"] if error_rate else None,
            error_rate=error_rate,
            error_kinds=get_error_kinds(error_rate),
            other_rates=other_rates,
            timing=system.timing,
            metadata=system.run.record["facts"] if system.run else {},
            caveats=sort_caveats([*caveats, *find_average_caveats(macro), *comparison_caveats]),
            is_comparable=is_comparable(rank),
        )

    def _build_ranking(
        self, comparison: Comparison, systems: Sequence[RankedSystem], format_language: LanguageFormat
    ) -> Ranking:
        ranks = format_ranks([system["rank"] for system in comparison["systems"]])
        systems = [replace(system, rank=rank) for system, rank in zip(systems, ranks, strict=True)]
        return Ranking.from_comparison(comparison, systems, self.subject, format_language)
