"""Reading text files, CSV, TSV and JSON."""

import csv
import io
import json
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.tables import table as table_module
from asr_atlas.tables.cells import parse_seconds
from asr_atlas.tables.columns import find_column, require_column
from asr_atlas.tables.readers import read_table, read_text
from asr_atlas.utils.errors import InputError, Option

KNOWN_COLUMNS = ("id", "text", "speaker")
EXPECTED_COLUMNS = {"id": ["001", "null"], "text": ["què, això", "nan"]}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, known_columns=KNOWN_COLUMNS, **options)

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        'id,text\n001,"què, això"\nnull,nan',
        "id;text\r\n001;què, això\r\n;\r\n\r\nnull;nan\r\n",
        "id\ttext\r001\tquè, això\rnull\tnan\r",
        "sep=|\nid|text\n001|què, això\nnull|nan\n",
        'Calls, March\n\nSpeaker:,Ane\n"id", "text",,\n001, "què, això",,\nid,text,,\nnull , nan\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read_content, content, encoding):
    assert read_content(content.encode(encoding), language="ca").columns == EXPECTED_COLUMNS


@pytest.mark.slow
@given(st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff")))
def test_valid_utf8_is_never_detected_as_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_detection_reaches_an_accent_at_the_end_of_a_large_file(tmp_path, encoding):
    text = "a\n" * 5_100_000 + "é"
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.txt")[-3:] == "a\né"


SENTENCES = {
    "cp1250": "Bună ziua şi bine ai venit",
    "cp1251": "Добрый день и добро пожаловать",
    "cp1252": "El niño pidió más información",
    "cp1254": "Işıkları kapatmayı unuttuğunu söyledi",
    "gbk": "今天天气很好，我们一起去公园散步吧",
    "big5": "今天天氣很好，我們一起去公園散步吧",
    "cp932": "今日はとても良い天気ですね",
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_code_page_is_detected_and_named(read_content, caplog, encoding):
    rows = f"u1,plain words\nu2,{SENTENCES[encoding]}\n"
    assert read_content(f"id,text\n{rows}".encode(encoding)).columns["text"][-1] == SENTENCES[encoding]
    assert "is not UTF-8, so it was read as" in caplog.text
    assert "`encoding`" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("option", [None, "cp1250"])
def test_unicode_needs_no_option_and_gives_no_warning(read_content, caplog, encoding, option):
    assert read_content("id,text\na,ţară\n".encode(encoding), encoding=option).columns["text"] == ["ţară"]
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "encoding", "text"),
    [
        ("eu", "cp1252", "Iruñeko"),
        ("Catalan", "cp1252", "què"),
        ("tr", "cp1254", "ışık"),
        ("ro-RO", "cp1250", "ţară"),
    ],
)
@pytest.mark.parametrize("ascii_row_count", [0, 80_000])
def test_the_language_selects_among_similar_code_pages(
    read_content, language, encoding, text, ascii_row_count
):
    content = "id,text\n" + "a,plain words\n" * ascii_row_count + f"b,{text}\n"
    assert read_content(content.encode(encoding), language=language).columns["text"][-1] == text


def test_an_explicit_encoding_replaces_detection(read_content, caplog):
    table = read_content("id,text\na,què\n".encode("mac_roman"), encoding="mac-roman")
    assert table.columns["text"] == ["què"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ("utf-8", "not text in utf-8.*`encoding`"),
        ("klingon", "'klingon' is not a text"),
        ("hex", "not a text"),
    ],
)
def test_a_wrong_or_unknown_encoding_is_rejected(read_content, encoding, message):
    with pytest.raises(InputError, match=message):
        read_content("id,text\na,què tal\n".encode("cp1252"), encoding=encoding)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("last", ['adiós" dijo', 'dijo adiós"', "adiós"])
def test_a_stray_quote_merges_no_rows(read_content, separator, last):
    texts = ['"Hola dijo', "buenos días", last]
    rows = [("id", "text"), *zip("abc", texts, strict=True)]
    assert read_content("\n".join(map(separator.join, rows))).columns["text"] == texts


def test_quotes_that_open_in_one_cell_and_close_in_the_next_are_text(read_content):
    assert read_content('id\ttext\tspeaker\na\t"uno\tdos"\n').columns["speaker"] == ['dos"']


def test_a_quoted_cell_may_span_lines_and_rows_keep_their_line(read_content):
    table = read_content('id,text,speaker\na,"bat, bi\nhiru, ""lau""",x\nb,bost,y\n')
    assert table.columns["text"] == ['bat, bi\nhiru, "lau"', "bost"]
    assert table.line_numbers == [2, 4]


@pytest.mark.parametrize(
    "text",
    ["primera frase\ncuesta 2,5 euros", "cuesta 2,5\no 3,5 euros", "precios\nde 2,5\nde 3,5", "a\n\nb"],
)
def test_decimal_commas_in_a_multiline_cell_start_no_row(read_content, text):
    table = read_content(f'id,text\na,"{text}"\nb,adiós\n')
    assert table.columns == {"id": ["a", "b"], "text": [text, "adiós"]}


@pytest.mark.parametrize("text", ["cuesta\n2 o 3,5 euros", "precios\n2,5 euros\n3,5 euros"])
def test_decimal_commas_are_not_numeric_ids(read_content, text):
    assert read_content(f'id,text\n1,"{text}"\n').columns["text"] == [text]


def test_a_valid_cell_that_could_be_two_rows_is_reported(read_content, caplog):
    assert read_content('id,text\na,"hola\nbueno,adiós"\n').columns["text"] == ["hola\nbueno,adiós"]
    assert "line 2: a quoted cell extends to line 3" in caplog.text


def test_stray_quotes_on_adjacent_tsv_lines_are_text(read_content):
    assert read_content('id\ttext\na\t"Hola\nb\tadiós"\n', "t.tsv").columns["text"] == ['"Hola', 'adiós"']


@pytest.mark.slow
@pytest.mark.parametrize("separator", "\t,;|")
def test_rows_joined_without_quoting_are_read_back(read_content, separator):
    rng = random.Random(separator)
    for _ in range(100):
        texts = rng.choices(['"hola', 'adiós"', "uno dos", '"sí" dijo', 'un "no" claro'], k=rng.randint(2, 8))
        rows = [KNOWN_COLUMNS, *((f"clip{index}.mp3", text, "Ane") for index, text in enumerate(texts))]
        assert read_content("\n".join(map(separator.join, rows))).columns["text"] == texts


def test_valid_cells_are_unquoted_beside_a_malformed_one(read_content):
    table = read_content('id,text,speaker\n"a","Hola" dijo,"Paz, Ana" \n')
    assert table.columns == {"id": ["a"], "text": ['"Hola" dijo'], "speaker": ["Paz, Ana"]}


FRAGMENTS = ["a", "é", "año", "2,5", "7", " ", '"', '""', ",", ", ", ";", "|", "\t", "\n", "\r\n", "'"]
WRITER_OPTIONS = {
    **{name: {"quoting": getattr(csv, name)} for name in dir(csv) if name.startswith("QUOTE_")},
    "QUOTE_NONE": {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},
}


@pytest.mark.slow
@pytest.mark.parametrize("dialect", csv.list_dialects())
@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("quoting", WRITER_OPTIONS)
def test_what_the_csv_module_writes_is_read_back(read_content, dialect, separator, quoting):
    rng = random.Random(f"{dialect} {separator} {quoting}")
    fragments = [*FRAGMENTS, "\\"]
    if quoting == "QUOTE_NONE":
        # Escaped, a final line break or a backslash is the same bytes as an unescaped file's backslashes.
        fragments = [fragment.replace("\r", "").replace("\n", "\nx") for fragment in FRAGMENTS]
    for _ in range(25):
        names = rng.sample(KNOWN_COLUMNS[:2], 2) if rng.random() < 0.5 else rng.sample(KNOWN_COLUMNS, 3)
        row_count = rng.randint(1, 6)
        columns = {
            name: ["".join(rng.choices(fragments, k=rng.randint(0, 8))) for _ in range(row_count)]
            for name in names
        }
        columns["id"] = [f"clip{index}" for index in range(row_count)]
        writer = csv.writer(file := io.StringIO(), dialect, delimiter=separator, **WRITER_OPTIONS[quoting])
        writer.writerows([names, *zip(*columns.values(), strict=True)])
        expected = {name: [cell.replace("\r\n", "\n").strip() for cell in columns[name]] for name in names}
        assert read_content(file.getvalue()).columns == expected, file.getvalue()


def test_a_single_column_keeps_separators_and_line_breaks(read_content):
    texts = ["a, b", "c\td", "e;f", "g\nh"]
    csv.writer(file := io.StringIO()).writerows([text] for text in ["text", *texts])
    assert read_content(file.getvalue()).columns == {"text": texts}


def test_backslash_escapes_are_distinguished_from_windows_paths(read_content):
    assert read_content('"id","text"\n"a","dijo \\"sí\\", creo"\n').columns["text"] == ['dijo "sí", creo']
    assert read_content("id,text\nclips\\a.wav,sí\\\n").columns == {"id": ["clips\\a.wav"], "text": ["sí\\"]}


def test_a_cell_longer_than_the_csv_modules_default_limit_is_read(read_content):
    text = 'one "long" line, of many\n' * 8_000 + "end"
    csv.writer(file := io.StringIO()).writerows([["id", "text"], ["a", text]])
    assert read_content(file.getvalue()).columns["text"] == [text]


def test_common_voice_has_one_row_per_line(shared_data):
    paths = sorted(shared_data.glob("common-voice/*/validated.tsv"))
    assert paths
    for path in paths:
        table = read_table(path, known_columns=["path", "sentence"])
        assert len(table) == path.read_bytes().count(b"\n") - 1
        assert not any('""' in sentence for sentence in table.columns["sentence"])


def test_json_values_become_text_and_absent_keys_blank(read_content):
    table = read_content(
        '{"id": 7, "text": null}\n\n{"id": "001", "text": ["à", "b"], "speaker": NaN, "n": 1.5}\n', "t.jsonl"
    )
    assert table.columns == {
        "id": ["7", "001"],
        "text": ["", '["à", "b"]'],
        "speaker": ["", ""],
        "n": ["", "1.5"],
    }
    assert table.line_numbers == [1, 3]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"model": "m", "results": {"rows": rows}}])
def test_a_json_document_gives_its_list_of_objects(read_content, wrap):
    rows = [{"id": "001", "text": "què, això"}, {"id": "null", "text": "nan"}]
    assert read_content(json.dumps(wrap(rows), indent=2), "t.json").columns == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,text\na,uno, dos\n", "line 2 has 3 cells, but the header has 2"),
        ("t.csv", "id,text,text\na,b,c\n", "two different columns named 'text'"),
        ("t.csv", "\n \n", "is empty"),
        ("t.csv", 'id,text\na,"cut short\nin the mid', "line 2: a quote is not closed"),
        ("t.csv", "id,text\n" + "a,b\n" * 100 + "\0\0", "line 102 is not text"),
        ("t.csv", b"\x1f\x8b\x08\x00\x00", "is not text"),
        ("t.csv", "id" + ",x" * 1000, "more than 1,000 columns"),
        ("t.jsonl", '{"id": 1}\n{"id": \n', "line 2 is not valid JSON"),
        ("t.jsonl", '{"id": 1}\n"text"\n', "line 2: each row must be an object"),
        ("t.jsonl", "[" * 100_000, "nested too deeply"),
        ("t.json", '{"a":' * 700 + "1" + "}" * 700, "nested too deeply"),
        ("t.csv", 'id,text\n"a"' + ",x" * 2000, "more than 1,000 columns"),
        ("t.csv", "id,text\na,b\nc," + "x" * 1_000_001, "line 3: 'text' has more than 1,000,000 characters"),
        ("t.xlsx", "id,text\n", "not a readable xlsx"),
    ],
    ids=lambda value: str(value)[:30].replace("\0", ""),
)
def test_an_invalid_file_is_rejected_with_the_cause(read_content, name, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content, name)


@pytest.mark.parametrize(
    ("name", "content"), [("t.csv", "id,text\na,b\nc,d\ne,f\n"), ("t.jsonl", '{"id": 1, "text": "a"}\n' * 3)]
)
def test_too_many_cells_are_rejected(read_content, monkeypatch, name, content):
    monkeypatch.setattr(table_module, "MAX_CELLS", 5)
    with pytest.raises(InputError, match="more than 5 cells"):
        read_content(content, name)


def test_the_json_nesting_limit_is_100_levels(read_content):
    assert len(read_content('{"id": 1, "x": ' + "[" * 99 + "]" * 99 + "}", "t.jsonl")) == 1
    with pytest.raises(InputError, match="more than 100 levels"):
        read_content('{"id": 1, "x": ' + "[" * 100 + "]" * 100 + "}", "t.jsonl")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_table_that_exhausts_memory_is_rejected(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("id,text" + ",x" * 98 + "\n" + ("ab," * 99 + "ab\n") * 50_000)
    script = f"""
import resource
from pathlib import Path
from asr_atlas.tables.readers import read_table
resource.setrlimit(resource.RLIMIT_AS, (200 << 20, 200 << 20))
read_table(Path({str(path)!r}), known_columns=["id", "text"])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert process.stderr.splitlines()[-1].endswith(
        "does not fit in memory. Split it, or drop unused columns."
    )


def test_columns_are_found_whatever_their_case_and_spacing():
    names = ["İD", "Pred Text"]
    assert find_column(names, ["hypothesis", "pred_text"]) == "Pred Text"
    assert find_column(names, ["id"]) == "İD"
    assert find_column(names, ["sex"]) is None
    with pytest.raises(InputError, match=r"f has no column named 'x'.*'Pred Text'.*`sex_column`"):
        require_column(names, ["x"], source="f", option=Option("sex_column"))


def test_seconds_may_have_a_decimal_comma_or_be_a_clock_time():
    assert [parse_seconds(cell) for cell in ("1.5", "1,5", "0:01:02.5", "01:02,5")] == [1.5, 1.5, 62.5, 62.5]
    for cell in ("", "nan", "-1", "1:99", "soon"):
        with pytest.raises(ValueError, match=r"float|seconds"):
            parse_seconds(cell)
