"""Caveats: conditions that limit the validity of an error rate. Every table and chart shows them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from asr_atlas.scoring.comparison import SystemRank
from asr_atlas.scoring.error_rate import Macro
from asr_atlas.utils.formatting import format_count, join_words

# The symbol of each label, from the most severe to the least.
SYMBOLS = {
    "incomplete": "†",
    "stale": "⊘",
    "own drafts": "≡",
    "machine references": "◊",
    "partial": "*",
    "estimated": "≈",
    "not comparable": "≠",
    "unsupported": "‡",
    "possibly contaminated": "§",
    "simulated": "¶",
    "synthetic": "°",
    "rescored": "∆",
}


class Caveat(NamedTuple):
    """A key of `SYMBOLS` and its reason. `languages` is empty if it concerns the whole result."""

    label: str
    reason: str
    languages: tuple[str, ...] = ()


def find_language_caveats(languages: Sequence[str]) -> list[Caveat]:
    """Return the caveat for the spoken `languages` whose output is not in the references' language."""
    reason = "it writes another language than the references, so it is not ranked"
    caveat = Caveat("not comparable", f"for {join_words(languages)} {reason}", tuple(languages))
    return [caveat] if languages else []


def find_average_caveats(macro: Macro) -> Iterator[Caveat]:
    """Yield the caveats that follow from the clips in the average `macro`."""
    if macro["partial"]:
        reason = f"an average over {macro['coverage']}, not the benchmark's score"
        yield Caveat("partial", f"{reason}; it lacks {join_words(macro['missing'])}")
    if count := macro["machine_references"]:
        reason = f"the references of {format_count(count, 'clip')} are unreviewed machine output"
        yield Caveat("machine references", reason)


def find_comparison_caveats(rank: SystemRank, known: Iterable[Caveat]) -> Iterator[Caveat]:
    """Yield the caveats that follow from comparing a system with others. `known` are its other caveats."""
    if rank["missing"]:
        yield Caveat("partial", f"not ranked, since it lacks {join_words(rank['missing'])}")
    if rank["missing_clips"] and not has_caveat(known, "incomplete"):
        yield Caveat("incomplete", f"it lacks {format_count(rank['missing_clips'], 'clip')} that others have")
    if rank["stale_clips"]:
        yield Caveat("stale", "it was run on different test data, so it is not ranked; evaluate it again")
    if count := rank["own_drafts"]:
        reason = "are its own output, and are excluded from its paired tests"
        yield Caveat("own drafts", f"the references of {format_count(count, 'clip')} {reason}")


def has_caveat(caveats: Iterable[Caveat], label: str) -> bool:
    """Return whether one of `caveats` has `label`."""
    return any(caveat.label == label for caveat in caveats)


def sort_caveats(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Return `caveats`, the most severe first."""
    return sorted(caveats, key=lambda caveat: list(SYMBOLS).index(caveat.label))


def format_symbols(caveats: Iterable[Caveat]) -> str:
    """Return the distinct symbols of `caveats`, as in "†≈"."""
    return "".join(dict.fromkeys(SYMBOLS[caveat.label] for caveat in caveats))


def format_labels(caveats: Iterable[Caveat]) -> str:
    """Return the distinct labels of `caveats`, as in "incomplete, estimated"."""
    return ", ".join(dict.fromkeys(caveat.label for caveat in caveats))


def format_legend(caveats: Iterable[Caveat]) -> str:
    """Return the symbols of `caveats` with their labels, as in "† incomplete; ≈ estimated.", or ""."""
    entries = dict.fromkeys(f"{SYMBOLS[caveat.label]} {caveat.label}" for caveat in sort_caveats(caveats))
    return f"{'; '.join(entries)}." if entries else ""


def format_caveat_notes(caveats: Mapping[str, Sequence[Caveat]]) -> list[str]:
    """Return a sentence for each distinct caveat in `caveats`, which is keyed by system name.

    A sentence lists the affected systems, unless the caveat applies to all of them.
    """
    names_by_caveat = defaultdict(list)
    for name, system_caveats in caveats.items():
        for caveat in system_caveats:
            names_by_caveat[caveat].append(name)
    notes = []
    for caveat in sort_caveats(names_by_caveat):
        names = names_by_caveat[caveat]
        scope = "" if len(names) == len(caveats) else f" ({join_words(names)})"
        notes.append(f"{SYMBOLS[caveat.label]} {caveat.label}{scope}: {caveat.reason}.")
    return notes
