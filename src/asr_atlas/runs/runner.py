"""Running one system over a selection of clips, continuing from whatever is already stored."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice, starmap
from pathlib import Path

from tqdm import tqdm

from asr_atlas.corpora.clip import Clip
from asr_atlas.runs.batching import SystemFailedError
from asr_atlas.runs.counts import store_protocol
from asr_atlas.runs.directory import lock_directory
from asr_atlas.runs.distributed import ProcessGroup, TranscribeFunction
from asr_atlas.runs.lazy_system import LazySystem
from asr_atlas.runs.margin import sample_to_margin
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import RECORD, Selection, compute_totals, describe_environment
from asr_atlas.runs.resume import OVERWRITE, open_record
from asr_atlas.runs.store import CACHED_CHUNKS, TRANSCRIPTS, Batch, BatchCallback, TranscriptStore
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.base import SystemPlan
from asr_atlas.systems.contamination import record_overlap
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import write_json

logger = logging.getLogger(__name__)

_MAX_LOGGED_CLIPS = 5


def run_system(
    plan: SystemPlan,
    selection: Selection,
    directory: Path,
    protocol: Protocol,
    options: RunOptions,
    process_group: ProcessGroup | None = None,
) -> Run:
    """Transcribe the missing clips, and return the run. If all are stored, no model is loaded.

    Args:
        plan: The system.
        selection: The clips.
        directory: The run's directory, which is created and locked.
        protocol: Stored with the run, and used for its counts and for `options.margin`.
        options: The options that apply to any system.
        process_group: If given, this is rank 0, and the other ranks transcribe part of the clips.

    Raises:
        InputError: `directory` is locked, or has results that `plan` cannot continue.
        SystemFailedError: No clip could be transcribed.
    """
    with lock_directory(directory):
        with closing(LazySystem(plan, options)) as system, ExitStack() as resources:
            runner = _Runner(system, selection, directory, protocol, process_group, resources)
            if options.margin is None:
                runner.complete_clips(selection.clips)
            else:
                outcomes = runner.store.outcomes
                selection = sample_to_margin(
                    options.margin / 100, plan, selection, protocol, runner.complete_clips, outcomes
                )
                runner.store.restrict_to(selection.clips)
        runner.finish(selection)
        run = Run(directory)
        run.store_counts(protocol)
    return run


def serve_systems(
    process_group: ProcessGroup, clips: Sequence[Clip], systems: Sequence[tuple[SystemPlan, RunOptions]]
) -> None:
    """On a rank other than 0: run `systems` on the `clips` that rank 0 assigns, loading one at a time."""
    systems_by_name = {system.name: system for system in starmap(LazySystem, systems)}
    with ExitStack() as loaded:

        @lru_cache(maxsize=1)
        def switch_system(run_name: str) -> TranscribeFunction:
            loaded.close()
            if run_name not in systems_by_name:
                raise InputError(f"it cannot run {run_name}. Give every machine the same models.")
            return loaded.enter_context(closing(systems_by_name[run_name])).process_clips

        process_group.serve(clips, switch_system)


class _Runner:
    """The record and the transcripts of a run in progress. Open files are registered in `resources`."""

    def __init__(
        self,
        system: LazySystem,
        selection: Selection,
        directory: Path,
        protocol: Protocol,
        process_group: ProcessGroup | None,
        resources: ExitStack,
    ) -> None:
        self._system, self._plan = system, system.plan
        self._directory, self._process_group, self._resources = directory, process_group, resources
        self._record = open_record(system, directory, selection.clips)
        self._name = self._record["name"]
        self.store = TranscriptStore(directory, selection.clips)
        self._on_batch: BatchCallback | None = None
        stored_route = self._record["settings"].get("route") if self.store.has_text else None
        self._stored_routes = stored_route.split("+") if stored_route else []

        self._record["facts"] = self._plan.metadata
        self._record_dataset(selection)
        self._record["protocol"] = store_protocol(protocol, directory)
        if reused_count := len(self.store.outcomes) + len(self.store.untranslated):
            # A warning, so that Python callers without a log handler see it too.
            message = "%s: reusing the stored transcripts of %s clips from %s. Use %s if the system changed."
            counts = f"{reused_count:,} of {len(selection.clips):,}"
            logger.warning(message, self._name, counts, directory, OVERWRITE)

    def complete_clips(self, clips: Sequence[Clip]) -> None:
        """Add an outcome to the store for each of `clips` that has none."""
        missing = [clip for clip in clips if clip.key not in self.store.outcomes]
        if not missing:
            return
        if self._on_batch is None:
            self._on_batch = self._start()
        on_batch = self._on_batch
        untranscribed = []
        for clip in missing:
            if outcome := self.store.untranslated.get(clip.key):
                on_batch([(clip, self._system.translate(clip, outcome))])
            else:
                untranscribed.append(clip)
        if untranscribed and self._process_group:
            self._process_group.distribute(self._name, untranscribed, self._system.process_clips, on_batch)
        elif untranscribed:
            self._system.process_clips(untranscribed, on_batch)
        self._record_route()

    def finish(self, selection: Selection) -> None:
        """Write the final files for `selection`, and log the failures. Raises if every clip failed."""
        record, outcomes = self._record, self.store.outcomes
        self.store.rewrite()
        self._record_dataset(selection)
        record["dataset"]["fingerprint"] = selection.compute_fingerprint(outcomes)
        record.update(compute_totals(outcomes.values(), record["settings"]["latency"]))  # type: ignore[typeddict-item]
        self._write_record(ended=True)
        if not record["failed"]:
            (self._directory / CACHED_CHUNKS).unlink(missing_ok=True)
        self._report_audio_warnings()
        self._report_failures()

    def _report_audio_warnings(self) -> None:
        outcomes = self.store.outcomes
        warnings = {key: outcome.audio_warning for key, outcome in outcomes.items() if outcome.audio_warning}
        for (_, _, clip_id), warning in islice(warnings.items(), _MAX_LOGGED_CLIPS):
            logger.warning("%s: clip %r: %s.", self._name, clip_id, warning)
        if len(warnings) > _MAX_LOGGED_CLIPS:
            message = "%s: %s clips have defective audio. See `audio_warning` in %s."
            logger.warning(message, self._name, f"{len(warnings):,} of {len(outcomes):,}", TRANSCRIPTS)

    def _report_failures(self) -> None:
        outcomes = self.store.outcomes
        errors = {key: outcome.error for key, outcome in outcomes.items() if outcome.error}
        if not errors:
            return
        if len(errors) == len(outcomes):
            error, count = Counter(errors.values()).most_common(1)[0]
            raise SystemFailedError(
                f"{self._name}: all {len(errors):,} clips failed, {count:,} of them with: {error}"
            )
        for (_, _, clip_id), error in islice(errors.items(), _MAX_LOGGED_CLIPS):
            logger.warning("%s: clip %r failed: %s", self._name, clip_id, error)
        counts = f"{len(errors):,} of {len(outcomes):,}"
        logger.warning("%s: %s clips failed. Evaluate again to retry them.", self._name, counts)

    def _start(self) -> BatchCallback:
        """Load the system, mark the run as in progress, and return the function that stores each batch."""
        record, system = self._record, self._system
        loaded = system.load()
        environment = describe_environment(self._plan.device)
        if not any(
            (earlier["versions"], earlier["hardware"]) == (environment["versions"], environment["hardware"])
            for earlier in (record, *record["resumed_on"])
        ):
            record["resumed_on"].append(environment)
        for language in dict.fromkeys(corpus["language"] for corpus in record["dataset"]["corpora"]):
            choice = loaded.resolve_language(language)
            record["languages"][language] = asdict(choice)
            if choice.supported is False:
                fallback = f"it is given {choice.code!r}" if choice.code else "no language is forced"
                logger.warning("%s does not support %s; %s.", self._plan.model, language, fallback)
        self._record_route()
        self._write_record(ended=False)
        self.store.rewrite()
        system.resume_state = self.store.build_resume_state(has_translator=bool(self._plan.load_translator))

        progress_bar = tqdm(
            desc=self._name,
            # With a margin, the number of clips is not known in advance.
            total=None if system.options.margin else record["dataset"]["clips"],
            initial=len(self.store.outcomes),
            unit="clip",
            smoothing=0,
            disable=not system.options.progress,
            mininterval=0.2 if sys.stderr.isatty() else 15,
        )
        self._resources.enter_context(progress_bar)
        append_batch = self._resources.enter_context(self.store.open_appender())

        def store_batch(batch: Batch) -> None:
            append_batch(batch)
            progress_bar.update(len(batch))

        return store_batch

    def _record_dataset(self, selection: Selection) -> None:
        dataset = self._record["dataset"] = selection.to_record()
        if index_path := self._plan.training_index_path:
            file_digests = {key: outcome.file_digest for key, outcome in self.store.outcomes.items()}
            record_overlap(index_path, dataset["corpora"], selection.clips, file_digests)

    def _record_route(self) -> None:
        """Record every route that produced text. A system may fall back to another at its first batch."""
        if route := self._system.load().route:
            routes = "+".join(sorted({*self._stored_routes, route}))
            self._record["settings"] = {**self._record["settings"], "route": routes}

    def _write_record(self, *, ended: bool) -> None:
        self._record["ended"], self._record["updated"] = ended, datetime.now(UTC).isoformat()
        write_json(self._directory / RECORD, self._record)
