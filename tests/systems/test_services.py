"""Every service, against a fake server on loopback."""

import json
import threading
import time
from contextlib import closing
from email.utils import formatdate

import numpy as np
import pytest
import tenacity
from support.fake_services import KEY, FakeServiceServer, Fault
from support.runs import write_clip

from asr_atlas.api.evaluation import evaluate_model
from asr_atlas.cli.main import main
from asr_atlas.systems.base import LanguageChoice
from asr_atlas.systems.catalogue import list_vendors, load_service_class
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import is_service, plan_system
from asr_atlas.systems.services import client
from asr_atlas.systems.services.client import MAX_ATTEMPTS, RequestError
from asr_atlas.systems.services.vendors import vatis
from asr_atlas.utils.errors import InputError, RunError, ServiceError

pytestmark = pytest.mark.slow

# The first model of each vendor, so that every test covers a new vendor without an edit here.
SERVICES = [f"{vendor}:{next(iter(load_service_class(vendor).models))}" for vendor in list_vendors()]
every_service = pytest.mark.parametrize("model", SERVICES)
WAVEFORM = np.zeros(8000, np.float32)


@pytest.fixture
def server(monkeypatch):
    server = FakeServiceServer()
    for name, value in server.get_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "BACKOFF", tenacity.wait_none())
    monkeypatch.setattr(vatis, "_MIN_POLL_SECONDS", 0.001)
    yield server
    server.stop()


def load(model, **options):
    return plan_system(model, ModelOptions(**options)).load()


def transcribe(model, waveform=WAVEFORM, language="es", **options):
    with closing(load(model, **options)) as system:
        return system.transcribe([waveform], system.resolve_language(language).code)[0]


def queue_faults(server, *responses):
    """Make `server` send `responses`, and then valid ones."""
    remaining = list(responses)
    server.get_fault = lambda sample_count: remaining.pop(0) if remaining else None


def write_corpus(directory, lengths):
    rows = [{"audio": f"{length}.wav", "text": f"length {length}", "language": "es"} for length in lengths]
    for length in lengths:
        write_clip(directory / f"{length}.wav", 1, length)
    (directory / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory / "manifest.jsonl"


def read_lines(output_directory):
    (path,) = output_directory.glob("*/transcripts.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        ("elevenlabs:scribe_v2", ["es", "eu", "pt", "zh", None]),
        ("azure:fast", ["es-ES", "eu-ES", "pt-PT", "zh-CN", None]),
        ("google:chirp_2", ["es-ES", "eu-ES", "pt-BR", "cmn-Hant-TW", None]),
        ("vatis:general", ["es", None, "pt", "zh", None]),
        ("vatis:romanian", [None] * 5),
    ],
)
def test_language_is_sent_in_the_scheme_of_the_vendor(server, model, codes):
    for language in ("es", "eu", "pt-PT", "zh-TW", "nan-TW"):
        assert transcribe(model, language=language).replace(" ", "") == "length8000"
    assert [transcription.language for transcription in server.billed] == codes
    assert load(model).resolve_language("nan") == LanguageChoice(None, False)


@pytest.mark.parametrize(
    ("model", "language", "code"),
    [
        ("azure:fast", "en", "en-US"),
        ("azure:fast", "es-MX", "es-MX"),
        ("azure:fast", "eu-FR", "eu-ES"),
        ("azure:fast", "pt", "pt-BR"),
        ("azure:fast", "ur", "ur-IN"),
        ("google:chirp_3", "pt-PT", "pt-PT"),
        ("google:chirp", "he", "iw-IL"),
        ("google:chirp", "sw", "sw"),
    ],
)
def test_tag_maps_to_a_supported_locale(server, model, language, code):
    assert load(model).resolve_language(language) == LanguageChoice(code, True)


@every_service
def test_detection_sends_no_language_and_short_audio_is_padded(server, model):
    assert transcribe(model, WAVEFORM[:80], detect_language=True) == "length 4000"
    assert server.billed[0].language is None


@every_service
def test_rejected_key_stops_the_run_and_is_never_shown(server, model, tmp_path, capsys):
    server.accepts = lambda credential: False
    manifest = write_corpus(tmp_path, range(4000, 4040))
    assert main(["eval", "--model", model, "--dataset", str(manifest), "--out", str(tmp_path / "out")]) == 2
    output = "".join(capsys.readouterr())
    assert "rejected the credentials" in output
    assert "HTTP 401" in output
    assert len(server.headers) <= 4
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert KEY[:8] not in output + written.decode(errors="replace")


@every_service
def test_retry_after_is_honoured_and_is_not_latency(server, model):
    queue_faults(server, Fault(429, headers={"Retry-After": "0.2"}))
    system = load(model)
    assert system.transcribe([WAVEFORM], None) == ["length 8000"]
    (rejected_time, _), (retry_time, _) = server.attempts
    assert retry_time - rejected_time >= 0.2
    assert system.get_overhead_seconds() >= 0.2


@pytest.mark.parametrize("header", ["86400", formatdate(time.time() + 86400, usegmt=True)], ids=["s", "date"])
def test_long_retry_after_stops_the_run(server, header):
    queue_faults(server, Fault(429, headers={"Retry-After": header}))
    with pytest.raises(ServiceError, match=r"asks for a wait of 8\d,\d{3} s"):
        transcribe(SERVICES[0])


@pytest.mark.parametrize("header", ["", "soon", "-1", "nan", "Mon, 99 Foo", formatdate(0, usegmt=True)])
def test_invalid_retry_after_is_ignored(server, header):
    queue_faults(server, Fault(503, headers={"Retry-After": header}))
    assert transcribe(SERVICES[0]) == "length 8000"


@every_service
def test_status_500_is_retried_and_then_fails(server, model):
    queue_faults(server, Fault(500), Fault(502))
    assert transcribe(model) == "length 8000"
    server.get_fault, server.attempts = lambda sample_count: Fault(500, b"overloaded"), []
    with pytest.raises(RequestError, match="HTTP 500 overloaded"):
        transcribe(model)
    assert len(server.attempts) == MAX_ATTEMPTS


@every_service
def test_timeout_fails_the_clip(server, model):
    server.get_fault = lambda sample_count: Fault(hangs=True)
    with pytest.raises(RequestError, match=r"no response within 0\.05 s"):
        transcribe(model, timeout=0.05)


@every_service
@pytest.mark.parametrize("body", [b"", b"{}", b"null", b"[]", b"<html>", b'{"text": null}', b"\xff\xfe"])
def test_empty_or_malformed_response_fails_the_clip(server, model, body):
    queue_faults(server, Fault(200, body))
    with pytest.raises(RequestError, match="the response"):
        transcribe(model)


@every_service
def test_silence_is_empty_text(server, model):
    server.is_silent = True
    assert transcribe(model) == ""


@every_service
def test_status_413_fails_without_a_retry(server, model):
    queue_faults(server, Fault(413, b"too large"))
    with pytest.raises(RequestError, match="HTTP 413 too large"):
        transcribe(model)
    assert len(server.attempts) == 1


@every_service
def test_long_clip_is_sent_in_chunks(server, model, tmp_path, monkeypatch):
    service_class = type(load(model))
    # Google's real limit is quick to exceed. The others' take hundreds of megabytes.
    if service_class.max_seconds > 60:
        monkeypatch.setattr(service_class, "max_seconds", 59)
    evaluate_model(model, write_corpus(tmp_path, [16_000 * 61]), out=tmp_path / "out", progress=False)
    assert len(server.billed) == 2
    assert sum(transcription.sample_count for transcription in server.billed) == 16_000 * 61
    assert read_lines(tmp_path / "out")[0]["prediction"].count("length") == 2


@every_service
def test_failures_are_recorded_and_resuming_sends_no_clip_twice(server, model, tmp_path, monkeypatch):
    manifest, output_directory = write_corpus(tmp_path, range(4000, 4006)), tmp_path / "out"
    server.get_fault = lambda sample_count: (
        Fault(500, f"bad gateway for {KEY}".encode()) if sample_count == 4003 else None
    )
    evaluate_model(model, manifest, out=output_directory, progress=False)
    (failed,) = [line for line in read_lines(output_directory) if line["prediction"] is None]
    assert "HTTP 500 bad gateway for [key]" in failed["error"]
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in path.read_bytes() for path in files)

    server.get_fault = lambda sample_count: None
    evaluate_model(model, manifest, out=output_directory, progress=False)
    assert sorted(transcription.sample_count for transcription in server.billed) == list(range(4000, 4006))
    assert all(line["prediction"] == line["reference"] for line in read_lines(output_directory))
    assert json.loads(next(output_directory.glob("*/run.json")).read_text())["timing"] == "api"

    for name, value in server.get_environment().items():
        if value == KEY:
            monkeypatch.delenv(name)
    assert evaluate_model(model, manifest, out=output_directory, progress=False)["systems"][0]["complete"]


def test_resuming_sends_no_chunk_twice(server, tmp_path):
    manifest, output_directory = write_corpus(tmp_path, [16_000 * 100]), tmp_path / "out"
    queue_faults(server, None, Fault(400))
    with pytest.raises(RunError, match="HTTP 400"):
        evaluate_model("google:chirp_3", manifest, out=output_directory, concurrency=1, progress=False)
    evaluate_model("google:chirp_3", manifest, out=output_directory, concurrency=1, progress=False)
    assert read_lines(output_directory)[0]["prediction"]
    assert sum(transcription.sample_count for transcription in server.billed) == 16_000 * 100


def test_concurrency_is_reached_and_not_exceeded(server, tmp_path):
    barrier, in_flight, concurrency_levels = threading.Barrier(3, timeout=20), [], []

    def wait_for_other_calls(sample_count):
        in_flight.append(sample_count)
        concurrency_levels.append(len(in_flight))
        if len(concurrency_levels) <= 3:
            barrier.wait()
        # A fourth concurrent call would arrive within this time.
        time.sleep(0.02)
        in_flight.remove(sample_count)

    server.get_fault = wait_for_other_calls
    manifest = write_corpus(tmp_path, range(4000, 4012))
    evaluate_model(SERVICES[0], manifest, out=tmp_path / "out", concurrency=3)
    assert max(concurrency_levels) == 3
    assert len(server.billed) == 12


def test_unavailable_service_stops_the_run(server, tmp_path):
    server.get_fault = lambda sample_count: Fault(503)
    with pytest.raises(ServiceError, match="keeps failing"):
        evaluate_model(SERVICES[0], write_corpus(tmp_path, range(4000, 4040)), out=tmp_path / "out")
    assert len({sample_count for _, sample_count in server.attempts}) < 15


def test_interrupt_ends_a_wait(server):
    system = load(SERVICES[0])

    def interrupt(sample_count):
        system.interrupt()
        return Fault(429, headers={"Retry-After": "200"})

    server.get_fault = interrupt
    with pytest.raises(RunError, match="stopped"):
        system.transcribe([WAVEFORM], None)


def test_redirect_is_not_followed(server):
    queue_faults(server, Fault(307, headers={"Location": f"{server.url}/elsewhere"}))
    with pytest.raises(InputError, match="Check the URL"):
        transcribe(SERVICES[0])
    assert len(server.headers) == 1


@pytest.mark.parametrize(("end", "message"), [("FAILED", "ended as FAILED"), ("IN_PROGRESS", "did not end")])
def test_vatis_stream_that_never_completes_fails(server, end, message):
    server.final_vatis_state = end
    with pytest.raises(RequestError, match=message):
        transcribe("vatis:general", timeout=0.5)


def test_endpoint_never_gets_the_openai_key(server, monkeypatch):
    server.accepts, endpoint = lambda credential: True, f"{server.url}/v1/"
    assert transcribe("openai:openai/whisper-large-v3", endpoint=endpoint) == "length 8000"
    monkeypatch.setenv("ASR_ATLAS_ENDPOINT_KEY", "endpoint-key")
    transcribe("openai:openai/whisper-large-v3", endpoint=endpoint)
    assert [headers["Authorization"] for headers in server.headers] == [None, "Bearer endpoint-key"]
    assert [headers["Authorization"] for headers in server.listing_headers] == [None, "Bearer endpoint-key"]
    assert server.billed[0].fields["model"] == "openai/whisper-large-v3"
    plan = plan_system("openai:openai/whisper-large-v3", ModelOptions(endpoint=endpoint))
    assert (plan.metadata["license"], plan.timing) == ("Apache-2.0", "api")


def test_unknown_model_stops_the_run(server):
    with pytest.raises(InputError, match="model does not exist"):
        transcribe("openai:absent")


@pytest.mark.parametrize(
    "endpoint", ["http://me:secret@127.0.0.1:1/v1", "http://127.0.0.1:1/v1?key=secret", "127.0.0.1:1/secret"]
)
def test_endpoint_that_may_contain_a_key_raises_without_showing_it(endpoint):
    with pytest.raises(InputError, match="`endpoint` must be") as raised:
        plan_system("openai:x", ModelOptions(endpoint=endpoint))
    assert "secret" not in str(raised.value)


@every_service
@pytest.mark.parametrize("value", ["", "sec\nret", "“secret”"])
def test_missing_or_malformed_key_names_its_variable(server, model, value, monkeypatch):
    for name in [name for name, current in server.get_environment().items() if current == KEY]:
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=r"_API_KEY|_ACCESS_TOKEN") as raised:
        load(model)
    assert "secret" not in str(raised.value)


def test_google_signs_its_own_tokens_from_a_key_file(server, tmp_path, monkeypatch):
    jwt = pytest.importorskip("google.auth.jwt")
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import rsa

    private = rsa.generate_private_key(65537, 2048)
    key = private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()
    public = private.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "key.json").write_text(json.dumps({"client_email": "atlas@example.org", "private_key": key}))
    monkeypatch.delenv("GOOGLE_ACCESS_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    server.accepts = lambda token: jwt.decode(token, public)["aud"] == "https://speech.googleapis.com/"
    assert transcribe("google:chirp") == "length 8000"


def test_service_names_are_recognized_without_a_key():
    assert all(map(is_service, SERVICES))
    assert not any(map(is_service, ["openai/whisper-tiny", "google", "ctranslate2:openai/whisper-tiny"]))


def test_service_that_rejects_every_request_stops_the_run_early(server, tmp_path):
    server.get_fault = lambda sample_count: Fault(400, b"unsupported format")
    with pytest.raises(RunError, match="HTTP 400 unsupported format"):
        evaluate_model(SERVICES[0], write_corpus(tmp_path, range(4000, 4100)), out=tmp_path / "out")
    assert len(server.attempts) < 25


def test_retry_of_clips_that_the_service_always_fails_reports_its_result(server, tmp_path):
    manifest = write_corpus(tmp_path, range(4000, 4024))
    server.get_fault = lambda sample_count: Fault(500) if sample_count % 2 else None
    for _ in range(2):
        scores = evaluate_model(SERVICES[0], manifest, out=tmp_path / "out", concurrency=1)
        assert scores["systems"][0]["failed"] == 12


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"id": "asr", "root": "/models/first/best"}, {"id": "asr", "root": "/models/second/best"}),
        ({"id": "small"}, {"id": "large"}),
    ],
)
def test_model_swapped_behind_an_endpoint_raises(server, tmp_path, caplog, first, second):
    manifest, server.accepts = write_corpus(tmp_path, [4000]), lambda credential: True

    def evaluate(models):
        server.models = models
        evaluate_model("openai:asr", manifest, out=tmp_path / "out", endpoint=f"{server.url}/v1")

    evaluate([first])
    evaluate([first])
    assert "cannot be detected" not in caplog.text
    evaluate(None)
    assert "cannot be detected" in caplog.text
    assert len(server.billed) == 1
    assert "/models" not in next(tmp_path.glob("out/*/run.json")).read_text()
    with pytest.raises(InputError, match=r"revision was .*overwrite=True"):
        evaluate([second])


def test_key_in_the_path_of_an_endpoint_is_not_recorded_or_shown(server):
    endpoint = f"{server.url}/sk-0123456789abcdefghij/v1"
    plan = plan_system("openai:asr", ModelOptions(endpoint=endpoint))
    assert plan.settings["endpoint"] == f"{server.url}/***/v1"
    with pytest.raises(InputError, match=r"not served at \S+/\*\*\*/v1"):
        transcribe("openai:asr", endpoint=endpoint)
