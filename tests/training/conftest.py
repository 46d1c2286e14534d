import gc

import pytest
from support.tiny_models import build_tiny_model
from support.tone_speech import make_tone_corpus


@pytest.fixture(autouse=True)
def freeze_garbage_collection():
    """The Trainer collects garbage at each start, which would traverse every imported object."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    """Drawing a report's charts takes longer than training these models, and has its own tests."""
    monkeypatch.setattr("asr_atlas.api.evaluation.write_run_page", lambda results, path: path.touch())


@pytest.fixture(scope="session")
def ctc(tmp_path_factory):
    """With dropout, LayerDrop and SpecAugment, so that its training depends on every random state."""
    return build_tiny_model("wav2vec2", tmp_path_factory.mktemp("models") / "ctc", norm="layer")


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return build_tiny_model("whisper", tmp_path_factory.mktemp("models") / "whisper")


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    return make_tone_corpus(tmp_path_factory.mktemp("data"))
