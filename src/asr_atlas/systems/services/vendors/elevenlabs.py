"""ElevenLabs Scribe."""

from typing import Any, ClassVar, override

from asr_atlas.systems.services.base import Service
from asr_atlas.systems.services.client import Credentials, get_base_url, read_api_key

# The languages in ElevenLabs' documentation. It omits Basque, on which the Iberian paper evaluates Scribe.
_LANGUAGES = """
af am ar as ast az be bg bn bs ca ceb cs cy da de el en es et fa ff fi fil fr ga gl gu ha he hi hr hu hy id
ig is it ja jv ka kea kk km kn ko ku ky lb lg ln lo lt luo lv mi mk ml mn mr ms mt my ne nl no nso ny oc or
pa pl ps pt ro ru sd si sk sl sn so sr sv sw ta te tg th tr uk umb ur uz vi wo xh yo yue zh zu
"""


class ElevenLabs(Service):
    """`elevenlabs:MODEL`, for any Scribe model."""

    family = "ElevenLabs Scribe"
    models: ClassVar = {
        "scribe_v2": {"languages": _LANGUAGES, "has_more_languages": True, "unsupported_languages": "nan"}
    }
    max_seconds = 3600

    @override
    def _configure(self) -> Credentials:
        self._url = f"{get_base_url('ELEVENLABS_BASE_URL', 'https://api.elevenlabs.io')}/v1/speech-to-text"
        return read_api_key("ELEVENLABS_API_KEY", "xi-api-key")

    @override
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        # Event tags such as "(laughter)" would be scored as words.
        form = {"model_id": self._model, "tag_audio_events": "false", "temperature": "0", "seed": "0"}
        return self._post_form(self._url, timeout, {**form, "language_code": language_code}, file=wav)["text"]
