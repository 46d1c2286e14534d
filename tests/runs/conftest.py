import pytest


@pytest.fixture(autouse=True)
def skip_report(request, monkeypatch):
    """Drawing a report's charts takes longer than these runs, so only the slow tests do it."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("asr_atlas.api.evaluation.write_run_page", lambda results, path: path.touch())
