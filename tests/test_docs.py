"""The docs' Python examples run, their commands parse, and their links resolve."""

import re
import shlex
from pathlib import Path

import pytest

from asr_atlas.cli.main import parse_arguments

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_code_blocks(page, language):
    blocks = re.findall(rf"^(.*)\n```(?:{language})\n((?s:.*?))^```$", page.read_text(), re.MULTILINE)
    return [code for before, code in blocks if not before.startswith("<!-- not run")]


def iter_commands(page):
    for code in find_code_blocks(page, "sh|bash|shell|console"):
        for line in code.replace("\\\n", " ").splitlines():
            if command := re.match(r"(?:\$ )?(?:\w+=\S+ )*asr-atlas (.*?)(?: [|>] .*)?$", line):
                yield shlex.split(command[1], comments=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "metrics").symlink_to(ROOT / "metrics")
    namespace = {"__name__": "example"}
    for code in find_code_blocks(page, "python"):
        exec(compile(code, str(page), "exec"), namespace)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_commands(page))], ids=lambda page: page.name
)
def test_commands_parse(page):
    for arguments in iter_commands(page):
        assert parse_arguments(arguments).command == arguments[0]


@for_each_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
