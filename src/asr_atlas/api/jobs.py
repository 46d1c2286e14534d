"""Jobs: the clips, the protocol and the systems of one evaluation, validated before any model loads."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from asr_atlas.api.options import EvalOptions
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.curation.columns import REVIEW
from asr_atlas.results.model import Results
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.margin import validate_margin
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import Selection
from asr_atlas.runs.stored_run import Run, list_label_columns
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.base import SystemPlan
from asr_atlas.systems.resolver import ModelSpec, plan_system
from asr_atlas.utils.errors import InputError, Option, format_values


@dataclass(frozen=True)
class Job:
    """Systems to run on one selection of clips, and how to score them."""

    selection: Selection
    protocol: Protocol
    by: Sequence[str]
    systems: Sequence[tuple[SystemPlan, RunOptions]] = ()
    # Whether a scores.json or report.html that the user wrote or edited may be replaced.
    overwrite: bool = False

    def with_system(self, plan: SystemPlan, options: RunOptions) -> Self:
        """Return a copy of the job that also runs `plan` with `options`."""
        if options.margin is not None:
            validate_margin(self.selection, self.protocol)
        return replace(self, systems=[*self.systems, (plan, options)])

    def score(self, runs: Sequence[Run], in_memory: Sequence[Run]) -> Results:
        """Return the results of `runs` under the job's protocol. They retain the texts of `in_memory`."""
        return score_runs(runs, self.protocol, by=self.by, seed=self.selection.seed, in_memory=in_memory)


def plan_job(
    models: Sequence[ModelSpec] | Mapping[str, ModelSpec], datasets: Sequence[Any], options: EvalOptions
) -> Job:
    """Return the job that runs `models` on `datasets`. The keys of a mapping name its systems."""
    if not models:
        raise InputError("No model is given. Try ", Option("model", "openai/whisper-tiny"), ".")
    job = build_job(datasets, options)
    if isinstance(models, Mapping):
        plans = [plan_system(model, options, name=name) for name, model in models.items()]
    else:
        plans = _plan_unnamed_systems(models, options)
    for plan in plans:
        job = job.with_system(plan, options)
    return job


def _plan_unnamed_systems(models: Sequence[ModelSpec], options: EvalOptions) -> list[SystemPlan]:
    """Return the plans of `models`. Objects that share a name, as lambdas do, get a number after it."""
    plans, counts = [], Counter[str]()
    for model in models:
        plan = plan_system(model, options)
        counts[plan.model] += 1
        if counts[plan.model] > 1 and not isinstance(model, str | os.PathLike | SystemPlan):
            plan = replace(plan, model=f"{plan.model} {counts[plan.model]}")
        plans.append(plan)
    return plans


def build_job(datasets: Sequence[Any], options: EvalOptions) -> Job:
    """Load `datasets` and return their job, which has no systems yet."""
    selection, protocol = select(datasets, options.extract(DataOptions))
    if options.machine_references:
        selection = _label_machine_references(selection)
    job = Job(selection, options.build_protocol(protocol), options.by, overwrite=options.overwrite)
    _validate_scoring(job)
    draft_ids = [clip.id for clip in selection.clips if clip.text_origin == "machine"]
    if draft_ids and not options.machine_references:
        raise InputError(
            f"{len(draft_ids):,} references are unreviewed machine output ({format_values(draft_ids, 3)}), "
            "so a score would measure agreement with that model. Check them with `asr-atlas dataset review`, "
            "or set ",
            Option("machine_references", True),
            ".",
        )
    return job


def _label_machine_references(selection: Selection) -> Selection:
    """Label every reference as machine-made, unless the dataset itself says which ones are."""
    if any(clip.text_origin == "machine" or REVIEW in clip.extra for clip in selection.available):
        return selection
    drafts = {clip.key: replace(clip, text_origin="machine") for clip in selection.available}
    clips = [drafts[clip.key] for clip in selection.clips]
    return replace(selection, clips=clips, available=list(drafts.values()))


def _validate_scoring(job: Job) -> None:
    """Raise `InputError` for a normalizer or column of `job` that would fail after the transcription."""
    references = {clip.language: clip.text for clip in job.selection.clips}
    predictions = [""] * len(references)
    score_clips(list(references.values()), predictions, {"language": list(references)}, job.protocol)
    columns = list_label_columns(job.selection.clips)
    if unknown := {*job.by, *job.protocol.levels} - set(columns):
        choices = format_values(columns, 30)
        raise InputError(f"There is no column {format_values(unknown)} to group by. Choose from {choices}.")
