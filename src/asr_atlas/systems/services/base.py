"""The base class of services. A vendor's subclass adds its URL, its credentials and its request."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, override

from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import Waveform, get_duration, pad_waveform
from asr_atlas.systems.base import Capacity, LanguageChoice, System, SystemPlan
from asr_atlas.systems.catalogue import CatalogueEntry, find_entry
from asr_atlas.systems.services.client import Credentials, RequestError, ServiceClient
from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.errors import InputError

if TYPE_CHECKING:
    from asr_atlas.systems.options import ModelOptions

_DEFAULT_CONCURRENCY = 4
# The default timeout is this plus the duration of the audio.
_BASE_TIMEOUT_SECONDS = 60
# Some services reject audio of 0.1 s or less.
_MIN_SECONDS = 0.25


class Service(System):
    """A recognizer behind an HTTP API."""

    family: ClassVar[str]
    # The vendor's catalogue entries by model name, with the same fields as in families/*.toml.
    models: ClassVar[Mapping[str, dict[str, Any]]]
    max_seconds: ClassVar[float]

    @classmethod
    def plan(cls, model: str, options: "ModelOptions") -> SystemPlan:
        """Return the plan of `model`. No API key is read, so a finished run can be repeated without one."""
        # Imported here because it imports pydantic and yaml, which would slow listing the catalogue.
        from asr_atlas.systems.loading import build_variant, validate_supported_options, wrap_load_errors

        name = f"{cls.__name__.lower()}:{model}"
        if not model:
            raise InputError(f"{name} needs the name of a model after a colon. See `asr-atlas models`.")
        validate_supported_options(name, options)
        entry = cls._get_entry(name, model, options)

        def load() -> System:
            with wrap_load_errors(name):
                return cls(model, entry, options)

        settings = {"detect_language": options.detect_language}
        return SystemPlan(name, None, settings, load, "api", build_variant(options), entry.to_metadata())

    @classmethod
    def _get_entry(cls, name: str, model: str, options: "ModelOptions") -> CatalogueEntry:
        return find_entry(name) or CatalogueEntry(id=name, family=cls.family, open_weights=False)

    def __init__(self, model: str, entry: CatalogueEntry, options: "ModelOptions") -> None:
        self._model, self._entry, self._options = model, entry, options
        self._client = ServiceClient(entry.id, self._configure())
        concurrency = options.concurrency or _DEFAULT_CONCURRENCY
        self.capacity = Capacity(max_seconds=self.max_seconds, concurrent_calls=concurrency)

    @abstractmethod
    def _configure(self) -> Credentials:
        """Read the service's URL from the environment, and return its credentials."""

    @abstractmethod
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        """Send `wav` and return the transcript. A missing field must raise, and not give a default value."""

    def _get_language_code(self, language: str) -> str | None:
        return get_base_language(language)

    def _post_form(self, url: str, timeout: float, form: Mapping[str, str | None], **files: bytes) -> Any:
        """Post the WAV `files` and the non-empty fields of `form`. A clip's own file name is never sent."""
        data = {name: value for name, value in form.items() if value}
        uploads = {name: ("clip.wav", wav, "audio/wav") for name, wav in files.items()}
        return self._client.request_json("POST", url, timeout, data=data, files=uploads)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        supported = self._entry.supports(language)
        is_forced = supported is not False and not self._options.detect_language
        return LanguageChoice(self._get_language_code(language) if is_forced else None, supported)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        self._client.retry_timer.seconds = 0.0
        return [self._transcribe_waveform(waveform, language_code) for waveform in waveforms]

    def _transcribe_waveform(self, waveform: Waveform, language_code: str | None) -> str:
        timeout = self._options.timeout or _BASE_TIMEOUT_SECONDS + get_duration(waveform)
        try:
            text = self._recognize(encode(pad_waveform(waveform, _MIN_SECONDS)), language_code, timeout)
        except (LookupError, TypeError, AttributeError):
            text = None
        if not isinstance(text, str):
            raise RequestError("the response contains no transcript")
        return text

    @override
    def get_overhead_seconds(self) -> float:
        return self._client.retry_timer.seconds

    @override
    def interrupt(self) -> None:
        self._client.interrupt()

    @override
    def close(self) -> None:
        self._client.close()
