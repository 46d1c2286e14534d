"""Results as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from asr_atlas.reports.diagnostics import (
    build_confusions_table,
    build_failed_clips_table,
    build_failure_counts_table,
)
from asr_atlas.reports.diffs import format_diff_lines
from asr_atlas.reports.tables import build_detail_tables
from asr_atlas.results.caveats import format_labels, format_legend
from asr_atlas.results.formatting import format_duration, format_speed
from asr_atlas.results.model import Results
from asr_atlas.results.outputs import Diagnosis
from asr_atlas.results.ranking import RankedSystem
from asr_atlas.results.scores import SystemScores
from asr_atlas.tables.grid import Grid, strip_controls
from asr_atlas.tables.terminal import to_text, wrap_paragraphs


def render_results(results: Results, diagnostics: Sequence[Grid] = ()) -> str:
    """Return each system's tables, `diagnostics`, any published values, the ranking and the conclusion."""
    ranking, blocks = results.ranking, []
    for system, scores in results.iter_systems():
        labels = f" [{format_labels(system.caveats)}]" if system.caveats else ""
        blocks.append(wrap_paragraphs(f"== {system.name}{labels} on {ranking.subject}"))
        # The heading replaces the tables' titles and their legend of caveats. Each note is printed once.
        shown_notes = {format_legend(system.caveats)}
        for grid in build_detail_tables(system, scores, str).values():
            notes = [note for note in grid.notes if note not in shown_notes]
            blocks.append(to_text(replace(grid, title="", notes=notes)))
            shown_notes.update(notes)
        if speed := describe_speed(system, scores):
            blocks.append(wrap_paragraphs(speed))
    blocks += map(to_text, [*diagnostics, *build_reproduction_tables(results).values()])
    if len(ranking.systems) > 1:
        blocks.append(to_text(ranking.to_grid()))
    else:
        blocks.append(wrap_paragraphs(*ranking.caveat_notes))
    return "\n".join([*blocks, wrap_paragraphs(ranking.conclusion)]).rstrip()


def render_alignments(results: Results, max_count: int) -> Iterator[str]:
    """Yield the alignments of each system's `max_count` worst clips per language, one clip at a time."""
    for system in results.ranking.systems:
        if not (output := results.scored.load_output(system.name)):
            continue
        prefix = f"{system.label}, " if len(results.ranking.systems) > 1 else ""
        for rows in output.find_worst_rows().values():
            for clip in map(output.align_clip, rows[:max_count].tolist()):
                heading = strip_controls(f"{prefix}{clip.id} ({clip.language}): {clip.summary}")
                yield "\n".join([heading, *format_diff_lines(clip.edits, clip.unit)])


def build_diagnostic_tables(
    results: Results, diagnoses: Mapping[str, Diagnosis], *, is_detailed: bool
) -> dict[str, Grid]:
    """Return the tables of `diagnoses` by name. Without `is_detailed`, only non-zero failure counts."""
    ranking, tables = results.ranking, {}
    if is_detailed or any(any(diagnosis.failure_counts.values()) for diagnosis in diagnoses.values()):
        tables["failures"] = build_failure_counts_table(ranking, diagnoses)
    if is_detailed:
        tables["failed-clips"] = build_failed_clips_table(ranking, diagnoses)
        for system in ranking.systems:
            prefix = f"confusions-{system.short_name}" if len(ranking.systems) > 1 else "confusions"
            for language, confusions in diagnoses[system.name].confusions.items():
                tables[f"{prefix}-{language}"] = build_confusions_table(system, language, confusions)
    return {name: table for name, table in tables.items() if table.rows}


def build_reproduction_tables(results: Results) -> dict[str, Grid]:
    """Return a table by name for each benchmark whose paper reports one of the models of `results`."""
    if "dataset" not in results["systems"][0]:  # Transcript files are scored without loading benchmarks.
        return {}
    from asr_atlas.reports.reproduction import build_reproduction_table, find_benchmarks

    tables = {
        f"reproduction-{benchmark.name}": build_reproduction_table(results, benchmark)
        for benchmark in find_benchmarks(results)
    }
    return {name: table for name, table in tables.items() if table.rows}


def describe_speed(system: RankedSystem, scores: SystemScores) -> str:
    """Return the sentences on the speed of `system`, or "" if it was not timed."""
    timing = system.timing
    if timing.total_rtfx is None:
        return ""
    audio = format_duration(scores["speed"]["audio_seconds"])
    time = format_duration(scores["speed"]["inference_seconds"])
    text = f"RTFx: {format_speed(timing.total_rtfx)} ({audio} of audio in {time}), timed {timing.setup}."
    if timing.median_rtf is None:
        return text
    return f"{text} Median RTF {format_speed(timing.median_rtf)}, RTFx {format_speed(timing.median_rtfx)}."
