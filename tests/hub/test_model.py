import shutil

import pytest
from support.published import format_requests
from support.tiny_models import build_tiny_model

from asr_atlas import evaluate_model
from asr_atlas.cli.main import main
from asr_atlas.submissions.validation import validate_submitted_model

pytestmark = pytest.mark.slow

SECRET = "zarzamora"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = shutil.copytree(
        build_tiny_model("whisper", tmp_path_factory.mktemp("model")),
        tmp_path_factory.mktemp("out") / "mi módelo",
    )
    for name in ("test/scores.json", "training/record.json", "predictions.json", "training_args.bin"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(SECRET)
    return directory


def publish(*arguments):
    return main(["publish", "model", "--org", "org", *map(str, arguments)])


def test_the_model_alone_is_published_and_can_be_submitted(hub, model_directory, tmp_path, capsys):
    hub.add("org/mi-modelo", {"model-00001-of-00002.safetensors": b"earlier"})
    assert publish(model_directory, "--public") == 0
    assert SECRET not in format_requests(hub)
    assert "'predictions.json', 'test', 'training', 'training_args.bin'" in capsys.readouterr().err
    repository = hub.repository("org/mi-modelo", "model")
    assert [name for name in repository.files() if "safetensors" in name] == ["model.safetensors"]
    assert validate_submitted_model("org/mi-modelo", "", 1) == ("org/mi-modelo", repository.refs["main"])
    scores = evaluate_model([model_directory, "org/mi-modelo"], "demo", language="eu", limit=1, out=tmp_path)
    local, published = scores["systems"]
    assert published["complete"]
    assert published["char"] == local["char"]


def test_model_is_private_by_default(hub, model_directory):
    assert publish(model_directory, "--name", "draft") == 0
    assert hub.repository("org/draft", "model").private


def test_directory_without_weights_is_rejected(hub, tmp_path, capsys):
    assert publish(tmp_path, "--name", "empty") == 2
    assert "no weights in safetensors" in capsys.readouterr().err
    assert not hub.repositories
