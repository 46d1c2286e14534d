import subprocess
import sys
import tomllib

import pytest
from support.fake_hub import TOKEN

from asr_atlas.cli.main import main

pytestmark = pytest.mark.slow

SPACE = "org/asr-atlas"
# Everything that app.py does except serving. Its directory comes first on the path, as on the Hub.
START = """
import sys
from pathlib import Path
import asr_atlas.app.leaderboard
from asr_atlas.app.settings import read_settings
from asr_atlas.benchmarks import find_benchmark

assert find_benchmark("iberian").published
print(read_settings(Path("space.toml")).results)
print(Path(asr_atlas.app.leaderboard.__file__).relative_to(Path.cwd()).as_posix())
"""


def publish(*arguments):
    return main(["publish", "space", "--org", "org", *map(str, arguments)])


def test_dry_run_imports_from_the_files_of_the_space(hub, tmp_path, repository):
    assert publish("--dry-run", tmp_path) == 0
    directory = tmp_path / "spaces" / SPACE
    process = subprocess.run(
        [sys.executable, "-c", START], cwd=directory, env=hub.environment(), capture_output=True, text=True
    )
    assert process.stdout.split() == [
        "hf://datasets/org/asr-atlas-results",
        "asr_atlas/app/leaderboard.py",
    ], process.stderr
    assert "asr-atlas" not in (directory / "requirements.txt").read_text()
    for data in ("corpora/demo", "app/templates"):
        source, copy = repository / "src/asr_atlas" / data, directory / "asr_atlas" / data
        assert {path.name for path in source.iterdir()} == {path.name for path in copy.iterdir()}


def test_update_replaces_the_code_and_keeps_the_operators_edits(hub):
    hub.fail("drop", "/commit/")
    assert publish() == 2
    assert publish() == 0
    space = hub.repository(SPACE, "space")
    assert space.private
    assert not any(TOKEN.encode() in content for content in space.files().values())
    first = space.files()
    edits = {
        "space.toml": first["space.toml"].replace(b"# memory_gb = 8", b"memory_gb = 2"),
        "README.md": b"---\ntitle: Ours\nsdk: gradio\nsdk_version: 1.0.0\n---\nOur words.\n",
        "examples/a.txt": b"ours",
        "asr_atlas/retired.py": b"",
        "app.py": b"old",
    }
    space.commit(first | edits)
    assert publish("--results", "lab/other") == 0
    files = space.files()
    assert files.keys() - first.keys() == {"examples/a.txt"}
    assert files["app.py"] == first["app.py"]
    settings = tomllib.loads(files["space.toml"].decode())
    assert (settings["memory_gb"], settings["results"]) == (2, "hf://datasets/lab/other")
    assert settings["queue"] == "hf://datasets/org/asr-atlas-requests"
    assert b"Our words." in files["README.md"]
    assert b"1.0.0" not in files["README.md"]


def test_another_space_is_not_overwritten(hub, capsys):
    space = hub.add(SPACE, {"app.py": "existing"}, "space", private=True)
    assert publish() == 2
    assert "did not publish" in capsys.readouterr().err
    assert space.files() == {"app.py": b"existing"}
