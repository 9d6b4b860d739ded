"""The agent, with stand-ins for the API server and the kubelet."""

import errno
import signal
import socket
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.integration.hooks.test_slurm import SXID, loaded
from tests.support.api_server import ApiServer
from tests.support.driving import wait_until
from tests.support.kubelet import Kubelet

slow = pytest.mark.slow
UID = "0f2c1a7e-5b6d-4c3e-9a8b-1d2e3f4a5b6c"


class Node:
    def __init__(self, machine):
        self.machine, self.api, self.kubelet = machine, ApiServer(machine.folder), Kubelet()
        machine.gpus(2)
        machine.write("/.dockerenv")
        machine.env |= {"KUBECONFIG": str(self.api.kubeconfig), "NODE_NAME": "n1"}
        self.command = ("hook", "kubernetes", "--kubelet", self.kubelet.folder)
        self.taint = ("--taint", "--max-nodes", 1)

    def round(self, *options):
        """The condition's status and the taints, afterwards."""
        self.run = self.machine.run(*self.command, "--once", *(options or self.taint))
        assert self.run.code == 0, self.run.err
        has_one = self.api.node["status"].get("conditions")
        return has_one and self.api.condition["status"], self.api.taints

    @property
    def message(self):
        return self.api.condition["message"]

    def break_and_repair(self):
        self.machine.set(1, ecc_uncorrected=1)
        assert self.round() == ("True", ["ecc-uncorrectable"])
        self.machine.set(1, ecc_uncorrected=0)


@pytest.fixture
def node(machine):
    made = Node(machine)
    yield made
    made.api.close()
    made.kubelet.close()


def test_a_fault_taints_the_node_and_a_passed_test_lifts_it(node, machine):
    node.break_and_repair()
    assert node.message.startswith("ecc-uncorrectable GPU 1 (gpudoctor). ") and not loaded(machine)
    assert (node.round(), loaded(machine), node.api.leases) == (("False", []), {0, 1}, [])
    assert [event["type"] for event in node.api.events] == ["Warning", "Normal"]


def test_past_the_cap_it_only_reports(node, machine):
    machine.set(1, ecc_uncorrected=1)
    assert node.round("--taint", "--max-nodes", 0) == ("True", [])
    assert "STAYS IN SERVICE" in node.run.err and node.api.events[0]["reason"] == "CapReached"


@slow
def test_a_dry_run_writes_nothing_and_loads_nothing(node, machine):
    machine.set(1, ecc_uncorrected=1)
    assert node.round(*node.taint, "--dry-run") == (None, []) and not node.api.writes
    assert "would taint it: ecc-uncorrectable GPU 1" in node.run.err
    node.break_and_repair()
    writes = node.api.writes
    node.round(*node.taint, "--dry-run")
    assert "would run the quick test" in node.run.err
    assert (node.api.writes, loaded(machine)) == (writes, set())


@slow
def test_without_the_taint_it_marks_and_never_loads(node, machine):
    machine.set(1, ecc_uncorrected=1)
    assert node.round("--interval", 1) == ("True", [])
    machine.set(1, ecc_uncorrected=0)
    assert (node.round("--interval", 1), loaded(machine)) == (("False", []), set())


@slow
@pytest.mark.parametrize("errors", [0, 1])
def test_while_nothing_changes_it_writes_only_a_heartbeat(node, machine, errors):
    machine.set(1, ecc_uncorrected=errors)
    node.round()
    writes = node.api.writes
    machine.set(1, ecc_uncorrected=errors * 7)
    node.round()
    assert node.api.writes == writes
    since = node.api.condition["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    node.api.condition["lastHeartbeatTime"] = since
    node.round()
    assert (node.api.writes, node.api.condition["lastTransitionTime"]) == (writes + 1, since)


@slow
@pytest.mark.parametrize("how", ["uuid", "shared", "gke", "dra", "init"])
def test_no_load_while_a_pod_has_a_gpu_and_the_pod_is_named(node, machine, how):
    ids = {"uuid": machine.uuid(1), "shared": f"{machine.uuid(1)}::3", "gke": "nvidia1"}
    node.kubelet.admit("ml/train", *filter(None, [ids.get(how)]), claimed=how == "dra" and "gpu-1")
    node.kubelet.admit("net/router", "0000:3b:00.2", resource="nvidia.com/hostdev")
    node.kubelet.checkpoint(UID, *[machine.uuid(1)] * (how == "init"))
    machine.write(f"/var/log/pods/ml_train_{UID}/log")
    node.break_and_repair()
    assert "GPU 1 is given to pod ml/train." in node.message
    assert (node.round(), loaded(machine)) == (("True", ["ecc-uncorrectable"]), set())
    del node.kubelet.pods["ml/train"]
    assert node.round() == ("False", [])


@slow
def test_no_load_where_the_kubelet_does_not_answer_or_a_stranger_has_a_gpu(node, machine):
    node.break_and_repair()
    job = machine.job()
    calls = len(machine.calls("cuMemAlloc_v2"))
    assert node.round()[1] and f"PID {job.pid}" in node.message
    machine.end_jobs()
    (node.kubelet.folder / "pod-resources/kubelet.sock").unlink()
    assert node.round()[1] and "kubelet.sock does not answer" in node.message
    assert len(machine.calls("cuMemAlloc_v2")) == calls


@slow
def test_it_names_the_pod_that_left_a_ghost(node, machine):
    (keeper,) = machine.ghost(gpu=1).workers
    cgroup = f"0::/kubepods.slice/kubepods-pod{UID.replace('-', '_')}.slice/cri-1.scope\n"
    machine.write(f"/proc/{keeper}/cgroup", cgroup)
    machine.write(f"/var/log/pods/ml_train_{UID}/log")
    assert node.round() == ("True", ["ghost-memory"]) and "is of pod ml/train" in node.message


@slow
def test_a_failed_test_keeps_the_taint_through_a_reboot(node, machine):
    node.break_and_repair()
    machine.set(0, corrupt_offset=4096)
    assert node.round() == ("True", ["memory-corruption"])
    machine.reboot()
    node.api.node["spec"]["taints"] = []  # a person lifts it, and the failed test still stands
    assert node.round() == ("True", ["memory-corruption"])
    machine.set(0, corrupt_offset=-1)
    assert node.round() == ("False", [])


@slow
def test_a_lost_card_keeps_the_taint_until_it_is_back_or_a_person_accepts_it(node, machine):
    node.round()
    machine.gpus(1)
    assert node.round() == ("True", ["gpu-missing"]) and "had 2 GPUs, and has 1" in node.message
    machine.reboot()
    assert node.round() == ("True", ["gpu-missing"])
    node.api.node["spec"]["taints"] = []
    assert node.round() == ("False", [])


@slow
def test_a_person_who_lifts_the_taint_has_seen_the_kernels_line(node, machine):
    machine.log(SXID, age=20)
    assert node.round() == node.round() == ("True", ["nvlink-error"])
    node.api.node["spec"]["taints"] = []
    assert (node.round(), node.api.leases) == (("False", []), [])


def hide_a_gpu(node, machine):
    machine.set(gpus=1)
    machine.node("nvidia1", 195, 1, errno.EPERM, errno.EPERM)
    machine.write("/etc/gpudoctor/policy.toml", "[expect]\ngpus = 2")


def start_the_driver(node, machine):
    machine.log("NVRM: loading NVIDIA UNIX Open Kernel Module", age=20)
    machine.set(nvlinks=18, nvlinks_inactive=18, fabric_state=3)


def upgrade(node, machine):
    machine.set(ecc_uncorrected=1)
    labels = node.api.node["metadata"]["labels"]
    labels["nvidia.com/gpu-driver-upgrade-state"] = "pod-restart-required"


@slow
@pytest.mark.parametrize(
    "arrange",
    [
        lambda node, machine: machine.without_driver(),
        lambda node, machine: machine.uninstall("libnvidia-ml.so.1"),
        lambda node, machine: machine.set(fail_nvmlInitWithFlags=18),
        lambda node, machine: machine.write("/etc/gpudoctor/policy.toml", "[expect]\ngpu = 8"),
        hide_a_gpu,
        start_the_driver,
        upgrade,
    ],
    ids=["no driver", "no library", "mismatch", "policy", "hidden GPU", "just loaded", "upgrade"],
)
def test_a_doubt_neither_sets_the_taint_nor_lifts_it(node, machine, arrange):
    arrange(node, machine)
    assert node.round() == ("Unknown", [])
    taint = {"key": "gpudoctor/unhealthy", "value": "xid-error", "effect": "NoSchedule"}
    node.api.node["spec"]["taints"] = [taint]
    assert (node.round(), loaded(machine)) == (("True", ["xid-error"]), set())
    assert arrange is not upgrade or not machine.calls("nvmlInitWithFlags")


@slow
def test_a_node_without_gpus_gets_no_condition(node, machine):
    machine.without_driver()
    machine.gpus(0)
    assert (node.round(), node.api.writes) == ((None, []), 0)


@slow
def test_it_outlives_a_hung_driver_and_a_new_token_and_serves_metrics(node, machine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    agent = machine.start(*node.command, *node.taint, "--interval", "0.1s", "--metrics", address)

    def page(path):
        return build_opener(ProxyHandler({})).open(f"http://{address}/{path}").read().decode()

    try:
        wait_until(lambda: node.api.writes and "gpudoctor_verdict" in page("metrics"))
        node.api.rotate("second")
        machine.set(1, hang_nvmlDeviceGetMemoryInfo_v2=1)
        wait_until(lambda: node.api.taints == ["driver-hung"], 90)
        wait_until(lambda: 'gpudoctor_node_taken_out{node="n1"} 1' in page("metrics"))
        assert page("healthz") == ""
    finally:
        agent.send_signal(signal.SIGTERM)
    assert machine.finish(agent).code == 0


@slow
@pytest.mark.parametrize(
    ("options", "config", "code", "words"),
    [
        (["--node", "n2"], None, 3, "was not found"),
        (["--node", "../pods"], None, 2, "not a node's name"),
        (["--metrics", "everywhere"], None, 2, "not an address"),
        (["--max-nodes", "-1"], None, 2, "--max-nodes"),
        (["--shared-gpus"], None, 2, "is for `gpudoctor hook slurm`"),
        ([], "token: [s3cret", 2, "no cluster was found"),
    ],
)
def test_bad_input_gets_a_clear_error(node, machine, options, config, code, words):
    if config:
        node.api.kubeconfig.write_text(config)
    run = machine.run(*node.command, "--once", *options)
    assert run.code == code and words in run.text and "s3cret" not in run.text
