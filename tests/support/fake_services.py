"""One loopback server that answers as each speech service does, and rejects what the service would reject.

Paths, headers and fields follow the vendors' clients: elevenlabs 2.86, azure-ai-transcription 1.0,
google-cloud-speech 2.41 and openai 3.77, and Vatis' own samples.
A clip's transcript is its length, as in "length 1600".
"""

import base64
import io
import json
import re
import threading
import time
import wave
from contextlib import suppress
from dataclasses import dataclass, field
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "k3y-0f-the-fake-api-9f27c1d4"
VATIS_ROMANIAN = "678e26e695f8f5742e8718f4"


class RejectionError(Exception):
    """Its argument is the `Fault` to answer with."""


@dataclass
class Fault:
    """What the server sends instead of transcribing."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    hangs: bool = False


@dataclass
class Transcription:
    sample_count: int
    language: str | None
    fields: dict


class FakeServiceServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Called for each upload. It returns a `Fault`, or None to transcribe.
        self.get_fault = lambda sample_count: None
        # What was transcribed, the time and length of each upload, and the headers of each request.
        self.billed, self.attempts, self.headers = [], [], []
        # The entries of OpenAI's model listing, or None if the server has no such route.
        self.models, self.listing_headers = None, []
        self.accepts = lambda credential: credential == KEY
        self.is_silent = False
        self.streams, self.final_vatis_state = {}, "COMPLETED"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def get_environment(self):
        key_variables = (
            "ELEVENLABS_API_KEY AZURE_SPEECH_API_KEY GOOGLE_ACCESS_TOKEN VATIS_API_KEY OPENAI_API_KEY"
        )
        url_variables = "ELEVENLABS_BASE_URL AZURE_SPEECH_ENDPOINT GOOGLE_SPEECH_BASE_URL VATIS_BASE_URL"
        others = {"OPENAI_BASE_URL": f"{self.url}/v1", "GOOGLE_CLOUD_PROJECT": "atlas-test"}
        return (
            dict.fromkeys(key_variables.split(), KEY)
            | dict.fromkeys(url_variables.split(), self.url)
            | others
        )

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_listing = url.path == "/v1/models"
        (self.server.listing_headers if is_listing else self.server.headers).append(self.headers)
        routes = {
            "POST /v1/speech-to-text": self._handle_elevenlabs,
            "POST /v1/audio/transcriptions": self._handle_openai,
            "GET /v1/models": self._list_models,
            "POST /speechtotext/transcriptions:transcribe": self._handle_azure,
            "POST /v2/projects/atlas-test/locations/[a-z0-9-]+/recognizers/_:recognize": self._handle_google,
            "POST /http-gateway/api/v1/upload": self._handle_vatis_upload,
            "GET /stream-service/api/v1/streams/.+": self._handle_vatis_state,
            "GET /export-service/api/v1/export/JSON": self._handle_vatis_export,
        }
        route = next(
            (handler for path, handler in routes.items() if re.fullmatch(path, f"{self.command} {url.path}")),
            None,
        )
        try:
            _require(route, 404, "no such path")
            response = Fault(200, json.dumps(route()).encode())
        except RejectionError as rejection:
            response = rejection.args[0]
        if response.hangs:
            self.server.closing.wait(30)
        with suppress(OSError):
            self.send_response(response.status)
            for name, value in {"Content-Length": len(response.body), **response.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(response.body)

    do_GET = do_POST  # noqa: N815

    def _check_key(self, header, scheme=""):
        value = self.headers.get(header, "")
        is_valid = value.startswith(scheme) and self.server.accepts(value.removeprefix(scheme))
        # As some real servers do, it quotes the key back, whole and masked.
        _require(is_valid, 401, f"Incorrect key provided: {value} ({value[-len(KEY) :][:10]}****)")

    def _parse_form(self):
        message = BytesParser().parsebytes(
            f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + self.body
        )
        _require(message.is_multipart(), 415, "not multipart")
        parts = {part.get_param("name", header="Content-Disposition"): part for part in message.get_payload()}
        return {
            name: part.get_payload(decode=True) if part.get_filename() else part.get_payload()
            for name, part in parts.items()
        }

    def _transcribe(self, wav, language, fields, max_seconds, min_seconds=0):
        with wave.open(io.BytesIO(wav)) as file:
            sample_count, seconds = file.getnframes(), file.getnframes() / file.getframerate()
        self.server.attempts.append((time.monotonic(), sample_count))
        _require(min_seconds <= seconds <= max_seconds, 400, f"the audio lasts {seconds} s")
        if fault := self.server.get_fault(sample_count):
            raise RejectionError(fault)
        self.server.billed.append(Transcription(sample_count, language, fields))
        return "" if self.server.is_silent else f"length {sample_count}"

    def _handle_elevenlabs(self):
        self._check_key("xi-api-key")
        form = self._parse_form()
        language = form.get("language_code")
        _require(form["model_id"].startswith("scribe") and len(language or "es") in (2, 3), 422, "bad field")
        text = self._transcribe(form.pop("file"), language, form, 36_000, 0.1)
        events = "" if form.get("tag_audio_events") == "false" else " (laughter)"
        return {"language_code": language, "language_probability": 1.0, "text": text + events, "words": []}

    def _handle_openai(self):
        self._check_key("Authorization", "Bearer " if "Authorization" in self.headers else "")
        form = self._parse_form()
        _require(len(form["file"]) <= 25 * 2**20, 413, "Maximum content size limit exceeded")
        _require(form["model"] != "absent", 404, "The model does not exist")
        return {"text": self._transcribe(form.pop("file"), form.get("language"), form, 1500, 0.1)}

    def _list_models(self):
        _require(self.server.models is not None, 404, "no such path")
        # vLLM gives the time of the request as `created`.
        return {
            "object": "list",
            "data": [entry | {"created": time.time_ns()} for entry in self.server.models],
        }

    def _handle_azure(self):
        self._check_key("Ocp-Apim-Subscription-Key")
        _require(self.query == {"api-version": "2025-10-15"}, 404, "Resource not found")
        form = self._parse_form()
        definition = json.loads(form["definition"])
        (locale,) = definition.get("locales", [None])
        _require(re.fullmatch("[a-z]+-[A-Z]{2}", locale or "en-US"), 400, "InvalidLocale")
        text = self._transcribe(form["audio"], locale, definition, 7200)
        masked = text if definition.get("profanityFilterMode") == "None" else text.replace("length", "*****")
        return {"durationMilliseconds": 1, "combinedPhrases": [{"text": masked}], "phrases": []}

    def _handle_google(self):
        self._check_key("Authorization", "Bearer ")
        request = json.loads(self.body)
        config, wav = request["config"], base64.b64decode(request["content"])
        (locale,) = config["languageCodes"]
        is_valid = "autoDecodingConfig" in config and re.fullmatch(r"auto|[a-z]+(-\w{4})?-[A-Z]{2}", locale)
        _require(is_valid and len(wav) <= 10**7, 400, "INVALID_ARGUMENT")
        words = self._transcribe(wav, None if locale == "auto" else locale, config, 60).split()
        # A result for each span of speech, and no empty fields.
        results = [{"alternatives": [{"transcript": f" {word}"}, {"transcript": "worse"}]} for word in words]
        return {"metadata": {"totalBilledDuration": "1s"}} | ({"results": [*results, {}]} if words else {})

    def _handle_vatis_upload(self):
        self._check_key("Authorization", "Basic ")
        language = self.query.get("language")
        _require(self.headers["Content-Type"] == "application/octet-stream", 415, "not bytes")
        _require(
            not (language and self.query["streamConfigurationTemplateId"] == VATIS_ROMANIAN), 400, "/language"
        )
        _require(self.query["persist"] == "true", 400, "nothing would be kept")
        stream = self.server.streams[self.query["id"]] = {"polls": 0}
        try:
            stream["text"] = self._transcribe(self.body, language, self.query, 36_000)
        except RejectionError as rejection:
            # An invalid response with status 200 is the export's.
            if rejection.args[0].status != 200 or rejection.args[0].hangs:
                raise
            stream["fault"] = rejection
        return {}

    def _handle_vatis_state(self):
        self._check_key("Authorization", "Basic ")
        stream = self.server.streams[self.path.rpartition("/")[2]]
        stream["polls"] += 1
        return {"state": self.server.final_vatis_state if stream["polls"] > 1 else "IN_PROGRESS"}

    def _handle_vatis_export(self):
        self._check_key("Authorization", "Basic ")
        stream = self.server.streams[self.query["streams"]]
        _require(stream["polls"] > 1, 400, "the stream has not ended")
        if "fault" in stream:
            raise stream["fault"]
        return {"transcription": {"text": stream["text"]}}


def _require(condition, status, message):
    if not condition:
        raise RejectionError(Fault(status, json.dumps({"error": {"message": message}}).encode()))
