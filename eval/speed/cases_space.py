"""The leaderboard in a real Chromium, on simulated runs: 30 systems of 40,000 clips in seven languages."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path

import httpx2
import numpy as np
from cases_scoring import generate_pairs
from gradio_client import Client, handle_file
from harness import Case
from playwright.sync_api import Browser, Page, Request, sync_playwright

from asr_atlas import evaluate_model
from asr_atlas.app.result_sets import Filters
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.corpora.sources.local import DEMO_MANIFEST
from asr_atlas.results.formatting import get_language_name
from asr_atlas.runs.counts import get_counts_path, write_counts
from asr_atlas.runs.stored_run import Run, load_runs
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.text.normalizers import get_normalizer
from asr_atlas.utils.formatting import join_words
from asr_atlas.utils.hashing import compute_digest

LANGUAGES = ("ca", "de", "es", "eu", "gl", "pt-BR", "tr")
SPEAKERS_PER_LANGUAGE = 300
_WORDS = np.array(
    [a + b + c for a in "bcdflmnprstv" for b in "aeiou" for c in ("ra", "lo", "ten", "sa", "mi")]
)
_LENGTH = 10


def simulate_runs(out: Path, system_count: int, clip_count: int) -> None:
    """Write run directories as `eval` does. Each system replaces a different share of random words."""
    template_out = out.with_name(f".{out.name}-template")
    evaluate_model(lambda *_, **__: "", "demo", out=template_out, limit=1, progress=False)
    (template,) = load_runs(template_out)
    rng = np.random.default_rng(0)
    references = _WORDS[rng.integers(len(_WORDS), size=(clip_count, _LENGTH))]
    speakers = rng.integers(SPEAKERS_PER_LANGUAGE, size=clip_count)
    language_codes = np.arange(clip_count) % len(LANGUAGES)
    columns = {
        "id": [f"clip-{number}" for number in range(clip_count)],
        "language": [LANGUAGES[code] for code in language_codes],
        "corpus": ["simulated"] * clip_count,
        "speaker": [f"s{speaker}" for speaker in speakers],
        "sex": [("female", "male")[speaker % 2] for speaker in speakers],
    }
    prefixes = [
        json.dumps({**dict(zip(columns, labels, strict=True)), "reference": " ".join(words)})[:-1]
        for *labels, words in zip(*columns.values(), references.tolist(), strict=True)
    ]
    for system in range(system_count):
        difficulty = rng.uniform(0.5, 1.5, len(LANGUAGES))[language_codes] * (
            0.5 + speakers / SPEAKERS_PER_LANGUAGE
        )
        wrong = rng.random(references.shape) < (0.05 + 0.01 * system) * difficulty[:, None]
        predictions = map(" ".join, np.where(wrong, "xxxx", references).tolist())
        directory = out / f"system-{system:02}"
        directory.mkdir(parents=True)
        lines = (
            f'{prefix}, "prediction": "{text}"}}\n'
            for prefix, text in zip(prefixes, predictions, strict=True)
        )
        (directory / "transcripts.jsonl").write_text("".join(lines))
        _write_record(template, directory, clip_count, seconds=float(rng.uniform(200, 20_000)))
        _write_counts(Run(directory), columns, references, wrong)


def _write_record(template: Run, directory: Path, clip_count: int, seconds: float) -> None:
    subset = {
        "corpus": "simulated",
        "split": "test",
        "clips": clip_count // len(LANGUAGES),
        "synthetic": False,
    }
    dataset = {"sources": ["simulated"], "clips": clip_count, "available_clips": clip_count}
    record = {
        **template.record,
        "name": directory.name,
        "model": directory.name,
        "transcribed": clip_count,
        "failed": 0,
        "audio_seconds": 6.0 * clip_count,
        "inference_seconds": seconds,
        "languages": {tag: {"code": tag, "supported": True} for tag in LANGUAGES},
        "dataset": {
            **template.record["dataset"],
            **dataset,
            "corpora": [{**subset, "language": tag} for tag in LANGUAGES],
        },
    }
    (directory / "run.json").write_text(json.dumps(record))


def _write_counts(run: Run, columns: dict[str, list[str]], references: np.ndarray, wrong: np.ndarray) -> None:
    """The simulation knows its errors, which spares scoring a million pairs before the timing starts."""
    lengths = np.char.str_len(references)
    word, char = np.zeros((2, len(references), 4), np.int32)
    word[:, 0], word[:, 3] = wrong.sum(axis=1), _LENGTH
    char[:, 0], char[:, 1] = 4 * word[:, 0], ((lengths - 4) * wrong).sum(axis=1)
    char[:, 3] = lengths.sum(axis=1) + _LENGTH - 1
    signatures = {tag: get_normalizer("fair", tag).signature for tag in LANGUAGES}
    counts = ScoredClips(columns, word, char, np.zeros(len(references), bool), signatures)
    path = get_counts_path(run.directory, run.protocol, LANGUAGES)
    write_counts(path, counts, compute_digest(run.directory / "transcripts.jsonl"))


@contextmanager
def run_server(*arguments: str | Path) -> Iterator[str]:
    """Run Python with `arguments`, and yield the URL that it prints."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def _open_page(browser: Browser, page_url: str) -> Page:
    """Open `page_url` in a new profile, so that nothing comes from the browser's cache."""
    page = browser.new_page()
    page.goto(page_url, wait_until="commit")
    page.locator("#ranking tbody tr").last.wait_for()
    return page


def _click_and_wait(page: Page, panel: str, target: str, text: str) -> None:
    """Click, and wait in the page itself for the frame that shows the answer."""
    page.locator(target, has_text=text).first.evaluate(
        """(element, panel) => new Promise((done) => {
            const options = { subtree: true, childList: true, characterData: true };
            const observer = new MutationObserver(() => requestAnimationFrame(done));
            observer.observe(document.querySelector(panel), options);
            element.click();
        })""",
        panel,
    )


def _send_concurrent_requests(click: Request) -> None:
    """Replay the browser's `click` for twenty users with other languages each."""
    url, body = click.url, click.post_data_json

    def send_request(languages: tuple[str, ...]) -> None:
        data = [*body["data"][:2], languages, *body["data"][3:]]
        reply = client.post(url, json={**body, "data": data, "session_hash": "".join(languages)})
        question = f"For {join_words(sorted(map(get_language_name, languages)))}<"
        if question not in reply.raise_for_status().json()["data"][-1]:
            raise RuntimeError(f"The user who chose {languages} got another's answer.")

    with httpx2.Client(timeout=60) as client, ThreadPoolExecutor(20) as pool:
        list(pool.map(send_request, list(combinations(LANGUAGES, 3))[:20]))


def _build_browser_cases(page_url: str, size: str) -> Iterator[Case]:
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        yield Case("Open the leaderboard", "Chromium", size, lambda: _open_page(browser, page_url).close())
        page = _open_page(browser, page_url)
        page.wait_for_timeout(1000)
        posts: list[Request] = []
        page.on("request", lambda request: posts.append(request))
        # Each click makes a selection that the server has not seen, so no answer comes from its cache.
        clicks = iter(map(get_language_name, (*LANGUAGES[:2], LANGUAGES[0], LANGUAGES[2], LANGUAGES[1])))
        yield Case(
            "Filter by language",
            "Chromium",
            size,
            lambda: _click_and_wait(page, "#ranking table", ".group-filter label", next(clicks)),
            repeats=5,
        )
        click = next(post for post in posts if post.method == "POST")
        yield Case(
            "Twenty users filter at once", "HTTP", size, lambda: _send_concurrent_requests(click), repeats=1
        )
        for tab, shown in (("Explorer", "#clips .clip"), ("Charts", "#chart-cards svg")):

            def switch(tab: str = tab, shown: str = shown) -> None:
                page.get_by_role("tab", name=tab).click()
                page.locator(shown).first.wait_for()

            yield Case(f"Open {tab} for the first time", "Chromium", size, switch, repeats=1)
            page.wait_for_timeout(2000)


def _build_http_cases() -> Iterator[Case]:
    peer_script, peer_name = Path(__file__).with_name("plain_space.py"), "a plain Gradio app"
    with run_server("-m", "asr_atlas", "serve") as atlas_url, run_server(peer_script) as peer_url:
        atlas, plain = (Client(page_url, verbose=False) for page_url in (atlas_url, peer_url))
        for count in (100, 30_000):
            texts = ["\n".join(side) for side in generate_pairs(count, 10, 0.05)]
            yield Case(
                "Score text, under four normalizers",
                "HTTP",
                f"{count:,} pairs",
                partial(atlas.predict, *texts, "es", "fair", api_name="/score_text"),
                f"{peer_name}, under one",
                partial(plain.predict, *texts, api_name="/score_text"),
            )
        clip = handle_file(DEMO_MANIFEST.with_name("es-1.opus"))
        yield Case(
            "Try it, once loaded",
            "HTTP",
            "one sentence, whisper-tiny",
            partial(atlas.predict, clip, "es", ["openai/whisper-tiny"], "", api_name="/transcribe"),
            f"{peer_name} with pipeline()",
            partial(plain.predict, clip, "es", api_name="/transcribe"),
            repeats=7,
        )


def build_cases(work: Path) -> Iterator[Case]:
    """Yield the timing cases, whose files are written under `work`."""
    yield from _build_http_cases()
    for system_count, clip_count in ((3, 700), (30, 40_000)):
        out, size = work / f"runs-{clip_count}", f"{system_count} systems of {clip_count:,} clips"
        simulate_runs(out, system_count, clip_count)

        def load(out: Path = out) -> None:
            ResultsStore(str(out)).benchmarks[0].result_sets[0].rank(Filters())

        yield Case("Read and rank the runs", "Python", size, load)
        with run_server("-m", "asr_atlas", "serve", out) as page_url:
            yield from _build_browser_cases(page_url, size)
