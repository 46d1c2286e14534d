import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Test processes run side by side, and torch's threads would spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Libraries would otherwise report each load to an outside host.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

REPOSITORY = Path(__file__).resolve().parents[1]


def pytest_collection_finish():
    # Each run ends with a garbage collection, which would otherwise walk every library that a test imports.
    gc.freeze()


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY


@pytest.fixture(scope="session")
def shared_data():
    """Public test files, read in place next to the checkout."""
    directory = REPOSITORY.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the shared test data is absent")
    return directory
