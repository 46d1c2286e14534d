"""The stock clients must work with the fake Hub as they do with the real one."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, HfFileSystem, errors, hf_hub_download, snapshot_download
from support.fake_hub import OUTSIDER_TOKEN

pytestmark = pytest.mark.slow


def test_uploaded_files_can_be_downloaded_and_streamed(hub):
    import datasets

    api, shard = HfApi(), io.BytesIO()
    pq.write_table(pa.table({"text": ["bat", "bi"]}), shard)
    api.create_repo("org/data", repo_type="dataset", private=True)
    api.upload_file(
        path_or_fileobj=shard.getvalue(),
        path_in_repo="data/test.parquet",
        repo_id="org/data",
        repo_type="dataset",
    )
    assert list(hub.large_files.values()) == [shard.getvalue()]
    assert HfFileSystem().cat_file("datasets/org/data/data/test.parquet", start=0, end=4) == b"PAR1"
    assert snapshot_download("org/data", repo_type="dataset").startswith(str(hub.home))
    assert list(datasets.load_dataset("org/data")["test"]["text"]) == ["bat", "bi"]
    assert next(iter(datasets.load_dataset("org/data", streaming=True)["test"])) == {"text": "bat"}
    with pytest.raises(errors.RepositoryNotFoundError):
        api.dataset_info("org/data", token=OUTSIDER_TOKEN)


def test_non_members_can_only_open_pull_requests(hub):
    model = hub.add("org/model", {"config.json": '{"model_type": "whisper"}'})
    change = {"path_or_fileobj": b"new", "path_in_repo": "notes.txt", "repo_id": "org/model"}
    outsider = HfApi(token=OUTSIDER_TOKEN)
    with pytest.raises(errors.HfHubHTTPError, match="403"):
        outsider.upload_file(**change)
    revision = outsider.upload_file(**change, create_pr=True).pr_revision
    assert "notes.txt" not in model.files()
    assert hf_hub_download("org/model", "notes.txt", revision=revision)
    assert outsider.model_info("org/model").config == {"model_type": "whisper"}


def test_commit_on_a_stale_parent_is_rejected(hub):
    stale = hub.add("org/model", {}).sha()
    hub.add("org/model", {"a.txt": "a"})
    with pytest.raises(errors.HfHubHTTPError, match="412"):
        HfApi().upload_file(
            path_or_fileobj=b"b", path_in_repo="b.txt", repo_id="org/model", parent_commit=stale
        )
