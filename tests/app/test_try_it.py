import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import psutil
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from support.leaderboard import SPANISH_CLIP, serve_leaderboard, strip_html
from support.runs import write_clip

from asr_atlas.app.server import UploadCache
from asr_atlas.app.tabs.try_it import load_examples, measure_upload_seconds
from asr_atlas.audio.encoding import encode
from asr_atlas.utils.errors import InputError

ECHO = """
import os

def echo(samples, language):
    return f"clip{chr(97 + round(samples[1] * 32768) % 26)}x in {language} by process {os.getpid()}"
"""


@pytest.fixture
def echo(tmp_path):
    """A model whose prediction identifies the clip, the language and the process."""
    (tmp_path / "echo_model.py").write_text(ECHO)
    return f"python:{tmp_path / 'echo_model.py'}:echo"


def create_client(url):
    return Client(url, verbose=False, analytics_enabled=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "The file is empty"),
        (b"this is not audio", "not readable as audio"),
        (encode(np.zeros(16_000 * 6, np.float32), "flac"), "longer than the limit of 5 s"),
    ],
    ids=["empty", "corrupt", "long"],
)
def test_unusable_clips_are_explained(content, message):
    with pytest.raises(InputError, match=message):
        measure_upload_seconds(content, 5)


def test_an_upload_leaves_the_disk_at_once_and_can_be_tried_again(tmp_path):
    upload, example = tmp_path / "upload", tmp_path / "example"
    upload.write_bytes(b"voice")
    example.write_bytes(b"sample")
    uploads = UploadCache({str(upload)})
    assert [uploads.read(str(path)) for path in (upload, upload, example)] == [b"voice", b"voice", b"sample"]
    assert list(tmp_path.iterdir()) == [example]
    with pytest.raises(InputError, match="Add the file again"):
        UploadCache(set()).read(str(upload))


def test_examples_are_labelled_with_their_language(tmp_path):
    assert not [label for label in load_examples(None) if "Taigi" in label or "synthetic" not in label]
    write_clip(tmp_path / "a.wav", 1)
    (tmp_path / "examples.csv").write_text(
        "id,audio,text,language,text_language\n1,a.wav,天氣很熱,zh-TW,\n2,a.wav,天氣很熱,nan-TW,zh-TW\n",
        "utf-8",
    )
    assert list(load_examples(str(tmp_path / "examples.csv")))[:2] == [
        "Mandarin (Taiwan) 1: 天氣很熱",
        "Taigi 1, Mandarin (Taiwan) reference: 天氣很熱",
    ]


@pytest.mark.slow
def test_paid_services_require_the_operators_consent():
    with (
        pytest.raises(InputError, match="allow_paid_services=True"),
        serve_leaderboard(models=["elevenlabs:scribe_v2"]),
    ):
        pass


@pytest.mark.slow
def test_twenty_concurrent_users_see_only_their_results(echo, runs, tmp_path, upload_directory):
    def send_requests(number):
        clip = tmp_path / f"user-{number}.wav"
        write_clip(clip, number, samples=8000)
        client, letter = create_client(url), chr(97 + number)
        transcription = client.predict(
            handle_file(clip), "eu", [echo], f"truth{letter}x", api_name="/transcribe"
        )
        scored = client.predict(f"truth{letter}x", f"clip{letter}x", "es", "fair", api_name="/score_text")
        client.close()
        return [
            set(re.findall(r"(?:clip|truth)[a-t]x\b", strip_html(html))) for html in (transcription, scored)
        ]

    with serve_leaderboard(results=str(runs), models=[echo]) as url, ThreadPoolExecutor(20) as pool:
        tokens = list(pool.map(send_requests, range(20)))
        assert not list(upload_directory.rglob("user-*"))
        # The initial page has none of their data either.
        assert not re.search(r"(clip|truth)[a-t]x\b", httpx2.get(url).text)
        with pytest.raises(AppError, match="not in the list of choices"):
            create_client(url).predict(
                handle_file(SPANISH_CLIP), "eu", ["org/other"], "", api_name="/transcribe"
            )
    assert tokens == [[{f"clip{letter}x", f"truth{letter}x"}] * 2 for letter in "abcdefghijklmnopqrst"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_model_can_run_in_a_forked_worker_as_on_zerogpu(echo):
    def run_in_worker(task):
        def call(*arguments):
            context = multiprocessing.get_context("fork")
            sent, returned = context.SimpleQueue(), context.Queue()
            context.Process(target=lambda: returned.put(task(*sent.get())), daemon=True).start()
            sent.put(arguments)
            return returned.get(timeout=60)

        return call

    with serve_leaderboard(on_gpu=run_in_worker, models=[echo]) as url:
        transcription = create_client(url).predict(
            handle_file(SPANISH_CLIP), "es", [echo], "", api_name="/transcribe"
        )
    assert int(re.search(r"in es by process (\d+)", transcription)[1]) != os.getpid()


@pytest.mark.slow
def test_the_command_serves_without_torch_and_leaves_no_upload_behind(runs, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    del environment["GRADIO_TEMP_DIR"]
    command = [sys.executable, "-m", "asr_atlas", "serve", runs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = server.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url)
            assert "best has the lowest WER" in httpx2.get(url, timeout=60).text
            httpx2.post(f"{url}gradio_api/upload", files={"files": ("unused.wav", b"x")}, timeout=60)
            assert list(tmp_path.rglob("unused.wav"))
            assert not [
                mapping for mapping in psutil.Process(server.pid).memory_maps() if "libtorch" in mapping.path
            ]
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0
    assert not list(tmp_path.rglob("unused.wav"))
