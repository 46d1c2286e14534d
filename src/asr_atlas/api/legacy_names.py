"""Resuming into an output directory whose runs name their clips as earlier versions did.

Those versions used absolute paths as generated ids and recording names, and did not read the corpus from a
`dataset` column. Stored transcripts are keyed by these names, and `--limit` samples by them.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from asr_atlas.api.jobs import Job
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.clip_ids import build_recording_name, is_absolute_path
from asr_atlas.corpora.sampling import sample_clips
from asr_atlas.runs.directory import format_run_name, get_system_directory
from asr_atlas.runs.store import TRANSCRIPTS, TranscriptLine, read_transcript_lines
from asr_atlas.runs.stored_run import find_run_directories
from asr_atlas.tables.columns import get_column_key


def restore_legacy_names(job: Job, output_directory: Path) -> Job:
    """Return `job` with the clip names of the runs in `output_directory` that it does not overwrite."""
    selection = job.selection
    replaced = {
        get_system_directory(output_directory, format_run_name(plan, options))
        for plan, options in job.systems
        if options.overwrite
    }
    first_lines = [
        line
        for directory in find_run_directories(output_directory)
        if directory not in replaced
        for line in islice(read_transcript_lines(directory / TRANSCRIPTS), 1)
    ]
    clips = selection.available
    if any(map(_has_path_as_id, first_lines)):
        clips = list(map(_restore_id, clips))
    if any(is_absolute_path(line.get("recording", "")) for line in first_lines):
        clips = list(map(_restore_recording, clips))
    clips = _restore_corpus(clips, first_lines)
    if clips is selection.available:
        return job
    is_sample = len(selection.clips) < len(clips)
    selected = sample_clips(clips, len(selection.clips), selection.seed) if is_sample else clips
    return replace(job, selection=replace(selection, clips=selected, available=clips))


def _has_path_as_id(line: TranscriptLine) -> bool:
    return is_absolute_path(line["id"]) and line["id"].startswith(line.get("audio", ""))


def _restore_id(clip: Clip) -> Clip:
    legacy_id = str(clip.audio) if clip.start is None else f"{clip.audio!s}@{clip.start:.3f}"
    is_generated = "/" in clip.id and legacy_id.endswith(f"/{clip.id}")
    return replace(clip, id=legacy_id) if is_generated else clip


def _restore_recording(clip: Clip) -> Clip:
    path = str(clip.audio)
    return replace(clip, recording=path) if clip.recording == build_recording_name(path) else clip


def _get_dataset_cell(extra: Collection[tuple[str, str]]) -> str | None:
    return next((cell.strip() for name, cell in extra if get_column_key(name) == "dataset"), None)


def _restore_corpus(clips: Sequence[Clip], first_lines: Sequence[TranscriptLine]) -> Sequence[Clip]:
    """Return `clips` with the stored corpus name in place of the one that their `dataset` column gives."""
    stored = {
        line["corpus"]
        for line in first_lines
        if _get_dataset_cell(line.get("extra", {}).items()) not in (None, "", line["corpus"])
    }
    if len(stored) != 1 or not stored.isdisjoint(clip.corpus for clip in clips):
        return clips
    (corpus,) = stored
    return [
        replace(clip, corpus=corpus) if clip.corpus == _get_dataset_cell(clip.extra.items()) else clip
        for clip in clips
    ]
