"""One evaluation over several processes, as `torchrun` and `accelerate launch` start them.

Rank 0 alone reads and writes the output directory, so the machines need no shared disk and a run resumes with
any number of processes. It sends clip keys through the launcher's key-value store, and the other ranks send
back each batch's outcomes. No tensor passes between processes.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from itertools import batched, count
from threading import Event
from time import monotonic
from typing import Any, Self

from asr_atlas.corpora.clip import Clip
from asr_atlas.runs.store import Batch, BatchCallback, Outcome
from asr_atlas.utils.errors import AtlasError, InputError, Option, RunError

# Adjacent clips go to one rank, because Parquet is read a row group at a time.
_BLOCK_SIZE = 100
# The store accepts messages of up to 8 MB.
_MAX_KEYS_PER_MESSAGE = 2000
_POLL_SECONDS = 0.05
# Must exceed the duration of rank 0's downloads.
_WORKER_TIMEOUT = timedelta(days=1)
# How long rank 0, after finishing its own clips, waits without a message from any other rank.
_RESULT_TIMEOUT_SECONDS = 1800.0

type TranscribeFunction = Callable[[Sequence[Clip], BatchCallback], None]


class ProcessGroup:
    """This process's view of the `size` processes that communicate through the torch `store`."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self.rank, self._size = store, rank, size
        self._task_ids = count()

    @classmethod
    def from_environment(cls) -> Self | None:
        """Join the launcher's group and select the local rank's GPU. Return None without a launcher."""
        if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
            return None
        import torch
        from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
        store, rank, size = next(rendezvous("env://", timeout=_WORKER_TIMEOUT))
        # torchrun keeps one store across its restarts.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return cls(PrefixStore(f"asr-atlas/{attempt}", store), rank, size)

    def distribute(
        self, run_name: str, clips: Sequence[Clip], transcribe: TranscribeFunction, on_batch: BatchCallback
    ) -> None:
        """On rank 0: partition `clips`, process its own part, and pass every rank's batches to `on_batch`.

        Raises RunError if another rank reports an error or times out.
        """
        parts = self._partition(clips)
        # Each task has its own queue, so that late results of a failed task are never misattributed.
        result_queue = f"results/{next(self._task_ids)}"
        for rank in range(1, self._size):
            messages = list(batched((clip.key for clip in parts[rank]), _MAX_KEYS_PER_MESSAGE))
            self._send(f"tasks/{rank}", [run_name, result_queue, len(messages)])
            for keys in messages:
                self._send(f"tasks/{rank}", keys)
        idle, cancelled = Event(), Event()
        with ThreadPoolExecutor(1) as pool:
            collector = pool.submit(self._collect_results, result_queue, clips, on_batch, idle, cancelled)
            try:
                transcribe(parts[0], on_batch)
                idle.set()
                collector.result()
            finally:
                cancelled.set()

    def shut_down(self) -> None:
        """On rank 0: make `serve` return on the other ranks."""
        for rank in range(1, self._size):
            self._send(f"tasks/{rank}", None)

    def serve(self, clips: Sequence[Clip], get_function: Callable[[str], TranscribeFunction]) -> None:
        """On any other rank: transcribe the `clips` that rank 0 assigns, with `get_function(run_name)`."""
        clips_by_key, task_queue = {clip.key: clip for clip in clips}, f"tasks/{self.rank}"
        while task := self._receive(task_queue):
            run_name, result_queue, message_count = task
            keys = [tuple(key) for _ in range(message_count) for key in self._receive(task_queue)]
            error_message = None
            try:
                if missing := [key for key in keys if key not in clips_by_key]:
                    raise InputError(f"its data has no clip {missing[0]}. Give every machine the same data.")
                if assigned := [clips_by_key[key] for key in keys]:
                    get_function(run_name)(assigned, partial(self._send_batch, result_queue))
            except AtlasError as error:
                # Only the CLI runs under a launcher, so options are spelled as flags.
                error_message = f"Rank {self.rank}: {error.format_message(Option.format_flag)}"
            self._send(result_queue, {"rank": self.rank, "error": error_message})

    def _partition(self, clips: Sequence[Clip]) -> list[list[Clip]]:
        """Return the clips of each rank: blocks of equal size, assigned round-robin."""
        block_count = self._size * math.ceil(len(clips) / (self._size * _BLOCK_SIZE))
        parts: list[list[Clip]] = [[] for _ in range(self._size)]
        for index, clip in enumerate(clips):
            parts[index * block_count // len(clips) % self._size].append(clip)
        return parts

    def _collect_results(
        self, queue: str, clips: Sequence[Clip], on_batch: BatchCallback, idle: Event, cancelled: Event
    ) -> None:
        """Pass the batches in `queue` to `on_batch`. The timeout runs only while rank 0 is `idle`."""
        clips_by_key = {clip.key: clip for clip in clips}
        busy_ranks, errors = set(range(1, self._size)), []
        last_activity = monotonic()
        while busy_ranks and not cancelled.is_set():
            if self._store.queue_len(queue):
                message = self._receive(queue)
                if "batch" in message:
                    pairs = message["batch"]
                    on_batch([(clips_by_key[tuple(key)], Outcome(**fields)) for key, fields in pairs])
                else:
                    busy_ranks.remove(message["rank"])
                    errors.append(message["error"])
                last_activity = monotonic()
                continue
            if not idle.is_set():
                last_activity = monotonic()
            if monotonic() - last_activity > _RESULT_TIMEOUT_SECONDS:
                raise RunError(
                    f"Timed out after {_RESULT_TIMEOUT_SECONDS:g} s waiting for results from rank "
                    f"{min(busy_ranks)}. Rerun the command to resume."
                )
            cancelled.wait(_POLL_SECONDS)
        if error := next(filter(None, errors), None):
            raise RunError(error)

    def _send_batch(self, queue: str, batch: Batch) -> None:
        self._send(queue, {"batch": [(clip.key, asdict(outcome)) for clip, outcome in batch]})

    def _send(self, queue: str, message: object) -> None:
        self._store.queue_push(queue, json.dumps(message))

    def _receive(self, queue: str) -> Any:
        return json.loads(self._store.queue_pop(queue))
