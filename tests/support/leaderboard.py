"""Serving a leaderboard, and operating its page in a browser."""

import html
import re
from contextlib import contextmanager

from asr_atlas.api.jobs import build_job
from asr_atlas.api.options import EvalOptions
from asr_atlas.app.leaderboard import serve
from asr_atlas.app.settings import Settings
from asr_atlas.corpora.sources.local import DEMO_MANIFEST
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.runner import run_system

MARKUP = '<img src=x onerror="window.broken=1">${window.broken=1}{{x}}'
FORMULA = "=SUM(1+1)"
SPANISH_CLIP = DEMO_MANIFEST.with_name("es-1.opus")
SPANISH_TEXT = "Buenos días, quiero reservar una mesa para cuatro personas."


@contextmanager
def serve_leaderboard(on_gpu=None, host="127.0.0.1", **settings):
    """Yield the URL of a leaderboard with `settings`."""
    page = serve(Settings(**settings), host=host, on_gpu=on_gpu, block=False)
    try:
        yield page.local_url
    finally:
        page.close(verbose=False)


def run_systems(plans, dataset, out, **options):
    """Run `plans` as `evaluate_model` does, but without the slow report."""
    job = build_job([dataset], EvalOptions(**options))
    for plan in plans:
        directory = get_system_directory(out, plan.model)
        run_system(plan, job.selection, directory, job.protocol, RunOptions(progress=False))


def strip_html(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def select_option(page, label, option):
    page.get_by_role("combobox", name=label, exact=True).click()
    page.get_by_role("option", name=option).first.click()
