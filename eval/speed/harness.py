"""Timing a feature and its peer, in one run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Case:
    """One row of the timing table: a call to time, and optionally a peer's equivalent."""

    feature: str
    interface: str
    size: str
    call: Callable[[], object]
    peer_name: str = ""
    peer: Callable[[], object] | None = None
    repeats: int = 3


def measure_seconds(call: Callable[[], object]) -> float:
    """Return the wall-clock duration of `call`, in seconds."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure_case(case: Case) -> tuple[float, float | None]:
    """Return the median seconds of the call and of its peer. They alternate, so that drift affects both."""
    calls = [case.call, case.peer] if case.peer else [case.call]
    rounds = [[measure_seconds(call) for call in calls] for _ in range(case.repeats)]
    duration, *peer = map(median, zip(*rounds, strict=True))
    return duration, peer[0] if peer else None
