"""Google's Chirp models, through Speech-to-Text v2."""

import base64
import os
from typing import Any, ClassVar, override
from urllib.parse import quote

from asr_atlas.systems.languages import choose_locale, format_base_languages
from asr_atlas.systems.services.base import Service
from asr_atlas.systems.services.client import Credentials, get_base_url, get_required_variable, read_api_key
from asr_atlas.text.languages import is_unspaced
from asr_atlas.utils.errors import InputError, require_extra

_TOKEN, _KEY_FILE = "GOOGLE_ACCESS_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"
_AUDIENCE = "https://speech.googleapis.com/"
_COMMON_LOCALES = """
af-ZA am-ET ar-EG as-IN ast-ES az-AZ bg-BG ca-ES cmn-Hans-CN cmn-Hant-TW cs-CZ cy-GB da-DK de-DE el-GR en-AU
en-GB en-IN en-US es-ES es-US et-EE eu-ES fa-IR fi-FI fil-PH fr-CA fr-FR gl-ES gu-IN ha-NG hi-IN hr-HR hu-HU
hy-AM id-ID is-IS it-IT iw-IL ja-JP jv-ID ka-GE kk-KZ km-KH kn-IN ko-KR ky-KG lb-LU lo-LA lt-LT lv-LV mi-NZ
mk-MK ml-IN mn-MN mr-IN ms-MY mt-MT my-MM ne-NP nl-NL no-NO nso-ZA pa-Guru-IN pl-PL pt-BR ro-RO ru-RU sk-SK
sl-SI sq-AL sr-RS sv-SE sw ta-IN te-IN th-TH tr-TR uk-UA uz-UZ vi-VN wo-SN yo-NG yue-Hant-HK zu-ZA
""".split()
_CHIRP_1_AND_2_LOCALES = """
be-BY bs-BA ceb-PH ckb-IQ kam-KE kea-CV ln-CD luo-KE ny-MW oc-FR ps-AF sd-IN si-LK sn-ZW so-SO su-ID tg-TJ
ur-PK
""".split()
_CHIRP_3_LOCALES = """
ar-AE ar-BH ar-DZ ar-IL ar-JO ar-KW ar-LB ar-MA ar-MR ar-OM ar-PS ar-QA ar-SA ar-SY ar-TN ar-YE bn-BD bn-IN
en-PH es-MX or-IN pt-PT sw-KE xh-ZA
""".split()
_LOCALES = {
    "chirp": _COMMON_LOCALES + _CHIRP_1_AND_2_LOCALES,
    "chirp_2": _COMMON_LOCALES + _CHIRP_1_AND_2_LOCALES,
    "chirp_3": _COMMON_LOCALES + _CHIRP_3_LOCALES,
}


def _build_entry(model: str, **fields: object) -> dict[str, Any]:
    languages = format_base_languages(_LOCALES[model])
    return {"languages": languages, "has_more_languages": True, "unsupported_languages": "nan", **fields}


class Google(Service):
    """`google:MODEL`, by synchronous requests."""

    family = "Google Chirp"
    models: ClassVar = {
        "chirp": _build_entry("chirp", parameters=2e9, note="The USM model of the RO-N3WS paper."),
        "chirp_2": _build_entry("chirp_2"),
        "chirp_3": _build_entry("chirp_3"),
    }
    # A synchronous request may contain one minute.
    max_seconds = 59

    @override
    def _configure(self) -> Credentials:
        project = get_required_variable("GOOGLE_CLOUD_PROJECT")
        default_region = "us-central1" if self._model in ("chirp", "chirp_2") else "us"
        region = os.environ.get("GOOGLE_SPEECH_REGION") or default_region
        if not region.replace("-", "").isalnum():
            raise InputError(f"GOOGLE_SPEECH_REGION is {region!r}. Give a region such as eu or europe-west4.")
        base_url = get_base_url("GOOGLE_SPEECH_BASE_URL", f"https://{region}-speech.googleapis.com")
        self._url = f"{base_url}/v2/projects/{quote(project, ':')}/locations/{region}/recognizers/_:recognize"
        if os.environ.get(_TOKEN):
            # Unlike a service account, a user's token does not identify the project to bill.
            self._headers = {"x-goog-user-project": project}
            return read_api_key(_TOKEN, prefix="Bearer ")._replace(source=f"{_TOKEN}, which lasts an hour")
        if os.environ.get(_KEY_FILE):
            self._headers = {}
            return _load_service_account(os.environ[_KEY_FILE])
        raise InputError(
            f"Set {_KEY_FILE} to a service account's key file, or {_TOKEN} to the output of "
            "`gcloud auth print-access-token`."
        )

    @override
    def _get_language_code(self, language: str) -> str:
        return choose_locale(language, _LOCALES.get(self._model, _LOCALES["chirp_3"]))

    @override
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        config = {"model": self._model, "languageCodes": [language_code or "auto"], "autoDecodingConfig": {}}
        body = {"config": config, "content": base64.b64encode(wav).decode()}
        response = self._client.request_json("POST", self._url, timeout, json=body, headers=self._headers)
        # Empty fields are omitted, so the response to silence contains only its metadata.
        results = response.get("results", []) if "metadata" in response else response["results"]
        hypotheses = [result["alternatives"][0] for result in results if result.get("alternatives")]
        separator = "" if language_code and is_unspaced(language_code) else " "
        return separator.join(filter(None, (best.get("transcript", "").strip() for best in hypotheses)))


def _load_service_account(key_file: str) -> Credentials:
    """Return credentials that sign tokens with `key_file`, as Google's client does, and renew them."""
    with require_extra("google"):
        from google.auth import jwt

    try:
        account = jwt.Credentials.from_service_account_file(key_file, audience=_AUDIENCE)
    except (OSError, ValueError, AttributeError):
        # The variable may contain the key itself, and the original error would quote it.
        raise InputError(f"{_KEY_FILE} is not a service account's key file. Or set {_TOKEN}.") from None

    def get_headers() -> dict[str, str]:
        if not account.valid:
            account.refresh(None)
        return {"Authorization": f"Bearer {account.token.decode()}"}

    return Credentials(_KEY_FILE, get_headers)
