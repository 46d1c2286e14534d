"""Files of a Hub dataset, downloaded to the cache or streamed."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from asr_atlas.corpora.paths import Locator
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.hub import is_repo_id, translate_hub_errors

HUB_FILE_URL = re.compile(r"hf://datasets/([^@]+)@([^/]+)/(.+)", re.DOTALL)
_FILE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet", ".zip", ".tar", ".gz", ".tgz")


@dataclass(frozen=True, slots=True)
class HubFile:
    """An `AudioSource` for the file at the hf:// `url`, which names a commit and is therefore immutable."""

    url: str
    streaming: bool = False

    def download(self) -> Path:
        """Return the file's path in the Hub cache."""
        from huggingface_hub import hf_hub_download

        repo_id, commit, path = cast(re.Match[str], HUB_FILE_URL.fullmatch(self.url)).groups()
        with translate_dataset_errors(self.url):
            return Path(hf_hub_download(repo_id, path, repo_type="dataset", revision=commit))

    def open(self) -> BinaryIO:
        """Return a seekable stream that fetches only the ranges that are read."""
        from huggingface_hub import HfFileSystem

        # Read-ahead would fetch audio along with a Parquet file's text columns.
        with translate_dataset_errors(self.url):
            return cast(BinaryIO, HfFileSystem().open(self.url, "rb", cache_type="none"))

    def fetch(self) -> Path | bytes:
        """Return the content if `streaming` is set, or else the downloaded file."""
        if not self.streaming:
            return self.download()
        with self.open() as file, translate_dataset_errors(self.url):
            return file.read()

    def get_cache_key(self) -> str:
        """Return a hash of `url`."""
        return compute_digest(self.url.encode())

    def __str__(self) -> str:
        return self.url


def is_hub_id(name: str) -> bool:
    """Return whether the dataset argument `name` is a Hub id rather than a path."""
    return is_repo_id(name) and not name.lower().endswith(_FILE_SUFFIXES) and not os.path.lexists(name)


def translate_dataset_errors(name: str) -> AbstractContextManager[None]:
    """Return `translate_hub_errors` with the remedies for reading the dataset or file `name`."""
    selection_options = (Option("config"), ", ", Option("language"), " and ", Option("split"))
    return translate_hub_errors(
        "read",
        name,
        remedies={
            "repository": "it is neither a local path nor a dataset on the Hub that you may read. Check its "
            "spelling; for a private dataset, run `hf auth login`.",
            "revision": ("it has no such revision. Check ", Option("dataset_revision"), "."),
            "file": ("it is not on the Hub. Check ", *selection_options, "."),
        },
    )


def find_hub_file(repo_id: str, name: str, revision: str | None) -> Path | None:
    """Download the file `name` of a dataset, or return None if it is absent. Offline, use only the cache."""
    from huggingface_hub import errors, hf_hub_download

    with translate_dataset_errors(repo_id):
        try:
            return Path(hf_hub_download(repo_id, name, repo_type="dataset", revision=revision))
        except errors.EntryNotFoundError:
            return None


def build_hub_locator(directory_url: str, streaming: bool) -> Locator:
    """Return a locator for paths under `directory_url`. A remote dataset must never name a local file."""

    def locate(
        paths: Sequence[str], rows: Sequence[int], format_location: Callable[[int], str]
    ) -> list[HubFile]:
        files = []
        for row in rows:
            path = posixpath.normpath(paths[row].replace("\\", "/"))
            if path.startswith(("/", "../")) or "://" in paths[row] or "::" in path:
                raise InputError(
                    f"{format_location(row)}: {paths[row]!r} lies outside the dataset. Use a dataset that "
                    "contains its audio, or download this one and pass its directory."
                )
            files.append(HubFile(f"{directory_url}/{path}", streaming))
        return files

    return locate
