"""Timing of work that several threads do at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class ThreadTimer(threading.local):
    """A total in `seconds` that is kept separately for each thread."""

    seconds = 0.0

    @contextmanager
    def measure(self) -> Iterator[None]:
        """Add the duration of the block to this thread's total."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - started
