"""The results of stored runs, and the caveats that their records imply."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asr_atlas.benchmarks import Benchmark, Part, find_run_benchmark, list_benchmarks
from asr_atlas.results.caveats import Caveat, find_language_caveats
from asr_atlas.results.formatting import format_splits
from asr_atlas.results.model import Results
from asr_atlas.results.ranking import Timing
from asr_atlas.results.scores import RunDescription, SystemScores
from asr_atlas.results.systems import ScoredSystem, ScoredSystems
from asr_atlas.results.transcripts import name_paths
from asr_atlas.runs.flags import find_other_languages
from asr_atlas.runs.reconciliation import get_update_time, pair_counts, reconcile_runs
from asr_atlas.runs.record import DatasetRecord, SubsetRecord
from asr_atlas.runs.stored_run import Run, Speed, load_runs
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import Summary, summarize
from asr_atlas.systems.contamination import format_overlap, is_likely_trained_on
from asr_atlas.utils.errors import InputError, format_values
from asr_atlas.utils.formatting import format_count, join_words

logger = logging.getLogger(__name__)

SCORES_FILE = "scores.json"
# Releases of a corpus differ by a few clips from the count in its paper.
_SIZE_TOLERANCE = 0.01


class PartSize(NamedTuple):
    """A run's number of `clips` in one `part` of a benchmark, and the `declared` number."""

    part: Part
    clips: int
    declared: int

    @property
    def is_close(self) -> bool:
        """Whether `clips` is within 1% of `declared`."""
        return abs(self.clips - self.declared) <= _SIZE_TOLERANCE * self.declared


def score_runs(
    runs: Sequence[Run],
    protocol: Protocol | None = None,
    *,
    by: Sequence[str] = (),
    seed: int = 0,
    in_memory: Collection[Run] = (),
) -> Results:
    """Score and compare `runs`. A run that has no transcripts yet is skipped with a warning.

    Args:
        runs: Runs with distinct names.
        protocol: How to score them; by default, the protocol of the first.
        by: Columns to break the scores down by, besides those that a run's benchmark declares.
        seed: The seed of the bootstrap.
        in_memory: The runs whose texts the results retain, so that their directories may be replaced or
            deleted. The texts of the others are read when they are needed.

    Raises:
        InputError: If no run has transcripts, or two have the same name.
    """
    started = [run for run in runs if run.totals["transcribed"]]
    if not started:
        raise InputError(f"{runs[0].directory} has no transcripts yet. Rerun its `asr-atlas eval` command.")
    if empty := [run.name for run in runs if run not in started]:
        logger.warning("Skipped, since no clip was transcribed: %s.", format_values(empty))
    if len({run.name for run in runs}) < len(runs):
        raise InputError("Two of the runs have the same name. Give runs of one system one at a time.")
    protocol = protocol or runs[0].protocol
    scored = count_runs(started, protocol, seed, in_memory)
    scores: list[SystemScores] = []
    for run in started:
        counts, benchmark = scored.by_name[run.name].counts, find_run_benchmark(run.record["dataset"])
        declared = [column for column in (benchmark.by if benchmark else ()) if column in counts.columns]
        summary = summarize(counts, protocol, by=list(dict.fromkeys([*declared, *by])), seed=seed)
        scores.append({**describe_run(run, counts), **summary, "fair": _summarize_fair(run, protocol, seed)})
    return Results.from_systems(scored, scores)


def count_runs(
    runs: Sequence[Run], protocol: Protocol, seed: int = 0, in_memory: Collection[Run] = ()
) -> ScoredSystems:
    """Return the per-clip counts of `runs`, after `reconcile_runs`. See `score_runs` for the arguments."""
    reconcile_runs(runs)
    systems = []
    for run, counts in zip(runs, pair_counts(runs, protocol), strict=True):
        system = ScoredSystem(
            name=run.name,
            model=run.record["model"],
            counts=counts,
            caveats=list(find_run_caveats(describe_run(run, counts))),
            timing=get_timing(run.speed),
            run=run,
        )
        # The transcripts of an unfinished run may grow at any time.
        is_retained = run in in_memory or not run.record["ended"]
        systems.append(replace(system, texts=system.load_texts()) if is_retained else system)
    return ScoredSystems(systems, protocol, _describe_data(runs), seed)


def open_runs(directories: Sequence[Path]) -> tuple[list[Run], Protocol]:
    """Return the runs in `directories` under distinct names, and the first directory's latest protocol."""
    by_path = {run.directory.resolve(): run for directory in directories for run in load_runs(directory)}
    paths_by_name = defaultdict(list)
    for path, run in by_path.items():
        paths_by_name[run.name].append(path)
    for name, paths in paths_by_name.items():
        if len(paths) > 1:  # One model may have been run twice, as before and after a change.
            for path, location in zip(paths, name_paths([path.parent for path in paths]), strict=True):
                by_path[path].name = f"{name} ({location})"
    runs = list(by_path.values())
    siblings = [run for run in runs if run.directory.parent == runs[0].directory.parent]
    return runs, max(siblings, key=get_update_time).protocol


def describe_run(run: Run, counts: ScoredClips) -> RunDescription:
    """Return the fields of scores.json for `run` and its `counts`, except the error rates."""
    return {
        "name": run.name,
        "model": run.record["model"],
        "revision": run.record["revision"],
        "complete": run.is_complete,
        "failed": run.failed_count,
        "pending": run.pending_count,
        "unsupported_languages": run.unsupported_languages,
        "not_comparable": find_other_languages(counts),
        "rescored": len(run.data_changes.references),
        "speed": run.speed,
        "settings": run.record["settings"],
        "facts": run.record["facts"],
        "dataset": run.record["dataset"],
    }


def get_timing(speed: Speed) -> Timing:
    """Return the stored `speed` of a run, with a description of how it was timed."""
    setups = {
        "api": "through an API, network included",
        "latency": f"one clip at a time on {speed['hardware']}",
        "throughput": f"in batches on {speed['hardware']}",
    }
    return Timing(setups[speed["definition"]], speed["throughput"], speed["median_rtf"], speed["median_rtfx"])


def get_part_sizes(dataset: DatasetRecord, benchmark: Benchmark) -> list[PartSize]:
    """Return the size of each part of `benchmark` in `dataset`. `declared` defaults to the actual size."""
    clip_counts = Counter[tuple[str, str]]()
    for subset in dataset["corpora"]:
        clip_counts[subset["corpus"], subset["language"]] += subset["clips"]
    sizes = ((part, clip_counts[part.corpus, part.language]) for part in benchmark.parts)
    return [PartSize(part, count, part.clips or count) for part, count in sizes if count]


def find_run_caveats(run: RunDescription) -> Iterator[Caveat]:
    """Yield the caveats of `run` that depend neither on its average nor on other systems."""
    if count := run["failed"]:
        yield Caveat("incomplete", f"{format_count(count, 'clip')} failed, counted as deletions")
    if count := run["pending"]:
        reason = f"it has no transcript of {count:,} of its {run['dataset']['clips']:,} clips"
        yield Caveat("incomplete", f"{reason}; rerun its eval command")
    yield from find_language_caveats(run["not_comparable"])
    if count := run["rescored"]:
        yield Caveat("rescored", f"scored against {format_count(count, 'reference')} edited after the run")
    if languages := run["unsupported_languages"]:
        yield Caveat("unsupported", f"the model does not claim {join_words(languages)}", tuple(languages))
    if condition := run["settings"].get("condition"):
        yield Caveat("simulated", f"the audio went through a simulated channel ({condition})")
    yield from _find_size_caveats(run["dataset"])
    yield from _find_corpus_caveats(run)


def _find_size_caveats(dataset: DatasetRecord) -> Iterator[Caveat]:
    if dataset["clips"] < dataset["available_clips"]:
        reason = f"from a sample of {dataset['clips']:,} of {dataset['available_clips']:,} clips"
        if estimate := dataset.get("estimate"):
            reason += f", drawn for a margin of ±{100 * estimate['margin']:g} points"
        yield Caveat("estimated", reason)
    elif benchmark := find_run_benchmark(dataset):
        sizes = get_part_sizes(dataset, benchmark)
        if short := [size for size in sizes if size.clips < size.declared and not size.is_close]:
            available, declared = sum(size.clips for size in short), sum(size.declared for size in short)
            corpora = join_words(list(dict.fromkeys(size.part.corpus for size in short)))
            reason = f"it has only {available:,} of the benchmark's {declared:,} clips of {corpora}"
            yield Caveat("partial", reason, tuple(dict.fromkeys(size.part.language for size in short)))


def _find_corpus_caveats(run: RunDescription) -> Iterator[Caveat]:
    subsets, metadata = run["dataset"]["corpora"], run["facts"]

    def build_caveat(label: str, template: str, affected: Sequence[SubsetRecord]) -> Caveat:
        corpora = join_words(sorted({subset["corpus"] for subset in affected}))
        languages = tuple(sorted({subset["language"] for subset in affected}))
        return Caveat(label, template.format(corpora), languages if len(affected) < len(subsets) else ())

    if overlapping := [subset for subset in subsets if subset.get("seen")]:
        overlap = format_overlap([subset["seen"] for subset in overlapping])
        template = f"of the clips of {{}}, {overlap} with its fine-tuning data"
        yield build_caveat("possibly contaminated", template, overlapping)
    listed = [
        subset for subset in subsets if is_likely_trained_on(metadata, subset["corpus"], subset["language"])
    ]
    if listed:
        template = "the model's makers list {} among its training data"
        yield build_caveat("possibly contaminated", template, listed)
    if synthetic := [subset for subset in subsets if subset["synthetic"]]:
        yield build_caveat("synthetic", "the audio of {} is synthetic speech", synthetic)


def _summarize_fair(run: Run, protocol: Protocol, seed: int) -> Summary | None:
    """Return the scores under the fair normalizer, if `protocol` has a paper's normalizer."""
    paper_normalizers = {benchmark.normalizer for benchmark in list_benchmarks() if benchmark.published}
    fair = replace(protocol, normalizer="fair")
    # Results that were published as counts alone may lack the fair counts.
    if protocol.normalizer not in list(paper_normalizers - {"fair"}) or not run.has_counts(fair):
        return None
    return summarize(run.load_counts(fair), fair, seed=seed)


def _describe_data(runs: Sequence[Run]) -> str:
    """Return the subject of a ranking of `runs`, such as "demo (test split, 24 clips)"."""
    datasets = [run.record["dataset"] for run in runs]
    subsets = [(dataset["benchmark"], subset) for dataset in datasets for subset in dataset["corpora"]]
    names = sorted({benchmark or subset["corpus"] for benchmark, subset in subsets})
    splits = sorted({subset["split"] for _, subset in subsets})
    details = [] if splits == ["all"] else [format_splits(splits)]
    clip_count = max(dataset["clips"] for dataset in datasets)
    scored_count = max(run.record["dataset"]["clips"] - run.pending_count for run in runs)
    clips = format_count(clip_count, "clip")
    details.append(f"{scored_count:,} of {clips}" if scored_count < clip_count else clips)
    if all(subset["synthetic"] for _, subset in subsets):
        details.append("synthetic audio")
    return f"{join_words(names, 3)} ({', '.join(details)})"
