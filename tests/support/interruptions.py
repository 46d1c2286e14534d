"""Simulating a kill before each rename or deletion in turn."""

import itertools
import os
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


class _Killed(BaseException):
    pass


def iterate_interruptions(directory):
    """Yield `(step, context manager)` until a block finishes uninterrupted.

    In the block, `step` renames and deletions below `directory` succeed. All later ones raise, so that
    cleanup handlers change nothing, as after SIGKILL.
    """
    for step in itertools.count():
        calls = []
        yield step, _interrupt_after(step, directory, calls)
        if len(calls) <= step:
            return


@contextmanager
def _interrupt_after(step, directory, calls):
    def wrap(function):
        def call(path, *arguments, **options):
            if Path(path).is_relative_to(directory) and Path(path).name != "lock":
                calls.append(path)
            if len(calls) > step and Path(path).name != "lock":
                raise _Killed
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(_Killed):
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield
