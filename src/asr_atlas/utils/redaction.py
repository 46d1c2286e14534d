"""Removing credentials and absolute paths from text that is stored, logged or published."""

import hashlib
import os
import re
import shlex

REDACTED = "***"

# A name that ends like this always introduces a credential: --api-key, HF_TOKEN, "client_secret".
_SECRET_NAME = re.compile(
    r"(?i:(?:api|access|secret|private|subscription|licen[cs]e|auth|account|client|app|endpoint)[-_.]?key"
    r"|(?:^|api|access|auth|bearer|hf|hub|session|refresh|security|private)[-_.]?token"
    r"|secret|passw(?:or)?d|passphrase|credentials?|authorization|(?:^|[-_.])(?:auth|bearer|cookie|jwt))$"
    r"|(?:^|_)(?:KEY|TOKEN|PASS|PAT)$"
)
# These also name ordinary arguments (--text-key, --eos-token), so the value must match too.
_AMBIGUOUS_NAME = re.compile(r"(?i:(?:^|[-_.])(?:key|token|pass|pwd|sig|signature))$|[a-z](?:Key|Token)$")
_CREDENTIAL_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s<>]{6,}|(?=.*[A-Z-])[^\s<>]{12,}|\d{8,}")

_VALUE = r"""(?:(?<=['"])[^'"\n]+(?=['"])|[^\s'"&]+)"""
_SCHEME = r"(?i:(?:Bearer|Basic|Token|Api-?Key|Key) +)?"
# The value is in a lookahead, so that a pair inside another pair's value is found too.
_NAMED_VALUES = [
    re.compile(rf"""(?<![\w-])--?(?P<name>\w[\w.-]*)(?=['"]?,? +(?!-)['"]?{_SCHEME}(?P<value>{_VALUE}))"""),
    re.compile(
        rf"""(?<![\w.-])-{{0,2}}(?P<name>\w[\w.-]*)(?=['"]?(?:=|: *| = )['"]?{_SCHEME}(?P<value>{_VALUE}))"""
    ),
]
# Credentials that are recognized without a name: in a URL, after curl's -u, "Bearer" or a short flag.
_UNNAMED_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"://(?P<value>[^\s/'\"]+)@",
        r"(?<![\w-])(?:-u ?|--(?:proxy-)?user[ =])['\"]?[^\s:'\"]*:(?P<value>[^\s'\"]+)",
        r"\b[Bb]earer +(?P<value>(?=[\w.~+/=-]*[\d_-])[\w.~+/=-]{6,})",
        r"(?<![\w-])-[kKtp] +['\"]?(?P<value>(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[A-Za-z\d]{20,})(?![^\s'\"])",
        # The prefixes of OpenAI, ElevenLabs, Groq, Hugging Face, GitHub, Google and AWS keys, and a JWT.
        r"(?<![A-Za-z\d])(?P<value>(?:sk[-_]|gsk_)(?=[\w-]*[\dA-Z])[\w-]{16,}|(?:hf|gh[pousr])_[A-Za-z\d]{20,}"
        r"|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|AKIA[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
# A shorter value could be an ordinary word, so it is replaced only where its name introduces it.
_MIN_REPEATED_SECRET_LENGTH = 8

_PATH_ROOT = r"(?:file://)?(?:/|[A-Za-z]:[\\/]|\\\\)"
# After these roots one component is enough, whereas "/word" alone is often not a path.
_NAMED_ROOT = r"(?:~[\w.-]*/|\$HOME/|\$\{HOME\}/|%USERPROFILE%[\\/]|[A-Za-z]:\\|(?<!:)//(?=\w+[\w.-]*/))"
_PATH_CHARACTER = r"""[^\s/\\'"`<>|:;,()\[\]]"""
# A directory's name may have spaces, unless its first word already ends like a file's name.
_DIRECTORY = rf"{_PATH_CHARACTER}+(?:(?<!\.\w\w)(?<!\.\w\w\w)(?: (?!-){_PATH_CHARACTER}+){{1,3}})?[\\/]+"
# The first two alternatives match quoted paths, which may contain any spaces.
_ABSOLUTE_PATH = re.compile(
    rf"""(?<=['"]){_PATH_ROOT}(?:[^'"\n/\\]+[\\/]+)+[^'"\n/\\]+(?=['"])"""
    rf"""|(?<=['"]){_NAMED_ROOT}[^'"\n]+(?=['"])"""
    rf"""|(?<![^\s'"`=:,;@(\[>])(?:{_PATH_ROOT}(?:{_DIRECTORY})+|{_NAMED_ROOT}(?=\S)(?:{_DIRECTORY})*)"""
    rf"{_PATH_CHARACTER}*"
)
_HOME_DIRECTORY = re.compile(rf"{_PATH_ROOT}(?:home|Users)[\\/]+[^\\/]+[\\/]*")


def redact(text: str) -> str:
    """Return `text` with credentials replaced by `***` and each absolute path shortened to `.../NAME`.

    The function is idempotent. Do not apply it to transcripts, in which such patterns are ordinary text.
    """
    return _ABSOLUTE_PATH.sub(lambda match: f".../{_get_base_name(match[0])}", redact_secrets(text))


def redact_secrets(text: str, context: str = "") -> str:
    """Return `text` with credentials replaced by `***`.

    A credential is the value of an option, variable, header or URL parameter that is named like one, the user
    information of a URL, a key with a vendor's prefix, or the value of such an environment variable.
    Credentials in `context`, such as the command line that printed `text`, are replaced in `text` too.
    """
    spans = _find_secret_spans(text)
    secrets = {text[start:end] for start, end in spans} | find_secrets(context) | find_environment_secrets()
    for start, end in reversed(spans):
        text = text[:start] + REDACTED + text[end:]
    return replace_secrets(text, secrets)


def find_secrets(text: str) -> set[str]:
    """Return the credentials in `text`, including the password alone of a `user:password` pair."""
    values = {text[start:end] for start, end in _find_secret_spans(text)}
    return values | {value.partition(":")[2] for value in values if ":" in value}


def find_environment_secrets() -> set[str]:
    """Return the values of the environment variables that are named like credentials."""
    return {
        value
        for name, value in os.environ.items()
        if is_secret_name(name) and _CREDENTIAL_VALUE.fullmatch(value) and not value.startswith("/")
    }


def replace_secrets(text: str, secrets: set[str]) -> str:
    """Return `text` with `***` for each of `secrets` that is too long to be an ordinary word."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_REPEATED_SECRET_LENGTH:
            text = text.replace(secret, REDACTED)
    return text


def is_secret_name(name: str) -> bool:
    """Return whether an option or environment variable called `name` always holds a credential."""
    return bool(_SECRET_NAME.search(name))


def redact_model_name(model: str) -> str:
    """Return the name under which `model`, a value of --model or --translate, is recorded and shown.

    Credentials become `***`, so rotating a key keeps the name. Absolute paths lose their directories, and
    a hash of them is appended, so `/a/best` and `/b/best` keep different names. The function is idempotent.
    """
    model = redact_secrets(model)
    kind, _, target = model.partition(":")
    if kind == "command":
        shortened = f"command:{_shorten_command(target)}"
    elif kind in ("python", "ctranslate2", "espnet"):
        shortened = f"{kind}:{_shorten_path(target)}"
    else:
        shortened = _shorten_path(model)
    if shortened == model:
        return model
    return f"{shortened} [{hashlib.sha256(model.encode(errors='replace')).hexdigest()[:6]}]"


def has_shortened_path(name: str) -> bool:
    """Return whether a system's `name` has the hash that `redact_model_name` puts in place of directories."""
    return bool(re.search(r" \[[0-9a-f]{6}\]", name))


def _shorten_command(line: str) -> str:
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    # Each word is searched in quotes, so that a path in it may contain spaces.
    shortened = [
        _ABSOLUTE_PATH.sub(lambda match: _get_base_name(match[0]), f"'{word}'")[1:-1] for word in words
    ]
    if shortened == words:
        return line
    return " ".join(shlex.quote(word) if " " in word else word for word in shortened)


def _shorten_path(path: str) -> str:
    return _get_base_name(path) if re.match(f"{_PATH_ROOT}|{_NAMED_ROOT}", path) else path


def _get_base_name(path: str) -> str:
    # The last component of a home directory is the user's name.
    return "~" if _HOME_DIRECTORY.fullmatch(path) else re.split(r"[\\/]", path.rstrip("\\/"))[-1]


def _find_secret_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end index of each credential, sorted and without overlaps."""
    spans = [match.span("value") for pattern in _UNNAMED_VALUES for match in pattern.finditer(text)]
    spans += [
        match.span("value")
        for pattern in _NAMED_VALUES
        for match in pattern.finditer(text)
        if _is_secret(match["name"], match["value"])
    ]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _is_secret(name: str, value: str) -> bool:
    # A switch such as --no-auth takes no value, and a placeholder such as {audio} is not a credential.
    if name.startswith("no-") or value.startswith("{"):
        return False
    return is_secret_name(name) or bool(_AMBIGUOUS_NAME.search(name) and _CREDENTIAL_VALUE.fullmatch(value))
