"""Which ports are at fault, by their role, their peers and the policy."""

import pytest

from gpudoctor.diagnosis.engine.verdict import diagnose
from gpudoctor.model.node import Adapter, Counts, Rdma, RdmaPort
from gpudoctor.model.request import Policy
from tests.support.evidence import healthy, log
from tests.support.rules import faults_in, gaps_in

DOWN, DEGRADED, ERROR = "rdma-port-down", "rdma-degraded", "rdma-error"
FRONT_END = {"model": "MT4125", "layer": "Ethernet", "rate": 100}


def adapter(name, pci, state="ACTIVE", rate=400, layer="InfiniBand", model="MT4129", **more):
    is_down = state == "DOWN"
    port = RdmaPort(1, state, "Polling" if is_down else "LinkUp", 10 if is_down else rate, layer)
    more = {"beside_gpu": True, "verbs": "present", **more}
    return Adapter(name, [port], f"0000:{pci}", "mlx5_core", model, **more)


def rails(*states, **kind):
    return [adapter(f"mlx5_{n}", f"6{n}:00.0", state, **kind) for n, state in enumerate(states)]


def good_rails(count=4, **kind):
    return rails(*["ACTIVE"] * count, **kind)


def storage(**kind):
    return adapter("mlx5_9", "70:00.0", **{"beside_gpu": False, **kind})


def server(*adapters, gpus=4, flat=False, **policy):
    """`flat` is a virtual machine's bus, which shows no switch."""
    evidence = healthy(gpus)
    evidence.host.rdma, evidence.host.uptime = Rdma(list(adapters)), 1e6
    evidence.host.virtual = flat
    if flat:
        for one in adapters:
            one.beside_gpu = None
    if policy:
        evidence.request.policy = Policy(**policy)
    return evidence


def drops(evidence, **counts):
    for name, count in counts.items():
        evidence.host.counts[f"{name}:1"] = Counts(1e6, {"link_downed": count})


@pytest.mark.parametrize("state", ["DOWN", "INIT"])
@pytest.mark.parametrize("flat", [False, True])
def test_one_rail_is_not_active(state, flat):
    report = diagnose(server(*rails("ACTIVE", "ACTIVE", "ACTIVE", state), flat=flat))
    (found,) = report.findings
    assert (found.id, found.subject, found.confidence) == (DOWN, "mlx5_3:1", "confirmed")
    assert (report.verdict, report.checks["rdma"]) == ("unhealthy", "failed")
    assert {gpu.verdict for gpu in report.gpus} == {"healthy"}


@pytest.mark.parametrize(
    ("state", "faults"), [("ACTIVE", []), ("DOWN", [(DOWN, "error", "mlx5_1:1")])]
)
def test_second_ports_that_are_not_cabled(state, faults):
    spares = [adapter(f"spare{n}", f"6{n}:00.1", "DOWN") for n in range(4)]
    evidence = server(*rails("ACTIVE", state, "ACTIVE", "ACTIVE"), *spares)
    drops(evidence, **{one.name: 1 for one in evidence.host.rdma.adapters})
    assert faults_in(evidence) == faults


@pytest.mark.parametrize("place", [{}, {"beside_gpu": True}, {"flat": True}], ids=str)
@pytest.mark.parametrize("port", [{"state": "DOWN"}, {"rate": 200}, FRONT_END], ids=str)
def test_a_storage_port_that_is_uncabled_or_slower(place, port):
    extra = storage(beside_gpu="beside_gpu" in place, **port)
    assert faults_in(server(*good_rails(), extra, flat="flat" in place)) == []


@pytest.mark.parametrize(
    ("down", "gap", "outcome"),
    [(2, "the RDMA ports that are down", "passed"), (4, "RDMA", "skipped")],
)
def test_a_tie_or_all_down_gives_no_verdict(down, gap, outcome):
    evidence = server(*rails(*["DOWN"] * down, *["ACTIVE"] * (4 - down)))
    assert faults_in(evidence) == []
    assert [what for what in gaps_in(evidence) if "RDMA" in what] == [gap]
    assert diagnose(evidence).checks["rdma"] == outcome


@pytest.mark.parametrize("flat", [False, True])
def test_one_of_four_front_end_ports_is_not_cabled(flat):
    states = enumerate(["ACTIVE", "ACTIVE", "ACTIVE", "DOWN"])
    front = [adapter(f"front{n}", f"7{n}:00.0", state, **FRONT_END) for n, state in states]
    assert faults_in(server(*good_rails(), *front, flat=flat)) == []


def test_a_lone_port_that_has_been_up():
    evidence = server(*rails("DOWN"))
    assert faults_in(evidence) == []
    drops(evidence, mlx5_0=1)
    assert faults_in(evidence) == [(DOWN, "warning", "mlx5_0:1")]


@pytest.mark.parametrize(
    ("sign", "is_spared"),
    [
        ({}, False),
        ({"default_route": True}, True),
        ({"far_from_gpus": True}, True),
        ({"model": "MT41692"}, True),
        ({"manages_switches": True}, True),
        ({"restricted": True}, True),
    ],
    ids=str,
)
def test_a_port_for_management_or_for_the_nvswitches(sign, is_spared):
    faults = faults_in(server(*good_rails(), storage(state="INIT", **sign)))
    assert faults == ([] if is_spared else [(DOWN, "warning", "mlx5_9:1")])


@pytest.mark.parametrize(("policy", "verdict"), [({}, "healthy"), ({"rdma_ports": 4}, "unknown")])
def test_a_node_that_has_just_booted(policy, verdict):
    evidence = server(*rails("INIT", "DOWN", "ACTIVE", "ACTIVE"), **policy)
    evidence.host.uptime = 70
    report = diagnose(evidence)
    assert (report.findings, report.checks["rdma"], report.verdict) == ([], "unknown", verdict)


def test_one_rail_is_slower():
    evidence = server(*good_rails())
    evidence.host.rdma.adapters[1].ports[0].rate = 200
    (found,) = diagnose(evidence).findings
    assert (found.id, found.severity) == (DEGRADED, "warning")
    assert found.facts == {"rate": 200, "expected": 400}


@pytest.mark.parametrize(
    ("ages", "uptime", "faults"),
    [
        ([3000, 2000, 1000], 1e6, [(DEGRADED, "warning", "mlx5_1")]),
        ([90000, 80000, 70000, 1000], 1e6, []),
        ([950, 900, 850], 1000, []),
    ],
    ids=["lately", "long ago", "at the boot"],
)
def test_a_link_that_flaps(ages, uptime, faults):
    evidence = server(*good_rails())
    evidence.host.uptime = uptime
    for age in ages:
        log(evidence, "mlx5_core 0000:61:00.0 ibp97s0: Link down", age)
        log(evidence, "mlx5_core 0000:61:00.0 ibp97s0: Link up", age - 20)
    log(evidence, "NVRM: loading NVIDIA UNIX Open Kernel Module", age=500)
    log(evidence, "mlx5_core 0000:61:00.0: Detected insufficient power on the PCIe slot (27W).")
    assert faults_in(evidence) == faults


def test_firmware_that_failed_and_came_back():
    evidence = server(*good_rails())
    log(evidence, "mlx5_core 0000:60:00.0: poll_health:9:(pid 0): device's health compromised")
    assert faults_in(evidence) == [(ERROR, "warning", "mlx5_0")]


def test_a_counter_at_its_ceiling_is_not_checked():
    evidence = server(*good_rails())
    evidence.host.counts["mlx5_1:1"] = Counts(1e6, {"symbol_error": 65535})
    assert faults_in(evidence) == [] and "ceiling" in gaps_in(evidence)["new errors on mlx5_1:1"]


@pytest.mark.parametrize(("layer", "warnings"), [("Ethernet", 0), ("InfiniBand", 1)])
def test_a_memlock_limit_on_a_workstation_whose_card_merely_offers_roce(layer, warnings):
    evidence = server(storage(layer=layer, rate=25), gpus=1)
    evidence.host.rdma.memlock = 65536
    assert faults_in(evidence) == [(DEGRADED, "warning", "the memlock limit")] * warnings


def test_in_a_virtual_machine_nobody_is_sent_to_a_cable():
    (found,) = diagnose(server(*rails("ACTIVE", "ACTIVE", "ACTIVE", "DOWN"), flat=True)).findings
    assert "tell the provider" in found.advice and "cable" not in found.advice


@pytest.mark.parametrize("policy", [{}, {"rdma_rate": 400}, {"rdma_ports": 4, "rdma_rate": 400}])
def test_only_a_policy_faults_ports_that_are_all_slow(policy):
    faults = {fault[:2] for fault in faults_in(server(*good_rails(rate=200), **policy))}
    assert faults == ({(DEGRADED, "error")} if policy else set())


@pytest.mark.parametrize(("count", "found"), [(0, 1), (3, 3)])
def test_a_storage_port_hides_no_missing_rail_from_a_policy(count, found):
    (fault,) = diagnose(server(*good_rails(count), storage(), rdma_ports=4)).findings
    assert (fault.id, fault.severity) == (DOWN, "error")
    assert fault.facts == {"expected": 4, "found": found}


@pytest.mark.parametrize("flat", [False, True])
def test_nor_does_an_ethernet_card_behind_a_gpus_switch(flat):
    adapters = *rails("ACTIVE", "ACTIVE", "DOWN", "ACTIVE"), storage(beside_gpu=True, **FRONT_END)
    evidence = server(*adapters, flat=flat, rdma_ports=4, rdma_rate=400)
    assert faults_in(evidence) == [(DOWN, "error", "mlx5_2:1")]


def test_a_policy_counts_a_rail_of_another_model_or_with_the_default_route():
    adapters = *good_rails(3), storage(beside_gpu=True, model="MT4131")
    adapters[0].default_route = True
    assert faults_in(server(*adapters, rdma_ports=4, rdma_rate=400)) == []


def test_a_policy_says_that_a_card_is_uncabled():
    assert faults_in(server(*rails("ACTIVE", "ACTIVE", "ACTIVE", "DOWN"), rdma_ports=3)) == []
