"""The interface of dataset sources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

from asr_atlas.audio.sources import MissingAudio
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import Corpus
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.metadata import DatasetMetadata
from asr_atlas.corpora.options import ReadOptions, choose_split
from asr_atlas.corpora.rows import build_clips, list_splits
from asr_atlas.corpora.sharing import restrict_by_source
from asr_atlas.text.languages import matches_language
from asr_atlas.utils.errors import InputError, Option, format_values


@dataclass(frozen=True)
class CorpusLocation:
    """The path of a user's copy of a corpus, or the URL of a mirror."""

    address: str
    # One manifest for several corpora, which its `corpus` column distinguishes.
    is_shared: bool = False

    @property
    def is_mirror(self) -> bool:
        """Whether `address` is a URL."""
        return self.address.startswith(("http://", "https://"))

    @property
    def path(self) -> Path:
        """`address` as a local path."""
        return Path(self.address).expanduser()


@dataclass(frozen=True)
class LoadedSplit:
    """The clips that `source` loaded for one request, and the requested data that is missing."""

    source: "DatasetSource"
    clips: list[Clip]
    # Names the requested data that has no audio, and the remedy. The caller raises or logs it.
    missing_data: InputError | None = None
    # Whether a corpus that was requested by name has no audio at all.
    is_corpus_missing: bool = False


class DatasetSource(ABC):
    """A dataset that can list its splits and languages, and load its clips.

    Constructing one reads and downloads nothing large. `options.split` is ignored: `load` takes the split.
    """

    # The content of atlas.json, if this is a built dataset.
    metadata: DatasetMetadata | None = None

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name, self.options = name, options
        # The user's copies of the corpora in `list_corpora`, by corpus name.
        self.locations: Mapping[str, Sequence[CorpusLocation]] = {}

    @abstractmethod
    def list_splits(self) -> list[str]:
        """Return the splits that `load` accepts, or [] if there is no choice or listing them is expensive."""

    def list_languages(self) -> list[str]:
        """Return the languages that the source declares, or [] if only its rows state them."""
        return []

    def list_corpora(self) -> list[Corpus]:
        """Return the corpora whose audio a user's copy can supply."""
        return []

    @abstractmethod
    def load(self, split: str | None = None) -> list[Clip]:
        """Return the clips of `split` in `options.languages`. The default is `test`, or the only split.

        Clips of a manifest-only dataset have `MissingAudio` unless one of `locations` restores it.
        """

    def select(self, split: str | None, corpus_names: Sequence[str]) -> LoadedSplit:
        """Load the clips of `split` that are in `corpus_names`, or all of them if it is empty."""
        clips = restrict_by_source(self.load(split), self.name)
        corpora = dict.fromkeys(clip.corpus for clip in clips)
        validate_choice(self.name, "corpus", [name for name in corpus_names if name not in corpora], corpora)
        if not clips:
            validate_choice(self.name, "language", self.options.languages, self.list_languages())
            raise InputError(f"{self.name} has no clips.")
        clips = [clip for clip in clips if not corpus_names or clip.corpus in corpus_names]
        missing = {(clip.corpus, clip.language) for clip in clips if isinstance(clip.audio, MissingAudio)}
        if not missing:
            return LoadedSplit(self, clips)
        names = ", ".join(f"{corpus} ({language})" for corpus, language in sorted(missing))
        error = InputError(f"The dataset only lists the audio of {names}. Add ", Option("copy", "PATH"), ".")
        available = {clip.corpus for clip in filter_available(clips)}
        return LoadedSplit(self, clips, error, is_corpus_missing=not available.issuperset(corpus_names))


class TableSource(DatasetSource):
    """One table of clips, which `read_rows` reads. A column may state each row's split."""

    def __init__(self, name: str, options: ReadOptions, read_rows: Callable[[], Rows]) -> None:
        super().__init__(name, options)
        self._read_rows = read_rows

    @override
    def list_splits(self) -> list[str]:
        return list_splits(self._read_rows(), self.options)

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        return build_clips(self._read_rows(), replace(self.options, split=split))


class SplitSource(DatasetSource):
    """A separate source for each split, such as a directory with train.csv and test.csv."""

    def __init__(self, name: str, options: ReadOptions, sources: Mapping[str, DatasetSource]) -> None:
        super().__init__(name, options)
        self._sources = sources

    @override
    def list_splits(self) -> list[str]:
        return list(self._sources)

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        return self._sources[choose_split(self._sources, split, self.name)].load(split)


def filter_available(clips: Sequence[Clip]) -> list[Clip]:
    """Return the `clips` that have audio."""
    return [clip for clip in clips if not isinstance(clip.audio, MissingAudio)]


def overlaps_languages(tag: str, languages: Collection[str]) -> bool:
    """Return whether data labelled `tag` may be in one of `languages`: "pt" and "pt-BR" overlap."""
    return any(matches_language(tag, language) or matches_language(language, tag) for language in languages)


def validate_choice(source: object, option: str, unknown: Collection[str], choices: Collection[str]) -> None:
    """Raise InputError if `option` has `unknown` values, listing the `choices` that `source` offers."""
    if unknown:
        message = f"{source} has no {format_values(unknown)}. Choose "
        raise InputError(message, Option(option), f" from {format_values(choices, 30)}.")
