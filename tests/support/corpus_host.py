"""A file server on 127.0.0.1 that replaces every corpus's publisher."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asr_atlas.corpora.declarations import get_corpora


class CorpusHost:
    """`faults` are used up one per request: a status, ("cut", bytes to send), or "no-ranges"."""

    def __init__(self, patch):
        self.files, self.faults, self.requests, self._patch = {}, [], [], patch
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"host": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        for name, corpus in get_corpora().items():
            self.redeclare(
                name, files=tuple(re.sub(r"^https?://[^/]+", self.url, url) for url in corpus.files)
            )

    def redeclare(self, name, **changes):
        self._patch.setitem(get_corpora(), name, get_corpora()[name].model_copy(update=changes))

    def serve(self, files):
        """Also makes these files' checksums the declared ones."""
        self.files |= files
        sums = {path: hashlib.sha256(data).hexdigest() for path, data in self.files.items()}
        for name in get_corpora():
            self.redeclare(name, checksums=sums)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.host.requests.append((self.path, self.headers["Range"], self.headers["Authorization"]))
        fault = self.host.faults.pop(0) if self.host.faults else None
        data = self.host.files.get(self.path[1:])
        start = 0 if fault == "no-ranges" else int((self.headers["Range"] or "bytes=0-")[6:-1])
        if isinstance(fault, int) or data is None or start >= len(data):
            self.send_error(fault if isinstance(fault, int) else 404 if data is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.end_headers()
        self.wfile.write(data[start:][: fault[1] if isinstance(fault, tuple) else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def host(hub, monkeypatch):
    """With `hub`, the caches are empty and no declared address points to another host."""
    fake_host = CorpusHost(monkeypatch)
    threading.Thread(target=fake_host.server.serve_forever, args=(0.01,), daemon=True).start()
    yield fake_host
    fake_host.server.shutdown()
    fake_host.server.server_close()
