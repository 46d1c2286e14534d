"""The sections of a report, from which both the HTML page and the exported files are rendered."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from asr_atlas.benchmarks import Benchmark
from asr_atlas.corpora.declarations import find_corpus
from asr_atlas.reports import charts, diagnostics, tables
from asr_atlas.reports.plots import Chart, plot_histogram
from asr_atlas.reports.privacy import PrivacyFilter
from asr_atlas.reports.reproduction import build_published_table, build_reproduction_table, find_benchmarks
from asr_atlas.reports.terminal import describe_speed
from asr_atlas.results.caveats import format_legend, format_symbols
from asr_atlas.results.formatting import ABSENT, format_parameters, get_language_name
from asr_atlas.results.model import Results
from asr_atlas.results.outputs import AlignedClip, Diagnosis
from asr_atlas.results.ranking import RankedSystem, Ranking
from asr_atlas.results.scores import SystemScores
from asr_atlas.results.systems import ScoredSystem
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.comparison import Comparison
from asr_atlas.scoring.grouping import Floats, Indices, group_indices
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.formatting import format_count, join_words
from asr_atlas.utils.nested import map_strings
from asr_atlas.utils.redaction import redact

# Aligning every clip again would take longer than all the rest of a report.
_MAX_CONFUSION_CLIPS = 3_000
_MAX_LISTED_FAILURES = 10
_WORST_CLIP_COUNT = 12
_MIN_WORST_CLIPS_PER_LANGUAGE = 3
_MAX_HEAT_MAP_GROUPS = 40
_MAX_HISTOGRAM_SERIES = 10
_DATA_CAVEATS = ("estimated", "synthetic", "incomplete")
_SIZE_HEADINGS = ("Clips", "Hours", "Speakers", "Female %", "Male %")
_ANSWERS = {True: "yes", False: "no", None: ABSENT}


class ReportItem(NamedTuple):
    """A table or chart. `name` is the stem of its files; one that is not `is_on_page` is only exported."""

    name: str
    content: Grid | Chart | None
    is_on_page: bool = True
    is_collapsed: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is no content, or only a table without rows."""
        return self.content is None or (isinstance(self.content, Grid) and not self.content.rows)


class Section:
    """A titled part of the report."""

    def __init__(self, title: str, *items: ReportItem, remarks: Sequence[str] = ()) -> None:
        """Empty `items` are dropped."""
        self.title, self.remarks = title, remarks
        self.items = [item for item in items if not item.is_empty]
        self.is_on_page = any(item.is_on_page for item in self.items)


class SystemDetails(NamedTuple):
    """The part of the page on one system. `errors` has each language's name, worst clips and confusions."""

    system: RankedSystem
    tables: Sequence[Grid]
    provenance: Mapping[str, str]
    remarks: Sequence[str]
    errors: Sequence[tuple[str, Sequence[AlignedClip], Grid | None]]


class Report(NamedTuple):
    """A report's contents. `notices` say what was omitted or replaced; `pseudonyms` is never written."""

    title: str
    ranking: Ranking
    sections: Sequence[Section]
    details: Sequence[SystemDetails]
    citations: Sequence[str]
    seed: int
    notices: Sequence[str]
    pseudonyms: Mapping[str, str]


def build_report(results: Results, *, with_closed_text: bool = False) -> Report:
    """Return the report on `results`, without speakers' names, local paths and credentials.

    Closed clips are quoted only `with_closed_text`.
    """
    privacy = PrivacyFilter(results, with_closed_text=with_closed_text)
    filter_label = privacy.filter_label
    public = privacy.filter_results(results)
    ranking = public.ranking
    # The unfiltered counts and texts of each system, by its public name.
    sources = {
        system.name: results.scored.by_name[original.name]
        for system, original in zip(ranking.systems, results.ranking.systems, strict=True)
    }
    runs = {name: source.run for name, source in sources.items() if source.run}
    benchmarks = [
        benchmark.model_copy(update={"title": filter_label(benchmark.title)})
        for benchmark in find_benchmarks(results)
    ]
    run_sections = [
        _build_paper_section(public, benchmark) for benchmark in benchmarks if benchmark.published
    ]
    if runs:
        # The most complete run describes the data. This must precede `load_output`, which releases the texts.
        name = max(runs, key=lambda name: (runs[name].totals["transcribed"], runs[name].has_text))
        system = next(system for system in ranking.systems if system.name == name)
        data_items = _build_data_items(system, ranking.subject, runs[name], sources[name], filter_label)
        limits = [filter_label(limit) for benchmark in benchmarks for limit in benchmark.limits]
        run_sections.append(Section("Data", *data_items, remarks=limits))
        run_sections.append(Section("Systems", ReportItem("systems", _build_systems_table(ranking))))
    language_count = len(results["systems"][0]["languages"]) or 1
    worst_count = max(_WORST_CLIP_COUNT // language_count, _MIN_WORST_CLIPS_PER_LANGUAGE)
    diagnoses = {
        name: privacy.diagnose(output, _MAX_CONFUSION_CLIPS, worst_count)
        for name, source in sources.items()
        if (output := results.scored.load_output(source.name))
    }
    comparisons = privacy.filter_scores(results.compare_by_language())
    details = []
    for system, scores in public.iter_systems():
        provenance = map_strings(_get_provenance(runs[system.name]), filter_label) if runs else {}
        details.append(_build_details(system, scores, provenance, diagnoses.get(system.name)))
    sections = [*_build_score_sections(public, comparisons, diagnoses), *run_sections]
    return Report(
        title=_format_title(public, benchmarks),
        ranking=ranking,
        sections=[section for section in sections if section.items],
        details=details,
        citations=[filter_label(benchmark.citation) for benchmark in benchmarks if benchmark.citation],
        seed=results.scored.seed,
        notices=privacy.notices,
        pseudonyms=privacy.pseudonyms.originals,
    )


def _format_title(results: Results, benchmarks: Sequence[Benchmark]) -> str:
    systems, tags = results.ranking.systems, results.languages
    languages = join_words(list(map(get_language_name, tags))) if len(tags) < 4 else f"{len(tags)} languages"
    subject = systems[0].short_name if len(systems) == 1 else format_count(len(systems), "system")
    return f"{subject} on {join_words([benchmark.title for benchmark in benchmarks]) or languages}"


def _build_score_sections(
    results: Results, comparisons: Mapping[str, Comparison], diagnoses: Mapping[str, Diagnosis]
) -> Iterator[Section]:
    ranking, is_comparison = results.ranking, len(results.ranking.systems) > 1
    has_chart_rows = is_comparison or len(results.languages) > 1
    yield Section(
        "Ranking" if is_comparison else "Result",
        ReportItem("ranking", ranking.to_grid()),
        ReportItem("ranking", charts.build_ranking_chart(results), is_on_page=has_chart_rows),
        ReportItem("pairs", tables.build_pairs_table(ranking), is_collapsed=len(ranking.systems) > 6),
        ReportItem("groups", tables.build_groups_table(results), is_on_page=False),
    )
    items = [ReportItem("leaders", tables.build_leaders_table(ranking, comparisons, get_language_name))]
    for breakdown in results.list_breakdowns(get_language_name):
        name = f"by-{breakdown.column}"
        items.append(ReportItem(name, tables.build_breakdown_table(ranking, breakdown)))
        if 0 < len(breakdown.groups) <= _MAX_HEAT_MAP_GROUPS:
            # On the page the tinted table is the heat map: unlike an image, it stays legible on a phone.
            items.append(ReportItem(name, charts.build_breakdown_chart(ranking, breakdown), is_on_page=False))
    yield Section("Breakdown", *items)
    items = [
        ReportItem("speed" if number == 1 else f"speed-{number}", chart, is_on_page=is_comparison)
        for number, (_, chart) in enumerate(charts.build_speed_charts(ranking), start=1)
    ]
    yield Section("Speed", *items)
    sex_chart = charts.build_sex_chart([(system, scores["sex"]) for system, scores in results.iter_systems()])
    yield Section("Sex", ReportItem("sex", tables.build_sex_table(results)), ReportItem("sex", sex_chart))
    failed_clips = diagnostics.build_failed_clips_table(ranking, diagnoses, _MAX_LISTED_FAILURES)
    yield Section(
        "Kinds of error",
        ReportItem("composition", charts.build_composition_chart(ranking)),
        ReportItem("failures", diagnostics.build_failure_counts_table(ranking, diagnoses)),
        ReportItem("failed-clips", failed_clips, is_collapsed=True),
    )


def _build_paper_section(results: Results, benchmark: Benchmark) -> Section:
    reproduction = build_reproduction_table(results, benchmark)
    items = [ReportItem(f"reproduction-{benchmark.name}", reproduction)]
    for table in benchmark.published:
        name = f"published-{benchmark.name}-{table.name}"
        items.append(ReportItem(name, build_published_table(benchmark, table), is_collapsed=True))
    remarks = [] if reproduction.rows else [f"{benchmark.title} publishes no value for these models."]
    return Section("Against the paper", *items, remarks=remarks)


def _build_data_items(
    system: RankedSystem, subject: str, run: Run, source: ScoredSystem, filter_label: Callable[[str], str]
) -> Iterator[ReportItem]:
    """Yield the table and the histogram of the clips of `system`. `run` and `source` are unfiltered."""
    counts, texts = source.counts, source.load_texts()
    # A duration is NaN for a clip that could not be read, and in results without transcripts.
    seconds = np.array(texts.columns["duration"], float) if texts else np.full(len(counts), np.nan)
    subsets = run.record["dataset"]["corpora"]
    splits = {(subset["corpus"], subset["language"]): subset["split"] for subset in subsets}
    rows = []
    for members in group_indices(counts.corpora):
        corpus, language = counts.columns["corpus"][members[0]], counts.columns["language"][members[0]]
        domains = counts.get_coded_column("domain").find_labels(members) if "domain" in counts.columns else []
        licenses = {texts.columns["license"][row] for row in members.tolist()} - {""} if texts else set()
        declared = find_corpus(corpus)
        terms = join_words(sorted(licenses), 3) or (declared.license if declared else "")
        names = [corpus, get_language_name(language), join_words(list(filter(None, domains)), 3)]
        rows.append(
            [*names, *_format_sizes(counts, members, seconds), splits.get((corpus, language), ""), terms]
        )
    if len(rows) > 1:
        rows.append(["Total", "", "", *_format_sizes(counts, np.arange(len(counts)), seconds), "", ""])
    header = ["Corpus", "Language", "Domain", *_SIZE_HEADINGS, "Split", "Licence"]
    shown = [index for index in range(len(header)) if any(row[index] not in ("", ABSENT) for row in rows)]
    caveats = [caveat for caveat in system.caveats if caveat.label in _DATA_CAVEATS]
    note = "Shares are of clips; the rest have no sex label." if "sex" in counts.columns else ""
    table = Grid(
        [header[index] for index in shown],
        [[filter_label(row[index]) for index in shown] for row in rows],
        f"The data: {subject} {format_symbols(caveats)}".rstrip(),
        [note, format_legend(caveats)],
        key_columns=2,
        text_columns=["Domain", "Split", "Licence"],
    )
    yield ReportItem("data", table)
    yield ReportItem("durations", _plot_durations(counts, seconds, filter_label))


def _format_sizes(counts: ScoredClips, rows: Indices, seconds: Floats) -> list[str]:
    """Return the cells of `rows` under `_SIZE_HEADINGS`."""
    hours = np.nansum(seconds[rows]) / 3600
    clusters = counts.cluster_by(["speaker"])
    has_speaker = clusters.kinds[rows] == 0  # The kind is an index into the columns to cluster by.
    speaker_count = len(np.unique(clusters.codes[rows][has_speaker]))
    shares = [ABSENT, ABSENT]
    if "sex" in counts.columns:
        sexes = counts.get_coded_column("sex")
        shares = [f"{100 * sexes.match(sex.__eq__)[rows].mean():.0f}" for sex in ("female", "male")]
    duration = f"{hours:.{2 if hours >= 0.01 else 4}f}" if hours else ABSENT
    return [f"{len(rows):,}", duration, f"{speaker_count:,}" if speaker_count else ABSENT, *shares]


def _plot_durations(counts: ScoredClips, seconds: Floats, filter_label: Callable[[str], str]) -> Chart | None:
    known = np.flatnonzero(seconds > 0)
    if not len(known):
        return None
    groups = counts.get_coded_column("language").rename_labels(get_language_name)
    if len(groups.labels) == 1:
        groups = counts.get_coded_column("corpus").rename_labels(filter_label)
    series = {name: seconds[rows].tolist() for name, rows in groups.split(known)}
    if len(series) > _MAX_HISTOGRAM_SERIES:
        series = {"": seconds[known].tolist()}
    return replace(plot_histogram(series, "Duration (s)"), title="Clip durations")


def _build_systems_table(ranking: Ranking) -> Grid:
    rows = []
    for metadata in (system.metadata for system in ranking.systems):
        count = len(metadata.get("languages") or ())
        suffix = "+" if metadata.get("has_more_languages") else ""
        size = [format_parameters(metadata.get("parameters")), f"{count:,}{suffix}" if count else ABSENT]
        answers = [_ANSWERS[metadata.get(key)] for key in ("commercial_use", "open_weights")]
        rows.append([metadata.get("family") or ABSENT, *size, metadata.get("license") or ABSENT, *answers])
    header = ["Family", "Parameters", "Languages", "Licence", "Commercial use", "Open weights"]
    text_columns = ["Family", "Licence", "Commercial use", "Open weights"]
    title = "The systems, as their makers describe them"
    return tables.build_system_grid(ranking.systems, header, rows, title, text_columns=text_columns)


def _get_provenance(run: Run) -> dict[str, str]:
    """Return the model, settings and environment that reproduce `run`, by label."""
    record = run.record
    settings = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in record["settings"].items()]
    provenance = {
        "Model": record["model"],
        "Revision": record["revision"],
        "Settings": redact(", ".join(settings)),
        "Started": record["started"],
        "Hardware": run.speed["hardware"],
        "Libraries": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        "Data fingerprint": record["dataset"]["fingerprint"],
    }
    return {name: value for name, value in provenance.items() if value}


def _build_details(
    system: RankedSystem, scores: SystemScores, provenance: Mapping[str, str], diagnosis: Diagnosis | None
) -> SystemDetails:
    detail_tables = list(tables.build_detail_tables(system, scores, get_language_name).values())
    remarks, errors = [describe_speed(system, scores)], []
    if diagnosis is None:
        remarks.append("No clips are shown: the transcripts or their custom normalizer are not available.")
        return SystemDetails(system, detail_tables, provenance, remarks, [])
    if diagnosis.clip_count > _MAX_CONFUSION_CLIPS:
        remarks.append(
            f"The most frequent errors are counted in at most {_MAX_CONFUSION_CLIPS:,} of the "
            f"{diagnosis.clip_count:,} clips; `asr-atlas score --diagnostics` counts all."
        )
    for tag in sorted(diagnosis.worst_clips, key=get_language_name):
        language, confusions = get_language_name(tag), diagnosis.confusions.get(tag)
        table = diagnostics.build_confusions_table(system, language, confusions) if confusions else None
        errors.append((language, diagnosis.worst_clips[tag], table))
    return SystemDetails(system, detail_tables, provenance, remarks, errors)
