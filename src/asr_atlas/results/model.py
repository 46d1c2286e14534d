"""`Results`: the scores of several systems, as JSON, as a table and as data frames."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any, Literal, Self, override

from asr_atlas.results.formatting import LanguageFormat, format_group_name, sort_naturally
from asr_atlas.results.ranking import Breakdown, RankedSystem, Ranking
from asr_atlas.results.scores import SystemScores, get_breakdowns, get_rate
from asr_atlas.results.systems import ScoredSystems
from asr_atlas.scoring.comparison import Comparison, compare_systems
from asr_atlas.tables.export import to_html
from asr_atlas.tables.terminal import to_text, wrap_paragraphs
from asr_atlas.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1


class Results(dict[str, Any]):
    """The scores of one or more systems. It is the mapping that scores.json holds, and displays as a table.

    `results["systems"]` has each system's scores, best first, and `results["comparison"]` their ranks and
    paired tests. Rates are fractions.

    Attributes:
        ranking: The ranks, the caveats and the conclusion, as every kind of output shows them.
        scored: The per-clip counts and texts behind the scores.
        original_values: The distinct values of each column of an evaluated DataFrame. Runs store only text.
    """

    ranking: Ranking
    scored: ScoredSystems
    original_values: Mapping[str, Any] = {}

    @classmethod
    def from_systems(cls, scored: ScoredSystems, scores: Iterable[SystemScores]) -> Self:
        """Compare the systems of `scored`, and return the results. `scores` has an entry for each."""
        comparison = compare_systems(scored.paired, scored.protocol, seed=scored.seed)
        by_name = {system["name"]: system for system in scores}
        systems = [by_name[rank["name"]] for rank in comparison["systems"]]
        results = cls(format_version=FORMAT_VERSION, systems=systems, comparison=comparison)
        results.scored, results.ranking = scored, scored.rank_scores(comparison, systems)
        return results

    @property
    def is_complete(self) -> bool:
        """Whether every system has a transcript of every clip's current audio."""
        is_stale = any(rank["stale_clips"] for rank in self["comparison"]["systems"])
        return not is_stale and all(system["complete"] for system in self["systems"])

    @property
    def languages(self) -> list[str]:
        """The tags of the languages that any system has clips in."""
        return sorted({tag for scores in self["systems"] for tag in scores["languages"]})

    def iter_systems(self) -> Iterator[tuple[RankedSystem, SystemScores]]:
        """Yield each system's row of the ranking with its scores, best first."""
        return zip(self.ranking.systems, self["systems"], strict=True)

    def list_breakdowns(self, format_language: LanguageFormat) -> list[Breakdown]:
        """Return the rates by each column that has several groups, or that the scores were broken down by."""
        columns = [column for scores in self["systems"] for column in (*scores["levels"], *scores["slices"])]
        breakdowns = []
        for column in dict.fromkeys(["language", *columns]):
            rows = [get_breakdowns(scores).get(column, {}) for scores in self["systems"]]
            units = {name: group["unit"] for groups in reversed(rows) for name, group in groups.items()}
            if len(units) < 2 and column not in self["systems"][0]["slices"]:
                continue
            format_name = format_language if column == "language" else str
            names = sorted(units, key=format_name) if column == "language" else sort_naturally(units)
            headings = [
                format_group_name(format_name(name), units[name], self.ranking.unit) for name in names
            ]
            rates = [
                [get_rate(groups[name], units[name]) if name in groups else None for name in names]
                for groups in rows
            ]
            breakdowns.append(Breakdown(column, names, headings, rates))
        return breakdowns

    def compare_by_language(self) -> dict[str, Comparison]:
        """Return a comparison for each language, or none if there is only one language or one system."""
        if len(self["systems"]) < 2 or len(self.languages) < 2:
            return {}
        paired, protocol = self.scored.paired, replace(self.scored.protocol, expected=())
        return {
            tag: compare_systems(paired, protocol, where={"language": [tag]}, seed=self.scored.seed)
            for tag in self.languages
        }

    def to_pandas(self, table: Literal["systems", "clips", "pairs"] = "systems") -> "pd.DataFrame":
        """Return one table of the results as a DataFrame. Rates are fractions.

        Args:
            table: "systems" has a row per system, in rank order. "clips" has a row per system and clip, with
                `reference`, `prediction`, the error counts and the dataset's columns. "pairs" has a row per
                paired test, with `first`, `second`, `difference` and its 95% interval `low` to `high`.

        Raises:
            InputError: If `table` is unknown, or a run's transcripts were replaced after they were scored.
        """
        from asr_atlas.results import frames

        if table == "systems":
            return frames.build_systems_frame(self.iter_systems(), self["comparison"])
        if table == "clips":
            return frames.build_clips_frame(self.ranking, self.scored, self.original_values)
        if table == "pairs":
            return frames.build_pairs_frame(self.ranking.pairs)
        raise InputError(f"There is no table {table!r}. Choose from 'systems', 'clips', 'pairs'.")

    @override
    def __repr__(self) -> str:
        if "ranking" not in vars(self):  # `dataclasses.asdict` rebuilds a mapping from its items alone.
            return super().__repr__()
        return f"{to_text(self.ranking.to_grid())}\n{wrap_paragraphs(self.ranking.conclusion)}".rstrip()

    def _repr_html_(self) -> str:
        grid = self.ranking.to_grid()
        return (
            f"<div><p><b>{escape(grid.title)}</b></p>{to_html(grid)}<p>{escape(self.ranking.conclusion)}</p>"
            f"<p><small>{'<br>'.join(map(escape, grid.notes))}</small></p></div>"
        )
