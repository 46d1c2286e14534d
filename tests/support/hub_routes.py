"""The Hub's HTTP routes, as huggingface_hub, datasets and evaluate call them. Xet is not among them."""

import base64
import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote

import yaml

from support.hub_store import (
    PullRequest,
    ResponseError,
    compute_content_oid,
    compute_sha256,
    is_lfs,
    parse_front_matter,
)

_ID = r"(?P<id>[^/]+/[^/]+?)"
_API = rf"/api/(?P<type>model|dataset|space)s/{_ID}"
_WEB = rf"/(?:(?P<type>dataset|space)s/)?{_ID}"
_REVISION = r"(?P<revision>[^/]+)"
_DATE = "2026-01-01T00:00:00.000Z"
ROUTES = []


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    user: str | None = None

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


def route(methods, pattern, write=False):
    def register(function):
        ROUTES.append((methods.split(), re.compile(pattern), write, function))
        return function

    return register


def dispatch_request(hub, request):
    for methods, pattern, write, function in ROUTES:
        if request.method in methods and (match := pattern.fullmatch(request.path)):
            parts = {name: unquote(value or "") for name, value in match.groupdict().items()}
            if "id" in parts:
                parts["repo"] = hub.get_visible_repository(
                    parts.pop("id"), parts.pop("type") or "model", request.user
                )
                # Anyone who is logged in may open a pull request, and push to their own.
                is_pull_request = "create_pr" in request.query or parts.get("revision", "").startswith(
                    "refs/pr/"
                )
                if write:
                    hub.check_write(None if is_pull_request else parts["repo"].id, request.user)
            reply = function(hub, request, **parts)
            return reply if isinstance(reply, Reply) else Reply(json.dumps(reply).encode())
    raise ResponseError(404, f"The fake Hub has no route for {request.method} {request.path}")


@route("GET", "/api/whoami-v2")
def get_user(hub, request):
    hub.check_write(None, request.user)
    organizations = [{"name": name} for name in hub.members.get(request.user, ())]
    return {"type": "user", "name": request.user, "orgs": organizations}


@route("POST", "/api/validate-yaml")
def validate_card(hub, request):
    try:
        parse_front_matter(request.json["content"])
    except yaml.YAMLError as error:
        return Reply(json.dumps({"errors": [{"message": str(error)}]}).encode(), 400)
    return {"errors": [], "warnings": []}


@route("POST", "/api/repos/create")
def create_repository(hub, request):
    body = request.json
    repo_id, kind = f"{body['organization'] or request.user}/{body['name']}", body.get("type", "model")
    hub.check_write(repo_id, request.user)
    if existing := hub.repositories.get((kind, repo_id)):
        error = {"error": f"You already created this {kind} repo", "url": f"{hub.url}/{existing.address}"}
        return Reply(json.dumps(error).encode(), 409)
    files = {".gitattributes": b"*.parquet filter=lfs diff=lfs merge=lfs -text\n"}
    files |= {"README.md": f"---\nsdk: {body['sdk']}\n---\n"} if kind == "space" else {}
    repo = hub.add(repo_id, files, kind, private=body.get("visibility") == "private", sdk=body.get("sdk"))
    return {"url": f"{hub.url}/{repo.address}", "name": repo_id}


@route("PUT", f"{_API}/settings", write=True)
def update_settings(hub, request, repo):
    if "visibility" in request.json:
        repo.private = request.json["visibility"] == "private"
    return request.json


@route("GET", f"{_API}/auth-check(?P<write>/write)?")
def check_access(hub, request, repo, write):
    if write:
        hub.check_write(repo.id, request.user)
    else:
        hub.check_gate(repo, request.user)
    return {}


@route("GET", f"{_API}(?:/revision/{_REVISION})?")
def get_info(hub, request, repo, revision):
    sha = repo.sha(revision or "main")
    files = repo.files(sha)
    return {
        "id": repo.id,
        "author": repo.id.split("/")[0],
        "sha": sha,
        "private": repo.private,
        "gated": repo.gated and "manual",
        "lastModified": _DATE,
        "tags": [],
        "cardData": parse_front_matter(files.get("README.md", b"").decode()),
        "config": json.loads(files.get("config.json", "{}")),
        "siblings": [{"rfilename": path, "size": len(content)} for path, content in files.items()],
    } | repo.info


@route("GET", f"{_API}/tree/{_REVISION}(?:/(?P<directory>.*))?")
def list_tree(hub, request, repo, revision, directory):
    entries, prefix = repo.list_entries(revision), f"{directory}/".lstrip("/")
    if directory and entries.get(directory, {}).get("type") != "directory":
        raise ResponseError(404, f"{directory} does not exist on {revision}", "EntryNotFound")
    recursive = request.query.get("recursive", "").lower() == "true"
    return [
        entry
        for path, entry in entries.items()
        if path.startswith(prefix) and (recursive or "/" not in path.removeprefix(prefix))
    ]


@route("POST", f"{_API}/paths-info/{_REVISION}")
def get_paths_info(hub, request, repo, revision):
    entries = repo.list_entries(revision)
    return [entries[path] for path in parse_qs(request.body.decode()).get("paths", []) if path in entries]


@route("POST", f"{_API}/preupload/{_REVISION}", write=True)
def preupload(hub, request, repo, revision):
    files = repo.files(revision)
    return {
        "files": [
            {
                "path": (path := file["path"]),
                "uploadMode": "lfs" if is_lfs(path, file["size"]) else "regular",
                "shouldIgnore": False,
                "oid": compute_content_oid(path, files[path]) if path in files else None,
            }
            for file in request.json["files"]
        ]
    }


@route("POST", rf"{_WEB}\.git/info/lfs/objects/batch")
def request_lfs_batch(hub, request, repo):
    hub.check_write(None, request.user)
    objects = request.json["objects"]
    for lfs_object in objects:
        if lfs_object["oid"] not in hub.large_files:
            lfs_object["actions"] = {"upload": {"href": f"{hub.url}/lfs/{lfs_object['oid']}"}}
    return {"transfer": "basic", "objects": objects}


@route("PUT", "/lfs/(?P<oid>[0-9a-f]{64})")
def upload_lfs_object(hub, request, oid):
    if compute_sha256(request.body) != oid:
        raise ResponseError(400, "The content does not have the announced checksum")
    hub.large_files[oid] = request.body
    return {}


def _apply_change(hub, files, key, value):
    path = value["path"]
    if key == "file":
        files[path] = base64.b64decode(value["content"])
    elif key == "lfsFile":
        if value["oid"] not in hub.large_files:
            raise ResponseError(400, f"The LFS pointer of {path} points to a file that does not exist")
        files[path] = hub.large_files[value["oid"]]
    else:
        prefix = f"{path.rstrip('/')}/"
        deleted = [p for p in files if (p.startswith(prefix) if key == "deletedFolder" else p == path)]
        if not deleted:
            raise ResponseError(404, "A file with this name doesn't exist", "EntryNotFound")
        for name in deleted:
            del files[name]


@route("POST", f"{_API}/commit/{_REVISION}", write=True)
def commit(hub, request, repo, revision):
    header, *changes = map(json.loads, request.body.splitlines())
    header, is_pull_request, pull_request = header["value"], "create_pr" in request.query, None
    if not is_pull_request and not repo.sha(revision).startswith(header.get("parentCommit", "")):
        raise ResponseError(412, "A commit has happened since. Please refresh and try again.")
    files = dict(repo.files(header.get("parentCommit", revision) if is_pull_request else revision))
    for change in changes:
        _apply_change(hub, files, change["key"], change["value"])
    if is_pull_request:
        repo.pull_requests.append(PullRequest(header["summary"], header["description"], request.user))
        revision = f"refs/pr/{len(repo.pull_requests)}"
        pull_request = f"{hub.url}/{repo.address}/discussions/{len(repo.pull_requests)}"
    sha = repo.commit(files, revision)
    url = f"{hub.url}/{repo.address}/commit/{sha}"
    return {"success": True, "commitOid": sha, "commitUrl": url, "pullRequestUrl": pull_request}


@route("GET", f"{_API}/discussions")
def list_discussions(hub, request, repo):
    entries = [
        {
            "num": number,
            "title": pull_request.title,
            "author": {"name": pull_request.author},
            "status": pull_request.status,
            "createdAt": _DATE,
            "isPullRequest": True,
            "repo": {"name": repo.id, "type": repo.type},
        }
        for number, pull_request in enumerate(repo.pull_requests, 1)
        if request.query.get("status", "all") in ("all", pull_request.status)
        and request.query.get("author") in (None, pull_request.author)
    ]
    return {"count": len(entries), "start": 0, "discussions": entries}


@route("GET HEAD", f"{_WEB}/resolve/{_REVISION}/(?P<path>.+)")
def resolve(hub, request, repo, revision, path):
    hub.check_gate(repo, request.user)
    headers = {"X-Repo-Commit": repo.sha(revision), "Accept-Ranges": "bytes"}
    if (content := repo.files(revision).get(path)) is None:
        raise ResponseError(404, "Entry not found", "EntryNotFound", headers)
    headers["ETag"] = f'"{compute_content_oid(path, content)}"'
    if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
        return Reply(content, 200, headers)
    size, (first, last) = len(content), span.groups()
    start, end = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
    if start >= size:
        raise ResponseError(416, "Range not satisfiable", headers={"Content-Range": f"bytes */{size}"})
    return Reply(content[start:end], 206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"})
