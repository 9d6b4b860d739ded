"""`gpudoctor hook slurm` under a real Slurm."""

import re
import time

import pytest

from tests.integration.hooks.test_slurm import SHORT, SXID
from tests.support.driving import wait_until


class Node:
    def __init__(self, bed):
        self.bed, self.machine = bed, bed.nodes["n1"]

    @property
    def state(self):
        state, _, reason = self.bed.run("sinfo", "-h", "-n", "n1", "-o", "%T|%E").partition("|")
        return state, reason

    def submit(self, *options):
        """Returns the file that the job makes if it starts."""
        proof = self.bed.folder / f"started-{time.monotonic_ns()}"
        self.bed.run("sbatch", "-o", "/dev/null", *options, "--wrap", f"touch {proof}")
        return proof

    def run_job(self, *options):
        wait_until(self.submit(*options).exists, 60)
        wait_until(lambda: not self.bed.run("squeue", "-h"), 60)

    def await_state(self, state, reason):
        wait_until(lambda: self.state == (state, reason), 60)

    def let_health_checks_run(self):
        self.machine.wait_for_call(
            "nvmlInitWithFlags", len(self.machine.calls("nvmlInitWithFlags")) + 3
        )

    def stop_slurmd(self):
        self.bed.run("pkill", "-x", "slurmd")
        wait_until(lambda: not self.bed.run("pgrep", "-x", "slurmd", check=False), 60)
        # Slurm sees a reboot if the boot came after the node's last answer, in rounded seconds.
        time.sleep(2)

    def start_slurmd_as_after_a_reboot(self):
        """Returns what Slurm shows of the node once it has registered."""
        before = self._boot_time()
        self.bed.daemon("slurmd", "-D", "-b", "-N", "n1")
        wait_until(lambda: self._boot_time() not in (before, "None"), 60)
        return self.bed.run("scontrol", "show", "node", "n1")

    def _boot_time(self):
        return re.search(r"BootTime=(\S+)", self.bed.run("scontrol", "show", "node", "n1"))[1]

    def loaded(self):
        units = {unit for _, unit in self.machine.calls("cuMemAlloc_v2")}
        (self.machine.folder / "calls").unlink(missing_ok=True)
        return units


@pytest.fixture(scope="module")
def slurm(bed):
    bed.node("n1")
    hook = bed.on_its_node("hook", "n1", "-m gpudoctor hook slurm")
    bed.start_slurm(
        Prolog=hook,
        Epilog=hook,
        HealthCheckProgram=hook,
        HealthCheckInterval=2,
        RebootProgram="/bin/true",
    )
    return Node(bed)


@pytest.fixture
def node(slurm):
    slurm.loaded()
    yield slurm
    for setting in (slurm.machine.folder / "settings").glob("[01].*"):
        setting.unlink()
    slurm.machine.gpus(2)
    slurm.machine.write("/dev/kmsg")
    slurm.machine.remove("/var/lib/gpudoctor/history.db")
    slurm.machine.boot()  # or the hook would hold each return against the node
    slurm.bed.run("scancel", "-u", "root")
    slurm.bed.run("scontrol", "update", "NodeName=n1", "State=RESUME", check=False)
    slurm.await_state("idle", "none")


def test_only_the_jobs_gpu_gets_load_and_a_warning_drains_nothing(node):
    node.machine.set(0, rows_pending=1)
    node.run_job()
    assert node.loaded() == set()
    node.run_job("--gres=gpu:1")
    node.let_health_checks_run()
    assert (node.loaded(), node.state) == ({0}, ("idle", "none"))


def test_no_load_where_slurms_numbers_could_mean_another_gpu(node):
    node.machine.set(0, minor=1)
    node.machine.set(1, minor=0)
    node.run_job("--gres=gpu:1")
    assert node.loaded() == set()


def test_a_failed_test_stands_until_the_hooks_own_test_passes(node):
    node.machine.set(1, corrupt_offset=4096)
    node.run_job("--gres=gpu:1")
    proof = node.submit("--gres=gpu:2")
    node.await_state("drained", reason := "memory-corruption GPU 1 (gpudoctor)")
    assert node.machine.check("--level", "passive").finding("memory-corruption")["standing"]
    node.machine.reboot()
    node.bed.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    node.await_state("drained", reason)
    assert not proof.exists()
    node.machine.set(1, corrupt_offset=-1)
    node.await_state("idle", "none")
    assert node.machine.check("--level", "passive").verdict == "healthy"


def test_the_test_before_a_resume_waits_for_the_last_gpu_job(node):
    ended = node.bed.folder / "ended"
    wait = f"until [ -e {ended} ]; do sleep 0.1; done"
    node.bed.run("sbatch", "-o", "/dev/null", "--gres=gpu:1", "--wrap", wait)
    wait_until(lambda: node.bed.run("pgrep", "-f", "slurm_scrip[t]", check=False), 60)
    node.machine.set(1, ecc_uncorrected=2)
    node.await_state("draining", reason := "ecc-uncorrectable GPU 1 (gpudoctor)")
    node.loaded()
    node.machine.set(1, ecc_uncorrected=0)
    node.let_health_checks_run()
    assert (node.state, node.loaded()) == (("draining", reason), set())
    ended.touch()
    node.await_state("idle", "none")
    assert node.loaded() == {0, 1}


def test_a_faulty_node_is_drained_and_a_repaired_one_resumes(node):
    node.machine.set(1, ecc_uncorrected=2)
    node.await_state("drained", "ecc-uncorrectable GPU 1 (gpudoctor)")
    node.machine.set(1, ecc_uncorrected=0)
    node.await_state("idle", "none")
    node.run_job("--gres=gpu:2")


@pytest.mark.parametrize("by_slurm", [False, True])
def test_after_the_reboot_that_cures_it_the_node_is_tested_and_returns(node, by_slurm):
    node.machine.set(1, ecc_uncorrected=2)
    node.await_state("drained", "ecc-uncorrectable GPU 1 (gpudoctor)")
    if by_slurm:
        node.bed.run("scontrol", "reboot", "n1")
        wait_until(lambda: "reboot issued" in node.state[1], 60)
    wanted = "State=IDLE+DRAIN " if by_slurm else "State=DOWN+DRAIN "
    # Slurm also misses a reboot if slurmd answers a waiting ping before it has registered.
    for _ in range(5):
        node.stop_slurmd()
        if wanted in (shown := node.start_slurmd_as_after_a_reboot()):
            break
    assert wanted in shown
    node.machine.set(1, ecc_uncorrected=0)
    node.await_state("idle", "none")
    assert node.loaded() == {0, 1}


def test_a_node_that_returns_before_slurmd_has_registered_stays_in_service(node):
    node.machine.set(1, ecc_uncorrected=2)
    node.await_state("drained", "ecc-uncorrectable GPU 1 (gpudoctor)")
    node.stop_slurmd()
    # slurmd runs a health check before it registers. The delay stands for the rest of a real boot.
    node.machine.set(1, ecc_uncorrected=0, delay_cuDevicePrimaryCtxRetain=2000)
    node.machine.reboot()
    assert "State=IDLE " in node.start_slurmd_as_after_a_reboot()
    assert node.loaded() == {0, 1}


def test_a_repeat_offender_stays_drained_until_it_is_cleared(node):
    machine, file = node.machine, node.bed.folder / "history.db"
    machine.write("/etc/gpudoctor/policy.toml", f'[history]\nfile = "{file}"\n')
    wait_until(file.exists, 60)  # a check that began before the policy would keep no episode
    for episode in (1, 2, 3):
        machine.set(1, ecc_uncorrected=2)
        node.await_state("drained", "ecc-uncorrectable GPU 1 (gpudoctor)")
        machine.set(1, ecc_uncorrected=0)
        if episode < 3:
            node.await_state("idle", "none")
    node.await_state("drained", reason := "repeat-offender GPU 1 (gpudoctor)")
    machine.reboot()
    proof = node.submit("--gres=gpu:2")
    node.let_health_checks_run()
    assert node.state == ("drained", reason) and not proof.exists()
    assert machine.run("history", "--clear", 1).code == 0
    wait_until(proof.exists, 60)
    machine.remove("/etc/gpudoctor/policy.toml")


def test_an_administrators_drain_is_neither_overwritten_nor_lifted(node):
    node.bed.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=new fans")
    for errors in (2, 0):
        node.machine.set(0, ecc_uncorrected=errors)
        node.let_health_checks_run()
        assert node.state == ("drained", "new fans")


def test_a_context_that_hangs_drains_the_node_after_one_job(node):
    node.machine.set(0, hang_cuDevicePrimaryCtxRetain=1)
    wait_until(node.submit("--gres=gpu:1").exists, 60)
    node.await_state("drained", "driver-hung GPU 0 (gpudoctor)")
    # The hook's own test hangs too, and would fail long after this one has ended.
    (node.machine.folder / "settings/0.hang.cuDevicePrimaryCtxRetain").unlink()
    node.bed.run("pkill", "-f", "gpudoctor hook slur[m]$", check=False)
    node.await_state("idle", "none")


def test_a_slow_healthy_node_is_not_drained(node):
    node.machine.set(0, delay_cuDevicePrimaryCtxRetain=8500)
    for _ in range(2):
        node.run_job("--gres=gpu:1")
    assert node.state == ("idle", "none")


def test_dead_links_drain_it_until_they_are_up(node):
    for index in (0, 1):
        node.machine.set(index, nvlinks_inactive=18, nvlinks=18, fabric_state=3)
    node.await_state("drained", "nvlink-error GPU 0,1 (gpudoctor)")
    for index in (0, 1):
        node.machine.set(index, nvlinks_inactive=0)
    node.await_state("idle", "none")


def test_a_fatal_sxid_drains_it(node):
    node.machine.log(SXID, age=0)
    node.await_state("drained", "nvlink-error (gpudoctor)")


def test_a_gpu_that_is_gone_lifts_no_drain_and_starts_no_job(node):
    node.machine.set(1, ecc_uncorrected=2)
    node.await_state("drained", "ecc-uncorrectable GPU 1 (gpudoctor)")
    node.machine.gpus(1)
    node.await_state("drained", SHORT)
    proof = node.submit("--gres=gpu:2")
    node.bed.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    wait_until(lambda: node.state[1].startswith("gpu-missing"), 60)
    assert not proof.exists()
