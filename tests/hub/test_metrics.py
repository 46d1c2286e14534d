import importlib.util
import re

import pytest

from asr_atlas.cli.main import main

pytestmark = pytest.mark.slow

NAMES = ["macro_wer", "normalized_cer", "normalized_wer"]


def test_each_metric_is_a_private_space_that_names_its_owner(hub):
    assert main(["publish", "metrics", "--org", "org"]) == 0
    assert sorted(hub.repositories) == [("space", f"org/{name}") for name in NAMES]
    for name in NAMES:
        space = hub.repository(f"org/{name}", "space")
        assert (space.private, space.sdk) == (True, "gradio")
        assert f"org/{name}".encode() in space.files()["README.md"]
        assert not re.search(rb"(from|import) asr_atlas", space.files()[f"{name}.py"])


def test_one_public_space_stops_all_before_any_upload(hub, capsys):
    hub.add("org/normalized_wer", {}, "space", private=False)
    assert main(["publish", "metrics", "--org", "org"]) == 2
    assert "org/normalized_wer exists and is public" in capsys.readouterr().err
    assert len(hub.repositories) == 1


def test_an_unknown_metric_is_named(capsys, tmp_path):
    assert main(["publish", "metrics", "bleu", "--org", "org", "--dry-run", str(tmp_path)]) == 2
    assert "no metric 'bleu'. Choose from macro_wer" in capsys.readouterr().err


@pytest.mark.parametrize("package", ["utils", "text", "scoring"])
def test_bundle_extracts_to_the_source_files(tmp_path, repository, package):
    main(["publish", "metrics", "macro_wer", "--org", "org", "--dry-run", str(tmp_path)])
    spec = importlib.util.spec_from_file_location(
        "bundle", tmp_path / "spaces/org/macro_wer/bundled_scoring.py"
    )
    spec.loader.exec_module(bundle := importlib.util.module_from_spec(spec))

    def read_files(directory):
        files = [path for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        return {path.relative_to(directory): path.read_bytes() for path in files}

    assert read_files(tmp_path / bundle.__path__[0] / package) == read_files(
        repository / "src/asr_atlas" / package
    )
