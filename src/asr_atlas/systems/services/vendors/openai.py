"""OpenAI's transcription endpoint, and compatible servers such as vLLM."""

import json
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, override

import httpx2

from asr_atlas.systems.base import SystemPlan
from asr_atlas.systems.catalogue import CatalogueEntry, find_entry
from asr_atlas.systems.services.base import Service
from asr_atlas.systems.services.client import Credentials, get_base_url, read_api_key, validate_url
from asr_atlas.utils.errors import Option
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.redaction import redact_model_name, redact_secrets

if TYPE_CHECKING:
    from asr_atlas.systems.options import ModelOptions

_OPENAI_URL = "https://api.openai.com/v1"
_LISTING_TIMEOUT_SECONDS = 5
# vLLM gives the location of the weights as `root`. Its `created` is the time of the request.
_IDENTITY_FIELDS = ("id", "root", "parent", "revision", "version", "digest", "meta")


class OpenAi(Service):
    """`openai:MODEL`, at OpenAI or at the `endpoint` option."""

    family = "OpenAI-compatible"
    models: ClassVar = {
        "whisper-1": {"note": "Name any model of any compatible server, such as vLLM, and give its endpoint."}
    }
    # Well under the file limit of 25 MB, and the output limit of the GPT-4o models.
    max_seconds = 300

    @classmethod
    @override
    def plan(cls, model: str, options: "ModelOptions") -> SystemPlan:
        plan, base_url = super().plan(model, options), _get_base_url(options)
        revision = None if base_url == _OPENAI_URL else _fetch_revision(base_url, model, options)
        settings = {**plan.settings, "endpoint": redact_secrets(base_url)}
        return replace(plan, revision=revision, settings=settings)

    @classmethod
    @override
    def _get_entry(cls, name: str, model: str, options: "ModelOptions") -> CatalogueEntry:
        if _get_base_url(options) == _OPENAI_URL:
            return super()._get_entry(name, model, options)
        # vLLM serves a model under its Hub id. Any other name says nothing about the model.
        return find_entry(model) or CatalogueEntry(id=name, family=cls.family, open_weights=None)

    @override
    def _configure(self) -> Credentials:
        self._url = f"{_get_base_url(self._options)}/audio/transcriptions"
        variable = _get_key_variable(self._options)
        if self._options.endpoint and not os.environ.get(variable):
            return Credentials(variable, get_headers=dict)
        return read_api_key(variable, prefix="Bearer ")

    @override
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        form = {"model": self._model, "response_format": "json", "temperature": "0"}
        return self._post_form(self._url, timeout, {**form, "language": language_code}, file=wav)["text"]


def _fetch_revision(base_url: str, model: str, options: "ModelOptions") -> str | None:
    """Return a revision made of the entry for `model` in the server's listing, or None if there is none."""
    key = os.environ.get(_get_key_variable(options), "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        response = httpx2.get(f"{base_url}/models", headers=headers, timeout=_LISTING_TIMEOUT_SECONDS)
        listing = response.raise_for_status().json()["data"]
        # A server with only one model may accept any name for it.
        matches = [entry for entry in listing if entry["id"] == model or len(listing) == 1]
        identity = {name: matches[0][name] for name in _IDENTITY_FIELDS if matches[0].get(name)}
    except (httpx2.HTTPError, ValueError, LookupError, TypeError):
        # The listing is optional, and a finished run can be repeated without its server.
        return None
    weights = redact_model_name(str(identity.get("root") or identity.get("id")))
    return f"{weights} {compute_digest(json.dumps(identity, sort_keys=True).encode())[:8]}"


def _get_key_variable(options: "ModelOptions") -> str:
    # The key of an OpenAI account must not reach the server at `endpoint`.
    return "ASR_ATLAS_ENDPOINT_KEY" if options.endpoint else "OPENAI_API_KEY"


def _get_base_url(options: "ModelOptions") -> str:
    if options.endpoint:
        return validate_url(options.endpoint, Option("endpoint")).removesuffix("/audio/transcriptions")
    return get_base_url("OPENAI_BASE_URL", _OPENAI_URL)
