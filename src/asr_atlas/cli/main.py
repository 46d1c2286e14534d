"""The entry point. Each command is a module whose `add_arguments(parser)` sets the function to `run`.

A command imports what it executes inside its functions, so that `--help` and other commands start quickly.
"""

import argparse
import copy
import errno
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import override

from asr_atlas import __version__
from asr_atlas.utils.errors import AtlasError, Option

COMMANDS = {
    "eval": "transcribe datasets with one or more models, and score them",
    "experiment": "run the systems and benchmarks that a file lists",
    "score": "score a file of transcripts, or rescore a run directory",
    "compare": "test whether the differences between systems are statistically significant",
    "report": "write the tables and figures for a set of runs",
    "models": "list the catalogue of systems",
    "dataset": "build, describe, segment, review, split or synthesize a corpus",
    "finetune": "fine-tune a model on your corpora",
    "serve": "open the leaderboard in a browser",
    "queue": "evaluate the models submitted to a leaderboard",
    "publish": "upload datasets, metrics, models, results or the Space to the Hub",
}

INCOMPLETE_STATUS = 1
ERROR_STATUS = 2
INTERRUPTED_STATUS = 130

_REMEDIES = {
    **dict.fromkeys((errno.EEXIST, errno.ENOTDIR), "A file exists where a directory is needed. Use another."),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "Check its permissions, and close programs that use it."),
    errno.ENOSPC: "Free some space, and rerun the command.",
}


class _FlagFormatter(logging.Formatter):
    """Formats each `Option` among a log record's arguments as a command-line flag."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.args, tuple):
            # Other handlers receive the same record.
            record = copy.copy(record)
            record.args = tuple(map(_format_as_flags, record.args or ()))
        return super().format(record)


def _format_as_flags(value: object) -> object:
    if isinstance(value, AtlasError):
        return value.format_message(Option.format_flag)
    return value.format_flag() if isinstance(value, Option) else value


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    # transformers' warnings are meant for developers, and would interleave with the progress bar.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    logger, handler = logging.getLogger("asr_atlas"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_FlagFormatter())
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Return the parsed `argv`, with the command's function as `run`. No other command is imported."""
    parser = argparse.ArgumentParser(
        prog="asr-atlas",
        description="Which speech recognizer should I use for my language, and how sure can I be?",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            import_module(f"asr_atlas.cli.{name}").add_arguments(command)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments) and return its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    # On Windows, redirected output defaults to an encoding that lacks most scripts.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with _log_to_stderr():
            status: int = arguments.run(arguments)
    except BrokenPipeError:
        # A reader such as `head` closed the pipe. Python's final flush would otherwise fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INCOMPLETE_STATUS
    except (AtlasError, OSError) as error:
        message = _format_as_flags(error)
        if isinstance(error, OSError) and error.errno in _REMEDIES:
            message = f"{error.filename or 'Cannot write'}: {error.strerror}. {_REMEDIES[error.errno]}"
        print(f"asr-atlas {arguments.command}: {message}", file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        print(f"asr-atlas {arguments.command}: interrupted", file=sys.stderr)
        return INTERRUPTED_STATUS
    return status
