"""A fake Hugging Face Hub on 127.0.0.1, which the stock clients use unchanged.

    def test_something(hub):                      # the fixture: import it in your directory's conftest.py
        hub.add("org/model", {"config.json": "{}", "model.safetensors": b"..."})
        hub.fail(429, "/commit/")                 # or 401, 403, 500, "drop", "lose-reply"
        subprocess.run([...], env=hub.environment())
        assert "README.md" in hub.repository("org/results").files()

The fixture points this process's clients at it, with empty caches, logged in as "user" of "org".
"""

import json
import os
import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from support.hub_routes import Reply, Request, dispatch_request
from support.hub_store import Repository, ResponseError

TOKEN = "hf_standInWriter"
OUTSIDER_TOKEN = "hf_standInOutsider"  # valid, but of no organization
_USERS = {TOKEN: "user", OUTSIDER_TOKEN: "outsider"}
_BAD_TOKEN = "Invalid credentials in Authorization header"


def _reset_clients():
    """These clients cache the endpoint that they were first used with."""
    from huggingface_hub import HfFileSystem

    HfFileSystem.clear_instance_cache()
    if module := sys.modules.get("transformers.utils.hub"):
        module._hf_api = None


class FakeHub:
    def __init__(self, home):
        self.home = Path(home)
        self.repositories = {}
        self.large_files = {}
        self.members = {"user": {"org"}}
        self.requests = []
        self.sent_bytes = 0
        self._faults = []
        self._lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, repo_id, files, repo_type="model", **settings):
        """`files` is a directory or {path: text or bytes}; `settings` are fields of `Repository`."""
        if isinstance(files, Path):
            paths = [path for path in files.rglob("*") if path.is_file()]
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        repo = self.repositories.setdefault((repo_type, repo_id), Repository(repo_id, repo_type, **settings))
        repo.commit({path: data.encode() if isinstance(data, str) else data for path, data in files.items()})
        return repo

    def repository(self, repo_id, repo_type="dataset"):
        return self.repositories[repo_type, repo_id]

    def fail(self, fault, path="", *, times=1, after=0):
        """Fail `times` requests whose "METHOD /path" matches the pattern, once `after` of them have passed.

        `fault` is a status, "drop" (hang up at once) or "lose-reply" (do the work, then hang up).
        """
        self._faults.append((re.compile(path), [None] * after + [fault] * times))

    def clear_faults(self):
        self._faults.clear()

    def environment(self, token=TOKEN):
        """For a child process. Requests to other hosts go through this server, which rejects them."""
        proxies = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "127.0.0.1,localhost"}
        variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        return (
            variables
            | proxies
            | {name.upper(): url for name, url in proxies.items()}
            | self._get_variables(token)
        )

    def _get_variables(self, token):
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(self.home),
            "HF_TOKEN": token or "",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }

    @contextmanager
    def in_this_process(self, token=TOKEN):
        """The clients read their settings on import, so those are replaced where they were stored."""
        import datasets
        from huggingface_hub import constants, hf_api

        settings = {
            constants: {
                "ENDPOINT": self.url,
                "HUGGINGFACE_CO_URL_TEMPLATE": self.url + "/{repo_id}/resolve/{revision}/{filename}",
                "HF_HOME": str(self.home),
                "HF_HUB_CACHE": str(self.home / "hub"),
                "HF_ASSETS_CACHE": str(self.home / "assets"),
                "HF_TOKEN_PATH": str(self.home / "token"),
                "HF_HUB_DISABLE_XET": True,
                "HF_HUB_OFFLINE": False,
            },
            hf_api.api: {"endpoint": self.url},
            datasets.config: {
                "HF_ENDPOINT": self.url,
                "HUB_DATASETS_URL": self.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
                "HF_DATASETS_CACHE": self.home / "datasets",
                "DOWNLOADED_DATASETS_PATH": self.home / "datasets" / "downloads",
                "HF_HUB_OFFLINE": False,
                "USE_PARQUET_EXPORT": False,  # served by another host
            },
        }
        with pytest.MonkeyPatch.context() as patch:
            for module, values in settings.items():
                for name, value in values.items():
                    patch.setattr(module, name, value)
            for name, value in self._get_variables(token).items():
                patch.setenv(name, value)
            _reset_clients()
            try:
                yield self
            finally:
                _reset_clients()

    def _is_owner(self, repo_id, user):
        return repo_id.split("/")[0] in {user, *self.members.get(user, ())}

    def get_visible_repository(self, repo_id, repo_type, user):
        repo = self.repositories.get((repo_type, repo_id))
        if repo is None or (repo.private and not self._is_owner(repo_id, user)):
            raise ResponseError(404 if user else 401, "Repository not found", "RepoNotFound")
        return repo

    def check_gate(self, repo, user):
        if repo.gated and not self._is_owner(repo.id, user):
            raise ResponseError(403 if user else 401, "Access to this repository is restricted", "GatedRepo")

    def check_write(self, repo_id, user):
        """With no `repo_id`, being logged in is enough."""
        if user is None:
            raise ResponseError(401, "Invalid username or password.")
        if repo_id and not self._is_owner(repo_id, user):
            raise ResponseError(403, f"You don't have the rights to write under {repo_id.split('/')[0]}")

    def respond(self, request):
        """Return the reply, or None for a dropped connection."""
        with self._lock:
            self.requests.append(request)
            line = f"{request.method} {request.path}"
            fault = next(
                (queue.pop(0) for pattern, queue in self._faults if queue and pattern.search(line)), None
            )
            if fault == "drop":
                return None
            try:
                if isinstance(fault, int):
                    message = _BAD_TOKEN if fault == 401 else "Injected fault"
                    raise ResponseError(fault, message, headers={"Retry-After": "0"} if fault == 429 else {})
                token = request.headers.get("Authorization", "").removeprefix("Bearer ")
                if token and token not in _USERS:
                    raise ResponseError(401, _BAD_TOKEN)
                request.user = _USERS.get(token)
                reply = dispatch_request(self, request)
            except ResponseError as error:
                headers = {"X-Error-Message": ascii(str(error))[1:-1], **error.headers}
                headers |= {"X-Error-Code": error.code} if error.code else {}
                reply = Reply(json.dumps({"error": str(error)}).encode(), error.status, headers)
            self.sent_bytes += len(reply.body) if request.method == "GET" else 0
            return None if fault == "lose-reply" else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def _serve(self):
        url = urlsplit(self.path)
        # A proxy request names its host, and so matches no route.
        path = self.path if url.scheme else url.path
        reply = self.hub.respond(
            Request(self.command, path, dict(parse_qsl(url.query)), self.headers, self._read_body())
        )
        if reply is None:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = _serve  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path_factory):
    with FakeHub(tmp_path_factory.mktemp("hf-home")) as server, server.in_this_process():
        yield server
