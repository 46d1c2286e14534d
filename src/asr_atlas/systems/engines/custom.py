"""A user's own code as a system: a function `(samples, language) -> str`, or a command that prints text."""

import ctypes
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import override
from uuid import uuid4

import psutil

from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import Waveform, get_duration
from asr_atlas.systems.base import Capacity, LanguageChoice, System, SystemPlan
from asr_atlas.systems.checkpoint import compute_files_digest
from asr_atlas.systems.dependencies.command_tracer import CommandTracer
from asr_atlas.systems.dependencies.log import DEPENDENCIES_FILE, DependencyLog
from asr_atlas.systems.dependencies.python_tracer import PythonTracer, call_user_code, is_user_code
from asr_atlas.systems.devices import choose_placement
from asr_atlas.systems.loading import build_variant, validate_supported_options, wrap_load_errors
from asr_atlas.systems.options import ModelOptions
from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.redaction import find_secrets, redact_model_name, redact_secrets, replace_secrets

# Takes mono float32 samples at 16 kHz and a BCP 47 tag, which is None with `detect_language`.
type Recognize = Callable[[Waveform, str | None], str]

# A command's default timeout allows for loading a large model, and then for an RTFx of 0.1.
STARTUP_SECONDS, _SECONDS_PER_AUDIO_SECOND = 300, 10
_SHELL_OPERATORS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1", "2>/dev/null"}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class CustomSystem(System):
    """Passes whole clips to `recognize` one at a time, and excludes the time of `log` from the latency."""

    def __init__(
        self,
        recognize: Recognize,
        options: ModelOptions,
        log: DependencyLog,
        on_close: Callable[[], None] | None = None,
    ) -> None:
        self._recognize, self._options, self._log, self._on_close = recognize, options, log, on_close
        self.capacity = Capacity(concurrent_calls=options.concurrency or 1)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        return LanguageChoice(None if self._options.detect_language else language, supported=None)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        self._log.timer.seconds = 0.0
        return [self._recognize(waveform, language_code) for waveform in waveforms]

    @override
    def get_overhead_seconds(self) -> float:
        return self._log.timer.seconds

    @override
    def close(self) -> None:
        if self._on_close:
            self._on_close()


def _build_plan(
    name: str, revision: str | None, load: Callable[[], System], options: ModelOptions, log: DependencyLog
) -> SystemPlan:
    """Return the plan of a user's function or command, which has no metadata."""
    validate_supported_options(name, options)
    settings, device = {"detect_language": options.detect_language}, options.device or "cpu"
    if device.startswith("cuda"):
        choose_placement(options)  # Raises InputError for an unusable GPU, which the run could not describe.
    return SystemPlan(name, revision, settings, load, device, build_variant(options), dependencies=log)


def plan_callable(function: Recognize, options: ModelOptions) -> SystemPlan:
    """Return the plan of a `function` in memory. Its results are reused only under `options.revision`."""
    if not callable(function):
        raise InputError(
            "A model is a name, a directory, a function, a pipeline or a (model, processor) pair, "
            f"not {type(function).__name__}."
        )
    # A callable object is named after its class.
    definition = function if hasattr(function, "__qualname__") else type(function)
    name = f"python:{definition.__module__}:{definition.__qualname__}"
    log = DependencyLog(DEPENDENCIES_FILE, is_revision_declared=True)

    def load() -> System:
        tracer = PythonTracer(log, inspects_code=False)
        return CustomSystem(_wrap_function(name, function, tracer, options.timeout), options, log)

    plan = _build_plan(name, options.revision, load, options, log)
    if options.revision:
        return plan
    # No hash can cover what a function depends on, such as a model that is trained between two calls.
    return replace(plan, revision=uuid4().hex, settings={**plan.settings, "in_memory": True})


def plan_python(target: str, options: ModelOptions) -> SystemPlan:
    """Return the plan of `target`, which is FILE.py:FUNCTION or MODULE:FUNCTION, without importing it."""
    location, _, function_name = target.rpartition(":")
    if not location or not function_name.isidentifier():
        raise InputError(f"The model python:{target} names no function. Write python:FILE.py:FUNCTION.")
    file = Path(location.removesuffix(".py") + ".py").expanduser()
    try:
        spec = spec_from_file_location(file.stem, file) if file.is_file() else find_spec(location)
    except (ImportError, ValueError):
        spec = None
    if spec is None or spec.origin is None:
        raise InputError(f"In python:{target}, {location} is neither a file nor an installed module.")
    source, name = Path(spec.origin), redact_model_name(f"python:{target}")
    log = DependencyLog(DEPENDENCIES_FILE, {"script": source.parent}, [source])

    def load() -> System:
        tracer = PythonTracer(log, inspects_code=True)
        unload = partial(_unload_modules, source.parent, set(sys.modules))
        with wrap_load_errors(name), tracer.trace(inspects_code=True):
            module = _execute_file(spec) if file.is_file() else call_user_code(import_module, location)
            function = getattr(module, function_name)
        return CustomSystem(_wrap_function(name, function, tracer, options.timeout), options, log, unload)

    revision = compute_files_digest([source]) if source.is_file() else None
    return _build_plan(name, revision, load, options, log)


def _wrap_function(name: str, function: Recognize, tracer: PythonTracer, timeout: float | None) -> Recognize:
    """Return `function` with tracing and a `timeout`. Raises InputError if its signature does not fit."""
    try:
        inspect.signature(function).bind("samples", "language")
    except TypeError as error:
        raise InputError(f"{name} must be a function of (samples, language): {error}.") from error

    def recognize(waveform: Waveform, language: str | None) -> str:
        try:
            with tracer.trace_call(language):
                call = partial(call_user_code, function, waveform, language)
                return call() if timeout is None else _call_with_timeout(call, timeout)
        except SystemExit as error:
            argument = "" if error.code is None else repr(error.code)
            raise RuntimeError(f"the function called sys.exit({argument})") from None

    return recognize


def _execute_file(spec: ModuleSpec) -> ModuleType:
    # Like a script, the file can import the modules in its directory.
    sys.path.append(str(Path(str(spec.origin)).resolve().parent))
    module = module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    call_user_code(spec.loader.exec_module, module)  # type: ignore[union-attr]
    return module


def _unload_modules(directory: Path, kept_names: set[str]) -> None:
    """Remove the user's modules from `sys.modules`, so that the next system executes their current source."""
    for name in sys.modules.keys() - kept_names:
        path = Path(inspect.getattr_static(sys.modules[name], "__file__", None) or "")
        if path.suffix == ".py" and path.is_relative_to(directory.resolve()) and is_user_code(str(path)):
            del sys.modules[name]


def _call_with_timeout(function: Callable[[], str], timeout: float) -> str:
    """Return `function()`, which runs in a daemon thread, or raise TimeoutError after `timeout` seconds."""
    future: Future[str] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    if wait([future], timeout).done:
        return future.result()
    # The thread raises when it next executes Python code. Native code that blocks it cannot be stopped.
    thread_id = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))
    raise TimeoutError(f"the function did not return within the timeout of {timeout:g} s")


def plan_command(line: str, options: ModelOptions) -> SystemPlan:
    """Return the plan of the command `line`, which reads a WAV file from `{audio}` or standard input."""
    command = Command(line, DEPENDENCIES_FILE)

    def recognize(waveform: Waveform, tag: str | None) -> str:
        timeout = options.timeout or STARTUP_SECONDS + _SECONDS_PER_AUDIO_SECOND * get_duration(waveform)
        languages = {"language": get_base_language(tag) if tag else "auto", "tag": tag or "auto"}
        if not any("{audio}" in word for word in command.words):
            return command.run(encode(waveform), timeout, **languages)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "clip.wav")
            path.write_bytes(encode(waveform))
            return command.run(b"", timeout, **languages, audio=str(path))

    load = partial(CustomSystem, recognize, options, command.dependencies)
    return _build_plan(command.name, command.revision, load, options, command.dependencies)


class Command:
    """The command `line`, which may start with `NAME=value` words. It logs its dependencies in `log_name`.

    It runs without a shell, so that the values of its placeholders are never interpreted.
    """

    def __init__(self, line: str, log_name: str) -> None:
        self.name, self._secrets = redact_model_name(f"command:{line}"), find_secrets(line)
        try:
            words = [os.path.expanduser(word) for word in shlex.split(line)]  # noqa: PTH111 - keeps "./"
        except ValueError as error:
            raise InputError(f"{self.name} cannot be split into words: {error}.") from error
        assignments = list(takewhile(_ASSIGNMENT.match, words))
        self._variables = dict(word.split("=", 1) for word in assignments)
        self.words = words[len(assignments) :]
        if not self.words or shutil.which(self.words[0]) is None:
            raise InputError(f"{self.name} does not start with a program that can be run. Check its path.")
        if _SHELL_OPERATORS & set(self.words):
            raise InputError(f"{self.name} runs without a shell. Put pipes and redirections in a script.")
        self._tracer = CommandTracer(self.name, self.words[0], [*assignments, *self.words[1:]], log_name)
        self.dependencies = self._tracer.log
        # A hash of the program, scripts and weights on the command line, or None if there are none.
        entry_files = {path.resolve() for path in self.dependencies.entry_files}
        self.revision = compute_files_digest(entry_files) if entry_files else None

    def run(self, stdin: bytes, timeout: float, **placeholders: str) -> str:
        """Return the command's output as one line. Raises RuntimeError or TimeoutError, which fail a clip."""
        words = self.words
        for name, value in placeholders.items():
            words = [word.replace(f"{{{name}}}", value) for word in words]
        languages = tuple(value for name, value in placeholders.items() if name != "audio")
        return self._tracer.run(partial(self._execute, stdin, timeout), words, languages)

    def _execute(self, stdin: bytes, timeout: float, words: list[str]) -> str:
        pipe, program, environment = subprocess.PIPE, Path(self.words[0]).name, os.environ | self._variables
        # Standard error goes to a file: strace holds it open while any child runs, so a pipe would block.
        with (
            tempfile.TemporaryFile() as stderr,
            subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=stderr, env=environment) as process,
        ):
            try:
                stdout, _ = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                # A script's children would otherwise keep running, and hold the GPU.
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                process.kill()
                raise TimeoutError(f"{program} did not end within the timeout of {timeout:g} s") from None
            if process.returncode:
                stderr.seek(0)
                message = replace_secrets(stderr.read().decode(errors="replace"), self._secrets)
                tail = redact_secrets(message[-2000:]).strip()[-300:]
                raise RuntimeError(f"{program} ended with status {process.returncode}: {tail}")
        return replace_secrets(" ".join(stdout.decode("utf-8-sig").split()), self._secrets)
