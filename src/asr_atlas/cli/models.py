"""`asr-atlas models`: list and filter the catalogue of systems."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text

if TYPE_CHECKING:
    from asr_atlas.systems.catalogue import CatalogueEntry

_ANSWERS = {True: "yes", False: "no", None: "?"}
_MAX_ENTRIES_WITH_NOTES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `models` to `parser`."""
    parser.add_argument("words", nargs="*", metavar="WORD", help="each must occur in the name or the family")
    parser.add_argument("--language", action="append", metavar="TAG", help="must be supported; repeatable")
    parser.add_argument("--commercial", action="store_true", help="keep those known to allow commercial use")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--open", action="store_true", help="keep those with open weights")
    kind.add_argument("--services", action="store_true", help="keep the services")
    parser.add_argument("--max-parameters", type=_parse_count, metavar="N", help="such as 600M or 2B")
    parser.add_argument("--json", action="store_true", help="print all metadata as JSON")
    parser.set_defaults(run=_run)


def _parse_count(text: str) -> float:
    scale = {"M": 1e6, "B": 1e9}.get(text[-1:].upper())
    try:
        return float(text[:-1]) * scale if scale else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count such as 600M or 2B") from None


def _run(arguments: argparse.Namespace) -> int:
    from asr_atlas.systems.catalogue import list_entries
    from asr_atlas.text.languages import canonicalize_language

    languages = list(map(canonicalize_language, arguments.language or ()))
    entries = [entry for entry in list_entries() if _matches_filters(entry, languages, arguments)]
    entries.sort(key=lambda entry: not entry.open_weights)
    if arguments.json:
        print(json.dumps([_build_record(entry, languages) for entry in entries], indent=2))
    else:
        print(to_text(_build_table(entries, languages)) if entries else "No system in the catalogue matches.")
    return 0


def _matches_filters(
    entry: "CatalogueEntry", languages: Sequence[str], arguments: argparse.Namespace
) -> bool:
    max_parameters = arguments.max_parameters
    return (
        all(word.lower() in f"{entry.id} {entry.family}".lower() for word in arguments.words)
        and all(entry.supports(language) is not False for language in languages)
        and (not arguments.commercial or entry.commercial_use is True)
        and (not arguments.open or entry.open_weights is True)
        and (not arguments.services or entry.open_weights is False)
        and (max_parameters is None or (entry.parameters is not None and entry.parameters <= max_parameters))
    )


def _build_record(entry: "CatalogueEntry", languages: Sequence[str]) -> dict[str, object]:
    support = {"supports": {tag: entry.supports(tag) for tag in languages}} if languages else {}
    return {"id": entry.id, **entry.to_metadata(), **support, "note": entry.note or None}


def _build_table(entries: Sequence["CatalogueEntry"], languages: Sequence[str]) -> Grid:
    from asr_atlas.results.formatting import format_parameters

    rows, notes = [], []
    for entry in entries:
        size = format_parameters(entry.parameters) if entry.parameters else "?"
        support = [_ANSWERS[entry.supports(tag)] for tag in languages] or [_format_languages(entry)]
        rows.append([entry.id, size, entry.license or "?", _ANSWERS[entry.commercial_use], *support])
        if entry.note and len(entries) <= _MAX_ENTRIES_WITH_NOTES:
            notes.append(f"{entry.id}: {entry.note}")
    notes.append("?: not known. Any other checkpoint of these families runs too. --json gives all metadata.")
    text_columns = ["Licence", "Commercial", *(languages or ["Languages"])]
    return Grid(["Model", "Size", *text_columns], rows, notes=notes, text_columns=text_columns)


def _format_languages(entry: "CatalogueEntry") -> str:
    if entry.has_more_languages:
        return "many"
    if len(entry.languages) > 3:
        return str(len(entry.languages))
    return " ".join(entry.languages) or "?"
