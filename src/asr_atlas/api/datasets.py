"""Loading any dataset as clips, and building it as a directory of Parquet shards with a card."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asr_atlas.api import selecting
from asr_atlas.api.options import document_options, parse_keywords
from asr_atlas.api.selecting import DataOptions, wrap_in_list
from asr_atlas.benchmarks.source import BenchmarkSource
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.metadata import DatasetMetadata
from asr_atlas.corpora.sampling import sample_clips
from asr_atlas.corpora.source_files import bypass_build
from asr_atlas.corpora.source_options import ChannelNumbering, TimeUnit
from asr_atlas.corpora.sources.base import DatasetSource
from asr_atlas.corpora.sources.memory import use_content_cache_keys
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.utils.options import OneOrMany, StrPath


@document_options(DataOptions)
def load_clips(
    dataset: Any,
    *,
    language: OneOrMany[str] = (),
    split: OneOrMany[str] = (),
    config: OneOrMany[str] = (),
    corpus: OneOrMany[str] = (),
    copy: OneOrMany[StrPath] | Mapping[str, StrPath] = (),
    dataset_revision: str | None = None,
    streaming: bool = False,
    audio_folder: StrPath | None = None,
    encoding: str | None = None,
    time_unit: TimeUnit | None = None,
    channel_numbering: ChannelNumbering | None = None,
    columns: Mapping[str, str] | None = None,
    audio_column: str | None = None,
    text_column: str | None = None,
    reference_column: str | None = None,
    id_column: str | None = None,
    language_column: str | None = None,
    speaker_column: str | None = None,
    sex_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    duration_column: str | None = None,
    channel_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> list[Clip]:
    """Return the clips of `dataset`, as `evaluate_model` would read them. Audio is decoded on demand.

    Args:
        dataset: The name of a benchmark or corpus, "demo", a Hub id, a path, a `datasets` object, a
            DataFrame, a list of dicts or of clips, or a list of these. In memory, audio is a path, the bytes
            of a file, a torchcodec decoder or `{"array": ..., "sampling_rate": ...}`.

    Returns:
        The clips in dataset order. The list, or any part of it, is itself accepted as a dataset.

    Raises:
        InputError: If an option or the dataset is invalid.
        ServiceError: If a download fails.
    """
    selection, _ = selecting.select(wrap_in_list(dataset), parse_keywords(DataOptions, locals()))
    return list(selection.clips)


@document_options(DataOptions)
def build_dataset(
    dataset: Any,
    out: StrPath,
    *,
    shareable: bool = False,
    recompress: bool = False,
    overwrite: bool = False,
    language: OneOrMany[str] = (),
    split: OneOrMany[str] = (),
    config: OneOrMany[str] = (),
    corpus: OneOrMany[str] = (),
    copy: OneOrMany[StrPath] | Mapping[str, StrPath] = (),
    dataset_revision: str | None = None,
    streaming: bool = False,
    audio_folder: StrPath | None = None,
    encoding: str | None = None,
    time_unit: TimeUnit | None = None,
    channel_numbering: ChannelNumbering | None = None,
    columns: Mapping[str, str] | None = None,
    audio_column: str | None = None,
    text_column: str | None = None,
    reference_column: str | None = None,
    id_column: str | None = None,
    language_column: str | None = None,
    speaker_column: str | None = None,
    sex_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    duration_column: str | None = None,
    channel_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> DatasetMetadata:
    """Write `dataset` as Parquet shards with a card, like `asr-atlas dataset build`. A repeated call resumes.

    Args:
        dataset: Anything that `load_clips` takes. A built dataset keeps all its splits unless `split` is set.
        out: The output directory. `datasets.load_dataset` and `evaluate_model` both open it.
        shareable: Exclude closed corpora, and only list audio that may not be re-hosted.
        recompress: Store audio as 16 kHz FLAC instead of in its original format.
        overwrite: Replace another dataset, or edited files, in `out`.

    Returns:
        The content of atlas.json: the files, and the size of each language, split and corpus.

    Raises:
        InputError: If an option, the dataset or a clip's audio is invalid, or if `out` has other data.
        ServiceError: If a download fails.
    """
    options, directory = parse_keywords(DataOptions, locals()), Path(out).expanduser()
    return run_build(
        wrap_in_list(dataset),
        directory,
        options,
        shareable=shareable,
        recompress=recompress,
        overwrite=overwrite,
    )


def run_build(
    datasets: Sequence[object],
    output_directory: Path,
    options: DataOptions | None = None,
    *,
    address: str | None = None,
    shareable: bool = False,
    recompress: bool = False,
    overwrite: bool = False,
    require_audio: bool = False,
    transform: Callable[[list[Clip], CardFields], tuple[list[Clip], CardFields]] | None = None,
) -> DatasetMetadata:
    """Implement `build_dataset`, and the commands that restore and publish a dataset.

    `address` is the dataset's name in the card's examples. `require_audio` makes missing audio an error.
    `transform` is applied to the clips and the card's fields just before they are written.
    """
    options = options or DataOptions()
    datasets = [bypass_build(dataset, output_directory) for dataset in datasets]
    loaded = selecting.load_datasets(datasets, options, all_built_splits=True)
    for split in loaded:
        is_required = require_audio or (not split.clips and not shareable)
        selecting.report_missing_data(split, is_required=is_required)
    clips = selecting.merge_clips(loaded, include_missing=True)
    is_single_dataset = len({split.source.name for split in loaded}) == 1
    card = _inherit_card_fields(loaded[0].source) if is_single_dataset else None
    card = card or CardFields(title=output_directory.absolute().name)
    if options.limit is not None and options.limit < len(clips):
        # A sample must not have the benchmark's name.
        notes = [*card.notes, f"This is a sample of {options.limit:,} of the {len(clips):,} clips."]
        card = replace(card, title=f"A sample of {card.title}", notes=notes, benchmark=None)
        clips = sample_clips(clips, options.limit, options.seed)
    card = replace(card, address=address or card.address)
    if not options.streaming:
        # A repeated build is recognized by the cache keys of its audio.
        clips = use_content_cache_keys(clips)
    if transform:
        clips, card = transform(clips, card)
    return write_dataset(
        clips,
        output_directory,
        card,
        shareable=shareable,
        recompress=recompress,
        overwrite=overwrite,
        sources=datasets,
    )


def _inherit_card_fields(source: DatasetSource) -> CardFields | None:
    """Return the card fields of a benchmark or a built dataset, or None for other sources."""
    if isinstance(source, BenchmarkSource):
        benchmark = source.benchmark
        # The paths of a user's benchmark are private.
        parts = [part.model_copy(update={"source": ""}) if part.source else part for part in benchmark.parts]
        public_benchmark = benchmark.model_copy(update={"parts": tuple(parts)})
        return CardFields(
            title=benchmark.title,
            description=benchmark.description,
            notes=benchmark.limits,
            citation=benchmark.citation,
            closed=[corpus.name for corpus in benchmark.corpora if corpus.closed],
            benchmark=public_benchmark.model_dump(mode="json", exclude_defaults=True),
        )
    if source.metadata:
        return CardFields(**source.metadata.model_dump(include={"title", "description", "notes", "citation"}))
    return None
