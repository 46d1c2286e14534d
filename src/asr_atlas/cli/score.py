"""`asr-atlas score`: score a file of transcripts, or rescore a run directory."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asr_atlas.cli.main import INCOMPLETE_STATUS
from asr_atlas.cli.transcript_options import add_transcript_options, print_json, print_tables, read_results
from asr_atlas.utils.errors import InputError

if TYPE_CHECKING:
    from asr_atlas.results.model import Results
    from asr_atlas.results.outputs import Diagnosis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `score` to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="a file of predictions, or a run directory")
    output = add_transcript_options(parser)
    output.add_argument(
        "--alignments",
        nargs="?",
        type=int,
        const=sys.maxsize,
        default=0,
        metavar="N",
        help="align the clips that have errors, or each language's N worst",
    )
    output.add_argument("--diagnostics", action="store_true", help="list failed outputs and frequent errors")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.reports import tables, terminal

    is_plain_text = arguments.format == "text" and not arguments.table
    can_align = is_plain_text or arguments.format == "json"
    if arguments.alignments < 0 or (arguments.alignments and not can_align):
        raise InputError("--alignments takes a number above 0, and goes with plain text output or --json.")
    results = read_results([arguments.file], arguments)
    diagnoses = _diagnose_systems(
        results, arguments, worst_count=0 if is_plain_text else arguments.alignments
    )
    diagnostics = terminal.build_diagnostic_tables(results, diagnoses, is_detailed=arguments.diagnostics)
    if arguments.format == "json":
        print_json(_build_document(results, diagnoses, arguments))
    elif is_plain_text:
        if arguments.alignments:
            for alignment in terminal.render_alignments(results, arguments.alignments):
                print(alignment, end="\n\n")
        print(terminal.render_results(results, list(diagnostics.values())))
    else:
        grids = tables.build_comparison_tables(results)
        if len(results["systems"]) == 1:
            [(system, scores)] = results.iter_systems()
            details = tables.build_detail_tables(system, scores, format_language=str)
            grids = {"ranking": grids["ranking"], **details}
        grids |= diagnostics | terminal.build_reproduction_tables(results)
        default_names = ["groups"] if arguments.format == "csv" else list(grids)
        print_tables(grids | {"groups": tables.build_groups_table(results)}, default_names, arguments)
    is_unfinished = any(system.counts.pending_clips for system in results.scored.by_name.values())
    return INCOMPLETE_STATUS if is_unfinished else 0


def _diagnose_systems(
    results: "Results", arguments: argparse.Namespace, worst_count: int
) -> dict[str, "Diagnosis"]:
    diagnoses = {}
    for name in results.scored.by_name:
        if output := results.scored.load_output(name):
            confusion_rows = range(len(output.counts) if arguments.diagnostics else 0)
            diagnoses[name] = output.diagnose(confusion_rows, worst_count)
        elif arguments.alignments or arguments.diagnostics:
            raise InputError(
                f"{arguments.file} lacks its transcripts or its custom normalizer, so only its counts can be "
                "shown. Leave out --alignments and --diagnostics, or name a --normalizer."
            )
    return diagnoses


def _build_document(
    results: "Results", diagnoses: Mapping[str, "Diagnosis"], arguments: argparse.Namespace
) -> dict[str, Any]:
    """Return the JSON output: a single system's record, or the best system's rates and every record."""
    systems = [{"wer": scores["wer"], "cer": scores["cer"], **scores} for scores in results["systems"]]
    for record in systems:
        if not (diagnosis := diagnoses.get(record["name"])):
            continue
        record["failures"] = {kind: [clip.id for clip in clips] for kind, clips in diagnosis.failures.items()}
        if arguments.diagnostics:
            record["confusions"] = diagnosis.confusions
        if arguments.alignments:
            record["alignments"] = [
                {"id": clip.id, "language": clip.language, "unit": clip.unit, "edits": clip.edits}
                for clips in diagnosis.worst_clips.values()
                for clip in clips
            ]
    if len(systems) == 1:
        return systems[0]
    best = {key: systems[0][key] for key in ("wer", "cer", "name")}
    return {**best, "systems": systems, "comparison": results["comparison"]}
