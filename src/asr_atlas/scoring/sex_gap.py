"""Error rates by sex, and the female-male gap."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from .averages import NOT_ENOUGH_DATA, Averaging
from .counts import LENGTH, Unit
from .error_rate import GroupScores, Scorer
from .grouping import Indices
from .intervals import compute_difference_interval


class SampleSize(TypedDict):
    """The amount of data of one sex."""

    clips: int
    speakers: int


class SexGap(TypedDict):
    """The female rate minus the male rate: above 0, female speech has more errors."""

    gap: float | None  # None if a group is empty
    interval: list[float] | None
    note: str | None  # why there is no interval
    unit: Unit
    languages: list[str]
    female: SampleSize
    male: SampleSize


class SexScores(TypedDict):
    """One system's scores by sex."""

    groups: dict[str, GroupScores]  # female, male and unknown, where they occur, each pooled over languages
    pooled_gap: SexGap  # over all languages at once, so it includes the language mix of each sex
    within_language_gap: SexGap  # the mean of the languages' gaps
    languages: dict[str, SexGap]  # each language that has a labelled clip


def compute_sex_scores(scorer: Scorer, rows: Indices) -> SexScores | None:
    """Return the scores and gaps of `rows` by sex, or None if no clip is labelled female or male."""
    if "sex" not in scorer.clips.columns:
        return None
    sexes, languages = map(scorer.clips.get_coded_column, ("sex", "language"))
    labelled = rows[sexes.is_in(["female", "male"])[rows]]
    if not len(labelled):
        return None
    unit = scorer.get_unit(labelled)
    gaps = {
        language: _compute_gap(scorer, members, scorer.get_unit(members))
        for language, members in languages.split(labelled)
    }
    comparable = [tag for tag, gap in gaps.items() if gap["gap"] is not None and gap["unit"] == unit]
    # Languages without an interval are omitted if possible, because the mean would then have none either.
    averaged = [language for language in comparable if gaps[language]["interval"]] or comparable
    averaged_rows = labelled[languages.is_in(averaged)[labelled]]
    return {
        "groups": {sex: scorer.score_group(members) for sex, members in sexes.split(rows)},
        "pooled_gap": _compute_gap(scorer, scorer.select_rows(unit, labelled), unit),
        "within_language_gap": _compute_gap(scorer, averaged_rows, unit, outer_levels=["language"]),
        "languages": gaps,
    }


def _compute_gap(scorer: Scorer, rows: Indices, unit: Unit, outer_levels: Sequence[str] = ()) -> SexGap:
    def measure_size(members: Indices) -> SampleSize:
        return {"clips": len(members), "speakers": Averaging(clips, members, ()).resampled.get("speaker", 0)}

    clips, counts = scorer.clips, scorer.clips.get_counts(unit)
    is_female = clips.get_coded_column("sex").is_in(["female"])[rows]
    female, male = rows[is_female], rows[~is_female]
    estimate = None
    if counts[female, LENGTH].any() and counts[male, LENGTH].any():
        # The mean over the two sexes weights each by a half; these factors turn it into their difference.
        factors = np.where(is_female, 2.0, -2.0)
        estimate = Averaging(clips, rows, [*outer_levels, "sex"]).estimate(counts, factors)
    bounds = estimate and compute_difference_interval(estimate, seed=scorer.seed)
    note = estimate.insufficient_data_note if estimate else f"{NOT_ENOUGH_DATA}: needs female and male speech"
    return {
        "gap": estimate and estimate.rate,
        "interval": bounds and list(bounds),
        "note": note,
        "unit": unit,
        "languages": clips.get_coded_column("language").find_labels(rows),
        "female": measure_size(female),
        "male": measure_size(male),
    }
