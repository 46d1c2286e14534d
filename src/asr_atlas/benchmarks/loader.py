"""Finding a built-in benchmark by its name, and a user's benchmark by its file."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from asr_atlas.benchmarks.declarations import Benchmark
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.validation import read_toml, validate_model


@cache
def list_benchmarks() -> tuple[Benchmark, ...]:
    """Return the built-in benchmarks: those of the papers, then the open suites."""
    paths = (Path(__file__).parent / "declared").glob("*.toml")
    benchmarks = [
        _validate({"name": path.stem} | tomllib.loads(path.read_text("utf-8")), path) for path in paths
    ]
    return tuple(sorted(benchmarks, key=lambda benchmark: (not benchmark.published, benchmark.name)))


def find_built_in_benchmark(name: str | None) -> Benchmark | None:
    """Return the built-in benchmark called `name` in any letter case, or None."""
    return {benchmark.name: benchmark for benchmark in list_benchmarks()}.get((name or "").lower())


def find_benchmark(name_or_file: str | os.PathLike[str] | None) -> Benchmark | None:
    """Return the built-in benchmark of that name, or the one in that .toml file, or else None.

    Raises InputError if the file is unreadable or is not a valid benchmark.
    """
    name = os.fspath(name_or_file or "")
    if name.lower().endswith(".toml"):
        return _read_file(Path(name).expanduser())
    return find_built_in_benchmark(name)


def find_run_benchmark(dataset: Mapping[str, Any]) -> Benchmark | None:
    """Return the benchmark of a run's `dataset` record. A user's benchmark is found while its file exists."""
    if benchmark := find_built_in_benchmark(dataset["benchmark"]):
        return benchmark
    for source in dataset["sources"]:
        with suppress(InputError):
            benchmark = find_benchmark(source)
            if benchmark and benchmark.name == dataset["benchmark"]:
                return benchmark
    return None


def load_stored_benchmark(fields: Mapping[str, Any], source: object) -> Benchmark:
    """Return the benchmark that the built dataset `source` stores. A built-in one keeps its current rules."""
    return find_built_in_benchmark(str(fields.get("name"))) or _validate(fields, source)


def _read_file(path: Path) -> Benchmark:
    benchmark = _validate({"name": path.stem, **read_toml(path)}, path)
    if find_built_in_benchmark(benchmark.name):
        raise InputError(f"{path}: {benchmark.name!r} is a built-in benchmark. Give yours another `name`.")
    parts = []
    for part in benchmark.parts:
        # A path is relative to the benchmark's file. Any other source may be a Hub id.
        source = path.parent / Path((part.source or "").replace("\\", "/")).expanduser()
        is_path = part.source and os.path.lexists(source)
        parts.append(part.model_copy(update={"source": str(source.absolute())}) if is_path else part)
    return benchmark.model_copy(update={"parts": tuple(parts)})


def _validate(fields: Mapping[str, Any], source: object) -> Benchmark:
    remedy = "docs/benchmarks.md lists the keys of a benchmark file."
    return validate_model(Benchmark, fields, source, remedy=remedy)
