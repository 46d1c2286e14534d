"""The text-to-speech engines: a local espeak-ng, and ElevenLabs."""

import shutil
import subprocess
from collections.abc import Sequence
from typing import override
from urllib.parse import quote

from joblib import cpu_count

from asr_atlas.systems.services.client import RequestError, ServiceClient, get_base_url, read_api_key
from asr_atlas.tables.grid import strip_controls
from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.errors import InputError, Option

_ESPEAK_LANGUAGES = {"zh": "cmn", "en": "en-us", "fr": "fr-fr"}
_ESPEAK_VARIANTS = ("m1", "f2", "m3", "f4")
_TIMEOUT_SECONDS = 120


class SpeechEngine:
    """The base class of text-to-speech engines.

    Args:
        name: The engine and its model, if it has several.
        voices: The voices that the user chose, if any.
        concurrency: The number of threads that may call `synthesize` at once.
    """

    def __init__(self, name: str, voices: Sequence[str], concurrency: int) -> None:
        self.name, self.voices, self.concurrency = name, voices, concurrency

    def list_voices(self, language: str) -> Sequence[str]:
        """Return the voices to use for `language`. Raises InputError if there are none."""
        return self.voices

    def synthesize(self, text: str, language: str, voice: str) -> bytes:
        """Return an audio file of `text`. A `RequestError` fails this sentence; an `InputError` fails all."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Cancel any wait for a retry."""


def open_engine(name: str, voices: Sequence[str] = (), concurrency: int | None = None) -> SpeechEngine:
    """Return the engine `name`: "espeak-ng", "elevenlabs" or "elevenlabs:MODEL"."""
    if concurrency is not None and concurrency < 1:
        raise InputError(Option("concurrency"), f" is {concurrency}; it must be 1 or more.")
    vendor, _, model = name.partition(":")
    if name == "espeak-ng":
        return _Espeak(voices, concurrency or cpu_count())
    if vendor == "elevenlabs":
        # The smallest plan allows two concurrent calls.
        return _ElevenLabs(model or "eleven_multilingual_v2", voices, concurrency or 2)
    raise InputError(Option("engine"), f" is {name!r}. Use espeak-ng, elevenlabs or elevenlabs:MODEL.")


class _Espeak(SpeechEngine):
    def __init__(self, voices: Sequence[str], concurrency: int) -> None:
        super().__init__("espeak-ng", voices, concurrency)
        if not shutil.which(self.name):
            raise InputError("espeak-ng is not installed. On Debian or Ubuntu: apt install espeak-ng")
        listing = subprocess.run([self.name, "--voices"], capture_output=True, text=True, check=True).stdout
        self._languages = {line.split()[1].lower() for line in listing.splitlines()[1:]}

    @override
    def list_voices(self, language: str) -> Sequence[str]:
        if self.voices:
            return self.voices
        base = get_base_language(language)
        for code in (language.lower(), _ESPEAK_LANGUAGES.get(base, base)):
            if code in self._languages:
                return [f"{code}+{variant}" for variant in _ESPEAK_VARIANTS]
        raise InputError(
            f"espeak-ng does not speak {language!r}. Use ",
            Option("engine", "elevenlabs"),
            ", or a related language's ",
            Option("voice"),
            " from `espeak-ng --voices`.",
        )

    @override
    def synthesize(self, text: str, language: str, voice: str) -> bytes:
        # espeak-ng would interpret double brackets as phoneme codes, and control characters as commands.
        content = strip_controls(text).replace("[", "(").replace("]", ")").encode(errors="replace")
        command = [self.name, "-v", voice, "-b", "1", "--stdin", "--stdout"]
        process = subprocess.run(command, input=content, capture_output=True, check=False)
        if process.returncode:
            cause = process.stderr.decode(errors="replace").strip()
            raise InputError(Option("voice", voice), f" failed ({cause}). See `espeak-ng --voices`.")
        return process.stdout


class _ElevenLabs(SpeechEngine):
    def __init__(self, model: str, voices: Sequence[str], concurrency: int) -> None:
        super().__init__(f"elevenlabs:{model}", voices, concurrency)
        if not voices:
            raise InputError("ElevenLabs needs ", Option("voice"), ": one or more voice ids of your account.")
        self._model = model
        self._base_url = get_base_url("ELEVENLABS_BASE_URL", "https://api.elevenlabs.io")
        self._client = ServiceClient(self.name, read_api_key("ELEVENLABS_API_KEY", "xi-api-key"))

    @override
    def synthesize(self, text: str, language: str, voice: str) -> bytes:
        body: dict[str, object] = {"text": text, "model_id": self._model, "seed": 0}
        # The API takes ISO 639-1 codes, and none at all for multilingual_v2.
        code = get_base_language(language)
        if len(code) == 2 and "multilingual_v2" not in self._model:
            body["language_code"] = code
        url = f"{self._base_url}/v1/text-to-speech/{quote(voice, safe='').replace('.', '%2E')}"
        params, headers = {"output_format": "wav_16000"}, {"Accept": "*/*"}
        audio = self._client.request("POST", url, _TIMEOUT_SECONDS, params=params, headers=headers, json=body)
        if not audio:
            raise RequestError("the response is empty")
        return audio

    @override
    def interrupt(self) -> None:
        self._client.interrupt()
