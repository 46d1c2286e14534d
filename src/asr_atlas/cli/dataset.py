"""`asr-atlas dataset`: list, build and curate datasets."""

import argparse
import json
import logging
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from asr_atlas.cli.main import INCOMPLETE_STATUS
from asr_atlas.cli.options import add_action, add_options, add_output, add_overwrite, read_options
from asr_atlas.corpora.source_options import SourceOptions
from asr_atlas.systems.options import ModelOptions
from asr_atlas.tables.grid import strip_controls
from asr_atlas.tables.terminal import to_text
from asr_atlas.utils.errors import InputError, format_values, require_extra

if TYPE_CHECKING:
    from asr_atlas.api.selecting import DataOptions
    from asr_atlas.curation.review.decisions import Review

logger = logging.getLogger(__name__)

LEAK_STATUS = 1
_DATASET_HELP = "demo, a benchmark, a corpus, a Hub id, a manifest or a directory"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions of `dataset` to `parser`."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    add = partial(add_action, actions)
    _add_list(add("list", _run_list, "list the benchmarks and corpora that can be named"))
    _add_build(add("build", _run_build, "write a benchmark or any dataset as Parquet, with its card"))
    _add_restore(add("restore", _run_build, "add your local audio to a manifest-only dataset"))
    _add_stats(add("stats", _run_stats, "compare the durations, named entities and prosody of corpora"))
    _add_segment(add("segment", _run_segment, "cut long recordings into clips with draft transcripts"))
    _add_review(add("review", _run_review, "correct transcripts in a browser"))
    _add_split(add("split", _run_split, "make train, validation and test sets, or find leaks between them"))
    _add_synthesize(add("synthesize", _run_synthesize, "make natural, synthetic and mixed training sets"))
    _add_references(add("references", _run_references, "export references with digits for spelled numbers"))


def _read_data_options(arguments: argparse.Namespace, limit: int | None = None) -> "DataOptions":
    from asr_atlas.api.selecting import DataOptions

    return DataOptions(**read_options(arguments, SourceOptions).get_given(), limit=limit)


def _add_list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("benchmark", nargs="?", help="describe its parts, protocol and limits")
    parser.add_argument("--json", action="store_true", help="print the declarations and published tables")


def _run_list(arguments: argparse.Namespace) -> int:
    from asr_atlas.benchmarks import find_benchmark, list_benchmarks
    from asr_atlas.benchmarks.listing import format_benchmark, format_overview

    benchmark = find_benchmark(arguments.benchmark)
    if arguments.benchmark and benchmark is None:
        names = format_values([known.name for known in list_benchmarks()], 20)
        raise InputError(f"No benchmark is named {arguments.benchmark!r}. Use a .toml file or {names}.")
    if not arguments.json:
        print(format_benchmark(benchmark) if benchmark else format_overview())
    elif benchmark:
        print(json.dumps(benchmark.model_dump(mode="json"), ensure_ascii=False, indent=2))
    else:
        declarations = [known.model_dump(mode="json") for known in list_benchmarks()]
        print(json.dumps(declarations, ensure_ascii=False, indent=2))
    return 0


def _add_build(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="+", help=_DATASET_HELP)
    add_output(parser)
    parser.add_argument("--shareable", action="store_true", help="omit whatever may not be redistributed")
    parser.add_argument("--recompress", action="store_true", help="re-encode the audio as 16 kHz FLAC")
    parser.add_argument("--limit", type=int, metavar="N", help="a sample of N clips, by language and speaker")
    add_options(parser, SourceOptions)


def _add_restore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs=1, help="a Hub id, or the output of `dataset build --shareable`")
    add_output(parser)
    add_options(parser, SourceOptions)
    parser.set_defaults(shareable=False, recompress=False, limit=None)


def _run_build(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.datasets import run_build
    from asr_atlas.corpora.card import format_build_summary

    metadata = run_build(
        arguments.dataset,
        arguments.out,
        _read_data_options(arguments, arguments.limit),
        shareable=arguments.shareable,
        recompress=arguments.recompress,
        overwrite=arguments.overwrite,
        require_audio=arguments.action == "restore",
    )
    print(format_build_summary(metadata, arguments.out))
    return 0


def _add_stats(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="+", help=_DATASET_HELP)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write the tables and histograms here")
    add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="default: corpus, domain and language"
    )
    parser.add_argument("--skip", action="append", default=[], choices=("entities", "prosody"))
    parser.add_argument("--spacy-model", metavar="NAME", help="a package or directory (default: by language)")
    add_options(parser, SourceOptions)


def _run_stats(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.selecting import load_named_splits, pool_splits
    from asr_atlas.corpora.source_files import find_local_paths
    from asr_atlas.curation import statistics

    output = None
    if arguments.out:
        inputs = find_local_paths(arguments.dataset)
        output = statistics.open_statistics_output(arguments.out, inputs, overwrite=arguments.overwrite)
    datasets = load_named_splits(arguments.dataset, _read_data_options(arguments))
    clips = {name: pool_splits(splits) for name, splits in datasets.items()}
    result = statistics.compute_statistics(
        clips, by=arguments.by, skip=arguments.skip, spacy_model=arguments.spacy_model
    )
    if output:
        statistics.write_statistics(result, output)
    if arguments.json:
        print(json.dumps(result.to_json(), indent=2))
    else:
        print(*map(to_text, statistics.build_statistics_tables(result).values()), *result.notes, sep="\n")
    return 0


def _add_segment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", type=Path, help="media files, or a directory per source")
    parser.add_argument("--language", required=True, metavar="TAG", help="the spoken language, such as ro")
    add_output(parser)
    parser.add_argument("--model", default="openai/whisper-large-v3-turbo", help="default: %(default)s")
    parser.add_argument("--max-seconds", type=float, default=10.0, metavar="S", help="per clip (default: 10)")
    parser.add_argument("--name", help="the corpus's name (default: the name of DIR)")
    add_options(parser, ModelOptions, "revision", "device", "batch_size")


def _run_segment(arguments: argparse.Namespace) -> int:
    from asr_atlas.curation.segmentation.segmenter import segment_recordings

    result = segment_recordings(
        arguments.recordings,
        arguments.out,
        arguments.model,
        arguments.language,
        options=read_options(arguments, ModelOptions),
        max_seconds=arguments.max_seconds,
        corpus=arguments.name,
        overwrite=arguments.overwrite,
    )
    print(to_text(result.build_table()))
    print(f"The drafts are machine output. Correct them with: asr-atlas dataset review {arguments.out} ...")
    for failure in result.failures:
        logger.error("Not segmented: %s", failure)
    return INCOMPLETE_STATUS if result.failures else 0


def _add_review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="the output of `segment`, or any dataset")
    add_output(parser)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--reviewer", metavar="NAME", help="the reviewer's name; a second name cross-checks")
    mode.add_argument("--export", action="store_true", help="write the reviewed dataset; start no server")
    parser.add_argument("--settle", action="store_true", help="show the clips on which reviewers disagree")
    parser.add_argument("--port", type=int, metavar="N", help="default: the first free one from 7860")
    add_options(parser, SourceOptions)


def _run_review(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.selecting import load_splits, pool_splits
    from asr_atlas.curation.review.decisions import Review, build_review_table

    if Path(arguments.dataset).resolve() == arguments.out.resolve():
        raise InputError("--out is the dataset itself, whose rejected clips would be lost. Use another.")
    clips = pool_splits(load_splits(arguments.dataset, _read_data_options(arguments)))
    review = Review(clips, arguments.out, overwrite=arguments.overwrite, sources=[arguments.dataset])
    if not arguments.export:
        _serve_review(review, arguments)
    review.refresh()
    print(to_text(build_review_table(review.states)))
    written = review.write()
    draft_count = sum(clip.text_origin == "machine" for clip in written)
    print(f"{len(written):,} clips are in {arguments.out}. {draft_count:,} of them are still machine drafts.")
    return 0


def _serve_review(review: "Review", arguments: argparse.Namespace) -> None:
    with require_extra("curation"):
        from asr_atlas.app.review import build_review_page
        from asr_atlas.app.server import launch

    # "Ana" and "ana" must not count as two independent reviewers.
    reviewer = " ".join(arguments.reviewer.casefold().split())
    if not reviewer:
        raise InputError("--reviewer is empty. Give a name.")
    page = build_review_page(review, reviewer, settling=arguments.settle)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        launch(page, port=arguments.port, block=False)
        logger.info("Open that address. Each edit is saved at once; Ctrl+C writes the dataset.")
        while True:
            time.sleep(1)
    page.close(verbose=False)


def _add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="+", help="a directory, a manifest or a Hub id; several are pooled")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--out", type=Path, metavar="DIR", help="where to write the split dataset")
    mode.add_argument("--check", action="store_true", help="only find leaks between the splits and datasets")
    add_overwrite(parser, "the dataset in DIR")
    parser.add_argument(
        "--folds", default="17/2/1", metavar="T/V/T", help="fold counts (default: %(default)s)"
    )
    parser.add_argument(
        "--together", choices=("recording", "speaker"), help="kept in one fold (default: both)"
    )
    parser.add_argument("--leave-out", choices=("flagged", "unreviewed"), help="the machine drafts to omit")
    parser.add_argument("--seed", type=int, default=0)
    add_options(parser, SourceOptions)


def _run_split(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.curation import find_leaks, parse_layout, write_split_dataset
    from asr_atlas.corpora.group_keys import GROUP_FIELDS

    layout, options = parse_layout(arguments.folds), _read_data_options(arguments)
    together = arguments.together
    group_fields = [field for field in GROUP_FIELDS if together is None or field in ("audio", together)]
    if arguments.check:
        table, leaks, notes = find_leaks(arguments.dataset, options, group_fields)
        print(to_text(table), *map(strip_controls, leaks or ["No leak was found."]), *notes, sep="\n")
        return LEAK_STATUS if leaks else 0
    table, notes = write_split_dataset(
        arguments.dataset,
        arguments.out,
        options,
        layout=layout,
        group_fields=group_fields,
        leave_out=arguments.leave_out,
        seed=arguments.seed,
        overwrite=arguments.overwrite,
    )
    print(to_text(table), *notes, sep="\n")
    return 0


def _add_synthesize(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="any dataset, or a .txt file with a sentence on each line")
    add_output(parser)
    parser.add_argument("--engine", default="espeak-ng", help="espeak-ng (the default) or elevenlabs[:MODEL]")
    parser.add_argument("--voice", action="append", default=[], help="a name or id; repeatable")
    parser.add_argument("--hours", type=float, help="also write natural, synthetic and mixed sets this long")
    parser.add_argument("--validation-hours", type=float, metavar="HOURS", help="default: a third of --hours")
    parser.add_argument("--concurrency", type=int, metavar="N", help="default: all cores; 2 for ElevenLabs")
    parser.add_argument("--seed", type=int, default=0)
    add_options(parser, SourceOptions)


def _run_synthesize(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.curation import synthesize_dataset
    from asr_atlas.curation.synthesis.engines import open_engine

    table, failures = synthesize_dataset(
        arguments.dataset,
        arguments.out,
        _read_data_options(arguments),
        open_engine(arguments.engine, arguments.voice, arguments.concurrency),
        train_hours=arguments.hours,
        validation_hours=arguments.validation_hours,
        seed=arguments.seed,
        overwrite=arguments.overwrite,
    )
    print(to_text(table), end="")
    for failure in failures:
        logger.error("Not synthesized: %s", strip_controls(failure))
    if failures:
        logger.error("To retry those, rerun the command with --overwrite. The rest is not synthesized again.")
    return INCOMPLETE_STATUS if failures else 0


def _add_references(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help=_DATASET_HELP)
    add_output(parser)
    parser.add_argument("--machine-references", action="store_true", help="accept unreviewed transcripts")
    add_options(parser, SourceOptions)


def _run_references(arguments: argparse.Namespace) -> int:
    from asr_atlas.api.selecting import select
    from asr_atlas.corpora.source_files import bypass_build
    from asr_atlas.curation.references import export_references

    sources = [bypass_build(arguments.dataset, arguments.out)]
    selection, _ = select(sources, _read_data_options(arguments))
    clips = selection.clips
    count = export_references(
        clips,
        arguments.out,
        allow_drafts=arguments.machine_references,
        overwrite=arguments.overwrite,
        sources=sources,
    )
    print(f"{count:,} of {len(clips):,} clips gained references. See references.jsonl in {arguments.out}.")
    return 0
