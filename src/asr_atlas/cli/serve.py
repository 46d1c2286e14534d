"""`asr-atlas serve`: the leaderboard."""

import argparse
import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

from asr_atlas.utils.errors import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `serve` to `parser`."""
    location = "a directory or hf://datasets/OWNER/NAME"
    results_help = (
        "an --out directory, their parent, or hf://datasets/OWNER/NAME (default: the papers' tables)"
    )
    parser.add_argument("results", nargs="?", metavar="DIR", help=results_help)
    parser.add_argument("--port", type=int, metavar="N", help="default: the first free one from 7860")
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 opens it to your network, with no login")
    parser.add_argument("--settings", type=Path, metavar="FILE", help="a TOML file of these and other limits")
    parser.add_argument("--queue", metavar="LOCATION", help=f"{location} (default: DIR/submissions)")
    group = parser.add_argument_group("the Try it tab")
    group.add_argument("--model", dest="models", action="append", metavar="MODEL", help="repeatable")
    group.add_argument("--examples", metavar="FILE", help="a manifest of example clips")
    group.add_argument("--device", help="cpu, cuda, cuda:1 or mps (default: the best available)")
    group.add_argument("--memory-gb", type=float, metavar="N", help="for loaded models' weights (default: 8)")
    group.add_argument("--allow-paid-services", action="store_const", const=True, help="offer them to users")
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> int:
    with require_extra("app"):
        from asr_atlas.app.leaderboard import serve
        from asr_atlas.app.settings import Settings, read_settings

    given = {name: value for name, value in vars(arguments).items() if name in Settings.model_fields}
    settings = read_settings(arguments.settings, **given)
    # Gradio's default upload directory is readable by every user of the machine, and outlives the server.
    with TemporaryDirectory(prefix="asr-atlas-") as uploads:
        os.environ.setdefault("GRADIO_TEMP_DIR", uploads)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        serve(settings, host=arguments.host, port=arguments.port)
    return 0
