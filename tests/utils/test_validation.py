import pytest

from asr_atlas.utils.errors import InputError
from asr_atlas.utils.validation import read_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_toml_is_read_in_each_encoding_of_notepad(tmp_path, encoding):
    lines = [r"# As in data\test", r"a = 'día\test.csv'", r'b = "día\\new.csv"', r'c = "Un\u00e9.\nDeux."']
    (tmp_path / "t.toml").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_toml(tmp_path / "t.toml") == {"a": r"día\test.csv", "b": r"día\new.csv", "c": "Uné.\nDeux."}


@pytest.mark.parametrize(
    "path", [r"C:\Users\Ane", r"data\calls.csv", r"data\test.csv", r"my data\new", "data\\"]
)
def test_a_windows_path_between_double_quotes_is_rejected_with_its_line(tmp_path, path):
    (tmp_path / "t.toml").write_text(f'title = "x"\nsource = "{path}"\nlanguage = "eu"\n')
    with pytest.raises(InputError, match=r"t\.toml, line 2: .*backslash.*single quotes"):
        read_toml(tmp_path / "t.toml")


def test_deep_nesting_is_rejected(tmp_path):
    (tmp_path / "t.toml").write_text("a = " + "[" * 5000)
    with pytest.raises(InputError, match="nested too deeply"):
        read_toml(tmp_path / "t.toml")
