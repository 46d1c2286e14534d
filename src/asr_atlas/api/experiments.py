"""Experiments: a TOML file that lists systems and benchmarks, with every system run on every benchmark."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asr_atlas.api.jobs import Job, build_job
from asr_atlas.api.options import EvalOptions, find_option_file
from asr_atlas.api.selecting import wrap_in_list
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.runs.options import RunOptions
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import AtlasError, InputError, format_values
from asr_atlas.utils.options import filter_by_substring
from asr_atlas.utils.validation import read_toml

logger = logging.getLogger(__name__)

_SECTIONS = ("not_known", "options", "systems", "benchmarks")


@dataclass(frozen=True)
class ExperimentEntry:
    """A model or a dataset, with the validated `options` of its entry in the order of the file."""

    name: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """The content of an experiment file. `not_known` lists what a paper leaves unspecified."""

    not_known: list[str]
    options: dict[str, Any]
    systems: list[ExperimentEntry]
    benchmarks: list[ExperimentEntry]


def read_experiment(name: str) -> Experiment:
    """Return the experiment in the file `name`, or the bundled one of that name."""
    path = find_option_file(name, "experiments")
    content = read_toml(path)
    if unknown := content.keys() - set(_SECTIONS):
        raise InputError(f"{path} has {format_values(unknown)} at the top. Use {', '.join(_SECTIONS)}.")
    experiment = Experiment(
        wrap_in_list(content.get("not_known")),
        _parse_options(content.get("options", {}), f"{path}, options"),
        _parse_entries(content, "systems", "model", path),
        _parse_entries(content, "benchmarks", "dataset", path),
    )
    for system in experiment.systems:
        if shared := system.options.keys() - {*ModelOptions.get_fields(), *RunOptions.get_fields()}:
            raise InputError(
                f"{format_values(shared)} cannot be set for {system.name} alone. Move it to [options]."
            )
    return experiment


def _parse_entries(content: Mapping[str, Any], section: str, key: str, path: Path) -> list[ExperimentEntry]:
    values = content.get(section)
    if not values or not isinstance(values, list):
        raise InputError(f'{path} lists no {section}. Add a line such as {section} = ["..."].')
    entries = []
    for number, value in enumerate(values, 1):
        table = value if isinstance(value, dict) else {key: value}
        source = f"{path}, {section} entry {number}"
        name = table.pop(key, None)
        if not isinstance(name, str):
            raise InputError(f'{source} has no {key}. Add {key} = "...".')
        entries.append(ExperimentEntry(name, _parse_options(table, source)))
    return entries


def _parse_options(table: object, source: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{source} is not a table of options.")
    options = EvalOptions.from_table(table, source)
    # `_get_directory` depends on the order of the keys in the file.
    spellings = EvalOptions.get_spellings()
    names = [spellings[key.replace("-", "_")].name for key in table]
    return {name: getattr(options, name) for name in names}


def run_experiment[T](
    experiment: Experiment,
    overrides: EvalOptions,
    output_directory: Path,
    run: Callable[[Job, Path], T],
    only: Sequence[str] = (),
) -> tuple[list[T], list[AtlasError]]:
    """Call `run` with the job and the directory of each benchmark, and return its results and the errors.

    A system or a benchmark that fails does not stop the others. Options take precedence in this order:
    `overrides`, the system's, the benchmark's, the file's. A non-empty `only` selects the systems whose model
    contains one of its strings.
    """
    systems = filter_by_substring(experiment.systems, only, lambda system: system.name)
    outcomes, errors = [], []
    for benchmark in experiment.benchmarks:
        shared = experiment.options | benchmark.options
        try:
            job = build_job([benchmark.name], EvalOptions(**shared | overrides.get_given()))
            for system in systems:
                options = EvalOptions(**shared | system.options | overrides.get_given())
                try:
                    job = job.with_system(plan_system(system.name, options), options)
                except AtlasError as error:
                    logger.warning("%s is skipped: %s", system.name, error)
                    errors.append(error)
            if job.systems:
                outcomes.append(run(job, _get_directory(output_directory, experiment, benchmark)))
        except AtlasError as error:
            errors.append(error)
    return outcomes, errors


def _get_directory(output_directory: Path, experiment: Experiment, benchmark: ExperimentEntry) -> Path:
    if len(experiment.benchmarks) == 1:
        return output_directory
    # The name may be hashed into the directory's name, so sequences must keep their stored format, a list.
    values = [list(value) if isinstance(value, tuple) else value for value in benchmark.options.values()]
    return get_system_directory(output_directory, " ".join([benchmark.name, *map(str, values)]))
