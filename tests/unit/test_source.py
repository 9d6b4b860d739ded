"""What the linters cannot see."""

import ast
import re

from tests.support.driving import ROOT

TREES = {path: ast.parse(path.read_text()) for path in sorted((ROOT / "gpudoctor").rglob("*.py"))}


def test_each_remote_module_names_the_module_that_mypy_checks():
    for path, tree in TREES.items():
        checked, remote = {}, {}
        for block in (node for node in tree.body if isinstance(node, ast.If)):
            for node in block.body:
                if isinstance(node, ast.ImportFrom) and node.module.startswith("gpudoctor.probes."):
                    package = node.module.removeprefix("gpudoctor.probes.")
                    checked |= {
                        one.asname: f"{package}.{one.name}" for one in node.names if one.asname
                    }
            for node in block.orelse:
                if isinstance(node, ast.Assign):
                    remote[node.targets[0].id] = node.value.args[0].value
        assert checked == remote, path


def test_each_host_probe_and_format_has_the_functions_that_are_called_by_name():
    needs = {"probes/host": {"read"}, "report/formats": {"render", "render_fleet"}}
    for folder, names in needs.items():
        for path in (ROOT / "gpudoctor" / folder).glob("[a-z]*.py"):
            assert names <= {getattr(node, "name", "") for node in TREES[path].body}, path


def test_no_whole_file_of_tests_is_left_out_of_make_test():
    for path in (ROOT / "tests/integration").rglob("test_*.py"):
        assert not re.search(r"pytestmark.*slow", path.read_text()), path
