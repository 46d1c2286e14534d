"""run.json: which system ran on which clips, in which environment, and how far it got."""

import json
import os
import platform
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import median
from typing import Any, Literal, NotRequired, TypedDict, cast

import xxhash

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.runs.store import Outcome
from asr_atlas.systems.base import SystemPlan
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import encode_json
from asr_atlas.utils.redaction import redact_model_name, redact_secrets

RECORD = "run.json"
FORMAT_VERSION = 1

# `av` is the audio decoder and resampler.
_LIBRARIES = ("asr-atlas", "torch", "transformers", "tokenizers", "peft", "ctranslate2", "av", "numpy")


class SubsetRecord(TypedDict):
    """The clips of one corpus, language and split in a run."""

    corpus: str
    language: str
    split: str
    clips: int
    synthetic: bool
    seen: NotRequired[dict[str, int]]  # clip counts, by what they share with a fine-tune's training data


class LanguageEstimate(TypedDict):
    """The error rate on all of a language's clips, estimated from a sample, with its 95% interval."""

    rate: float | None
    low: float | None
    high: float | None
    clips: int
    available_clips: int


class MarginEstimate(TypedDict):
    """The estimates of a run that stopped early on reaching `margin`, a fraction."""

    margin: float
    languages: dict[str, LanguageEstimate]


class DatasetRecord(TypedDict):
    """The stored form of a `Selection`."""

    sources: list[str]
    benchmark: str | None
    corpora: list[SubsetRecord]
    clips: int  # selected for this run
    available_clips: int  # more than `clips` if the run is on a sample
    seed: int
    estimate: MarginEstimate | None
    fingerprint: str | None  # of ids, references and audio; None until the run has ended
    column_types: NotRequired[dict[str, str]]  # of the user's extra columns, which are stored as text


class Hardware(TypedDict):
    """A machine. `name` describes the device that ran the model."""

    name: str
    device: str
    cpu: str
    cores: int
    platform: str


class Environment(TypedDict):
    """When a run started or resumed, with which library versions and on which hardware."""

    started: str
    versions: dict[str, str]
    hardware: Hardware


class RunTotals(TypedDict):
    """Clip counts and timings. The medians exist only for a latency run."""

    transcribed: int
    failed: int
    inference_seconds: float
    audio_seconds: float
    median_rtf: float | None
    median_rtfx: float | None


class RunRecord(Environment, RunTotals):
    """The content of run.json."""

    format_version: int
    name: str
    model: str
    revision: str | None
    settings: Mapping[str, Any]
    facts: Mapping[str, Any]  # `SystemPlan.metadata`
    timing: Literal["local", "api"]
    languages: dict[str, dict[str, Any]]  # the code that the system was given, and whether it is supported
    dataset: DatasetRecord
    protocol: Mapping[str, Any]
    resumed_on: list[Environment]  # later starts with other libraries or hardware
    updated: NotRequired[str]  # when `eval` last checked the transcripts against the dataset
    pseudonymous_keys: NotRequired[bool]  # a published copy with transcripts, whose ids are pseudonyms
    ended: bool  # False while running and after a kill, when the totals are out of date


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The `clips` of a run, which are all or a sample of the `available` clips of its `sources`."""

    clips: Sequence[Clip]
    available: Sequence[Clip]
    sources: Sequence[str]
    benchmark: str | None = None
    seed: int = 0
    estimate: MarginEstimate | None = None

    def compute_fingerprint(self, outcomes: Mapping[ClipKey, Outcome]) -> str:
        """Return a hash of the clips' keys and references, and of the audio digests in `outcomes`."""
        fingerprint = xxhash.xxh3_128()
        for clip in sorted(self.clips, key=lambda clip: clip.key):
            audio_digest = outcomes[clip.key].audio_digest
            fingerprint.update(encode_json([clip.key, clip.text, clip.alternatives, audio_digest]))
        return fingerprint.hexdigest()

    def to_record(self) -> DatasetRecord:
        """Return the stored form of this selection, without a fingerprint."""
        sizes = Counter((clip.corpus, clip.language, clip.split, clip.synthetic) for clip in self.clips)
        record: DatasetRecord = {
            "sources": list(self.sources),
            "benchmark": self.benchmark,
            "corpora": [
                SubsetRecord(corpus=corpus, language=language, split=split, clips=size, synthetic=synthetic)
                for (corpus, language, split, synthetic), size in sizes.items()
            ],
            "clips": len(self.clips),
            "available_clips": len(self.available),
            "seed": self.seed,
            "estimate": self.estimate,
            "fingerprint": None,
        }
        if column_types := self._find_column_types():
            record["column_types"] = column_types
        return record

    def _find_column_types(self) -> dict[str, str]:
        """Return the type of each extra column on which all the datasets that have it agree."""
        types: dict[str, set[str | None]] = defaultdict(set)
        # The clips of one dataset share one mapping, so one clip represents each dataset.
        for clip in {id(clip.extra_types): clip for clip in self.clips}.values():
            for name in (*clip.extra_types, *clip.extra):
                types[name].add(clip.extra_types.get(name))
        return {name: first for name, (first, *others) in types.items() if first and not others}


def build_record(plan: SystemPlan, name: str, settings: Mapping[str, Any]) -> RunRecord:
    """Return the record of a new run of `plan`. The caller adds `facts`, `dataset` and `protocol`."""
    record = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "model": plan.model,
        "revision": plan.revision,
        "settings": settings,
        "timing": plan.timing,
        "ended": False,
        **compute_totals([], latency=False),
        **describe_environment(plan.device),
        "resumed_on": [],
        "languages": {},
    }
    return cast(RunRecord, record)


def get_subset_key(subset: SubsetRecord) -> tuple[str, str, str]:
    """Return the corpus, language and split of `subset`."""
    return subset["corpus"], subset["language"], subset["split"]


def compute_totals(outcomes: Iterable[Outcome], latency: bool) -> RunTotals:
    """Return the totals of `outcomes`, with per-clip medians if they are from a `latency` run."""
    transcribed_count = failed_count = 0
    timings = []
    for outcome in outcomes:
        failed_count += outcome.prediction is None
        transcribed_count += outcome.prediction is not None
        if outcome.seconds and outcome.duration:
            timings.append((outcome.seconds, outcome.duration))
    has_medians = latency and bool(timings)
    return {
        "transcribed": transcribed_count,
        "failed": failed_count,
        "inference_seconds": round(sum(seconds for seconds, _ in timings), 6),
        "audio_seconds": round(sum(duration for _, duration in timings), 6),
        "median_rtf": median(seconds / duration for seconds, duration in timings) if has_medians else None,
        "median_rtfx": median(duration / seconds for seconds, duration in timings) if has_medians else None,
    }


def describe_environment(device: str) -> Environment:
    """Return the current time, library versions and hardware, for a model on `device`."""
    started = datetime.now(UTC).isoformat(timespec="seconds")
    return {"started": started, "versions": get_library_versions(), "hardware": describe_hardware(device)}


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can affect a transcript."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def describe_hardware(device: str) -> Hardware:
    """Return this machine's description for a model on `device`, a torch device or "api"."""
    # On Linux, `platform.processor` returns only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = match[1].strip() if match else platform.processor() or platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    name = {"api": "API", "mps": f"{cpu} GPU"}.get(device, f"{cpu}, {cores} cores")
    if device.startswith("cuda"):
        import torch

        name = torch.cuda.get_device_name(device)
    return {"name": name, "device": device, "cpu": cpu, "cores": cores, "platform": platform.platform()}


def read_record(directory: Path) -> RunRecord:
    """Return the record of the run in `directory`. Raises InputError if it is corrupt or too new."""
    path = directory / RECORD
    try:
        record: RunRecord = json.loads(path.read_bytes())
        format_version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a run record ({error!r}). Restore it, or use another directory."
        ) from error
    if format_version > FORMAT_VERSION:
        raise InputError(f"{path} has format {format_version}, from a newer asr-atlas. Upgrade to open it.")
    return record


def read_redacted_record(directory: Path) -> RunRecord:
    """Return the record in `directory` after `redact_record`.

    Earlier releases stored a separate run for each API key of one command. All but the first get their start
    time in their name, so that the runs in one output directory keep distinct names.
    """
    stored = read_record(directory)
    record = redact_record(stored)
    if record["name"] == stored["name"]:
        return record
    directory = directory.resolve()
    siblings = {path.parent: read_record(path.parent) for path in directory.parent.glob(f"*/{RECORD}")}
    duplicates = [path for path in siblings if redact_record(siblings[path])["name"] == record["name"]]
    # The plain name goes to a run that is stored under it, or else to the oldest.
    duplicates.sort(
        key=lambda path: (siblings[path]["name"] != record["name"], siblings[path]["started"], path)
    )
    if duplicates and duplicates[0] != directory:
        record["name"] += f" (started {record['started']})"
    return record


def redact_record(record: RunRecord) -> RunRecord:
    """Return a copy of `record` whose system has no credentials or absolute paths in its name and settings.

    Earlier releases stored both. The result has the name that the same system would be given today.
    """
    name, model, settings = record["name"], redact_model_name(record["model"]), dict(record["settings"])
    if name.startswith(record["model"]):
        name = model + name.removeprefix(record["model"])
    if translator := settings.get("translate"):
        settings["translate"] = {**translator, "model": redact_model_name(translator["model"])}
        name = name.replace(f"by {translator['model']}", f"by {settings['translate']['model']}")
    if endpoint := settings.get("endpoint"):
        settings["endpoint"] = redact_secrets(endpoint)
    return {**record, "name": name, "model": model, "settings": settings}
