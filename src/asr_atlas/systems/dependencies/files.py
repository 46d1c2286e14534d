"""Rules for which files and environment variables can affect the transcripts of a function or command."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from asr_atlas.systems.checkpoint import WEIGHT_SUFFIXES, find_model_files
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.redaction import is_secret_name, redact_secrets

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".rb", ".pl")
CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf")
# A file with one of these suffixes is a dependency only if it is read, and not if it is merely named.
_OUTPUT_SUFFIXES = (".log", ".wav", ".flac", ".mp3", ".db", ".sqlite", ".lock", ".tmp")
_MAX_NAME_LENGTH = 1024

_LIBRARY_PATH = re.compile(
    r"/(?:site-packages|dist-packages|node_modules|__pycache__|lib(?:64)?/python\d[\w.]*)(?:/|$)"
    r"|^/(?:proc|sys|dev)/|/pyvenv\.cfg$"
)
_SYSTEM_PATH = re.compile(r"/(?:usr|etc|lib\w*|s?bin|run|var/(?:lib|cache)|System|Library)/")
_CREDENTIAL_FILE = re.compile(
    r"(?i)(?:^|[-_.])(?:key|apikey|token|secrets?|credentials?|netrc)(?:\.(?:txt|json|ya?ml|toml))?$|\.pem$"
)
_VARIABLE_USE = re.compile(
    r"""(?:environ(?:\.get)?[\[(]\s*["']|getenv\(\s*["']|process\.env\.|\$\{?)([A-Z]\w+)"""
)
# These select hardware or describe the login, and differ between two starts of the same system.
_VOLATILE_VARIABLE = re.compile(
    r"(?:PYTHON|LD_LIBRARY_)?PATH|(?:OLD)?PWD|HOME|USER|HOSTNAME|TMPDIR|(?:LOCAL_)?RANK|WORLD_SIZE"
    r"|(?:SLURM|MASTER|PYTEST)_\w+|\w+_(?:VISIBLE_DEVICES|THREADS)"
)
_MODEL_VARIABLE = re.compile(
    r"MODEL|CONF|CFG|CKPT|CHECKPOINT|WEIGHT|ADAPTER|REVISION|PROMPT|BEAM|TEMPERATURE|DTYPE|LANGUAGE|TASK"
)


def is_library_file(path: Path) -> bool:
    """Return whether `path` belongs to an installed package, the interpreter or the kernel."""
    return bool(_LIBRARY_PATH.search(path.as_posix()))


def is_ignored_file(path: Path, project_path: Path | None) -> bool:
    """Return whether the absolute `path` is a library, cache, system or credential file.

    `project_path` is `path` relative to the user's project, or None for a file outside of it. The project
    itself may be under /usr or ~/.cache.
    """
    if is_library_file(path) or _CREDENTIAL_FILE.search(path.name):
        return True
    if ".cache" in (project_path or path).parent.parts:
        return True
    is_model_input = path.suffix in (".json", ".yaml", ".yml", ".toml", *WEIGHT_SUFFIXES)
    return project_path is None and bool(_SYSTEM_PATH.match(path.as_posix())) and not is_model_input


def is_input_type(path: Path) -> bool:
    """Return whether the suffix of `path` is that of code, configuration, a word list or weights."""
    return path.suffix in (*SCRIPT_SUFFIXES, *CONFIG_SUFFIXES, *WEIGHT_SUFFIXES, ".txt") or _is_dotenv(path)


def compute_file_digest(path: Path) -> str | None:
    """Return a hash of the file's content, without the credentials of a .env file, or None if unreadable."""
    try:
        if not path.is_file():
            return None
        if _is_dotenv(path):
            return compute_digest(redact_secrets(path.read_text("utf-8", "replace")).encode())
        return compute_digest(path)
    except OSError:
        return None


def find_named_files(name: str, directory: Path = Path()) -> list[Path]:
    """Return the files that `name`, an arbitrary string, may denote relative to `directory`.

    For a directory with weights, these are its model files. A configuration file is returned even if it is
    missing, since creating it can change the transcripts too.
    """
    if not name.strip("./~") or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        return []
    # `os.path` returns False for a string that is too long to be a path, where `Path` raises.
    path = directory / os.path.expanduser(name)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        # Kaldi and Vosk keep their models one level down.
        weights = [*find_model_files(path), *path.glob("*/*.mdl"), *path.glob("*/*.fst")]
        # In a directory with source code, JSON and text files may be manifests or results.
        if not weights or any(path.glob("*.py")):
            return weights
        return [*weights, *find_model_files(path, (*CONFIG_SUFFIXES, ".txt", ".model"))]
    if os.path.isfile(path):  # noqa: PTH113
        return [] if path.suffix in _OUTPUT_SUFFIXES else [path]
    return [path] if path.suffix in CONFIG_SUFFIXES and " " not in name else []


def find_neighbouring_files(script: Path) -> Iterator[Path]:
    """Yield the scripts next to `script`, and the inputs there or in the working directory that they mention.

    This is the estimate for a process whose system calls cannot be traced.
    """
    scripts = [path for path in script.parent.iterdir() if path.suffix in SCRIPT_SUFFIXES and path.is_file()]
    yield from scripts
    source = "\n".join(path.read_text("utf-8", "replace") for path in scripts)
    for path in {*script.parent.iterdir(), *Path().iterdir()}:
        if path.stem in source and (path.is_dir() or is_input_type(path)):
            yield from find_named_files(str(path))


def find_variable_names(script: Path) -> set[str]:
    """Return the environment variables that `script` reads, except credentials and volatile ones."""
    names = _VARIABLE_USE.findall(script.read_text("utf-8", "replace"))
    return {name for name in names if not is_secret_name(name) and not _VOLATILE_VARIABLE.fullmatch(name)}


def is_model_variable(name: str, value: str | None) -> bool:
    """Return whether an environment variable selects a model, a decoding setting or an input file."""
    return bool(_MODEL_VARIABLE.search(name) or (value and find_named_files(value)))


def _is_dotenv(path: Path) -> bool:
    return path.name.startswith(".env") or path.suffix == ".env"
