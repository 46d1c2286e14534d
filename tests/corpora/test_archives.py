import random
import tarfile
import zipfile

import pytest
from support.corpus_layouts import build_tar, build_zip

from asr_atlas.corpora import archives
from asr_atlas.corpora.archives import extract_archive, extract_cached
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hub import get_cache_directory

pytestmark = pytest.mark.usefixtures("host")

FILES = {f"top/{number}.wav": random.Random(number).randbytes(1024) for number in range(4)}
BUILDERS = {"a.zip": build_zip, "a.tgz": build_tar, "a.tar": lambda files: build_tar(files, "w")}


def write_archive(directory, name, content):
    (directory / name).write_bytes(content)
    return directory / name


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("name", BUILDERS)
def test_only_members_that_pass_the_filter_are_extracted(tmp_path, name):
    extract_archive(
        write_archive(tmp_path, name, BUILDERS[name](FILES)),
        tmp_path / "out",
        lambda member: "2" not in member,
    )
    assert read_files(tmp_path / "out") == {path: data for path, data in FILES.items() if "2" not in path}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(
    "member", ["../out.txt", "top/../../out.txt", "..\\out.txt", "C:/out.txt", "{root}/out.txt"]
)
def test_member_outside_the_target_is_rejected_by_name(tmp_path, name, member):
    member = member.format(root=tmp_path)
    archive = write_archive(tmp_path, name, BUILDERS[name]({member: b"x"}))
    with pytest.raises(InputError, match=f"{name} is rejected: its member .*out.txt"):
        extract_archive(archive, tmp_path / "out", lambda _: True)
    assert list(read_files(tmp_path)) == [name]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_and_devices_are_rejected(tmp_path, kind):
    link = tarfile.TarInfo("top/link")
    link.type, link.linkname = kind, ".."
    with pytest.raises(InputError, match="'top/link' is a link or a device"):
        extract_archive(
            write_archive(tmp_path, "a.tgz", build_tar({"": link, "top/link/x": b"x"})), tmp_path / "out"
        )


def test_a_huge_header_is_not_read_into_memory(tmp_path):
    with pytest.raises(InputError, match=r"corrupt \(a header of"):
        extract_archive(write_archive(tmp_path, "a.tgz", build_tar({"x" * (1 << 21): b""})), tmp_path / "out")


def test_link_in_a_zip_is_rejected(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    with pytest.raises(InputError, match="is a link"):
        extract_archive(write_archive(tmp_path, "a.zip", build_zip({link: b".."})), tmp_path / "out")


@pytest.mark.parametrize("name", BUILDERS)
def test_archive_truncated_at_any_offset_is_rejected_by_name(tmp_path, name):
    content = BUILDERS[name](FILES)
    # A tar's members end at 4 * 1536 bytes, and tarfile accepts an end at any multiple of 512.
    end = 4 * 1536 + 1 if name == "a.tar" else len(content)
    for size in sorted({*range(0, end, 128), end - 1}):
        with pytest.raises(InputError, match=f"{name} is truncated or corrupt"):
            extract_archive(write_archive(tmp_path, name, content[:size]), tmp_path / f"out{size}")


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_changed_byte_is_rejected_or_leaves_the_files_intact(tmp_path, name):
    content, rejection_count = BUILDERS[name](FILES), 0
    for position in range(0, len(content), 23):
        damaged = bytearray(content)
        damaged[position] ^= 0x55
        try:
            extract_archive(write_archive(tmp_path, name, damaged), tmp_path / f"out{position}")
        except InputError as error:
            rejection_count += name in str(error)
        else:
            assert read_files(tmp_path / f"out{position}") == FILES
    assert rejection_count > 0.9 * len(content) / 23


def test_a_repeated_member_does_not_replace_the_first(tmp_path):
    archive = write_archive(tmp_path, "a.tgz", build_tar({"top/a": b"1", "./top/a": b"2"}))
    with pytest.raises(InputError, match="twice"):
        extract_archive(archive, tmp_path / "out")


def test_archive_over_the_expansion_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_BASE_EXPANSION_BYTES", 0)
    with pytest.raises(InputError, match="over 100 times its size"):
        extract_archive(
            write_archive(tmp_path, "a.zip", build_zip({"zeros": bytes(1 << 20)})), tmp_path / "out"
        )


def test_failed_extraction_is_not_cached(tmp_path):
    content = build_tar(FILES)
    for _ in range(2):
        with pytest.raises(InputError):
            extract_cached(write_archive(tmp_path, "a.tgz", content[:-4]))
    assert read_files(extract_cached(write_archive(tmp_path, "a.tgz", content))) == FILES
    assert len([path for path in get_cache_directory("corpora", "unpacked").iterdir() if path.is_dir()]) == 1
