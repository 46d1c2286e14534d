"""The queue of submitted models: one JSON Lines file, in a directory or in a Hub dataset."""

import codecs
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Lock
from typing import Literal, Self, override

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, Field, PositiveFloat, PositiveInt

from asr_atlas.hub.client import parse_hub_dataset_id
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import atomic_write
from asr_atlas.utils.hub import HubError, translate_hub_errors
from asr_atlas.utils.validation import validate_model

_QUEUE_FILE = "submissions.jsonl"
_MAX_COMMIT_ATTEMPTS = 8
# 409: another commit is in progress. 412: the parent commit is stale.
_CONFLICT_STATUSES = (409, 412)


class SubmissionLimits(BaseModel, frozen=True):
    """The limits that a leaderboard's operator sets on submissions."""

    largest_model_gb: PositiveFloat = 40
    attempts_per_visitor_per_hour: PositiveInt = 10
    submissions_per_owner_per_day: PositiveInt = 5
    submissions_per_day: PositiveInt = 50


class SubmissionRejectedError(InputError):
    """A duplicate submission, or one over a daily limit. The message may be shown to the submitter."""


class Submission(BaseModel, frozen=True):
    """A request to evaluate one commit of one model. Every field is public; none identifies the submitter."""

    format_version: Literal[1] = 1
    model: str
    revision: str
    benchmark: str
    training_data: str
    # The benchmark's corpora that the submitter declares as training data.
    trained_on: tuple[str, ...] = ()
    submitted: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    status: Literal["pending", "running", "finished", "failed"] = "pending"
    reason: str = ""
    # The id of the worker that is evaluating it, and the number of evaluations started.
    worker: str = ""
    attempts: int = 0

    @property
    def key(self) -> tuple[str, str, str]:
        """The identity of the submission. The Hub ignores case in model ids."""
        return self.model.lower(), self.revision, self.benchmark

    @property
    def owner(self) -> str:
        """The user or organization in the model id."""
        return self.model.partition("/")[0].lower()

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes` applied."""
        return self.model_copy(update=changes)


class SubmissionQueue(ABC):
    """The submissions, oldest first. Any number of processes may update them concurrently."""

    @abstractmethod
    def read(self) -> list[Submission]:
        """Return the current submissions."""

    @abstractmethod
    def update[T](self, modify: Callable[[list[Submission]], T]) -> T:
        """Atomically apply `modify`, which edits the list in place and may be retried. Return its result."""

    def add(self, new: Submission, limits: SubmissionLimits) -> None:
        """Append `new`, or raise SubmissionRejectedError. The daily `limits` count the queue's entries."""

        def append(queued: list[Submission]) -> None:
            for entry in queued:
                if entry.key == new.key and entry.status != "failed":
                    location = "on the leaderboard" if entry.status == "finished" else "in the queue"
                    name = f"{new.model} at {new.revision[:7]}"
                    raise SubmissionRejectedError(f"{name} is already {location} for {new.benchmark}.")
            owners = [entry.owner for entry in queued if new.submitted - entry.submitted < timedelta(days=1)]
            if len(owners) >= (limit := limits.submissions_per_day):
                raise SubmissionRejectedError(f"The queue takes {limit} models a day. Retry tomorrow.")
            if owners.count(new.owner) >= (limit := limits.submissions_per_owner_per_day):
                message = f"The queue takes {limit} models a day from {new.owner}. Retry tomorrow."
                raise SubmissionRejectedError(message)
            queued.append(new)

        self.update(append)

    def claim(self, benchmarks: Collection[str], worker: str) -> Submission | None:
        """Start and return the oldest submission to `benchmarks` that is pending, or running on `worker`."""

        def start_next(queued: list[Submission]) -> Submission | None:
            for index, entry in enumerate(queued):
                is_interrupted = entry.status == "running" and entry.worker == worker
                if entry.benchmark in benchmarks and (entry.status == "pending" or is_interrupted):
                    attempts = entry.attempts + 1
                    queued[index] = entry.replace(status="running", worker=worker, attempts=attempts)
                    return queued[index]
            return None

        return self.update(start_next)

    def release(self, claimed: Submission, **changes: object) -> Submission:
        """Store and return the `claimed` submission with `changes` applied and no worker."""
        released = claimed.replace(worker="", **changes)

        def store(queued: list[Submission]) -> None:
            queued[:] = [released if entry == claimed else entry for entry in queued]

        self.update(store)
        return released

    def retry(self, model: str) -> int:
        """Make the failed or running submissions of `model` pending again, and return their number."""

        def requeue(queued: list[Submission]) -> int:
            superseded = {entry.key for entry in queued if entry.status in ("pending", "finished")}
            latest_indices = {
                entry.key: index
                for index, entry in enumerate(queued)
                if entry.model.lower() == model.lower() and entry.key not in superseded
            }
            for index in latest_indices.values():
                queued[index] = queued[index].replace(status="pending", reason="", worker="", attempts=0)
            return len(latest_indices)

        return self.update(requeue)


class DirectoryQueue(SubmissionQueue):
    """A queue in a local `directory`, guarded by a file lock."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @override
    def read(self) -> list[Submission]:
        path = self.directory / _QUEUE_FILE
        return _parse_queue(path, str(path)) if path.exists() else []

    @override
    def update[T](self, modify: Callable[[list[Submission]], T]) -> T:
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / ".submissions.lock"):
            queued = self.read()
            result = modify(queued)
            with atomic_write(self.directory / _QUEUE_FILE) as temporary:
                temporary.write_bytes(_encode_queue(queued))
        return result


class HubQueue(SubmissionQueue):
    """A queue in the Hub dataset `repo_id`. Each commit names its parent, so a conflicting one is retried."""

    def __init__(self, repo_id: str) -> None:
        from huggingface_hub import HfApi

        self._repo_id, self._api = repo_id, HfApi()
        self._write_lock = Lock()

    @override
    def read(self) -> list[Submission]:
        from huggingface_hub.errors import RepositoryNotFoundError

        with translate_hub_errors("read the queue in", self._repo_id):
            try:
                queued, _ = self._download()
            except RepositoryNotFoundError as error:
                # 404: the first submission will create the repository. 401: it may exist and be private.
                if error.response.status_code != 404:
                    raise
                return []
        return queued

    @override
    def update[T](self, modify: Callable[[list[Submission]], T]) -> T:
        with self._write_lock:
            for attempt in range(1, _MAX_COMMIT_ATTEMPTS):
                try:
                    return self._commit(modify)
                except HubError as error:
                    if error.status not in _CONFLICT_STATUSES:
                        raise
                time.sleep(random.uniform(0, 0.1 * attempt))
            return self._commit(modify)

    def _download(self) -> tuple[list[Submission], str | None]:
        """Return the submissions and the commit that they were read at."""
        info = self._api.dataset_info(self._repo_id)
        if all(file.rfilename != _QUEUE_FILE for file in info.siblings or ()):
            return [], info.sha
        path = self._api.hf_hub_download(self._repo_id, _QUEUE_FILE, repo_type="dataset", revision=info.sha)
        return _parse_queue(Path(str(path)), f"{self._repo_id}/{_QUEUE_FILE}"), info.sha

    def _commit[T](self, modify: Callable[[list[Submission]], T]) -> T:
        with translate_hub_errors("write the queue in", self._repo_id):
            if not self._api.repo_exists(self._repo_id, repo_type="dataset"):
                self._api.create_repo(self._repo_id, repo_type="dataset", private=True, exist_ok=True)
            original, parent_commit = self._download()
            queued = original.copy()
            result = modify(queued)
            if queued != original:
                self._api.upload_file(
                    path_or_fileobj=_encode_queue(queued),
                    path_in_repo=_QUEUE_FILE,
                    repo_id=self._repo_id,
                    repo_type="dataset",
                    commit_message="Update the queue",
                    parent_commit=parent_commit,
                )
        return result


def open_queue(location: str) -> SubmissionQueue:
    """Return the queue at `location`, which is a directory or hf://datasets/OWNER/NAME."""
    repo_id = parse_hub_dataset_id(location)
    return HubQueue(repo_id) if repo_id else DirectoryQueue(Path(location).expanduser())


def _parse_queue(path: Path, name: str) -> list[Submission]:
    return [
        validate_model(Submission, line, f"{name}, line {number}", remedy="Correct or delete that line.")
        for number, line in enumerate(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1)
        if line.strip()
    ]


def _encode_queue(submissions: Iterable[Submission]) -> bytes:
    return "".join(f"{submission.model_dump_json()}\n" for submission in submissions).encode()
