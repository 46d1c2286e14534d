import shutil

import pytest
import yaml
from support.published import format_requests, write_iberian, write_manifest

from asr_atlas.api.datasets import run_build
from asr_atlas.api.selecting import DataOptions
from asr_atlas.cli.main import main
from asr_atlas.hub.client import Target
from asr_atlas.hub.dataset import publish_dataset
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow

IBERIAN = "org/iberian-asr"
PLANTED = "a sardinha escondida canta de madrugada"


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads")
    return directory, write_iberian(directory)


@pytest.fixture(scope="module")
def closed_manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("closed"), clips=3, text=lambda n: PLANTED)


def publish(*arguments):
    return main(["publish", "dataset", *map(str, arguments), "--org", "org"])


def was_uploaded(hub, file):
    return any(file.read_bytes() in request.body for request in hub.requests)


def list_configs(hub, repo_id):
    card = yaml.safe_load(hub.repository(repo_id).files()["README.md"].split(b"---")[1])
    return [config["config_name"] for config in card.get("configs", ())]


def test_common_voice_is_uploaded_as_a_manifest_and_open_corpora_with_audio(hub, corpora):
    directory, copies = corpora
    assert publish("iberian", *copies) == 0
    assert hub.repository(IBERIAN).private
    assert was_uploaded(hub, next(directory.glob("slr76/*.wav")))
    assert not any(was_uploaded(hub, clip) for clip in directory.rglob("*.mp3"))
    sent = format_requests(hub)
    assert "eins zwei drei" in sent
    assert str(directory) not in sent
    tasks = yaml.safe_load(hub.repository(IBERIAN).files()["eval.yaml"])["tasks"]
    assert sorted(task["config"] for task in tasks) == sorted(list_configs(hub, IBERIAN))
    assert not list((hub.home / "assets").rglob("*.parquet"))


@pytest.mark.parametrize("layout", ["directory", "manifest", "renamed ids", "built"])
def test_common_voice_audio_is_not_uploaded_under_any_name(hub, corpora, tmp_path, layout):
    locale = corpora[0] / "common-voice" / "de"
    clips, source = sorted(locale.glob("clips/*.mp3")), tmp_path / "mine.csv"
    if layout == "directory":
        source = locale
    elif layout == "built":
        run_build([str(locale)], source := tmp_path / "built")
    elif layout == "manifest":
        source.write_text("audio,text\n" + "".join(f"{clip},eins\n" for clip in clips))
    else:
        source.write_text("id,audio,text\n" + "".join(f"{n},{clip},eins\n" for n, clip in enumerate(clips)))
    assert publish(source, "--language", "de", "--name", "mine") == 0
    assert "audio_sha256" in format_requests(hub)
    assert not any(was_uploaded(hub, clip) for clip in clips)


@pytest.mark.parametrize("built_first", [False, True])
def test_a_closed_corpus_is_only_named(hub, closed_manifest, tmp_path, built_first):
    arguments = ["camoes", "--copy", f"alert={closed_manifest}"]
    if built_first:
        run_build(["camoes"], tmp_path, DataOptions(copy=[f"alert={closed_manifest}"]))
        arguments = [tmp_path]
    assert publish(*arguments) == 0
    assert set(hub.repository("org/camoes").files()) == {
        ".gitattributes",
        "README.md",
        "atlas.json",
        "eval.yaml",
    }
    assert "alert" in format_requests(hub)
    assert PLANTED not in format_requests(hub)


def test_closed_part_of_a_custom_benchmark_is_not_uploaded(hub, closed_manifest, tmp_path):
    write_manifest(tmp_path / "open", clips=3)
    shutil.copytree(closed_manifest.parent, tmp_path / "calls")
    (benchmark := tmp_path / "desk.toml").write_text(
        'parts = [{corpus = "read", language = "es", source = "open/clips.csv"},\n'
        '  {corpus = "calls", language = "pt", source = "calls/clips.csv", closed = true}]\n'
    )
    assert publish(benchmark) == 0
    assert list_configs(hub, "org/desk") == ["all", "es"]
    assert PLANTED not in format_requests(hub)
    assert str(tmp_path) not in format_requests(hub)


@pytest.mark.parametrize("name", ["iberian", "camoes"])
def test_rows_are_validated_even_if_the_metadata_says_shareable(
    hub, corpora, closed_manifest, tmp_path, name
):
    copy = f"common-voice={corpora[0] / 'common-voice'}" if name == "iberian" else f"alert={closed_manifest}"
    metadata = run_build([name], tmp_path, DataOptions(copy=[copy], corpus=[copy.partition("=")[0]]))
    with pytest.raises(InputError, match=r"holds clip .* terms forbid"):
        publish_dataset(tmp_path, metadata.model_copy(update={"shareable": True}), Target("org/x"))
    assert not hub.requests


def test_partial_dataset_replaces_the_whole_only_with_replace(hub, corpora, capsys):
    publish("iberian", *corpora[1])
    assert publish("iberian", *corpora[1], "--language", "eu") == 2
    assert "holds 'ca/test'" in capsys.readouterr().err
    assert len(list_configs(hub, IBERIAN)) == 8
    assert publish("iberian", *corpora[1], "--language", "eu", "--replace") == 0
    shards = [name for name in hub.repository(IBERIAN).files() if name.startswith("data/")]
    assert shards == ["data/eu/test-00000.parquet"]


@pytest.mark.parametrize(("private", "message"), [(True, "did not publish"), (False, "is public")])
def test_unusable_repository_is_rejected_before_the_build(hub, capsys, private, message):
    repository = hub.add("org/demo", {"README.md": "Existing."}, "dataset", private=private)
    assert publish("demo") == 2
    assert message in capsys.readouterr().err
    assert repository.files() == {"README.md": b"Existing."}
    assert not (hub.home / "assets").exists()


def test_repeated_publish_neither_builds_nor_uploads(hub, corpora, capsys):
    hub.fail("drop", "/commit/")
    assert publish("iberian", *corpora[1]) == 2
    assert publish("iberian", *corpora[1]) == 0
    assert "built already" in capsys.readouterr().err
    assert publish("iberian", *corpora[1]) == 0
    assert sum(request.method == "PUT" for request in hub.requests) == 7


def test_data_is_published_if_the_eval_file_is_rejected(hub, corpora, capsys):
    hub.fail(400, "/commit/", after=1)
    assert publish("iberian", *corpora[1]) == 0
    assert "works without eval.yaml" in capsys.readouterr().err
    assert "eval.yaml" not in hub.repository(IBERIAN).files()
    assert len(list_configs(hub, IBERIAN)) == 8
