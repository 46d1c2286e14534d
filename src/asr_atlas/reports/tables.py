"""The tables of scores besides the ranking: paired tests, breakdowns by group, and the sex gap."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from asr_atlas.reports.plots import compute_shade
from asr_atlas.results.caveats import format_labels
from asr_atlas.results.conclusion import (
    describe_average,
    describe_intervals,
    find_lead_tests,
    format_coverage,
)
from asr_atlas.results.formatting import (
    ABSENT,
    RATE_NAMES,
    LanguageFormat,
    format_group_name,
    format_interval,
    format_p_value,
    format_percent,
    format_points,
    format_rate_interval,
    format_signed_interval,
    sort_naturally,
)
from asr_atlas.results.model import Results
from asr_atlas.results.ranking import Breakdown, RankedSystem, Ranking, format_system_legend, get_error_kinds
from asr_atlas.results.scores import SystemScores, get_breakdowns, get_rate
from asr_atlas.scoring.averages import NOT_ENOUGH_DATA
from asr_atlas.scoring.comparison import Comparison, PairedTest, is_comparable
from asr_atlas.scoring.error_rate import ErrorRate, GroupScores
from asr_atlas.scoring.sex_gap import SexGap, SexScores
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.formatting import format_count, join_words

# A breakdown with more groups than this, and than systems, gets a row per group.
_MAX_GROUP_COLUMNS = 12
_RATE_HEADINGS = {
    "word": ("WER", "Word S", "Word D", "Word I"),
    "char": ("CER", "Char S", "Char D", "Char I"),
}
# The headings of the cells that `_export_error_rate` returns, after "WER" or "CER".
_EXPORT_SUFFIXES = ("", " low", " high", " sub", " del", " ins", " errors", " length")


def build_grid(
    systems: Sequence[Sequence[RankedSystem]],
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    title: str,
    notes: Sequence[str] = (),
    **layout: Any,
) -> Grid:
    """Return a table that carries the caveats of `systems`, which lists the systems of each row."""
    caveats = [format_labels(caveat for system in row for caveat in system.caveats) for row in systems]
    legend = format_system_legend(system for row in systems for system in row)
    return Grid(header, rows, title, [*notes, legend], caveats=caveats, **layout)


def build_system_grid(
    systems: Sequence[RankedSystem],
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    title: str,
    notes: Sequence[str] = (),
    **layout: Any,
) -> Grid:
    """Return a table whose first column has `systems`, one for each of `rows`."""
    rows = [[system.label, *row] for system, row in zip(systems, rows, strict=True)]
    return build_grid([[system] for system in systems], ["System", *header], rows, title, notes, **layout)


def build_comparison_tables(results: Results) -> dict[str, Grid]:
    """Return the tables that show all systems of `results`, by name."""
    ranking, breakdowns = results.ranking, results.list_breakdowns(str)
    tables = {
        "ranking": ranking.to_grid(),
        **{f"by-{breakdown.column}": build_breakdown_table(ranking, breakdown) for breakdown in breakdowns},
        "sex": build_sex_table(results),
        "pairs": build_pairs_table(ranking),
    }
    return {name: table for name, table in tables.items() if table and table.rows}


def build_pairs_table(ranking: Ranking) -> Grid:
    """Return the paired tests of `ranking`."""
    by_name, pairs = {system.name: system for system in ranking.systems}, ranking.pairs
    systems = [(by_name[pair["first"]], by_name[pair["second"]]) for pair in pairs]
    rows = []
    for (first, second), pair in zip(systems, pairs, strict=True):
        difference = [format_points(pair["difference"]), format_signed_interval(pair["interval"])]
        test = [f"{pair['clips']:,}", *difference, format_p_value(pair["p_holm"]), _format_decision(pair)]
        rows.append([first.label, second.label, *test])
    notes = [
        "The difference is the first system's rate minus the second's, in points, on the clips that both "
        "completed. p has Holm's correction for the number of pairs; each interval is for its pair alone.",
        *dict.fromkeys(f"Undecided ({pair['note']})." for pair in pairs if pair["note"]),
    ]
    header = ["System", "Against", "Clips", "Difference", "95% interval", "p", "Significant"]
    title = f"Paired tests of {ranking.rate_name}"
    return build_grid(systems, header, rows, title, notes, key_columns=2, text_columns=["Significant"])


def build_leaders_table(
    ranking: Ranking, comparisons: Mapping[str, Comparison], format_language: LanguageFormat
) -> Grid:
    """Return each language's best system, from the `comparisons` of `Results.compare_by_language`."""
    by_name = {system.name: system for system in ranking.systems}
    systems, rows = [], []
    for language in sorted(comparisons, key=format_language):
        comparison = comparisons[language]
        best, pairs = comparison["systems"][0], find_lead_tests(comparison)
        if not is_comparable(best) or not (error_rate := best["figure"]):
            continue
        tied = [by_name[name] for name in best["tied_with"]]
        if undecided := [pair for pair in pairs if pair["different"] is None]:
            decision = _format_decision(undecided[0])
        elif tied:
            decision = f"no, tied with {join_words([system.label for system in tied], 2)}"
        elif any((pair["difference"] or 0) > 0 for pair in pairs):
            decision = "no"
        else:
            decision = "yes" if pairs else ABSENT
        group = format_group_name(format_language(language), comparison["unit"], ranking.unit)
        rate = [format_percent(error_rate["rate"]), format_rate_interval(error_rate)]
        rows.append([group, by_name[best["name"]].label, *rate, decision])
        systems.append([by_name[best["name"]], *tied])
    header = ["Language", "Best", ranking.rate_name, "95% interval", "Significant lead"]
    notes = ["Paired tests, with Holm's correction within each language."]
    title = "The best system for each language"
    return build_grid(systems, header, rows, title, notes, text_columns=["Best", "Significant lead"])


def build_breakdown_table(ranking: Ranking, breakdown: Breakdown) -> Grid:
    """Return the rate of each system of `ranking` in each group of `breakdown`."""
    systems, symbols = ranking.systems, breakdown.get_symbols(ranking)
    # Cells are addressed as (row, column). Column 0 holds the system's name, hence `x + 1`.
    shades: dict[tuple[int, int], float] = {}
    best: set[tuple[int, int]] = set()
    rows = []
    for y, rates in enumerate(breakdown.rates):
        rows.append([f"{symbols[y][x]} {format_percent(rate)}".lstrip() for x, rate in enumerate(rates)])
        shades |= {(y, x + 1): compute_shade(rate) for x, rate in enumerate(rates) if rate is not None}
    for x, column in enumerate(zip(*breakdown.rates, strict=True)):
        best |= {(y, x + 1) for y in ranking.find_best(column)}
    title = f"{ranking.rate_name} (%) by {breakdown.column}"
    grid = build_system_grid(systems, breakdown.headings, rows, title, best=best, shades=shades)
    if len(breakdown.groups) <= max(_MAX_GROUP_COLUMNS, len(systems)):
        return grid
    # Transpose the table. Its header becomes column 0, and its column 0 becomes the header.
    header, *transposed = zip(grid.header, *grid.rows, strict=True)
    labels = {system.short_name: format_labels(system.caveats) for system in systems if system.caveats}
    return replace(
        grid,
        header=[breakdown.column.capitalize(), *header[1:]],
        rows=transposed,
        best={(x - 1, y + 1) for y, x in best},
        shades={(x - 1, y + 1): shade for (y, x), shade in shades.items()},
        caveats=["; ".join(f"{name}: {text}" for name, text in labels.items())] * len(transposed),
    )


def build_sex_table(results: Results) -> Grid | None:
    """Return each system's rates by sex and its gaps, or None if no clip has a sex label."""
    systems = [(system, scores["sex"]) for system, scores in results.iter_systems() if scores["sex"]]
    if not systems:
        return None
    _, first = systems[0]
    unit, gap_names = first["pooled_gap"]["unit"], list(get_gaps(first, first))
    present = {sex for _, scores in systems for sex in scores["groups"]}
    sexes = [sex for sex in ("female", "male", "unknown") if sex in present]
    rows = []
    for _, scores in systems:
        rates = [get_rate(scores["groups"][sex], unit) if sex in scores["groups"] else None for sex in sexes]
        gaps = [cell for gap in get_gaps(scores, first).values() for cell in _format_gap(gap)]
        rows.append([*map(format_percent, rates), *gaps])
    header = [*map(str.title, sexes), *(cell for name in gap_names for cell in (name, "95% interval"))]
    notes = [*describe_sample_sizes(systems), "A gap is the female rate minus the male rate, in points."]
    if len(gap_names) > 1:
        languages = join_words(first["within_language_gap"]["languages"], 30) or "none here"
        notes.append(
            "The pooled gap includes the effect of each sex's mix of languages. "
            f"The other is the mean of the gaps within languages ({languages})."
        )
    title = f"{RATE_NAMES[unit]} (%) by sex"
    return build_system_grid([system for system, _ in systems], header, rows, title, notes)


def get_gaps(scores: SexScores, first: SexScores) -> dict[str, SexGap]:
    """Return the gaps of `scores` by heading. `first`, the table's first row, determines the headings."""
    if len(first["pooled_gap"]["languages"]) == 1:
        return {"Gap": scores["pooled_gap"]}
    return {"Pooled gap": scores["pooled_gap"], "Within languages": scores["within_language_gap"]}


def describe_sample_sizes(systems: Sequence[tuple[RankedSystem, SexScores]]) -> list[str]:
    """Return a sentence for each distinct number of female and male clips among `systems`."""
    names_by_sizes = defaultdict(list)
    for system, scores in systems:
        names_by_sizes[_format_sample_sizes(scores["pooled_gap"]).capitalize()].append(system.short_name)
    if len(names_by_sizes) == 1:
        return [f"{sizes}." for sizes in names_by_sizes]
    return [f"{sizes} ({join_words(names)})." for sizes, names in names_by_sizes.items()]


def build_groups_table(results: Results) -> Grid:
    """Return a table for spreadsheets: a row per system and group, with plain numbers or empty cells."""
    systems, rows = [], []
    for system, scores in results.iter_systems():
        for column, name, group in _iter_groups(scores):
            sizes = [str(group["clips"]), str(group["speakers"] or "")]
            cells = [cell for unit in RATE_NAMES for cell in _export_error_rate(group[unit])]
            rows.append([column, name, *sizes, *cells, scores["signature"]])
            systems.append(system)
    rate_headings = [name + suffix for name in RATE_NAMES.values() for suffix in _EXPORT_SUFFIXES]
    header = ["By", "Group", "Clips", "Speakers", *rate_headings, "Signature"]
    title = f"Every error rate (%) on {results.ranking.subject}"
    return build_system_grid(systems, header, rows, title, text_columns=["By", "Group", "Signature"])


def build_detail_tables(
    system: RankedSystem, scores: SystemScores, format_language: LanguageFormat
) -> dict[str, Grid]:
    """Return the WER and CER of one `system` for each language, sex and other group, by table name."""
    tables = {"by-language": _build_language_table(system, scores, format_language)}
    if "dataset" in scores and (estimate := scores["dataset"].get("estimate")):
        tables["estimates"] = _build_estimates_table(system, estimate["languages"], format_language)
    for column, groups in (scores["slices"] | scores["levels"]).items():
        rows = [(name, groups[name]) for name in sort_naturally(groups)]
        tables.setdefault(f"by-{column}", _build_detail_table(system, scores, column, rows))
    if sex_scores := scores["sex"]:
        tables.pop("by-sex", None)
        notes = [_describe_gaps(sex_scores)]
        if scores["macro"]["left_out"]:
            notes.append(f"Sample sizes for the WER: {_format_sample_sizes(sex_scores['pooled_gap'])}.")
        tables["sex"] = _build_detail_table(system, scores, "sex", list(sex_scores["groups"].items()), notes)
    return tables


def _build_language_table(
    system: RankedSystem, scores: SystemScores, format_language: LanguageFormat
) -> Grid:
    rows = [
        (f"{format_language(tag)} {system.get_language_symbols(tag)}".rstrip(), scores["languages"][tag])
        for tag in sorted(scores["languages"], key=format_language)
    ]
    macro, notes = scores["macro"], [_describe_counts(scores)]
    if len(rows) > 1:
        rows.append((f"average{format_coverage(macro)}" if macro["levels"] else "pooled", scores))
    if len(rows) > 1 or macro["levels"] not in ([], ["language"]):
        notes.append(describe_average(macro, RATE_NAMES[scores["unit"]]))
    if scores["skipped"]:
        notes.append(f"The normalizer's rules skip {format_count(scores['skipped'], 'pair')}.")
    if fair := scores.get("fair"):
        rates = {"WER": fair["wer"], "CER": fair["cer"]}
        cells = [f"{name} {format_percent(rate)}" for name, rate in rates.items() if rate is not None]
        notes.append(f"With the fair normalizer: {join_words(cells)}.")
    return _build_detail_table(system, scores, "language", rows, notes)


def _build_estimates_table(
    system: RankedSystem, estimates: Mapping[str, Any], format_language: LanguageFormat
) -> Grid:
    rows = []
    for tag, estimate in estimates.items():
        clips = f"{estimate['clips']:,} of {estimate['available_clips']:,}"
        bounds = (estimate["low"], estimate["high"])
        interval = format_interval(None if None in bounds else bounds)
        rows.append([format_language(tag), clips, format_percent(estimate["rate"]), interval])
    note = (
        "The estimated rate on all available clips, computed when the run reached its margin. "
        "The other intervals are for new speech of the same kind."
    )
    header = ["Language", "Clips", "Full-corpus estimate", "95% interval"]
    return build_grid([[system]] * len(rows), header, rows, f"{system.label}: estimates (%)", [note])


def _build_detail_table(
    system: RankedSystem,
    scores: SystemScores,
    column: str,
    groups: Sequence[tuple[str, GroupScores]],
    notes: Sequence[str] = (),
) -> Grid:
    units = [unit for unit in RATE_NAMES if any(group[unit] for _, group in groups)] or [scores["unit"]]
    # The unit that ranks systems comes first. There is room for one interval, which follows its rate.
    units.sort(key=lambda unit: unit != scores["unit"])
    first_heading, *headings = (heading for unit in units for heading in _RATE_HEADINGS[unit])
    header = [column[:1].upper() + column[1:], "Clips", "Speakers", first_heading, "95% interval", *headings]
    rows = []
    for name, group in groups:
        sizes = [f"{count:,}" if count else ABSENT for count in (group["clips"], group["speakers"])]
        first_rate, *rates = (cell for unit in units for cell in _format_rates(group[unit]))
        interval = format_rate_interval(group[group["unit"]])
        if group["unit"] != units[0] and interval.startswith("["):
            interval = f"{RATE_NAMES[group['unit']]} {interval}"
        rows.append([name, *sizes, first_rate, interval, *rates])
    notes = [*notes, describe_intervals({name: group[group["unit"]] for name, group in groups})]
    title = f"{system.label}: error rates (%) by {column}"
    return build_grid([[system]] * len(rows), header, rows, title, notes)


def _format_rates(error_rate: ErrorRate | None) -> list[str]:
    """Return the cells of `error_rate` under `_RATE_HEADINGS`."""
    rate = error_rate["rate"] if error_rate else None
    return list(map(format_percent, [rate, *get_error_kinds(error_rate)]))


def _iter_groups(scores: SystemScores) -> Iterator[tuple[str, str, GroupScores]]:
    """Yield the column, the name and the scores of the whole result and of every group in `scores`."""
    yield "all", f"average{format_coverage(scores['macro'])}", scores
    if scores["pooled"][scores["unit"]] != scores[scores["unit"]]:
        yield "all", "pooled", scores["pooled"]
    sexes = {"sex": scores["sex"]["groups"]} if scores["sex"] else {}
    for column, groups in (get_breakdowns(scores) | sexes).items():
        yield from ((column, name, group) for name, group in groups.items())


def _export_error_rate(error_rate: ErrorRate | None) -> list[str]:
    if error_rate is None:
        return [""] * len(_EXPORT_SUFFIXES)
    rates = [error_rate["rate"], *(error_rate["interval"] or (None, None)), *get_error_kinds(error_rate)]
    counts = [str(error_rate["errors"]), str(error_rate["reference_length"])]
    return [*("" if rate is None else format_percent(rate) for rate in rates), *counts]


def _format_decision(pair: PairedTest) -> str:
    if pair["different"] is None:
        return NOT_ENOUGH_DATA if (pair["note"] or "").startswith(NOT_ENOUGH_DATA) else "undecided"
    return "yes" if pair["different"] else "no"


def _format_gap(gap: SexGap) -> tuple[str, str]:
    interval = NOT_ENOUGH_DATA if gap["note"] else format_signed_interval(gap["interval"])
    return format_points(gap["gap"]), interval


def _format_sample_sizes(gap: SexGap) -> str:
    phrases = []
    for sex, size in (("female", gap["female"]), ("male", gap["male"])):
        speakers = f" of {format_count(size['speakers'], 'speaker')}" if size["speakers"] else ""
        phrases.append(f"{sex}: {format_count(size['clips'], 'clip')}{speakers}")
    return "; ".join(phrases)


def _describe_counts(scores: GroupScores) -> str:
    phrases = []
    for noun, error_rate in (("word", scores["word"]), ("character", scores["char"])):
        if error_rate:
            errors = format_count(error_rate["errors"], "error")
            phrases.append(f"{errors} in {format_count(error_rate['reference_length'], noun)}")
    return f"In total: {'; '.join(phrases)}." if phrases else ""


def _describe_gaps(scores: SexScores) -> str:
    if scores["pooled_gap"]["gap"] is None:
        return "There is no female-male gap: it needs clips of both sexes."
    gaps = map(_format_gap, get_gaps(scores, scores).values())
    phrases = [f"{gap} {bounds}" if bounds.startswith("[") else f"{gap} ({bounds})" for gap, bounds in gaps]
    text = phrases[0] if len(phrases) == 1 else f"{phrases[0]} pooled; {phrases[1]} within languages"
    return f"Female minus male {RATE_NAMES[scores['pooled_gap']['unit']]}: {text}."
