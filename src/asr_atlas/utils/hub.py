"""The Hugging Face Hub: repository ids, the local cache, and errors that state a remedy."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from .errors import AtlasError, InputError, MessagePart, ServiceError

LOGIN_REMEDY = "Run `hf auth login` with a write token, or set HF_TOKEN"

_REPO_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(?<!\.)", re.ASCII)
_RESUME = "then try again to resume."
_CHECK_NETWORK = f"Check the network, {_RESUME}"
_REMEDIES_BY_STATUS = {
    401: f"the token is missing or no longer valid. {LOGIN_REMEDY}.",
    403: "the token lacks permission. Check the owner's name, your role there and the token's permissions.",
    404: "there is no such repository or file, or the token cannot access it. Check the name.",
    429: f"too many requests. Wait a few minutes, {_RESUME}",
}

type _Remedies = Mapping[Literal["repository", "revision", "file"], str | tuple[MessagePart, ...]]


class HubError(AtlasError):
    """A failed Hub request. `status` is the HTTP status, or None if there was no response."""

    def __init__(self, *parts: MessagePart, status: int | None = None) -> None:
        super().__init__(*parts)
        self.status = status


class HubRequestError(HubError, InputError):
    """The request cannot succeed until the user corrects a name, a token or a setting."""


class HubServiceError(HubError, ServiceError):
    """The Hub or the network failed, so the same request may succeed later."""


def is_repo_id(name: str) -> bool:
    """Return whether `name` has the form OWNER/NAME of a Hub repository."""
    return bool(_REPO_ID.fullmatch(name))


def get_cache_directory(namespace: str, subdirectory: str) -> Path:
    """Create and return asr-atlas/`namespace`/`subdirectory` in the Hugging Face assets cache."""
    from huggingface_hub import cached_assets_path, constants

    return cached_assets_path("asr-atlas", namespace, subdirectory, assets_dir=constants.HF_ASSETS_CACHE)


@contextmanager
def translate_hub_errors(action: str, name: str, *, remedies: _Remedies | None = None) -> Iterator[None]:
    """Raise a `HubError` for any failure of `huggingface_hub` or the network in the block.

    Args:
        action: Completes "Cannot ... NAME", as "upload to" does.
        name: The repository or file that the block accesses.
        remedies: The message, or its parts, for a repository, revision or file that is not found.
    """
    try:
        yield
    except AtlasError:
        raise
    except Exception as error:
        if translated := _translate(error, f"Cannot {action} {name}: ", remedies or {}):
            raise translated from error
        raise


def _translate(error: BaseException, prefix: str, remedies: _Remedies) -> HubError | None:
    import httpx2
    from huggingface_hub import errors

    match error:
        case errors.GatedRepoError():
            remedy = "it is gated. Accept its terms on the Hub, and run `hf auth login`."
            return HubRequestError(prefix, remedy, status=error.response.status_code)
        case errors.HfHubHTTPError():
            status = error.response.status_code
            not_found_remedy = {
                errors.RepositoryNotFoundError: remedies.get("repository"),
                errors.RevisionNotFoundError: remedies.get("revision"),
                errors.RemoteEntryNotFoundError: remedies.get("file"),
            }.get(type(error))
            if not_found_remedy:
                parts = [not_found_remedy] if isinstance(not_found_remedy, str) else not_found_remedy
                return HubRequestError(prefix, *parts, status=status)
            error_class = HubServiceError if status == 429 or status >= 500 else HubRequestError
            return error_class(prefix, _describe_response(status, error.server_message), status=status)
        case errors.OfflineModeIsEnabled():
            return HubRequestError(prefix, "HF_HUB_OFFLINE is set. Unset it.")
        case errors.HFValidationError():
            return HubRequestError(prefix, f"that is not a repository id. {error}")
        # The client parses some responses before it checks their status, and those of an outage are not JSON.
        case json.JSONDecodeError():
            return HubServiceError(prefix, f"the Hub's response is not JSON. Wait, {_RESUME}")
    # The client wraps some failures once or twice, and the cause is the more specific.
    if error.__cause__ and (translated := _translate(error.__cause__, prefix, remedies)):
        return translated
    if isinstance(error, errors.LocalEntryNotFoundError | httpx2.HTTPError | ConnectionError):
        reason = str(error).partition("\n")[0]
        return HubServiceError(prefix, f"the connection to the Hub failed ({reason}). {_CHECK_NETWORK}")
    return None


def _describe_response(status: int, server_message: str | None) -> str:
    description = f"the Hub answered {status}"
    if server_message:
        description += f" ({server_message})"
    remedy = f"try later, {_RESUME}" if status >= 500 else _REMEDIES_BY_STATUS.get(status)
    return f"{description}: {remedy}" if remedy else f"{description}."
