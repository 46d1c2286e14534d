"""Observes the files that a Python function uses, through the interpreter's audit and monitoring events."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from threading import Lock
from types import CodeType, FrameType, ModuleType
from typing import Any

from asr_atlas.systems.checkpoint import WEIGHT_SUFFIXES
from asr_atlas.systems.dependencies import files
from asr_atlas.systems.dependencies.log import Accesses, DependencyLog

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[2]}{os.sep}"
# Python reserves 0, 1, 2 and 5 for debuggers, coverage tools, profilers and optimizers.
_MONITORING_TOOL_ID = 4
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_AUDITED_EVENTS = {"open", "os.rename", "os.putenv", "os.system", "sqlite3.connect", "subprocess.Popen"}

# The tracers that receive audit events and call events. A tracer is listed once for each call in progress.
_auditing_tracers: list["PythonTracer"] = []
_inspecting_tracers: list["PythonTracer"] = []
_inspection_lock = Lock()


def call_user_code[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`. Tracers observe only what happens below this frame."""
    return function(*arguments)


class PythonTracer:
    """Adds the files that user code accesses to `log`.

    The audit hook sees every file that Python opens, but none that native code opens, such as ONNX weights.
    With `inspects_code`, the strings in the user's code are therefore inspected for paths as well.
    """

    def __init__(self, log: DependencyLog, *, inspects_code: bool) -> None:
        _install_hooks()
        self._log, self._inspects_code, self._lock = log, inspects_code, Lock()
        self._accesses = Accesses()
        # Strings that may be paths, each with the directory that it may be relative to.
        self._names: set[tuple[str, Path]] = set()
        self._inspected: set[CodeType | Path] = set()
        self._observed_languages: set[str | None] = set()

    @contextmanager
    def trace_call(self, language: str | None) -> Iterator[None]:
        """Observe the call in the block. Inspection is slow, so it stops after a success in `language`."""
        with self.trace(self._inspects_code and language not in self._observed_languages, time.time_ns()):
            yield
        self._observed_languages.add(language)

    @contextmanager
    def trace(self, inspects_code: bool, call_started_ns: int | None = None) -> Iterator[None]:
        """Observe the user code in the block, and then add its accesses to the log."""
        _auditing_tracers.append(self)
        if inspects_code:
            _set_inspecting(self, True)
        try:
            yield
        finally:
            _auditing_tracers.remove(self)
            if inspects_code:
                _set_inspecting(self, False)
            with self._log.timer.measure():
                self._log.add(self._pop_accesses(), call_started_ns)

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Collect the file or variable of one of `_AUDITED_EVENTS`."""
        match event, arguments:
            case "os.putenv", (variable, _):
                self._accesses.assigned_variables.add(os.fsdecode(variable))
            case "os.system", (command,):
                self._add_command([os.fsdecode(command)], Path.cwd())
            case "subprocess.Popen", (_, words, directory, _):
                self._add_command(list(map(os.fsdecode, words)), Path.cwd() / (directory or ""))
            case "open", (file, _, flags):
                self._add_file(file, is_written=bool(flags & _WRITE_FLAGS))
            case ("os.rename", (_, file, *_)) | ("sqlite3.connect", (file,)):
                self._add_file(file, is_written=True)

    def inspect_frame(self, frame: FrameType, argument: object) -> None:
        """Collect the strings, paths and modules in the user's `frame`, and its call's first `argument`."""
        code, directory = frame.f_code, Path(frame.f_code.co_filename).parent
        values = [argument, *frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
        if code not in self._inspected:
            self._inspected.add(code)
            values += [code.co_filename, *code.co_consts]
        for value in values:
            # `isinstance` would run the `__class__` property of a lazy proxy.
            if issubclass(type(value), ModuleType):
                self._add_name(vars(value).get("__file__") or "", directory)
            elif issubclass(type(value), str | Path):
                self._add_name(str(value), directory)

    def _add_file(self, file: str | bytes | int, *, is_written: bool) -> None:
        if isinstance(file, int):  # A file descriptor.
            return
        name = os.fsdecode(file)
        if name.endswith(".pyc") and not is_written:
            name = source_from_cache(name)
        with self._lock:
            paths = self._accesses.written if is_written else self._accesses.read
            paths.add(self._log.get_path(name, Path.cwd()))

    def _add_command(self, words: list[str], directory: Path) -> None:
        """Estimate the files of a child process, which the audit hook cannot observe."""
        # A word may be a whole command line for a shell.
        for word in {*words, *" ".join(words).split()}:
            name = word.strip("\"'").rpartition("=")[2]
            self._add_name(name, directory)
            if name.endswith(files.SCRIPT_SUFFIXES) and (script := directory / name) not in self._inspected:
                self._inspected.add(script)
                for path in files.find_neighbouring_files(script) if script.is_file() else ():
                    self._add_name(str(path), directory)

    def _add_name(self, name: str, directory: Path) -> None:
        with self._lock:
            self._names.add((name, directory))

    def _pop_accesses(self) -> Accesses:
        with self._lock:
            accesses, self._accesses = self._accesses, Accesses()
            names, self._names = self._names, set()
        for name, directory in names:
            paths = files.find_named_files(name, directory)
            if directory != Path.cwd():
                paths += files.find_named_files(name)
            # A plain word such as "text" is more likely a key than the file of that name.
            accesses.read.update(path for path in paths if path.suffix or os.sep in name)
        return accesses


@cache
def is_user_code(file_name: str) -> bool:
    """Return whether a source file belongs neither to this package nor to an installed library."""
    return not file_name.startswith(("<", _PACKAGE_DIRECTORY)) and not files.is_library_file(Path(file_name))


@cache
def _install_hooks() -> None:
    # An audit hook cannot be removed, so there is one for the process, which returns at once when idle.
    sys.addaudithook(_on_audit_event)
    sys.monitoring.use_tool_id(_MONITORING_TOOL_ID, "asr-atlas")
    sys.monitoring.register_callback(_MONITORING_TOOL_ID, sys.monitoring.events.CALL, _on_call)


def _set_inspecting(tracer: PythonTracer, is_inspecting: bool) -> None:
    with _inspection_lock:
        if is_inspecting:
            _inspecting_tracers.append(tracer)
            sys.monitoring.restart_events()
        else:
            _inspecting_tracers.remove(tracer)
        sys.monitoring.set_events(
            _MONITORING_TOOL_ID, sys.monitoring.events.CALL if _inspecting_tracers else 0
        )


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _auditing_tracers and event in _AUDITED_EVENTS and _is_called_by_system():
        # The audited function reports an invalid argument itself.
        with suppress(TypeError, ValueError, OSError):
            for tracer in set(_auditing_tracers):
                tracer.handle_audit_event(event, arguments)


def _on_call(code: CodeType, offset: int, function: object, argument: object) -> object:
    if not is_user_code(code.co_filename):
        return sys.monitoring.DISABLE
    if _is_called_by_system():
        for tracer in set(_inspecting_tracers):
            tracer.inspect_frame(sys._getframe(1), argument)
    # A call site is inspected once, unless it gets a weight file: it may load several models in a loop.
    return None if type(argument) is str and argument.endswith(WEIGHT_SUFFIXES) else sys.monitoring.DISABLE


def _is_called_by_system() -> bool:
    """Return whether the user's system caused the current event, and not this package's audio decoding.

    That is so if this package's innermost frame on the stack is `call_user_code`, or if there is none.
    """
    frame: FrameType | None = sys._getframe(1).f_back
    while frame is not None and not frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame = frame.f_back
    return frame is None or frame.f_code is call_user_code.__code__
