"""A study's table and learning curves, from the scores of its models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from statistics import fmean, stdev

from asr_atlas.reports.plots import plot_lines
from asr_atlas.results.caveats import Caveat, format_caveat_notes, format_symbols
from asr_atlas.results.formatting import ABSENT, RATE_NAMES, format_percent
from asr_atlas.results.model import Results
from asr_atlas.results.scores import SystemScores, get_rate
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.tables.export import FILE_FORMATS, save_grid
from asr_atlas.tables.grid import Grid
from asr_atlas.training.record import MOVE_REMEDY
from asr_atlas.training.studies.study import Study, Trial
from asr_atlas.utils.files import write_json
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since

_SUMMARY = "study.json"


@dataclass(frozen=True)
class StudyResult:
    """One row of the table: the trials that differ only in their seed."""

    model: str
    label: str
    chunks: int | None
    seeds: list[int]
    # For each column, the rate of each seed.
    rates: Mapping[str, list[float]]
    caveats: list[Caveat]


def summarize_trials(trials: Sequence[Trial], scores: Results, column: str) -> list[StudyResult]:
    """Return the error rates of `trials` in `scores`, for each value of `column`, grouped across seeds."""
    systems = {system.model: (system, system_scores) for system, system_scores in scores.iter_systems()}
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.model, trial.label, trial.chunks].append(trial)
    results = []
    for (model, label, chunks), group in groups.items():
        rates = defaultdict(list)
        caveats: list[Caveat] = []
        for trial in group:
            system, system_scores = systems[trial.name]
            for name, rate in _get_rates(system_scores, column).items():
                rates[name].append(rate)
            caveats += system.caveats
        seeds = [trial.options.seed for trial in group if trial.train]
        results.append(StudyResult(model, label, chunks, seeds, dict(rates), list(dict.fromkeys(caveats))))
    return results


def _get_rates(system: SystemScores, column: str) -> dict[str, float]:
    """Return the rate of each value of `column`: averaged if it is a level of the protocol, else pooled."""
    groups = system["levels"].get(column) or system["slices"][column]
    rates = {name: get_rate(group, group["unit"]) for name, group in groups.items()}
    if len(groups) > 1:
        rates["Overall"] = get_rate(system, system["unit"])
    return {name: rate for name, rate in rates.items() if rate is not None}


def _format_rates(rates: Sequence[float]) -> str:
    if len(rates) < 2:
        return format_percent(rates[0]) if rates else ABSENT
    return f"{format_percent(fmean(rates))} ± {format_percent(stdev(rates))}"


def build_study_table(
    study: Study, results: Sequence[StudyResult], scores: Results, notes: Sequence[str]
) -> Grid:
    """Return the table of `results`, with `notes` after the standard ones."""
    labels = {
        "Model": [result.model for result in results],
        "Training": [f"{result.label} {format_symbols(result.caveats)}".strip() for result in results],
    }
    seed_notes = []
    if any(result.chunks for result in results):
        labels["Chunks"] = [str(result.chunks or ABSENT) for result in results]
    if any(len(result.seeds) > 1 for result in results):
        labels["Seeds"] = [str(len(result.seeds) or ABSENT) for result in results]
        seed_notes = ["With several seeds: their mean ± sample standard deviation."]
    columns = list(dict.fromkeys(name for result in results for name in result.rates))
    rows, caveats = [], {}
    for result, *cells in zip(results, *labels.values(), strict=True):
        rows.append([*cells, *(_format_rates(result.rates.get(name, ())) for name in columns)])
        caveats[" ".join(cells)] = result.caveats
    best = scores["systems"][0]
    return Grid(
        [*labels, *columns],
        rows,
        title=f"{study.title or 'Study'}: {RATE_NAMES[best['unit']]} (%) by {study.columns}",
        notes=[*seed_notes, f"Scored as {best['signature']}.", *format_caveat_notes(caveats), *notes],
        caveats=[", ".join(caveat.label for caveat in result.caveats) for result in results],
        key_columns=len(labels),
    )


def open_study_output(directory: Path, *, overwrite: bool) -> OutputDirectory:
    """Return the output for `write_study_results`. Raises `OverwriteError` if it cannot be written."""
    summary = directory / _SUMMARY

    def is_legacy_file(name: str) -> bool:
        if not summary.is_file():
            return False
        is_generated = summary.read_bytes().startswith(b'{\n  "format_version": 1,\n  "notes"')
        # Curves were drawn after the summary, so their modification times say nothing about edits.
        return is_generated and (name.startswith("curve-") or is_unmodified_since(directory / name, summary))

    output = OutputDirectory(
        directory,
        overwrite=overwrite,
        is_legacy_output=is_legacy_file,
        marker_names=[_SUMMARY],
        remedy=MOVE_REMEDY,
    )
    output.validate([_SUMMARY, *(f"table.{suffix}" for suffix in FILE_FORMATS)])
    return output


def write_study_results(
    output: OutputDirectory, table: Grid, results: Sequence[StudyResult], scores: Results
) -> None:
    """Write the table, study.json and any curves, and delete the unedited curves of an earlier call."""
    earlier_curves = [name for name in output.recorded_names if name.startswith("curve-")]
    with output.stage(remove=list(filter(output.is_owned, earlier_curves)), last=[_SUMMARY]) as staging:
        for suffix in FILE_FORMATS:
            save_grid(table, staging / f"table.{suffix}")
        rows = [{name: value for name, value in vars(row).items() if name != "caveats"} for row in results]
        write_json(staging / _SUMMARY, {"format_version": 1, "notes": table.notes, "rows": rows})
        _write_curves(staging, results, RATE_NAMES[scores["systems"][0]["unit"]])


def _write_curves(directory: Path, results: Sequence[StudyResult], rate_name: str) -> None:
    """Plot the error rate against the number of training chunks, in one chart per column of the table."""
    curves: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    chunked = [(result.chunks, result) for result in results if result.chunks]
    for chunk_count, result in sorted(chunked, key=itemgetter(0)):
        for column, rates in result.rates.items():
            curves[column][f"{result.model}, {result.label}"].append((chunk_count, 100 * fmean(rates)))
    for column, series in curves.items():
        chart = plot_lines(series, "Training chunks", f"{rate_name} (%) on {column}")
        portable_path = get_system_directory(directory, f"curve {column}")
        for suffix in ("svg", "pdf"):
            chart.save(Path(f"{portable_path}.{suffix}"))
