"""The state of the fake Hub: repositories, their commits and pull requests."""

import hashlib
import uuid
from dataclasses import dataclass, field

import yaml

LFS_SUFFIXES = (".parquet", ".arrow", ".zip", ".safetensors", ".bin", ".wav", ".flac", ".mp3", ".png")
LFS_SIZE = 10_000_000


class ResponseError(Exception):
    """An error response. huggingface_hub picks its exception class from `code`."""

    def __init__(self, status, message, code=None, headers=()):
        super().__init__(message)
        self.status, self.code, self.headers = status, code, dict(headers)


def is_lfs(path, size):
    return size > 0 and (path.endswith(LFS_SUFFIXES) or size > LFS_SIZE)


def compute_git_oid(content):
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def compute_content_oid(path, content):
    return compute_sha256(content) if is_lfs(path, len(content)) else compute_git_oid(content)


def parse_front_matter(card):
    return (yaml.safe_load(card.split("---", 2)[1]) or {}) if card.startswith("---") else {}


@dataclass
class PullRequest:
    title: str
    description: str
    author: str
    status: str = "open"


@dataclass
class Repository:
    id: str
    type: str
    private: bool = False
    gated: bool = False
    sdk: str | None = None
    info: dict = field(default_factory=dict)  # further fields of its /api record
    commits: dict = field(default_factory=dict)  # sha -> {path: bytes}
    refs: dict = field(default_factory=dict)  # "main", "refs/pr/1" -> sha
    pull_requests: list = field(default_factory=list)

    @property
    def address(self):
        return self.id if self.type == "model" else f"{self.type}s/{self.id}"

    def sha(self, revision="main"):
        sha = self.refs.get(revision, revision)
        if sha not in self.commits:
            raise ResponseError(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]

    def commit(self, files, ref="main"):
        self.refs[ref] = sha = hashlib.sha1(uuid.uuid4().bytes).hexdigest()
        self.commits[sha] = files
        return sha

    def list_entries(self, revision):
        """Return files and directories by path, as the tree and paths-info routes describe them."""
        entries = {}
        for path, content in sorted(self.files(revision).items()):
            parts = path.split("/")
            for directory in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                oid = compute_git_oid(directory.encode())
                entries[directory] = {"type": "directory", "path": directory, "size": 0, "oid": oid}
            entries[path] = {
                "type": "file",
                "path": path,
                "size": len(content),
                "oid": compute_git_oid(content),
            }
            if is_lfs(path, len(content)):
                entries[path]["lfs"] = {
                    "oid": compute_sha256(content),
                    "size": len(content),
                    "pointerSize": 130,
                }
        return entries
