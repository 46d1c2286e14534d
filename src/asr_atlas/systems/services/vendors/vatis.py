"""Vatis, which takes three steps: upload the audio, poll its stream, then export the text."""

import time
import uuid
from typing import Any, ClassVar, override

from asr_atlas.systems.services.base import Service
from asr_atlas.systems.services.client import Credentials, RequestError, get_base_url, read_api_key
from asr_atlas.utils.errors import InputError

_TEMPLATES = {"general": "668115d123bca7e3509723d4", "romanian": "678e26e695f8f5742e8718f4"}
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 3.0


class Vatis(Service):
    """`vatis:general` and `vatis:romanian`."""

    family = "Vatis"
    models: ClassVar = {
        "general": {
            "languages": "ca de en es gl pt ro tr zh",
            "has_more_languages": True,
            "unsupported_languages": "eu nan",
        },
        "romanian": {"languages": "ro"},
    }
    max_seconds = 3600

    @override
    def _configure(self) -> Credentials:
        if self._model not in _TEMPLATES:
            raise InputError(f"Vatis has no model {self._model!r}. Use vatis:general or vatis:romanian.")
        self._gateway_url, self._stream_url, self._export_url = (
            f"{get_base_url('VATIS_BASE_URL', f'https://{host}.vatis.tech')}/{host}/api/v1"
            for host in ("http-gateway", "stream-service", "export-service")
        )
        # The key is sent as it is, not in base64.
        return read_api_key("VATIS_API_KEY", prefix="Basic ")

    @override
    def _get_language_code(self, language: str) -> str | None:
        # The Romanian model rejects a request that has a language.
        return None if self._model == "romanian" else super()._get_language_code(language)

    @override
    def _recognize(self, wav: bytes, language_code: str | None, timeout: float) -> Any:
        stream = str(uuid.uuid4())
        query = {"streamConfigurationTemplateId": _TEMPLATES[self._model], "id": stream, "persist": "true"}
        if language_code:
            query["language"] = language_code
        url, headers = f"{self._gateway_url}/upload", {"Content-Type": "application/octet-stream"}
        self._client.request("POST", url, timeout, params=query, headers=headers, content=wav)
        self._wait_until_completed(stream, timeout)
        url = f"{self._export_url}/export/JSON"
        response = self._client.request_json("GET", url, timeout, params={"streams": stream}, retry_404=True)
        return response["transcription"]["text"]

    def _wait_until_completed(self, stream: str, timeout: float) -> None:
        started, url = time.monotonic(), f"{self._stream_url}/streams/{stream}"
        while True:
            state = self._client.request_json("GET", url, timeout, retry_404=True)["state"]
            if state == "COMPLETED":
                return
            if state in ("FAILED", "EXPIRED"):
                raise RequestError(f"stream {stream} ended as {state}")
            if (elapsed := time.monotonic() - started) > timeout:
                raise RequestError(f"stream {stream} did not end within {timeout:g} s")
            # Polling adds at most a fifth to the measured latency.
            time.sleep(min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, elapsed / 5)))
