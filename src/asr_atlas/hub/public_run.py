"""The public form of a run: with its transcripts or as counts, and without paths, commands and credentials.

A run's data counts as private unless it is known to be open.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from asr_atlas.benchmarks.loader import find_built_in_benchmark
from asr_atlas.corpora.declarations import find_corpus
from asr_atlas.corpora.sources.local import DEMO
from asr_atlas.runs import anonymize
from asr_atlas.runs.counts import (
    RecordedNormalizer,
    get_counts_path,
    is_built_in,
    store_protocol,
    write_counts,
)
from asr_atlas.runs.record import RECORD, DatasetRecord, RunRecord
from asr_atlas.runs.store import TRANSCRIPTS, read_transcript_lines
from asr_atlas.runs.stored_run import Run
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.systems.contamination import is_likely_trained_on
from asr_atlas.utils.files import encode_json, write_json
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.hub import is_repo_id
from asr_atlas.utils.nested import map_strings
from asr_atlas.utils.redaction import REDACTED, is_secret_name, redact, redact_secrets

type _Columns = Mapping[str, Sequence[str]]

_WITHHELD = "withheld"
_COMMIT = re.compile(r"[0-9a-f]{40}")
# A Hub id or a service's model, with an optional engine or provider as a prefix.
_REMOTE_MODEL = re.compile(r"([a-z][\w-]+:)?(\w[\w.-]*/)?\w[\w.-]*")
_PATH_OR_COMMAND = re.compile(r"[/\\@=]|^command:")
_TEXT_FIELDS = ("reference", "alternatives", "prediction", "untranslated")
_LABEL_FIELDS = ("domain", "split", "license", "age")
# Keys are replaced separately. The other values are derived, but could equal a speaker's short name.
_UNCHANGED_FIELDS = ("corpus", "id", "language", "text_language", "text_origin", "sex", "audio_digest")
# Corpus names are part of the clips' keys, so `PublicRun.write` replaces them together.
_UNCHANGED_RECORD_KEYS = ("corpus", "training_corpora", "language", "languages", "benchmark", "sources")


class PublicRun:
    """The public form of `run`. `is_open` means that its data, including the speakers, is public already."""

    def __init__(self, run: Run) -> None:
        self._run, self.is_open = run, is_open_run(run)
        tables = [] if self.is_open else [run.load_counts().columns]
        self.anonymizer = anonymize.build_anonymizer(tables, anonymize.NumberedPseudonyms())
        record = build_public_record(run.record)
        keys = ["dataset"] if get_hub_model_id(run.record) else ["dataset", "name", "model", "facts"]
        fields = {key: value for key, value in record.items() if key in keys}
        fields = map_strings(fields, partial(self.anonymizer.replace_label, RECORD), _UNCHANGED_RECORD_KEYS)
        self.record = cast(RunRecord, {**record, **fields})

    def write(self, directory: Path, *, with_text: bool) -> None:
        """Write the record, the counts and, if `with_text`, the transcripts. No other file is copied."""
        run = self._run
        hides_keys = not with_text or self._has_private_keys()
        corpus_names = anonymize.build_corpus_pseudonyms(run.record["dataset"]) if hides_keys else {}
        record = self._rename_corpora(corpus_names)
        key_columns: _Columns = {}
        if hides_keys and with_text:
            # These are the keys of a counts-only copy, so that the two can be paired.
            counts, _ = anonymize.pseudonymize_counts(run.load_counts(), run.protocol, corpus_names)
            key_columns = {name: counts.columns[name] for name in ("corpus", "id")}
            record["pseudonymous_keys"] = True
        digest = self._write_transcripts(directory / TRANSCRIPTS, key_columns) if with_text else ""

        languages = {entry["language"] for entry in self.record["dataset"]["corpora"]}
        # Equivalences consist of the data's words, so they are published only with its text.
        includes_normalizer = is_built_in(run.protocol) and (with_text or run.protocol.equivalences is None)

        def write_protocol_counts(protocol: Protocol) -> Protocol:
            """Write the counts under `protocol`, and return its public form."""
            counts = run.load_counts(protocol)
            if not with_text:
                counts, protocol = anonymize.pseudonymize_counts(counts, protocol, corpus_names)
            columns = {
                name: key_columns.get(name) or [self._replace_field(name, cell) for cell in cells]
                for name, cells in counts.columns.items()
            }
            if not includes_normalizer:
                protocol = _withhold_normalizer(protocol, run.record["protocol"]["normalizer"])
            path = get_counts_path(directory, protocol, languages)
            write_counts(path, replace(counts, columns=columns), digest)
            return protocol

        protocol = write_protocol_counts(run.protocol)
        stored_protocol = store_protocol(protocol, directory)
        if isinstance(protocol.normalizer, RecordedNormalizer):
            stored_protocol["normalizer"] = protocol.normalizer.name
        write_json(directory / RECORD, {**record, "protocol": stored_protocol})
        fair = replace(run.protocol, normalizer="fair")
        needs_fair_counts = includes_normalizer and run.protocol.normalizer != "fair"
        if needs_fair_counts and (run.has_text or get_counts_path(run.directory, fair, languages).exists()):
            write_protocol_counts(fair)

    def _rename_corpora(self, corpus_names: Mapping[str, str]) -> dict[str, Any]:
        """Return a copy of `record` in which corpora have their pseudonyms from `corpus_names`."""
        dataset = self.record["dataset"]
        corpora = [
            {**entry, "corpus": corpus_names.get(entry["corpus"], entry["corpus"])}
            for entry in dataset["corpora"]
        ]
        metadata = self._build_model_metadata(corpus_names)
        return {**self.record, "dataset": {**dataset, "corpora": corpora}, "facts": metadata}

    def _has_private_keys(self) -> bool:
        columns = self._run.load_counts().columns
        return not self.is_open and any(map(self.anonymizer.is_private, {*columns["corpus"], *columns["id"]}))

    def _build_model_metadata(self, corpus_names: Mapping[str, str]) -> Mapping[str, Any]:
        """Return the model's metadata. A user's training corpora are omitted unless they were also tested."""
        original, metadata = self._run.record, self.record["facts"]
        if not metadata.get("training_corpora"):
            return metadata
        is_on_hub = get_hub_model_id(original) is not None
        names = [name for name in metadata["training_corpora"] if is_on_hub or find_corpus(name)]
        for entry in original["dataset"]["corpora"]:
            if is_likely_trained_on(original["facts"], entry["corpus"], entry["language"]):
                names.append(corpus_names.get(entry["corpus"], entry["corpus"]))
        return {**metadata, "training_corpora": list(dict.fromkeys(names))}

    def _replace_field(self, name: str, value: str) -> str:
        if name in _UNCHANGED_FIELDS:
            return value
        if name in _TEXT_FIELDS:
            return self.anonymizer.replace_transcript(name, value)
        if name in _LABEL_FIELDS:
            return self.anonymizer.replace_label(name, value)
        if name == "recording":
            return self.anonymizer.replace_identifier(name, name, value)
        return self.anonymizer.replace_cell(name, value)

    def _write_transcripts(self, path: Path, key_columns: _Columns) -> str:
        """Write the run's lines with the keys in `key_columns`, if any, and return the file's digest."""
        with path.open("wb") as file:
            for row, line in enumerate(read_transcript_lines(self._run.directory / TRANSCRIPTS)):
                line.pop("audio_stamp", None)
                audio, extra = line.pop("audio", ""), line.pop("extra", {})
                # An error message may quote a path or a service's address.
                if line.get("error"):
                    line["error"] = "failed"
                line = {name: map_strings(line[name], partial(self._replace_field, name)) for name in line}
                line |= {name: cells[row] for name, cells in key_columns.items()}
                if extra:
                    line["extra"] = {name: self.anonymizer.replace_cell(name, extra[name]) for name in extra}
                if audio.startswith("hf://") and not self.anonymizer.is_private(audio):
                    line["audio"] = audio
                file.write(encode_json(line))
        return compute_digest(path)


def find_open_dataset_name(dataset: DatasetRecord) -> str | None:
    """Return the name of a run's `dataset` if its references are public. A corpus name alone is no proof."""
    if dataset["sources"] == [DEMO]:
        return DEMO
    benchmark = find_built_in_benchmark(dataset["benchmark"])
    if benchmark is None:
        return None
    open_subsets = {(part.corpus, part.language) for part in benchmark.parts if not part.declaration.closed}
    subsets = {(entry["corpus"], entry["language"]) for entry in dataset["corpora"]}
    return benchmark.name if subsets <= open_subsets else None


def has_closed_clips(run: Run) -> bool:
    """Return whether the transcripts of `run` include a clip of a closed corpus."""
    # A separate instance, since `run` would keep the texts in memory.
    return bool(anonymize.find_closed_rows(Run(run.directory).clips, run.record["dataset"]["sources"]))


def is_open_run(run: Run) -> bool:
    """Return whether the references of `run` are public already, and no row is marked as closed."""
    return find_open_dataset_name(run.record["dataset"]) is not None and not has_closed_clips(run)


def get_hub_model_id(record: RunRecord) -> str | None:
    """Return the model's Hub id, or None. A directory may be named like one, but has no commit."""
    has_commit = _COMMIT.fullmatch(record["revision"] or "")
    return record["model"] if has_commit and is_repo_id(record["model"]) else None


def build_public_record(record: RunRecord) -> RunRecord:
    """Return `record` without local paths, commands, addresses and the names of the user's columns."""
    model = _get_public_model_name(record["model"], record["revision"], is_service=record["timing"] == "api")
    variant, settings = record["name"].removeprefix(record["model"]), _redact_json(record["settings"])
    if translator := record["settings"].get("translate"):
        name = _get_public_model_name(translator["model"], translator["revision"])
        settings["translate"]["model"] = name
        # This replaces the last occurrence.
        variant = name.join(variant.rsplit(translator["model"], 1))
    dataset = record["dataset"].copy()
    dataset.pop("column_types", None)
    dataset["sources"] = [find_open_dataset_name(dataset) or _WITHHELD]
    dataset["benchmark"] = dataset["benchmark"] and get_basename(dataset["benchmark"])
    # A Hub model's metadata comes from the catalogue and its card. A directory's may name training files.
    metadata = record["facts"] if model == record["model"] else _redact_json(record["facts"])
    record = {**record, "name": model + redact(variant), "model": model}
    return {**record, "settings": settings, "facts": metadata, "dataset": dataset}


def get_results_name(benchmark: str | None, corpora: Iterable[str]) -> str:
    """Return the name of `benchmark`, or for a user's own data the names of its `corpora`."""
    return get_basename(benchmark) if benchmark else " + ".join(sorted(set(corpora)))


def get_basename(path: str) -> str:
    """Return the last component of a POSIX or Windows `path`."""
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _withhold_normalizer(protocol: Protocol, stored_name: str) -> Protocol:
    """Return `protocol` with only a name in place of its normalizer `stored_name` and its equivalences."""
    suffix = "" if protocol.equivalences is None else "+equivalences"
    normalizer = RecordedNormalizer(get_basename(stored_name) + suffix)
    return replace(protocol, normalizer=normalizer, equivalences=None)


def _append_hash(name: str, withheld_text: str) -> str:
    """Return `name` with a hash of `withheld_text`, which keeps the names of different systems distinct."""
    return f"{name}-{compute_digest(withheld_text.encode(errors='replace'))[:6]}"


def _get_public_model_name(model: str, revision: str | None, *, is_service: bool = False) -> str:
    """Return `model`, with a directory cut to its last component, and a command or function to its kind."""
    is_remote = is_service or _COMMIT.fullmatch(revision or "")
    if (is_remote and _REMOTE_MODEL.fullmatch(model)) or re.fullmatch(r"[\w .-]+", model):
        return model
    kind = re.match(r"[a-z][\w-]+(?=:)", model)
    return _append_hash(kind[0] if kind else get_basename(model).partition(" [")[0], model)


def _redact_json(value: Any) -> Any:
    """Return the JSON `value` with every path, command and credential replaced."""
    if isinstance(value, Mapping):
        return {
            _redact_json(key): REDACTED if child and is_secret_name(key) else _redact_json(child)
            for key, child in value.items()
        }
    if isinstance(value, list | tuple):
        return list(map(_redact_json, value))
    if isinstance(value, str) and (_PATH_OR_COMMAND.search(value) or redact_secrets(value) != value):
        return _append_hash(_WITHHELD, value)
    return value
