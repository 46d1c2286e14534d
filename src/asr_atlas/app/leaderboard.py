"""The leaderboard: one page of tabs, for `asr-atlas serve` and for the Space."""

from pathlib import Path

import gradio as gr

from asr_atlas.app.audio_route import AudioRoute
from asr_atlas.app.rendering import create_panel, render
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.app.server import LOOPBACK, UPLOAD_TTL_SECONDS, UploadCache, launch, read_static
from asr_atlas.app.settings import Settings
from asr_atlas.app.tabs.controls import Controls
from asr_atlas.app.tabs.explorer import add_explorer
from asr_atlas.app.tabs.ranking import add_charts, add_ranking
from asr_atlas.app.tabs.score_text import add_score_text
from asr_atlas.app.tabs.submit import add_submit
from asr_atlas.app.tabs.try_it import GpuDecorator, add_try_it
from asr_atlas.benchmarks import list_benchmarks
from asr_atlas.hub.client import parse_hub_dataset_id
from asr_atlas.reports.diffs import DIFF_CSS

_CLEANUP_INTERVAL_SECONDS = 60
_MAX_QUEUED_REQUESTS = 200


def serve(
    settings: Settings,
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    on_gpu: GpuDecorator | None = None,
    block: bool = True,
) -> gr.Blocks:
    """Start the leaderboard, print its URL and return its page.

    Args:
        settings: The results, models and limits.
        host: The address to listen on. Closed clips are hidden unless it is a loopback address.
        port: By default, the first free one from 7860.
        on_gpu: Wraps the function that runs a model. On a Space, it is ZeroGPU's `spaces.GPU`.
        block: Return only when interrupted.
    """
    if settings.queue is None and settings.results and not parse_hub_dataset_id(settings.results):
        settings = settings.model_copy(update={"queue": str(Path(settings.results, "submissions"))})
    store = ResultsStore(settings.results)
    audio_route = AudioRoute(store, shared=host not in (LOOPBACK, "localhost", "::1"))
    upload_cleanup = _CLEANUP_INTERVAL_SECONDS, UPLOAD_TTL_SECONDS - _CLEANUP_INTERVAL_SECONDS
    with gr.Blocks(title="ASR Atlas", analytics_enabled=False, delete_cache=upload_cleanup) as page:
        uploads = UploadCache(page.upload_file_set)
        create_panel(render("header", icon=read_static("icon.svg")), "masthead")
        open_tab = gr.Textbox("leaderboard", visible=False)
        # The style sheet puts the controls between the tab bar and the tab's content.
        with gr.Column(elem_id="body"):
            controls = Controls(store)
            with gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
                with _create_tab("Leaderboard", open_tab):
                    table = add_ranking(page, controls)
                with _create_tab("Charts", open_tab) as tab:
                    add_charts(tab, open_tab, controls, table)
                with _create_tab("Explorer", open_tab) as tab:
                    add_explorer(tab, open_tab, controls, audio_route)
                with _create_tab("Try it", open_tab):
                    add_try_it(settings, uploads, on_gpu)
                with _create_tab("Score text", open_tab):
                    add_score_text(uploads)
                with _create_tab("Submit", open_tab) as tab:
                    add_submit(tab, settings, store)
                with _create_tab("About", open_tab):
                    shown = [group.benchmark for group in store.benchmarks if group.benchmark]
                    benchmarks = {benchmark.name: benchmark for benchmark in (*shown, *list_benchmarks())}
                    create_panel(render("about", benchmarks=benchmarks.values()), "protocols")
    style, script = read_static("leaderboard.css"), read_static("leaderboard.js")
    launch(
        page.queue(max_size=_MAX_QUEUED_REQUESTS),
        host=host,
        port=port,
        block=block,
        css=DIFF_CSS,
        head=f"<style>{style}</style><script>{script}</script>",
        max_file_size=settings.upload_mb * 2**20,
        app_kwargs={"routes": [audio_route.route]},
    )
    return page


def _create_tab(title: str, open_tab: gr.Textbox) -> gr.Tab:
    """Return a tab that writes its id to `open_tab` when it is selected."""
    tab_id = title.lower().replace(" ", "-")
    tab = gr.Tab(title, id=tab_id, elem_id=tab_id)
    tab.select(None, None, open_tab, js=f"() => '{tab_id}'", api_visibility="private")
    return tab
