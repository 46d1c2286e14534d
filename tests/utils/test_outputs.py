import os
import shutil

import pytest
from support.interruptions import iterate_interruptions

from asr_atlas.utils.outputs import MANIFEST, STATE_DIRECTORY, OutputDirectory, OverwriteError, list_files


def write_files(root, files, *, remove=(), last=(), **options):
    with OutputDirectory(root, **options).stage(remove=remove, last=last) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_text(text)


def read_files(root):
    names = [name for name in list_files(root) if not name.startswith(STATE_DIRECTORY)]
    return {name: (root / name).read_text() for name in names}


def test_owned_files_are_replaced_and_removed(tmp_path):
    write_files(tmp_path, {"a": "1", "old/b": "1"})
    (tmp_path / "notes").write_text("user")
    write_files(tmp_path, {"a": "2"}, remove=["a", "old/b"])
    assert read_files(tmp_path) == {"a": "2", "notes": "user"}
    assert not (tmp_path / "old").exists()
    assert OutputDirectory(tmp_path).recorded_names == ["a"]


def test_foreign_file_is_rejected_and_nothing_is_written(tmp_path):
    (tmp_path / "b").write_text("user")
    with pytest.raises(OverwriteError, match=r"'b' \(not written by asr-atlas\).*overwrite=True"):
        write_files(tmp_path, {"a": "1", "b": "1"})
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]
    write_files(tmp_path, {"a": "1", "b": "1"}, overwrite=True)
    assert read_files(tmp_path) == {"a": "1", "b": "1"}


@pytest.mark.parametrize("files", [{"a": "1"}, {}])
def test_edited_file_is_neither_replaced_nor_removed(tmp_path, files):
    write_files(tmp_path, {"a": "1"})
    (tmp_path / "a").write_text("x")
    with pytest.raises(OverwriteError, match="edited since"):
        write_files(tmp_path, files, remove=["a"], is_legacy_output=lambda name: True)
    assert read_files(tmp_path) == {"a": "x"}


def test_identical_and_legacy_files_become_owned(tmp_path):
    (tmp_path / "same").write_text("1")
    (tmp_path / "legacy").write_text("0")
    write_files(tmp_path, {"same": "1", "legacy": "1"}, is_legacy_output="legacy".__eq__)
    write_files(tmp_path, {"same": "2", "legacy": "2"})
    assert read_files(tmp_path) == {"same": "2", "legacy": "2"}


def test_no_file_is_legacy_once_a_marker_is_recorded(tmp_path):
    options = {"is_legacy_output": lambda name: True, "marker_names": ["marker"]}
    (tmp_path / "legacy").write_text("0")
    write_files(tmp_path, {"legacy": "1", "marker": "1"}, **options)
    (tmp_path / "added").write_text("user")
    with pytest.raises(OverwriteError, match="'added'"):
        write_files(tmp_path, {"added": "1"}, **options)


def test_manifest_has_no_absolute_path_and_survives_a_copy(tmp_path):
    write_files(tmp_path / "first", {"a/b": "1"})
    assert tmp_path.name not in (tmp_path / "first" / MANIFEST).read_text()
    shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copyfile)
    write_files(tmp_path / "second", {"a/b": "2"})
    assert read_files(tmp_path / "second") == {"a/b": "2"}


@pytest.mark.parametrize("content", ["", "[]", '{"files": {"../outside": "0"}}'])
def test_damaged_manifest_is_treated_as_empty(tmp_path, content):
    write_files(tmp_path, {"a": "1"})
    (tmp_path / MANIFEST).write_text(content)
    assert OutputDirectory(tmp_path).recorded_names == []
    with pytest.raises(OverwriteError):
        write_files(tmp_path, {"a": "2"})


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_link_is_replaced_and_its_target_is_kept(tmp_path, link):
    target, root = tmp_path / "target", tmp_path / "out"
    target.write_text("user")
    root.mkdir()
    link(target, root / "a")
    with pytest.raises(OverwriteError):
        write_files(root, {"a": "1"})
    write_files(root, {"a": "1"}, overwrite=True)
    assert (target.read_text(), (root / "a").read_text()) == ("user", "1")


def test_linked_directory_is_usable_but_its_foreign_files_are_never_replaced(tmp_path):
    target, root = tmp_path / "paper", tmp_path / "out"
    target.mkdir()
    root.mkdir()
    (target / "b").write_text("user")
    (root / "tables").symlink_to(target)
    write_files(root, {"tables/a": "1"})
    write_files(root, {"tables/a": "2"})
    with pytest.raises(OverwriteError, match="symbolic link"):
        write_files(root, {"tables/b": "1"}, overwrite=True)
    assert read_files(target) == {"a": "2", "b": "user"}


def test_overwrite_replaces_neither_an_input_nor_a_directory(tmp_path):
    write_files(tmp_path, {"a": "1", "b/c": "1"})
    with pytest.raises(OverwriteError, match="an input of this command"):
        write_files(tmp_path, {"a": "2"}, overwrite=True, inputs=[tmp_path / "b" / ".." / "a"])
    with pytest.raises(OverwriteError, match="a directory"):
        write_files(tmp_path, {"b": "2"}, overwrite=True)
    assert read_files(tmp_path) == {"a": "1", "b/c": "1"}


def test_file_where_a_directory_belongs_needs_overwrite(tmp_path):
    (tmp_path / "tables").write_text("user")
    with pytest.raises(OverwriteError, match="'tables'"):
        write_files(tmp_path, {"tables/a": "1"})
    write_files(tmp_path, {"tables/a": "1"}, overwrite=True)
    assert read_files(tmp_path) == {"tables/a": "1"}


def test_interruption_at_every_step_is_marked_and_recoverable(tmp_path):
    old, new = {"page": "1", "a": "1", "b": "1"}, {"page": "2", "a": "2", "c": "2"}
    for step, interruption in iterate_interruptions(tmp_path):
        root = tmp_path / str(step)
        write_files(root, old)
        with interruption:
            write_files(root, new, remove=["b"], last=["page"])
        assert read_files(root) in (old, new) or not (root / "page").exists()
        write_files(root, {"page": "3", "a": "3"}, remove=["b", "c"])
        assert read_files(root) == {"page": "3", "a": "3"}
    assert step > 5
