"""The base of the `evaluate` modules in metrics/, and the flat dictionaries that they return.

Only those modules import it, since `evaluate` loads slowly.
"""

import inspect
import json
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import count
from typing import Any, ClassVar, NamedTuple

import datasets
import evaluate
import numpy as np

from ..text.languages import canonicalize_language, is_unspaced
from ..utils.errors import InputError, format_values
from .clips import score_clips
from .counts import UNITS, Counts, Unit
from .error_rate import Scorer, select_headline
from .inputs import to_column, to_list, to_pairs, validate_indexes
from .protocol import Protocol, parse_levels
from .summary import summarize

# Each per-clip argument, and the column that it fills.
COLUMNS = {
    "languages": "language",
    "speakers": "speaker",
    "recordings": "recording",
    "corpora": "corpus",
    "domains": "domain",
    "sexes": "sex",
}
# `evaluate.combine` passes every argument to every module, so all three accept the same ones.
OPTIONS = ("normalizer", "equivalences", "sclite_braces", "average_by", "expected", "seed")

_INPUTS = ("predictions", "references")
_RATE_KEYS: dict[Unit, str] = {"word": "wer", "char": "cer"}
# A counter of `compute` calls for each distributed process. It is not stored in the metric, because a script
# may load a new instance for each evaluation.
_CALL_INDEXES: defaultdict[tuple[str, str, int, int], Iterator[int]] = defaultdict(count)


class Batch(NamedTuple):
    """The texts and labels of some clips."""

    references: list[str | Sequence[str]]
    predictions: list[str]
    columns: dict[str, list[str]]

    @classmethod
    def from_arguments(cls, references: Any, predictions: Any, columns: Mapping[str, Any]) -> "Batch":
        """Validate the arguments of `add_batch` and return them as a batch."""
        validate_indexes(references=references, predictions=predictions, **columns)
        return cls(*to_pairs(references, predictions), {}).with_columns(columns)

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        """Return `batches` as one. A column that only some have is blank in the others."""
        names = dict.fromkeys(name for batch in batches if batch.predictions for name in batch.columns)
        merged = cls([], [], {name: [] for name in names})
        for batch in batches:
            merged.references.extend(batch.references)
            merged.predictions.extend(batch.predictions)
            for name, values in merged.columns.items():
                values += batch.columns.get(name) or [""] * len(batch.predictions)
        return merged

    def with_columns(self, arguments: Mapping[str, Any]) -> "Batch":
        """Return the batch with the columns in `arguments`, whose `language` fills blank languages."""
        given = {name: values for name, values in arguments.items() if values is not None}
        language = given.pop("language", None)
        if unknown := given.keys() - COLUMNS.keys():
            raise InputError(
                f"{format_values(sorted(unknown))} is not a per-clip column. "
                f"Choose from language, {', '.join(COLUMNS)}, and give options to `compute`."
            )
        size = len(self.predictions)
        new_columns = {COLUMNS[name]: to_column(name, cells, size) for name, cells in given.items()}
        columns = self.columns | new_columns
        if default := _parse_language(language):
            columns["language"] = [tag or default for tag in columns.get("language", [""] * size)]
        return self._replace(columns=columns)


class TextMetric(evaluate.Metric, ABC):  # type: ignore[misc]
    """A metric that keeps its clips in memory.

    `evaluate` would validate each row and pass it through a locked Arrow file. That takes longer than
    scoring, and allows neither optional columns nor a mix of strings and lists of references.

    `language` and the `OPTIONS`, if given to `evaluate.load`, are defaults for `compute`. A `config_name`
    is a language.
    """

    description: ClassVar[str]

    def __init__(
        self, config_name: str | None = None, *, language: str | None = None, **arguments: Any
    ) -> None:
        base_names = inspect.signature(evaluate.EvaluationModule.__init__).parameters.keys()
        _validate_names(arguments.keys() - base_names, ["language", *OPTIONS])
        if config_name == "default":
            config_name = None
        if config_name and language:
            raise InputError(f"The language is given twice, as {config_name!r} and as language={language!r}.")
        super().__init__(config_name, **{name: arguments[name] for name in arguments.keys() & base_names})
        self._default_language = language or config_name
        self._default_options = _select_options(arguments)
        self._batches: list[Batch] = []
        _parse_language(self._default_language)  # Rejects an invalid tag before any clip is added.

    @abstractmethod
    def compute_scores(self, batch: Batch, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the result of `compute`, from all clips and the options that were given."""

    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description=self.description,
            citation="",
            inputs_description=self.__doc__,
            features=datasets.Features({name: datasets.Value("string") for name in _INPUTS}),
            license="Apache-2.0",
        )

    def __len__(self) -> int:
        return sum(len(batch.predictions) for batch in self._batches)

    def add_batch(self, *, predictions: Any = None, references: Any = None, **columns: Any) -> None:
        """Store clips for `compute`, with any of their per-clip columns or their one `language`."""
        self._batches.append(Batch.from_arguments(references, predictions, columns))

    def add(self, *, prediction: Any = None, reference: Any = None, **columns: Any) -> None:
        """Store one clip for `compute`."""
        row = {"predictions": prediction, "references": reference, **columns}
        self.add_batch(**{name: value if name == "language" else [value] for name, value in row.items()})

    def compute(self, *, predictions: Any = None, references: Any = None, **arguments: Any) -> Any:
        """Return the scores of the given and the stored clips. After an error, the stored ones remain."""
        combination, _ = _find_combination()
        _validate_names(set(arguments), ["language", *COLUMNS, *OPTIONS])
        columns = {name: value for name, value in arguments.items() if name not in OPTIONS}
        stored, given = Batch.concatenate(self._batches), Batch([], [], {})
        if predictions is None and references is None:
            stored = stored.with_columns(columns)
        else:
            given = Batch.from_arguments(references, predictions, columns)
            stored = stored.with_columns({"language": columns.get("language")})
        batches = [stored, given] if self.num_process == 1 else self._gather_batches(stored, given)
        result = None
        if batches is not None:
            batch = Batch.concatenate(batches).with_columns({"language": self._default_language})
            result = self.compute_scores(batch, self._default_options | _select_options(arguments))
        # A later module of a combination may still raise, so the last one clears the batches of all. Each
        # published module has its own copy of this class, which rules out isinstance.
        modules = [module for module in combination or [self] if hasattr(module, "clear_batches")]
        if self is modules[-1]:
            for module in modules:
                module.clear_batches()
        return result

    def clear_batches(self) -> None:
        """Discard the stored clips."""
        self._batches = []

    def _feature_names(self) -> list[str]:
        """Return the names of the arguments that `evaluate.combine` passes to `add` and `add_batch`.

        A combination requires each of these names and silently drops all others. So they must be exactly the
        names that its caller gave, except those that belong to another module.
        """
        modules, given_names = _find_combination()
        schemas = [module.features for module in modules]
        features = [schema[0] if isinstance(schema, list) else schema for schema in schemas]
        other_names = set().union(*features) - {"language", *COLUMNS}
        return [*_INPUTS, *(name for name in given_names if name not in other_names)]

    def _gather_batches(self, stored: Batch, given: Batch) -> list[Batch] | None:
        """Return the batches of all processes on process 0, and None on the others."""
        # Each process writes its clips as one row of `evaluate`'s files. Each call has separate files, or a
        # process that is one call ahead would overwrite those that process 0 is reading.
        experiment_id = self.info.experiment_id
        call_index = next(_CALL_INDEXES[self.data_dir, experiment_id, self.num_process, self.process_id])
        self.info.experiment_id = f"{experiment_id}-call{call_index}"
        try:
            super().add_batch(references=[""], predictions=[json.dumps([stored, given])])
            pairs = super().compute()
        finally:
            self.info.experiment_id = experiment_id
        if pairs is None:
            return None
        # The other processes discard their batches, so process 0 keeps them in case of an error.
        self._batches = [Batch(*stored_fields) for stored_fields, _ in pairs]
        return [Batch(*fields) for pair in pairs for fields in pair]

    def _compute(self, *, predictions: list[str], **_: Any) -> list[Any]:
        """Return the rows that `_gather_batches` wrote in all processes. `evaluate` calls it on process 0."""
        return list(map(json.loads, predictions))

    def build_widget(self, card: str = "") -> Any:
        """Return a Gradio page for trying the metric, above the Markdown of its `card`."""
        from .metric_widget import build_widget

        return build_widget(self, card)


def _parse_language(language: object) -> str | None:
    if language is not None and not isinstance(language, str):
        raise InputError("`language` is one tag, such as 'eu'. For one per clip, use `languages`.")
    return None if language is None else canonicalize_language(language)


def _validate_names(names: set[str], valid_names: Sequence[str]) -> None:
    if unknown := sorted(names - set(valid_names)):
        raise InputError(
            f"There is no argument {format_values(unknown)}. Choose from {', '.join(valid_names)}."
        )


def _select_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in OPTIONS if arguments.get(name) is not None}


def _find_combination() -> tuple[list[Any], list[str]]:
    """Return the modules and keyword argument names of the `evaluate.combine` method that called the caller.

    Both are empty if there is none. `evaluate` passes neither to a module, so they come from the call stack.
    """
    frame = sys._getframe(2)
    if not frame.f_code.co_qualname.startswith("CombinedEvaluations."):
        return [], []
    return frame.f_locals["self"].evaluation_modules, list(frame.f_locals["kwargs"])


def compute_pooled_metric(batch: Batch, options: Mapping[str, Any], unit: Unit) -> dict[str, Any]:
    """Return the pooled error rate of `batch` in `unit`, with its interval and counts."""
    protocol = _build_protocol(batch, options, unit, levels=())
    clips = score_clips(*batch, protocol, units=[unit])
    scorer = Scorer(clips, protocol, options.get("seed", 0))
    headline = select_headline(scorer, np.flatnonzero(~clips.skipped))
    error_rate = scorer.score_group(headline.rows)[unit]
    scores = {
        **_flatten_interval(_RATE_KEYS[unit], error_rate, "rate"),
        **asdict(Counts.from_rows(clips.get_counts(unit)[scorer.select_rows(unit, headline.rows)])),
        "skipped": int(clips.skipped.sum()),
        "assumption": error_rate and error_rate["assumption"],
        "left_out": ",".join(headline.macro["left_out"]),
        "signature": headline.signature,
    }
    return _drop_missing(scores, _RATE_KEYS[unit])


def compute_macro_metric(batch: Batch, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the mean WER over languages, domains and corpora, with each group's rate and the sex gap."""
    expected = to_list("expected", options.get("expected", ()))
    protocol = _build_protocol(batch, options, "word", _get_levels(batch, options), expected)
    has_only_words = all(map(protocol.has_words, set(batch.columns["language"])))
    clips = score_clips(*batch, protocol, units=["word"] if has_only_words else UNITS)
    summary = summarize(clips, protocol, seed=options.get("seed", 0))
    headline_key = "partial_wer" if summary["macro"]["partial"] else "macro_wer"
    scores = _flatten_interval(headline_key, summary["word"], "rate")
    scores["pooled_wer"] = summary["pooled"]["wer"]
    for level, groups in {"language": summary["languages"], **summary["levels"]}.items():
        for label, group in groups.items():
            rate = group["wer"] if group["unit"] == "word" else group["cer"]
            scores[f"{_RATE_KEYS[group['unit']]}_{level}_{label}"] = rate
    if sex := summary["sex"]:
        for key in ("wer", "clips", "speakers"):
            scores |= {f"{key}_sex_{label}": group.get(key) for label, group in sex["groups"].items()}
        scores |= _flatten_interval("sex_gap_pooled", sex["pooled_gap"], "gap")
        scores |= _flatten_interval("sex_gap_within_language", sex["within_language_gap"], "gap")
    scores |= {
        "skipped": summary["skipped"],
        "assumption": summary["word"] and summary["word"]["assumption"],
        "left_out": ",".join(summary["macro"]["left_out"]),
        "signature": summary["signature"],
    }
    return _drop_missing(scores, "macro_wer")


def _get_levels(batch: Batch, options: Mapping[str, Any]) -> Sequence[str]:
    if (levels := options.get("average_by")) is not None:
        return parse_levels(levels) if isinstance(levels, str) else to_list("average_by", levels)
    inner_levels = [name for name in ("domain", "corpus") if name in batch.columns]
    has_one_language = len(set(batch.columns.get("language", ()))) == 1
    return inner_levels if inner_levels and has_one_language else ["language", *inner_levels]


def _build_protocol(
    batch: Batch, options: Mapping[str, Any], unit: Unit, levels: Sequence[str], expected: Sequence[str] = ()
) -> Protocol:
    if not batch.predictions:
        raise InputError("There is nothing to score. Give `predictions` and `references`, or add them first.")
    languages = set(batch.columns.get("language", [""]))
    if "" in languages:
        raise InputError(
            "Some clips have no language. Give `compute` a `language`, such as 'eu', "
            "or `languages` with one tag per clip."
        )
    return Protocol(
        normalizer=options.get("normalizer", "fair"),
        equivalences=options.get("equivalences"),
        # Unspaced languages are excluded from a word error rate, unless there is no other language.
        unit=unit if unit == "char" or all(map(is_unspaced, languages)) else None,
        levels=tuple(levels),
        expected=tuple(expected),
        sclite_braces=options.get("sclite_braces", False),
    )


def _flatten_interval(name: str, estimate: Mapping[str, Any] | None, value_key: str) -> dict[str, Any]:
    """Return the value of `estimate` as `name`, and its interval as `name_low` and `name_high`."""
    if estimate is None:
        return {}
    low, high = estimate["interval"] or (None, None)
    return {name: estimate[value_key], f"{name}_low": low, f"{name}_high": high}


def _drop_missing(scores: Mapping[str, Any], headline_key: str) -> dict[str, Any]:
    """Return `scores` without None values except at `headline_key`: `Trainer.log_metrics` fails on None."""
    return {headline_key: None} | {key: value for key, value in scores.items() if value is not None}
