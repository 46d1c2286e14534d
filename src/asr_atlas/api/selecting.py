"""Resolving dataset arguments to their sources, their clips and the protocol that scores them."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr_atlas.benchmarks import Benchmark, find_benchmark
from asr_atlas.benchmarks.loader import load_stored_benchmark
from asr_atlas.benchmarks.source import BenchmarkSource, find_parts, has_partial_group
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import get_corpora, qualify_corpus_name
from asr_atlas.corpora.hub_files import is_hub_id
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.sampling import sample_clips
from asr_atlas.corpora.source_options import Limit, SourceOptions
from asr_atlas.corpora.sources.base import DatasetSource, LoadedSplit, filter_available
from asr_atlas.corpora.sources.built import find_built_source
from asr_atlas.corpora.sources.declared import DeclaredHubSource, DeclaredSource, assign_locations
from asr_atlas.corpora.sources.hub import HubSource
from asr_atlas.corpora.sources.local import LocalSource
from asr_atlas.corpora.sources.memory import is_row_list, open_object
from asr_atlas.runs.record import Selection
from asr_atlas.scoring.options import Seed
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.formatting import select_distinct_names

logger = logging.getLogger(__name__)

# A source and the splits to load from it.
type _Request = tuple[DatasetSource, Sequence[str | None]]

# Common Voice lists these as splits. "validated" overlaps train, dev and test; the others are unverified.
_POOLS = ("validated", "invalidated", "other")


class DataOptions(SourceOptions):
    """How datasets are read, and the size and seed of a sample of their clips."""

    limit: Limit = None
    seed: Seed = 0


def wrap_in_list(value: Any) -> list[Any]:
    """Return an argument that takes one value or several as a list. A list of rows is one dataset."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) and not is_row_list(value) else [value]


def resolve_source(dataset: object, options: ReadOptions) -> DatasetSource:
    """Return the source for a name, a path, a Hub id or an in-memory `dataset`.

    A benchmark's name, like "demo", takes precedence over a directory of that name; a corpus's name does not.
    """
    if not isinstance(dataset, str | os.PathLike):
        return open_object(dataset, options)
    name = os.fspath(dataset)
    if isinstance(dataset, str) or name.lower().endswith(".toml"):
        if benchmark := find_benchmark(name):
            return BenchmarkSource(name, options, benchmark)
        if name in get_corpora() and not os.path.lexists(name):
            return DeclaredSource(get_corpora()[name], options)
    if built := find_built_source(dataset, options):
        fields = built.metadata.benchmark
        return BenchmarkSource(name, options, load_stored_benchmark(fields, name), built) if fields else built
    if not is_hub_id(name):
        return LocalSource(dataset, options)
    corpus = {corpus.hub_id.lower(): corpus for corpus in get_corpora().values()}.get(name.lower())
    return DeclaredHubSource(name, options, corpus) if corpus else HubSource(name, options)


def distribute_options(
    options: DataOptions, dataset_count: int, names: Sequence[str] = ("language", "config", "split")
) -> list[DataOptions]:
    """Return the options of each dataset. Each option in `names` has one value, or one per dataset."""
    if dataset_count == 1:
        return [options]
    paired = {name: getattr(options, name) for name in names if len(getattr(options, name)) > 1}
    for name, values in paired.items():
        if len(values) != dataset_count:
            message = f" is given {len(values)} times for {dataset_count} datasets."
            raise InputError(Option(name), message, " Give it once, or once each.")
    return [
        options.replace(**{name: values[index] for name, values in paired.items()})
        for index in range(dataset_count)
    ]


def open_sources(datasets: Sequence[object], options: DataOptions) -> list[_Request]:
    """Return a source for each of `datasets` and each of its configs, with the splits that are requested."""
    if not datasets:
        raise InputError("No dataset is given. Try ", Option("dataset", "demo"), ".")
    shared_options = ReadOptions(
        revision=options.dataset_revision,
        streaming=options.streaming,
        audio_folder=options.audio_folder,
        columns=options.column_names,
        encoding=options.encoding,
        time_unit=options.time_unit,
        channel_numbering=options.channel_numbering,
    )
    requests: list[_Request] = []
    for dataset, dataset_options in zip(datasets, distribute_options(options, len(datasets)), strict=True):
        languages, configs = tuple(dataset_options.language), wrap_in_list(dataset_options.config) or [None]
        for index, config in enumerate(configs):
            # Equal numbers of languages and configs are paired by index.
            config_languages = (languages[index],) if len(languages) == len(configs) else languages
            read_options = replace(shared_options, languages=config_languages, config=config)
            requests.append((resolve_source(dataset, read_options), wrap_in_list(dataset_options.split)))
    corpora = {corpus.name: corpus for source, _ in requests for corpus in source.list_corpora()}
    locations = assign_locations(options.copy, list(corpora.values()))
    for source, _ in requests:
        source.locations = locations
    return requests


def load_datasets(
    datasets: Sequence[object], options: DataOptions, *, all_built_splits: bool = False
) -> list[LoadedSplit]:
    """Load each requested config and split of `datasets`.

    With `all_built_splits`, a single built dataset defaults to all its splits instead of `test`.
    """
    requests = open_sources(datasets, options)
    loaded = []
    for source, splits in requests:
        if all_built_splits and len(requests) == 1 and source.metadata:
            splits = splits or source.list_splits()
        loaded += [source.select(split, options.corpus) for split in splits or [None]]
    return loaded


def merge_clips(loaded: Sequence[LoadedSplit], *, include_missing: bool = False) -> list[Clip]:
    """Return the clips of `loaded`. A corpus name that several datasets share gets a qualifier in each."""
    clip_lists = [split.clips if include_missing else filter_available(split.clips) for split in loaded]
    dataset_names = defaultdict(set)
    for split, clips in zip(loaded, clip_lists, strict=True):
        for subset in {(clip.corpus, clip.language) for clip in clips}:
            dataset_names[subset].add(split.source.name)
    merged = []
    for split, clips in zip(loaded, clip_lists, strict=True):
        qualified_names = {
            (corpus, language): qualify_corpus_name(corpus, _find_qualifier(split.source.name, names))
            for (corpus, language), names in dataset_names.items()
            if split.source.name in names and len(names) > 1
        }
        for clip in clips:
            name = qualified_names.get((clip.corpus, clip.language))
            merged.append(replace(clip, corpus=name) if name else clip)
    return merged


def _find_qualifier(name: str, names: Collection[str]) -> str:
    """Return the last component of the path `name` that the other `names` lack. A whole path is private."""
    other_components = {component for other in names if other != name for component in Path(other).parts}
    components = [component for component in Path(name).parts if component not in other_components]
    return components[-1] if components else str(sorted(names).index(name) + 1)


def report_missing_data(split: LoadedSplit, *, is_required: bool) -> None:
    """Raise `split.missing_data` if `is_required`, or else log it."""
    if split.missing_data and is_required:
        raise split.missing_data
    if split.missing_data:
        logger.warning("%s\nContinuing without it.", split.missing_data)


def select(sources: Sequence[Any], options: DataOptions) -> tuple[Selection, Protocol]:
    """Return the clips of the datasets `sources` that have audio, and the protocol that scores them.

    Args:
        sources: Names, paths, Hub ids or in-memory datasets.
        options: The languages, splits and corpora to keep, how to read them, and the size of a sample.

    Returns:
        The selection, and the protocol of its benchmark or else the default one.

    Raises:
        InputError: If a dataset is invalid, or lacks a language or corpus that was requested.
    """
    loaded = load_datasets(sources, options)
    clips = merge_clips(loaded)
    key_counts = Counter(clip.key for clip in clips)
    if repeated := [clip_id for (_, _, clip_id), count in key_counts.items() if count > 1]:
        raise InputError(
            f"Clips {format_values(repeated, 3)} are given twice. Give each dataset once, or give its clips "
            "other ids or a `corpus` column."
        )
    for split in loaded:
        # A benchmark may run without some parts, but never without those that were requested by name.
        report_missing_data(split, is_required=split.is_corpus_missing or _is_language_missing(split))
    benchmark = _find_scored_benchmark(loaded, clips)
    selection = Selection(
        clips=clips if options.limit is None else sample_clips(clips, options.limit, options.seed),
        available=clips,
        sources=list(dict.fromkeys(split.source.name for split in loaded)),
        benchmark=benchmark.name if benchmark else None,
        seed=options.seed,
    )
    return selection, benchmark.protocol if benchmark else Protocol()


def _is_language_missing(split: LoadedSplit) -> bool:
    available = {clip.language for clip in filter_available(split.clips)}
    return not available or bool(split.source.options.find_missing_languages(available))


def _find_scored_benchmark(loaded: Sequence[LoadedSplit], clips: Sequence[Clip]) -> Benchmark | None:
    """Return the benchmark whose name and protocol a run on `clips` may have."""
    sources = [split.source for split in loaded]
    benchmark = next((source.benchmark for source in sources if isinstance(source, BenchmarkSource)), None)
    if benchmark and len({source.name for source in sources}) > 1:
        logger.warning("Mixed with other data, %s is not scored by its protocol.", benchmark.name)
        return None
    if benchmark and has_partial_group(benchmark, find_parts(benchmark, clips)):
        logger.warning("Without all its corpora, %s is not scored by its protocol.", benchmark.name)
        return None
    return benchmark


def list_splits(dataset: object, options: DataOptions) -> list[str]:
    """Return the disjoint splits of `dataset`, train first and test last, or [] if it is not split."""
    source, _ = open_sources([dataset], options)[0]
    splits = sorted(source.list_splits(), key=lambda name: (name != "train", name == "test", name))
    return [name for name in splits if name not in _POOLS] or sorted(splits)[-1:]


def load_split(dataset: object, options: DataOptions, split: str | None) -> list[Clip]:
    """Return the clips of one `split` of `dataset`. Their ids may repeat in other splits."""
    selection, _ = select([dataset], options.replace(split=wrap_in_list(split)))
    return list(selection.clips)


def load_splits(
    dataset: object, options: DataOptions, *, include_remote: bool = False
) -> dict[str, list[Clip]]:
    """Return the clips of `dataset` by split.

    Without `options.split`, every split of a local dataset is loaded. Of a remote dataset only the default
    split is loaded, to avoid a large download, unless `include_remote` is set.
    """
    splits = options.split
    if not splits and (include_remote or (isinstance(dataset, str | Path) and Path(dataset).exists())):
        splits = list_splits(dataset, options)
    if options.split or len(splits) > 1:
        return {split: load_split(dataset, options, split) for split in splits}
    clips = load_split(dataset, options, splits[0] if splits else None)
    return {clips[0].split: clips}


def load_named_splits(
    datasets: Sequence[str | Path], options: DataOptions, *, include_remote: bool = False
) -> dict[str, dict[str, list[Clip]]]:
    """Return `load_splits` of each of `datasets`, by its shortest distinct name."""
    short_names = [Path(name).resolve().name if Path(name).exists() else str(name) for name in datasets]
    names = select_distinct_names(short_names, list(map(str, datasets)))
    # One language per dataset is paired by index. All other values apply to every dataset.
    paired_names = ["language"] if len(options.language) == len(datasets) else []
    all_options = distribute_options(options, len(datasets), paired_names)
    return {
        name: load_splits(dataset, dataset_options, include_remote=include_remote)
        for name, dataset, dataset_options in zip(names, datasets, all_options, strict=True)
    }


def pool_splits(splits: Mapping[str, Sequence[Clip]]) -> list[Clip]:
    """Return the clips of all `splits`. If ids repeat across splits, each gets its split as a prefix."""
    clips = [clip for split_clips in splits.values() for clip in split_clips]
    if len({clip.key for clip in clips}) == len(clips):
        return clips
    return [replace(clip, id=f"{name}/{clip.id}") for name in splits for clip in splits[name]]
