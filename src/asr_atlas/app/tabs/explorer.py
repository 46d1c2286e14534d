"""The Explorer tab: two systems' paired test, their diffs clip by clip, and their commonest confusions."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import gradio as gr
import numpy as np

from asr_atlas.app.audio_route import AudioRoute
from asr_atlas.app.clip_search import ClipFilter, RunTranscripts, find_matches, load_transcripts
from asr_atlas.app.rendering import create_panel, render, render_notice, show_errors
from asr_atlas.app.result_sets import Filters, MeasuredResults
from asr_atlas.app.tabs.controls import UNQUEUED_EVENT, Controls
from asr_atlas.reports.diagnostics import FAILURE_NAMES
from asr_atlas.results.formatting import get_language_name
from asr_atlas.results.outputs import spread_rows
from asr_atlas.results.ranking import Ranking
from asr_atlas.scoring.counts import Unit

_PAGE_SIZE = 10
_MAX_CONFUSIONS = 8
_MAX_ALIGNED_CLIPS = 5_000
_MAX_LABEL_CHOICES = 300
_LABEL_COLUMNS = ("language", "sex", "speaker")
_FAILURE_LABELS = FAILURE_NAMES | {"failed": "Failed"}
# The label and the choices of each dropdown that is the same for all results.
_FIXED_DROPDOWNS: dict[str, dict[Any, str]] = {
    "Error rate": {0: "Any"} | {percent: f"{percent}% or more" for percent in (1, 10, 25, 50, 100)},
    "Failure": {"": "Any"} | _FAILURE_LABELS,
    "Order": {
        "difference": "Largest difference",
        "first": "First's worst",
        "second": "Second's worst",
        "listed": "As listed",
    },
    "Diff": {"": "As scored", "word": "Words", "char": "Characters"},
}
_NO_RUNS = (
    "These results come from a paper, which gives no transcripts to explore. "
    "The Explorer shows models that were evaluated with ASR Atlas."
)


class ExplorerQuery(NamedTuple):
    """Two `systems` of `results`, the clips to show, and the `unit` of their diffs (None: as scored)."""

    results: MeasuredResults
    systems: tuple[str, str]
    clip_filter: ClipFilter
    order: str = "listed"
    unit: Unit | None = None


def add_explorer(tab: gr.Tab, open_tab: gr.Textbox, controls: Controls, audio_route: AudioRoute) -> None:
    """Fill `tab`, which follows `controls` and is updated only while `open_tab` has its id."""
    with gr.Column(visible=False) as form:
        with gr.Row():
            fields = [gr.Dropdown(label=label, min_width=260) for label in ("First system", "Second system")]
        with gr.Row(elem_classes="dense"):
            for column in _LABEL_COLUMNS:
                # There may be more speakers than choices, so a speaker can also be typed.
                is_speaker = column == "speaker"
                fields.append(gr.Dropdown(label=column.title(), allow_custom_value=is_speaker, min_width=130))
            dynamic_fields = fields.copy()
            for label, names in _FIXED_DROPDOWNS.items():
                choices = [(name, value) for value, name in names.items()]
                fields.append(gr.Dropdown(choices, label=label, filterable=False, min_width=130))
        if audio_route.shared:
            create_panel(render_notice("Closed clips count in the tests, but a shared page hides them."))
    # A hidden field with the id of the results whose systems and labels the form currently offers.
    form_id = gr.Textbox(visible=False)
    clips, confusions = create_panel("", "clips", has_pager=True), create_panel("", "confusions")
    inputs = [open_tab, form_id, *fields, *controls.inputs]

    def read_query(shown_id: str, *values: Any) -> tuple[ExplorerQuery | None, dict[Any, Any]]:
        """Return the query, and the updates that the form needs if it still describes other results."""
        selected, view = list(values[: len(fields)]), controls.read(values[len(fields) :])
        results = view.results if isinstance(view.results, MeasuredResults) else view.benchmark.result_sets[0]
        # A benchmark lists its measured results first.
        if not isinstance(results, MeasuredResults):
            return None, {form: gr.update(visible=False), form_id: ""}
        results_id, updates = repr([results.key, *results.runs]), {}
        if results_id != shown_id or not set(selected[:2]) <= results.runs.keys():
            updates = dict(zip(dynamic_fields, _build_form_updates(results), strict=True))
            selected[: len(updates)] = [update["value"] for update in updates.values()]
            updates |= {form: gr.update(visible=True), form_id: results_id}
        return _parse_query(results, selected, include_closed=not audio_route.shared), updates

    def show_clips(open_tab_id: str, *values: Any) -> Any:
        if open_tab_id != tab.id:
            return gr.skip()
        query, updates = read_query(*values)
        return {**updates, clips: render_clips(query, 0, audio_route) if query else render_notice(_NO_RUNS)}

    def show_page(event: gr.EventData, open_tab_id: str, *values: Any) -> Any:
        query, _ = read_query(*values)
        return render_clips(query, int(event.page), audio_route) if query else gr.skip()

    def show_confusions(open_tab_id: str, *values: Any) -> Any:
        if open_tab_id != tab.id:
            return gr.skip()
        query, _ = read_query(*values)
        return render_confusions(query.results, query.systems, query.clip_filter) if query else ""

    changes = [open_tab.change, controls.results_id.change, *(field.input for field in fields)]
    event = gr.on(changes, show_clips, inputs, [form, form_id, *dynamic_fields, clips], **UNQUEUED_EVENT)
    # Confusions need thousands of alignments, so the page of clips does not wait for them.
    event.then(show_confusions, inputs, confusions, **UNQUEUED_EVENT)
    clips.select(show_page, inputs, clips, **UNQUEUED_EVENT)


def _build_form_updates(results: MeasuredResults) -> list[Any]:
    """Return the choices and initial values of the two system dropdowns and of the label dropdowns."""
    names = [system.name for system in results.rank(Filters()).ranking.systems] or list(results.runs)
    systems = [(results.scored.short_names[name], name) for name in names]
    first, second = names[0], names[1] if len(names) > 1 else names[0]
    updates = [gr.update(choices=systems, value=first), gr.update(choices=systems, value=second)]
    for column in _LABEL_COLUMNS:
        labels = []
        if column in results.clips.columns:
            coded = results.clips.get_coded_column(column)
            commonest = np.argsort(-np.bincount(coded.codes), kind="stable")[:_MAX_LABEL_CHOICES]
            labels = sorted(filter(None, (coded.labels[code] for code in commonest.tolist())))
        choices = [(get_language_name(label) if column == "language" else label, label) for label in labels]
        updates.append(gr.update(choices=[("Any", ""), *choices], value="", interactive=bool(choices)))
    return updates


def _parse_query(results: MeasuredResults, selected: Sequence[Any], *, include_closed: bool) -> ExplorerQuery:
    first, second, *label_values, min_percent, failure, order, unit = selected
    labels = tuple(
        (column, str(value))
        for column, value in zip(_LABEL_COLUMNS, label_values, strict=True)
        if value and column in results.clips.columns
    )
    failure = failure if failure in _FAILURE_LABELS else ""
    unit = unit if unit in ("word", "char") else None
    clip_filter = ClipFilter(labels, float(min_percent or 0) / 100, failure, include_closed)
    return ExplorerQuery(results, (first, second), clip_filter, order, unit)


@show_errors
def render_clips(query: ExplorerQuery, page: int, audio_route: AudioRoute) -> str:
    """Return the HTML of the paired test and of one `page`, counted from 0, of the clips of `query`."""
    results, systems = query.results, tuple(dict.fromkeys(query.systems))
    ranking = _run_paired_test(results, systems, query.clip_filter.labels)
    if ranking is None:
        return render_notice("No clip passes these filters.")
    render_page = partial(render, "explorer", query=query, systems=systems, ranking=ranking)
    first, second = (load_transcripts(results, system) for system in query.systems)
    if not first or not second:
        return render_page(clips=None)
    matches = find_matches(first, second, query.clip_filter, query.order).T
    page = max(0, min(page, math.ceil(len(matches) / _PAGE_SIZE) - 1))
    offset = page * _PAGE_SIZE
    clips = []
    first_name, second_name = query.systems
    for first_row, second_row in matches[offset : offset + _PAGE_SIZE].tolist():
        clip = {name: cells[first_row] for name, cells in first.columns.items()}
        clip["audio_url"] = audio_route.get_url(results, first_name, first_row)
        clip["outputs"] = {
            first_name: _describe_output(first, first_row, query.unit),
            second_name: _describe_output(second, second_row, query.unit),
        }
        clips.append(clip)
    return render_page(clips=clips, page=page, offset=offset, match_count=len(matches))


@lru_cache(32)
def _run_paired_test(
    results: MeasuredResults, systems: tuple[str, ...], labels: tuple[tuple[str, str], ...]
) -> Ranking | None:
    # Only labels restrict the test, since selecting clips by their errors would bias it.
    return results.rank_systems(systems, {column: [value] for column, value in labels})


def _describe_output(transcripts: RunTranscripts, row: int, unit: Unit | None) -> dict[str, Any]:
    return {
        "aligned": transcripts.output.align_clip(row, unit),
        "raw": transcripts.columns["prediction"][row],
        "failures": [label for kind, label in _FAILURE_LABELS.items() if transcripts.failures[kind][row]],
    }


@show_errors
@lru_cache(32)
def render_confusions(results: MeasuredResults, systems: tuple[str, str], clip_filter: ClipFilter) -> str:
    """Return the HTML of the commonest confusions of `systems` in the clips that pass `clip_filter`."""
    first, second = (load_transcripts(results, system) for system in systems)
    if not first or not second:
        return ""
    matches = find_matches(first, second, clip_filter)
    if not matches.size:
        return ""
    confusions: dict[str, dict[str, Any]] = {}
    for system, transcripts, rows in zip(systems, (first, second), matches, strict=True):
        by_language: Any = transcripts.output.count_confusions(spread_rows(rows, _MAX_ALIGNED_CLIPS))
        by_kind = {}
        for kind in ("substitutions", "deletions", "insertions"):
            entries = [entry | {"language": tag} for tag in by_language for entry in by_language[tag][kind]]
            by_kind[kind] = sorted(entries, key=itemgetter("count"), reverse=True)[:_MAX_CONFUSIONS]
        confusions[results.scored.short_names[system]] = by_kind
    return render("confusions", systems=confusions, match_count=len(rows), max_count=_MAX_ALIGNED_CLIPS)
