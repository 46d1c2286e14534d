import pytest

from asr_atlas import InputError
from asr_atlas.utils.jsonl import JsonlLog, SharedJsonlLog


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.jsonl"


def test_missing_log_is_empty_and_an_empty_append_creates_it(path):
    assert list(JsonlLog(path).read()) == []
    JsonlLog(path).append([])
    assert path.read_bytes() == b""


def test_log_truncated_at_any_byte_keeps_its_complete_entries(path):
    entries = [{"text": "año"}, {"text": "\udc80"}]
    log = JsonlLog(path)
    log.append(entries)
    content = path.read_bytes()
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        expected = entries[: content[:size].count(b"}")]
        assert list(log.read()) == expected
        log.append([{"text": "new"}])
        assert list(log.read()) == [*expected, {"text": "new"}]


@pytest.mark.parametrize("line", [b"{", b"[]", b"{}", b"\xff"])
def test_corrupt_line_is_reported_with_its_number_or_skipped(path, line):
    path.write_bytes(b'{"id": 1}\n\n' + line + b'\n{"id": 2}\n')
    with pytest.raises(InputError, match=r"line 3 is damaged .* Restore it\.$"):
        list(JsonlLog(path, required_keys={"id"}, remedy="Restore it.").read())
    assert list(JsonlLog(path, required_keys={"id"}, skip_corrupt=True).read()) == [{"id": 1}, {"id": 2}]


def test_log_with_carriage_returns_as_line_ends_is_reported_and_not_discarded(path):
    content = b'{"id": 1}\r{"id": 2}\r'
    path.write_bytes(content)
    with pytest.raises(InputError, match="line 1 is damaged"):
        list(JsonlLog(path).read())
    JsonlLog(path).append([])
    assert path.read_bytes().startswith(content)


def test_rewrite_can_read_from_the_same_log(path):
    log = JsonlLog(path)
    log.append([1, 2, 3])
    log.rewrite(2 * number for number in log.read())
    assert list(log.read()) == [2, 4, 6]


def test_shared_log_survives_a_truncated_line_and_an_editor(path):
    SharedJsonlLog(path).append([{"n": 1}])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b'{"format": 1, "n')
    log = SharedJsonlLog(path)
    assert [entry["n"] for _, entry in log.read_new()] == [1]
    log.append([{"n": 2}])
    assert list(log.read_new()) == [(3, {"format": 1, "n": 2})]
    path.write_bytes(path.read_bytes().strip())
    SharedJsonlLog(path).append([{"n": 3}])
    assert [entry["n"] for _, entry in SharedJsonlLog(path).read_new()] == [1, 2, 3]
    path.write_bytes(b"oops\n" + path.read_bytes())
    with pytest.raises(InputError, match="line 1 is damaged"):
        list(SharedJsonlLog(path).read_new())


def test_shared_log_never_removes_text_that_it_did_not_write(path):
    path.write_text("my notes")
    SharedJsonlLog(path).append([{"n": 1}])
    assert path.read_text().startswith("my notes\n")


def test_shared_log_rejects_a_newer_format(path):
    path.write_text('{"format": 2}\n')
    with pytest.raises(InputError, match="line 1 is not in format 1"):
        list(SharedJsonlLog(path).read_new())
