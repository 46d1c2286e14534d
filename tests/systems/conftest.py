import ipaddress
import os
import socket
from functools import cache

import pytest

_SERVICE_SETTINGS = ("ELEVENLABS_", "AZURE_", "GOOGLE_", "VATIS_", "OPENAI_", "ASR_ATLAS_ENDPOINT")


@pytest.fixture(autouse=True)
def restrict_to_loopback(monkeypatch):
    """Hide a developer's service keys and proxies, and fail a test that resolves a non-loopback host."""
    for name in list(os.environ):
        if name.startswith(_SERVICE_SETTINGS) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    getaddrinfo = socket.getaddrinfo

    def get_loopback_address(host, *arguments, **settings):
        try:
            is_loopback = ipaddress.ip_address(host).is_loopback
        except ValueError:
            is_loopback = False
        if not is_loopback:
            pytest.fail(f"a test tried to reach {host}")
        return getaddrinfo(host, *arguments, **settings)

    monkeypatch.setattr(socket, "getaddrinfo", get_loopback_address)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function that returns the directory of a family's tiny checkpoint. Copy it before changing it."""
    from support.tiny_models import build_tiny_model

    return cache(
        lambda family, **changes: build_tiny_model(family, tmp_path_factory.mktemp(family), **changes)
    )


@pytest.fixture(scope="session", autouse=True)
def conversion_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("assets")
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(directory))
        yield directory
