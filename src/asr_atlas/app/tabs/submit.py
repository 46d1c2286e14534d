"""The Submit tab: a form that queues a Hub model for evaluation, and the status of each submission."""

import logging
from threading import Lock
from typing import Any

import gradio as gr
from cachetools import TTLCache, cached

from asr_atlas.app.rendering import create_panel, render, render_notice, show_errors
from asr_atlas.app.result_sets import MeasuredResults
from asr_atlas.app.results_store import BenchmarkResults, ResultsStore
from asr_atlas.app.settings import Settings
from asr_atlas.app.tabs.controls import UNQUEUED_EVENT
from asr_atlas.submissions.queue import HubQueue, Submission, SubmissionRejectedError, open_queue
from asr_atlas.submissions.validation import validate_submitted_model
from asr_atlas.utils.errors import AtlasError, InputError

logger = logging.getLogger(__name__)

_MAX_DESCRIPTION_LENGTH = 2_000
_MAX_LISTED_SUBMISSIONS = 100
_HUB_CACHE_SECONDS = 30
_MAX_TRACKED_CLIENTS = 100_000


class AttemptLimiter:
    """Limits each client to `per_hour` attempts, since even a rejected one costs calls to the Hub."""

    def __init__(self, per_hour: int) -> None:
        self._per_hour = per_hour
        self._counts: TTLCache[str, int] = TTLCache(_MAX_TRACKED_CLIENTS, ttl=3600)
        self._lock = Lock()

    def record_attempt(self, address: str) -> None:
        """Count an attempt from `address`, or raise InputError if it has reached the limit."""
        with self._lock:
            count = self._counts.get(address, 0)
            if count >= self._per_hour:
                raise InputError(f"You have made {self._per_hour} attempts. Try again in an hour.")
            self._counts[address] = count + 1


def add_submit(tab: gr.Tab, settings: Settings, store: ResultsStore) -> None:
    """Fill `tab` with a form for the benchmarks of `store`, or with a notice if `settings` has no queue."""
    if settings.queue is None:
        create_panel(render("submit_rules", settings=settings))
        return
    queue, limiter = open_queue(settings.queue), AttemptLimiter(settings.attempts_per_visitor_per_hour)

    @cached(TTLCache(1, _HUB_CACHE_SECONDS if isinstance(queue, HubQueue) else 0), lock=Lock())
    def render_queue() -> str:
        try:
            queued = queue.read()
        except (AtlasError, OSError) as error:
            return _report_queue_error(error)
        return render("queue", submissions=queued[::-1][:_MAX_LISTED_SUBMISSIONS], total=len(queued))

    @show_errors
    def submit(
        request: gr.Request, model: str, revision: str, name: str, training_data: str, trained_on: list[str]
    ) -> str:
        description = " ".join((training_data or "").split())
        if not 0 < len(description) <= _MAX_DESCRIPTION_LENGTH:
            raise InputError(f"Describe the training data, in up to {_MAX_DESCRIPTION_LENGTH:,} characters.")
        # uvicorn takes this address from X-Forwarded-For only if the request comes from a trusted proxy.
        limiter.record_attempt(request.client.host)
        model, commit = validate_submitted_model(model or "", revision or "", settings.largest_model_gb)
        declared: Any = {"training_data": description, "trained_on": trained_on or ()}
        try:
            queue.add(Submission(model=model, revision=commit, benchmark=name, **declared), settings)
        except SubmissionRejectedError:
            raise
        except (AtlasError, OSError) as error:
            return _report_queue_error(error)
        render_queue.cache_clear()
        return render_notice(f"{model} is in the queue, pinned to commit {commit[:7]}.", "success")

    def update_corpora(name: str) -> Any:
        return gr.update(choices=_list_corpora(store.get_benchmark(name)), value=[])

    with gr.Row():
        with gr.Column(scale=3, min_width=320):
            with gr.Row():
                model = gr.Textbox(label="Model on the Hub", placeholder="owner/name", max_lines=1, scale=2)
                revision = gr.Textbox(label="Revision", placeholder="main", max_lines=1, min_width=120)
            choices = [(group.title, group.name) for group in store.benchmarks]
            benchmark = gr.Dropdown(choices, label="Evaluate on", filterable=False)
            placeholder = "The corpora, their splits, and the base model"
            training_data = gr.Textbox(label="Training data", lines=3, placeholder=placeholder)
            label = "Corpora of this benchmark that it was trained on, in any split"
            trained_on = gr.Dropdown(_list_corpora(store.benchmarks[0]), multiselect=True, label=label)
            button = gr.Button("Submit", variant="primary")
            result_panel = create_panel("", "submitted")
        with gr.Column(scale=2, min_width=320):
            create_panel(render("submit_rules", settings=settings))
    queue_panel = create_panel("", "queue")

    benchmark.input(update_corpora, benchmark, trained_on, **UNQUEUED_EVENT)
    fields = [model, revision, benchmark, training_data, trained_on]
    click = button.click(submit, fields, result_panel, concurrency_limit=8)
    for add_listener in (tab.select, click.then):
        add_listener(lambda: render_queue(), None, queue_panel, **UNQUEUED_EVENT)


def _report_queue_error(error: Exception) -> str:
    """Log `error`, which may name the operator's directories and tokens, and return a generic notice."""
    logger.warning("%s", error)
    return render_notice("The queue is unavailable. Try again later; the server logged the cause.", "error")


def _list_corpora(group: BenchmarkResults) -> list[tuple[str, str]]:
    if group.benchmark:
        return [(corpus.title, corpus.name) for corpus in group.benchmark.corpora]
    measured = next(results for results in group.result_sets if isinstance(results, MeasuredResults))
    return [(name, name) for name in measured.clips.get_coded_column("corpus").labels]
