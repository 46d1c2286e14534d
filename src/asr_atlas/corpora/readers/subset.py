"""The argument of a reader: one language and split of a corpus, and the files that contain it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from asr_atlas.audio.sources import AudioFile
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import Corpus
from asr_atlas.tables.readers import read_text
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.paths import AUDIO_SUFFIXES, walk_files


@dataclass(frozen=True)
class CorpusSubset:
    """One language and split of `corpus`. `code` is the corpus's name for the language."""

    corpus: Corpus
    language: str
    code: str
    split: str
    # The directories and files to search, and their name for messages.
    roots: Sequence[Path] = ()
    source: str = ""

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(path for root in self.roots for path in walk_files(root))

    @cached_property
    def audio_files(self) -> dict[str, Path]:
        """The audio files under `roots`, by stem."""
        return {path.stem: path for path in map(Path, self._paths) if path.suffix.lower() in AUDIO_SUFFIXES}

    def list_urls(self) -> dict[str, str]:
        """Return the publisher's URL of each file, by the suffix that is specific to this subset."""
        urls = {}
        for template in self.corpus.files:
            # The suffix starts at the first component with the language's code, or else is the file name.
            start = next((index for index, part in enumerate(template.split("/")) if "{code}" in part), -1)
            url = template.format(code=self.code, split=self.split)
            urls["/".join(url.split("/")[start:])] = url
        return urls

    def find_files(self, *suffixes: str) -> list[Path]:
        """Return the files whose last path components equal one of `suffixes`."""
        endings = tuple(f"/{suffix}" for suffix in suffixes)
        return [Path(path) for path in self._paths if path.endswith(endings)]

    def find_file(self, suffix: str) -> Path:
        """Return the only file that ends in `suffix`, or raise InputError."""
        paths = self.find_files(suffix)
        if not paths:
            raise self.build_layout_error(suffix)
        if len(paths) > 1:
            raise InputError(f"{self.source} has {suffix} twice: {paths[0]} and {paths[1]}. Give only one.")
        return paths[0]

    def build_layout_error(self, missing: str) -> InputError:
        """Return an error that names what is `missing` and describes the expected layout."""
        corpus = self.corpus
        return InputError(f"{self.source} has no {missing}. A copy of {corpus.title} is {corpus.layout}.")

    def build_clip(self, location: str, clip_id: str, text: str, audio_stem: str = "", **fields: Any) -> Clip:
        """Return the clip that an index lists at `location`. `audio_stem` defaults to `clip_id`."""
        stem = audio_stem or clip_id
        if stem not in self.audio_files:
            raise InputError(f"{location}: {self.source} has no audio named {stem!r}. Fetch it again.")
        fields |= {"language": self.language, "corpus": self.corpus.name, "split": self.split}
        return Clip(id=clip_id, audio=AudioFile(self.audio_files[stem]), text=text.strip(), **fields)


def read_index(path: Path, min_fields: int, separator: str | None = "\t") -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the cells of each line of the index `path`. Quotes are ordinary text."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        location, cells = f"{path}, line {number}", [cell.strip() for cell in line.split(separator)]
        if len(cells) < min_fields:
            raise InputError(f"{location} has {len(cells)} of {min_fields} fields. Fetch it again.")
        yield location, cells
