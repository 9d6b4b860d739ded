import os

import pytest

from gpudoctor.remediation.privilege import needs_no_password
from gpudoctor.remediation.programs import find_program

RULES = """\
User alice may run the following commands on node:

Sudoers entry:
    RunAsUsers: ALL
    Commands:
\tALL

Sudoers entry:
    RunAsUsers: root
    Options: !authenticate
    Commands:
\t/usr/sbin/rmmod nvidia_uvm
\t/usr/bin/systemctl * -- ollama.service
\t/usr/bin/kill

Sudoers entry:
    RunAsUsers: postgres
    Options: !authenticate
    Commands:
\tALL
"""


@pytest.mark.parametrize(
    ("command", "free"),
    [
        ("/usr/sbin/rmmod nvidia_uvm", True),
        ("/usr/sbin/rmmod nvidia", False),
        ("/usr/sbin/modprobe nvidia_uvm", False),
        ("/usr/bin/systemctl stop -- ollama.service", True),
        ("/usr/bin/kill -s TERM 7", True),
    ],
)
def test_allowed_is_not_the_same_as_without_a_password(command, free):
    assert needs_no_password(RULES, command.split()) == free


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make what root owns")
@pytest.mark.parametrize("mode", [0o755, 0o777, 0o1777, 0o775])
@pytest.mark.parametrize("place", ["on the path", "behind a link", "further up"])
def test_a_program_that_others_could_swap_is_not_used(tmp_path, monkeypatch, mode, place):
    first, second = tmp_path / "top/first", tmp_path / "second"
    first.mkdir(parents=True), second.mkdir()
    (second / "tool").symlink_to("/bin/true")
    (first / "tool").symlink_to("../../second/tool")
    {"on the path": first, "behind a link": second, "further up": first.parent}[place].chmod(mode)
    monkeypatch.setenv("PATH", str(first))
    safe = mode == 0o755 or (mode, place) == (0o1777, "further up")
    assert find_program("tool") == (f"{first}/tool" if safe else None)


def test_the_systems_folders_come_before_the_path(tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to("/bin/true")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_program("sh") in ("/usr/bin/sh", "/bin/sh")
