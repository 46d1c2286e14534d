import time
from itertools import count, repeat

import pytest

from asr_atlas.utils.prefetch import prefetch, prefetch_windows


def delay_even(number):
    time.sleep(0.002 if number % 2 == 0 else 0)
    return number


@pytest.mark.parametrize("thread_count", [1, 6])
@pytest.mark.parametrize("overlap", [False, True])
def test_windows_are_ordered_bounded_and_independent_of_the_threads(thread_count, overlap):
    limits = {"window_sizes": repeat(4), "get_weight": float, "max_weight": 12}
    windows = prefetch_windows(delay_even, range(11), thread_count=thread_count, overlap=overlap, **limits)
    assert list(windows) == [[0, 1, 2, 3], [4, 5, 6], [7, 8], [9, 10]]


def test_at_most_two_windows_are_read_ahead():
    numbers = count()
    results = prefetch(delay_even, numbers, thread_count=3, window_size=5)
    assert next(results) == 0
    time.sleep(0.05)
    results.close()
    assert next(numbers) <= 10


@pytest.mark.parametrize("fails_in_iterator", [False, True])
def test_first_error_is_raised_after_the_results_that_precede_it(fails_in_iterator):
    def validate(number):
        if delay_even(number) >= 6:
            raise ValueError(number)
        return number

    numbers = map(validate, range(20)) if fails_in_iterator else range(20)
    results = prefetch(validate, numbers, thread_count=4, window_size=4)
    assert [next(results) for _ in range(6)] == [0, 1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match=r"^6$"):
        next(results)
