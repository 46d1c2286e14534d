"""The charts of a ranking, for the report and the leaderboard. Each carries the legend of its caveats."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from asr_atlas.reports.plots import (
    Chart,
    Dot,
    Point,
    plot_error_composition,
    plot_heat_map,
    plot_intervals,
    plot_speed,
)
from asr_atlas.reports.tables import describe_sample_sizes, get_gaps
from asr_atlas.results.formatting import RATE_NAMES, format_group_name, get_language_name
from asr_atlas.results.model import Results
from asr_atlas.results.ranking import Breakdown, RankedSystem, Ranking, format_system_legend
from asr_atlas.scoring.sex_gap import SexScores


def build_ranking_chart(results: Results) -> Chart:
    """Return the rates with their intervals: a row per system, or per language if there is one system."""
    ranking = results.ranking
    if len(ranking.systems) > 1:
        subject = "each system"
        rows = [(system.label, system.error_rate) for system in ranking.systems]
    else:
        [(system, scores)] = results.iter_systems()
        subject = f"{system.label} in each language"
        groups, rows = scores["languages"], []
        for tag in sorted(groups, key=get_language_name):
            unit = groups[tag]["unit"]
            rows.append((format_group_name(get_language_name(tag), unit, ranking.unit), groups[tag][unit]))
    dots = [Dot(rate["rate"], rate["interval"]) if rate else Dot(None) for _, rate in rows]
    legend = format_system_legend(ranking.systems)
    chart = plot_intervals([name for name, _ in rows], {"": dots}, f"{ranking.rate_name} (%)", legend)
    return replace(chart, title=f"{ranking.rate_name} of {subject}, with 95% intervals")


def build_breakdown_chart(ranking: Ranking, breakdown: Breakdown) -> Chart:
    """Return the heat map of the systems of `ranking` in the groups of `breakdown`."""
    names, legend = [system.label for system in ranking.systems], format_system_legend(ranking.systems)
    symbols = breakdown.get_symbols(ranking)
    chart = plot_heat_map(names, breakdown.headings, breakdown.rates, ranking.rate_name, legend, symbols)
    return replace(chart, title=f"{ranking.rate_name} by {breakdown.column}")


def build_composition_chart(ranking: Ranking) -> Chart | None:
    """Return the substitutions, deletions and insertions of each system, or None if no system has them."""
    systems = [system for system in ranking.systems if None not in system.error_kinds]
    if not systems:
        return None
    names, rates = [system.label for system in systems], [system.error_kinds for system in systems]
    return plot_error_composition(names, rates, ranking.rate_name, format_system_legend(systems))


def build_sex_chart(sex_scores: Sequence[tuple[RankedSystem, SexScores | None]]) -> Chart | None:
    """Return the sex gap of each system in `sex_scores`, or None if no system has one."""
    known = [
        (system, scores)
        for system, scores in sex_scores
        if scores and scores["pooled_gap"]["gap"] is not None
    ]
    if not known:
        return None
    systems = [system for system, _ in known]
    _, first = known[0]
    series = defaultdict(list)
    for _, scores in known:
        for name, gap in get_gaps(scores, first).items():
            series[name].append(Dot(gap["gap"], gap["interval"]))
    footnote = " ".join([*describe_sample_sizes(known), format_system_legend(systems)])
    label = f"Female minus male {RATE_NAMES[first['pooled_gap']['unit']]} (points)"
    chart = plot_intervals([system.label for system in systems], series, label, footnote)
    return replace(
        chart, title="The sex gap, with 95% intervals. Above zero, the female error rate is higher"
    )


def build_speed_charts(ranking: Ranking) -> list[tuple[list[RankedSystem], Chart]]:
    """Return the systems of each timing setup with their chart of error rate against speed.

    The setup with the most systems comes first.
    """
    groups = defaultdict(list)
    for system in ranking.systems:
        timing = system.timing
        if timing.rtfx and system.rate is not None:
            point = Point(system.label, timing.rtfx, system.rate, system.interval, system.is_comparable)
            groups[timing.measure, timing.setup].append((system, point))
    charts = []
    for measure, setup in sorted(groups, key=lambda key: -len(groups[key])):
        systems = [system for system, _ in groups[measure, setup]]
        points = [point for _, point in groups[measure, setup]]
        label = f"{measure} (seconds of audio per second; log scale)"
        footnote = f"Timed {setup}. {format_system_legend(systems)}"
        charts.append((systems, plot_speed(points, label, ranking.rate_name, footnote)))
    return charts
