"""One system's entry in scores.json."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.error_rate import GroupScores
from asr_atlas.scoring.summary import Summary

if TYPE_CHECKING:
    from asr_atlas.runs.record import DatasetRecord
    from asr_atlas.runs.stored_run import Speed


class RunDescription(TypedDict):
    """The fields of a run in scores.json, except its error rates."""

    name: str
    model: str
    revision: str | None
    settings: Mapping[str, Any]
    facts: Mapping[str, Any]
    dataset: "DatasetRecord"
    complete: bool
    failed: int  # clips without a transcript, which its error rate counts as deletions
    pending: int  # clips that an interrupted run did not reach
    unsupported_languages: list[str]
    not_comparable: list[str]  # spoken languages for which it does not write the references' language
    rescored: int  # clips that are scored against a newer run's reference
    speed: "Speed"


class SystemScores(RunDescription, Summary):
    """One of `results["systems"]`.

    A transcript file has only `name`, `complete` and `not_comparable` of the description, and `missing`.
    """

    fair: Summary | None  # under the fair normalizer, if a paper's normalizer ranks the systems


def get_rate(scores: GroupScores, unit: Unit) -> float | None:
    """Return the WER of `scores` if `unit` is "word", or else the CER."""
    return scores["wer"] if unit == "word" else scores["cer"]


def get_breakdowns(summary: Summary) -> dict[str, dict[str, GroupScores]]:
    """Return the scores of each group, for each column that `summary` is broken down by."""
    return {**summary["slices"], **summary["levels"], "language": summary["languages"]}
