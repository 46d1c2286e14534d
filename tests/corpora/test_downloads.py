import hashlib
import random
import time

import pytest
from huggingface_hub import constants

from asr_atlas.corpora.download import download_file, get_download_path
from asr_atlas.utils.errors import InputError, ServiceError

pytestmark = pytest.mark.usefixtures("host")

DATA = random.Random(0).randbytes(10_000)
SHA256 = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def url(host, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    host.files["r/a.zip"] = DATA
    return f"{host.url}/r/a.zip"


def test_a_file_is_fetched_once_and_the_hub_token_is_not_sent(host, url):
    assert download_file(url, SHA256).read_bytes() == download_file(url, SHA256).read_bytes() == DATA
    assert host.requests == [("/r/a.zip", None, None)]


def test_a_dropped_connection_resumes_where_it_stopped(host, url):
    host.faults = [("cut", 3000), ("cut", 4000)]
    assert download_file(url, SHA256).read_bytes() == DATA
    assert [byte_range for _, byte_range, _ in host.requests] == [None, "bytes=3000-", "bytes=7000-"]


def test_a_server_that_ignores_ranges_gives_the_right_file(host, url):
    host.faults = [("cut", 3000), "no-ranges"]
    assert download_file(url).read_bytes() == DATA


@pytest.mark.parametrize("status", [429, 500, 503])
def test_retryable_status_is_retried(host, url, status):
    host.faults = [status, status]
    assert download_file(url, SHA256).read_bytes() == DATA


def test_failed_download_is_not_cached_and_the_next_call_resumes_it(host, url):
    host.faults = [("cut", 6000), *[503] * 4]
    with pytest.raises(ServiceError, match=r"a\.zip: status 503\. Try again"):
        download_file(url, SHA256)
    assert not get_download_path(url).exists()
    assert download_file(url, SHA256).read_bytes() == DATA
    assert host.requests[-1][1] == "bytes=6000-"


def test_download_interrupted_after_its_last_byte_completes(url):
    download_file(url).rename(f"{get_download_path(url)}.partial")
    assert download_file(url, SHA256).read_bytes() == DATA


def test_wrong_checksum_is_rejected_and_the_file_discarded(host, url):
    host.files["r/a.zip"] = DATA[::-1]
    with pytest.raises(InputError, match=rf"a\.zip has the SHA-256 \w+, not {SHA256}"):
        download_file(url, SHA256)
    host.files["r/a.zip"] = DATA
    assert download_file(url, SHA256).read_bytes() == DATA


def test_a_missing_file_is_named_without_its_signature(host, url):
    with pytest.raises(ServiceError, match=r"/r/b\.zip: status 404.*`copy=") as caught:
        download_file(f"{host.url}/r/b.zip?signature=secret")
    assert "secret" not in str(caught.value)
    assert len(host.requests) == 1
