"""Uploading a directory to a Hub repository in one commit, or writing it locally for a dry run."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from asr_atlas.hub.local_repository import LocalRepository, find_stale_files
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.formatting import format_count
from asr_atlas.utils.hub import LOGIN_REMEDY, HubRequestError, HubServiceError, translate_hub_errors
from asr_atlas.utils.outputs import list_files

logger = logging.getLogger(__name__)

type RepoType = Literal["dataset", "model", "space"]

# The default names of an organization's repositories.
SPACE_NAME = "asr-atlas"
RESULTS_NAME = "asr-atlas-results"
REQUESTS_NAME = "asr-atlas-requests"


@dataclass(frozen=True)
class Target:
    """The repository to publish to, or with `dry_run` the directory that receives its files instead."""

    repo_id: str
    # None keeps the visibility of an existing repository, and makes a new one private.
    public: bool | None = False
    dry_run: Path | None = None
    # Whether files that asr-atlas did not write, or that were edited, may be replaced.
    overwrite: bool = False

    def __post_init__(self) -> None:
        from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

        with translate_hub_errors("publish to", repr(self.repo_id)):
            validate_repo_id(self.repo_id)
        if "/" not in self.repo_id:
            raise InputError(f"{self.repo_id!r} has no owner. Write it as ORG/{self.repo_id}.")

    @property
    def org(self) -> str:
        """The organization or user that owns the repository."""
        return self.repo_id.partition("/")[0]

    @property
    def name(self) -> str:
        """The repository's name without its owner."""
        return self.repo_id.partition("/")[2]

    def open_local_repository(self, repo_type: RepoType) -> LocalRepository | None:
        """Return the repository's directory in a dry run, or None for an upload."""
        if self.dry_run is None:
            return None
        return LocalRepository(self.dry_run, f"{repo_type}s/{self.repo_id}", overwrite=self.overwrite)

    def validate_sources(self, repo_type: RepoType, sources: Iterable[str | Path]) -> None:
        """Raise `InputError` if one of the paths `sources` lies in the directory that a dry run writes."""
        local = self.open_local_repository(repo_type)
        for path in (Path(source).expanduser() for source in sources):
            if local and path.exists() and path.resolve().is_relative_to(local.directory.resolve()):
                message = f" would write to {local.directory}, which holds the input {path}."
                raise InputError(Option("dry_run", str(self.dry_run)), message, " Use another directory.")

    def validate_space(self, files: Collection[str], marker: str, option: str) -> None:
        """Raise `InputError` if `files` are an app that lacks `marker`. `option` selects the Space."""
        if "app.py" in files and marker not in files and not self.overwrite:
            message = f"{self.repo_id} is a Space that asr-atlas did not publish. Choose another "
            raise InputError(
                message, Option(option), ", or add ", Option("overwrite", True), " to replace its files."
            )


class RepositoryState(NamedTuple):
    """The files of a repository before an upload. `private` is None if it does not exist on the Hub."""

    files: Collection[str] = ()
    private: bool | None = None


def derive_repository_name(file_name: str) -> str:
    """Return `file_name` without the spaces and accents that the Hub rejects in a name."""
    ascii_name = unicodedata.normalize("NFKD", file_name).encode("ascii", "ignore").decode()
    if not (name := "-".join(re.findall(r"\w+(?:\.\w+)*", ascii_name))):
        raise InputError(f"A repository cannot be named after {file_name!r}. Set ", Option("name"), ".")
    return name


def parse_hub_dataset_id(location: str) -> str | None:
    """Return the id in hf://datasets/OWNER/NAME, or None. A bare a/b is a path, and is never uploaded to."""
    repo_id = location.removeprefix("hf://datasets/")
    return None if repo_id == location else repo_id.strip("/")


def list_upload_files(directory: Path) -> list[str]:
    """Return the relative paths of the files under `directory`, except Python's caches."""
    return [name for name in list_files(directory) if "__pycache__" not in name.split("/")]


def inspect_target(target: Target, repo_type: RepoType) -> RepositoryState:
    """Return the state of `target`, or raise if it is unusable. Call it before any long preparation."""
    from huggingface_hub import HfApi, errors

    if local := target.open_local_repository(repo_type):
        return RepositoryState(local.list_committed_files())
    _require_token(target)
    with translate_hub_errors("publish to", target.repo_id):
        try:
            info: Any = HfApi().repo_info(target.repo_id, repo_type=repo_type)
        except errors.RepositoryNotFoundError:
            return RepositoryState()
    if target.public is False and not info.private:
        message = f"{target.repo_id} exists and is public, so nothing was uploaded. Add "
        raise InputError(
            message, Option("public", True), " to publish there, or choose another ", Option("name"), "."
        )
    return RepositoryState({file.rfilename for file in info.siblings or ()}, bool(info.private))


def upload_directory(
    directory: Path,
    target: Target,
    repo_type: RepoType,
    *,
    message: str,
    files: Sequence[str] | None = None,
    replaces: Iterable[str] = (),
    merged: Iterable[str] = (),
) -> str:
    """Commit `files` of `directory`, by default all, with `message`, and return the repository's address.

    Earlier files that match a pattern of `replaces` are deleted in the same commit, and all others are kept.
    `merged` names files whose new content includes the user's edits.
    """
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    repo_id, api = target.repo_id, HfApi()
    files = list_upload_files(directory) if files is None else files
    megabytes = sum((directory / name).stat().st_size for name in files) / 1e6
    logger.info("%s: %s, %s MB.", repo_id, format_count(len(files), "file"), f"{megabytes:,.1f}")
    if local := target.open_local_repository(repo_type):
        local.write(directory, files, replaces=replaces, merged=merged)
        return str(local.directory)

    _require_token(target)
    with translate_hub_errors("create", repo_id):
        # A new repository is private until it is complete.
        sdk = "gradio" if repo_type == "space" else None
        url = api.create_repo(repo_id, private=True, repo_type=repo_type, exist_ok=True, space_sdk=sdk)
    # The Hub ignores `private` if the repository exists.
    state = inspect_target(target, repo_type)
    if state.private is None:
        raise HubServiceError(f"Cannot tell whether {repo_id} is private, so nothing was uploaded. Retry.")
    stale_names = find_stale_files(state.files, files, replaces)
    deletions = [CommitOperationDelete(name, is_folder=False) for name in stale_names]
    additions = [CommitOperationAdd(name, directory / name) for name in files]
    with translate_hub_errors("upload to", repo_id):
        # `upload_folder` may split its work into several commits, which would expose a partial repository.
        api.create_commit(repo_id, [*deletions, *additions], commit_message=message, repo_type=repo_type)
        if target.public and state.private:
            api.update_repo_settings(repo_id, private=False, repo_type=repo_type)
    visibility = "private" if state.private and not target.public else "public"
    return f"{url} ({visibility})"


def _require_token(target: Target) -> None:
    from huggingface_hub import get_token

    if not get_token():
        message = f"Cannot publish to {target.repo_id}: you are not logged in. {LOGIN_REMEDY}; or try "
        raise HubRequestError(message, Option("dry_run", "DIR"), ".")
