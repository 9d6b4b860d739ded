"""The hook, with a fake scontrol. tests/system/cluster has a real Slurm."""

import errno

import pytest

from tests.support.machine import mig_unit
from tests.support.node import Node as Server

slow = pytest.mark.slow
SXID = "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up"
SHORT = "gpu-missing - Gres counts 2, and the node has 1 device (gpudoctor)"


class Node:
    def __init__(self, machine):
        self.machine, self._file = machine, machine.folder / "node"
        machine.gpus(2)
        machine.env |= {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "77"}
        machine.program(
            "scontrol",
            f"""case "$1 $3" in
            show*) /bin/cat {self._file}.gres {self._file} ;;
            create*|delete*) ;;
            *UNDRAIN) echo State=IDLE >{self._file} ;;
            *) printf 'State=IDLE+DRAIN\\n   %s [root@now]\\n' "$4" >{self._file} ;;
            esac""",
        )
        self.configure("gpu:h100:1(S:0,1),gpu:1,shard:8")
        self.resume()

    def configure(self, gres):
        self._file.with_suffix(".gres").write_text(f"NodeName=n1\n   Gres={gres}\n")

    def resume(self):
        self._file.write_text("State=IDLE\n")

    def drain(self, reason):
        self._file.write_text(f"State=IDLE+DRAIN\n   Reason={reason} [root@now]\n")

    def job_hook(self, gpus, moment="prolog", *options):
        variables = {"SLURM_SCRIPT_CONTEXT": f"{moment}_slurmd", "SLURM_JOB_GPUS": gpus}
        return self.machine.run("hook", "slurm", *options, env=self.machine.env | variables)

    def health_check(self, *options):
        """The reason for which the node is drained afterwards."""
        self.run = run = self.machine.run("hook", "slurm", *options)
        assert run.code == 0, run.err
        return self._file.read_text().partition("Reason=")[2].partition(" [")[0]


@pytest.fixture
def node(machine):
    return Node(machine)


def test_a_healthy_node_passes_in_silence(node, machine):
    run = node.job_hook("1")
    assert (run.code, run.text, node.health_check()) == (0, "", "")
    assert {unit for _, unit in machine.calls("cuMemAlloc_v2")} == {1}


@slow
def test_the_same_hang_is_said_aloud_once_and_drains_the_second_time(node, machine):
    machine.set(0, hang_cuDevicePrimaryCtxRetain=1)
    first, second = node.job_hook("0"), node.job_hook("0")
    assert (first.code, second.code) == (0, 1)
    assert (
        "could not tell" in first.err
        and "could not tell" in (machine.folder / "syslog").read_text()
    )
    assert "driver-hung GPU 0 (gpudoctor)" in second.err


@slow
@pytest.mark.parametrize(
    ("arrange", "gpus", "fault"),
    [
        (lambda machine: machine.log(SXID, age=20), "0", "nvlink-error"),
        (
            lambda machine: machine.set(nvlinks=18, nvlinks_inactive=18, fabric_state=3),
            "0",
            "nvlink-error",
        ),
        (lambda machine: None, "1,2", "gpu-missing"),
        (lambda machine: machine.env.update(CUDA_VISIBLE_DEVICES="GPU-1234"), "0", "gpu-missing"),
        (
            lambda machine: machine.write("/etc/gpudoctor/policy.toml", "[expect]\ngpus=3"),
            "0",
            "gpu-missing",
        ),
    ],
    ids=["SXid", "dead links", "no such number", "no such UUID", "policy"],
)
def test_what_no_test_of_the_jobs_gpu_shows(node, machine, arrange, gpus, fault):
    arrange(machine)
    run = node.job_hook(gpus)
    assert run.code == 1 and f"job 77: {fault} " in run.err


@slow
def test_a_line_in_the_log_drains_once_if_a_person_resumes_the_node(node, machine):
    machine.log(SXID, age=20)
    assert node.health_check() == node.health_check() == "nvlink-error (gpudoctor)"
    node.resume()
    assert (node.job_hook("0").code, node.health_check()) == (0, "")


@slow
@pytest.mark.parametrize("gres", ["gpu:2", "(null)"])
def test_a_fault_that_is_merely_out_of_sight_lifts_no_drain(node, machine, gres):
    node.configure(gres)
    machine.set(0, ecc_uncorrected=1)
    assert node.health_check() == (reason := "ecc-uncorrectable GPU 0 (gpudoctor)")
    machine.set(0, ecc_uncorrected=0, ecc=0)
    assert node.health_check() == reason
    machine.set(0, ecc=1)
    machine.gpus(1)
    assert node.health_check() == (SHORT if gres == "gpu:2" else reason)
    machine.gpus(2)
    assert node.health_check() == ""


def test_a_node_without_gpus_is_left_alone(node, machine):
    node.configure("(null)")
    machine.without_driver()
    machine.gpus(0)
    assert node.health_check() == ""


@slow
def test_a_broken_policy_or_wrapper_is_loud_and_drains_nothing(node, machine):
    machine.write("/etc/gpudoctor/policy.toml", "[expect]\ngpu = 8")
    run = node.job_hook("0")
    assert (run.code, node.health_check()) == (0, "") and "did you mean gpus?" in run.err
    run = node.job_hook("0", "prolog", "--shared")
    assert run.code == 0 and "--shared" in run.err


@slow
def test_the_epilog_names_what_the_job_left(node, machine):
    left = machine.job()
    machine.env["SLURM_JOB_ID"] = "78"
    neighbour = machine.job()
    machine.env["SLURM_JOB_ID"] = "77"
    run = node.job_hook("0", "epilog", "--shared-gpus")
    assert run.code == 0 and f"after job 77: PID {left.pid} (python" in run.err
    assert f"PID {neighbour.pid}" not in run.err
    ghost = machine.ghost(gpu=1)
    run = node.job_hook("1", "epilog")
    assert (
        run.code == 1 and "ghost-memory GPU 1" in run.err and f"PID {ghost.workers[0]}" in run.err
    )


@slow
def test_a_port_drains_the_node_until_that_port_is_seen_to_be_up(node, machine):
    server = Server(machine)
    server.port("mlx5_3", "DOWN")
    assert node.job_hook("0").code == 1
    assert node.health_check() == (reason := "rdma-port-down mlx5_3:1 (gpudoctor)")
    machine.boot(uptime=30)
    assert node.health_check() == reason
    machine.uptime(3000)
    server.port("mlx5_2", "DOWN")  # a tie, which has no finding
    assert node.health_check() == reason
    for name in server.devices:
        server.port(name)
    assert node.health_check() == ""


@slow
def test_a_reboot_lifts_no_drain_for_the_hosts_memory(node, machine):
    machine.write(count := "/sys/devices/system/edac/mc/mc0/ue_count", "1")
    reason = node.health_check()
    assert reason == "host-hardware-error memory controller mc0 (gpudoctor): test, then resume"
    machine.write(count, "0")
    assert node.health_check() == reason


@slow
def test_a_history_that_cannot_be_read_lifts_no_drain(node, machine):
    file = machine.folder / "history.db"
    machine.write("/etc/gpudoctor/policy.toml", f'[history]\nfile = "{file}"')
    for hours in (12, 8, 4):
        machine.xid(62, age=hours * 3600)
    assert node.health_check() == (reason := "repeat-offender GPU 0 (gpudoctor)")
    saved = file.read_bytes()
    file.write_text("damaged")
    assert node.health_check() == reason
    file.write_bytes(saved)
    machine.run("history", "--clear", 0)
    assert node.health_check() == ""


def loaded(machine):
    return {unit for _, unit in machine.calls("cuMemAlloc_v2")}


def test_a_confirmed_fault_drains_and_its_cure_resumes(node, machine):
    machine.set(1, ecc_uncorrected=1)
    assert node.job_hook("1").code == 1
    assert node.health_check() == "ecc-uncorrectable GPU 1 (gpudoctor)"
    machine.set(1, ecc_uncorrected=0)
    assert (node.health_check(), loaded(machine)) == ("", {0, 1})


def test_past_the_cap_nothing_drains_the_node(node, machine):
    machine.set(1, ecc_uncorrected=1)
    run = node.job_hook("1", "prolog", "--max-nodes", 0)
    assert run.code == 0 and "STAYS IN SERVICE: ecc-uncorrectable GPU 1" in run.err
    assert node.health_check("--max-nodes", 0) == "" and "STAYS IN SERVICE" in node.run.err


@slow
def test_after_a_lost_gpu_and_a_reboot_only_a_passed_test_resumes_it(node, machine):
    machine.xid(79, index=1)
    machine.set(1, lost=1)
    assert node.health_check().startswith("gpu-fell-off-bus GPU 1")
    machine.reboot()
    machine.set(1, lost=0, corrupt_offset=4096)
    assert node.health_check() == "memory-corruption GPU 1 (gpudoctor)"
    machine.set(1, corrupt_offset=-1)
    assert node.health_check() == "" and "It passed the quick test" in node.run.err


@slow
def test_a_drain_of_the_released_hook_is_lifted_and_one_that_a_person_added_to_is_not(node):
    node.drain("memory-corruption GPU 1 (gpudoctor): test, then resume")
    assert node.health_check() == ""
    node.drain(reason := "memory-corruption GPU 1 (gpudoctor) ticket 4711")
    assert node.health_check() == reason


@slow
def test_the_reason_says_what_differs_from_the_policy(node, machine):
    machine.write("/etc/gpudoctor/policy.toml", '[expect]\ndriver = "570.*"')
    differs = "The driver is 580.95.05, but the policy expects 570.*"
    assert node.health_check() == f"policy-mismatch - {differs} (gpudoctor)"


@slow
def test_with_no_history_named_it_still_knows_a_repeat_offender(node, machine):
    for hours in (12, 8, 4):
        machine.xid(62, age=hours * 3600)
    assert node.health_check() == "repeat-offender GPU 0 (gpudoctor)"
    assert machine.run("history", "--clear", 0).code == 0
    assert node.health_check() == ""


def test_in_the_jobs_cgroup_the_gpus_in_sight_are_the_jobs(node, machine):
    """PrologFlags=RunInJob. The job has the third of four, which NVML then calls the first."""
    machine.gpus(4)
    machine.set(gpus=1)
    for minor in (1, 2, 3):
        machine.node(f"nvidia{minor}", 195, minor, errno.EPERM, errno.EPERM)
    node.configure("gpu:4")
    run = node.job_hook("2")
    assert (run.code, run.text, loaded(machine)) == (0, "", {0})
    machine.set(0, corrupt_offset=4096)
    assert node.job_hook("2").code == 1


@slow
@pytest.mark.parametrize(
    ("vendor", "kind", "has_our_driver", "reason"),
    [
        ("0x1002", "0x120000", True, ""),
        ("0x8086", "0x038000", False, ""),
        ("0x1002", "0x030000", False, ""),
        ("0x1002", "0x030000", True, "no-gpu"),
    ],
    ids=["Instinct", "Intel Max", "Radeon", "our card has gone, and the processor's is left"],
)
def test_another_vendors_node_is_left_alone(node, machine, vendor, kind, has_our_driver, reason):
    machine.without_driver()
    machine.gpus(0)
    machine.write("/sys/bus/pci/devices/0000:05:00.0/vendor", vendor)
    machine.write("/sys/bus/pci/devices/0000:05:00.0/class", kind)
    if not has_our_driver:
        machine.uninstall("libnvidia-ml.so.1")
        machine.uninstall("libcuda.so.1")
    assert node.job_hook("0").code == bool(reason)
    assert node.health_check().partition(" ")[0] == reason


@slow
def test_a_mig_slice_beside_a_whole_gpu(node, machine):
    machine.mig(0, slots=[0, 1])
    machine.env["CUDA_VISIBLE_DEVICES"] = f"{machine.uuid(0, 1)},2"
    run = node.job_hook("1,2")
    assert (run.code, loaded(machine)) == (0, {mig_unit(0, 1)}) and "not all its GPUs" in run.err


@slow
def test_where_gres_leaves_a_card_out_no_neighbour_gets_load(node, machine):
    machine.gpus(3)
    run = node.job_hook("1")
    assert (run.code, loaded(machine)) == (0, set()) and "Gres" in run.err


@slow
def test_a_stopped_subnet_manager_drains_nothing(node, machine):
    server = Server(machine, gpus=2)
    for name in server.devices:
        server.port(name, "INIT")
    assert (node.job_hook("0").code, node.health_check()) == (0, "")


def test_notes_that_cannot_be_kept_switch_nothing_off(node, machine):
    machine.set(1, corrupt_offset=4096)
    variables = machine.env | {"SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "SLURM_JOB_GPUS": "1"}
    machine.set(disk_full=1)
    run = machine.run("hook", "slurm", env=variables)
    assert run.code == 1 and "No space left" in run.err and "memory-corruption" in run.err


@slow
@pytest.mark.parametrize(
    ("gres", "cards", "fault"),
    [
        ("gpu:h100:4", 2, "scheduler-misconfigured"),
        ("gpu:h100:8", 7, "gpu-missing"),
        ("gpu:h100:1,gpu:1g.10gb:7", 2, "scheduler-misconfigured"),
    ],
)
def test_a_gres_that_counts_more_than_is_there(node, machine, gres, cards, fault):
    machine.gpus(cards)
    node.configure(gres)
    assert node.health_check().startswith(f"{fault} - Gres ")
    assert f"{fault}: Gres " in (machine.folder / "syslog").read_text()
    assert fault in node.job_hook("7").err
    node.configure(f"gpu:h100:{cards}")
    assert node.health_check() == ""


@slow
def test_a_mig_instance_that_is_gone_is_no_lost_gpu(node, machine):
    machine.mig(0, slots=range(2))
    profile = machine.check().report["gpus"][0]["mig"][0]["name"].rpartition(" ")[2]
    node.configure(f"gpu:h100:1,gpu:nvidia_h100_{profile}:2(S:0)")
    assert node.health_check() == ""
    machine.mig(0, slots=[0])
    assert node.health_check().startswith("scheduler-misconfigured - Gres has 2 of MIG")


@slow
def test_a_lost_card_keeps_its_name_after_a_reboot(node, machine):
    assert node.health_check() == ""
    machine.gpus(1)
    assert node.health_check() == SHORT
    next(machine.root.glob("run/gpudoctor-hook*")).unlink()
    assert node.health_check() == SHORT


@slow
def test_a_gres_that_leaves_a_card_out_is_said_once_and_drains_nothing(node, machine):
    machine.gpus(3)
    assert (node.health_check(), node.health_check()) == ("", "")
    assert (machine.folder / "syslog").read_text().count("Gres counts 2, and the node has 3") == 1


@slow
def test_a_gres_with_the_wrong_mig_profile_is_named_and_drains_nothing(node, machine):
    machine.mig(0, slots=range(2))
    node.configure("gpu:h100:1,gpu:9g.9gb:2")
    assert node.health_check() == ""
    assert "scheduler-misconfigured: Gres has 2 of" in (machine.folder / "syslog").read_text()


@slow
@pytest.mark.parametrize(("script", "code"), [("exec /bin/sleep 20", 0), ("exit 1", 1)])
def test_a_prolog_that_cannot_check_the_cap_fails_unless_slurm_is_swamped(
    node, machine, script, code
):
    machine.set(1, ecc_uncorrected=1)
    machine.program("scontrol", script)
    run = node.job_hook("0,1")
    assert run.code == code and "ecc-uncorrectable GPU 1" in run.err
