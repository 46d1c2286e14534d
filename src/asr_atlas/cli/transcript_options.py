"""The input and output options that `score` and `compare` share."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr_atlas.cli.options import add_options, read_options
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.tables.export import FORMATS
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.options import FileOptions
from asr_atlas.utils.errors import InputError, format_values

if TYPE_CHECKING:
    from asr_atlas.results.model import Results


def add_transcript_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options of `score` and `compare` to `parser`, and return the group of output options."""
    add_options(parser, FileOptions, store_once=True)
    add_options(parser, ScoringOptions)
    output = parser.add_argument_group("output")
    output.add_argument("--format", choices=(*FORMATS, "json"), default="text", help="default: text")
    output.add_argument("--json", action="store_const", const="json", dest="format", help="--format json")
    output.add_argument("--table", metavar="NAME", help="one table: ranking, pairs, sex, by-language ...")
    return output


def read_results(paths: Sequence[Path], arguments: argparse.Namespace) -> "Results":
    """Return the results of the transcript files or runs at `paths`, with the options in `arguments`."""
    from asr_atlas.results.loading import score_paths

    return score_paths(paths, read_options(arguments, FileOptions), read_options(arguments, ScoringOptions))


def print_json(document: Mapping[str, Any]) -> None:
    """Print `document` with the version of its format."""
    from asr_atlas.results.model import FORMAT_VERSION

    print(json.dumps({**document, "format_version": FORMAT_VERSION}, ensure_ascii=False, indent=2))


def print_tables(
    tables: Mapping[str, Grid], default_names: Sequence[str], arguments: argparse.Namespace
) -> None:
    """Print the table that --table names, or else `default_names`. CSV gets only the first of those."""
    names = default_names[:1] if arguments.format == "csv" else default_names
    if name := arguments.table:
        if name not in tables:
            raise InputError(f"--table: there is no table {name!r}. Choose from {format_values(tables, 20)}.")
        names = [name]
    print("\n".join(FORMATS[arguments.format](tables[name]) for name in names), end="")
