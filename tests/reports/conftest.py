import json

import pytest
from support.runs import make_runs

from asr_atlas.cli.main import main


@pytest.fixture
def run_command(capsys):
    """Run `asr-atlas`, and return its output, parsed if it is JSON, or its standard error if it fails."""

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        output = capsys.readouterr()
        if status:
            return output.err
        return json.loads(output.out) if "--json" in arguments else output.out

    return run


@pytest.fixture(scope="session")
def three_systems(tmp_path_factory):
    """An output directory and its results. `good` and `near` do not differ significantly."""
    directory = tmp_path_factory.mktemp("reports") / "out"
    rates = {"org/good": 0.1, "org/near": 0.101, "org/poor": 0.5}
    return directory, make_runs(directory, rates, clips=180, languages=("es", "eu", "zh-TW"), speakers=12)
