"""Pairing the rows of transcript tables by id, time and chunk, and choosing their columns."""

import pytest

from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.tables.options import FileOptions
from asr_atlas.tables.transcripts import read_systems
from asr_atlas.utils.errors import InputError

TEXTS = ["snow fell on the harbour", "light the kitchen lamp", "we sold nine crates"]


def format_table(header, template, order=(0, 1, 2)):
    """In `template`, `index` identifies the clip and `row` is its position in the file."""
    rows = (template.format(index=index, row=row, text=TEXTS[index]) for row, index in enumerate(order))
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("reference_format", "prediction_format"),
    [
        (("clip_name,text", "c{index},{text}"),) * 2,
        (("id,text", "c{index},{text}"), ("Aufnahme,text", "c{index},{text}")),
        (("take,text", "c{index},{text}"), ("source,text", "audio/c{index}.wav,{text}")),
        (("idx,text", "{index},{text}"),) * 2,
        (("nr,text", "{index},{text}"),) * 2,
        ((",title,text", "{row},c{index},{text}"),) * 2,
        (("id,path,text", "{row},c{index}.wav,{text}"),) * 2,
        (("id,path,text", "u{index},c{index}.wav,{text}"), ("key,text", "c{index},{text}")),
        (("path,text", "/data/{index}/a.wav,{text}"), ("path,text", "D:\\set\\{index}\\a.wav,{text}")),
        (
            ("start,end,text", "{index}.5,{index}.9,{text}"),
            ("begin_ms,end_ms,text", "{index}500,{index}900,{text}"),
        ),
        (("path,offset,text", "a.wav,{index},{text}"), ("path,start_time,text", "a.wav,{index}.0,{text}")),
        (("id,start,end,text", "{row},{index},{index}.5,{text}"),) * 2,
        (("id,start,end,text", "talk,{index},{index}.5,{text}"),) * 2,
        (("id,start,text", "u{index},{index},{text}"), ("id,start,text", "u{index},{index}.2,{text}")),
        (("from,to,text", "{index}.1,{index}.5,{text}"),) * 2,
        (("path,channel,text", "call.wav,{index},{text}"),) * 2,
    ],
)
def test_reordered_rows_pair_by_their_ids_or_times(read_contents, reference_format, prediction_format):
    transcripts = read_contents(
        format_table(*prediction_format, (2, 0, 1)), format_table(*reference_format), ".csv"
    )
    assert transcripts.references == TEXTS
    assert transcripts.predictions == TEXTS
    assert transcripts.missing_ids == []


@pytest.mark.parametrize(
    ("reference_format", "prediction_format"),
    [
        (("id,text", "c{index},{text}"), ("text", "{text}")),
        (("path,offset,text", "a.wav,{index},{text}"), ("text", "{text}")),
        (("id,text", "c{index},{text}"), (",text,confidence", "{row},{text},0.{index}")),
        (("text,words", "{text},1{index}"), ("text,latency", "{text},2{index}")),
    ],
)
def test_rows_pair_by_position_if_one_file_has_no_ids(read_contents, reference_format, prediction_format):
    references = format_table(*reference_format)
    assert read_contents(format_table(*prediction_format), references, ".csv").predictions == TEXTS
    with pytest.raises(InputError, match="different orders: line 2 of the first matches line 4"):
        read_contents(format_table(*prediction_format, (2, 0, 1)), references, ".csv")


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ("clip_name,text\nx1,a\nx2,b\n", "id,text\nc1,a\nc2,b\n", "'clip_name'.*do not match 'id'"),
        ("take,text\nc1,a\nc1,b\nc2,c\n", "take,text\nc1,a\nc2,b\nc3,c\n", "repeated or do not match"),
        ("start,end,text\n0,1,a\n1,2,b\n", "text\na\nb\n", r"hyp\.csv has timed segments"),
        ("start,end,text\n0,3,a\n3,4,b\n", "start,end,text\n0,4,a\n1,3,b\n", "lines 2 and 3 overlap"),
        ("start,text\n0,a\n3,b\n", "recording,start,text\nr,0,a\ns,2,b\n", "several recordings"),
        ("start,text\n0,a\nsoon,b\n", "start,text\n0,a\n2,b\n", "line 3, column 'start'"),
    ],
)
def test_rows_with_unmatched_ids_or_times_are_rejected(read_contents, predictions, references, message):
    with pytest.raises(InputError, match=message):
        read_contents(predictions, references, ".csv")


def test_a_missing_clip_is_reported_by_its_inferred_id(read_contents):
    transcripts = read_contents("clip_name,text\nc3,z\nc1,x\n", "clip_name,text\nc1,x\nc2,y\nc3,z\n", ".csv")
    assert transcripts.predictions == ["x", "", "z"]
    assert transcripts.missing_ids == ["c2"]


def test_an_unrelated_column_does_not_override_numeric_ids(read_contents):
    transcripts = read_contents(
        "id,editor,text\n1,bo,x\n2,al,y\n", "id,editor,text\n1,al,x\n2,bo,y\n", ".csv"
    )
    assert transcripts.predictions == ["x", "y"]


def test_different_segmentations_are_joined_per_recording(read_contents):
    references = (
        "file,speaker,start,end,text\nr.wav,al,2,4,c d\nr.wav,al,0,2,a b\ns.wav,bo,0,1,e\ns.wav,cy,1,3,f\n"
    )
    predictions = "recording,start,end,text\ns,0,3,e g\nr,0,1,a\nr,1,10,b c\nr,10,11,d\n"
    transcripts = read_contents(predictions, references, ".csv")
    assert transcripts.references == ["a b c d", "e f"]
    assert transcripts.predictions == ["a b c d", "e g"]
    assert transcripts.columns["speaker"] == ["al", ""]


def test_segment_counters_do_not_pair_different_segmentations(read_contents):
    header = "id,start,end,text\n"
    transcripts = read_contents(
        f"{header}0,0,1,a\n1,1,2,b\n2,2,4,c\n", f"{header}0,0,2,a b\n1,2,4,c\n", ".csv"
    )
    assert transcripts.references == ["a b c"]
    assert transcripts.predictions == ["a b c"]


def test_one_different_segmentation_joins_the_segments_of_all_systems(write_file):
    references = write_file("ref.csv", "start,end,text\n0,1,a\n1,2,b\n")
    paths = {
        "same": write_file("x.csv", "start,end,text\n0,1,a\n1,2,x\n"),
        "different": write_file("y.csv", "start,end,text\n0,2,y b\n"),
    }
    systems = read_systems(paths, FileOptions(references=references, language="en"))
    assert systems["same"].references == systems["different"].references == ["a b"]
    assert systems["same"].predictions == ["a x"]
    assert systems["different"].predictions == ["y b"]


def build_chunk(parent, index, prediction, **fields):
    return {
        "audio_filepath": f"{parent}_{index}.wav",
        "parent_id": parent,
        "chunk_index": index,
        "pred_text": prediction,
        **fields,
    }


def test_chunks_are_joined_in_numeric_order(read_contents):
    rows = [build_chunk("p", index, f"w{index}", text="long talk") for index in reversed(range(11))]
    rows.append({"audio_filepath": "short.wav", "text": "hello", "pred_text": "hullo"})
    transcripts = read_contents(rows, suffix=".jsonl")
    assert transcripts.columns["id"] == ["p", "short.wav"]
    assert transcripts.references == ["long talk", "hello"]
    assert transcripts.predictions == [" ".join(f"w{index}" for index in range(11)), "hullo"]


def test_chunks_are_joined_when_a_reference_file_names_their_parents(read_contents):
    transcripts = read_contents(
        [build_chunk("p", 1, "b"), build_chunk("p", 0, "a")], [{"id": "p", "text": "a b"}], ".jsonl"
    )
    assert transcripts.predictions == ["a b"]


def test_chunks_with_different_references_are_not_joined(read_contents):
    rows = [build_chunk("p", 0, "a", text="a"), build_chunk("p", 1, "x", text="b")]
    assert read_contents(rows, suffix=".jsonl").references == ["a", "b"]


@pytest.mark.parametrize("error_column", ["error", "Error"])
def test_a_failed_chunk_makes_its_clip_missing(read_contents, error_column):
    failed_chunk = build_chunk("p", 1, None, text="a b") | {error_column: "timeout"}
    rows = [build_chunk("p", 0, "a", text="a b"), failed_chunk]
    assert read_contents(rows, suffix=".jsonl").missing_ids == ["p"]


def test_a_repeated_chunk_index_is_rejected(read_contents):
    with pytest.raises(InputError, match="line 2: 'chunk_index' is '0'"):
        read_contents([build_chunk("p", 0, "a", text="a b")] * 2, suffix=".jsonl")


@pytest.mark.parametrize(
    ("prediction", "error_count"),
    [("the gray ice cream", 0), ("grey icecream", 0), ("the green icecream", 1)],
)
@pytest.mark.parametrize("serialize", [lambda slots: slots, repr])
def test_a_lattice_accepts_any_spelling_in_each_slot(read_contents, serialize, prediction, error_count):
    slots = [["the", ""], ["grey", "gray"], ["ice cream", "icecream"]]
    transcripts = read_contents([{"text": serialize(slots), "pred_text": prediction}], suffix=".jsonl")
    protocol = Protocol("none", sclite_braces=transcripts.sclite_braces)
    clips = score_clips(transcripts.references, transcripts.predictions, transcripts.columns, protocol)
    assert clips.get_counts("word")[0, :3].sum() == error_count


@pytest.mark.parametrize(
    ("reference", "prediction", "expected"),
    [
        (["red", "sky", "now"], ["red", "pie"], ("red sky now", "red pie")),
        ("red sky", ["red", "pie"], ("red sky", "red pie")),
        ("red sky", ["red pie"], ("red sky", "red pie")),
        ("red sky", "{'text': ' red pie'}", ("red sky", "red pie")),
        (["grey", "gray", "graye"], "gray", (["grey", "gray", "graye"], "gray")),
        ("[noise] red", "[music] red", ("[noise] red", "[music] red")),
    ],
)
def test_serialized_texts_are_decoded(read_contents, reference, prediction, expected):
    transcripts = read_contents([{"ref": reference, "hyp": prediction}], suffix=".jsonl")
    assert (transcripts.references[0], transcripts.predictions[0]) == expected


@pytest.mark.parametrize(
    ("reference", "prediction", "message"),
    [
        ("red sky", ["red sky", "red pie"], "not one prediction"),
        (["red", "sky", "at", "night"], "red sky at night", "lists of single words"),
        ([["the", "red", "sky"], ["a", "red", "sky"]], "a red sky", "lattice or tokenized references"),
        ([["go"], ["km/h", "kph"]], "go kph", "spelling with '/'"),
        ([{"word": "red"}], "red", "neither a text"),
    ],
)
def test_ambiguous_structures_are_rejected(read_contents, reference, prediction, message):
    with pytest.raises(InputError, match=message):
        read_contents([{"ref": reference, "hyp": prediction}], suffix=".jsonl")


@pytest.mark.parametrize("column", ["whisper_transcript", "asr_text", "pred_str", "transcription_pred"])
def test_a_copy_of_the_references_is_not_scored(read_contents, column):
    predictions = format_table(f"id,text,{column}", "u{index},{text},{text} too")
    expected = [f"{text} too" for text in TEXTS]
    references = format_table("id,text", "u{index},{text}.")
    assert read_contents(predictions, references, ".csv").predictions == expected
    assert read_contents(predictions, suffix=".csv").predictions == expected


@pytest.mark.parametrize("column", ["transcription", "large_v3"])
def test_a_copy_of_the_references_beside_similar_texts_is_rejected(read_contents, column):
    predictions = format_table(f"id,text,{column}", "u{index},{text},{text} too")
    with pytest.raises(InputError, match=rf"'text' repeats the references.*'{column}'.*`prediction_column`"):
        read_contents(predictions, format_table("id,text", "u{index},{text}"), ".csv")


def test_perfect_predictions_beside_unrelated_columns_are_scored(read_contents):
    predictions = format_table("id,text,model,note", "u{index},{text},whisper-tiny,quiet room")
    assert read_contents(predictions, format_table("id,text", "u{index},{text}"), ".csv").predictions == TEXTS


def test_each_prediction_column_is_a_system(write_file):
    paths = {"wide": write_file("wide.csv", "id,text,small,large\nu1,a b,a,a c\n")}
    systems = read_systems(paths, FileOptions(language="en", prediction_column=["small", "large"]))
    assert {name: system.predictions for name, system in systems.items()} == {
        "small": ["a"],
        "large": ["a c"],
    }
    with pytest.raises(InputError, match="no column 'medium'"):
        read_systems(paths, FileOptions(language="en", prediction_column=["small", "medium"]))


def test_missing_rows_distinguish_clips_that_share_an_id(write_file):
    text = "id,language,reference,prediction,error\n1,es,uno,,\n1,eu,bat,,timeout\n"
    assert read_systems({"a": write_file("a.csv", text)}, FileOptions())["a"].missing_rows == [1]


def test_text_origin_comes_from_the_file_that_supplies_the_references(read_contents):
    predictions = "id,reference,prediction,Text Origin,text_language\nu1,draft,a,Machine,es\n"
    columns = read_contents(predictions, suffix=".csv").columns
    assert columns["text_origin"] == ["machine"]
    assert columns["text_language"] == ["es"]
    columns = read_contents(predictions, "id,text\nu1,a\n", ".csv").columns
    assert "text_origin" not in columns
    assert "text_language" not in columns


def test_all_systems_get_the_same_references_and_labels(write_file):
    paths = [
        write_file("a.csv", "id,ref,hyp\nu1,x,p\nu2,y,q\n"),
        write_file("b.csv", "id,ref,alternatives,hyp,speaker\nu2,y,z,z,bo\nu1,x,z,z,al\n"),
    ]
    for transcripts in read_systems({path.stem: path for path in paths}, FileOptions(language="en")).values():
        assert transcripts.references == ["x", "y"]
        assert transcripts.columns["speaker"] == ["al", "bo"]


def test_a_detected_language_does_not_override_the_given_one(read_contents):
    transcripts = read_contents("id,text,language\nu1,a,en\nu2,b,cy\n", "id,text\nu1,a\nu2,b\n", ".csv")
    assert transcripts.columns["language"] == ["en", "en"]
