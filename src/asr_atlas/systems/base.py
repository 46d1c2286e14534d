"""The interface between a recognizer and the runner, which owns batching, timing, resuming and failures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from asr_atlas.audio.waveform import Waveform
from asr_atlas.systems.dependencies.log import DependencyLog
from asr_atlas.utils.errors import ServiceError

# Takes a transcript and its language.
type Translate = Callable[[str, str], str]


class SystemUnavailableError(ServiceError):
    """Many consecutive calls have failed. The run stops, unless their clips are already known to fail."""


@dataclass(frozen=True)
class Capacity:
    """The limits on what the runner passes to `System.transcribe`."""

    max_batch_size: int = 1
    # The memory budget: the duration of a batch's longest waveform, times the batch size.
    max_padded_seconds: float = float("inf")
    # Longer clips are split at pauses, and the texts of their chunks are joined.
    max_seconds: float | None = None
    # The number of threads that may call `transcribe` at once.
    concurrent_calls: int = 1
    # A shorter limit for the chunks of a long clip, where that lowers the WER.
    chunk_seconds: float | None = None


@dataclass(frozen=True)
class LanguageChoice:
    """The language that a system is asked to transcribe."""

    # The `language_code` of `transcribe`. None forces no language.
    code: str | None
    # None if the system does not declare its languages.
    supported: bool | None


class System(ABC):
    """A loaded recognizer."""

    capacity: Capacity
    # For a transformers model, "tuned" (optimized) or "stock". It becomes "stock" if optimized code fails.
    route: str | None = None

    def resolve_language(self, language: str) -> LanguageChoice:
        """Return the code to pass to `transcribe` for the BCP 47 tag `language`, and its support."""
        return LanguageChoice(code=None, supported=None)

    @abstractmethod
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        """Return one text for each of `waveforms`. A text must not depend on the rest of the batch.

        An `AtlasError` stops the run. Any other exception fails only the clips that cause it.
        """

    def get_overhead_seconds(self) -> float:
        """Return the seconds to exclude from this thread's last `transcribe`, such as those of retries."""
        return 0.0

    def interrupt(self) -> None:  # noqa: B027 - most systems never wait
        """Cancel the waits of calls in other threads, since the run is stopping."""

    def close(self) -> None:  # noqa: B027 - most systems hold nothing but memory
        """Release connections and processes."""


@dataclass(frozen=True)
class SystemPlan:
    """A recognizer that is identified but not loaded, so that repeating a finished run loads no model."""

    model: str
    # A Hub commit, or a hash of files or weights. None if the system has no version.
    revision: str | None
    # Everything else that can change a transcript, with defaults filled in. JSON values only.
    settings: Mapping[str, object]
    load: Callable[[], System]
    # A torch device, or "api" for a service.
    device: str
    # Labels of non-default settings, such as "5 beams". They become part of the run's name.
    variant: tuple[str, ...] = ()
    # Shown with the results: family, parameter count, licence and so on. JSON values only.
    metadata: Mapping[str, object] = field(default_factory=dict)
    # The `TrainingIndex` of a model that this package fine-tuned.
    training_index_path: Path | None = None
    # Returns the function through which the runner passes each transcript.
    load_translator: Callable[[], Translate] | None = None
    # The files that a user's function or command reads, which its revision does not cover.
    dependencies: DependencyLog | None = None
    translator_dependencies: DependencyLog | None = None
    # False for a CTC model, which emits at most one token per frame and never reads its own output.
    can_loop: bool = True

    @property
    def timing(self) -> Literal["local", "api"]:
        """Whether the measured times are local computation or the latency of a service."""
        return "api" if self.device == "api" else "local"
