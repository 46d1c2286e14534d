"""A paper's tables, and measured values next to the published ones."""

from collections import defaultdict

from asr_atlas.benchmarks import Benchmark, PublishedColumn, PublishedTable, find_run_benchmark
from asr_atlas.reports.tables import build_system_grid
from asr_atlas.results.caveats import has_caveat
from asr_atlas.results.formatting import (
    ABSENT,
    format_percent,
    format_points,
    format_rate_interval,
    format_speed,
)
from asr_atlas.results.model import Results
from asr_atlas.results.published import ERROR_KINDS, find_deviations, find_mismatch
from asr_atlas.results.ranking import RankedSystem, get_error_kinds
from asr_atlas.results.scores import SystemScores, get_breakdowns
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.formatting import join_words


def find_benchmarks(results: Results) -> list[Benchmark]:
    """Return the benchmarks that the runs of `results` were made on."""
    datasets = [scores["dataset"] for scores in results["systems"] if "dataset" in scores]
    benchmarks = map(find_run_benchmark, datasets)
    return list({benchmark.name: benchmark for benchmark in benchmarks if benchmark}.values())


def build_published_table(benchmark: Benchmark, table: PublishedTable) -> Grid:
    """Return `table` as the paper of `benchmark` prints it."""
    return Grid(
        [table.heading, *(column.label for column in table.columns)],
        [[row.label, *map(str, row.cells)] for row in table.rows],
        f"Published, not measured here: {benchmark.title}, {table.name} ({table.title})",
        [table.note],
        caveats=["published"] * len(table.rows),
        text_columns=[column.label for column in table.columns if column.measure is None],
    )


def build_reproduction_table(results: Results, benchmark: Benchmark) -> Grid:
    """Return each value that `benchmark` publishes for a model of `results`, next to the measured one."""
    protocol = results.scored.protocol
    systems, rows = [], []
    names_by_deviation = defaultdict(list)
    for system, scores in results.iter_systems():
        cells = [
            (table, column, printed, value)
            for table in benchmark.published
            for row in table.rows
            if row.model and row.model.lower() == scores["model"].lower()
            for column, printed in zip(table.columns, row.cells, strict=True)
            if (value := table.get_value(row, column)) is not None
        ]
        if not cells or scores["dataset"]["benchmark"] != benchmark.name:
            continue
        for table, column, printed, value in cells:
            mismatch = find_mismatch(scores, benchmark, protocol, column)
            measured = _format_measured(system, scores, column, value, mismatch)
            rows.append([f"{table.name}: {column.label}", str(printed), *measured])
            systems.append(system)
        for deviation in find_deviations(scores, system.variant, benchmark, protocol):
            names_by_deviation[deviation].append(system.short_name)
    notes = [
        "The difference is measured minus published, in points. It is omitted where they are not comparable."
    ]
    for deviation, names in names_by_deviation.items():
        scope = f" ({join_words(names)})" if len(names) < len({system.name for system in systems}) else ""
        notes.append(f"Unlike the paper{scope}: {deviation}.")
    header = ["Cell", "Published", "Measured", "95% interval", "Difference", "Published figure is"]
    title = f"Measured against published: {benchmark.title}"
    return build_system_grid(
        systems, header, rows, title, notes, text_columns=["Cell", "Published figure is"]
    )


def _format_measured(
    system: RankedSystem, scores: SystemScores, column: PublishedColumn, published: float, mismatch: str
) -> list[str]:
    """Return the measured value for `column`, its interval, its difference from `published`, and a remark."""
    if column.measure in ("median_rtf", "median_rtfx"):
        speed = getattr(system.timing, column.measure)
        remark = "from the paper's hardware" if speed else "timed clip by clip"
        return [format_speed(speed), ABSENT, ABSENT, remark]
    group = get_breakdowns(scores).get(column.level, {}).get(column.group) if column.level else scores
    error_rate = group and group["char" if column.measure == "cer" else "word"]
    if not error_rate:
        return [ABSENT, ABSENT, ABSENT, mismatch or "on data not run here"]
    if column.measure in ERROR_KINDS:
        rate = get_error_kinds(error_rate)[ERROR_KINDS.index(column.measure)] or 0
        bounds, interval = None, ABSENT
    else:
        rate = error_rate["rate"]
        bounds, interval = error_rate["interval"], format_rate_interval(error_rate)
    if has_caveat(system.caveats, "not comparable"):
        mismatch = "for another output language"
    if mismatch:
        return [format_percent(rate), interval, ABSENT, mismatch]
    remark = ABSENT
    if bounds:
        remark = "within the interval" if bounds[0] <= published <= bounds[1] else "outside the interval"
    return [format_percent(rate), interval, format_points(rate - published), remark]
