"""The selection of benchmark, groups and requirements, which the first three tabs share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gradio as gr

from asr_atlas.app.result_sets import MAX_GROUP_FILTERS, Filters, ResultSet
from asr_atlas.app.results_store import BenchmarkResults, ResultsStore
from asr_atlas.results.formatting import format_parameters

_REQUIREMENTS = {
    "commercial": "Commercial use",
    "open_weights": "Open weights",
    "supported": "Declares the languages",
}
_SIZES = (100_000_000, 300_000_000, 1_000_000_000, 2_000_000_000, 5_000_000_000)

# Event options for fast responses. Gradio's validation of choices would race with our updates of them, so
# `Controls.read` validates them.
UNQUEUED_EVENT: dict[str, Any] = {
    "queue": False,
    "preprocess": False,
    "trigger_mode": "always_last",
    "show_progress": "hidden",
    "api_visibility": "private",
}


class View(NamedTuple):
    """A user's selection. With `has_stale_controls`, the group filters still belong to other results."""

    benchmark: BenchmarkResults
    results: ResultSet
    filters: Filters
    has_stale_controls: bool


class Controls:
    """The Gradio components. `inputs` are for `read`, `outputs` for `build_updates`."""

    def __init__(self, store: ResultsStore) -> None:
        """Add the components for the benchmarks of `store` to the current context."""
        self.store = store
        first = store.benchmarks[0]
        self.initial_view = View(first, first.result_sets[0], Filters(), has_stale_controls=True)
        benchmark, results, *groups, results_id = self._get_properties(self.initial_view)
        with gr.Column(elem_id="controls"):
            with gr.Row(elem_id="benchmarks"):
                self.outputs: list[Any] = [
                    gr.Radio(**benchmark, label="Benchmark", elem_classes="pills", scale=3),
                    gr.Radio(**results, label="Results", elem_classes="pills", scale=2),
                ]
            with gr.Row(elem_id="filters"):
                self.outputs += [
                    gr.CheckboxGroup(
                        **group, show_select_all=True, elem_classes="group-filter", scale=4, min_width=320
                    )
                    for group in groups
                ]
                choices = [(label, name) for name, label in _REQUIREMENTS.items()]
                requirements = gr.CheckboxGroup(choices, label="Requirements", scale=4, min_width=200)
                sizes = [("Any", 0), *((f"Up to {format_parameters(size)}", size) for size in _SIZES)]
                size = gr.Dropdown(sizes, value=0, label="Parameters", filterable=False, min_width=130)
        self.events = [component.input for component in (*self.outputs, requirements, size)]
        # A hidden field with the id of the results whose groups the controls currently offer.
        self.results_id = gr.Textbox(**results_id, visible=False)
        self.outputs.append(self.results_id)
        self.inputs = [*self.outputs, requirements, size]

    def read(self, values: Sequence[Any]) -> View:
        """Return the view that `values` select, which are those of `inputs` as the browser sent them."""
        benchmark_name, key, *selections, results_id, requirements, size = values
        benchmark = self.store.get_benchmark(benchmark_name)
        matches = (results for results in benchmark.result_sets if results.key == key)
        results = next(matches, benchmark.result_sets[0])
        has_stale_controls = results_id != _format_results_id(results)
        defaults = tuple(group_filter.defaults for group_filter in results.group_filters)
        # An empty selection stands for the default groups.
        groups = tuple(
            tuple(group for group in group_filter.names if group in (selected or ())) or group_filter.defaults
            for group_filter, selected in zip(results.group_filters, selections, strict=False)
        )
        filters = Filters(
            () if has_stale_controls or groups == defaults else groups,
            **{name: name in (requirements or ()) for name in _REQUIREMENTS},
            max_parameters=size if size in _SIZES else None,
        )
        return View(benchmark, results, filters, has_stale_controls)

    def build_updates(self, view: View, *, is_page_load: bool) -> list[Any]:
        """Return updates of `outputs`. Controls that are current are skipped, so no newer click is undone."""
        benchmark, results, *others = (gr.update(**properties) for properties in self._get_properties(view))
        return [
            benchmark if is_page_load else gr.skip(),
            results if is_page_load or view.has_stale_controls else gr.skip(),
            *(update if view.has_stale_controls else gr.skip() for update in others),
        ]

    def _get_properties(self, view: View) -> list[dict[str, Any]]:
        """Return the Gradio properties of each of `outputs` for `view`."""
        labels = [results.label for results in view.benchmark.result_sets]
        result_sets = []
        for results in view.benchmark.result_sets:
            label = results.label if labels.count(results.label) == 1 else f"{results.label} ({results.key})"
            result_sets.append((label, results.key))
        groups: list[dict[str, Any]] = [{"choices": [], "value": [], "visible": False}] * MAX_GROUP_FILTERS
        for index, group_filter in enumerate(view.results.group_filters):
            choices = [(name, group) for group, name in group_filter.names.items()]
            groups[index] = {
                "choices": choices,
                "value": list(group_filter.defaults),
                "label": group_filter.title,
                "visible": True,
            }
        benchmarks = [(benchmark.title, benchmark.name) for benchmark in self.store.benchmarks]
        return [
            {"choices": benchmarks, "value": view.benchmark.name},
            {"choices": result_sets, "value": view.results.key},
            *groups,
            {"value": _format_results_id(view.results)},
        ]


def _format_results_id(results: ResultSet) -> str:
    return repr([results.key, *(list(group_filter.names) for group_filter in results.group_filters)])
