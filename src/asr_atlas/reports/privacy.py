"""Keeping closed text, speakers' names, local paths and credentials out of a report."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from asr_atlas.corpora.clip import ClipKey
from asr_atlas.results.formatting import get_language_name, shorten_names
from asr_atlas.results.model import Results
from asr_atlas.results.outputs import Diagnosis, SystemOutput, spread_rows
from asr_atlas.results.ranking import Ranking
from asr_atlas.results.systems import ScoredSystem
from asr_atlas.runs.anonymize import (
    Columns,
    NumberedPseudonyms,
    build_anonymizer,
    find_closed_rows,
    has_sharing_columns,
)
from asr_atlas.runs.reconciliation import iter_keys
from asr_atlas.scoring.averages import NOT_ENOUGH_DATA
from asr_atlas.utils.formatting import format_count, join_words
from asr_atlas.utils.nested import map_strings

# Values under these keys are not filtered. Code looks them up, and a language tag such as "yue" can equal a
# speaker's name. `sources` is never displayed.
_LOOKUP_KEYS = frozenset(
    "language languages left_out unsupported_languages not_comparable unit kind label definition "
    "benchmark sources".split()
)
# A longer label of a closed clip is treated as text, and gets a pseudonym.
_MAX_LABEL_WORDS = 3
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"[^"]*\"""")


class PrivacyFilter:
    """Filters the labels and quotations that a report shows. It never changes a number."""

    def __init__(self, results: Results, *, with_closed_text: bool) -> None:
        """Closed clips of `results` are quoted only `with_closed_text`."""
        self._scored, self._with_closed_text = results.scored, with_closed_text
        self._counts = [system.counts for system in results.scored.by_name.values()]
        self.pseudonyms = NumberedPseudonyms()
        self._anonymizer = build_anonymizer([counts.columns for counts in self._counts], self.pseudonyms)
        self._closed_keys = _find_closed_keys(results.scored.by_name.values())
        self._hidden_keys: set[ClipKey] = set() if with_closed_text else self._closed_keys
        self._group_names: dict[str, dict[str, str]] = {}
        self._has_private_text = False
        names = [system.name for system in results.ranking.systems]
        self._system_names = _make_unique({name: self.filter_label(name) for name in names})

    @property
    def notices(self) -> list[str]:
        """Sentences that tell the reader what has been omitted or replaced so far."""
        notices = []
        if self._closed_keys:
            closed = format_count(len(self._closed_keys), "closed clip")
            if corpora := {self.filter_label(corpus) for corpus, _, _ in self._closed_keys if corpus}:
                closed += f" ({join_words(sorted(corpora), 3)})"
            notices.append(
                f"Do not share this report: it may quote the text and ids of {closed}."
                if self._with_closed_text
                else f"The text and ids of {closed} are left out. The scores cover them. "
                "`asr-atlas report --with-closed-text` includes them."
            )
        if self._has_private_text:
            notices.append("Clips whose text holds a speaker's name, a local path or a key are not quoted.")
        if self.pseudonyms.originals:
            notices.append(
                "Some names and labels are pseudonyms. `asr-atlas report --list-pseudonyms` prints the "
                "originals."
            )
        return notices

    def filter_label(self, text: str) -> str:
        """Return `text` without speakers' full names, local paths and credentials."""
        return self._anonymizer.replace_label("", text)

    def filter_scores[T](self, scores: T) -> T:
        """Return a copy of `scores`, which is any part of the results, with its names and labels filtered."""
        return map_strings(scores, self._filter_scores_text, _LOOKUP_KEYS)

    def filter_results(self, results: Results) -> Results:
        """Return `results` as the report shows them. Their `scored` systems keep the original names."""
        records = [self._rename_groups(scores) for scores in results["systems"]]
        filtered = Results(self.filter_scores({**results, "systems": records}))
        systems = self.filter_scores(results.ranking.systems)
        short_names = shorten_names({system.name: system.model for system in systems})
        systems = [replace(system, short_name=short_names[system.name]) for system in systems]
        subject = self.filter_label(results.ranking.subject)
        ranking = Ranking.from_comparison(filtered["comparison"], systems, subject, get_language_name)
        filtered.ranking, filtered.scored = ranking, results.scored
        return filtered

    def diagnose(self, output: SystemOutput, max_confusion_clips: int, worst_count: int) -> Diagnosis:
        """Return the diagnosis of the clips of `output` that may be quoted."""
        is_open = [key not in self._hidden_keys for key in iter_keys(output.counts)]

        def is_quotable(row: int) -> bool:
            reference, prediction = output.texts.references[row], output.texts.predictions[row]
            # Normalization splits paths and keys into words, so the raw text is tested.
            references = [reference] if isinstance(reference, str) else reference
            return is_open[row] and not self._is_private("\n".join([*references, prediction]))

        rows = spread_rows(np.flatnonzero(is_open), max_confusion_clips)
        return map_strings(output.diagnose(rows, worst_count, is_quotable), self._filter_cell, _LOOKUP_KEYS)

    def _is_private(self, text: str) -> bool:
        anonymizer = self._anonymizer
        is_private = anonymizer.has_full_name(text) or anonymizer.replace_transcript("", text) != text
        self._has_private_text |= is_private
        return is_private

    def _filter_cell(self, text: str) -> str:
        return self._anonymizer.replace_cell("", text)

    def _filter_scores_text(self, text: str) -> str:
        if text in self._system_names:
            return self._system_names[text]
        if text.startswith(NOT_ENOUGH_DATA):
            return _QUOTED.sub(self._filter_quoted_group, text)
        return self.filter_label(text)

    def _filter_quoted_group(self, match: re.Match[str]) -> str:
        """Return a quoted group of a "not enough data" note, such as 'domain/corpus', with public labels."""
        group = match[0][1:-1]
        for level in self._scored.protocol.levels:
            for label, name in self._get_group_names(level).items():
                if name != label:
                    group = f"/{group}/".replace(f"/{repr(label)[1:-1]}/", f"/{name}/")[1:-1]
        return f"'{self._filter_cell(group)}'"

    def _rename_groups(self, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Return a system's `scores` with the public name of each group in its slices and levels."""
        renamed: dict[str, Any] = {**scores, "slices": {}, "levels": {}}
        for key in ("slices", "levels"):
            for column, groups in scores[key].items():
                names = self._get_group_names(column)
                renamed[key][column] = {names.get(label, label): group for label, group in groups.items()}
        return renamed

    def _get_group_names(self, column: str) -> Mapping[str, str]:
        """Return the name that the report gives to each value of `column`."""
        if column == "language":
            return {}
        if column not in self._group_names:
            labels, closed_labels = set[str](), set[str]()
            for counts in self._counts:
                cells = counts.columns.get(column, ())
                labels.update(cells)
                if self._hidden_keys:
                    pairs = zip(cells, iter_keys(counts), strict=False)
                    closed_labels.update(cell for cell, key in pairs if key in self._hidden_keys)
            names = {
                label: self._name_group(column, label, label in closed_labels)
                for label in sorted(labels - {""})
            }
            self._group_names[column] = _make_unique(names)
        return self._group_names[column]

    def _name_group(self, column: str, label: str, is_closed: bool) -> str:
        if column in ("corpus", "domain", "split"):
            return self.filter_label(label)
        if is_closed and (column in ("id", "recording") or len(label.split()) > _MAX_LABEL_WORDS):
            return self.pseudonyms("group", label)
        return self._anonymizer.replace_cell(column, label)


def _find_closed_keys(systems: Iterable[ScoredSystem]) -> set[ClipKey]:
    """Return the clips that are closed in any of `systems`. An older run may lack the `sharing` column."""
    closed_keys: set[ClipKey] = set()
    read_datasets = set()
    for system in sorted(systems, key=lambda system: -len(system.counts)):
        columns: Columns = {"corpus": [""] * len(system.counts), **system.counts.columns}
        sources = []
        if run := system.run:
            sources = run.record["dataset"]["sources"]
            identity = (run.record["dataset"]["fingerprint"] or run.name, *sources)
            # Of runs on the same data, only the first is read. The others can add only a `sharing` column.
            if identity not in read_datasets and (texts := system.load_texts()):
                columns = texts.columns
                read_datasets.add(identity)
            elif not run.has_text or not has_sharing_columns(columns):
                continue
        keys = list(iter_keys(system.counts))
        closed_keys.update(keys[row] for row in find_closed_rows(columns, sources) if row < len(keys))
    return closed_keys


def _make_unique(names: Mapping[str, str]) -> dict[str, str]:
    """Return the mapping `names` from original to new names, with a number after new names that collide."""
    used_names = {name for original, name in names.items() if name == original}
    unique_names = {}
    for original, name in names.items():
        unique_name, number = name, 1
        while name != original and unique_name in used_names:
            number += 1
            unique_name = f"{name} ({number})"
        used_names.add(unique_name)
        unique_names[original] = unique_name
    return unique_names
