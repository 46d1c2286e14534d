import pytest
from gradio_client import Client
from support.leaderboard import serve_leaderboard

from asr_atlas.app.tabs.submit import AttemptLimiter
from asr_atlas.utils.errors import InputError


def test_attempts_are_limited_per_client():
    limit = AttemptLimiter(2)
    for client in "aab":
        limit.record_attempt(client)
    with pytest.raises(InputError, match="2 attempts"):
        limit.record_attempt("a")


@pytest.mark.slow
def test_forged_forwarded_address_does_not_evade_the_limit(tmp_path):
    with serve_leaderboard(queue=str(tmp_path), attempts_per_visitor_per_hour=1) as url:

        def submit_from(forwarded):
            client = Client(url, headers={"X-Forwarded-For": forwarded}, verbose=False)
            return client.predict("no id", "", "iberian", "none", [], api_name="/submit")

        # A proxy appends the address that it sees to the client's header.
        assert "as owner/name" in submit_from("192.0.2.1, 203.0.113.7")
        assert "Try again in an hour" in submit_from("192.0.2.2, 203.0.113.7")
        assert "as owner/name" in submit_from("192.0.2.2, 203.0.113.8")
