import re
import tomllib

import pytest

from asr_atlas.app.settings import Settings, read_settings
from asr_atlas.utils.errors import InputError


@pytest.mark.parametrize(
    ("text", "message"),
    [("memory = 3", "memory: there is no such key"), ("memory_gb = -1", "memory_gb is -1"), ("a b", "TOML")],
)
def test_invalid_setting_is_named(tmp_path, text, message):
    (tmp_path / "space.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_settings(tmp_path / "space.toml")


def test_paths_are_relative_to_the_file_and_overrides_win(tmp_path):
    (tmp_path / "space.toml").write_text('results = "runs"\nqueue = "hf://datasets/a/b"\nmemory_gb = 2')
    settings = read_settings(tmp_path / "space.toml", memory_gb=3, device=None)
    assert (settings.results, settings.queue) == (str(tmp_path / "runs"), "hf://datasets/a/b")
    assert settings.memory_gb == 3


def test_space_files_match_the_default_settings_and_the_dependencies(repository):
    space = repository / "spaces" / "leaderboard"
    shown = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = )", "", (space / "space.toml").read_text()))
    assert Settings(**shown | dict.fromkeys(["results", "queue", "examples"])) == Settings()
    project = tomllib.loads((repository / "pyproject.toml").read_text())["project"]
    needed = {*project["dependencies"], *project["optional-dependencies"]["app"]}
    assert not needed - set((space / "requirements.txt").read_text().splitlines())
