"""The processes that train together under torchrun or `accelerate launch`, or a single process."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

from asr_atlas.runs.batching import free_memory
from asr_atlas.systems.devices import choose_placement
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import AtlasError, InputError, RunError, require_extra

# Must exceed the time that rank 0 takes to read a corpus or transcribe a test set.
COLLECTIVE_TIMEOUT = timedelta(days=2)


class TrainingProcesses:
    """This process's `rank` among `count`, and its device. Every rank must make the same calls."""

    def __init__(self, *, cpu: bool = False) -> None:
        with require_extra("training"):
            from accelerate import PartialState

        self.is_cpu = cpu or choose_placement(ModelOptions()).device == "cpu"
        state = PartialState(cpu=self.is_cpu, timeout=COLLECTIVE_TIMEOUT)
        self.rank: int = state.process_index
        self.count: int = state.num_processes
        self.device = "cpu" if self.is_cpu else str(state.device)
        self.placement = choose_placement(ModelOptions(device=self.device))
        if self.rank:
            logging.getLogger("asr_atlas").setLevel(logging.ERROR)

    def gather[T](self, function: Callable[[], T]) -> list[T]:
        """Return every rank's result of `function`. An `AtlasError` on any rank is raised on all."""
        if self.count == 1:
            return [function()]
        from torch import distributed

        try:
            result: T | AtlasError = function()
        except AtlasError as error:
            # A subclass may not be picklable.
            result = InputError(error) if isinstance(error, InputError) else RunError(error)
        results: list[Any] = [None] * self.count
        distributed.all_gather_object(results, result)
        for result in results:
            if isinstance(result, AtlasError):
                raise result
        return results

    def wait_for_all(self) -> None:
        """Return when every rank has made this call."""
        self.gather(lambda: None)

    def run_on_rank_zero[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 only, and return its result on every rank."""
        return cast(T, self.gather(lambda: None if self.rank else function())[0])

    def free_gpu_memory(self) -> None:
        """Release cached GPU memory, since training and validation size their batches by what is free."""
        if not self.is_cpu:
            free_memory()
