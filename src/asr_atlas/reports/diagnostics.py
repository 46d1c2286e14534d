"""Tables of empty, looping and wrong-script outputs, and of the most frequent errors."""

from collections.abc import Mapping
from itertools import islice, zip_longest

from asr_atlas.reports.tables import build_grid, build_system_grid
from asr_atlas.results.outputs import Diagnosis
from asr_atlas.results.ranking import RankedSystem, Ranking
from asr_atlas.scoring.diagnostics import Confusion, Confusions
from asr_atlas.tables.grid import Grid

FAILURE_NAMES = {"empty": "Empty", "looping": "Looping", "wrong_script": "Wrong script"}
_MAX_CELL_CHARACTERS = 40
_MAX_CONFUSIONS = 10


def build_failure_counts_table(ranking: Ranking, diagnoses: Mapping[str, Diagnosis]) -> Grid:
    """Return the number of failed outputs of each kind, for the systems that have one of `diagnoses`."""
    systems = [system for system in ranking.systems if system.name in diagnoses]
    rows = [
        [f"{count:,}" for count in (diagnosis.clip_count, *diagnosis.failure_counts.values())]
        for diagnosis in (diagnoses[system.name] for system in systems)
    ]
    header, notes = ["Clips", *FAILURE_NAMES.values()], ["The error rates include them."]
    return build_system_grid(systems, header, rows, "Empty, looping and wrong-script outputs", notes)


def build_failed_clips_table(
    ranking: Ranking, diagnoses: Mapping[str, Diagnosis], max_count: int | None = None
) -> Grid:
    """Return every failed output in `diagnoses`, or each system's first `max_count` of each kind."""
    systems, rows, note = [], [], ""
    for system in ranking.systems:
        if system.name not in diagnoses:
            continue
        for kind, clips in diagnoses[system.name].failures.items():
            for clip in clips[:max_count]:
                rows.append([clip.id, clip.language, FAILURE_NAMES[kind].lower(), _truncate(clip.prediction)])
                systems.append(system)
            if max_count and len(clips) > max_count:
                note = f"Each system's first {max_count} of a kind. `asr-atlas score --diagnostics` has all."
    header = ["Clip", "Language", "Kind", "Output"]
    return build_system_grid(systems, header, rows, "The failed outputs", [note], text_columns=header)


def build_confusions_table(system: RankedSystem, language: str, confusions: Confusions) -> Grid:
    """Return the most frequent substitutions, deletions and insertions of `system` in `language`."""
    by_rank = zip_longest(confusions["substitutions"], confusions["deletions"], confusions["insertions"])
    rows = [
        [cell for confusion in row for cell in _format_confusion(confusion)]
        for row in islice(by_rank, _MAX_CONFUSIONS)
    ]
    header = ["Substituted", "Times", "Deleted", "Times", "Inserted", "Times"]
    title = f"{system.label}: most frequent errors in {language}"
    return build_grid(
        [[system]] * len(rows), header, rows, title, text_columns=["Substituted", "Deleted", "Inserted"]
    )


def _format_confusion(confusion: Confusion | None) -> tuple[str, str]:
    if confusion is None:
        return "", ""
    sides = filter(None, (confusion["reference"], confusion["prediction"]))
    text = " → ".join(_truncate(side) if side.strip() else "(space)" for side in sides)
    return text, f"{confusion['count']:,}"


def _truncate(text: str) -> str:
    return text if len(text) <= _MAX_CELL_CHARACTERS else f"{text[: _MAX_CELL_CHARACTERS - 1]}…"
