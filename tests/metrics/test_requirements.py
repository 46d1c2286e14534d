import ast
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# A Space's SDK installs Gradio, which only the widget imports.
PROVIDED = {"gradio"}


def find_imported_libraries(path, visited):
    """Return the libraries that the module at `path` imports, directly or through relative imports."""
    visited.add(path)
    libraries = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            libraries.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            libraries.add(node.module.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for module in [base, *(base / alias.name for alias in node.names)]:
                if (source := module.with_suffix(".py")).is_file() and source not in visited:
                    libraries |= find_imported_libraries(source, visited)
    return libraries


@pytest.mark.parametrize("name", ["normalized_wer", "normalized_cer", "macro_wer"])
def test_requirements_are_what_the_bundled_code_imports(repository, name):
    libraries = find_imported_libraries(repository / "src" / "asr_atlas" / "scoring" / "metric.py", set())
    distributions = packages_distributions()
    third_party = libraries - sys.stdlib_module_names - PROVIDED
    expected = {canonicalize_name(distributions[library][0]) for library in third_party}
    lines = (repository / "metrics" / name / "requirements.txt").read_text(encoding="utf-8").split()
    assert {canonicalize_name(Requirement(line).name) for line in lines} == expected
