"""What the linters cannot see."""

import ast
import re

from gpudoctor.workers import remote
from tests.support.driving import ROOT

TREES = {path: ast.parse(path.read_text()) for path in sorted((ROOT / "gpudoctor").rglob("*.py"))}


def test_each_remote_module_names_the_module_that_mypy_checks():
    imports = [
        (name.asname, f"{node.module}.{name.name}")
        for node in ast.walk(TREES[ROOT / "gpudoctor/workers/remote.py"])
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gpudoctor.probes.")
        for name in node.names
    ]
    assert imports
    for alias, module in imports:
        assert getattr(remote, alias).start.__module__ == module


def test_each_host_probe_and_format_has_the_functions_that_are_called_by_name():
    needs = {"probes/host": {"read"}, "report/formats": {"render", "render_fleet"}}
    for folder, names in needs.items():
        for path in (ROOT / "gpudoctor" / folder).glob("[a-z]*.py"):
            assert names <= {getattr(node, "name", "") for node in TREES[path].body}, path


def test_no_whole_file_of_tests_is_left_out_of_make_test():
    for path in (ROOT / "tests/integration").rglob("test_*.py"):
        assert not re.search(r"pytestmark.*slow", path.read_text()), path
