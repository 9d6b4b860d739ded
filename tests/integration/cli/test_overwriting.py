"""--report never replaces a file that the command reads or keeps."""

import os

import pytest

slow = pytest.mark.slow
NAMES = {"itself": None, "a symbolic link": os.symlink, "a hard link": os.link}


@pytest.mark.parametrize("link", NAMES.values(), ids=NAMES)
def test_an_input_log(machine, tmp_path, link):
    (log := tmp_path / "train.log").write_text("KeyError: 'x'\n")
    report = tmp_path / "report" if link else log
    if link:
        link(log, report)
    run = machine.run("explain", log, f"--report=markdown:{report}")
    assert (run.code, log.read_text()) == (2, "KeyError: 'x'\n") and "would be lost" in run.err


@slow
@pytest.mark.parametrize(
    "command",
    [
        "check --policy {file} {report}",
        "check --history {file} {report}",
        "explain {folder} {report}",
        "fleet {folder} {report}",
        "watch {report} -- /bin/sh {file}",
    ],
)
def test_whatever_else_a_command_is_given(machine, tmp_path, command):
    (folder := tmp_path / "in").mkdir()
    (file := folder / "given.json").write_text("[expect]\n")
    run = machine.run(
        *command.format(file=file, folder=folder, report=f"--report=json:{file}").split()
    )
    assert run.code in (2, 125) and "would be lost" in run.err
    assert file.read_text() == "[expect]\n"


@slow
def test_a_history_that_is_yet_to_be_made(machine, tmp_path):
    run = machine.check("--history", tmp_path / "h.db", f"--report=json:{tmp_path}/./h.db")
    assert run.code == 2 and "is the history" in run.err


@slow
@pytest.mark.parametrize(("stream", "mode"), [("stdin", "r"), ("stderr", "a")])
def test_a_redirected_stream(machine, tmp_path, stream, mode):
    (log := tmp_path / "log").write_text("KeyError: 'x'\n")
    with open(log, mode) as file:
        run = machine.run("explain", f"--report=json:{log}", **{stream: file})
    assert run.code == 2 and log.read_text().startswith("KeyError")
