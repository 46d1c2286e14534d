"""The corpora that can be loaded by name, with their terms. Each is declared in a file under declared/."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from asr_atlas.tables.columns import get_column_key


class Declaration(BaseModel):
    """An immutable record that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Corpus(Declaration):
    """A corpus: its names, its terms, and where its files come from."""

    name: str
    title: str
    aliases: tuple[str, ...] = ()
    license: str = ""
    citation: str = ""
    homepage: str = ""
    domain: str = ""
    # Neither the audio nor the text of a closed corpus may be redistributed.
    closed: bool = False
    # The benchmark under whose name a closed corpus is distributed.
    collection: str = ""
    # Names of a closed corpus that unrelated data may also have. `corpora.sharing` matches them narrowly.
    common_words: tuple[str, ...] = ()
    rehost_audio: bool = True
    # The corpus that this one is a subset of, so that training on that one contaminates this one.
    derived_from: str = ""
    # The corpus's code for each language tag. Empty means any language.
    languages: Mapping[str, str] = {}
    text_language: str = ""
    ages: tuple[int, int] | None = None

    # A module in `corpora.readers`. Without one, a copy may have any local layout.
    reader: str = ""
    splits: tuple[str, ...] = ()
    # URL templates with the fields {code} and {split}.
    files: tuple[str, ...] = ()
    # SHA-256 by URL suffix.
    checksums: Mapping[str, str] = {}
    hub_id: str = ""
    revision: str | None = None
    # For a user who must supply a copy: where to get it, and its expected layout.
    origin: str = ""
    layout: str = (
        "a manifest (CSV, TSV, JSON Lines or xlsx) with audio and text columns, "
        "or a directory of audio files with same-stem .txt files"
    )

    def has_name(self, name: str) -> bool:
        """Return whether `name` is the name, the title or an alias, ignoring case and separators."""
        return get_column_key(name) in map(get_column_key, (self.name, self.title, *self.aliases))

    @property
    def is_downloadable(self) -> bool:
        """Whether the corpus can be loaded without a copy from the user."""
        return bool(self.files or self.hub_id)

    @property
    def may_rehost(self) -> bool:
        """Whether its terms permit redistributing the audio."""
        return self.rehost_audio and not self.closed


@cache
def get_corpora() -> Mapping[str, Corpus]:
    """Return the declared corpora by name. A file's [[corpus]] entries share its other keys."""
    corpora = []
    for path in sorted((Path(__file__).parent / "declared").glob("*.toml")):
        shared = tomllib.loads(path.read_text(encoding="utf-8"))
        corpora += [Corpus(**shared | entry) for entry in shared.pop("corpus", [{}])]
    return {corpus.name: corpus for corpus in corpora}


def qualify_corpus_name(name: str, qualifier: str) -> str:
    """Return the name that runs and builds store for one of several corpora that are all called `name`."""
    return f"{name} ({qualifier})"


def get_base_corpus_name(stored_name: str) -> str:
    """Return `stored_name` without the qualifier of `qualify_corpus_name`."""
    return stored_name.partition(" (")[0]


@cache
def find_corpus(stored_name: str) -> Corpus | None:
    """Return the declaration of a clip's `corpus`, or None if it is not declared."""
    return get_corpora().get(get_base_corpus_name(stored_name))
