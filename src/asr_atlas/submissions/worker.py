"""The maintainer's worker, which evaluates the pending submissions and publishes only their error counts."""

import logging
import re
import uuid
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from asr_atlas.api.evaluation import run_job
from asr_atlas.api.jobs import Job
from asr_atlas.hub.client import Target, inspect_target, list_upload_files, parse_hub_dataset_id
from asr_atlas.hub.local_repository import LocalRepository
from asr_atlas.hub.public_run import get_results_name
from asr_atlas.hub.results import publish_results, write_results
from asr_atlas.runs.anonymize import build_corpus_pseudonyms
from asr_atlas.runs.batching import SystemFailedError, free_memory
from asr_atlas.runs.directory import find_run_directory, lock_directory, validate_same_data
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.stored_run import Run
from asr_atlas.submissions.queue import Submission, SubmissionQueue
from asr_atlas.submissions.validation import validate_submitted_model
from asr_atlas.systems.base import System, SystemPlan
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hub import HubError
from asr_atlas.utils.messages import format_for_browser

logger = logging.getLogger(__name__)

# Without a limit, a model that crashes the process would block the queue forever.
_MAX_ATTEMPTS = 3
_MAX_REASON_LENGTH = 400
_LOCAL_PATH = re.compile(r"(?<![\w:/.])(?:[A-Za-z]:\\|~?/)[^\s'\"]+")


class _ModelFailedError(Exception):
    """The submitted model is at fault, and not the maintainer's setup. The message is public."""

    def __init__(self, cause: Exception | str) -> None:
        text = cause if isinstance(cause, str) else format_for_browser(cause)
        reason = _LOCAL_PATH.sub("…", " ".join(text.split()))[:_MAX_REASON_LENGTH]
        super().__init__(reason or type(cause).__name__)


@dataclass(frozen=True)
class Worker:
    """Evaluates submissions on one dataset.

    Attributes:
        job: The clips and their protocol, without systems.
        output_directory: Receives the runs with their transcripts, so it must stay private.
        results: The directory or hf://datasets/OWNER/NAME that receives the error counts, if any.
        options: How to load the models.
        max_model_gb: The limit on a model's weights.
    """

    job: Job
    output_directory: Path
    results: str | None
    options: ModelOptions
    max_model_gb: float

    @cached_property
    def benchmark_names(self) -> list[str]:
        """The dataset's name in local results, and in published ones, which pseudonymize private corpora."""
        selection = self.job.selection
        corpora = {clip.corpus for clip in selection.available}
        pseudonyms = build_corpus_pseudonyms(selection.to_record())
        public_corpora = {pseudonyms.get(corpus, corpus) for corpus in corpora}
        return [get_results_name(selection.benchmark, names) for names in (corpora, public_corpora)]

    def evaluate_queue(self, queue: SubmissionQueue) -> list[Submission]:
        """Evaluate the dataset's submissions in `queue`, oldest first. Return them with their new status."""
        # An error in the maintainer's setup must not be recorded as a model's failure.
        validate_same_data(self.output_directory, self.job.selection, set())
        if repo_id := parse_hub_dataset_id(self.results or ""):
            inspect_target(Target(repo_id, public=None), "dataset")
        # The id is stored, so that a worker that was killed recognizes its submission.
        id_path = self.output_directory / ".queue" / "worker"
        evaluated = []
        with lock_directory(id_path.parent):
            if not id_path.exists():
                id_path.write_text(uuid.uuid4().hex)
            while submission := queue.claim(self.benchmark_names, id_path.read_text()):
                logger.info("Evaluating %s at %s.", submission.model, submission.revision[:7])
                try:
                    self._publish(self._evaluate(submission))
                except _ModelFailedError as error:
                    evaluated.append(queue.release(submission, status="failed", reason=str(error)))
                except BaseException:
                    queue.release(submission, status="pending", attempts=submission.attempts - 1)
                    raise
                else:
                    evaluated.append(queue.release(submission, status="finished", reason=""))
                free_memory()
        return evaluated

    def _evaluate(self, submission: Submission) -> Run:
        if submission.attempts > _MAX_ATTEMPTS:
            raise _ModelFailedError(f"The process was killed {_MAX_ATTEMPTS} times, perhaps out of memory.")
        try:
            plan = self._plan_submission(submission)
        except HubError:
            raise
        except InputError as error:
            raise _ModelFailedError(error) from error

        def load_system() -> System:
            try:
                return plan.load()
            except Exception as error:  # Untrusted files can break a loader in any way.
                # No clip has been read yet, so the message cannot quote the test set.
                raise _ModelFailedError(error) from error

        job = self.job.with_system(replace(plan, load=load_system), RunOptions())
        try:
            run_job(job, self.output_directory)
        except SystemFailedError as error:
            # A clip's error may quote the test set, so only the maintainer sees it.
            logger.warning("%s", error)
            raise _ModelFailedError("The model loaded, but failed on the clips.") from error
        return Run(find_run_directory(self.output_directory, plan, RunOptions()))

    def _plan_submission(self, submission: Submission) -> SystemPlan:
        # Whoever can write to the queue could have bypassed the form's validation.
        model, commit = validate_submitted_model(submission.model, submission.revision, self.max_model_gb)
        if Path(model).exists():
            raise InputError(f"A directory on the maintainer's machine is also named {model}.")
        plan = plan_system(model, self.options.replace(revision=commit, trust_remote_code=False))
        known_corpora: Any = plan.metadata.get("training_corpora") or ()
        declared = {
            "training_corpora": list(dict.fromkeys([*known_corpora, *submission.trained_on])) or None,
            "declared_training_data": submission.training_data,
        }
        return replace(plan, variant=(*plan.variant, commit[:7]), metadata={**plan.metadata, **declared})

    def _publish(self, run: Run) -> None:
        if repo_id := parse_hub_dataset_id(self.results or ""):
            publish_results([run], Target(repo_id, public=None), text="never")
        elif self.results:
            root = Path(self.results).expanduser()
            repository = LocalRepository(root, overwrite=self.job.overwrite, option="results")
            with TemporaryDirectory() as name:
                staging = Path(name)
                (directory,) = write_results([run], staging, text="never")
                repository.write(staging, list_upload_files(staging), replaces=[f"{directory.as_posix()}/*"])
