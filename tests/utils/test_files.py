from contextlib import suppress

import pytest

from asr_atlas.utils.files import create_once, stage_directory


@pytest.mark.parametrize(("resumable", "expected"), [(False, "end"), (True, "start end")])
def test_create_once_publishes_only_complete_content(tmp_path, resumable, expected):
    def fail(partial):
        partial.write_text("start ")
        raise OSError

    def finish(partial):
        with partial.open("a") as file:
            file.write("end")

    path = tmp_path / "cache" / "file"
    with suppress(OSError):
        create_once(path, fail, resumable=resumable)
    assert not path.exists()
    assert create_once(path, finish, resumable=resumable).read_text() == expected
    assert create_once(path, fail).read_text() == expected


def test_staged_directory_replaces_the_old_one_only_on_success(tmp_path):
    path = tmp_path / "results"
    for name in ("first", "second", "failed"):
        with suppress(OSError), stage_directory(path) as staging:
            (staging / name).touch()
            if name == "failed":
                raise OSError
    assert sorted(tmp_path.rglob("*")) == [path, path / "second"]
