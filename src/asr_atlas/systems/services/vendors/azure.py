"""Azure Speech's fast transcription."""

import json
from typing import Any, ClassVar, override

from asr_atlas.systems.languages import choose_locale, format_base_languages
from asr_atlas.systems.services.base import Service
from asr_atlas.systems.services.client import Credentials, get_required_variable, read_api_key, validate_url
from asr_atlas.utils.errors import InputError

_API_VERSION = "2025-10-15"
# The locales that Azure's table marks for fast transcription. It does not mark zh-TW or fr-CA.
_LOCALES = """
af-ZA am-ET ar-AE ar-BH ar-EG ar-IL ar-IQ ar-JO ar-KW ar-LB ar-LY ar-OM ar-PS ar-QA ar-SA ar-SY az-AZ bg-BG
bn-IN ca-ES cs-CZ cy-GB da-DK de-AT de-CH de-DE en-AU en-CA en-GB en-GH en-HK en-IE en-IN en-KE en-NG en-NZ
en-PH en-SG en-TZ en-US en-ZA es-AR es-BO es-CL es-CO es-CR es-CU es-DO es-EC es-ES es-GQ es-GT es-HN es-MX
es-NI es-PA es-PE es-PR es-PY es-SV es-US es-UY es-VE et-EE eu-ES fa-IR fi-FI fil-PH fr-FR ga-IE gl-ES he-IL
hi-IN hr-HR hu-HU hy-AM id-ID is-IS it-IT ja-JP jv-ID ka-GE kk-KZ ko-KR lo-LA lt-LT lv-LV mk-MK ml-IN mn-MN
mr-IN ms-MY mt-MT my-MM nb-NO nl-NL pl-PL ps-AF pt-BR pt-PT ro-RO ru-RU sk-SK sl-SI so-SO sq-AL sr-RS sv-SE
sw-KE ta-IN th-TH tr-TR uk-UA ur-IN uz-UZ vi-VN zh-CN zu-ZA
""".split()
_LANGUAGES = format_base_languages(_LOCALES)


class Azure(Service):
    """`azure:fast`."""

    family = "Azure Speech"
    models: ClassVar = {
        "fast": {"languages": _LANGUAGES, "has_more_languages": True, "unsupported_languages": "nan"}
    }
    # An hour is 115 MB. The limits are 2 hours and 250 MB.
    max_seconds = 3600

    @override
    def _configure(self) -> Credentials:
        if self._model not in self.models:
            raise InputError(f"The Azure mode {self._model!r} is not supported. Use azure:fast.")
        base_url = validate_url(get_required_variable("AZURE_SPEECH_ENDPOINT"), "AZURE_SPEECH_ENDPOINT")
        self._url = f"{base_url}/speechtotext/transcriptions:transcribe?api-version={_API_VERSION}"
        return read_api_key("AZURE_SPEECH_API_KEY", "Ocp-Apim-Subscription-Key")

    @override
    def _get_language_code(self, language: str) -> str:
        return choose_locale(language, _LOCALES)

    @override
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        # By default Azure masks profanity, and each masked word would count as an error.
        definition: dict[str, object] = {"profanityFilterMode": "None"}
        if language_code:
            definition["locales"] = [language_code]
        response = self._post_form(self._url, timeout, {"definition": json.dumps(definition)}, audio=wav)
        return " ".join(phrase["text"] for phrase in response["combinedPhrases"])
