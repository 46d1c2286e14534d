"""Models that load on first use, and are evicted in least-recently-used order under a memory limit."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple

import psutil

from asr_atlas.runs.batching import free_memory
from asr_atlas.systems.base import System, SystemPlan
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError


class LoadedModel(NamedTuple):
    """A loaded `system`, with its `plan` and its memory use."""

    plan: SystemPlan
    system: System
    gigabytes: float


class ModelPool:
    """Keeps up to `memory_gb` of weights loaded on `device`."""

    def __init__(self, memory_gb: float, device: str | None = None) -> None:
        self._limit_gb, self._options = memory_gb, ModelOptions(device=device)
        self._loaded: OrderedDict[str, LoadedModel] = OrderedDict()
        self._lock = Lock()

    @property
    def loaded_names(self) -> list[str]:
        """The loaded models, the least recently used first."""
        return list(self._loaded)

    @contextmanager
    def acquire(self, name: str) -> Iterator[LoadedModel]:
        """Yield the model `name`. Other callers wait, so that they neither evict it nor affect its timing."""
        with self._lock:
            if name not in self._loaded:
                self._loaded[name] = self._load(name)
            self._loaded.move_to_end(name)
            yield self._loaded[name]

    def _load(self, name: str) -> LoadedModel:
        plan = plan_system(name, self._options)
        estimate = _estimate_gigabytes(plan)
        # A model of unknown size may need all the memory.
        required_gb = self._limit_gb if estimate is None else estimate
        if required_gb > self._limit_gb:
            message = f"{name} needs {required_gb:.2g} GB, over this server's limit of {self._limit_gb:g} GB."
            raise InputError(message)
        available_gb = self._limit_gb - required_gb
        while self._loaded and sum(model.gigabytes for model in self._loaded.values()) > available_gb:
            self._loaded.pop(self.loaded_names[0]).system.close()
            free_memory()
        used_before = _measure_used_gigabytes()
        system = plan.load()
        measured = max(0.0, _measure_used_gigabytes() - used_before)
        return LoadedModel(plan, system, measured if estimate is None else estimate)


def _estimate_gigabytes(plan: SystemPlan) -> float | None:
    if plan.timing == "api":
        return 0.0
    parameter_count = plan.metadata.get("parameters")
    parameter_bytes = 2 if plan.settings.get("dtype") in ("float16", "bfloat16") else 4
    return parameter_count * parameter_bytes / 1e9 if isinstance(parameter_count, int) else None


def _measure_used_gigabytes() -> float:
    torch = sys.modules.get("torch")
    gpu_bytes = torch.cuda.memory_allocated() if torch and torch.cuda.is_initialized() else 0
    return float(psutil.Process().memory_info().rss + gpu_bytes) / 1e9
