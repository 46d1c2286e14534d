"""All scores of one system, as a JSON object. Rates are fractions."""

from collections.abc import Sequence

import numpy as np

from .averages import SAMPLED_LEVELS
from .clips import ScoredClips
from .error_rate import GroupScores, Macro, Scorer, select_headline
from .protocol import Protocol
from .sex_gap import SexScores, compute_sex_scores


class Summary(GroupScores):
    """All scores of one system. The inherited fields are its average over the groups that `macro` lists."""

    score: float | None  # that average in the ranking unit; None if it covers only part of the benchmark
    signature: str
    seed: int
    skipped: int  # pairs that the normalizer's rules exclude; no other field counts them
    macro: Macro
    pooled: GroupScores  # the same clips, with equal weight for every word
    languages: dict[str, GroupScores]  # each averaged by the protocol's levels
    levels: dict[str, dict[str, GroupScores]]  # the other levels, such as levels["domain"]["RS"]
    slices: dict[str, dict[str, GroupScores]]  # pooled, for each column of `by`; blank values are "unknown"
    sex: SexScores | None


def summarize(clips: ScoredClips, protocol: Protocol, *, by: Sequence[str] = (), seed: int = 0) -> Summary:
    """Return the average of `clips` under `protocol`, with intervals and breakdowns.

    Args:
        clips: The per-clip counts, from `score_clips`.
        protocol: Supplies the ranking unit and the averaging levels.
        by: Further columns whose values are each scored.
        seed: The bootstrap's seed.
    """
    scorer = Scorer(clips, protocol, seed)
    rows = np.flatnonzero(~clips.skipped)

    def score_values(column: str, levels: Sequence[str]) -> dict[str, GroupScores]:
        values = clips.get_coded_column(column).rename_labels(lambda label: label or "unknown")
        return {label: scorer.score_group(members, levels) for label, members in values.split(rows)}

    headline = select_headline(scorer, rows)
    average = scorer.score_group(headline.rows, protocol.levels)
    error_rate = average[headline.unit]
    other_levels = [level for level in protocol.levels if level not in ("language", *SAMPLED_LEVELS)]
    return {
        **average,
        "score": error_rate["rate"] if error_rate and not headline.macro["partial"] else None,
        "signature": headline.signature,
        "seed": seed,
        "skipped": len(clips) - len(rows),
        "macro": headline.macro,
        "pooled": scorer.score_group(headline.rows),
        "languages": score_values("language", protocol.levels),
        "levels": {level: score_values(level, protocol.levels) for level in other_levels},
        "slices": {column: score_values(column, ()) for column in by},
        "sex": compute_sex_scores(scorer, headline.rows),
    }
