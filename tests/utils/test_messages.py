"""The shared wording of validation errors, Hub errors, counts and lists."""

from typing import Literal

import httpx2
import pytest
from huggingface_hub import errors
from pydantic import BaseModel, PositiveInt

from asr_atlas.utils.errors import InputError, Option, ServiceError
from asr_atlas.utils.formatting import format_count, join_words, select_distinct_names
from asr_atlas.utils.hub import HubError, is_repo_id, translate_hub_errors
from asr_atlas.utils.validation import validate_model


class Config(BaseModel, extra="forbid"):
    format_version: Literal[1] = 1
    sizes: list[PositiveInt]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sizes": [1, -1]}, r"a\.toml: sizes, entry 2 is -1: input should be greater than 0\. Fix it\."),
        ({}, "sizes: field required"),
        ({"sizes": [], "size": 1}, r"size: there is no such key \(choose from format_version, sizes\)"),
        (b'{"format_version": 2}', "newer asr-atlas"),
        (b"{", r"a\.toml: invalid JSON"),
    ],
)
def test_validation_error_names_the_source_the_key_and_the_value(values, message):
    with pytest.raises(InputError, match=message):
        validate_model(Config, values, "a.toml", remedy="Fix it.")


def test_validation_error_in_an_option_names_the_option():
    with pytest.raises(InputError, match=r"^`sizes` is 3") as caught:
        validate_model(Config, {"sizes": 3}, "a.toml", option_names=["sizes"])
    assert caught.value.options == ["sizes"]


def make_http_error(status, error_class=errors.HfHubHTTPError):
    return error_class("failed", response=httpx2.Response(status, request=httpx2.Request("GET", "/")))


@pytest.mark.parametrize(
    ("cause", "expected_class", "message"),
    [
        (make_http_error(403), InputError, "answered 403"),
        (make_http_error(403, errors.GatedRepoError), InputError, "is gated"),
        (make_http_error(404, errors.RevisionNotFoundError), InputError, "Check `revision`"),
        (make_http_error(429), ServiceError, "too many requests"),
        (make_http_error(503), ServiceError, "answered 503"),
        (httpx2.ConnectError("no route"), ServiceError, "no route"),
        (errors.LocalEntryNotFoundError("not cached"), ServiceError, "not cached"),
        (errors.OfflineModeIsEnabled(), InputError, "HF_HUB_OFFLINE"),
    ],
)
def test_wrapped_hub_failure_is_an_input_error_or_a_service_error(cause, expected_class, message):
    remedies = {"revision": ("Check ", Option("revision"))}
    with (
        pytest.raises(HubError, match=f"^Cannot read org/name: .*{message}") as caught,
        translate_hub_errors("read", "org/name", remedies=remedies),
    ):
        raise RuntimeError from cause
    assert isinstance(caught.value, expected_class)


def test_unrelated_error_is_not_attributed_to_the_hub():
    with pytest.raises(KeyError), translate_hub_errors("read", "org/name"):
        raise KeyError


def test_repo_id_has_an_owner_and_a_name():
    names = ["org/whisper-v3.1", "name", "a/b/c", "./a", "a/b.", "a/b c", "a/b\n"]
    assert list(filter(is_repo_id, names)) == ["org/whisper-v3.1"]


def test_counts_are_pluralized_and_lists_are_joined():
    assert [format_count(count, "clip") for count in (0, 1, 2000)] == ["0 clips", "1 clip", "2,000 clips"]
    joined = [join_words("abcd"[:size], max_count=3) for size in (0, 1, 3, 4)]
    assert joined == ["", "a", "a, b and c", "a, b, c and 1 more"]
    assert join_words("ab", conjunction="or") == "a or b"


def test_first_scheme_with_distinct_names_is_selected():
    assert select_distinct_names(["a", "a"], ["", "b"], ["x", "y"], ["long/x", "long/y"]) == ["x", "y"]
    assert select_distinct_names(["a", "a"], ["b", "b"]) == ["b", "b"]
