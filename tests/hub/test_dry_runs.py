import pytest
from support.corpus_layouts import write_files
from support.directories import read_tree, remove_manifest
from support.interruptions import iterate_interruptions

from asr_atlas.cli.main import main

pytestmark = pytest.mark.slow

MODEL = {"model.safetensors": "weights", "README.md": "card"}


def publish(dry_run, *arguments):
    return main(["publish", *map(str, arguments), "--org", "lab", "--dry-run", str(dry_run)])


@pytest.fixture(autouse=True)
def assets_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))


@pytest.mark.parametrize("name", ["README.md", "old-best.safetensors"])
def test_model_replaces_only_conflicting_files_and_only_with_overwrite(tmp_path, capsys, name):
    model, target = write_files(tmp_path / "m", MODEL), tmp_path / "d/models/lab/m"
    unrelated = {"notes.txt": "user", "checkpoint-1/model.safetensors": "user"}
    before = read_tree(write_files(target, {name: "user", **unrelated}))
    assert publish(tmp_path / "d", "model", model) == 2
    assert name in capsys.readouterr().err
    assert read_tree(target) == before
    assert publish(tmp_path / "d", "model", model, "--overwrite") == 0
    assert read_tree(target) == {name: text.encode() for name, text in (MODEL | unrelated).items()}


@pytest.mark.parametrize("source", ["models/lab/ft", "models/lab/ft/checkpoint-1"])
def test_source_inside_the_target_is_rejected_even_with_overwrite(tmp_path, capsys, source):
    write_files(tmp_path / "models/lab/ft", MODEL | {"checkpoint-1/model.safetensors": "checkpoint"})
    before = read_tree(tmp_path)
    assert publish(tmp_path, "model", tmp_path / source, "--name", "ft", "--overwrite") == 2
    assert "holds the input" in capsys.readouterr().err
    assert read_tree(tmp_path) == before


def test_repeat_replaces_earlier_weights_and_keeps_the_manifest_out_of_the_repository(tmp_path):
    assert publish(tmp_path / "d", "model", write_files(tmp_path / "a/m", {"a.safetensors": "1"})) == 0
    assert publish(tmp_path / "d", "model", write_files(tmp_path / "b/m", {"b.safetensors": "2"})) == 0
    assert [path.name for path in (tmp_path / "d/models/lab/m").iterdir()] == ["b.safetensors"]


def test_metrics_write_nothing_if_one_space_is_foreign(tmp_path):
    before = read_tree(write_files(tmp_path, {"spaces/lab/normalized_wer/app.py": "user"}))
    assert publish(tmp_path, "metrics") == 2
    assert read_tree(tmp_path) == before


def test_metric_replaces_a_foreign_space_on_the_hub_only_with_overwrite(hub):
    hub.add("org/normalized_wer", {"app.py": b"user"}, "space", private=True)
    command = ["publish", "metrics", "normalized_wer", "--org", "org"]
    assert main(command) == 2
    assert hub.repository("org/normalized_wer", "space").files()["app.py"] == b"user"
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_space_keeps_edited_settings_and_rejects_edited_code(tmp_path):
    assert publish(tmp_path, "space", "--name", "s") == 0
    settings = tmp_path / "spaces/lab/s/space.toml"
    settings.write_text(settings.read_text() + "# A comment\n")
    assert publish(tmp_path, "space", "--name", "s", "--results", "lab/other") == 0
    assert "# A comment" in settings.read_text()
    settings.with_name("app.py").write_text("user")
    assert publish(tmp_path, "space", "--name", "s") == 2


def test_dataset_without_manifest_is_replaced_and_notes_are_kept(tmp_path):
    assert publish(tmp_path, "dataset", "demo", "--language", "eu") == 0
    remove_manifest(tmp_path)
    write_files(tmp_path, {"datasets/lab/demo/data/notes.txt": "user"})
    assert publish(tmp_path, "dataset", "demo", "--language", "es", "--replace") == 0
    data = read_tree(tmp_path / "datasets/lab/demo/data")
    assert sorted(name.partition("/")[0] for name in data) == ["es", "notes.txt"]


@pytest.mark.parametrize("is_update", [False, True])
def test_dataset_can_be_repeated_after_an_interruption_at_any_step(tmp_path, is_update):
    arguments = ["dataset", "demo", "--language", "eu", "--language", "es"]
    assert publish(tmp_path / "expected", *arguments) == 0
    for step, interruption in iterate_interruptions(tmp_path):
        dry_run = tmp_path / str(step)
        if is_update:
            assert publish(dry_run, *arguments[:4]) == 0
        with interruption:
            publish(dry_run, *arguments)
        assert publish(dry_run, *arguments) == 0
        assert read_tree(dry_run) == read_tree(tmp_path / "expected")
    assert step > 4
