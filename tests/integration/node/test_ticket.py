"""`--report bundle:` and `--redact`."""

import csv
import json
import os
import re
import tarfile

import pytest

slow = pytest.mark.slow
HOST = os.uname().nodename
FORMS = ("table", "json", "junit", "line", "markdown", "prometheus")
LOG = """gpu-a17:4411:4490 [3] NCCL WARN socketStartConnect: Connect to 10.20.30.40<51234> failed

RuntimeError: CUDA error: uncorrectable ECC error encountered: gpu-a17 /home/mallory fd00:1::9
"""


def unpacked(path):
    with tarfile.open(path) as archive:
        return {
            os.path.basename(one.name): archive.extractfile(one).read().decode() for one in archive
        }


@pytest.fixture
def ticket(machine):
    machine.set(ecc_uncorrected=1, ecc_lifetime=3)
    machine.xid(48)
    machine.program("nvidia-smi", f'echo "NVSMI LOG $1 on {HOST}, Name : /home/mallory/bin/python"')
    return machine.folder / "ticket.tar.gz"


def test_a_bundle_has_it_all_and_explain_opens_it(machine, ticket):
    run = machine.check("--history", machine.folder / "h.db", f"--report=bundle:{ticket}")
    files = unpacked(ticket)
    assert json.loads(files["report.json"]) == run.report
    for word in ("1650000000000", "692-2G520", "3 uncorrected", "580.95.05", "ecc-uncorrectable"):
        assert word in files["summary.txt"]
    assert "): 48," in files["kernel.txt"] and "Xid 48" in files["history.txt"]
    assert files["nvidia-smi-q.txt"].startswith("NVSMI LOG -q")
    with tarfile.open(ticket) as archive:
        archive.extractall(machine.folder / "unpacked", filter="data")
    for path in (ticket, machine.folder / "unpacked"):
        again = machine.run("explain", path, "--format", "json")
        assert again.report["findings"] == run.report["findings"] and again.code == 1


@slow
def test_a_bundle_does_not_wait_for_an_nvidia_smi_that_hangs(machine, ticket):
    machine.program("nvidia-smi", "exec /bin/sleep 600")
    machine.check("--level", "passive", "--timeout", 3, f"--report=bundle:{ticket}")
    assert "gave no answer" in unpacked(ticket)["summary.txt"]


@slow
def test_a_bundle_of_a_log_does_not_ask_this_machine(machine, ticket):
    machine.explain(LOG, f"--report=bundle:{ticket}")
    assert set(unpacked(ticket)) == {"report.json", "summary.txt", "kernel.txt"}


@slow
def test_redaction_covers_every_format_alike_and_keeps_the_serial(machine, ticket):
    options = [f"--report={form}:{machine.folder}/{form}.out" for form in FORMS]
    history = ("--history", machine.folder / "h.db")
    run = machine.check("--redact", *history, f"--report=bundle:{ticket}", *options)
    texts = unpacked(ticket) | {
        form: (machine.folder / f"{form}.out").read_text() for form in FORMS
    }
    for name, text in texts.items():
        assert not re.search(rf"\b{re.escape(HOST)}\b|mallory", text), name
    alias = run.report["host"]
    assert all(
        alias in texts[name] for name in ("table", "junit", "summary.txt", "nvidia-smi-q.txt")
    )
    assert run.gpu()["serial"] == "1650000000000" and run.gpu()["pci"] == machine.pci(0)
    assert machine.explain(run.out).faults == run.faults
    assert run.report["checks"] == machine.check().report["checks"]
    assert machine.check("--redact").report["host"] == alias


@slow
def test_names_that_only_a_log_gives_away(machine):
    plain, redacted = machine.explain(LOG), machine.explain(LOG, "--redact")
    for secret in ("gpu-a17", "mallory", "10.20.30.40", "fd00:1::9"):
        assert secret in plain.out and secret not in redacted.out
    assert redacted.faults == plain.faults


@slow
@pytest.mark.parametrize(
    "elsewhere",
    [
        "Mar  3 04:27:08 orion systemd[1]: Started a session.",
        "2026-03-03T04:27:08.120+01:00 orion kernel: eth0: link up",
        "orion:4411:4490 [3] NCCL INFO Bootstrap",
    ],
)
def test_a_name_that_only_an_unquoted_line_gives_away(machine, elsewhere):
    log = f"{elsewhere}\n\nRuntimeError: CUDA error: uncorrectable ECC error encountered (orion)"
    assert "(orion)" in machine.explain(log).out
    assert "orion" not in machine.explain(log, "--redact").out


@slow
def test_fleet_opens_a_nodes_bundle_and_its_own(machine, ticket):
    machine.check(f"--report=bundle:{ticket}")
    merged, cut = machine.folder / "fleet.tar.gz", machine.folder / "cut.tar.gz"
    first = machine.run("fleet", ticket, "--format", "json", f"--report=bundle:{merged}")
    again = machine.run("fleet", merged, "--format", "json")
    assert first.report["findings"][0]["id"] == "ecc-uncorrectable"
    assert (again.code, again.report["findings"]) == (1, first.report["findings"])
    for size in (2, 12, 900):
        cut.write_bytes(ticket.read_bytes()[:size])
        run = machine.run("fleet", cut)
        assert run.code == 3 and "no whole report" in run.out


@slow
def test_a_fleets_bundle_has_each_gpus_serial_and_speeds(machine):
    machine.gpus(2)
    own, first, second = (machine.folder / name for name in ("a.json", "b.tar.gz", "c.tar.gz"))
    gpus = machine.check("--level", "full", f"--report=json:{own}").report["gpus"]
    machine.run("fleet", own, f"--report=bundle:{first}")
    machine.run("fleet", first, f"--report=bundle:{second}", "--redact")
    with tarfile.open(second) as archive:
        rows = archive.extractfile("gpudoctor-ticket/gpus.csv").read().decode().splitlines()
    for row, gpu in zip(csv.DictReader(rows), gpus, strict=True):
        assert (row["serial"], row["uuid"]) == (gpu["serial"], gpu["uuid"])
        assert float(row["tensor_rate"]) == pytest.approx(gpu["figures"]["tensor_rate"], 1e-4)


@slow
def test_a_fleets_node_sets(machine):
    report = machine.check().report
    for number in (1, 2, 3):
        named = report | {
            "host": f"rack{number:02}",
            "verdict": "unknown" if number > 1 else "healthy",
        }
        (machine.folder / f"node{number}.json").write_text(json.dumps(named))
    files = sorted(machine.folder.glob("node*.json"))
    run = machine.run("fleet", *files, "--redact", "--format", "json")
    assert "rack" not in run.out and run.report["healthy"] == run.report["nodes"][-1]["host"]
    assert machine.run("fleet", "--hosts", "a", "--", "--redact").code == 2
