"""Fixtures for a model that can be submitted."""

import pytest


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    from support.tiny_models import build_tiny_model

    return build_tiny_model("whisper", tmp_path_factory.mktemp("model"))


@pytest.fixture
def checkpoint(hub, tiny_whisper):
    """The commit of a real, tiny model named "org/tiny" on the fake Hub."""
    return hub.add("org/tiny", tiny_whisper).refs["main"]
