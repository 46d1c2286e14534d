"""Observes the files that a command and its child processes open, with strace or else by an estimate."""

import logging
import os
import re
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path

from asr_atlas.systems.checkpoint import WEIGHT_SUFFIXES
from asr_atlas.systems.dependencies.files import SCRIPT_SUFFIXES, find_named_files, find_neighbouring_files
from asr_atlas.systems.dependencies.log import Accesses, DependencyLog
from asr_atlas.utils.errors import Option

logger = logging.getLogger(__name__)

# -DD keeps the command a direct child of this process, which then need not wait for servers that it starts.
# -f and --seccomp-bpf follow child processes, and stop them only at the selected system calls.
# -qq, -y and -xx print no messages, the directory of each descriptor, and strings in hexadecimal.
_STRACE = "strace -DD -f --seccomp-bpf -e trace=/^(open|rename|execve) -qq -y -xx".split()
_HEX_STRING = r"(?:\\x[0-9a-f]{2})+"
# A path argument, after the directory that it is relative to.
_PATH_ARGUMENT = re.compile(rf'(?:<({_HEX_STRING})>, )?"({_HEX_STRING})"')
_SYSTEM_CALL = re.compile(r"\d+ +(\w+)\(")
_WRITE_FLAG = re.compile(r"O_(?:WRONLY|CREAT|TRUNC|APPEND)")


class CommandTracer:
    """Adds the files of the command called `name`, which runs `program` with `arguments`, to `self.log`."""

    def __init__(self, name: str, program: str, arguments: Sequence[str], log_name: str) -> None:
        # curl and argparse treat the text after "@" as a file name.
        values = (word.rpartition("=")[2].removeprefix("@") for word in arguments)
        self._name, self._argument_values = name, [value for value in values if "{" not in value]
        paths = (path for value in self._argument_values for path in find_named_files(value))
        self._entry_files = [path for path in paths if path.suffix in (*SCRIPT_SUFFIXES, *WEIGHT_SUFFIXES)]
        roots = {}
        if os.sep in program:
            self._entry_files.append(Path(program))
            # An interpreter's directory is unrelated to the user's files.
            if Path(program).parent.name != "bin":
                roots["program"] = Path(program).parent
        for index, value in enumerate(self._argument_values, 1):
            if os.path.lexists(value) or Path(value).is_absolute():
                roots[f"argument {index}"] = Path(value).parent
        self.log = DependencyLog(log_name, roots, self._entry_files)
        self._observed_languages: set[Hashable] = set()
        self._is_privileged = self._has_warned = False

    def run(self, execute: Callable[[list[str]], str], words: list[str], languages: Hashable) -> str:
        """Return `execute(words)`, and log the files that the command accesses.

        Tracing is slow, so a command is traced only until it succeeds once for each value of `languages`.
        """
        if languages in self._observed_languages:
            return execute(words)
        is_traced = not self._is_privileged and is_strace_usable()
        started_ns = time.time_ns()
        with tempfile.TemporaryDirectory() as directory:
            trace_path = Path(directory, "trace")
            try:
                output = execute([*_STRACE, "-o", str(trace_path), "--", *words] if is_traced else words)
                self._observed_languages.add(languages)
                return output
            except RuntimeError:
                if not any(map(_is_privileged, self._read_trace(trace_path).read)):
                    raise
            finally:
                with self.log.timer.measure():
                    accesses = self._read_trace(trace_path) if is_traced else self._estimate_accesses()
                    # An untraced server or container may read the named files on behalf of the command.
                    for word in (*self._argument_values, *words[1:]):
                        accesses.read.update(find_named_files(word.rpartition("=")[2]))
                    self.log.add(accesses, started_ns)
        # The command failed and ran a set-user-ID program, so it is repeated without strace.
        self._is_privileged = True
        return self.run(execute, words, languages)

    def _read_trace(self, trace_path: Path) -> Accesses:
        accesses = Accesses()
        for line in trace_path.read_text("ascii", "replace").splitlines() if trace_path.exists() else ():
            call, arguments = _SYSTEM_CALL.match(line), _PATH_ARGUMENT.findall(line)
            if not call or not arguments:
                continue
            is_rename = call[1].startswith("rename")
            # The destination of a rename is its last path.
            directory, name = map(_decode_string, arguments[-1 if is_rename else 0])
            path = self.log.get_path(name, Path(directory).absolute())
            if path.suffix == ".pyc" and path.parent.name == "__pycache__":
                # The name includes the version of the command's interpreter, which may not be ours.
                accesses.read.add(path.parents[1] / f"{path.name.partition('.')[0]}.py")
            elif is_rename or _WRITE_FLAG.search(line):
                accesses.written.add(path)
            else:
                accesses.read.add(path)
        return accesses

    def _estimate_accesses(self) -> Accesses:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s cannot be traced with strace, so resuming checks only the files on its command line and "
                "next to its scripts. Use %s after changing any other file that it reads.",
                self._name,
                Option("overwrite", True),
            )
        scripts = [path for path in self._entry_files if path.suffix in SCRIPT_SUFFIXES]
        return Accesses(read={path for script in scripts for path in find_neighbouring_files(script)})


@cache
def is_strace_usable() -> bool:
    """Return whether strace is installed and permitted to trace a child process."""
    if shutil.which("strace") is None:
        return False
    result = subprocess.run([*_STRACE, "-o", os.devnull, "--", "true"], capture_output=True, check=False)
    return not result.returncode and not result.stderr


def _is_privileged(path: Path) -> bool:
    """Return whether `path` is a set-user-ID program such as sudo, which loses its privileges if traced."""
    is_file = os.path.isfile(path)  # noqa: PTH113 - `Path.is_file` raises for some invalid names
    return is_file and bool(path.stat().st_mode & stat.S_ISUID or path.name == "snap-confine")


def _decode_string(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))
