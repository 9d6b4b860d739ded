import re
import subprocess
import tarfile


def test_the_board_is_the_one_that_nvidia_smi_names(gpu):
    query = [
        "nvidia-smi",
        "--query-gpu=serial,ecc.errors.corrected.aggregate.total",
        "--format=csv",
    ]
    serial, corrected = subprocess.check_output(query, text=True).splitlines()[1].split(", ")
    run = gpu.check("--strict")
    assert (run.code, run.faults) == (0, {})
    assert (run.gpu()["serial"], run.gpu()["lifetime_errors"]["corrected"]) == (
        serial,
        int(corrected),
    )
    assert "unknown" not in (run.report["checks"][name] for name in ("rdma", "pcie-path", "host"))


def test_the_slot_is_the_module_id_that_nvidia_smi_shows(gpu):
    query = subprocess.check_output(["nvidia-smi", "-q"], text=True)
    shown = re.search(r"Module Id +: (\S+)", query, re.IGNORECASE)[1]
    assert gpu.check().gpu()["slot"] == (None if shown in ("0", "N/A") else int(shown))


def test_wrong_data_is_kept_and_goes_into_a_ticket(gpu, sabotage, tmp_path):
    history, ticket = tmp_path / "history.db", tmp_path / "ticket.tar.gz"
    sabotage(kernel="known_answer", offset=100_004)
    run = gpu.check("--history", history, "--redact", f"--report=bundle:{ticket}")
    gpu.check("--history", history)
    assert gpu.run("history", "--history", history).out.splitlines()[1].endswith("  1")
    with tarfile.open(ticket) as archive:
        query = archive.extractfile("gpudoctor-ticket/nvidia-smi-q.txt").read().decode()
    assert run.gpu()["serial"] in query and run.gpu()["vbios"] in query
    assert gpu.run("explain", ticket, "--format", "json").faults == {"compute-mismatch": "error"}
