"""The Trainer's dataset: decoded audio with random access, and the target tokens of each clip."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import Waveform
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import compute_text_key
from asr_atlas.curation.measurement import measure_audio
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.text.normalizers import get_normalizer
from asr_atlas.training.recipes.base import Example, Recipe
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.files import atomic_write

logger = logging.getLogger(__name__)

_FULL_SCALE = 32768
_SAMPLE_BYTES = 2


class AudioStore:
    """16-bit waveforms in one file, since Parquet files and streams cannot be read in a random order.

    It keeps no file open, so that it can be passed to a data loader's workers.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = np.fromfile(f"{path}.index", np.int64)

    def get_sample_count(self, index: int) -> int:
        """Return the length of the waveform at `index`."""
        return int(self._offsets[index + 1] - self._offsets[index])

    def read_waveform(self, index: int) -> Waveform:
        """Return the waveform at `index`."""
        offset = _SAMPLE_BYTES * int(self._offsets[index])
        samples = np.fromfile(self._path, np.int16, self.get_sample_count(index), offset=offset)
        return (samples / _FULL_SCALE).astype(np.float32)

    def attach(self, clip: Clip, index: int) -> Clip:
        """Return a copy of `clip` whose audio is the waveform at `index`."""
        return replace(clip, audio=_StoredAudio(self, index), start=None, end=None, channel=None)


@dataclass(frozen=True)
class _StoredAudio:
    store: AudioStore
    index: int

    def fetch(self) -> bytes:
        return encode(self.store.read_waveform(self.index))

    def get_cache_key(self) -> str:
        return str(self.index)


def write_audio_store(path: Path, clips: Sequence[Clip]) -> None:
    """Decode `clips` into a store at `path`, unless it exists. The name of `path` must identify `clips`."""
    index_path = Path(f"{path}.index")
    if index_path.exists():
        return
    for stale_path in path.parent.glob(f"*{path.suffix}*"):
        stale_path.unlink()
    with path.open("wb") as file:
        sizes = [file.write(content) for content in measure_audio(_encode_pcm, clips, "Reading audio")]
    with atomic_write(index_path) as temporary:
        (np.cumsum([0, *sizes], dtype=np.int64) // _SAMPLE_BYTES).tofile(temporary)


def _encode_pcm(waveform: Waveform) -> bytes:
    # Lossy codecs and float files may exceed full scale, and clipping them would distort.
    gain = _FULL_SCALE / max(1.0, float(np.abs(waveform).max(initial=0)))
    return np.round(waveform * gain).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes()


def build_target_texts(clips: Sequence[Clip], protocol: Protocol, *, normalized: bool) -> list[str]:
    """Return the text that the model learns for each of `clips`: as written, or normalized by `protocol`."""
    texts = [clip.text for clip in clips]
    if normalized:
        for language in {clip.language for clip in clips}:
            indices = [index for index, clip in enumerate(clips) if clip.language == language]
            normalizer = get_normalizer(protocol.normalizer, language)
            for index, text in zip(indices, normalizer([texts[index] for index in indices]), strict=True):
                texts[index] = text
    return [" ".join(text.split()) for text in texts]


class TrainingExamples:
    """The `clips` that fit the model of `recipe`, with the target `texts` and with audio from `store`.

    A clip that does not fit raises InputError, unless `exclude` is set and others do fit.

    Attributes:
        indices: The index of each example in `clips` and in `store`.
        excluded_ids: The ids of the other clips, by reason.
    """

    def __init__(
        self, clips: Sequence[Clip], texts: Sequence[str], store: AudioStore, recipe: Recipe, *, exclude: bool
    ) -> None:
        self._store = store
        self._languages = [clip.language for clip in clips]
        self._tokens = [recipe.tokenize(text, clip.language) for clip, text in zip(clips, texts, strict=True)]
        self.indices: list[int] = []
        self.excluded_ids: dict[str, list[str]] = defaultdict(list)
        for index, clip in enumerate(clips):
            if not compute_text_key(texts[index]):
                self.excluded_ids["without words"].append(clip.id)
            elif reason := recipe.find_exclusion_reason(store.get_sample_count(index), self._tokens[index]):
                self.excluded_ids[reason].append(clip.id)
            else:
                self.indices.append(index)
        if not self.excluded_ids:
            return
        summary = "; ".join(
            f"{len(ids):,} {reason} ({format_values(ids, 3)})" for reason, ids in self.excluded_ids.items()
        )
        if not (exclude and self.indices):
            alternative = (", or set ", Option("leave_out_unfit", True)) if self.indices else ()
            raise InputError(
                f"Of {len(clips):,} training clips, some do not fit the model: {summary}. Correct them, "
                "or split long ones with `asr-atlas dataset segment`",
                *alternative,
                ".",
            )
        logger.warning("Excluded from training: %s.", summary)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, example_index: int) -> Example:
        index = self.indices[example_index]
        return Example(self._store.read_waveform(index), self._tokens[index], self._languages[index])
