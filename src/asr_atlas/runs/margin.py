"""Transcribing each language only until its error rate is known to within a margin."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.runs.record import LanguageEstimate, Selection
from asr_atlas.runs.store import Outcome
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.counts import LENGTH, CountRows
from asr_atlas.scoring.intervals import get_loop_error_count
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.sequential import StoppingRule
from asr_atlas.systems.base import SystemPlan
from asr_atlas.utils.errors import InputError, Option


def validate_margin(selection: Selection, protocol: Protocol) -> None:
    """Raise InputError unless a margin can be applied to `selection` under `protocol`."""
    # Languages are sampled at different rates, so only a mean over languages keeps its meaning.
    has_one_language = len({clip.language for clip in selection.clips}) == 1
    if protocol.levels != ("language",) and (protocol.levels or not has_one_language):
        raise InputError(
            Option("margin"),
            f" bounds each language's pooled rate, not the {protocol.averaging} average. Omit it, or set ",
            Option("average_by", "language"),
            ".",
        )
    if len(selection.clips) < len(selection.available):
        raise InputError(
            Option("margin"), " and ", Option("limit"), " each choose a sample. Give one of them."
        )


def sample_to_margin(
    margin: float,
    plan: SystemPlan,
    selection: Selection,
    protocol: Protocol,
    complete_clips: Callable[[Sequence[Clip]], None],
    outcomes: Mapping[ClipKey, Outcome],
) -> Selection:
    """Return the part of `selection` that bounds each language's rate within `margin`, a fraction.

    `complete_clips` transcribes clips with the system of `plan`, and adds them to `outcomes`.
    """
    clips_by_language: dict[str, list[Clip]] = defaultdict(list)
    for clip in selection.clips:
        clips_by_language[clip.language].append(clip)
    # Another output language may come from a translation model, which can loop.
    can_loop = plan.can_loop or bool(plan.metadata.get("output_language"))
    estimates: dict[str, LanguageEstimate] = {}
    sampled_keys: set[ClipKey] = set()
    for language, clips in clips_by_language.items():
        # The order must not depend on the dataset's row order, so that comparisons stay paired.
        sorted_clips = sorted(clips, key=lambda clip: clip.key)
        reference_lengths = _count_errors(sorted_clips, [""] * len(clips), protocol)[:, LENGTH]
        speakers = [f"{clip.corpus}/{clip.speaker or clip.recording}" for clip in sorted_clips]
        loop_errors = get_loop_error_count(protocol.get_unit([language]), language) if can_loop else 0
        rule = StoppingRule(reference_lengths, speakers, margin, selection.seed, loop_errors)
        order = [sorted_clips[index] for index in rule.order.tolist()]
        # If all of a language's clips are stored already, its rate is exact at no cost.
        sample_size = len(clips) if all(clip.key in outcomes for clip in clips) else rule.first_clip_count
        while True:
            sample = order[:sample_size]
            sampled_keys.update(clip.key for clip in sample)
            # Parquet files and streams are read fastest in dataset order.
            complete_clips([clip for clip in clips if clip.key in sampled_keys])
            predictions = [outcomes[clip.key].prediction or "" for clip in sample]
            analysis = rule.analyze(_count_errors(sample, predictions, protocol))
            if analysis.stop:
                break
            sample_size = analysis.next_clip_count
        estimates[language] = LanguageEstimate(
            rate=analysis.rate,
            low=analysis.low,
            high=analysis.high,
            clips=sample_size,
            available_clips=len(clips),
        )
    if len(sampled_keys) == len(selection.clips):
        return selection
    sample = [clip for clip in selection.clips if clip.key in sampled_keys]
    return replace(selection, clips=sample, estimate={"margin": margin, "languages": estimates})


def _count_errors(clips: Sequence[Clip], predictions: Sequence[str], protocol: Protocol) -> CountRows:
    unit = protocol.get_unit([clips[0].language])
    references = [[clip.text, *clip.alternatives] if clip.alternatives else clip.text for clip in clips]
    columns = {"language": [clip.language for clip in clips]}
    return score_clips(references, predictions, columns, protocol, units=[unit]).get_counts(unit)
