"""Serving a Gradio page that contacts no other host, and holding its uploads in memory."""

import socket
import tomllib
from collections.abc import Container
from pathlib import Path
from threading import Lock, Timer
from typing import Any

import gradio as gr
from cachetools import TTLCache

from asr_atlas.utils.errors import InputError, Option

LOOPBACK = "127.0.0.1"
UPLOAD_TTL_SECONDS = 600
_MAX_CACHED_BYTES = 500 * 2**20
_STATIC_DIRECTORY = Path(__file__).with_name("static")


def read_static(name: str) -> str:
    """Return the text of the static file `name`."""
    return (_STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def launch(
    page: gr.Blocks, *, port: int | None = None, host: str = LOOPBACK, block: bool = True, **options: Any
) -> None:
    """Serve `page` and print its URL. `port` defaults to the first free one from 7860.

    With `block`, this returns only when interrupted. `options` are passed to Gradio's `launch`.
    """
    # Gradio would try a hundred ports, for five seconds each, before it rejected the host.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), 0), family=family).close()
    except OSError as error:
        raise InputError(Option("host", host), f" is not a local address. Try {LOOPBACK}.") from error
    try:
        _, url, _ = page.launch(
            server_name=host,
            server_port=port,
            theme=_build_theme(),
            favicon_path=_STATIC_DIRECTORY / "icon.svg",
            footer_links=[],
            share=False,
            # Gradio would keep each user's inputs in their browser, and list traffic at /monitoring.
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            quiet=True,
            prevent_thread_lock=True,
            **options,
        )
    except (OSError, OverflowError) as error:
        problem = f"Cannot listen on {host}:{port or 7860}."
        raise InputError(f"{problem} Use another ", Option("port"), ".") from error
    print(url, flush=True)
    if block:
        page.block_thread()


def _build_theme() -> gr.themes.Base:
    # Both fonts ship inside Gradio, whose files for other weights lack most letters.
    sans = gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700))
    mono = gr.themes.LocalFont("IBM Plex Mono", weights=(400,))
    theme = gr.themes.Base(
        primary_hue="teal",
        secondary_hue="teal",
        neutral_hue="slate",
        radius_size="lg",
        font=[sans, "system-ui", "sans-serif"],
        font_mono=[mono, "ui-monospace", "monospace"],
    )
    return theme.set(**tomllib.loads(read_static("theme.toml")))


class UploadCache:
    """Deletes each upload from disk when it is first read, and keeps its bytes for `UPLOAD_TTL_SECONDS`.

    Gradio derives an upload's path from its content, so equal paths from two users have equal bytes. A path
    that is not in `uploaded_paths` is an example, and stays on disk.
    """

    def __init__(self, uploaded_paths: Container[str]) -> None:
        self._uploaded_paths = uploaded_paths
        self._contents: TTLCache[str, bytes] = TTLCache(_MAX_CACHED_BYTES, UPLOAD_TTL_SECONDS, getsizeof=len)
        self._lock = Lock()

    def read(self, path: str) -> bytes:
        """Return the content of the upload or example at `path`. Raises InputError if it has expired."""
        file = Path(path)
        with self._lock:
            if file.exists():
                if path not in self._uploaded_paths:
                    return file.read_bytes()
                self._contents[path] = file.read_bytes()
                file.unlink()
                # By itself, the cache would free an expired entry only when it is next used.
                timer = Timer(UPLOAD_TTL_SECONDS + 1, self._expire)
                timer.daemon = True
                timer.start()
            content = self._contents.get(path)
        if content is None:
            raise InputError(f"Uploads expire after {UPLOAD_TTL_SECONDS // 60} minutes. Add the file again.")
        return content

    def _expire(self) -> None:
        with self._lock:
            self._contents.expire()
