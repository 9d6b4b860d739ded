"""The files that run in the job's interpreter must parse in Python 3.8."""

import ast

import pytest

from tests.support.driving import ROOT

FOREIGN = [
    "workers/server.py",
    "probes/libraries.py",
    "probes/records.py",
    *(
        f"probes/{folder}/{file.name}"
        for folder in ("torch", "software")
        for file in sorted(ROOT.glob(f"gpudoctor/probes/{folder}/[a-z]*.py"))
    ),
]


@pytest.mark.parametrize("name", FOREIGN)
def test_needs_nothing_newer_and_none_of_the_rest_of_gpudoctor(name):
    tree = ast.parse((ROOT / "gpudoctor" / name).read_text(), feature_version=(3, 8))
    imported = {node.module for node in tree.body if isinstance(node, ast.ImportFrom)}
    ours = {
        f"{m.partition('.')[2].replace('.', '/')}.py" for m in imported if m.startswith("gpudoctor")
    }
    assert "__future__" in imported or name == "probes/records.py"  # which has no annotations
    assert ours <= set(FOREIGN)
