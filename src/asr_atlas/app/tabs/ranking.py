"""The Leaderboard and Charts tabs: the ranking under a user's filters, as a table and as charts."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import gradio as gr

from asr_atlas.app.rendering import create_panel, render, render_notice
from asr_atlas.app.result_sets import FilteredRanking, Filters, MeasuredResults, ResultSet
from asr_atlas.app.tabs.controls import UNQUEUED_EVENT, Controls, View
from asr_atlas.reports import charts
from asr_atlas.reports.plots import Chart, compute_shade

# The rate of a full bar is capped, or one looping system would shrink all the other bars.
_MAX_BAR_RATE = 1.0


class ChartCard(NamedTuple):
    """A chart under its `title`. If there is no `chart`, `caption` says why."""

    title: str
    chart: Chart | None
    caption: str


def add_ranking(page: gr.Blocks, controls: Controls) -> gr.HTML:
    """Add the conclusion and the table to the open tab of `page`, and return their component."""

    def render_table(view: View) -> str:
        return render_ranking(view.results.rank(view.filters), view.benchmark.name, controls.store.problems)

    def update(*values: Any) -> list[Any]:
        view = controls.read(values)
        return [*controls.build_updates(view, is_page_load=False), render_table(view)]

    def load(benchmark_name: str, results_key: str, *values: Any) -> list[Any]:
        # The page was built when the server started, and results may have been added since.
        controls.store.refresh()
        view = controls.read([None, None, *values])  # None selects the first benchmark and its first results.
        return [*controls.build_updates(view, is_page_load=True), render_table(view)]

    table = create_panel(render_table(controls.initial_view), "ranking")
    gr.on(controls.events, update, controls.inputs, [*controls.outputs, table], **UNQUEUED_EVENT)
    page.load(load, controls.inputs, [*controls.outputs, table], **UNQUEUED_EVENT)
    return table


def add_charts(tab: gr.Tab, open_tab: gr.Textbox, controls: Controls, table: gr.HTML) -> None:
    """Add the charts to `tab`. They are drawn when `table` changes, but only while `open_tab` names `tab`."""

    @lru_cache(maxsize=16)
    def render_charts(results: ResultSet, filters: Filters) -> str:
        filtered = results.rank(filters)
        cards = list(build_chart_cards(results, filters)) if filtered.ranking.systems else []
        return render("charts", filtered=filtered, cards=cards)

    def update(open_tab_id: str, *values: Any) -> Any:
        view = controls.read(values)
        return render_charts(view.results, view.filters) if open_tab_id == tab.id else gr.skip()

    panel = create_panel(render_notice("Drawing the charts…"), "chart-cards")
    gr.on([open_tab.change, table.change], update, [open_tab, *controls.inputs], panel, **UNQUEUED_EVENT)


def render_ranking(filtered: FilteredRanking, name: str, problems: Sequence[str]) -> str:
    """Return the HTML of `filtered`, under the notices `problems`. `name` starts its CSV file's name."""
    ranking = filtered.ranking
    ends = [system.interval[1] if system.interval else system.rate or 0.0 for system in ranking.systems]
    return render(
        "ranking",
        filtered=filtered,
        name=name,
        problems=problems,
        scale=min(max(ends, default=0.0), _MAX_BAR_RATE) or _MAX_BAR_RATE,
        best=[ranking.find_best(rates) for rates in zip(*filtered.breakdown.rates, strict=True)],
        compute_shade=compute_shade,
    )


def build_chart_cards(results: ResultSet, filters: Filters) -> Iterator[ChartCard]:
    """Yield the report's charts for `results` under `filters`."""
    filtered = results.rank(filters)
    ranking, breakdown = filtered.ranking, filtered.breakdown
    title = "Accuracy against speed"
    speed_charts = charts.build_speed_charts(ranking)
    if not speed_charts:
        yield ChartCard(title, None, "these results have no times")
    for (first, *others), chart in speed_charts:
        if others or len(speed_charts) == 1:
            yield ChartCard(title, chart, "The front joins the systems that no other beats on both.")
        else:
            yield ChartCard(f"The speed of {first.label}", None, f"it alone was timed {first.timing.setup}")

    if breakdown.groups:
        heat_map = charts.build_breakdown_chart(ranking, breakdown)
        yield ChartCard(heat_map.title, heat_map, "A dash means that there is no result.")
    else:
        yield ChartCard("Heat map", None, "these results are not divided by language or domain")

    if composition := charts.build_composition_chart(ranking):
        caption = "Many insertions often mean loops; many deletions, skipped speech."
        yield ChartCard("Kinds of error", composition, caption)
    else:
        yield ChartCard("Kinds of error", None, "they are not known for this selection")

    title = "Gap between female and male speech"
    if not isinstance(results, MeasuredResults):
        yield ChartCard(title, None, "it needs the clips, which a published table does not give")
    elif sex_chart := charts.build_sex_chart(results.compute_sex_scores(filters)):
        yield ChartCard(title, sex_chart, f"{sex_chart.title}.")
    else:
        yield ChartCard(title, None, "it needs clips labelled female and clips labelled male")
