"""The top-level names, and the deeper imports that the first release documented."""

import inspect
import subprocess
import sys
from importlib import import_module

import pytest

import asr_atlas

RELEASED_IMPORTS = {
    "api.selecting": ["DataOptions", "select"],
    "benchmarks": ["find_benchmark"],
    "bundled": ["bundled"],
    "cli.main": ["main"],
    "curation.folds": ["Layout", "split_into_folds"],
    "curation.leaks": ["refuse_leaks"],
    "curation.number_forms": ["formatting_variants"],
    "scoring.clips": ["score_clips"],
    "scoring.diagnostics": ["common_confusions", "find_failures"],
    "scoring.protocol": ["Protocol"],
    "scoring.summary": ["summarize"],
    "text.normalizers": ["get_normalizer", "readings"],
}


@pytest.mark.parametrize("module_name", RELEASED_IMPORTS)
def test_released_import_is_defined_in_its_documented_module_or_package(module_name):
    module = import_module(f"asr_atlas.{module_name}")
    for name in RELEASED_IMPORTS[module_name]:
        assert getattr(module, name).__module__.startswith(module.__name__)


@pytest.mark.parametrize("name", asr_atlas.__all__)
def test_export_is_documented(repository, name):
    assert name in dir(asr_atlas)
    assert inspect.getdoc(getattr(asr_atlas, name))
    assert f"`{name}" in (repository / "docs" / "api.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [name for name in asr_atlas.__all__ if name.islower()])
def test_function_has_explicit_typed_parameters(name):
    for parameter in inspect.signature(getattr(asr_atlas, name)).parameters.values():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty


def test_version_is_available_without_loading_a_numerical_library():
    code = "import asr_atlas, sys; print(asr_atlas.__version__, 'numpy' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == f"{asr_atlas.__version__} False\n"
    )
