"""Reading references and predictions from files in each layout."""

import csv
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.tables.options import FileOptions
from asr_atlas.tables.transcripts import read_systems, read_transcripts
from asr_atlas.utils.errors import InputError

IDS = ["utt1", "utt2", "utt3"]
REFERENCES = ["buenos días", "null", "adiós, dijo"]
PREDICTIONS = ["buenos dias", "nan", ""]
CELLS = st.text('abñ ,;"', min_size=1).map(lambda text: f"x{text}".strip())


def read_spanish(path, *references, **options):
    return read_transcripts(path, references, language="es", **options)


def format_file(name, texts, order):
    rows = [(IDS[index], texts[index]) for index in order]
    return {
        "a.tsv": "id\ttext\n" + "".join(f"{key}\t{text}\n" for key, text in rows),
        "a.csv": "ID;Sentence\r\n" + "".join(f'{key};"{text}"\r\n' for key, text in rows),
        "a.jsonl": "".join(json.dumps({"id": key, "text": text}) + "\n" for key, text in rows),
        "text": "".join(f"{key} {text}\n" for key, text in rows),
        "a.trn": ";; comment\n" + "".join(f"{text} ({key.upper()})\n" for key, text in rows),
        "paths.tsv": "path\ttext\n" + "".join(f"C:\\clips\\{key}.wav\t{text}\n" for key, text in rows),
    }[name]


FILE_NAMES = ["a.tsv", "a.csv", "a.jsonl", "text", "a.trn", "paths.tsv"]


@pytest.mark.parametrize("reference_name", FILE_NAMES)
@pytest.mark.parametrize("prediction_name", FILE_NAMES)
def test_any_two_formats_pair_by_id_in_any_order(write_file, reference_name, prediction_name):
    references = write_file(f"ref/{reference_name}", format_file(reference_name, REFERENCES, [0, 1, 2]))
    transcripts = read_spanish(
        write_file(f"hyp/{prediction_name}", format_file(prediction_name, PREDICTIONS, [2, 0, 1])), references
    )
    assert transcripts.references == REFERENCES
    assert transcripts.predictions == PREDICTIONS
    assert transcripts.missing_ids == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_saved_on_windows_is_read(write_file, encoding):
    text = "Results;;\r\n\r\nID;Reference;Hypothesis\r\n001;añó;null\r\n;;\r\n002;nan;NA\r\n"
    transcripts = read_spanish(write_file("a.csv", text, encoding))
    assert transcripts.columns["id"] == ["001", "002"]
    assert transcripts.references == ["añó", "nan"]
    assert transcripts.predictions == ["null", "NA"]


def test_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["id", "reference", "prediction"], ["001", "tres", 3]):
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert read_spanish(tmp_path / "a.xlsx").predictions == ["3"]


def test_an_open_asr_leaderboard_manifest_is_read(write_file):
    row = {"audio_filepath": "sample_0", "duration": 2.0, "time": 0.1, "text": "a b", "pred_text": "a"}
    transcripts = read_spanish(write_file("MODEL_x_DATASET_y.jsonl", json.dumps(row)))
    assert transcripts.references == ["a b"]
    assert transcripts.predictions == ["a"]
    assert transcripts.columns["id"] == ["sample_0"]


def test_a_stray_quote_merges_no_rows(write_file):
    transcripts = read_spanish(
        write_file("a.tsv", 'reference\tprediction\n"Hola dijo\ta\nbuenos días\tb\nadiós" dijo\tc\n')
    )
    assert transcripts.predictions == ["a", "b", "c"]


def test_chat_fences_and_terminal_colours_are_not_text(write_file):
    transcripts = read_spanish(
        write_file("a.csv", "```csv\nreference,prediction\nsí,\x1b[32msí\x1b[0m\n```\n")
    )
    assert transcripts.references == ["sí"]
    assert transcripts.predictions == ["sí"]


@pytest.mark.slow
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("reference", "prediction"), *rows])
    transcripts = read_spanish(path)
    assert list(zip(transcripts.references, transcripts.predictions, strict=True)) == rows


def test_a_missing_prediction_is_empty_and_listed(write_file):
    transcripts = read_spanish(write_file("hyp.txt", "u1 a b\n"), write_file("ref.txt", "u1 a b\nu2 c d\n"))
    assert transcripts.predictions == ["a b", ""]
    assert transcripts.missing_ids == ["u2"]


def test_every_clip_is_missing_from_an_empty_file_of_predictions(write_file):
    assert read_spanish(write_file("hyp.txt", ""), write_file("ref.txt", "u1 a b\n")).missing_ids == ["u1"]


def test_a_recorded_error_is_a_missing_prediction(write_file):
    transcripts = read_spanish(write_file("a.csv", "id,reference,prediction,error\na,x,,timeout\nb,y,,\n"))
    assert transcripts.missing_ids == ["a"]


def test_empty_plain_lines_keep_their_position(write_file):
    transcripts = read_spanish(write_file("hyp.txt", "eh\n\nsí\n\n\n"), write_file("ref.txt", "\nno\nsí\n"))
    assert transcripts.references == ["", "no", "sí"]
    assert transcripts.predictions == ["eh", "", "sí"]


def test_spoken_numbers_are_not_detected_as_ids(write_file):
    transcripts = read_spanish(write_file("hyp.txt", "42\n17\n9\n"), write_file("ref.txt", "42\n17\n8\n"))
    assert transcripts.references == ["42", "17", "8"]


def test_directories_of_text_files_pair_by_name(write_file):
    write_file("ref/a.txt", "a\nuno")
    references = write_file("ref/b.txt", "b\r\nuno", "utf-16").parent
    write_file("ref/.ipynb_checkpoints/b-checkpoint.txt", "b")
    transcripts = read_spanish(write_file("hyp/b.txt", "b uno\n").parent, references)
    assert transcripts.references == ["a uno", "b uno"]
    assert transcripts.predictions == ["", "b uno"]
    assert transcripts.missing_ids == ["a"]


def test_a_whole_file_can_be_one_transcript(write_file):
    transcripts = read_spanish(
        write_file("hyp.txt", "a b\nc"), write_file("ref.txt", "a\nb\nc"), layout="document"
    )
    assert transcripts.references == ["a b c"]
    assert transcripts.predictions == ["a b c"]


def test_revs_token_files_are_read_without_their_fields(write_file):
    references = write_file("ref.nlp", "token|speaker|ts\nGood|0|1.5\nmorning|0|\n")
    transcripts = read_spanish(write_file("hyp.nlp", "token|speaker\ngood|1\n"), references)
    assert transcripts.references == ["Good morning"]


def test_further_references_come_from_columns_lists_and_files(write_file):
    assert read_spanish(write_file("a.csv", "ref1,ref2,hyp\nx,y,z\nv,,w\n")).references == [["x", "y"], "v"]
    transcripts = read_spanish(write_file("a.jsonl", '{"reference": ["x", "y"], "prediction": "z"}'))
    assert transcripts.references == [["x", "y"]]
    transcripts = read_spanish(
        write_file("h.txt", "u1 z"), write_file("a.txt", "u1 x"), write_file("b.txt", "u1 y")
    )
    assert transcripts.references == [["x", "y"]]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("""['sí', "l'home"]""", ["sí", "l'home"]), ('[ "a", "b" ]', ["a", "b"]), ("[risas] sí", "[risas] sí")],
)
def test_a_list_of_references_saved_by_pandas_is_parsed(write_file, cell, expected):
    assert read_spanish(write_file("a.tsv", f"reference\tprediction\n{cell}\tz")).references == [expected]


def test_an_id_may_repeat_across_languages(write_file):
    references = write_file("ref.csv", "id,language,text\n1,es,uno\n1,eu,bat\n")
    transcripts = read_spanish(write_file("hyp.csv", "id,language,text\n1,eu,b\n1,es,u\n"), references)
    assert transcripts.predictions == ["u", "b"]


def test_a_kaldi_directory_gives_speakers_and_sexes(write_file):
    write_file("data/utt2spk", "u1 ana\r\n\r\n", "utf-8-sig")
    write_file("data/spk2gender", "ana\tf\r\n", "utf-16")
    columns = read_spanish(write_file("hyp.txt", "u1 a"), write_file("data/text", "u1 a")).columns
    assert columns["speaker"] == ["ana"]
    assert columns["sex"] == ["f"]


def test_options_select_columns_with_custom_names(write_file):
    path = write_file("a.csv", "dicho,oído,quién,speaker\na,b,ana,x\n")
    transcripts = read_spanish(
        path, reference_column="dicho", prediction_column="oído", speaker_column="quién"
    )
    assert transcripts.references == ["a"]
    assert transcripts.predictions == ["b"]
    assert transcripts.columns["speaker"] == ["ana"]


def test_systems_share_the_clips_of_the_longest_file(write_file):
    files = {
        "a": write_file("a.csv", "id,ref,hyp\n2,y,q\n"),
        "b": write_file("b.csv", "id,ref,hyp\n1,x,r\n2,y,s\n"),
    }
    shorter, longer = read_systems(files, FileOptions(language="es")).values()
    assert shorter.predictions == ["", "q"]
    assert shorter.missing_ids == ["1"]
    assert longer.predictions == ["r", "s"]


def test_systems_with_different_references_are_rejected(write_file):
    files = {"a": write_file("a.csv", "id,ref,hyp\n1,x,q\n"), "b": write_file("b.csv", "id,ref,hyp\n1,y,q\n")}
    with pytest.raises(InputError, match=r"b\.csv.*Line 2 has 'y' for 'x'.*`references`"):
        read_systems(files, FileOptions(language="es"))


@pytest.mark.parametrize(
    ("name", "predictions", "references", "message"),
    [
        ("h.txt", "u1 a\nu1 b\n", "u1 a\nu2 b\n", r"repeats 1 of its ids: 'u1'.*lines 1, 2"),
        ("h.txt", "u1 a\nu9 b\n", "u1 a\nu2 b\n", r"1 of the ids in .*h\.txt are not in .*'u9'"),
        ("h.txt", "sí\n", "sí\nno\n", r"has 1 transcripts and .* has 2, ending with 'no'"),
        ("h.trn", "sí\nno\n", "sí (u1)\nno (u2)\n", r"h\.trn, line 1 has no id.*trn"),
        ("h.txt", "be cincuenta y dos vuela\n", "B52 vuela\n", r"ids, such as 'B52'.*layout='plain'"),
        ("h.stm", "f A s 0 2 <unk> hola mundo\n", "f hola\n", "timed segments"),
        ("h.txt", "u1\t2.5\thola\n", "u1 hola\n", "no header"),
        ("h.jsonl", "# note\n{}", "u1 hola\n", "line 1 is not valid JSON"),
        ("h.csv", "id,words\nu1,a\n", "u1 a\n", "`prediction_column`"),
        ("h.csv", "reference,prediction\n,a\n", None, "Every reference"),
        ("h.csv", "reference,prediction,language\na,a,es\na,a,Spanish!\n", None, "line 3.*'Spanish!'"),
        ("h.txt", "u1 a\n", None, "`references`"),
    ],
)
def test_invalid_files_are_rejected_with_the_cause(write_file, name, predictions, references, message):
    reference_paths = [write_file("ref.txt", references)] if references else []
    with pytest.raises(InputError, match=message):
        read_spanish(write_file(name, predictions), *reference_paths)


def test_a_target_column_that_is_unrelated_to_the_text_requires_reference_column(read_contents):
    table = "target,text,prediction\npositive,the van is here,the van is near\n"
    with pytest.raises(InputError, match="`reference_column`"):
        read_contents(table, suffix=".csv")
    assert read_contents(table, suffix=".csv", reference_column="text").references == ["the van is here"]


@pytest.mark.parametrize(
    "table",
    [
        "target,sentence,prediction\nthe van is here,The van is here!,oh\n",
        "target,text\nthe van is here,oh\n",
    ],
)
def test_a_target_column_with_transcripts_is_the_reference(read_contents, table):
    assert read_contents(table, suffix=".csv").references == ["the van is here"]


@pytest.mark.parametrize(
    ("lines", "expected", "message"),
    [
        (["don&#39;t go", "won&#x27;t stay"], ["don't go", "won't stay"], "HTML entities"),
        (["un caf&eacute; noir", "de l&amp;#39;eau"], ["un café noir", "de l'eau"], "HTML entities"),
        (["▁el ▁ga to", "▁mi ▁ca sa"], ["el gato", "mi casa"], "subword pieces"),
        (["el ga@@ t@@ o", "mi casa"], ["el gato", "mi casa"], "subword pieces"),
        (["el ga ##t ##o", "mi casa"], ["el gato", "mi casa"], "subword pieces"),
    ],
)
def test_encoded_texts_are_decoded_and_logged(write_file, caplog, lines, expected, message):
    path = write_file("lines.txt", "\n".join(lines))
    with caplog.at_level("INFO", logger="asr_atlas"):
        transcripts = read_spanish(path, path)
    assert transcripts.references == transcripts.predictions == expected
    assert message in caplog.text


def test_prose_with_similar_symbols_is_unchanged(read_contents):
    lines = ["we cut&copy at AT&T; often", "she laughed @@ and left", "press ## to end", "a stray ▁mark here"]
    assert read_contents("\n".join(lines), "\n".join(lines)).predictions == lines
