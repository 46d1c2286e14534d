"""The HTTP client of all services: timeouts, retries that honour Retry-After, and redaction of keys."""

import email.utils
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

import httpx2
import tenacity

from asr_atlas.systems.base import SystemUnavailableError
from asr_atlas.utils.errors import AtlasError, InputError, Option, RunError, ServiceError
from asr_atlas.utils.redaction import redact_secrets
from asr_atlas.utils.timing import ThreadTimer

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 5
BACKOFF = tenacity.wait_exponential_jitter(initial=1, max=30)
# A longer Retry-After means that a quota is exhausted, so the run stops.
_MAX_RETRY_AFTER_SECONDS = 300
_MIN_LOGGED_WAIT_SECONDS = 10
# After this many consecutive requests have used all their attempts, the service is considered down.
_MAX_CONSECUTIVE_FAILURES = 8
_CONNECT_TIMEOUT_SECONDS = 10


class RequestError(Exception):
    """One request failed. The run records that for the clip and continues."""


class _RetryableError(RequestError):
    pass


class Credentials(NamedTuple):
    """The headers that carry a key, and the `source` that messages tell the user to check."""

    source: str
    get_headers: Callable[[], Mapping[str, str]]


def read_api_key(variable: str, header: str = "Authorization", prefix: str = "") -> Credentials:
    """Return credentials that send the environment `variable` in `header`, after `prefix`."""
    headers = {header: prefix + get_required_variable(variable)}
    return Credentials(variable, lambda: headers)


def get_required_variable(variable: str) -> str:
    """Return the value of the environment `variable`. The error for an invalid value does not show it."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"{variable} is not set. Export it, then try again.")
    if not all("!" <= character <= "~" for character in value):
        raise InputError(f"{variable} contains whitespace or a non-ASCII character. Copy it again.")
    return value


def get_base_url(variable: str, default: str) -> str:
    """Return the validated URL in the environment `variable`, or else `default`."""
    return validate_url(os.environ.get(variable, "").strip() or default, variable)


def validate_url(url: str, source: str | Option) -> str:
    """Return `url` without a trailing slash, or raise an InputError that names its `source`.

    A run stores the URL, so one with a user, a password or a query, which may contain a key, is invalid.
    """
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or any(character in url for character in "@?# "):
        expected = "a URL such as https://host:8000/v1, with no user, password or query"
        raise InputError(source, f" must be {expected}. Keys come from the environment.")
    return url.rstrip("/")


class ServiceClient:
    """A thread-safe client of the service called `name`."""

    def __init__(self, name: str, credentials: Credentials) -> None:
        self._name, self._credentials = name, credentials
        # Redirects are not followed, since they would carry the key to another host.
        self._http = httpx2.Client(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None))
        # The time spent on failed attempts and waits.
        self.retry_timer = ThreadTimer()
        self._stopped = threading.Event()
        self._stop_error: AtlasError = RunError("the run was stopped")
        # A rate limit applies to the account, so every thread waits until this time.
        self._not_before = 0.0
        self._consecutive_failures = 0

    def request(
        self, method: str, url: str, timeout: float, *, retry_404: bool = False, **arguments: Any
    ) -> bytes:
        """Return the response body. With `retry_404`, "not found" is temporary, and does not stop the run.

        Raises RequestError if only this request has failed, and an AtlasError if the run must stop.
        """
        started = time.monotonic()
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_RetryableError),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=BACKOFF,
            sleep=self._sleep,
            reraise=True,
        )
        try:
            for attempt in attempts:
                with attempt:
                    while (remaining := self._not_before - time.monotonic()) > 0 or self._stopped.is_set():
                        self._sleep(remaining)
                    attempt_started = time.monotonic()
                    body = self._send(method, url, timeout, retry_404, **arguments)
        except _RetryableError as error:
            self._consecutive_failures += 1
            if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
                message = f"{self._name} keeps failing ({error}). Try again later to resume."
                self._stop_error = SystemUnavailableError(redact_secrets(message))
                raise self._stop_error from None
            raise RequestError(f"{error}, in {MAX_ATTEMPTS} attempts") from None
        self._consecutive_failures = 0
        self.retry_timer.seconds += attempt_started - started
        return body

    def request_json(self, method: str, url: str, timeout: float, **arguments: Any) -> Any:
        """Return the parsed body of `request`."""
        body = self.request(method, url, timeout, **arguments)
        try:
            return json.loads(body)
        except ValueError:
            raise RequestError(f"the response is {'not JSON' if body.strip() else 'empty'}") from None

    def interrupt(self) -> None:
        """Make every waiting and future request raise."""
        self._stopped.set()

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def _send(self, method: str, url: str, timeout: float, retry_404: bool, **arguments: Any) -> bytes:
        key_headers = self._credentials.get_headers()
        headers = {"Accept": "application/json", **arguments.pop("headers", {}), **key_headers}
        timeouts = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SECONDS))
        try:
            response = self._http.request(method, url, headers=headers, timeout=timeouts, **arguments)
        except httpx2.TimeoutException:
            raise _RetryableError(f"no response within {timeout:g} s") from None
        except httpx2.RequestError as error:
            reason = _redact_keys(str(error), key_headers)
            raise _RetryableError(f"{url} cannot be reached: {reason}") from None
        if response.is_success:
            return response.content
        status = response.status_code
        detail = f"HTTP {status} {_redact_keys(response.text, key_headers)}".strip()
        if status in (401, 402, 403):
            self._stop(InputError, f"rejected the credentials ({detail}). Check {self._credentials.source}.")
        if status in (408, 409, 429) or status >= 500 or (status == 404 and retry_404):
            self._apply_retry_after(response.headers.get("Retry-After", ""), detail)
            raise _RetryableError(detail)
        if status in (404, 405) or response.is_redirect:
            self._stop(InputError, f"is not served at {url} ({detail}). Check the URL and the model's name.")
        raise RequestError(detail)

    def _apply_retry_after(self, header: str, detail: str) -> None:
        """Delay all requests as the Retry-After `header` asks. It holds either seconds or a date."""
        seconds = 0.0
        with suppress(ValueError):
            seconds = float(header)
        with suppress(ValueError):
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        if seconds > _MAX_RETRY_AFTER_SECONDS:
            self._stop(ServiceError, f"asks for a wait of {seconds:,.0f} s ({detail}). Resume after that.")
        if seconds > 0:
            self._not_before = max(self._not_before, time.monotonic() + seconds)
        if seconds >= _MIN_LOGGED_WAIT_SECONDS:
            logger.info("%s asks for a wait of %.0f s.", self._name, seconds)

    def _stop(self, error_class: type[AtlasError], reason: str) -> NoReturn:
        self._stop_error = error_class(redact_secrets(f"{self._name} {reason}"))
        self._stopped.set()
        raise self._stop_error

    def _sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise self._stop_error


def _redact_keys(text: str, headers: Mapping[str, str]) -> str:
    """Return the start of `text`, without any word that contains 8 consecutive characters of a key.

    Matching whole keys is not enough, since servers quote a part of an invalid key.
    """
    keys = [value.split()[-1] for value in headers.values()]
    substrings = {key[start : start + 8] for key in keys for start in range(max(1, len(key) - 7))}
    words = text[:2000].split()
    return " ".join("[key]" if any(part in word for part in substrings) else word for word in words)[:300]
