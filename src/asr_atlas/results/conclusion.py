"""The sentences that state what a comparison shows, on which data, and how it was computed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from asr_atlas.results.caveats import SYMBOLS, Caveat, format_labels, has_caveat
from asr_atlas.results.formatting import RATE_NAMES, LanguageFormat, format_p_value, format_percent
from asr_atlas.scoring.comparison import (
    Comparison,
    PairedTest,
    SystemRank,
    depends_on_missing_clips,
    is_comparable,
)
from asr_atlas.scoring.error_rate import ErrorRate, Macro
from asr_atlas.utils.formatting import format_count, join_words

_MAX_NAMED_SYSTEMS = 4
_MAX_NAMED_LANGUAGES = 8
_MAX_INTERVAL_NOTES = 6
# The pooled rate is given too when an average differs from it by more than this share.
_POOLED_RATE_TOLERANCE = 0.25
_LEVEL_PLURALS = {"corpus": "corpora", "id": "clips", "sex": "sexes"}


def format_conclusion(
    comparison: Comparison,
    short_names: Mapping[str, str],
    caveats: Mapping[str, Sequence[Caveat]],
    format_language: LanguageFormat,
) -> str:
    """Return the conclusion of `comparison` as text that stays true when it is quoted without its table.

    `short_names` and `caveats` are keyed by system name. Caveats are spelled out after each name, or once at
    the end if all systems have them.
    """
    shared = [label for label in SYMBOLS if all(has_caveat(caveats[name], label) for name in short_names)]
    names = {}
    for name, short_name in short_names.items():
        labels = format_labels(caveat for caveat in caveats[name] if caveat.label not in shared)
        names[name] = f"{short_name} ({labels})" if labels else short_name
    sentences = list(_describe_comparison(comparison, names, format_language))
    if shared:
        subject = "All results are" if len(names) > 1 else "The result is"
        sentences.append(f"{subject} marked {join_words(shared)}.")
    return " ".join(sentences)


def find_lead_tests(comparison: Comparison) -> list[PairedTest]:
    """Return the tests of the best comparable system of `comparison` against the other comparable ones."""
    names = [system["name"] for system in comparison["systems"] if is_comparable(system)]
    return [pair for pair in comparison["pairs"] if pair["first"] in names[:1] and pair["second"] in names]


def describe_average(macro: Macro, rate_name: str) -> str:
    """Return the note that says how the rate `rate_name` is averaged, and what `macro` excludes."""
    languages, levels = join_words(macro["languages"], 30), _describe_levels(macro)
    if not levels:
        sentences = [f"{rate_name} pools the errors of all clips in {languages}."]
    elif macro["levels"] == ["language"]:
        sentences = [f"{rate_name} is the mean over {levels}: {languages}."]
    else:
        sentences = [f"{rate_name} is the mean over {levels}, in {languages}."]
    if macro["left_out"]:
        sentences.append(f"Written without spaces, and so in CER only: {join_words(macro['left_out'])}.")
    if macro["apart"]:
        sentences.append(f"Reported separately, and not in the average: {join_words(macro['apart'])}.")
    return " ".join(sentences)


def format_coverage(macro: Macro) -> str:
    """Return the suffix for the name of a partial average, such as " (6 of 7)", or ""."""
    return f" ({macro['coverage']})" if macro["partial"] else ""


def describe_intervals(error_rates: Mapping[str, ErrorRate | None]) -> str:
    """Return the note that says what the intervals of `error_rates` resample, and why any has none."""
    known = {name: error_rate for name, error_rate in error_rates.items() if error_rate}
    clusters: dict[str, None] = {}
    names_by_note = defaultdict(list)
    for name, error_rate in known.items():
        if error_rate["interval"]:
            clusters |= dict.fromkeys(f"{kind}s" for kind in error_rate["resampled"])
        if error_rate["note"]:
            names_by_note[error_rate["note"]].append(name)
    sentences = [f"Intervals are from a bootstrap over {', or else '.join(clusters)}."] if clusters else []
    for note, names in names_by_note.items():
        scope = "" if len(names) == len(known) else f" for {join_words(names, 5)}"
        sentences.append(f"No interval{scope} ({note}).")
    return " ".join(sentences[:_MAX_INTERVAL_NOTES])


def _describe_levels(macro: Macro) -> str:
    """Return what an average is the mean over, as in "corpora, then over domains", or "" if it is pooled."""
    if len(macro["groups"]) == 1 or (macro["levels"] == ["language"] and len(macro["languages"]) == 1):
        return ""
    return ", then over ".join(_LEVEL_PLURALS.get(level, f"{level}s") for level in reversed(macro["levels"]))


def _describe_comparison(
    comparison: Comparison, names: Mapping[str, str], format_language: LanguageFormat
) -> Iterator[str]:
    systems, macro, rate_name = comparison["systems"], comparison["macro"], RATE_NAMES[comparison["unit"]]
    candidates = [system for system in systems if is_comparable(system) or len(systems) == 1]
    if not candidates:
        yield "No system is ranked: see the caveats after their names."
        return
    best = candidates[0]
    name, error_rate = names[best["name"]], best["figure"]
    if error_rate is None:
        yield f"{name} has no error rate, since the references are empty."
        return
    pairs = find_lead_tests(comparison)
    # The lowest overall rate may be due to missing clips, or may not hold on the clips that a pair shares.
    is_doubtful = any(depends_on_missing_clips(pair) or _get_difference(pair) > 0 for pair in pairs)
    claim = f"the lowest {rate_name}," if pairs and not is_doubtful else f"a {rate_name} of"
    rate = f"{format_percent(error_rate['rate'])}%"
    if interval := error_rate["interval"]:
        low, high = interval
        rate += f" (95% interval {100 * low:.1f} to {100 * high:.1f})"
    yield f"{name} has {claim} {rate}, {_describe_scope(macro, best['clips'], error_rate, format_language)}."
    if unspaced := list(map(format_language, macro["left_out"])):
        yield f"This does not cover {join_words(unspaced, _MAX_NAMED_LANGUAGES)}, which only CER measures."
    yield from _describe_tests(pairs, names, best["clips"])
    if unranked := [names[system["name"]] for system in systems if system not in candidates]:
        yield f"{name} cannot be ranked against {join_words(unranked, _MAX_NAMED_SYSTEMS)}."
    yield from _describe_failed_outputs(candidates[:2], names)
    yield from _describe_assumptions(comparison, error_rate)


def _describe_scope(
    macro: Macro, clip_count: int, error_rate: ErrorRate, format_language: LanguageFormat
) -> str:
    """Return the phrase that states the clips, the languages and the averaging behind `error_rate`."""
    sizes = {format_language(tag): size for tag, size in macro["clips"].items()}
    languages = list(sizes)
    if len(sizes) > 1 and clip_count == sum(sizes.values()):
        languages = [f"{name} ({size:,})" for name, size in sizes.items()]
    scope = f"on {format_count(clip_count, 'clip')} in {join_words(languages, _MAX_NAMED_LANGUAGES)}"
    if macro["partial"]:
        scope += f", {macro['coverage']} parts of the benchmark"
    if levels := _describe_levels(macro):
        scope += f", as the mean over {levels}"
        pooled = error_rate["errors"] / error_rate["reference_length"]
        if abs(error_rate["rate"] - pooled) > _POOLED_RATE_TOLERANCE * pooled:
            scope += f" ({format_percent(pooled)}% pooled)"
    return scope


def _describe_tests(pairs: Sequence[PairedTest], names: Mapping[str, str], clip_count: int) -> Iterator[str]:
    """Yield sentences on the tests `pairs` of the best system, which has `clip_count` clips."""

    def list_others(selected: Sequence[PairedTest]) -> str:
        return join_words([names[pair["second"]] for pair in selected], _MAX_NAMED_SYSTEMS)

    def describe_shared_clips(pair: PairedTest) -> str:
        return f"the {format_count(pair['clips'], 'clip')} that both completed"

    reversible = [pair for pair in pairs if depends_on_missing_clips(pair) and pair["difference"] is not None]
    if untested := [pair for pair in pairs if pair["different"] is None and pair not in reversible]:
        yield f"It could not be tested against {list_others(untested)} ({untested[0]['note']})."
    if tied := [pair for pair in pairs if pair["different"] is False]:
        is_subset = len(tied) == 1 and tied[0]["clips"] < clip_count
        scope = f" on {describe_shared_clips(tied[0])}" if is_subset else ""
        yield f"Its difference from {list_others(tied)}{scope} is not statistically significant."
    if significant := [pair for pair in pairs if pair["different"]]:
        nearest = max(significant, key=_get_difference)
        lead, other = -_get_difference(nearest), names[nearest["second"]]
        if lead < 0:
            yield f"On {describe_shared_clips(nearest)}, though, {other} is better."
        elif not tied:
            p_value = format_p_value(nearest["p_holm"])
            p_value = f"p < {p_value.removeprefix('<')}" if p_value.startswith("<") else f"p = {p_value}"
            is_subset = nearest["missing_clips"] > 0 or nearest["clips"] < clip_count
            scope = f" on {describe_shared_clips(nearest)}" if is_subset else ""
            points = format_percent(lead)
            yield f"Its lead of {points} points over {other}{scope} is statistically significant ({p_value})."
    if reversible:
        pair = max(reversible, key=_get_difference)
        difference = _get_difference(pair)
        yield (
            f"No claim can be made against {list_others(reversible)}: on {describe_shared_clips(pair)}, "
            f"{names[pair['second']]} is {format_percent(abs(difference))} points "
            f"{'better' if difference > 0 else 'worse'}, but the other {pair['missing_clips']:,} could "
            "reverse that."
        )


def _get_difference(pair: PairedTest) -> float:
    return pair["difference"] or 0


def _describe_failed_outputs(systems: Sequence[SystemRank], names: Mapping[str, str]) -> Iterator[str]:
    clauses = []
    for system in systems:
        counts = {"empty output": system["empty_outputs"], "looping output": system["looping_outputs"]}
        if phrases := [format_count(count, noun) for noun, count in counts.items() if count]:
            clauses.append(f"{names[system['name']]} has {join_words(phrases)}")
    if clauses:
        yield f"Counted as errors: {'; '.join(clauses)}."


def _describe_assumptions(comparison: Comparison, error_rate: ErrorRate) -> Iterator[str]:
    if draft_count := comparison["macro"]["machine_references"]:
        yield (
            f"The references of {format_count(draft_count, 'clip')} are machine-made, so there the rate "
            "measures agreement with that machine, not accuracy."
        )
    has_test = any(pair["p_value"] is not None for pair in comparison["pairs"])
    unlabelled_count = error_rate["resampled"].get("clip")
    if unlabelled_count and (error_rate["interval"] or has_test):
        if len(error_rate["resampled"]) == 1:
            subject = "none has a"
        else:
            subject = f"{unlabelled_count:,} {'has' if unlabelled_count == 1 else 'have'} no"
        yield f"This assumes independent clips, since {subject} speaker or recording label."
    if assumption := error_rate.get("assumption"):
        yield assumption
