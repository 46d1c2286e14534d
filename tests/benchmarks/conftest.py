import pytest
from support.corpus_host import host  # noqa: F401
from support.fake_hub import hub  # noqa: F401


@pytest.fixture(autouse=True)
def _use_local_servers(request):
    request.getfixturevalue("host")
