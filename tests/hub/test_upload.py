"""Visibility, failures and repeats, which are the same for every kind of repository."""

import time

import pytest
from support.fake_hub import OUTSIDER_TOKEN, TOKEN

from asr_atlas.hub.client import Target, upload_directory
from asr_atlas.utils.errors import InputError, ServiceError
from asr_atlas.utils.hub import HubError

pytestmark = pytest.mark.slow

FILES = {"README.md": b"# Card\n", "data/a.parquet": b"first", "data/b.parquet": b"second"}


@pytest.fixture
def upload(hub, tmp_path, monkeypatch):
    # The client waits for seconds between its own retries.
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    return lambda **target: upload_directory(
        tmp_path, Target("org/data", **target), "dataset", message="Add data", replaces=["data/*"]
    )


def get_files(hub):
    files = hub.repository("org/data").files() if hub.repositories else {}
    return {name: content for name, content in files.items() if name != ".gitattributes"}


@pytest.mark.parametrize(
    ("private_before", "public", "private_after"),
    [
        (None, False, True),
        (None, None, True),
        (None, True, False),
        (True, False, True),
        (True, None, True),
        (True, True, False),
        (False, None, False),
        (False, True, False),
    ],
)
def test_visibility_follows_the_option_and_the_existing_repository(
    hub, upload, private_before, public, private_after
):
    if private_before is not None:
        hub.add("org/data", {}, "dataset", private=private_before)
    assert upload(public=public).endswith("(private)" if private_after else "(public)")
    assert hub.repository("org/data").private == private_after
    assert get_files(hub) == FILES


def test_upload_to_a_public_repository_requires_public(hub, upload):
    hub.add("org/data", {}, "dataset", private=False)
    with pytest.raises(InputError, match=r"exists and is public.*`public=True`"):
        upload()
    assert not get_files(hub)
    assert not hub.large_files


def test_only_replaced_files_are_deleted(hub, upload):
    hub.add("org/data", {"data/old.parquet": b"old", "LICENSE": b"mine"}, "dataset", private=True)
    upload()
    assert get_files(hub) == FILES | {"LICENSE": b"mine"}


@pytest.mark.parametrize(
    "step",
    [
        "/repos/create",
        "GET /api/datasets/",
        "/validate-yaml",
        "/preupload/",
        "/batch",
        "PUT /lfs/",
        "/commit/",
    ],
)
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (401, "hf auth login"),
        (403, "token's permissions"),
        (429, "Wait a few minutes"),
        (503, "try later"),
        ("drop", "Check the network"),
    ],
)
def test_failed_upload_is_explained_and_a_retry_completes(hub, upload, step, fault, remedy):
    hub.fail(fault, step, times=99)
    with pytest.raises(HubError, match=remedy) as caught:
        upload()
    assert "org/data" in str(caught.value)
    assert TOKEN not in str(caught.value)
    assert not get_files(hub)
    hub.clear_faults()
    upload()
    assert get_files(hub) == FILES


@pytest.mark.parametrize("fault", ["drop", "lose-reply"])
def test_a_repeat_sends_no_file_twice_and_adds_no_empty_commit(hub, upload, fault):
    hub.fail(fault, "/commit/")
    with pytest.raises(ServiceError):
        upload()
    upload()
    upload()
    assert sum(request.method == "PUT" for request in hub.requests) == 2
    assert len(hub.repository("org/data").commits) == 2


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "not logged in"), ("hf_revoked", "401.*hf auth login"), (OUTSIDER_TOKEN, "403.*your role")],
)
def test_missing_or_unauthorized_token_is_explained(hub, upload, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=message):
        upload()
    assert not hub.repositories


@pytest.mark.parametrize("name", ["org/../up", "my org/data", "org/a/b", "data", "/data"])
def test_invalid_repository_id_is_rejected(name):
    with pytest.raises(InputError, match=r"repository id|owner"):
        Target(name)
