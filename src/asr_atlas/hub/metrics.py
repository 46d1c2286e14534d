"""Publishing each `evaluate` module as a Space that includes the scoring code."""

import re
import tempfile
from pathlib import Path

from asr_atlas.bundled import bundled
from asr_atlas.hub.client import Target, inspect_target, list_upload_files, upload_directory

_PACKAGE = Path(__file__).resolve().parents[1]
_BUNDLE = "bundled_scoring"
_BUNDLED_PACKAGES = ("utils", "text", "scoring")
_BUNDLED_IMPORT = re.compile(rf"^from asr_atlas(?=\.(?:{'|'.join(_BUNDLED_PACKAGES)})\b)", re.MULTILINE)


def list_metric_names() -> list[str]:
    """Return the names of the metrics that can be published."""
    return sorted(path.name for path in bundled("metrics").iterdir() if (path / f"{path.name}.py").is_file())


def validate_metric_target(target: Target) -> None:
    """Raise `InputError` if publishing to `target` would replace files that asr-atlas did not write."""
    files = inspect_target(target, "space").files
    if local := target.open_local_repository("space"):
        local.validate([*list_upload_files(bundled("metrics") / target.name), f"{_BUNDLE}.py"])
    else:
        target.validate_space(files, f"{_BUNDLE}.py", "org")


def publish_metric(target: Target) -> str:
    """Publish the metric that is named like `target`, as `evaluate.load` requires, and return its address."""
    with tempfile.TemporaryDirectory() as staging:
        write_metric(target.name, target.org, Path(staging))
        return upload_directory(Path(staging), target, "space", message=f"Publish {target.name}")


def write_metric(name: str, org: str, directory: Path) -> None:
    """Write the Space of the metric `name` to `directory`, with its examples naming `org`."""
    source = bundled("metrics") / name
    for file in list_upload_files(source):
        text = (source / file).read_text("utf-8").replace("ORG/", f"{org}/")
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(_BUNDLED_IMPORT.sub(f"from .{_BUNDLE}", text), "utf-8")
    paths = [
        f"{package}/{file}" for package in _BUNDLED_PACKAGES for file in list_upload_files(_PACKAGE / package)
    ]
    entries = "".join(f"    {path!r}: {_format_literal((_PACKAGE / path).read_bytes())},\n" for path in paths)
    loader = Path(__file__).with_name("bundle_loader.py").read_text("utf-8")
    # This fills the loader's empty `FILES`.
    (directory / f"{_BUNDLE}.py").write_text(loader.replace("= {}\n", f"= {{\n{entries}}}\n", 1), "utf-8")


def _format_literal(content: bytes) -> str:
    """Return `content` as a literal with one line per line of text, so that the Hub can show its diffs."""
    try:
        lines = content.decode().splitlines(keepends=True) or [""]
    except UnicodeDecodeError:
        return repr(content)
    return "(\n" + "".join(f"        {line!r}\n" for line in lines) + "    )"
