"""Each declared corpus, from a small archive in its real layout on loopback, and from the user's copy."""

import io
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import corpus_layouts as layouts
from support.corpus_layouts import build_tar, build_zip, encode_tone, write_files
from support.runs import decode_clip_number, make_sentence

from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.corpora.declarations import get_corpora
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hub import get_cache_directory

pytestmark = pytest.mark.usefixtures("host")


def load(corpus, **options):
    return select([corpus], DataOptions(**options))[0].clips


def assert_paired(clips, clip_count):
    assert [clip.text for clip in clips] == [
        make_sentence(decode_clip_number(clip.load_waveform())) for clip in clips
    ]
    assert len(clips) == clip_count


def list_cached_files(kind):
    return sorted(
        path.name
        for path in get_cache_directory("corpora", kind).glob("*/**/[!.]*")
        if path.is_file() and path.suffix != ".lock"
    )


def encode_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


@pytest.mark.parametrize(("corpus", "language"), [("slr69", "ca"), ("slr76", "eu"), ("slr77", "gl")])
def test_openslr_corpus_loads(host, corpus, language):
    host.serve(layouts.build_iberian()[0])
    clips = load(corpus)
    assert_paired(clips, 12)
    assert {(clip.language, clip.corpus, clip.domain, clip.license) for clip in clips} == {
        (language, corpus, "read speech", "CC-BY-SA-4.0")
    }
    assert sorted(clip.sex for clip in clips) == ["female"] * 6 + ["male"] * 6
    assert len({clip.speaker for clip in clips}) == 6
    assert list_cached_files("downloads") == []
    assert load(corpus) == clips
    assert len(host.requests) == 2


def test_openslr_zips_extracted_into_one_directory_are_rejected_unless_the_zips_remain(tmp_path):
    archives = {
        sex: layouts.build_openslr("eu", sex, range(n, n + 3)) for n, sex in ((0, "female"), (3, "male"))
    }
    write_files(tmp_path, archives["female"] | archives["male"])
    with pytest.raises(InputError, match="one may have replaced the other"):
        load("slr76", copy=tmp_path)
    write_files(tmp_path, {f"eu_es_{sex}.zip": build_zip(files) for sex, files in archives.items()})
    assert_paired(load("slr76", copy=tmp_path), 6)


def test_openslr_takes_quotes_as_text_and_a_doubled_tab_as_one(tmp_path):
    index = 'euf_00001_1\t"Kaixo esan\t\neuf_00001_2\t\tagur" esan \r\n\n'
    write_files(
        tmp_path,
        {"line_index.tsv": index, "euf_00001_1.wav": encode_tone(1), "euf_00001_2.wav": encode_tone(2)},
    )
    assert [clip.text for clip in load("slr76", copy=tmp_path)] == ['"Kaixo esan', 'agur" esan']


def test_openslr_rejects_a_row_with_two_texts(tmp_path):
    write_files(
        tmp_path, {"line_index.tsv": "euf_00001_1\tKaixo\tchecked\n", "euf_00001_1.wav": encode_tone(1)}
    )
    with pytest.raises(InputError, match="line 1 has more than an id and a sentence"):
        load("slr76", copy=tmp_path)


def test_copy_of_another_corpus_is_rejected(tmp_path):
    write_files(tmp_path, layouts.build_openslr("ca", "female", range(3)))
    with pytest.raises(
        InputError, match=r"no line_index\.tsv with clips in eu\. A copy of OpenSLR 76 is the two zip"
    ):
        load("slr76", copy=tmp_path)


def test_a_mirror_is_verified_like_the_publisher(host):
    files = layouts.build_iberian()[0]
    host.serve({f"eu_es_{sex}.zip": files[f"resources/76/eu_es_{sex}.zip"] for sex in ("female", "male")})
    host.files |= {f"good/{name}": data for name, data in host.files.items()} | {"bad/eu_es_female.zip": b"x"}
    assert_paired(load("slr76", copy=f"{host.url}/good/"), 12)
    with pytest.raises(InputError, match="SHA-256"):
        load("slr76", copy=f"slr76={host.url}/bad")


@pytest.mark.parametrize("language", ["es", "tr"])
def test_mediaspeech_loads_in_flac_and_wav(host, language):
    host.serve(layouts.build_iberian()[0])
    clips = load("mediaspeech", language=language)
    assert_paired(clips, 6)
    assert {(clip.language, clip.sex, clip.speaker, clip.domain) for clip in clips} == {
        (language, "unknown", "", "broadcast")
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda files: build_tar(files)[:-40], r"ES\.tgz is truncated or corrupt"),
        (lambda files: b"<html>Not here</html>", r"ES\.tgz is truncated or corrupt"),
        (
            lambda files: build_tar(files | {"../x.txt": b""}),
            r"ES\.tgz is rejected: its member '\.\./x\.txt'",
        ),
    ],
)
def test_corrupt_download_without_checksum_is_rejected_and_fetched_again(host, damage, message):
    files = layouts.build_mediaspeech("ES", range(3))
    host.files["resources/108/ES.tgz"] = damage(files)
    with pytest.raises(InputError, match=message):
        load("mediaspeech", language="es")
    host.files["resources/108/ES.tgz"] = build_tar(files)
    assert_paired(load("mediaspeech", language="es"), 3)


def test_mls_extracts_only_the_split_and_reads_the_sexes(host):
    host.serve({"mls/mls_portuguese.tar.gz": build_tar(layouts.build_mls(range(6)))})
    clips = load("mls")
    assert_paired(clips, 6)
    assert [(clip.speaker, clip.sex) for clip in clips[:2]] == [("3050", "female"), ("3051", "male")]
    assert (clips[0].language, clips[0].split, clips[0].license) == ("pt-BR", "test", "CC-BY-4.0")
    assert not any("9000" in name for name in list_cached_files("unpacked"))
    assert_paired(load("mls", split="train"), 2)
    assert len(host.requests) == 1


def test_fleurs_loads_from_the_hub_and_from_a_copy(host, hub, tmp_path):
    files = layouts.build_fleurs("ro_ro", range(4)) | layouts.build_fleurs("fi_fi", range(4, 6))
    commit = hub.add("google/fleurs", files, "dataset").sha()
    pinned = "70bb2e84b976b7e960aa89f1c648e09c59f894dd"
    host.redeclare(
        "fleurs", files=tuple(url.replace(pinned, commit) for url in get_corpora()["fleurs"].files)
    )
    for clips in (
        load("fleurs", language="ro"),
        load("fleurs", language="ro", copy=write_files(tmp_path, files)),
    ):
        assert [clip.text for clip in clips] == [f'"{make_sentence(n).capitalize()}.' for n in range(4)]
        assert [decode_clip_number(clip.load_waveform()) for clip in clips] == [0, 1, 2, 3]
        assert [(clip.sex, clip.speaker) for clip in clips[:2]] == [("female", ""), ("male", "")]
    assert [clip.language for clip in load("fleurs", language="fi", config="fi_fi")] == ["fi", "fi"]
    with pytest.raises(InputError, match=r"not in 'eu'.*`config`"):
        load("fleurs", language="eu")


def test_mtedx_gives_spans_of_whole_talks(host):
    host.serve({"resources/100/mtedx_pt.tgz": build_tar(layouts.build_mtedx())})
    clips = load("mtedx")
    assert [(clip.text, clip.recording, len(clip.load_waveform())) for clip in clips] == [
        ("Boa tarde.", "talk1", 8000),
        ("", "talk1", 20_000),
        ("É um (grande) prazer.", "t2", 12_000),
    ]
    assert clips[0].language == "pt"
    assert "other.flac" not in list_cached_files("unpacked")


def test_mtedx_rejects_unequal_line_and_segment_counts(tmp_path):
    write_files(tmp_path, layouts.build_mtedx() | {"pt-pt/data/test/txt/test.pt": "Boa tarde.\n"})
    with pytest.raises(InputError, match="lines for 3 segments"):
        load("mtedx", copy=tmp_path)


VOXPOPULI = [
    ("20180115-0900-PLENARY-ro_20180115-18:29:51_1", "Bună ziua.", "bună ziua", "96811", "female"),
    ("20180115-0900-PLENARY-ro_20180115-18:29:51_2", 'Doar "brut.', "", "None", "male"),
    ("20180115-0900-PLENARY-ro_20180115-18:29:51_3", "", "", "96811", "female"),
]


def test_voxpopuli_loads_from_the_hub_and_from_a_copy(hub, tmp_path, caplog):
    names = ("audio_id", "raw_text", "normalized_text", "speaker_id", "gender")
    rows = [
        dict(zip(names, row, strict=True)) | {"audio": {"bytes": encode_tone(1), "path": None}}
        for row in VOXPOPULI
    ]
    card = "---\nconfigs:\n- config_name: ro\n  data_files:\n  - split: test\n    path: ro/test-*\n---\n"
    hub.add("facebook/voxpopuli", {"README.md": card, "ro/test-0.parquet": encode_parquet(rows)}, "dataset")
    header = "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender\tis_gold_transcript\taccent\n"
    index = header + "".join(
        "\t".join([*row[:4], "test", row[4], "True", "None"]) + "\n" for row in VOXPOPULI
    )
    audio = {f"ro/2018/{row[0]}.ogg": encode_tone(1, "OGG", subtype="VORBIS") for row in VOXPOPULI}
    for copy in ((), write_files(tmp_path, {"ro/asr_test.tsv": index} | audio)):
        caplog.clear()
        clips = load("voxpopuli", language="ro", copy=copy)
        assert [(clip.id, clip.text, clip.speaker, clip.sex) for clip in clips] == [
            (VOXPOPULI[0][0], "bună ziua", "96811", "female"),
            (VOXPOPULI[1][0], 'Doar "brut.', "", "male"),
        ]
        assert (clips[0].corpus, clips[0].language, clips[0].domain) == ("voxpopuli", "ro", "parliament")
        assert len(clips[0].load_waveform()) > 0
        assert "no transcript for" in caplog.text


def test_camoes_si_loads(host, hub):
    rows = [
        {"audio": {"bytes": encode_tone(n), "path": f"{n}.wav"}, "reference": make_sentence(n), "ID": f"u{n}"}
        | {"speaker_id": f"s{n}", "dataset": "fala_bracarense"}
        for n in range(3)
    ]
    commit = hub.add("inesc-id/camoes_SI", {"data/test-0.parquet": encode_parquet(rows)}, "dataset").sha()
    host.redeclare("camoes-si", revision=commit)
    clips = load("camoes-si")
    assert_paired(clips, 3)
    assert (clips[1].id, clips[1].speaker, clips[1].language) == ("u1", "s1", "pt-PT")
    assert (clips[1].license, clips[1].extra) == ("CC-BY-NC-4.0", {"dataset": "fala_bracarense"})


def test_echo_corpus_loads(hub):
    rows = [
        {"audio": {"bytes": encode_tone(n), "path": f"{n}.wav"}, "text": make_sentence(n)} for n in range(3)
    ]
    hub.add(
        "readerbench/echo",
        {"test.parquet": encode_parquet(rows), "train.parquet": encode_parquet(rows[:1])},
        "dataset",
    )
    assert_paired(load("echo"), 3)
    assert {(clip.corpus, clip.language) for clip in load("echo", split="train")} == {("echo", "ro")}


def test_echo_as_a_loading_script_requires_a_copy(hub, tmp_path):
    hub.add("readerbench/echo", {"echo.py": "raise SystemExit"}, "dataset")
    with pytest.raises(InputError, match=r"(?s)script.*copy='echo=PATH'"):
        load("echo")
    write_files(
        tmp_path,
        {"1.wav": encode_tone(1), "test.jsonl": json.dumps({"audio": "1.wav", "text": make_sentence(1)})},
    )
    assert_paired(load("echo", copy=tmp_path), 1)


@pytest.mark.parametrize(("resource", "speakers"), [(69, "caf cam"), (76, "euf eum"), (77, "gam glf")])
def test_real_openslr_indexes_load(shared_data, tmp_path, resource, speakers):
    expected = {}
    for index in (shared_data / "indexes" / f"openslr{resource}").iterdir():
        rows = dict(line.split("\t") for line in index.read_text().splitlines())
        files = {"line_index.tsv": index.read_bytes()} | {f"{name}.wav": encode_tone(0) for name in rows}
        expected |= {
            name: (text.strip(), index.name.split("_")[2].split(".")[0]) for name, text in rows.items()
        }
        write_files(tmp_path / index.stem, files)
    clips = load(f"slr{resource}", copy=tmp_path)
    assert {clip.id: (clip.text, clip.sex) for clip in clips} == expected
    assert sorted({clip.speaker[:3] for clip in clips}) == speakers.split()
    assert len(clips) == 10


def test_real_openslr_clip_loads(shared_data, tmp_path):
    (audio,) = (shared_data / "clips" / "openslr76-eu").glob("*.wav")
    shutil.copy(audio, tmp_path)
    write_files(tmp_path, {"line_index.tsv": f"{audio.stem}\t{audio.with_suffix('.txt').read_text()}"})
    (clip,) = load("slr76", copy=tmp_path)
    assert (clip.speaker, clip.sex, len(clip.load_waveform())) == ("euf_07973", "female", 86_016)


def test_real_mls_rows_and_opus_clip_load(shared_data, tmp_path):
    index = (shared_data / "indexes" / "mls_portuguese" / "transcripts.head.txt").read_text()
    (audio,) = (shared_data / "clips" / "mls-es").glob("*.opus")
    files = {f"test/audio/{line.split()[0]}.opus": audio.read_bytes() for line in index.splitlines()}
    write_files(
        tmp_path, files | {"test/transcripts.txt": index, "metainfo.txt": "SPEAKER | GENDER\n12249 | M\n"}
    )
    clips = load("mls", copy=tmp_path)
    assert [(clip.speaker, clip.sex) for clip in clips] == [("12710", "unknown")] + [("12249", "male")] * 3
    assert clips[2].text.startswith("levantou-se muito nervoso abriu a janella")
    assert 10 < len(clips[0].load_waveform()) / 16_000 <= 20


def test_real_fleurs_clips_load(shared_data, tmp_path):
    audio = sorted((shared_data / "clips" / "fleurs-de").glob("*.ogg"))
    texts = [path.with_suffix(".txt").read_text().strip() for path in audio]
    index = "".join(
        f"1\t{path.name}\t{text}\t-\t-\t1\tMALE\n" for path, text in zip(audio, texts, strict=True)
    )
    archive = build_tar({f"test/{path.name}": path.read_bytes() for path in audio})
    write_files(tmp_path, {"de_de/test.tsv": index, "de_de/audio/test.tar.gz": archive})
    clips = load("fleurs", language="de", copy=tmp_path / "de_de")
    assert [clip.text for clip in clips] == texts
    assert len(clips[0].load_waveform()) > 16_000
