"""A system and its translator, loaded on first use and freed when their work is done."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from threading import Lock

from asr_atlas.corpora.clip import Clip
from asr_atlas.runs.batching import SystemFailedError, Transcriber, free_memory
from asr_atlas.runs.directory import format_run_name
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.prefetch import format_exception_line
from asr_atlas.runs.store import Batch, BatchCallback, Outcome, ResumeState
from asr_atlas.systems.base import System, SystemPlan, Translate
from asr_atlas.utils.errors import AtlasError

# The stored error of a clip whose transcript awaits translation.
NOT_TRANSLATED = "not translated yet"


class LazySystem:
    """The system of `plan` in this process. Set any `resume_state` before calling `process_clips`."""

    def __init__(self, plan: SystemPlan, options: RunOptions) -> None:
        self.plan, self.options = plan, options
        self.name = format_run_name(plan, options)
        self.resume_state: ResumeState | None = None
        self._system: System | None = None
        self._transcriber: Transcriber | None = None
        self._translate: Translate | None = None
        # A service's clips finish in many threads, and a translation model takes one text at a time.
        self._translation_lock = Lock()

    def load(self) -> System:
        """Return the system, after loading it and its translator on the first call."""
        if self._system is None:
            if self.plan.load_translator:
                self._translate = self.plan.load_translator()
            self._system = self.plan.load()
        return self._system

    def process_clips(self, clips: Sequence[Clip], on_batch: BatchCallback) -> None:
        """Transcribe and translate `clips`, and pass each batch's outcomes to `on_batch`."""
        if self._transcriber is None:
            # A GPU's first call compiles and loads kernels. A service would bill the extra call.
            warm_up = self.plan.timing == "local" and (self.options.latency or self.plan.device != "cpu")
            self._transcriber = Transcriber(self.load(), self.options, self.resume_state, warm_up=warm_up)
        if self._translate:
            on_batch = partial(self._translate_batch, on_batch=on_batch)
        try:
            self._transcriber.transcribe_clips(clips, on_batch)
        except SystemFailedError as error:
            raise SystemFailedError(f"{self.name}: ", error) from None

    def translate(self, clip: Clip, outcome: Outcome) -> Outcome:
        """Return `outcome` with the translation of its `untranslated` text, or with an error."""
        self.load()
        if self._translate is None or outcome.untranslated is None:
            return outcome
        with self._translation_lock:
            start_time = time.perf_counter()
            try:
                # A translator hallucinates on empty input.
                text = outcome.untranslated and self._translate(outcome.untranslated, clip.language)
            except AtlasError:
                raise
            except Exception as error:  # A translator may raise anything.
                return replace(outcome, error=f"translation failed: {format_exception_line(error)}")
            elapsed = round(time.perf_counter() - start_time, 6)
        seconds = outcome.seconds and outcome.seconds + elapsed
        return replace(outcome, prediction=text, error=None, seconds=seconds, translation_seconds=elapsed)

    def close(self) -> None:
        """Free the system, and log the files that it wrote."""
        if self._system is None:
            return
        self._system.close()
        for log in filter(None, (self.plan.dependencies, self.plan.translator_dependencies)):
            log.add_changed_outputs()
        self._system = self._transcriber = self._translate = None
        free_memory()

    def _translate_batch(self, batch: Batch, on_batch: BatchCallback) -> None:
        """Pass each clip to `on_batch` with its translation, or without one if the run stops first."""
        results = [(clip, _mark_untranslated(outcome)) for clip, outcome in batch]
        try:
            for index, (clip, outcome) in enumerate(results):
                results[index] = clip, self.translate(clip, outcome)
        finally:
            on_batch(results)


def _mark_untranslated(outcome: Outcome) -> Outcome:
    if outcome.prediction is None:
        return outcome
    return replace(outcome, prediction=None, error=NOT_TRANSLATED, untranslated=outcome.prediction)
