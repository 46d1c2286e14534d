"""Mapping a function over an iterable in threads, in order and a bounded distance ahead of the consumer."""

import math
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate, repeat
from threading import Lock
from typing import Any


def prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], *, thread_count: int, window_size: int
) -> Generator[R, None, None]:
    """Yield `function(item)` for each of `items`. See `prefetch_windows`, whose windows this flattens."""
    windows = prefetch_windows(function, items, thread_count=thread_count, window_sizes=repeat(window_size))
    with closing(windows):
        for window in windows:
            yield from window


def prefetch_windows[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    thread_count: int,
    window_sizes: Iterator[int],
    get_weight: Callable[[R], float] = lambda result: 0.0,
    max_weight: float = math.inf,
    overlap: bool = True,
) -> Generator[list[R], None, None]:
    """Yield `function(item)` for each of `items`, in order, in lists that do not depend on thread timing.

    An exception from `function` or `items` is raised after the results that precede it have been yielded.

    Args:
        function: Runs concurrently.
        items: Advanced by one thread at a time, so it may read from a sequential source.
        thread_count: The number of threads.
        window_sizes: An endless iterator of the maximum length of each window.
        get_weight: Returns the memory cost of a result.
        max_weight: A window ends with the result at which its total weight reaches this.
        overlap: Compute the next window while the caller processes the current one.
    """
    buffer = _Buffer(function, items, get_weight, max_weight)
    with ThreadPoolExecutor(thread_count) as pool:

        def start_filling() -> list[Future[None]]:
            size = next(window_sizes)
            return [pool.submit(buffer.fill, size) for _ in range(thread_count)]

        try:
            futures = start_filling()
            while window := buffer.pop_window(futures):
                if overlap:
                    futures = start_filling()
                yield window
                if not overlap:
                    futures = start_filling()
        finally:
            buffer.is_closed = True


class _Buffer[T, R]:
    """Results in input order. Threads pull the items, since a future costs more than decoding a WAV."""

    def __init__(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        get_weight: Callable[[R], float],
        max_weight: float,
    ) -> None:
        self.is_closed = False
        self._function, self._items = function, iter(items)
        self._get_weight, self._max_weight = get_weight, max_weight
        self._results: list[Any] = []
        self._weight = 0.0
        self._errors: dict[int, Exception] = {}
        self._lock = Lock()

    def fill(self, size: int) -> None:
        """Compute results until there are `size`, or they reach the maximum weight."""
        while True:
            with self._lock:
                index = len(self._results)
                if self.is_closed or self._errors or index >= size or self._weight >= self._max_weight:
                    return
                try:
                    item = next(self._items)
                except StopIteration:
                    return
                except Exception as error:
                    self._errors[index] = error
                    return
                self._results.append(None)
            try:
                result = self._function(item)
            except Exception as error:
                self._errors[index] = error
                return
            with self._lock:
                self._results[index] = result
                self._weight += self._get_weight(result)

    def pop_window(self, futures: Iterable[Future[None]]) -> list[R]:
        """Wait for `futures`, then remove one window. Results past the weight limit stay for the next."""
        for future in futures:
            future.result()
        first_error_index = min(self._errors, default=None)
        if first_error_index == 0:
            raise self._errors[0]
        results = self._results[:first_error_index]
        weights = list(map(self._get_weight, results))
        size = min(len(results), 1 + bisect_left(list(accumulate(weights)), self._max_weight))
        del self._results[:size]
        self._weight = sum(weights[size:])
        self._errors = {index - size: error for index, error in self._errors.items()}
        return results[:size]
