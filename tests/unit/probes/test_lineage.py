import sys

import pytest

from gpudoctor.probes.jobs import lineage
from gpudoctor.system.procfs import Task


def task(folder, pid, name, parent, variables=None):
    """In a session of its own. Without `variables`, its files are hidden from us."""
    (directory := folder / str(pid)).mkdir()
    if variables is not None:
        (directory / "exe").symlink_to(sys.executable)
        (directory / "environ").write_text("\0".join(variables))
    return Task(str(directory), f"{pid} ({name}) S {parent} {pid} {pid} {'0 ' * 40}")


@pytest.mark.parametrize(
    ("name", "variables", "kind"),
    [("sandbox", None, "torchrun"), ("jupyter-lab", [], "torchrun"), ("launch.py", [], "")],
)
def test_a_rank_below_a_containers_first_process(tmp_path, monkeypatch, name, variables, kind):
    first = task(tmp_path, 1, name, 0, variables)
    rank = task(tmp_path, 81, "python", 1, ["RANK=0", "TORCHELASTIC_RUN_ID=a"])
    monkeypatch.setattr(lineage, "process", lambda pid: first)
    assert lineage.orphan_kind(rank) == kind
