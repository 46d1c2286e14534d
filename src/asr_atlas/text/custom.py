"""Normalizers that the user supplies as a function or a class."""

import hashlib
import importlib
import inspect
import re
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import override

from ..utils.errors import InputError
from .base import Normalizer
from .readings import PreparedText

_SKIP_EMPTY = "+skip-empty"


@dataclass(frozen=True, eq=False)
class NormalizerFunction:
    """A function from text to text, with its `name` in signatures. `skips_empty` is as in `Normalizer`."""

    function: Callable[[str], str]
    name: str
    skips_empty: bool = False

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, text: str) -> str:
        """Return the result of `function` for `text`."""
        return self.function(text)


class CustomNormalizer(Normalizer):
    """Applies `function`, or an instance of it if it is a class, to each text."""

    def __init__(self, function: Callable[[str], str], language: str) -> None:
        super().__init__(language)
        if isinstance(function, type):
            function = function()
        if not isinstance(function, NormalizerFunction):
            function = NormalizerFunction(function, _format_function_name(function))
        self._function = function
        self.skips_empty = function.skips_empty
        self.signature = f"own/{function.name}{_SKIP_EMPTY if function.skips_empty else ''}"

    @override
    def prepare(self, texts: Sequence[str]) -> list[PreparedText]:
        return [self._normalize_text(text) for text in texts]

    def _normalize_text(self, text: str) -> str:
        name = self._function.name
        try:
            result = self._function.function(text)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The normalizer {name} failed on {text[:80]!r}: {error!r}") from error
        if not isinstance(result, str):
            raise InputError(f"The normalizer {name} returned a {type(result).__name__}, not text.")
        return " ".join(result.split())


def load_normalizer(specifier: str) -> NormalizerFunction:
    """Return the function, or an instance of the class, that `specifier` names.

    `specifier` is `FILE.py:NAME` or `MODULE:NAME`, optionally followed by `+skip-empty`. This runs the
    module's code, so `specifier` must come from the user and never from a stored file or a browser.
    """
    source, _, name = specifier.removesuffix(_SKIP_EMPTY).rpartition(":")
    if not source or not name.isidentifier():
        raise InputError(f"{specifier!r} names no normalizer. Write FILE.py:NAME or MODULE:NAME.")
    try:
        if source.endswith(".py"):
            namespace = runpy.run_path(source, run_name=Path(source).stem)
        else:
            namespace = vars(importlib.import_module(source))
        definition = namespace.get(name)
        function = definition() if inspect.isclass(definition) else definition
    except Exception as error:
        raise InputError(
            f"Cannot load the normalizer {specifier}: {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise InputError(f"{source} has no function or class {name!r}. Give its name after the colon.")
    if path := namespace.get("__file__"):
        name += f"-{_hash_source(Path(path).read_bytes())}"
    return NormalizerFunction(function, name, specifier.endswith(_SKIP_EMPTY))


def _format_function_name(function: Callable[[str], str]) -> str:
    """Return the name of `function`, with a hash of its source if available, so that edits change it."""
    if isinstance(function, partial):
        arguments = repr((function.args, function.keywords))
        return f"{_format_function_name(function.func)}-{_hash_source(arguments.encode())}"
    definition = function if inspect.isroutine(function) else type(function)
    name = re.sub(r"[^\w.]", "", definition.__name__)
    try:
        return f"{name}-{_hash_source(inspect.getsource(definition).encode())}"
    except (OSError, TypeError):
        return name


def _hash_source(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:8]
