import pytest
from support.corpus_layouts import (
    COMMON_VOICE_HEADERS,
    RELEASE,
    build_common_voice,
    build_tar,
    encode_tone,
    write_files,
)
from support.runs import decode_clip_number, make_sentence

from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.corpora.sources.common_voice import strip_romanization
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hub import get_cache_directory

pytestmark = pytest.mark.usefixtures("host")


def load(source, **options):
    return select([source], DataOptions(**options))[0].clips


@pytest.mark.parametrize("header", COMMON_VOICE_HEADERS)
@pytest.mark.parametrize("path", ["", RELEASE, f"{RELEASE}/eu", f"{RELEASE}/eu/test.tsv", "eu.tar.gz"])
def test_every_header_version_loads_from_every_path_form(tmp_path, header, path):
    files = build_common_voice("eu", range(3), header)
    clips = load(write_files(tmp_path, {path: build_tar(files)} if path.endswith("gz") else files) / path)
    assert [
        (clip.id, clip.text, clip.speaker, decode_clip_number(clip.load_waveform())) for clip in clips
    ] == [(f"common_voice_eu_{n}", make_sentence(n), f"c{n}", n) for n in range(3)]
    assert [clip.sex for clip in clips] == ["female", "male", "unknown"]
    assert {(clip.corpus, clip.language, clip.split, clip.license, clip.domain) for clip in clips} == {
        ("common-voice", "eu", "test", "CC0-1.0", "read speech")
    }


def test_header_restyled_by_a_spreadsheet_is_recognized(tmp_path):
    files = build_common_voice("pt", range(2), cells=lambda n: {"variant": ("pt-BR", "pt-PT")[n % 2]})
    header, _, rows = files[f"{RELEASE}/pt/test.tsv"].decode().partition("\n")
    files[f"{RELEASE}/pt/test.tsv"] = f"{header.replace('_', ' ').title()}\n{rows}".encode("utf-16")
    clips = load(write_files(tmp_path, files), language="pt-PT")
    assert [(clip.corpus, clip.id) for clip in clips] == [("common-voice", "common_voice_pt_1")]


def test_only_the_clips_of_the_split_are_extracted(tmp_path):
    load(write_files(tmp_path, {"cv.tar.gz": build_tar(build_common_voice("eu", range(3)))}) / "cv.tar.gz")
    assert len(list(get_cache_directory("corpora", "unpacked").rglob("*.mp3"))) == 3


def test_unbalanced_quote_merges_no_rows_and_null_is_text(tmp_path):
    texts = ['"Hola dijo', "null", 'adiós" dijo', '"""Sí"", dijo."']
    write_files(tmp_path, build_common_voice("es", range(4), cells=lambda n: {"sentence": texts[n % 4]}))
    assert [clip.text for clip in load(tmp_path)] == [*texts[:3], '"Sí", dijo.']


def test_languages_are_chosen_from_a_release(tmp_path):
    write_files(
        tmp_path,
        build_common_voice("eu", range(2))
        | build_common_voice("rm-sursilv", range(2))
        | build_common_voice("ca", [5]),
    )
    assert [clip.language for clip in load(tmp_path, language=["ca", "eu"])] == ["ca", "eu", "eu"]
    with pytest.raises(InputError, match="no locale for 'gl'"):
        load(tmp_path, language=["eu", "gl"])


def test_portuguese_variants_are_selected_by_the_variant_column(tmp_path):
    variants = ["Portuguese (Portugal)", "pt-PT", "Portuguese (Brasil)", "pt-BR", ""]
    write_files(tmp_path, build_common_voice("pt", range(5), cells=lambda n: {"variant": variants[n % 5]}))
    assert [(clip.id[-1], clip.language) for clip in load(tmp_path, language="pt-PT")] == [
        ("0", "pt-PT"),
        ("1", "pt-PT"),
    ]
    assert [clip.id[-1] for clip in load(tmp_path, language="pt-BR")] == ["2", "3"]
    assert [clip.language for clip in load(tmp_path)] == ["pt"] * 5


@pytest.mark.parametrize("header", ["6.1", "17"])
def test_unmarked_portuguese_is_rejected_as_european(tmp_path, header):
    with pytest.raises(InputError, match="marks no clip as European Portuguese"):
        load(write_files(tmp_path, build_common_voice("pt", range(3), header)), language="pt-PT")


@pytest.mark.parametrize(
    ("sentence", "han"),
    [
        ("臺南（Tâi-lâm）", "臺南"),
        ("你好！（lí hó!|Lí-hó）", "你好！"),
        ("竹仔（竹仔跤）（Tik-á (Tik-á-kha)）", "竹仔（竹仔跤）"),
        ("有 (ū)", "有"),
        ("無括號", "無括號"),
        ("Guá sī (tâi-uân) lâng", "Guá sī (tâi-uân) lâng"),
    ],
)
def test_the_romanization_is_removed(sentence, han):
    assert strip_romanization(sentence) == han


def test_taigi_references_are_hokkien(tmp_path):
    write_files(tmp_path, build_common_voice("nan-tw", [1], cells=lambda n: {"sentence": "臺南（Tâi-lâm）"}))
    assert [(clip.text, clip.language, clip.text_language) for clip in load(tmp_path)] == [
        ("臺南", "nan-TW", "nan-TW")
    ]


def test_missing_split_error_lists_the_splits_of_a_delta_release(tmp_path):
    files = {
        name.replace("test.", "validated.").replace("train.", "other."): data
        for name, data in build_common_voice("eu", [1]).items()
    }
    with pytest.raises(InputError, match=r"no split named 'test'\. It has 'other', 'validated'"):
        load(write_files(tmp_path, files))


@pytest.mark.parametrize("locale", ["ca", "de", "en", "es", "eu", "pt", "ro", "tr", "zh-TW"])
def test_real_locale_directories_load(shared_data, locale):
    clips = load(shared_data / "common-voice" / locale)
    assert len(clips) == 75
    assert {(clip.language, clip.split) for clip in clips} == {(locale, "validated")}
    assert all(clip.text and '""' not in clip.text and clip.speaker for clip in clips)
    assert len(clips[0].load_waveform()) > 16_000


def test_real_index_with_a_newer_header_loads(shared_data, tmp_path):
    index = (shared_data / "indexes" / "common_voice" / "zh-TW_11col_validated.tsv").read_text()
    rows = [line.split("\t") for line in index.splitlines()[1:]]
    write_files(tmp_path, {"validated.tsv": index} | {f"clips/{row[1]}": encode_tone(0) for row in rows})
    assert [(clip.text, clip.age) for clip in load(tmp_path)] == [(row[2], row[5]) for row in rows]


def test_real_taigi_sentences_keep_no_romanization(shared_data):
    lines = (shared_data / "text" / "sentences-zh-nan" / "nan-TW_common-voice.txt").read_text().splitlines()
    assert sum("（" in line for line in lines) > 100
    remaining = [
        text
        for text in map(strip_romanization, lines)
        if any("a" <= letter <= "z" for letter in text.partition("（")[2])
    ]
    assert remaining == []
