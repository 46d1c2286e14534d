"""Parquet, Hub datasets and `datasets` objects, none of which needs torchcodec."""

import io
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from support.corpus_layouts import build_tar, build_zip, encode_tone, write_files
from support.runs import decode_clip_number, make_sentence

from asr_atlas.api.datasets import run_build
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.audio.waveform import AudioError
from asr_atlas.utils.errors import InputError

pytestmark = [pytest.mark.usefixtures("host"), pytest.mark.slow]

CARD = (
    "---\nconfigs:\n"
    + "".join(
        f"- config_name: {name}\n  data_files:\n"
        + "".join(f"  - split: {split}\n    path: {name}/{split}-*\n" for split in ("train", "test"))
        for name in ("eu", "pt_br")
    )
    + "---\n"
)


def load(source, **options):
    return select([source], DataOptions(**options))[0].clips


def decode_numbers(clips):
    numbers = [decode_clip_number(clip.load_waveform()) for clip in clips]
    assert [clip.text for clip in clips] == list(map(make_sentence, numbers))
    return numbers


def build_table(numbers, seconds=0.02, **columns):
    audio = [{"bytes": encode_tone(number, seconds=seconds), "path": f"{number}.wav"} for number in numbers]
    return pa.table({"audio": audio, "sentence": list(map(make_sentence, numbers)), **columns})


def encode_parquet(rows, **options):
    file = io.BytesIO()
    pq.write_table(rows, file, **{"row_group_size": 2} | options)
    return file.getvalue()


def build_repository():
    starts = {"eu/test-0": 0, "eu/test-1": 3, "eu/train-0": 10, "pt_br/test-0": 20, "pt_br/train-0": 30}
    return {"README.md": CARD} | {
        f"{name}.parquet": encode_parquet(build_table(range(n, n + 3))) for name, n in starts.items()
    }


@pytest.fixture(params=["directory", "download", "stream"])
def store(request, hub, tmp_path):
    """Return a function that stores files locally or on the Hub, and returns a function that loads them."""

    def store_files(files):
        hub.add("org/speech", files, "dataset")
        source = write_files(tmp_path / "speech", files) if request.param == "directory" else "org/speech"
        return lambda **options: load(source, streaming=request.param == "stream", **options)

    return store_files


def test_hub_dataset_is_selected_by_config_split_and_language(store):
    load_stored = store(build_repository())
    clips = load_stored(config="eu")
    assert decode_numbers(clips) == [0, 1, 2, 3, 4, 5]
    assert (clips[4].id, clips[4].language, clips[4].split) == ("4", "eu", "test")
    assert decode_numbers(load_stored(config="eu", split="train")) == [10, 11, 12]
    assert [clip.language for clip in load_stored(language="pt")] == ["pt-BR"] * 3
    assert decode_numbers(load_stored(config=["pt_br", "eu"], split="train")) == [30, 31, 32, 10, 11, 12]
    with pytest.raises(InputError, match=r"no split named 'dev'\. It has 'test', 'train'"):
        load_stored(config="eu", split="dev")
    for options in ({}, {"config": "xx"}):
        with pytest.raises(InputError, match=r"'eu', 'pt_br'.*`config`"):
            load_stored(**options)


def test_only_split_is_the_default_and_keeps_its_name(store):
    load_stored = store({"data/train-0.parquet": encode_parquet(build_table(range(2)))})
    assert [clip.split for clip in load_stored(language="eu")] == ["train"] * 2
    with pytest.raises(InputError, match="no split named 'test'"):
        load_stored(language="eu", split="test")


@pytest.mark.parametrize("index", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_audiofolder_dataset_loads(store, index):
    rows = [{"file_name": f"clips/{n}.wav", "transcription": make_sentence(n)} for n in range(3)]
    content = {
        "metadata.csv": "file_name,transcription\n" + "".join(",".join(row.values()) + "\n" for row in rows),
        "metadata.jsonl": "\n".join(map(json.dumps, rows)),
        "metadata.parquet": encode_parquet(pa.Table.from_pylist(rows)),
    }
    files = {f"test/{index}": content[index]} | {f"test/clips/{n}.wav": encode_tone(n) for n in range(3)}
    assert decode_numbers(store(files)(language="eu")) == [0, 1, 2]


@pytest.mark.parametrize(("streaming", "kind"), [(False, "txt"), (True, "txt"), (True, "json")])
def test_webdataset_loads(hub, streaming, kind):
    members = {}
    for n in range(3):
        label = make_sentence(n) if kind == "txt" else json.dumps({"text": make_sentence(n)})
        members |= {f"u{n}.wav": encode_tone(n), f"u{n}.{kind}": label.encode()}
    hub.add("org/speech", {"test/0.tar": build_tar(members, "w")}, "dataset")
    clips = load("org/speech", language="eu", streaming=streaming)
    assert (decode_numbers(clips), clips[2].id) == ([0, 1, 2], "u2")


def test_a_csv_on_the_hub_keeps_the_word_null(hub):
    card = "---\nconfigs:\n- config_name: de\n  data_files:\n  - split: test\n    path: lists/test.csv\n---\n"
    files = {
        "README.md": card,
        "lists/test.csv": "id,path,text\n001,audio/1.wav,null\n",
        "audio/1.wav": encode_tone(1),
    }
    hub.add("org/speech", files, "dataset")
    assert [
        (clip.id, clip.text, decode_clip_number(clip.load_waveform())) for clip in load("org/speech")
    ] == [("001", "null", 1)]


def test_streaming_fetches_only_the_text_and_the_sampled_audio(hub):
    content = encode_parquet(build_table(range(60), seconds=2), compression="none", use_dictionary=False)
    hub.add("org/speech", {"test.parquet": content}, "dataset")
    assert len(decode_numbers(load("org/speech", language="eu", streaming=True, limit=2))) == 2
    assert hub.sent_bytes < len(content) / 5


def test_revision_selects_the_commit_and_changes_the_cache_key(hub):
    first = hub.add("org/speech", {"test.parquet": encode_parquet(build_table([1]))}, "dataset").sha()
    hub.add("org/speech", {"test.parquet": encode_parquet(build_table([2]))}, "dataset")
    old, new = load("org/speech", language="eu", dataset_revision=first), load("org/speech", language="eu")
    assert (decode_numbers(old), decode_numbers(new)) == ([1], [2])
    assert old[0].audio.get_cache_key() != new[0].audio.get_cache_key()


@pytest.mark.parametrize("built", [False, True])
def test_a_downloaded_dataset_opens_offline(hub, tmp_path, monkeypatch, built):
    files = write_files(tmp_path / "plain", build_repository())
    if built:
        run_build([files], tmp_path / "built", DataOptions(config="eu"))
    hub.add("org/speech", tmp_path / "built" if built else files, "dataset")
    online = load("org/speech", config="eu")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    offline = load("org/speech", config="eu")
    assert decode_numbers(offline) == [0, 1, 2, 3, 4, 5]
    assert [clip.key for clip in offline] == [clip.key for clip in online]


def test_hub_errors_state_the_cause(hub):
    hub.add("other/gated", build_repository(), "dataset", gated=True)
    hub.add("org/speech", build_repository(), "dataset")
    for source, options, message in [
        ("org/nothing", {}, "neither a local path nor a dataset on the Hub"),
        ("other/gated", {}, "is gated"),
        ("org/speech", {"dataset_revision": "v9"}, "no such revision"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source, config="eu", **options)


def test_a_loading_script_is_never_run(hub, tmp_path):
    hub.add("org/speech", {"speech.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}, "dataset")
    with pytest.raises(InputError, match="loading script"):
        load("org/speech", language="eu")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("path", ["{directory}/1.wav", "../1.wav"])
def test_a_hub_dataset_cannot_name_local_files(hub, tmp_path, path):
    path = path.format(directory=write_files(tmp_path, {"1.wav": encode_tone(1)}))
    hub.add(
        "org/speech", {"test.parquet": encode_parquet(pa.table({"audio": [path], "text": ["a"]}))}, "dataset"
    )
    with pytest.raises(InputError, match="lies outside the dataset"):
        load("org/speech", language="eu")


def test_a_known_corpus_keeps_its_name_and_terms(hub):
    hub.add("readerbench/echo", {"test.parquet": encode_parquet(build_table([1]))}, "dataset")
    assert [(clip.corpus, clip.language) for clip in load("readerbench/echo")] == [("echo", "ro")]


def test_fleurs_ids_and_class_labels_are_read(tmp_path):
    rows = build_table(range(3), id=[7, 7, 8], gender=[0, 1, 2], lang_id=[5] * 3, language=["Romanian"] * 3)
    rows = rows.rename_columns({"sentence": "raw_transcription"})
    features = {"gender": {"_type": "ClassLabel", "names": ["male", "female", "other"]}}
    rows = rows.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    clips = load(write_files(tmp_path, {"a.parquet": encode_parquet(rows)}) / "a.parquet", language="ro")
    assert [(clip.id, clip.sex, clip.language) for clip in clips] == [
        ("0", "male", "ro"),
        ("1", "female", "ro"),
        ("2", "unknown", "ro"),
    ]


def test_local_parquet_loads_bytes_and_paths_and_reports_null_audio(tmp_path):
    texts = [make_sentence(1), make_sentence(2)]
    files = {
        "1.wav": encode_tone(1),
        "2.wav": encode_tone(2),
        "bytes.parquet": encode_parquet(pa.table({"clip": [encode_tone(1), encode_tone(2)], "text": texts})),
        "paths.parquet": encode_parquet(pa.table({"path": ["1.wav", "2.wav"], "text": texts})),
        "linked.parquet": encode_parquet(
            build_table([1, 2]).set_column(
                0, "audio", [[{"bytes": encode_tone(1), "path": None}, {"bytes": None, "path": "2.wav"}]]
            )
        ),
        "gap.parquet": encode_parquet(pa.table({"audio": [encode_tone(1), None], "text": texts})),
    }
    write_files(tmp_path, files)
    for name in ("bytes", "paths", "linked"):
        assert decode_numbers(load(tmp_path / f"{name}.parquet", language="eu")) == [1, 2]
    with pytest.raises(AudioError, match="no audio"):
        load(tmp_path / "gap.parquet", language="eu")[1].load_waveform()


def test_a_manifest_is_not_hidden_by_results_beside_it(tmp_path):
    files = {"1.wav": encode_tone(1), "metadata.csv": f"file_name,text\n1.wav,{make_sentence(1)}\n"}
    results = {
        "results/tiny/counts-fair-0.parquet": encode_parquet(pa.table({"id": ["1"]})),
        "results/tiny/run.json": "{}",
    }
    assert decode_numbers(load(write_files(tmp_path, files | results), language="eu")) == [1]


def test_archive_of_paired_files_is_named_after_itself_or_its_directory(tmp_path):
    files = {"1.wav": encode_tone(1), "1.txt": make_sentence(1).encode()}
    write_files(
        tmp_path,
        {"flat.zip": build_zip(files), "x.tgz": build_tar({f"calls/{n}": d for n, d in files.items()})},
    )
    for name, corpus in (("flat.zip", "flat"), ("x.tgz", "calls")):
        clips = load(tmp_path / name, language="eu")
        assert (decode_numbers(clips), clips[0].corpus) == ([1], corpus)


def test_equal_corpus_names_are_qualified_without_their_paths(tmp_path):
    directories = [
        write_files(tmp_path / name / "clips", {"1.wav": encode_tone(1), "1.txt": "bat"})
        for name in ("north", "south")
    ]
    clips = select(directories, DataOptions(language="eu"))[0].clips
    assert [clip.corpus for clip in clips] == ["clips (north)", "clips (south)"]
    with pytest.raises(InputError, match="given twice"):
        select(directories[:1] * 2, DataOptions(language="eu"))


def build_speech_dataset(numbers):
    features = datasets.Features({"audio": datasets.Audio(), "sentence": datasets.Value("string")})
    return datasets.Dataset(build_table(numbers).cast(features.arrow_schema))


@pytest.mark.parametrize(
    ("transform", "numbers"),
    [
        (lambda rows: rows, list(range(40))),
        (lambda rows: rows.select([30, 2, 17]), [30, 2, 17]),
        (lambda rows: rows.with_format("numpy"), list(range(40))),
        (lambda rows: datasets.DatasetDict(train=rows, test=rows.select([5])), [5]),
        (lambda rows: rows.to_iterable_dataset(), list(range(40))),
        (lambda rows: rows.to_iterable_dataset().skip(20).take(3), [20, 21, 22]),
    ],
)
def test_datasets_objects_load_in_any_access_order(transform, numbers):
    clips = load(transform(build_speech_dataset(range(40))), language="eu")
    assert decode_numbers(clips) == numbers
    assert decode_numbers(clips[::-13]) == numbers[::-13]


def test_a_stream_that_changes_its_order_never_pairs_text_with_other_audio():
    passes = iter([[0, 1, 2], [2, 1, 0]])

    def rows():
        yield from build_table(next(passes)).to_pylist()

    stream = datasets.IterableDataset.from_generator(
        rows, datasets.Features.from_arrow_schema(build_table([0]).schema)
    )
    clips = load(stream, language="eu")
    with pytest.raises(AudioError, match="another order"):
        clips[0].load_waveform()


def test_streamed_and_saved_datasets_load(hub, tmp_path):
    hub.add("org/speech", build_repository(), "dataset")
    stream = datasets.load_dataset("org/speech", "eu", split="test", streaming=True)
    clips = load(stream, language="eu")
    assert (decode_numbers(clips), clips[0].corpus, clips[0].split) == ([0, 1, 2, 3, 4, 5], "speech", "test")
    datasets.DatasetDict(test=build_speech_dataset([3, 4])).save_to_disk(tmp_path / "saved")
    assert decode_numbers(load(tmp_path / "saved", language="eu")) == [3, 4]


def test_unsupported_object_is_rejected():
    with pytest.raises(InputError, match="not int"):
        load(3)
