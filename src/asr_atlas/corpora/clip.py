"""`Clip`, the record of one audio item, which every dataset source returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.sources import AudioSource
from asr_atlas.audio.waveform import Waveform
from asr_atlas.scoring.sex_labels import Sex

ClipKey = tuple[str, str, str]
type ColumnType = Literal["int", "float", "bool", "str", "json", "date", "datetime"]

# The split of a dataset that has no splits.
UNSPLIT = "all"


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip:
    """One audio item with its reference `text`. String fields are "" when unknown, and times are seconds."""

    id: str
    audio: AudioSource
    text: str
    language: str
    corpus: str
    # Further valid references.
    alternatives: tuple[str, ...] = ()
    domain: str = ""
    split: str = UNSPLIT
    speaker: str = ""
    sex: Sex = "unknown"
    age: str = ""
    recording: str = ""
    start: float | None = None
    end: float | None = None
    # Zero-based index of the channel to decode. None mixes all channels.
    channel: int | None = None
    duration: float | None = None
    license: str = ""
    # The language of `text`, if it is a translation.
    text_language: str = ""
    text_origin: Literal["human", "machine"] = "human"
    synthetic: bool = False
    # The user's other columns as text, and the types that their source declares. A CSV file declares none.
    extra: Mapping[str, str] = field(default_factory=dict)
    extra_types: Mapping[str, ColumnType] = field(default_factory=dict, compare=False, repr=False)

    @property
    def key(self) -> ClipKey:
        """The corpus, language and id, which together identify the clip."""
        return self.corpus, self.language, self.id

    @property
    def selection_key(self) -> str:
        """The span and channel as text. Clips of one file have the same audio if their keys are equal."""
        span = f"{self.start} {self.end}"
        return span if self.channel is None else f"{span} {self.channel}"

    @property
    def has_span(self) -> bool:
        """Whether the clip has a start or an end time in its file."""
        return self.start is not None or self.end is not None

    def load_waveform(self) -> Waveform:
        """Decode and return the clip's audio. Raises AudioError if it is unreadable."""
        return decode(self.audio.fetch(), self.start, self.end, self.channel)
