"""The resolved options for reading one dataset."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from asr_atlas.text.languages import canonicalize_language, matches_language
from asr_atlas.utils.errors import InputError, Option, format_values

DEFAULT_SPLIT = "test"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The values of `SourceOptions` that apply to one dataset."""

    # Selects among the dataset's languages. A single language is also the default for unlabelled clips.
    languages: tuple[str, ...] = ()
    split: str | None = None
    config: str | None = None
    revision: str | None = None
    streaming: bool = False
    # The base of relative audio paths, if not the manifest's directory.
    audio_folder: Path | None = None
    # The column name for each field of `Clip` that the user mapped.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The encoding of manifests and transcript files. None detects it.
    encoding: str | None = None
    # One of TIME_UNITS, for span columns whose names state no unit. None infers it.
    time_unit: str | None = None
    # "from-0", "from-1" or "none". None infers it.
    channel_numbering: str | None = None

    @property
    def only_language(self) -> str | None:
        """The language of every clip, if exactly one was given. It helps to detect encodings."""
        return self.languages[0] if len(self.languages) == 1 else None

    @property
    def language_tags(self) -> list[str]:
        """`languages` as canonical BCP 47 tags."""
        return list(map(canonicalize_language, self.languages))

    def accepts_language(self, tag: str) -> bool:
        """Return whether `tag` is one of `languages` or a variety of one. Empty `languages` accept all."""
        return not self.languages or any(matches_language(tag, language) for language in self.language_tags)

    def find_missing_languages(self, tags: Collection[str]) -> list[str]:
        """Return the `language_tags` that match none of the available `tags`."""
        return [
            language
            for language in self.language_tags
            if not any(matches_language(tag, language) for tag in tags)
        ]


def choose_split(available: Collection[str], requested: str | None, source: object) -> str:
    """Return the `requested` split, or else `test`, or else the only one. Case is ignored."""
    names = {name.casefold(): name for name in available}
    if requested is None and len(names) == 1:
        return names.popitem()[1]
    requested = requested or DEFAULT_SPLIT
    if requested.casefold() not in names:
        message = f"{source} has no split named {requested!r}. It has {format_values(sorted(available), 20)}."
        raise InputError(message, " Choose one with ", Option("split"), ".")
    return names[requested.casefold()]
