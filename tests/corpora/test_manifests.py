"""Users' manifests and directories."""

import json
import unicodedata

import openpyxl
import pytest
from support.runs import decode_clip_number, write_clip

from asr_atlas import InputError
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.sources.local import LocalSource

ROWS = [("clips/día uno.wav", "Kaixo, señora", "eu", "001"), ("clips/b.wav", "null", "nan", "002")]
HEADER = ("audio", "text", "language", "speaker")


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "calls" / "clips").mkdir(parents=True)
    for number, row in enumerate(ROWS):
        write_clip(tmp_path / "calls" / row[0], number, samples=32_000)
    return tmp_path / "calls"


def load_clips(source, *languages, **options):
    return LocalSource(source, ReadOptions(languages=languages, **options)).load(options.get("split"))


def load_manifest(directory, text, *languages, name="list.csv", **options):
    (directory / name).write_text(text)
    return load_clips(directory / name, *languages, **options)


def assert_is_the_corpus(clips):
    actual = [
        (decode_clip_number(clip.load_waveform()), clip.text, clip.language, clip.speaker) for clip in clips
    ]
    assert actual == [(number, *row[1:]) for number, row in enumerate(ROWS)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [";", "\t"])
def test_spreadsheet_saved_on_windows_is_read(directory, encoding, separator):
    rows = [["Llamadas"], [], ["File Name", "SENTENCE", "Locale", "Speaker ID"], [""] * 4]
    rows += [["C:\\Users\\Ane\\" + row[0].replace("/", "\\").upper(), *row[1:]] for row in ROWS]
    (directory / "list.csv").write_bytes(
        "".join(f"{separator.join(row)}\r\n" for row in rows).encode(encoding)
    )
    assert_is_the_corpus(load_clips(directory / "list.csv"))


def test_workbook_with_decomposed_accents_is_read(directory):
    workbook = openpyxl.Workbook()
    for path, *cells in [HEADER, *ROWS]:
        workbook.active.append([unicodedata.normalize("NFD", path), *cells])
    workbook.save(directory / "list.xlsx")
    assert_is_the_corpus(load_clips(directory / "list.xlsx"))
    assert_is_the_corpus(load_clips(directory))


def test_localized_headers_and_labels_are_recognized(directory):
    text = "Archivo;Transcripcion;Idioma;Hablante;Sexo\n"
    text += "clips/b.wav;a;Euskera;1;Mujer\nclips/día uno.wav;b;CATALÀ;2;Hombre"
    actual = [(clip.text, clip.language, clip.speaker, clip.sex) for clip in load_manifest(directory, text)]
    assert actual == [("a", "eu", "1", "female"), ("b", "ca", "2", "male")]


def test_nemo_offsets_are_spans_and_a_duration_alone_cuts_nothing(directory):
    rows = [{"offset": 0.5, "duration": 1.0}, {"offset": 1.5, "duration": 0.25}, {"duration": 1.0}]
    lines = [json.dumps({"audio_filepath": "clips/b.wav", "text": "hola", **row}) for row in rows]
    clips = load_manifest(directory, "\n".join(lines), "es", name="nemo.json")
    assert [(clip.id, len(clip.load_waveform())) for clip in clips] == [
        ("b@0.500", 16_000),
        ("b@1.500", 4000),
        ("b", 32_000),
    ]


def test_decimal_commas_chosen_columns_and_extras_are_read(directory):
    text = "ruta;dicho;start;end;sex;acento\nclips/b.wav;hola;0,5;1,25;F;norte\n"
    (clip,) = load_manifest(directory, text, "es", columns={"audio": "ruta", "text": "dicho"})
    assert (clip.start, clip.end, clip.sex, clip.extra) == (0.5, 1.25, "female", {"acento": "norte"})


def test_split_is_the_requested_one_or_test_or_the_only_one(directory):
    def load_splits(first, second, **options):
        text = f"audio,text,split\nclips/día uno.wav,a,{first}\nclips/b.wav,b,{second}\n"
        return [clip.split for clip in load_manifest(directory, text, "es", **options)]

    assert load_splits("train", "test") == ["test"]
    assert load_splits("dev", "dev") == ["dev", "dev"]
    assert load_splits("train", "test", split="train") == ["train"]
    with pytest.raises(InputError, match="split"):
        load_splits("train", "dev")


def test_same_stem_text_files_are_transcripts(directory):
    (directory / "clips" / "día uno.txt").write_text("Buenos\ndías\n", encoding="utf-16")
    with pytest.raises(InputError, match=r"no \.txt of the same stem: 'clips/b\.wav'"):
        load_clips(directory, "es")
    (directory / "clips" / "b.TXT").write_text("hola")
    assert [(clip.id, clip.text) for clip in load_clips(directory, "es")] == [
        ("b", "hola"),
        ("día uno", "Buenos días"),
    ]


def test_linked_subdirectory_is_read(directory, tmp_path):
    for path, *_ in ROWS:
        (directory / path).with_suffix(".txt").write_text("hola")
    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "linked").symlink_to(directory)
    assert [clip.id for clip in load_clips(tmp_path / "all", "es")] == ["b", "día uno"]


def test_backslash_that_json_reads_as_an_escape_is_restored(directory):
    (clip,) = load_manifest(directory, r'{"audio": "clips\b.wav", "text": "hola"}', "es", name="list.jsonl")
    assert (clip.id, decode_clip_number(clip.load_waveform())) == ("b", 1)


def test_two_datasets_may_share_ids_and_a_name(directory, tmp_path):
    for parent in (directory, tmp_path):
        (parent / "list.csv").write_text(f"audio,text\n{directory}/clips/b.wav,hola\n")
    clips = select([directory / "list.csv", tmp_path / "list.csv"], DataOptions(language="es"))[0].clips
    assert len({clip.key for clip in clips}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audio,text,lang\nclips/c.wav,a,es", r"line 2: audio file not found: 'clips/c\.wav'"),
        ("audio,text,lang\nclips/b.wav,a,es\nclips/b.wav,b,es", "line 3: duplicate id 'b'"),
        ("audio,text,lang\nclips/b.wav,a,x!", "line 2: 'x!'"),
        ("audio,text\nclips/b.wav,a", "`language"),
        ("audio,words,lang\nclips/b.wav,a,es", "`text_column`"),
        ("audio,text,lang,start,end\nclips/b.wav,a,es,2,1", "line 2: the span ends at or before"),
        ("audio,text,lang,start\nclips/b.wav,a,es,soon", "line 2, column 'start'"),
        ("audio,text,lang\n", "no clips"),
    ],
)
def test_error_names_the_line_or_option(directory, text, message):
    with pytest.raises(InputError, match=message):
        load_manifest(directory, text)


def test_the_demo_is_labelled_synthetic():
    clips = load_clips("demo")
    assert len({clip.language for clip in clips}) >= 4
    assert all(clip.synthetic and len(clip.load_waveform()) > 16_000 for clip in clips)
