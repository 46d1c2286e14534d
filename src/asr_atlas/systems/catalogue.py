"""The known model families and systems, as declared in families/*.toml and services/vendors/*.py.

A family's file has the fields of `Family`, and the fields of `CatalogueEntry` in a `[models."<id>"]` table
for each model. An entry field at the top of the file is the default for its models.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from asr_atlas.systems.languages import has_language

_COMMERCIAL_LICENSE = re.compile(
    r"apache-2\.0|mit|bsd(-.*)?|cc0-1\.0|cc-by(-sa)?-\d\.\d|openmdw-.*|[al]?gpl-.*|mpl-2\.0"
)
_SERVICE_DEFAULTS = {"license": "proprietary", "commercial_use": True, "open_weights": False}


@dataclass(frozen=True, kw_only=True)
class Family:
    """How the checkpoints of one architecture are run."""

    name: str
    # The dotted path of a class, relative to `asr_atlas.systems`.
    adapter: str = "adapters.pipeline.Pipeline"
    # The name of the transformers class that loads each `model_type`.
    model_classes: Mapping[str, str] = field(default_factory=dict)
    # A key of config.json that distinguishes the family from another with the same `model_type`.
    config_key: str | None = None
    # The optional modules that the family needs, by the extra that installs them.
    extras: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Which of "beams" and "streaming_latency" have an effect.
    supported_options: Sequence[str] = ()
    # The clips that are decoded with timestamps, if that changes the text. Stored in a run's settings.
    timestamps: str | None = None
    # See `Capacity` and `SystemPlan`.
    max_seconds: float = 30
    chunk_seconds: float | None = None
    can_loop: bool = True
    # False if padding leaks into a waveform's frames, so that its text would depend on the batch.
    ignores_padding: bool = True
    # The output limit. It is several times the rate of speech, so that only a model that loops reaches it.
    tokens_per_second: int = 25
    # The model's codes, separated by spaces, and the processor's keyword for one of them.
    language_codes: str = ""
    language_argument: str = "language"
    # True if the model cannot detect the language.
    requires_language: bool = False


@dataclass(frozen=True, kw_only=True)
class CatalogueEntry:
    """What is known about one system. None and () mean unknown."""

    id: str
    family: str
    parameters: int | None = None
    license: str | None = None
    commercial_use: bool | None = None
    open_weights: bool | None = True
    languages: tuple[str, ...] = ()
    # If set, nothing is known about a language that is in neither `languages` nor `unsupported_languages`.
    has_more_languages: bool = False
    unsupported_languages: tuple[str, ...] = ()
    training_corpora: tuple[str, ...] = ()
    # The language of the transcripts, if that is not the spoken one.
    output_language: str | None = None
    # The revision to load by default.
    revision: str | None = None
    note: str = ""

    def supports(self, language: str) -> bool | None:
        """Return whether the system's makers declare support for `language`, or None if unknown."""
        return get_declared_support(self.to_metadata(), language)

    def to_metadata(self) -> dict[str, Any]:
        """Return the fields that a run stores and tables show, under their stored keys."""
        return {
            "family": self.family,
            "parameters": self.parameters,
            "license": self.license,
            "commercial_use": self.commercial_use,
            "open_weights": self.open_weights,
            "languages": list(self.languages) or None,
            "has_more_languages": self.has_more_languages,
            "lacks": list(self.unsupported_languages),
            "training_corpora": list(self.training_corpora) or None,
            "output_language": self.output_language,
        }


def get_declared_support(metadata: Mapping[str, Any], language: str) -> bool | None:
    """Return whether a system's `metadata` declares support for `language`, or None if unknown."""
    if has_language(metadata.get("languages") or (), language):
        return True
    is_complete = metadata.get("languages") and not metadata.get("has_more_languages")
    return False if is_complete or has_language(metadata.get("lacks") or (), language) else None


def allows_commercial_use(license_id: str | None) -> bool | None:
    """Return whether `license_id` permits commercial use, or None if it has custom or unknown terms."""
    name = (license_id or "").lower()
    if name.startswith("cc-by-nc"):
        return False
    return True if _COMMERCIAL_LICENSE.fullmatch(name) else None


def find_family(config: Mapping[str, Any]) -> Family:
    """Return the family that runs a transformers checkpoint with this `config`."""
    model_type = str(config.get("model_type", "unknown"))
    matches = [
        family
        for family, _ in _read_families()
        if model_type in family.model_classes and (not family.config_key or config.get(family.config_key))
    ]
    if matches:
        return max(matches, key=lambda family: bool(family.config_key))
    if any(str(architecture).endswith("ForCTC") for architecture in config.get("architectures") or []):
        # HuBERT, WavLM and similar models run as wav2vec2 does.
        wav2vec2 = find_family({"model_type": "wav2vec2"})
        return replace(wav2vec2, name=model_type, model_classes={model_type: "AutoModelForCTC"})
    return Family(name=model_type, supported_options=["beams"])


def can_family_loop(name: object) -> bool:
    """Return whether the family called `name` can repeat its output endlessly. An unknown family can."""
    return all(family.can_loop for family, _ in _read_families() if family.name == name)


def find_entry(model: str) -> CatalogueEntry | None:
    """Return the entry whose id is `model`, ignoring case as the Hub does."""
    return next((entry for entry in list_entries() if entry.id.lower() == model.lower()), None)


@cache
def list_entries() -> tuple[CatalogueEntry, ...]:
    """Return the entries of all checkpoints, then those of all services."""
    entries = [entry for _, family_entries in _read_families() for entry in family_entries]
    for vendor in list_vendors():
        service = load_service_class(vendor)
        for model, values in service.models.items():
            entries.append(_build_entry(f"{vendor}:{model}", service.family, _SERVICE_DEFAULTS | values))
    return tuple(entries)


@cache
def list_vendors() -> list[str]:
    """Return the names of the modules in services/vendors, which are the prefixes of service names."""
    return sorted(path.stem for path in Path(__file__).parent.glob("services/vendors/[!_]*.py"))


def load_service_class(vendor: str) -> Any:
    """Import the module `vendor` and return its `Service` subclass, whose lowercase name is `vendor`."""
    module = import_module(f"{__package__}.services.vendors.{vendor}")
    return next(value for name, value in vars(module).items() if name.lower() == vendor)


@cache
def _read_families() -> list[tuple[Family, list[CatalogueEntry]]]:
    families = []
    for path in sorted(Path(__file__).with_name("families").glob("*.toml")):
        values = tomllib.loads(path.read_text(encoding="utf-8"))
        family = Family(**{key.name: values.pop(key.name) for key in fields(Family) if key.name in values})
        models, defaults = values.pop("models"), {"languages": family.language_codes, **values}
        entries = [_build_entry(model, family.name, defaults | models[model]) for model in models]
        families.append((family, entries))
    return families


def _build_entry(model: str, family: str, declared: Mapping[str, Any]) -> CatalogueEntry:
    """Convert `declared` fields to an entry. "more_languages" extends the family's space-separated list."""
    values = dict(declared)
    languages = f"{values.get('languages', '')} {values.pop('more_languages', '')}"
    values |= {
        "parameters": int(values.get("parameters", 0)) or None,
        "license": values.get("license") or None,
        "languages": tuple(sorted(languages.split())),
        "unsupported_languages": tuple(values.get("unsupported_languages", "").split()),
        "training_corpora": tuple(values.get("training_corpora", ())),
    }
    values.setdefault("commercial_use", allows_commercial_use(values["license"]))
    return CatalogueEntry(id=model, family=family, **values)
