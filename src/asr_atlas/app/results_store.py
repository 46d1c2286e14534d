"""The leaderboard's results, by benchmark, kept current with a local directory or a Hub dataset."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock, Thread
from typing import NamedTuple

from asr_atlas.app.result_sets import MeasuredResults, PublishedResults, ResultSet
from asr_atlas.benchmarks import Benchmark, list_benchmarks
from asr_atlas.hub.client import parse_hub_dataset_id
from asr_atlas.hub.results import download_results
from asr_atlas.results.published import is_rankable
from asr_atlas.runs.reconciliation import get_update_time
from asr_atlas.runs.record import RECORD
from asr_atlas.runs.store import TRANSCRIPTS
from asr_atlas.runs.stored_run import Run, find_run_directories
from asr_atlas.utils.errors import AtlasError, InputError
from asr_atlas.utils.hashing import get_file_cache_key
from asr_atlas.utils.messages import format_for_browser

HUB_REFRESH_SECONDS = 300


class BenchmarkResults(NamedTuple):
    """A benchmark, or the user's own data, with its measured results and then its published ones."""

    name: str
    title: str
    benchmark: Benchmark | None
    result_sets: list[ResultSet]


class _CachedDirectory(NamedTuple):
    cache_key: Sequence[str]
    results: MeasuredResults | None
    problems: Sequence[str]


class ResultsStore:
    """The `benchmarks`, those with runs first, and the `problems` of runs that could not be loaded."""

    def __init__(self, location: str | None) -> None:
        """`location` is a directory of runs, hf://datasets/OWNER/NAME, or None for published tables alone."""
        self._repo_id = parse_hub_dataset_id(location) if location else None
        self._root = Path(location).expanduser() if location and not self._repo_id else None
        if self._root and not self._root.is_dir():
            raise InputError(
                f"{location} is not a directory. Give the output directory of `asr-atlas eval`, or for a Hub "
                "dataset hf://datasets/OWNER/NAME."
            )
        self._directories: dict[str, _CachedDirectory] = {}
        self._lock = Lock()
        self._download_time = 0.0
        self._hub_problem = ""
        self.benchmarks: list[BenchmarkResults] = []
        self.problems: list[str] = []
        if self._repo_id:
            self._download(self._repo_id)
        else:
            self._read()

    def get_benchmark(self, name: object) -> BenchmarkResults:
        """Return the results of the benchmark `name`, or else of the first."""
        benchmarks = self.benchmarks
        return next((benchmark for benchmark in benchmarks if benchmark.name == name), benchmarks[0])

    def get_measured(self, key: object) -> MeasuredResults | None:
        """Return the measured results that have `key`, if any."""
        directory = self._directories.get(str(key))
        return directory.results if directory else None

    def refresh(self) -> None:
        """Read the directories that changed. The Hub is polled in the background, so that no user waits."""
        if not self._repo_id:
            self._read()
        elif time.monotonic() - self._download_time > HUB_REFRESH_SECONDS:
            self._download_time = time.monotonic()
            Thread(target=self._download, args=[self._repo_id], daemon=True).start()

    def _download(self, repo_id: str) -> None:
        try:
            self._root, self._hub_problem = download_results(repo_id), ""
        except AtlasError as error:
            self._hub_problem = format_for_browser(error)
        self._download_time = time.monotonic()
        self._read()

    def _read(self) -> None:
        with self._lock:
            directories = {}
            problems = [self._hub_problem]
            if root := self._root:
                # A run directly under the root belongs to the root's results.
                children = [path for path in sorted(root.glob("[!.]*/")) if not (path / RECORD).exists()]
                for key, path in {".": root, **{path.name: path for path in children}}.items():
                    if run_directories := find_run_directories(path):
                        directories[key] = self._read_directory(key, run_directories)
                        problems += directories[key].problems
                if not directories:
                    problems.append("The results hold no runs yet, so only published tables are shown.")
                # The server's paths are not disclosed.
                problems = [problem.replace(str(root), "results") for problem in problems]
            measured = [directory.results for directory in directories.values() if directory.results]
            self._directories, self.benchmarks = directories, _group_by_benchmark(measured)
            self.problems = list(filter(None, problems))

    def _read_directory(self, key: str, directories: Sequence[Path]) -> _CachedDirectory:
        files = [directory / name for directory in directories for name in (RECORD, TRANSCRIPTS)]
        cache_key = [get_file_cache_key(file) for file in files if file.exists()]
        if (cached := self._directories.get(key)) and cached.cache_key == cache_key:
            return cached
        problems: list[str] = []
        runs, results = _open_runs(directories, problems), None
        try:
            if runs:
                protocol = max(runs, key=get_update_time).protocol
                results = MeasuredResults(key, runs, protocol, is_local=not self._repo_id)
        except InputError as error:
            problems.append(f"{directories[0].parent} is not shown: {format_for_browser(error)}")
        return _CachedDirectory(cache_key, results, problems)


def _open_runs(directories: Sequence[Path], problems: list[str]) -> list[Run]:
    """Return the runs that can be scored under the latest one's protocol. Add the others to `problems`."""

    @contextmanager
    def report_problem(directory: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problems.append(f"{directory.name} is not shown: {format_for_browser(error)}")
        except OSError as error:
            problems.append(f"{directory.name} is not shown: {error}")
        except (KeyError, TypeError):
            problems.append(f"{directory.name} is not shown: its {RECORD} is damaged.")

    update_times, usable = {}, dict[str, Run]()
    for directory in directories:
        with report_problem(directory):
            run = Run(directory)
            update_times[run] = get_update_time(run)
    for run in sorted(update_times, key=update_times.__getitem__, reverse=True):
        with report_problem(run.directory):
            if not run.totals["transcribed"]:
                raise InputError("it has no transcripts yet.")
            if run.name in usable:
                raise InputError(f"another run is also named {run.name}.")
            latest = next(iter(usable.values()), run)
            run.load_counts(latest.protocol)
            usable[run.name] = run
    return [run for run in update_times if run in usable.values()]


def _group_by_benchmark(measured: Sequence[MeasuredResults]) -> list[BenchmarkResults]:
    groups: dict[str, BenchmarkResults] = {}
    for results in sorted(measured, key=lambda results: -len(results.runs)):
        group = BenchmarkResults(results.name, results.title, results.benchmark, [])
        groups.setdefault(results.name, group).result_sets.append(results)
    for benchmark in sorted(list_benchmarks(), key=lambda benchmark: -len(benchmark.languages)):
        groups.setdefault(benchmark.name, BenchmarkResults(benchmark.name, benchmark.title, benchmark, []))
    for group in groups.values():
        if declared := group.benchmark:
            tables = filter(is_rankable, declared.published)
            group.result_sets.extend(PublishedResults(declared, table) for table in tables)
    return [group for group in groups.values() if group.result_sets]
