"""Reading xlsx workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from asr_atlas.tables.cells import parse_seconds
from asr_atlas.tables.readers import read_table
from asr_atlas.utils.errors import InputError

KNOWN_COLUMNS = ("id", "text", "speaker", "sex", "age")


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


@pytest.fixture
def read_workbook(tmp_path):
    def save_and_read(workbook, old=b"", new=b"", **options):
        """`new` replaces `old` in the sheets' XML, for content that openpyxl cannot write."""
        saved = io.BytesIO()
        workbook.save(saved)
        with (
            zipfile.ZipFile(saved) as source,
            zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as target,
        ):
            for name in source.namelist():
                content = source.read(name)
                target.writestr(name, content.replace(old, new) if "worksheets/" in name else content)
        return read_table(tmp_path / "t.xlsx", known_columns=KNOWN_COLUMNS, **options)

    return save_and_read


def test_cells_are_read_as_displayed(read_workbook):
    values = [2.0, 0.1 + 0.2, 0.5, datetime.date(2024, 3, 1), datetime.timedelta(seconds=62.5), "null"]
    workbook = build_workbook(Data=[["Title"], [], ["ID", "Text"], *enumerate(values)])
    workbook["Data"]["A5"].number_format = "000"
    workbook["Data"]["B6"].number_format = "0%"
    table = read_workbook(workbook)
    assert table.columns["Text"] == ["2", "0.3", "50%", "2024-03-01", "00:01:03", "null"]
    assert table.columns["ID"][1] == "001"
    assert table.line_numbers[1] == 5


@pytest.mark.parametrize("number_format", ["mm:ss.0", "h:mm:ss", "[h]:mm:ss.00", "[mm]:ss"])
def test_typed_times_are_seconds(read_workbook, number_format):
    seconds = [0, 1.5, 60, 62.25, 3600]
    workbook = build_workbook(Data=[["id", "start"], *(["a", value / 86_400] for value in seconds)])
    for cell in workbook["Data"]["B"]:
        cell.number_format = number_format
    assert list(map(parse_seconds, read_workbook(workbook).columns["start"])) == seconds


AFTERNOON = datetime.datetime(2024, 3, 5, 15, 30, 7)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (25, '"$"#,##0', "$25"),
        (25, "$0", "$25"),
        (1234.5, "# ##0.00", "1 234.50"),
        (123456789, "000-00-0000", "123-45-6789"),
        (-5, '[>=1000]#,##0,"K";0', "-5"),
        (5, '"{"0"}"', "{5}"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,234.50)"),
        (25, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$25.00"),
        (0, '_(* #,##0_);_(* \\(#,##0\\);_(* "-"??_);_(@_)', "-"),
        (25, "#,##0.00\\ [$€-C0A]", "25.00 €"),
        (-25, "[$£-809]0", "-£25"),
        (1234567, "#,##0", "1,234,567"),
        (1234567, '0.0,,"M"', "1.2M"),
        (2.675, "0.00", "2.68"),
        (2.5, "0", "3"),
        (-0.001, "0.0", "0.0"),
        (0.5, "#.##", ".5"),
        (0.1256, "0.0%", "12.6%"),
        (0.07, "0%", "7%"),
        (7, "00000", "00007"),
        (7, '"clip-"000', "clip-007"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (1234567, "[<=9999999]###-####;(###) ###-####", "123-4567"),
        (12, '0" kg"', "12 kg"),
        (12, 'General" km"', "12 km"),
        (123456789012345, "General", "123456789012345"),
        (12, "@", "12"),
        (12345, "0.00E+00", "1.23E+04"),
        (99999, "0.00E+00", "1.00E+05"),
        (0.5, "# ?/?", "1/2"),
        (2.75, "# ??/??", "2 3/4"),
        (2.5, "# ?/4", "2 2/4"),
        ("Smith", '"Mr. "@', "Mr. Smith"),
        ("Smith", "0.00", "Smith"),
        (AFTERNOON, "mmmm d", "March 5"),
        (AFTERNOON, "d-mmm", "5-Mar"),
        (AFTERNOON, "DD/MM/YYYY", "05/03/2024"),
        (AFTERNOON, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "Tuesday, March 05, 2024"),
        (AFTERNOON, '[$-C0A]d\\ "de"\\ mmmm;@', "5 de marzo"),
        (AFTERNOON, "[$-de-DE]d. mmmm yy", "5. März 24"),
        (AFTERNOON, 'm"月"d"日"', "3月5日"),
        (AFTERNOON, "mm-dd-yy", "2024-03-05"),
        (AFTERNOON, "m/d/yyyy h:mm:ss", "3/5/2024 15:30:07"),
        (AFTERNOON, "h:mm AM/PM", "3:30 PM"),
        (datetime.time(15, 30), "h:mm AM/PM", "3:30 PM"),
        (datetime.time(0, 5), "h:mm a/p", "12:05 a"),
        (datetime.time(0, 1, 2, 500_000), "mm:ss.00", "01:02.50"),
        (datetime.timedelta(hours=25, minutes=30), "[h]:mm", "25:30"),
    ],
)
def test_cells_are_read_in_their_number_format(read_workbook, value, number_format, expected):
    workbook = build_workbook(Data=[["id", "text"], ["a", value]])
    workbook["Data"]["B2"].number_format = number_format
    assert read_workbook(workbook).columns["text"] == [expected]


@pytest.mark.parametrize(
    ("seconds", "number_format"), [(12.345, "0.0"), (1234.5, "#,##0"), (2.5, '0.0" s"'), (0, "0;-0;;@")]
)
def test_time_columns_are_not_rounded_or_decorated(read_workbook, seconds, number_format):
    names = ["start", "End Time", "duration", "desde", "begin_time", "End (s)", "duration_sec"]
    workbook = build_workbook(Data=[["id", *names], ["a", *[seconds] * len(names)]])
    for cell in workbook["Data"][2]:
        cell.number_format = number_format
    columns = read_workbook(workbook, time_columns=["Desde"]).columns
    assert [parse_seconds(columns[name][0]) for name in names] == [seconds] * len(names)


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (datetime.time(1, 2, 3), "mm:ss", "01:02:03"),
        (datetime.time(15, 30), "h:mm AM/PM", "3:30 PM"),
        (AFTERNOON, "mmmm d", "March 5"),
    ],
)
def test_begin_time_keeps_its_hours_and_displays_timestamps(read_workbook, value, number_format, expected):
    workbook = build_workbook(Data=[["id", "begin_time"], ["a", value]])
    workbook["Data"]["B2"].number_format = number_format
    assert read_workbook(workbook).columns["begin_time"] == [expected]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (12.345, "0", "12.345"),
        (1234, "#,##0", "1234"),
        (datetime.time(1, 2, 3), "mm:ss", "01:02:03"),
        (5550123, "000-0000", "555-0123"),
    ],
)
def test_from_column_keeps_full_times_and_displays_labels(read_workbook, value, number_format, expected):
    workbook = build_workbook(Data=[["id", "from"], ["a", value]])
    workbook["Data"]["B2"].number_format = number_format
    assert read_workbook(workbook).columns["from"] == [expected]


@pytest.mark.parametrize("attributes", [b' hidden="1"', b" hidden='true'", b' ht="0" customHeight="1"'])
def test_hidden_rows_are_rejected(read_workbook, attributes):
    workbook = build_workbook(Data=[["id", "text"], [1, "a"], [2, "secret"], [3, "c"]])
    with pytest.raises(InputError, match="sheet 'Data' has hidden rows: 3"):
        read_workbook(workbook, b'<row r="3"', b'<row r="3"' + attributes)


def test_hidden_rows_without_data_are_accepted(read_workbook):
    workbook = build_workbook(Data=[["Draft title"], ["id", "text"], [1, "a"], [], [2, "b"]])
    for line in (1, 4, 9):
        workbook["Data"].row_dimensions[line].hidden = True
    assert read_workbook(workbook).columns == {"id": ["1", "2"], "text": ["a", "b"]}


def test_hidden_columns_and_sheets_are_omitted_and_named(read_workbook, caplog):
    workbook = build_workbook(
        Data=[["id", "patient_name", "ward", "text", "note"], [1, "Ane", "3B", "a", "n", "unnamed"]],
        Key=[["id", "text"], [1, "secret"]],
    )
    workbook["Data"].column_dimensions.group("B", "C", hidden=True)
    workbook["Data"].column_dimensions["F"].hidden = True
    workbook["Key"].sheet_state = "veryHidden"
    assert read_workbook(workbook).columns == {"id": ["1"], "text": ["a"], "note": ["n"]}
    assert "hidden columns 'patient_name', 'ward', 'F'" in caplog.text
    assert "hidden sheets 'Key'" in caplog.text


def test_a_hidden_column_that_affects_the_result_is_rejected(read_workbook):
    workbook = build_workbook(Data=[["id", "text", "speaker"], [1, "a", "Ane"]])
    workbook["Data"].column_dimensions["C"].hidden = True
    with pytest.raises(InputError, match="hidden columns that affect the result: 'speaker'"):
        read_workbook(workbook)


@pytest.mark.parametrize("value", ["secret", 42])
def test_a_value_hidden_by_its_format_is_rejected(read_workbook, value):
    workbook = build_workbook(Data=[["id", "text", "note"], [1, "a", value]])
    workbook["Data"]["C2"].number_format = ";;;"
    with pytest.raises(InputError, match="cell C2: the number format ';;;' hides its value"):
        read_workbook(workbook)


def test_a_value_covered_by_a_merged_cell_is_rejected(read_workbook):
    workbook = build_workbook(Data=[["id", "text", "note"], [1, "a", "secret"]])
    with pytest.raises(InputError, match="line 2: the merged cell in column B hides another value"):
        read_workbook(
            workbook, b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="B2:C2"/></mergeCells>'
        )


def test_a_merged_cell_fills_all_its_rows(read_workbook):
    workbook = build_workbook(
        Data=[["Calls"], ["id", "text", "speaker"], [1, "a", "Ane"], [2, "b"], [3, "c"], [4, "d"]]
    )
    workbook["Data"].merge_cells("A1:C1")
    workbook["Data"].merge_cells("C3:C5")
    assert read_workbook(workbook).columns["speaker"] == ["Ane", "Ane", "Ane", ""]


def test_sheets_of_notes_and_lookups_are_ignored(read_workbook):
    workbook = build_workbook(
        Notes=[["text", "the transcript"]],
        People=[["speaker", "sex", "age"], ["Ane", "f", 40]],
        Data=[["id", "text"], [1, "a"]],
    )
    assert read_workbook(workbook).columns == {"id": ["1"], "text": ["a"]}


def test_transcripts_on_two_visible_sheets_are_rejected(read_workbook):
    workbook = build_workbook(
        eu=[["id", "text"], [1, "bat"]], ca=[["id", "text", "speaker"], [1, "un", "Pau"]]
    )
    with pytest.raises(InputError, match="each of the sheets 'eu', 'ca'"):
        read_workbook(workbook)
    workbook["ca"].sheet_state = "hidden"
    assert read_workbook(workbook).columns["text"] == ["bat"]


def test_a_formula_requires_a_saved_value(read_workbook):
    workbook = build_workbook(Data=[["id", "text"], [1, "=LOWER(C2)"]])
    with pytest.raises(InputError, match="cell B2 holds a formula that has never been calculated"):
        read_workbook(workbook)
    formula = b"<f>LOWER(C2)</f>"
    table = read_workbook(workbook, b">" + formula, b' t="str"><v>bai</v>' + formula)
    assert table.columns["text"] == ["bai"]
    assert read_workbook(workbook, b">" + formula, b' t="str">' + formula).columns["text"] == [""]


def test_an_error_value_in_a_known_column_is_rejected(read_workbook):
    with pytest.raises(InputError, match="line 3, column 'text' holds the error #NAME"):
        read_workbook(build_workbook(Data=[["id", "text", "note"], [1, "a", "#N/A"], [2, "#NAME?"]]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<sheetData>", b"<sheetData>" + b" " * (1 << 25), "over 100 times its size"),
        (b'<row r="2"', b'<row r="2000000000"', "more than Excel's 1,048,576 rows"),
        (b"<v>77</v>", b"<v>x</v>", "not a readable xlsx"),
    ],
    ids=["bomb", "far row", "damaged"],
)
def test_an_invalid_workbook_is_rejected_with_the_cause(read_workbook, old, new, message):
    with pytest.raises(InputError, match=message):
        read_workbook(build_workbook(Data=[["id", "text"], [77, "a"]]), old, new)
