"""Aligning the references, audio and clip ids of runs before they are compared.

Clips are paired by key, and the run that `eval` updated last defines what a key means. An older run is scored
again on that run's references, and its clips are stale where it transcribed other audio.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from asr_atlas.corpora.clip import ClipKey
from asr_atlas.runs.anonymize import build_corpus_pseudonyms, pseudonymize_counts
from asr_atlas.runs.record import RECORD
from asr_atlas.runs.store import TRANSCRIPTS, get_line_key, read_transcript_lines
from asr_atlas.runs.stored_run import DataChanges, Reference, Run
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.protocol import Protocol


def get_update_time(run: Run) -> tuple[datetime, int]:
    """Return a sort key for the time at which `eval` last checked `run` against its dataset."""
    record = run.record
    time = record.get("updated") or max(start["started"] for start in (record, *record["resumed_on"]))
    return datetime.fromisoformat(time), (run.directory / RECORD).stat().st_mtime_ns


def reconcile_runs(runs: Sequence[Run]) -> None:
    """Call `Run.apply_changes` on each of `runs` whose references or audio differ from a newer one's."""
    runs_by_data = defaultdict(list)
    for run in sorted(runs, key=get_update_time, reverse=True):
        fingerprint = _get_fingerprint(run)
        is_intact = fingerprint and run.record["ended"] and not run.pending_count
        data_key = (fingerprint, run.has_text, run.has_pseudonyms) if is_intact else run.directory
        runs_by_data[data_key].append(run)
    if len(runs_by_data) < 2:
        return
    groups = list(runs_by_data.values())
    representatives = [group[0] for group in groups]
    current: dict[ClipKey, tuple[str, Reference]] = {}
    for index, run in enumerate(representatives):
        changes = _find_changes(run, current)
        is_outdated = any(_is_other_version(run, newer) for newer in representatives[:index])
        if is_outdated or any(_is_unverifiable_part(run, other) for other in representatives):
            changes = DataChanges(is_all_stale=True)
        for member in groups[index]:
            member.apply_changes(changes)


def pair_counts(runs: Sequence[Run], protocol: Protocol) -> list[ScoredClips]:
    """Return the counts of `runs`. Pseudonyms are mapped back to the ids of a run on the same data."""
    counts = {run: run.load_counts(protocol) for run in runs}
    runs_with_ids = {_get_fingerprint(run): run for run in runs if not run.has_pseudonyms}
    for fingerprint, original in runs_with_ids.items():
        if matches := [run for run in runs if run.has_pseudonyms and _get_fingerprint(run) == fingerprint]:
            corpus_names = build_corpus_pseudonyms(original.record["dataset"])
            pseudonymous, _ = pseudonymize_counts(counts[original], original.protocol, corpus_names)
            rows = {key: row for row, key in enumerate(iter_keys(pseudonymous))}
            for run in matches:
                labels = counts[original].select([rows[key] for key in iter_keys(counts[run])]).columns
                counts[run] = replace(counts[run], columns={**counts[run].columns, **labels})
    return list(counts.values())


def iter_keys(counts: ScoredClips) -> Iterator[ClipKey]:
    """Yield the key of each clip of `counts`. Transcript files may name no corpus."""
    columns = counts.columns
    return zip(columns.get("corpus") or [""] * len(counts), columns["language"], columns["id"], strict=True)


def _get_fingerprint(run: Run) -> str | None:
    return run.record["dataset"]["fingerprint"]


def _find_changes(run: Run, current: dict[ClipKey, tuple[str, Reference]]) -> DataChanges:
    """Return how `current`, the newest audio digest and reference of each clip, differs from `run`.

    Clips and digests that only `run` has are added to `current`.
    """
    references, stale_keys = {}, set()
    for line in read_transcript_lines(run.directory / TRANSCRIPTS):
        if line.get("stale"):
            continue
        key, digest = get_line_key(line), line.get("audio_digest", "")
        reference = Reference(line["reference"], tuple(line.get("alternatives", ())), line.get("text_origin"))
        newest_digest, newest = current.setdefault(key, (digest, reference))
        if digest and not newest_digest:
            current[key] = digest, newest
        if digest and newest_digest and digest != newest_digest:
            stale_keys.add(key)
        elif (reference.text, reference.alternatives) != (newest.text, newest.alternatives):
            references[key] = newest
    return DataChanges(references, frozenset(stale_keys))


def _is_other_version(run: Run, newer: Run) -> bool:
    """Return whether runs whose lines cannot be compared have equal subset sizes but other fingerprints."""
    if run.has_text and newer.has_text and run.has_pseudonyms == newer.has_pseudonyms:
        return False
    old, new = run.record["dataset"], newer.record["dataset"]
    is_sample = any(dataset["clips"] < dataset["available_clips"] for dataset in (old, new))
    if is_sample and old["seed"] != new["seed"]:
        return False
    fingerprints = {old["fingerprint"], new["fingerprint"]} - {None}
    return len(fingerprints) == 2 and _count_subsets(run) == _count_subsets(newer)


def _is_unverifiable_part(run: Run, other: Run) -> bool:
    """Return whether `run` has only some subsets of `other`, so that fingerprints cannot be compared."""
    subsets, other_subsets = _count_subsets(run), _count_subsets(other)
    is_part = bool(subsets & other_subsets) and not subsets >= other_subsets
    return is_part and run.has_pseudonyms and other.has_pseudonyms


def _count_subsets(run: Run) -> Counter[tuple[str, str, int]]:
    subsets = run.record["dataset"]["corpora"]
    return Counter((subset["language"], subset["split"], subset["clips"]) for subset in subsets)
