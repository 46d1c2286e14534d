"""The durations, named entities and prosody of corpora, as in RO-N3WS's tables 2 to 4."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from asr_atlas.corpora.clip import Clip
from asr_atlas.curation.duplicates import group_by_key
from asr_atlas.curation.entities import Entities, count_entities, get_default_pipeline
from asr_atlas.curation.measurement import Prosody, measure_audio, measure_durations, measure_prosody
from asr_atlas.reports.plots import plot_histogram
from asr_atlas.results.formatting import ABSENT
from asr_atlas.tables.export import save_grid, to_markdown
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.files import write_json
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since

_FORMAT_VERSION = 1
_PROSODY_FIELDS = Prosody._fields[1:]
_SOURCE_FIELDS = ("corpus", "domain", "language")
_LABEL_FIELDS = (*_SOURCE_FIELDS, "split", "speaker", "sex", "age", "recording", "text_origin", "synthetic")
# Grouping by speaker or recording can give thousands of groups.
_MAX_HISTOGRAMS = 40
_JSON_FILE, _SUMMARY_FILE, _HISTOGRAM_FILES = "stats.json", "stats.md", "durations-[0-9]*.svg"
_OPTIONAL_FILES = (_HISTOGRAM_FILES, "entities.csv", "entities.tex", "prosody.csv", "prosody.tex")


@dataclass(frozen=True)
class Statistics:
    """The summary and the clip durations of each group. A dataset's subgroups precede the dataset itself."""

    groups: dict[str, dict[str, Any]]
    durations: dict[str, list[float]]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the content of stats.json."""
        return {"format": _FORMAT_VERSION, "groups": self.groups, "notes": self.notes}


def compute_statistics(
    datasets: Mapping[str, Sequence[Clip]],
    *,
    by: Sequence[str] = (),
    skip: Collection[str] = (),
    spacy_model: str | None = None,
) -> Statistics:
    """Return the statistics of the named `datasets`.

    Args:
        datasets: The clips of each dataset.
        by: The fields or extra columns that define subgroups; by default corpus, domain and language.
        skip: The analyses to omit: "entities" and "prosody".
        spacy_model: The pipeline for all clips; by default that of each clip's language, if it is installed.
    """
    clips = [clip for members in datasets.values() for clip in members]
    groups = _group_clips(datasets, by or _SOURCE_FIELDS)
    entities, notes = ({}, []) if "entities" in skip else _find_entities(clips, spacy_model)
    if "prosody" in skip:
        measurements = np.array(list(map(Prosody, measure_durations(clips))))
    else:
        measurements = np.array(list(measure_audio(measure_prosody, clips, "Prosody", processes=True)))
    statistics = Statistics(groups={}, durations={}, notes=notes)
    for name, indices in groups.items():
        seconds, *prosody = measurements[indices].T  # One column for each field of `Prosody`.
        has_entities = all(index in entities for index in indices)
        statistics.durations[name] = seconds.tolist()
        statistics.groups[name] = {
            "clips": len(indices),
            "synthetic_clips": sum(clips[index].synthetic for index in indices),
            "machine_drafts": sum(clips[index].text_origin == "machine" for index in indices),
            "seconds": {
                "total": float(seconds.sum()),
                "min": float(seconds.min()),
                "max": float(seconds.max()),
                "mean": float(seconds.mean()),
                "deviation": float(seconds.std()),
            },
            "prosody": None if "prosody" in skip else _summarize_prosody(prosody),
            "entities": _summarize_entities([entities[index] for index in indices]) if has_entities else None,
        }
    return statistics


def _group_clips(datasets: Mapping[str, Sequence[Clip]], by: Sequence[str]) -> dict[str, list[int]]:
    """Return each group's indices into the concatenated `datasets`. Constant columns define no subgroups."""
    groups, offset = {}, 0
    for name, clips in datasets.items():
        columns = [_get_column(clips, column, name) for column in by]
        rows = zip(*(column for column in columns if len(set(column)) > 1), strict=True)
        labels = (" ".join(filter(None, row)) or "unknown" for row in rows)
        for label, indices in sorted(group_by_key(labels).items()):
            groups[f"{name}: {label}"] = [offset + index for index in indices]
        groups[name] = list(range(offset, offset + len(clips)))
        offset += len(clips)
    return groups


def _get_column(clips: Sequence[Clip], column: str, dataset: str) -> list[str]:
    if column in _LABEL_FIELDS:
        return [str(getattr(clip, column)) for clip in clips]
    extra_columns = dict.fromkeys(name for clip in clips for name in clip.extra)
    if column not in extra_columns:
        choices = ", ".join([*_LABEL_FIELDS, *extra_columns])
        raise InputError(f"{dataset} has no {column!r}. Choose ", Option("by"), f" from {choices}.")
    return [clip.extra.get(column, "") for clip in clips]


def _find_entities(clips: Sequence[Clip], spacy_model: str | None) -> tuple[dict[int, Entities], list[str]]:
    """Return the entities by clip index, and a note for each default pipeline that is not installed."""
    entities: dict[int, Entities] = {}
    notes = []
    pipelines = (spacy_model or get_default_pipeline(clip.text_language or clip.language) for clip in clips)
    for pipeline, indices in group_by_key(pipelines).items():
        if spacy_model or find_spec(pipeline):
            texts = [clips[index].text for index in indices]
            entities.update(zip(indices, count_entities(texts, pipeline), strict=True))
        else:
            languages = ", ".join(sorted({clips[index].language for index in indices}))
            command = f"python -m spacy download {pipeline}"
            notes.append(f"No entities for {languages}. To count them, run: {command}")
    return entities, notes


def _summarize_entities(texts: Sequence[Entities]) -> dict[str, Any]:
    token_count = sum(text.token_count for text in texts)
    counts = Counter(label for text in texts for label in text.labels)
    return {
        "pipelines": sorted({text.pipeline for text in texts}),
        "tokens": token_count,
        "counts": dict(counts.most_common()),
        "per_100_tokens": 100 * counts.total() / token_count if token_count else None,
    }


def _summarize_prosody(columns: Sequence[np.ndarray]) -> dict[str, Any]:
    """Return the mean of each of `columns` over the clips that have a value in it."""
    known = {field: column[~np.isnan(column)] for field, column in zip(_PROSODY_FIELDS, columns, strict=True)}
    means = {field: float(values.mean()) if len(values) else None for field, values in known.items()}
    return {**means, "unvoiced_clips": len(columns[0]) - len(known["pitch_mean"])}


def build_statistics_tables(statistics: Statistics) -> dict[str, Grid]:
    """Return the "durations" table, and the "entities" and "prosody" tables if they were computed."""
    tables = {"durations": _build_duration_table(statistics.groups)}
    for analysis, build_table in (("entities", _build_entity_table), ("prosody", _build_prosody_table)):
        summaries = {name: group[analysis] for name, group in statistics.groups.items() if group[analysis]}
        if summaries:
            tables[analysis] = build_table(summaries)
    return tables


def _format_number(value: float | None) -> str:
    return ABSENT if value is None else f"{value:,.2f}"


def _build_duration_table(groups: Mapping[str, Any]) -> Grid:
    rows, notes = [], []
    for name, group in groups.items():
        rows.append([name, f"{group['clips']:,}", *map(_format_number, group["seconds"].values())])
        for key, kind in (("synthetic_clips", "synthetic speech"), ("machine_drafts", "machine drafts")):
            if group[key]:
                notes.append(f"{name}: {group[key]:,} clips are {kind}.")
    header = ["Corpus", "Clips", "Total (s)", "Min (s)", "Max (s)", "Mean (s)", "Deviation (s)"]
    return Grid(header, rows, "Durations", notes)


def _build_entity_table(groups: Mapping[str, Any]) -> Grid:
    totals: Counter[str] = sum((Counter(group["counts"]) for group in groups.values()), Counter())
    rows = []
    for label, _ in totals.most_common():
        rates = (100 * group["counts"].get(label, 0) / max(1, group["tokens"]) for group in groups.values())
        rows.append([label, *map(_format_number, rates)])
    rows.append(["TOTAL", *(_format_number(group["per_100_tokens"]) for group in groups.values())])
    pipelines = sorted({Path(name).name for group in groups.values() for name in group["pipelines"]})
    note = f"Found by spaCy's {', '.join(pipelines)}. Punctuation marks count as tokens."
    return Grid(["Label", *groups], rows, "Named entities per 100 tokens", [note])


def _build_prosody_table(groups: Mapping[str, Any]) -> Grid:
    rows = []
    notes = ["Means over clips. Intensity averages decibels, so pauses lower it; Energy averages power."]
    for name, group in groups.items():
        rows.append([name, *(_format_number(group[field]) for field in _PROSODY_FIELDS)])
        if group["unvoiced_clips"]:
            notes.append(f"{name}: {group['unvoiced_clips']:,} clips have no pitch.")
    header = ["Corpus", "Pitch (Hz)", "Deviation (Hz)", "Range (Hz)", "Intensity (dB)", "Energy (dB)"]
    return Grid(header, rows, "Prosody", notes)


def open_statistics_output(
    directory: Path, inputs: Iterable[Path] = (), *, overwrite: bool = False
) -> OutputDirectory:
    """Return `directory` as the output for `write_statistics`. Raises `OverwriteError` on a conflict."""

    def is_legacy_file(name: str) -> bool:
        """Return whether a release that kept no record of its outputs wrote `name`, and it is unedited."""
        summary = directory / _SUMMARY_FILE
        return (
            is_unmodified_since(directory / name, summary)
            and (directory / _JSON_FILE).is_file()
            and is_unmodified_since(directory / _JSON_FILE, directory / name)
            and b"Deviation (s)" in summary.read_bytes()
            # The summary was written last, just after the histograms; a later one has been edited.
            and any(is_unmodified_since(summary, path) for path in directory.glob(_HISTOGRAM_FILES))
        )

    output = OutputDirectory(
        directory,
        overwrite=overwrite,
        inputs=inputs,
        is_legacy_output=is_legacy_file,
        marker_names=[_SUMMARY_FILE],
    )
    output.validate([_JSON_FILE, _SUMMARY_FILE, "durations.csv", "durations.tex"])
    return output


def write_statistics(statistics: Statistics, output: OutputDirectory) -> None:
    """Write `statistics` as JSON, Markdown, CSV, LaTeX and histograms, and delete stale unedited files."""
    tables, durations = build_statistics_tables(statistics), statistics.durations
    blocks = [*map(to_markdown, tables.values()), *statistics.notes]
    largest = sorted(durations, key=lambda name: -len(durations[name]))[:_MAX_HISTOGRAMS]
    earlier_names = [path.name for pattern in _OPTIONAL_FILES for path in output.root.glob(pattern)]
    with output.stage(remove=list(filter(output.is_owned, earlier_names)), last=[_SUMMARY_FILE]) as staging:
        write_json(staging / _JSON_FILE, statistics.to_json())
        for name, grid in tables.items():
            save_grid(grid, staging / f"{name}.csv")
            save_grid(grid, staging / f"{name}.tex")
        for number, name in enumerate((name for name in durations if name in largest), 1):
            slug = re.sub(r"\W+", "-", name).strip("-")[-60:]
            path = staging / f"durations-{number}-{slug}.svg"
            plot_histogram({name: durations[name]}, "Duration (s)", "Clips").save(path)
            blocks.append(f"**{slug}**\n\n![Durations]({path.name})\n")
        if len(largest) < len(durations):
            blocks.append(f"Histograms are drawn for the {len(largest)} largest groups.\n")
        (staging / _SUMMARY_FILE).write_text("\n".join(blocks), encoding="utf-8")
