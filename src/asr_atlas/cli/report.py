"""`asr-atlas report`: write the tables and figures of a set of runs."""

import argparse
import logging
from pathlib import Path

from asr_atlas.cli.options import add_options, add_overwrite, read_options
from asr_atlas.reports import FIGURE_FORMATS
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text, wrap_paragraphs

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `report` to `parser`."""
    parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="outputs of `eval`, or single runs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: DIR/report; NAME.html for one page")
    parser.add_argument("--figures", action="append", choices=FIGURE_FORMATS, help="default: all three")
    parser.add_argument(
        "--with-closed-text", action="store_true", help="also quote closed clips; do not share such a report"
    )
    parser.add_argument("--list-pseudonyms", action="store_true", help="print each pseudonym's original name")
    add_overwrite(parser)
    add_options(parser, ScoringOptions)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.reports.contents import build_report
    from asr_atlas.reports.html import open_report_output, save_report
    from asr_atlas.reports.terminal import build_reproduction_tables
    from asr_atlas.results.loading import score_run_directories

    path = arguments.out or arguments.runs[0] / "report"
    open_report_output(path, overwrite=arguments.overwrite)  # Fail before the runs are scored.
    results = score_run_directories(arguments.runs, read_options(arguments, ScoringOptions))
    report = build_report(results, with_closed_text=arguments.with_closed_text)
    page = save_report(report, path, arguments.figures or FIGURE_FORMATS, overwrite=arguments.overwrite)
    tables = [*build_reproduction_tables(results).values(), results.ranking.to_grid()]
    if arguments.list_pseudonyms:
        rows = sorted(report.pseudonyms.items())
        tables.insert(0, Grid(["Pseudonym", "Original"], rows, "The report's pseudonyms", key_columns=2))
    print(*map(to_text, tables), wrap_paragraphs(results.ranking.conclusion), sep="\n", end="")
    for notice in report.notices:
        logger.info("%s", notice)
    logger.info("Report: %s%s", page, "" if page == path else ", with tables/ and figures/ next to it")
    return 0
