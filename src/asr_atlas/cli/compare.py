"""`asr-atlas compare`: which differences between systems are statistically significant."""

import argparse
from pathlib import Path

from asr_atlas.cli.transcript_options import add_transcript_options, print_json, print_tables, read_results
from asr_atlas.tables.terminal import wrap_paragraphs
from asr_atlas.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `compare` to `parser`."""
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="transcript files or runs")
    add_transcript_options(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.reports.tables import build_comparison_tables, build_groups_table, build_leaders_table

    results = read_results(arguments.files, arguments)
    ranking = results.ranking
    if len(ranking.systems) < 2:
        raise InputError(
            f"{arguments.files[0]} holds one system. Add a second file, or use `asr-atlas score`."
        )
    if arguments.format == "json":
        print_json({"verdict": ranking.conclusion, **results})
        return 0
    tables = build_comparison_tables(results)
    if comparisons := results.compare_by_language():
        tables["leaders"] = build_leaders_table(ranking, comparisons, str)
    print_tables(tables | {"groups": build_groups_table(results)}, list(tables), arguments)
    if arguments.format == "text" and not arguments.table:
        print(f"\n{wrap_paragraphs(ranking.conclusion)}", end="")
    return 0
