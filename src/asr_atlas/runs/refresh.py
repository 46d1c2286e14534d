"""Updating the runs of earlier commands to the dataset and protocol of a later `eval` in their directory."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.runs import store
from asr_atlas.runs.counts import is_built_in, store_protocol
from asr_atlas.runs.directory import lock_directory
from asr_atlas.runs.record import RECORD, Selection, compute_totals, get_subset_key
from asr_atlas.runs.store import Outcome, TranscriptLine
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import write_json

logger = logging.getLogger(__name__)


def refresh_run(directory: Path, current: Run, selection: Selection, protocol: Protocol) -> Run:
    """Return the run in `directory`, updated to the references, labels and protocol of `current`.

    `current` has just run on `selection` under `protocol`. Clips whose audio has changed keep their line and
    are marked stale. Clips that left the dataset move to the unused transcripts, and new ones are pending. A
    run that cannot be updated, such as one that another process is writing, is opened unchanged.
    """
    run = Run(directory)
    if not run.has_text or (is_built_in(protocol) and _has_same_data(run, current)):
        return run
    try:
        with lock_directory(directory):
            _update_run(Run(directory), selection, protocol)
    except InputError as error:
        logger.info("%s is compared as it is stored: %s", run.name, error)
    run = Run(directory)
    run.store_counts(protocol)
    return run


def _has_same_data(run: Run, current: Run) -> bool:
    return (
        run.record["dataset"]["fingerprint"] == current.record["dataset"]["fingerprint"]
        and run.record["protocol"] == current.record["protocol"]
        and run.protocol.equivalences is None
        and run.load_counts().columns == current.load_counts().columns
    )


def _update_run(run: Run, selection: Selection, protocol: Protocol) -> None:
    record, previous = run.record, run.record["dataset"]
    is_sample = previous["clips"] < previous["available_clips"]
    if is_sample and run.pending_count:
        raise InputError("only its original command can identify the clips that are missing from its sample.")
    subsets = {get_subset_key(subset): subset for subset in previous["corpora"]}
    available = [clip for clip in selection.available if (clip.corpus, clip.language, clip.split) in subsets]
    outcomes, stale_keys = _update_lines(run.directory, {clip.key: clip for clip in available})

    clips = [clip for clip in available if not is_sample or clip.key in outcomes]
    updated = replace(selection, clips=clips, available=available, seed=previous["seed"], estimate=None)
    dataset = record["dataset"] = updated.to_record()
    for subset in dataset["corpora"]:
        if overlap := subsets[get_subset_key(subset)].get("seen"):
            subset["seen"] = overlap
    if len(outcomes) == len(clips) and not stale_keys:
        dataset["fingerprint"] = updated.compute_fingerprint(outcomes)
    if dataset["fingerprint"] == previous["fingerprint"]:
        dataset["estimate"] = previous.get("estimate")
    else:
        logger.info("%s: the dataset has changed since it ran, so it is scored again.", record["name"])
    record["protocol"] = store_protocol(protocol, run.directory)
    record.update(compute_totals(outcomes.values(), record["settings"]["latency"]))  # type: ignore[typeddict-item]
    write_json(run.directory / RECORD, record)


def _update_lines(
    directory: Path, clips: Mapping[ClipKey, Clip]
) -> tuple[dict[ClipKey, Outcome], set[ClipKey]]:
    """Rewrite the transcripts with the fields of `clips`. Return their outcomes, and the stale keys."""
    log = store.open_transcript_log(directory / store.TRANSCRIPTS)
    outcomes, stale_keys = {}, set()

    def iter_updated_lines() -> Iterator[TranscriptLine]:
        removed = []
        for line in log.read():
            key = store.get_line_key(line)
            if key not in clips:
                removed.append(line)
                continue
            outcome = outcomes[key] = store.parse_outcome(line)
            valid: Outcome | None = outcome
            if outcome.prediction is not None:
                valid = store.find_valid_outcome(clips[key], [outcome])
            if valid:
                yield store.build_line(clips[key], valid)
            else:
                stale_keys.add(key)
                yield line | {"stale": True}
        # `rewrite` replaces the log only after these steps have succeeded.
        if not outcomes:
            raise InputError("none of its clips is in the dataset now.")
        if removed:
            store.open_transcript_log(directory / store.UNUSED_TRANSCRIPTS).append(removed)

    log.rewrite(iter_updated_lines())
    return outcomes, stale_keys
