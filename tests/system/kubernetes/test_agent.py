"""`gpudoctor hook kubernetes` on a real control plane, with the chart's own service account."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from lightkube import ApiError, Client, KubeConfig
from lightkube.resources.apps_v1 import DaemonSet
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import Event, Namespace, Node, Pod

from gpudoctor.hooks.kubernetes.cap import take_a_slot
from gpudoctor.hooks.kubernetes.cluster import TAINT, OwnNode, now
from tests.integration.hooks.test_slurm import loaded
from tests.support.driving import wait_until
from tests.support.kubelet import Kubelet
from tests.system.kubernetes.control_plane import CHART, PROGRAMS, ControlPlane

OTHERS = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory, require):
    require((PROGRAMS / "kube-apiserver").exists(), "Kubernetes, which .ci/run installs")
    made = ControlPlane(tmp_path_factory.mktemp("plane"))
    try:
        made.start()
        made.install("taint=true")
        yield made
    finally:
        made.stop()


@pytest.fixture
def cluster(plane):
    yield plane
    plane.clear()


@pytest.fixture
def agent(machine):
    kubelet, started = Kubelet(), []
    machine.gpus(2)

    def start(node, kubeconfig, *options):
        command = ["hook", "kubernetes", "--node", node, "--kubelet", kubelet.folder, "--taint"]
        variables = machine.env | {"KUBECONFIG": str(kubeconfig)}
        started.append(machine.start(*command, "--metrics", "", *options, env=variables))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()
    kubelet.close()


def own_node(cluster, name):
    return OwnNode(Client(KubeConfig.from_file(cluster.add_node(name))), name)


def is_let(own, cap=1):
    return not take_a_slot(own, cap, dry_run=False).refusal


def test_a_pod_waits_from_the_fault_until_the_test_has_passed(cluster, agent, machine):
    agent("n1", cluster.add_node("n1", taints=[OTHERS]), "--interval", "0.3s")
    assert wait_until(lambda: cluster.condition("n1")).status == "False"
    machine.set(1, ecc_uncorrected=1)
    wait_until(lambda: cluster.condition("n1").reason == "EccUncorrectable")
    cluster.add_pod("train", gpus=1, tolerations=[{"key": OTHERS["key"], "operator": "Exists"}])
    (waits,) = wait_until(lambda: cluster.client.get(Pod, "train").status.conditions)
    assert waits.reason == "Unschedulable" and "untolerated taint" in waits.message
    assert not loaded(machine)

    machine.set(1, corrupt_offset=4096, ecc_uncorrected=0)
    wait_until(lambda: cluster.condition("n1").reason == "MemoryCorruption")
    assert not cluster.client.get(Pod, "train").spec.nodeName
    machine.set(1, corrupt_offset=-1)
    wait_until(lambda: cluster.client.get(Pod, "train").spec.nodeName == "n1", 60)
    wait_until(lambda: cluster.condition("n1").status == "False")
    assert cluster.taints("n1") == [OTHERS["key"]] and not slots(cluster)

    def reasons():
        events = cluster.client.list(
            Event, namespace="default", fields={"involvedObject.name": "n1"}
        )
        return {event.reason for event in events}

    wait_until(lambda: reasons() == {"EccUncorrectable", "MemoryCorruption", "NoFaultFound"})


def slots(cluster):
    leases = cluster.client.list(Lease, labels={"gpudoctor/node-uid": None})
    return sorted(lease.spec.holderIdentity for lease in leases)


def test_50_agents_that_race_taint_a_tenth(cluster, agent, machine):
    machine.set(1, ecc_uncorrected=1)
    configs = {f"r{number}": cluster.add_node(f"r{number}") for number in range(50)}
    racers = [agent(name, config, "--once", "--history", "") for name, config in configs.items()]
    said = [machine.finish(racer).err for racer in racers]
    tainted = [name for name in configs if cluster.taints(name) == [TAINT]]
    assert len(tainted) == 5 and sorted(tainted) == slots(cluster), said
    assert sum("The cap of 5 is reached" in text for text in said) == 45, said
    assert Counter(cluster.condition(name).status for name in configs) == {"True": 50}


def test_the_cap_holds_when_all_ask_in_the_same_instant(cluster):
    nodes, together = [own_node(cluster, f"t{n}") for n in range(50)], threading.Barrier(50)

    def ask(own):
        together.wait()
        return is_let(own, 5)

    with ThreadPoolExecutor(50) as pool:
        assert sum(pool.map(ask, nodes)) == len(slots(cluster)) == 5


def test_a_slot_is_taken_over_only_from_a_node_that_is_gone_or_has_long_had_no_taint(cluster):
    first, second, third = (own_node(cluster, name) for name in "abc")
    assert is_let(first) and not is_let(second)
    first.set_taint("xid-error")
    long_ago = {"spec": {"renewTime": now() - timedelta(hours=1)}}
    cluster.client.patch(Lease, "gpudoctor-slot-0", long_ago)
    assert not is_let(second)
    first.lift_taint()
    assert is_let(second) and slots(cluster) == ["b"]
    cluster.client.delete(Node, "b")
    assert is_let(third) and slots(cluster) == ["c"]


def test_a_taint_that_is_added_meanwhile_is_kept(cluster):
    own = own_node(cluster, "busy")
    cluster.client.patch(Node, "busy", {"spec": {"taints": [OTHERS | {"effect": "NoExecute"}]}})
    own.set_taint("xid-error")
    assert cluster.taints("busy") == [OTHERS["key"], TAINT]


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        (Node, "other", {"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}}),
        (Node, "own", {"spec": {"taints": [{"key": TAINT, "effect": "NoExecute"}]}}),
        (Node, "own", {"spec": {"taints": [OTHERS]}}),
        (Node, "own", {"spec": {"unschedulable": True}}),
        (Node, "own", {"metadata": {"labels": {"a": "b"}}}),
        (Node.Status, "own", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        (Pod, "agent-own", {"metadata": {"labels": {"a": "b"}}}),
    ],
)
def test_the_account_may_do_no_more(cluster, kind, name, change):
    own = own_node(cluster, "own")
    cluster.add_node("other")
    with pytest.raises(ApiError, match=r"the agent may change only|forbidden"):
        own.client.patch(kind, name, change)


@pytest.mark.parametrize("source", ["host", "runtimeClass", "nri", "dra"])
def test_the_chart_installs_and_the_agent_takes_its_arguments(cluster, machine, tmp_path, source):
    allowed = {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    cluster.client.patch(Namespace, "gpudoctor", allowed)
    (values := tmp_path / "values").write_text(json.dumps({"policy": "[expect]\ngpus = 2\n"}))
    settings = f"--set=image=x,dryRun=true,taint=true,maxNodes=0,driver.from={source}"
    done = cluster.helm("install", source.lower(), CHART, settings, "--values", values)
    assert done.returncode == 0, done.stderr
    (container,) = cluster.client.get(DaemonSet, source.lower()).spec.template.spec.containers
    assert {"--dry-run", "--max-nodes=0"} <= set(container.args)
    assert machine.run(*container.args, "--help").code == 0
    assert cluster.helm("uninstall", source.lower()).returncode == 0


def test_a_restart_of_the_api_server_loses_nothing(cluster, agent, machine):
    process = agent("n2", cluster.add_node("n2"), "--interval", "0.3s")
    wait_until(lambda: cluster.condition("n2"))
    for errors, taints in ((1, [TAINT]), (0, [])):
        cluster.stop("kube-apiserver")
        machine.set(1, ecc_uncorrected=errors)
        looks = len(machine.calls("nvmlInitWithFlags"))
        machine.wait_for_call("nvmlInitWithFlags", looks + 4)
        cluster.start("kube-apiserver")
        wait_until(lambda taints=taints: cluster.taints("n2") == taints, 60)
        wait_until(lambda errors=errors: cluster.condition("n2").status == str(bool(errors)))
    process.terminate()
    assert "IS NOT BEING KEPT" in machine.finish(process).err and not slots(cluster)
