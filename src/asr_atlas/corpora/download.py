"""Downloads that show progress, resume, retry and are verified, through the client of huggingface_hub."""

import logging
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from huggingface_hub.file_download import http_get
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from asr_atlas.corpora.hub_files import HubFile
from asr_atlas.utils.errors import InputError, Option, ServiceError
from asr_atlas.utils.files import create_once
from asr_atlas.utils.hashing import compute_digest, compute_sha256
from asr_atlas.utils.hub import get_cache_directory

logger = logging.getLogger(__name__)

_MAX_ATTEMPTS = 4
_RANGE_NOT_SATISFIABLE = 416


def get_download_path(url: str) -> Path:
    """Return the cache path of `url`. It ends in the URL's last two components, which readers search for."""
    directory = get_cache_directory("corpora", "downloads") / compute_digest(url.encode())
    return directory.joinpath(*urlsplit(url).path.split("/")[-2:])


def download_file(url: str, sha256: str | None = None) -> Path:
    """Return the cached file at the http(s) or hf:// `url`, downloading it if necessary.

    Raises ServiceError if the download fails, and InputError if its checksum differs from `sha256`.
    """
    if url.startswith("hf://"):
        path = HubFile(url).download()
        _verify_checksum(url, path, sha256)
        return path

    def write(partial_path: Path) -> None:
        logger.info("Downloading %s", _strip_credentials(url))
        try:
            _resume_download(url, partial_path)
        except (httpx2.HTTPError, httpx2.InvalidURL, ConnectionError) as error:
            cause = f"status {_get_status(error)}" if _get_status(error) else str(error).replace(url, "it")
            raise ServiceError(
                f"Cannot download {_strip_credentials(url)}: {cause}. Try again to resume, or give a "
                "mirror or a local copy as ",
                Option("copy", "CORPUS=PATH"),
                ".",
            ) from error
        _verify_checksum(url, partial_path, sha256)

    return create_once(get_download_path(url), write, resumable=True)


def _get_status(error: BaseException) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _is_retryable(error: BaseException) -> bool:
    # The client retries dropped connections and status 429 itself.
    return _get_status(error) >= 500 or _get_status(error) == _RANGE_NOT_SATISFIABLE


@retry(
    retry=retry_if_exception(_is_retryable),
    stop=stop_after_attempt(_MAX_ATTEMPTS),
    wait=wait_exponential(0.5),
    reraise=True,
)
def _resume_download(url: str, path: Path) -> None:
    # Ranges count stored bytes, so the server must not compress the response.
    headers, name = {"Accept-Encoding": "identity"}, Path(urlsplit(url).path).name
    with path.open("ab") as file:
        try:
            http_get(url, file, resume_size=file.tell(), headers=headers, displayed_filename=name)
        except httpx2.HTTPError as error:
            if _get_status(error) == _RANGE_NOT_SATISFIABLE:
                file.truncate(0)
            raise


def _strip_credentials(url: str) -> str:
    """Return `url` without a password or a signed query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _verify_checksum(url: str, path: Path, expected: str | None) -> None:
    if expected and (actual := compute_sha256(path)) != expected:
        path.resolve().unlink()
        raise InputError(
            f"{_strip_credentials(url)} has the SHA-256 {actual}, not {expected}, and was discarded. Try "
            "again. If the publisher has changed the file, download it yourself and give it as ",
            Option("copy"),
            ".",
        )
