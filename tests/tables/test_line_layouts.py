"""Transcript files without a header."""

import pytest

from asr_atlas.tables.transcripts import read_transcripts
from asr_atlas.utils.errors import InputError

REFERENCES = ["Snow fell, then rain", "the lamp is lit", "we sold nine crates"]
PREDICTIONS = ["Snow fell, then grain", "", "we sold wine crates"]


def format_lines(template, ids, texts, order=(0, 1, 2)):
    return "".join(template.format(id=ids[index], text=texts[index]) + "\n" for index in order)


@pytest.mark.parametrize(
    ("template", "ids"),
    [
        ("{id} {text}", ["a", "b", "c"]),
        ("{id} {text}", ["uttA", "uttB", "uttC"]),
        ("{id} {text}", ["spk-aa", "spk-ba", "tom-cd"]),
        ("{id} {text}", ["snow.wav", "lamp.wav", "crates.wav"]),
        ("{id} {text}", ["1", "2", "3"]),
        ("{id} {text}", ["512", "7", "90"]),
        ("{id}: {text}", ["utt1", "utt2", "utt3"]),
        ("{id}\t{text}", ["take one.wav", "take two.wav", "take three.wav"]),
        ("{id}|{text}", ["wavs/a_1.wav", "wavs/a_2.wav", "wavs/a_3.wav"]),
        ("{id}|{text}", ["my clips/snow.wav", "my clips/lamp.wav", "my clips/crates.wav"]),
        ("{id} | {text}", ["snow", "lamp", "crates"]),
        ("{id}|ana|{text}", ["a1.wav", "a2.wav", "a3.wav"]),
        ("{id}|{text}|4", ["a1.wav", "a2.wav", "a3.wav"]),
        ("{id},{text}", ["a1.wav", "a2.wav", "a3.wav"]),
        ('"{id}"|"{text}"\n|', ["a1.wav", "a2.wav", "a3.wav"]),
        ('{id},"{text}"', ["a1.wav", "a2.wav", "a3.wav"]),
        ("{id};{text}", ["1", "2", "3"]),
        ("{id}\n{text}", ["0", "1", "2"]),
        ("{id}\n{text}\n", ["utt1", "utt2", "utt3"]),
        ("{text} ({id})", ["7", "31", "4"]),
    ],
)
def test_ids_pair_reordered_lines_and_are_not_scored(read_contents, template, ids):
    transcripts = read_contents(
        format_lines(template, ids, PREDICTIONS, (2, 0, 1)), format_lines(template, ids, REFERENCES)
    )
    assert transcripts.references == REFERENCES
    assert transcripts.predictions == PREDICTIONS
    assert transcripts.missing_ids == []


@pytest.mark.parametrize(
    "lines",
    [
        ["25 people came", "3 dogs barked", "1990 was dry"],
        ["12 eggs", "40 miles", "300 sheep"],
        ["I left early", "A dog barked", "We stayed"],
        ["them and us", "then we left", "they stayed"],
        ["Well,then we left", "No,not today", "Yes,of course"],
        ["1,000 people came", "2,500 left", "3,200 stayed"],
        ["7", "turn left", "45", "go back"],
        ["वह घर गया |", "चाय ठंडी है |"],
        ["巷仔（hāng-á）", "客途（khik-tôo）", "排山倒海（pâi-san tó-hái）"],
        ["the ref blew twice", "a ref was hurt"],
        [f"Word{letter} opens this sentence." for letter in "qwertyuiopsdfghjklzxcvbnm"],
        [f"command{letter}" for letter in "qwertyuiopasdfghjklzxcvbnm"],
    ],
)
def test_plain_lines_keep_their_first_words(read_contents, lines):
    assert read_contents("\n".join(lines), "\n".join(lines)).references == lines


@pytest.mark.parametrize(
    ("ids", "suffix"),
    [
        (["1984", "2001", "1492"], ".txt"),
        (["7", "8", "9"], ".txt"),
        (["north", "east", "south"], ".text"),
    ],
)
def test_ambiguous_first_tokens_need_a_layout(read_contents, ids, suffix):
    text = format_lines("{id} {text}", ids, REFERENCES)
    with pytest.raises(InputError, match=rf"'{ids[0]}'.*layout='kaldi'.*layout='plain'"):
        read_contents(text, text, suffix)
    assert read_contents(text, text, suffix, layout="kaldi").references == REFERENCES
    assert read_contents(text, text, suffix, layout="plain").references == text.splitlines()


def test_many_distinct_lowercase_first_words_need_more_evidence_to_be_ids(read_contents):
    lines = [f"{letter}name said hello\n" for letter in "qwertyuiopasdfghjklzxcvbnm"]
    with pytest.raises(InputError, match="layout='kaldi'"):
        read_contents("".join(lines), "".join(lines))
    assert set(read_contents("".join(reversed(lines)), "".join(lines)).references) == {"said hello"}
    assert set(read_contents("".join(sorted(lines)), "".join(sorted(lines))).references) == {"said hello"}


def test_indexed_lines_report_an_absent_clip(read_contents):
    transcripts = read_contents("0\nred\n2\nblue\n", "0\nred sky\n1\ngreen\n2\nblue sea\n")
    assert transcripts.predictions == ["red", "", "blue"]
    assert transcripts.missing_ids == ["1"]


def test_indexed_lines_may_hold_spoken_codes_and_numbers(read_contents):
    text = "0\nB52\n1\n42\n2\ngo on\n"
    assert read_contents(text, text).references == ["B52", "42", "go on"]


def test_ljspeech_metadata_is_read_without_a_header(write_file):
    references = write_file(
        "metadata.csv", "LJ1-1|In 1900 it sank|In nineteen hundred it sank\nLJ1-2|So be it|So be it\n"
    )
    transcripts = read_transcripts(
        write_file("hyp.txt", "LJ1-2 so\nLJ1-1 it sank\n"), [references], language="en"
    )
    assert transcripts.references == ["In 1900 it sank", "So be it"]
    assert transcripts.predictions == ["it sank", "so"]


def test_a_header_with_one_known_name_is_not_a_clip(read_contents):
    text = "clip_name|text\na1|red sky\na2|blue sea\n"
    assert read_contents(text, text).references == ["red sky", "blue sea"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a1|red sky|rot sky\na2|blue sea|blue tea\n", "several columns but no header"),
        ("red sky|a1.wav\nblue sea|a2.wav\n", "several columns but no header"),
        ("a1|red sky\na2|blue sea\ngreen hill\n", r"line 3 has no '\|'"),
        ("u1:\tref=['A']\nu1:\tref=['B']\nu1:\thyp=['A']\n", "line 2 is a second reference"),
        ("u1:\tref=['A']\nu1:\thyp=['A']\nu2:\thyp=['B']\n", "line 3 has a prediction but no reference"),
        ("REF: a b\nc d\nHYP: a b\n", "line 2 is labelled as neither"),
    ],
)
def test_malformed_lines_are_rejected(read_contents, text, message):
    with pytest.raises(InputError, match=message):
        read_contents(text)


@pytest.mark.parametrize(
    ("template", "boundary"),
    [("{text} |", " | "), ("{text} | (None-{id})", " | "), ("utt{id} {text}", " <space> ")],
)
def test_letter_labels_are_joined_into_words(read_contents, template, boundary):
    texts = ["A CAT'S PAW", "BE STILL", "COME IN"]
    labels = [boundary.join(map(" ".join, text.split())) for text in texts]
    content = format_lines(template, "012", labels)
    transcripts = read_contents(content, content)
    assert transcripts.references == texts
    assert transcripts.predictions == texts


def test_spelled_letters_without_boundaries_stay_words(read_contents):
    assert read_contents("x y z\nx k\n", "x y z\nx q\n").references == ["x y z", "x q"]


@pytest.mark.parametrize(
    "text",
    [
        "a-1:\tref=['IT', \"ISN'T\", 'RED']\na-1:\thyp=['IT', 'RED']\na-1:\ttimestamp_hyp=[0.1, 0.5]\n"
        "a-2:\tref=['GO']\na-2:\thyp=[]\n",
        "a-1:\tref=IT ISN'T RED\na-1:\thyp=IT RED\na-2:\tref=GO\na-2:\thyp=\n",
        "a-1 ref IT ISN'T RED\na-1 hyp IT *** RED\na-1 op C D C\n"
        "a-1 #csid 2 0 0 1\na-2 ref GO\na-2 hyp ***\n",
        "REF: IT ISN'T RED\nHYP: IT ***** RED\n\nREF: GO\nHYP:\n",
        "Prediction: IT RED\nReference: IT ISN'T RED\n-----\nPrediction: \nReference: GO\n",
        "utt: a-1\nWER: 33.33 % N=3\nlab: IT ISN'T RED\nrec: IT    RED\n\n"
        "utt: a-2\nWER: 100 %\nlab: GO\nrec: \n",
        "INFO | loading\nT-4\tIT ISN'T RED\nH-4\t-0.2\t▁IT ▁R ED\nD-4\t-0.2\tIT RED\nD-4\t-0.9\tIT READ\n"
        "P-4\t-0.1 -0.3\nT-0\tGO\nH-0\t-1.0\t\nD-0\t-1.0\t\n",
    ],
)
def test_decoding_logs_give_both_sides(read_contents, text):
    transcripts = read_contents(text)
    assert transcripts.references == ["IT ISN'T RED", "GO"]
    assert transcripts.predictions == ["IT RED", ""]
    assert transcripts.missing_ids == []


def test_a_truncated_decoding_log_has_a_missing_prediction(read_contents):
    assert read_contents("u1:\tref=['A']\nu1:\thyp=['A']\nu2:\tref=['B']\n").missing_ids == ["u2"]


@pytest.mark.parametrize("extension", ["mp4", "MKV", "mov", "aac", "avi"])
@pytest.mark.parametrize("names", [("intro", "outro.v2"), ("monday/talk", "friday/talk")])
def test_documents_pair_without_their_media_extension(write_file, tmp_path, extension, names):
    for name in names:
        write_file(f"ref/{name}.txt", f"about {name}")
        write_file(f"hyp/{name}.{extension}.txt", f"about {name}")
    transcripts = read_transcripts(tmp_path / "hyp", [tmp_path / "ref"], language="en")
    assert transcripts.predictions == transcripts.references == sorted(f"about {name}" for name in names)


def test_librispeech_chapter_files_hold_several_clips(write_file, tmp_path):
    write_file("ref/5/9/5-9.trans.txt", "5-9-0000 RED SKY\n5-9-0001 BLUE SEA\n")
    transcripts = read_transcripts(
        write_file("hyp.txt", "5-9-0001 BLUE\n5-9-0000 RED\n"), [tmp_path / "ref"], language="en"
    )
    assert transcripts.references == ["RED SKY", "BLUE SEA"]
    assert transcripts.predictions == ["RED", "BLUE"]
