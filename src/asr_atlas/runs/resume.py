"""Deciding whether a stored run may be continued, and discarding what no longer applies."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from asr_atlas.audio.vad import MAX_UNCHUNKED_SECONDS
from asr_atlas.corpora.clip import Clip
from asr_atlas.runs import store
from asr_atlas.runs.batching import transcribe_clips
from asr_atlas.runs.lazy_system import NOT_TRANSLATED, LazySystem
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import RECORD, RunRecord, build_record, read_record, redact_record
from asr_atlas.runs.store import Outcome, TranscriptLine
from asr_atlas.systems.base import SystemPlan
from asr_atlas.systems.dependencies.log import DependencyLog
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.files import write_json
from asr_atlas.utils.redaction import redact_model_name

logger = logging.getLogger(__name__)

OVERWRITE = Option("overwrite", True)
_TRANSLATE_AGAIN = Option("translate_again", True)
_EFFECTS = {
    OVERWRITE: " to discard the stored results.",
    _TRANSLATE_AGAIN: " to replace the translations and keep the recognizer's text.",
}
_UNCOMPARED_SETTINGS = {
    "timestamps",  # No option changes it, and earlier releases did not record it.
    "route",  # All routes give the same text, and the stored one may be a fallback.
    "chunk_seconds",  # Only the transcripts that it affects are discarded.
}
_VALIDATION_CLIP_COUNT = 5


def find_resumable_record(directory: Path, plan: SystemPlan, options: RunOptions) -> RunRecord | None:
    """Return the record in `directory` if `plan` continues it, or None if the run starts anew.

    Raises InputError if the stored results have another revision or other settings. Changes nothing.
    """
    if not (directory / RECORD).exists():
        if (directory / store.TRANSCRIPTS).exists():
            raise _build_conflict_error(directory, f"its {RECORD} is missing")
        return None
    record = redact_record(read_record(directory))
    changes = _describe_changes(directory, record, plan, options)
    common_settings = record["settings"].keys() & plan.settings.keys()
    is_translator_only = changes.keys() == {"translate"} and "translate" in common_settings
    if not changes or (is_translator_only and options.translate_again):
        return record
    # A changed model in memory replaces its own results, and a run with no text has none to lose.
    if "in_memory" in common_settings or not (record["transcribed"] or store.has_stored_text(directory)):
        return None
    remedy = _TRANSLATE_AGAIN if is_translator_only else OVERWRITE
    raise _build_conflict_error(directory, "; ".join(changes.values()), remedy)


def _describe_changes(
    directory: Path, record: RunRecord, plan: SystemPlan, options: RunOptions
) -> dict[str, str]:
    """Return a description of each difference between the system of `record` and `plan`, by setting."""
    stored = {"model": record["model"], "revision": record["revision"], **record["settings"]}
    current = {"model": redact_model_name(plan.model), "revision": plan.revision}
    current |= _build_settings(plan, options)
    names = (stored.keys() | current.keys()) - _UNCOMPARED_SETTINGS
    # Releases without a dependency log computed the revision differently. `_restore_log` checks those runs.
    if _is_service_unidentified(record, plan) or _is_log_missing(directory, plan.dependencies):
        names.remove("revision")
    changes = {
        name: f"{name} was {stored.get(name)!r} and is {current.get(name)!r}"
        for name in sorted(names)
        if stored.get(name) != current.get(name)
    }
    if plan.dependencies and (files := plan.dependencies.find_changes(directory)):
        changes["revision"] = f"{format_values(files)}, which the system reads, changed since then"
    if plan.translator_dependencies and (files := plan.translator_dependencies.find_changes(directory)):
        changes["translate"] = f"{format_values(files)}, which the translator reads, changed since then"
    return changes


def open_record(system: LazySystem, directory: Path, clips: Sequence[Clip]) -> RunRecord:
    """Return the stored record if `system` can continue it, or else a new one from `build_record`.

    Stored results that no longer apply are deleted, but only after the system has loaded. The system's
    dependencies are logged in `directory` from now on, and a few of `clips` may be transcribed to check for
    changes. Raises InputError if the run cannot be continued.
    """
    plan, options = system.plan, system.options
    settings = _build_settings(plan, options)
    record = None if options.overwrite else find_resumable_record(directory, plan, options)
    if record is None:
        if options.overwrite or store.has_stored_text(directory):
            _discard_run(system, directory)
        record = build_record(plan, system.name, settings)
    else:
        run = _ResumedRun(system, directory, clips, record)
        run.update_chunk_length()
        if options.translate_again and plan.load_translator:
            run.rewrite_transcripts(_remove_translation)
            record["settings"] = settings
        if store.has_stored_text(directory):
            run.restore_missing_logs()
            run.validate_environment()
            return record
    # No text is reused, so the run takes the current revision and dependencies.
    record["revision"] = plan.revision
    for log in filter(None, (plan.dependencies, plan.translator_dependencies)):
        log.attach(directory, is_reused=False)
    return record


def _discard_run(system: LazySystem, directory: Path) -> None:
    system.load()
    if not system.options.overwrite and "in_memory" in system.plan.settings:
        logger.warning(
            "%s: the model or function in memory may have changed since the stored run, so its results "
            "are replaced. Give it another name to keep both.",
            system.name,
        )
    # The record is deleted last: transcripts must never outlive the settings that produced them.
    file_names = (store.CACHED_CHUNKS, store.UNUSED_TRANSCRIPTS, store.TRANSCRIPTS, RECORD)
    for path in [*directory.glob("counts-*.parquet"), *map(directory.joinpath, file_names)]:
        path.unlink(missing_ok=True)


class _ResumedRun:
    """Checks and updates the run in `directory`, loading `system` only if necessary."""

    def __init__(self, system: LazySystem, directory: Path, clips: Sequence[Clip], record: RunRecord) -> None:
        self._record = record
        self._system, self._plan, self._directory, self._clips = system, system.plan, directory, clips
        self._log = store.open_transcript_log(directory / store.TRANSCRIPTS)
        self._unused_log = store.open_transcript_log(directory / store.UNUSED_TRANSCRIPTS)

    def rewrite_transcripts(self, convert: Callable[[TranscriptLine], TranscriptLine | None]) -> None:
        """Replace each stored line by `convert(line)`, or delete it if that is None."""
        # Loading comes first, so that the transcripts are kept if it fails.
        self._system.load()
        write_json(self._directory / RECORD, {**self._record, "ended": False})
        for log in (self._unused_log, self._log):
            if log.path.exists():
                log.rewrite(filter(None, map(convert, log.read())))

    def update_chunk_length(self) -> None:
        """Record the plan's `chunk_seconds`, and delete the transcripts that another length produced."""
        record, chunk_seconds = self._record, self._plan.settings.get("chunk_seconds")
        if record["settings"].get("chunk_seconds") == chunk_seconds:
            return
        if count := sum(_is_chunked(line) for log in (self._log, self._unused_log) for line in log.read()):
            self.rewrite_transcripts(lambda line: None if _is_chunked(line) else line)
            message = "%s: %s stored transcripts of clips over %s s used another chunk length. Discarded."
            logger.warning(message, record["name"], f"{count:,}", MAX_UNCHUNKED_SECONDS)
        record["settings"] = {**record["settings"], "chunk_seconds": chunk_seconds}

    def restore_missing_logs(self) -> None:
        """Rebuild the dependency logs that an earlier release did not write. See `_restore_log`."""
        plan, record, directory = self._plan, self._record, self._directory
        if plan.dependencies and _is_log_missing(directory, plan.dependencies):
            has_other_revision = record["revision"] != plan.revision
            self._restore_log(plan.dependencies, self._call_system, OVERWRITE, has_other_revision)
            record["revision"] = plan.revision
            write_json(directory / RECORD, record)
        log = plan.translator_dependencies
        if log and _is_log_missing(directory, log) and not self._system.options.translate_again:
            self._restore_log(log, self._call_translator, _TRANSLATE_AGAIN, check_entry_files=False)

    def validate_environment(self) -> None:
        """Attach the dependency logs. Raises InputError if an environment variable changed a transcript."""
        plan, record, directory = self._plan, self._record, self._directory
        variables = []
        if plan.dependencies:
            plan.dependencies.attach(directory)
            variables += [f"${name}" for name in plan.dependencies.find_changed_variables()]
            if variables and (clip := self._find_changed_clip()):
                reason = f"{format_values(variables)} changed, and so did the transcript of clip {clip.id!r}"
                raise _build_conflict_error(directory, reason)
        if plan.translator_dependencies:
            plan.translator_dependencies.attach(directory, is_reused=not self._system.options.translate_again)
            variables += [f"${name}" for name in plan.translator_dependencies.find_changed_variables()]
        for variable in variables:
            message = "%s reads %s, which has changed since the stored run. Use %s if it affects the text."
            logger.warning(message, record["name"], variable, OVERWRITE)
        if _is_service_unidentified(record, plan):
            message = "%s: a change of the service's model cannot be detected. Use %s if it has changed."
            logger.warning(message, record["name"], OVERWRITE)
        if plan.revision is not None:
            record["revision"] = plan.revision

    def _find_changed_clip(self) -> Clip | None:
        """Transcribe a few clips again, and return one whose stored transcript is not reproduced."""
        stored_texts = {
            (store.get_line_key(line), line.get("audio_digest")): text
            for line in self._log.read()
            if (text := line.get("untranslated") or line["prediction"]) is not None
        }
        stored_keys = {key for key, _ in stored_texts}
        sample = [clip for clip in self._clips if clip.key in stored_keys][:_VALIDATION_CLIP_COUNT]
        outcomes = transcribe_clips(self._system.load(), sample, self._system.options)
        for clip, outcome in zip(sample, outcomes, strict=True):
            stored_text = stored_texts.get((clip.key, outcome.audio_digest))
            if outcome.error is None and stored_text not in (None, outcome.prediction):
                return clip
        return None

    def _restore_log(
        self, log: DependencyLog, call: Callable[[], str | None], remedy: Option, check_entry_files: bool
    ) -> None:
        """Fill `log` with the files that `call` reads. `call` returns an error message or None.

        Raises InputError, which suggests `remedy`, if `call` fails or a file is newer than the stored run.
        """
        logger.info("%s: the stored run has no dependency log. Rebuilding it.", self._record["name"])
        error = call()
        # The start is rounded down to whole seconds, and a short run may have ended within that second.
        start_time = datetime.fromisoformat(self._record["started"]).timestamp() + 1
        start_time = min(start_time, (self._directory / RECORD).stat().st_mtime)
        if modified := log.find_modified_since(start_time, include_entry_files=check_entry_files):
            reason = f"{format_values(modified)} changed after that run started"
            raise _build_conflict_error(self._directory, reason, remedy)
        if error:
            reason = f"it cannot be checked for changes, since its system fails: {error.rstrip('.')}"
            raise _build_conflict_error(self._directory, reason, remedy)
        log.attach(self._directory)
        log.save()

    def _call_system(self) -> str | None:
        """Transcribe one clip in each language, and return an error if all of them fail."""
        failed_keys = {store.get_line_key(line) for line in self._log.read() if line.get("error")}
        sample = list({clip.language: clip for clip in self._clips if clip.key not in failed_keys}.values())
        outcomes = transcribe_clips(self._system.load(), sample or self._clips[:1], self._system.options)
        return outcomes[0].error if all(outcome.error for outcome in outcomes) else None

    def _call_translator(self) -> str | None:
        """Translate one text, and return any error."""
        clip = self._clips[0]
        return self._system.translate(clip, Outcome(untranslated=clip.text or "1")).error


def _build_conflict_error(directory: Path, reason: str, remedy: Option = OVERWRITE) -> InputError:
    message = f"The run in {directory} cannot be continued: {reason}. Use another "
    return InputError(message, Option("out"), " to keep it, or ", remedy, _EFFECTS[remedy])


def _build_settings(plan: SystemPlan, options: RunOptions) -> dict[str, Any]:
    return {**plan.settings, "vad": options.vad, "condition": options.condition, "latency": options.latency}


def _is_service_unidentified(record: RunRecord, plan: SystemPlan) -> bool:
    """Return whether the system is a service whose stored or current model revision is unknown."""
    return plan.timing == "api" and None in (record["revision"], plan.revision)


def _is_log_missing(directory: Path, log: DependencyLog | None) -> bool:
    """Return whether `log` is needed to identify the system, but has no file in `directory`."""
    return log is not None and not log.is_revision_declared and not (directory / log.file_name).exists()


def _is_chunked(line: TranscriptLine) -> bool:
    return bool((line.get("duration") or 0) > MAX_UNCHUNKED_SECONDS)


def _remove_translation(line: TranscriptLine) -> TranscriptLine:
    if seconds := line.get("seconds"):
        seconds -= line.pop("translation_seconds", 0.0)
    return line | {"prediction": None, "error": NOT_TRANSLATED, "seconds": seconds}
