"""The transcription loop of every system: split clips into chunks, batch them by length, join the texts."""

import gc
import logging
import math
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from statistics import mode
from threading import Event, Lock

from asr_atlas.audio.waveform import Waveform, get_duration
from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.prefetch import DecodedClip, build_preprocessor, format_exception_line, prefetch_clips
from asr_atlas.runs.store import AudioKey, Batch, BatchCallback, Outcome, ResumeState
from asr_atlas.systems.base import Capacity, System, SystemUnavailableError
from asr_atlas.systems.devices import is_out_of_memory
from asr_atlas.text.languages import is_unspaced
from asr_atlas.utils.errors import AtlasError, RunError
from asr_atlas.utils.redaction import redact

logger = logging.getLogger(__name__)

# After this many failures and no success, a sample of the same size decides whether the run stops.
_MAX_INITIAL_FAILURES = 8


class SystemFailedError(RunError):
    """The system failed on every clip that it was given. The message has the most frequent cause."""


@dataclass(eq=False)
class Chunk:
    """One input of a system: a clip, or part of a long one. It ends with either `text` or `error`."""

    waveform: Waveform
    language_code: str | None
    # The key in the `ChunkCache`. Empty for a whole clip.
    cache_key: str = ""
    text: str | None = None
    error: str | None = None
    seconds: float = 0.0


class Batcher:
    """Forms and runs batches within the limits of `capacity`, and halves them when memory runs out."""

    def __init__(self, system: System, capacity: Capacity) -> None:
        self._system = system
        self._max_size = capacity.max_batch_size
        self._max_padded_seconds = capacity.max_padded_seconds

    def iter_batches(self, chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
        """Yield batches of one language, longest first, so that the first has the peak memory use."""
        queue = deque(sorted(chunks, key=lambda chunk: (chunk.language_code or "", -len(chunk.waveform))))
        while queue:
            longest = queue[0]
            size = max(1, int(min(self._max_size, self._max_padded_seconds / get_duration(longest.waveform))))
            batch: list[Chunk] = []
            while queue and len(batch) < size and queue[0].language_code == longest.language_code:
                batch.append(queue.popleft())
            yield batch

    def run_batch(self, batch: Sequence[Chunk]) -> None:
        """Set the `text` or `error` of each chunk. A failing batch is bisected to isolate the cause."""
        error = self._call_system(batch)
        if error is None:
            return
        if is_out_of_memory(error):
            free_memory()
        half = len(batch) // 2
        if len(batch) == 1:
            batch[0].error = error
        elif is_out_of_memory(error):
            logger.info("Out of memory with %d clips. Halving the batch size.", len(batch))
            # Models with a fixed input window use memory per clip, and the others per second.
            if self._max_padded_seconds == math.inf:
                self._max_size = half
            else:
                self._max_padded_seconds = (half + 0.5) * get_duration(batch[0].waveform)
            for smaller_batch in self.iter_batches(batch):
                self.run_batch(smaller_batch)
        else:
            self.run_batch(batch[:half])
            self.run_batch(batch[half:])

    def _call_system(self, batch: Sequence[Chunk]) -> str | None:
        """Return any error as text, because the exception would keep the batch's tensors alive."""
        start_time = time.perf_counter()
        try:
            # The device has finished by the time it returns text, so the clock needs no synchronization.
            texts = self._system.transcribe([chunk.waveform for chunk in batch], batch[0].language_code)
        except AtlasError:
            raise
        except Exception as error:  # A model may raise anything.
            return redact(format_exception_line(error))
        seconds = time.perf_counter() - start_time - self._system.get_overhead_seconds()
        if len(texts) != len(batch):
            return "the system did not return one text for each clip"
        if wrong_types := [type(text).__name__ for text in texts if not isinstance(text, str)]:
            return f"the system returned {wrong_types[0]}, where a transcript must be a str"
        sample_count = sum(len(chunk.waveform) for chunk in batch)
        for chunk, text in zip(batch, texts, strict=True):
            chunk.text, chunk.seconds = text.strip(), seconds * len(chunk.waveform) / sample_count
        return None


@dataclass(eq=False)
class _Job:
    """The chunks of one `AudioKey`, and all the clips that have that key."""

    chunks: list[Chunk]
    clips: list[DecodedClip]
    pending_count: int
    is_retry: bool


class Transcriber:
    """Transcribes clips with a loaded system, and each distinct audio only once.

    Args:
        system: The loaded system.
        options: Supplies `vad`, `condition` and `latency`.
        state: The state of a stored run. If given, transcription also stops early when every clip fails.
        warm_up: Make one untimed call first.
    """

    def __init__(
        self, system: System, options: RunOptions, state: ResumeState | None = None, *, warm_up: bool = False
    ) -> None:
        self._system = system
        self._known_texts = state.known_texts if state else {}
        self._chunk_cache = state.chunk_cache if state else None
        self._retried_keys = state.retried_keys if state else frozenset()
        self._needs_warm_up = warm_up
        self._overlap_decoding = not options.latency
        self._capacity = system.capacity
        if options.latency:
            self._capacity = replace(system.capacity, max_batch_size=1, concurrent_calls=1)
        self._batcher = Batcher(system, self._capacity)
        self._preprocess = build_preprocessor(options, self._capacity)
        self._resolve_language = cache(system.resolve_language)
        self._lock = Lock()
        # The errors before the first success. None after it, or if they are not counted.
        self._initial_errors: list[str] | None = [] if state else None

    def transcribe_clips(self, clips: Sequence[Clip], on_batch: BatchCallback) -> None:
        """Call `on_batch` with the outcomes of `clips`, as soon as each batch ends.

        Raises SystemFailedError if the first clips fail, and so does a sample of the others.
        """
        remaining = self._process_windows(clips, on_batch, max_failures=_MAX_INITIAL_FAILURES)
        if not remaining:
            return
        # The first batches have the longest clips of one language, and the fault may be specific to those.
        sample = _select_diverse_sample(remaining)
        self._process_windows(list(sample.values()), on_batch)
        remaining = [clip for clip in remaining if clip.key not in sample]
        if remaining and (errors := self._initial_errors):
            raise SystemFailedError(
                f"stopped after {len(errors)} clips failed and none succeeded. The most frequent cause: "
                f"{mode(errors).rstrip('.')}. Correct it, and try again."
            )
        self._process_windows(remaining, on_batch)

    def _process_windows(
        self, clips: Sequence[Clip], on_batch: BatchCallback, max_failures: float = math.inf
    ) -> list[Clip]:
        """Transcribe `clips`, and return any that were skipped after `max_failures` initial failures."""
        batch_size = max(4, self._capacity.max_batch_size * self._capacity.concurrent_calls)
        windows = prefetch_clips(clips, self._preprocess, batch_size, overlap=self._overlap_decoding)
        processed_count = 0
        with closing(windows):
            for window in windows:
                jobs = self._create_jobs(window, on_batch)
                self._run_jobs(jobs, on_batch, max_failures)
                processed_count += len(window)
                if skipped := [decoded.clip for job in jobs if job.pending_count for decoded in job.clips]:
                    return [*skipped, *clips[processed_count:]]
        return []

    def _create_jobs(self, window: Sequence[DecodedClip], on_batch: BatchCallback) -> list[_Job]:
        """Return the jobs in `window`, after passing the clips that need no model to `on_batch`."""
        jobs: dict[AudioKey, _Job] = {}
        finished = []
        for decoded in window:
            clip, outcome = decoded.clip, decoded.outcome
            key = clip.language, outcome.audio_digest
            if outcome.error is not None:
                finished.append((clip, outcome))
            elif key in self._known_texts or not decoded.chunks:
                finished.append((clip, replace(outcome, prediction=self._known_texts.get(key, ""))))
            elif key in jobs:
                jobs[key].clips.append(decoded)
            else:
                jobs[key] = self._create_job(decoded)
        if finished:
            on_batch(finished)
        return list(jobs.values())

    def _create_job(self, decoded: DecodedClip) -> _Job:
        clip, digest = decoded.clip, decoded.outcome.audio_digest
        chunks = [Chunk(waveform, self._resolve_language(clip.language).code) for waveform in decoded.chunks]
        if len(chunks) > 1:
            for index, chunk in enumerate(chunks):
                chunk.cache_key = f"{clip.language} {digest} {index} {len(chunk.waveform)}"
        return _Job(chunks, [decoded], pending_count=len(chunks), is_retry=clip.key in self._retried_keys)

    def _run_jobs(self, jobs: Sequence[_Job], on_batch: BatchCallback, max_failures: float) -> None:
        if self._needs_warm_up and jobs:
            self._batcher.run_batch([copy(jobs[0].chunks[0])])
            self._needs_warm_up = False
        jobs_by_chunk = {chunk: job for job in jobs for chunk in job.chunks}
        batches = self._batcher.iter_batches(jobs_by_chunk)
        aborted = Event()

        def process_batch(batch: Sequence[Chunk]) -> None:
            if aborted.is_set() or len(self._initial_errors or ()) >= max_failures:
                return
            batch_jobs = [jobs_by_chunk[chunk] for chunk in batch]
            try:
                self._fill_chunks(batch, is_retry=all(job.is_retry for job in batch_jobs))
                on_batch([pair for job in batch_jobs for pair in self._complete_chunk(job)])
            except BaseException:
                aborted.set()
                raise

        if self._capacity.concurrent_calls == 1:
            for batch in batches:
                process_batch(batch)
            return
        # Leaving the pool waits for the calls in flight, so that billed transcripts are stored.
        with ThreadPoolExecutor(self._capacity.concurrent_calls) as pool:
            try:
                for future in as_completed([pool.submit(process_batch, batch) for batch in batches]):
                    future.result()
            except BaseException:
                aborted.set()
                self._system.interrupt()
                raise

    def _fill_chunks(self, batch: Sequence[Chunk], *, is_retry: bool) -> None:
        """Set the `text` or `error` of each chunk, from the cache or from the system."""
        cached = self._chunk_cache.entries if self._chunk_cache else {}
        for chunk in batch:
            if chunk.cache_key in cached:
                chunk.text, chunk.seconds = cached[chunk.cache_key]
        uncached = [chunk for chunk in batch if chunk.text is None]
        if not uncached:
            return
        try:
            self._batcher.run_batch(uncached)
        except SystemUnavailableError as error:
            if not is_retry:
                raise
            for chunk in uncached:
                chunk.error = str(error)
        for chunk in uncached:
            if chunk.text is not None:
                self._initial_errors = None
                if self._chunk_cache and chunk.cache_key:
                    self._chunk_cache.add(chunk.cache_key, chunk.text, chunk.seconds)

    def _complete_chunk(self, job: _Job) -> list[tuple[Clip, Outcome]]:
        """Count one chunk of `job` as finished. After the last, return the outcome of each of its clips."""
        with self._lock:
            job.pending_count -= 1
            if job.pending_count:
                return []
        if error := next((chunk.error for chunk in job.chunks if chunk.error), None):
            if (initial_errors := self._initial_errors) is not None and not job.is_retry:
                initial_errors.append(error)
            return [(decoded.clip, replace(decoded.outcome, error=error)) for decoded in job.clips]
        first, *duplicates = job.clips
        separator = "" if is_unspaced(first.clip.language) else " "
        text = separator.join(chunk.text for chunk in job.chunks if chunk.text)
        self._known_texts[first.clip.language, first.outcome.audio_digest] = text
        seconds = float(f"{sum(chunk.seconds for chunk in job.chunks):.6g}")
        return [
            (first.clip, replace(first.outcome, prediction=text, seconds=seconds)),
            *((decoded.clip, replace(decoded.outcome, prediction=text)) for decoded in duplicates),
        ]


def transcribe_clips(
    system: System, clips: Sequence[Clip], options: RunOptions | None = None
) -> list[Outcome]:
    """Return the outcome of each of `clips`, in order, without storing anything."""
    outcomes: dict[int, Outcome] = {}

    def collect_batch(batch: Batch) -> None:
        # Clips from several datasets may have equal keys.
        outcomes.update((id(clip), outcome) for clip, outcome in batch)

    Transcriber(system, options or RunOptions()).transcribe_clips(clips, collect_batch)
    return [outcomes[id(clip)] for clip in clips]


def free_memory() -> None:
    """Collect garbage, and release torch's cached GPU memory if CUDA is in use."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def _select_diverse_sample(clips: Sequence[Clip]) -> dict[ClipKey, Clip]:
    """Return evenly spaced `clips`, and the shortest (else the last) of each corpus and language."""
    spaced = clips[:: math.ceil(len(clips) / _MAX_INITIAL_FAILURES)]
    longest_first = sorted(clips, key=lambda clip: -(clip.duration or math.inf))
    shortest = {(clip.corpus, clip.language): clip for clip in longest_first}
    return {clip.key: clip for clip in (*spaced, *shortest.values())}
