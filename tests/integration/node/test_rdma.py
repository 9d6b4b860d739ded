"""What the probe reads from fake sysfs trees. The unit tests have the tables of decisions."""

import threading

import pytest

from tests.support.node import Node, look, subjects
from tests.support.scenario import fires, spares

slow = pytest.mark.slow
DOWN, DEGRADED, ERROR = "rdma-port-down", "rdma-degraded", "rdma-error"


@spares(DOWN, DEGRADED, ERROR)
def test_a_good_server(machine):
    node = Node(machine, gpus=8)
    node.count("mlx5_2", port_rcv_errors=14, excessive_buffer_overrun_errors=15, link_downed=3)
    node.count("mlx5_3", symbol_error="N/A (no PMA)")
    machine.remove(node.file("mlx5_4", "counters"))
    run = look(machine)
    assert set(run.report["checks"].values()) == {"passed"}
    assert not any("RDMA" in what or "host" in what for what in run.gaps)
    return run


@slow
@spares(DOWN)
def test_a_workstation_sees_no_new_line(machine):
    run = look(machine)
    assert [run.report["checks"][name] for name in ("rdma", "pcie-path", "host")] == ["skipped"] * 3
    text = machine.run("check").out
    assert not any(word in text for word in ("RDMA", "PCIe path", "host's", "history"))
    return run


@slow
@fires(DOWN)
def test_in_a_virtual_machine_no_role_and_no_path_is_seen(machine):
    node = Node(machine, flat=True)
    node.port("mlx5_3", "DOWN")
    run = look(machine)
    assert subjects(run) == ["mlx5_3:1"] and "virtual machine" in run.gaps["the PCIe path"]
    return run


@slow
@fires(DOWN, "warning")
def test_a_lone_port_that_has_been_up(machine):
    node = Node(machine, rails=1)
    node.port("mlx5_0", "DOWN")
    assert look(machine).faults == {}
    node.count("mlx5_0", link_downed=1)
    return look(machine)


@slow
@pytest.mark.parametrize("sign", ["route", "bond", "numa", "bluefield"])
@spares(DOWN)
def test_a_management_port(machine, sign):
    node = Node(machine)
    signs = {"numa": {"numa": 1}, "bluefield": {"model": "MT41692"}}
    node.storage("mgmt", state="INIT", **signs.get(sign, {}))
    machine.write("/sys/class/net/bond0/lower_if_mgmt")
    if sign not in signs:
        assert look(machine).faults == {DOWN: "warning"}
        node.default_route("bond0" if sign == "bond" else "if_mgmt")
    return look(machine)


@slow
@pytest.mark.parametrize("is_root", [True, False])
@spares(DOWN, DEGRADED)
def test_the_nvswitches_own_adapter(machine, is_root):
    node = Node(machine)
    for function, state in enumerate(["ACTIVE", "ACTIVE", "INIT", "DOWN"]):
        node.storage(f"bridge{function}", function, state=state, rate=100)
    assert look(machine).faults == {DOWN: "warning"}
    if is_root:
        node.pci("0000:70:00.0", vpd="MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z")
    for counter in ("link_downed", "link_error_recovery", "symbol_error"):
        machine.link(node.file("bridge0", f"counters/{counter}"), "EINVAL")
    run = look(machine)
    assert len(machine.calls("refused")) == (0 if is_root else 1)
    return run


@slow
@spares(DOWN)
def test_virtual_functions_beside_their_parent(machine):
    node = Node(machine)
    node.adapter("vf0", "0000:60:00.2", beside=0, state="INIT")
    machine.link(f"{node.devices['vf0']}/physfn", "../0000:60:00.0")
    return look(machine)


@slow
@fires(DOWN)
def test_virtual_functions_that_are_all_there_is(machine):
    node = Node(machine, flat=True)
    for name, device in node.devices.items():
        machine.link(f"{device}/physfn", "../0000:99:00.0")
        machine.link(node.file(name, "counters/link_downed"), "EINVAL")
    node.port("mlx5_2", "DOWN")
    return look(machine)


@slow
@fires(DOWN)
def test_efa_goes_by_its_carrier(machine):
    node = Node(machine, rails=0, flat=True)
    for index in range(4):
        node.storage(f"rdmap{index}", bus=0x70 + index, driver="efa", layer="Unknown", rate=100)
    machine.remove("/sys/module/nvidia_peermem")
    assert look(machine).faults == {}
    node.interface("rdmap1", carrier=0)
    return look(machine)


@slow
@spares(DOWN, DEGRADED, ERROR)
def test_a_container_without_the_devices(machine):
    node = Node(machine)
    node.port("mlx5_0", "DOWN")
    node.memlock(65536)
    machine.container()
    machine.remove("/dev/infiniband")
    run = look(machine, *node.policy(rdma_ports=4, rdma_rate=400))
    assert {"RDMA", "the policy's RDMA ports"} <= set(run.gaps)
    assert run.report["checks"]["rdma"] == "skipped"
    return run


def flap(machine, ages, address="0000:61:00.0"):
    for age in ages:
        machine.log(f"mlx5_core {address} ibp97s0: Link down", age=age)
        machine.log(f"mlx5_core {address} ibp97s0: Link up", age=age - 20)


@slow
@fires(DEGRADED, "warning")
def test_a_link_that_flaps(machine):
    Node(machine)
    flap(machine, [3000, 2000, 1000])
    machine.log("NVRM: loading NVIDIA UNIX Open Kernel Module", age=500)
    run = look(machine)
    assert subjects(run) == ["mlx5_1"]
    return run


@slow
@fires(DEGRADED, "warning")
def test_a_counter_that_grows_during_the_check(machine):
    node = Node(machine)
    path = node.file("mlx5_1", "counters/symbol_error")
    pipe = node.pipe(path)

    def answer_then_grow():
        with open(pipe, "w") as first:
            machine.remove(path)
            node.count("mlx5_1", symbol_error=900)
            first.write("500\n")

    threading.Thread(target=answer_then_grow, daemon=True).start()
    run = look(machine)
    assert run.finding(DEGRADED)["facts"] == {"symbol_error": 400}
    return run


@slow
@pytest.mark.parametrize("gone", ["/sys/class/infiniband_verbs/uverbs2", "/dev/infiniband/uverbs2"])
@fires(ERROR)
def test_an_active_port_without_a_verbs_device(machine, gone):
    Node(machine)
    machine.remove(gone)
    run = look(machine)
    assert subjects(run) == ["mlx5_2"]
    return run


@slow
@fires(ERROR)
def test_no_verbs_module(machine):
    Node(machine)
    machine.remove("/sys/class/infiniband_verbs")
    run = look(machine)
    assert run.finding(ERROR)["commands"] == ["sudo modprobe ib_uverbs"]
    return run


@slow
@fires(ERROR)
def test_an_adapter_off_the_bus(machine):
    node = Node(machine)
    config = machine.root / node.devices["mlx5_0"].lstrip("/") / "config"
    config.write_bytes(b"\xff" * 4 + bytes(60))  # as a virtual function's
    assert look(machine).faults == {}
    config.write_bytes(b"\xff" * 64)
    return look(machine)


@slow
@pytest.mark.parametrize(
    ("module", "kernel", "warns"),
    [
        ("Open Kernel Module", "6.8.0", False),
        ("Open Kernel Module", "4.18.0-553.el8_10", False),
        ("Open Kernel Module", "5.4.0", True),
        ("x86_64 Kernel Module", "6.8.0", True),
    ],
)
def test_gpudirect_takes_peermem_or_dma_buf(machine, module, kernel, warns):
    Node(machine)
    machine.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {module}\n")
    machine.write("/proc/sys/kernel/osrelease", kernel)
    assert look(machine).faults == {}
    machine.remove("/sys/module/nvidia_peermem")
    assert subjects(look(machine)) == ["GPUDirect RDMA"] * warns


@slow
@fires(DEGRADED, "warning")
def test_a_memlock_limit(machine):
    node = Node(machine)
    node.memlock(65536, capabilities=1 << 14)
    assert look(machine).faults == {}
    node.memlock(65536)
    return look(machine)


@slow
@pytest.mark.parametrize("file", ["state", "counters/symbol_error"])
@fires(DOWN)
def test_a_read_that_hangs_costs_only_itself(machine, file):
    node = Node(machine, gpus=8)
    node.pipe(node.file("mlx5_0", file))
    node.port("mlx5_3", "INIT")
    run = look(machine)
    assert run.gaps["mlx5_0"] == "sysfs did not answer"
    assert run.report["checks"]["pcie-path"] == "passed" and subjects(run) == ["mlx5_3:1"]
    return run


@slow
@spares(DOWN, "driver-hung")
def test_a_read_that_hangs_is_no_pass_and_no_shortfall(machine):
    node = Node(machine)
    node.pipe(node.file("mlx5_0", "state"))
    assert look(machine, *node.policy(rdma_ports=4)).verdict == "unknown"
    run = look(machine)
    assert run.report["checks"]["rdma"] == "unknown"
    return run


@slow
def test_a_port_is_named_in_every_format_and_in_fleet(machine):
    Node(machine).port("mlx5_3", "DOWN")
    forms = ("table", "json", "junit", "line", "markdown", "prometheus")
    options = (f"--report={form}:{machine.folder}/{form}.out" for form in forms)
    look(machine, *options)
    for form in forms:
        assert "mlx5_3:1" in (machine.folder / f"{form}.out").read_text().replace("\\", ""), form
    merged = machine.run("fleet", machine.folder / "json.out")
    assert merged.code == 1 and "mlx5_3:1" in merged.out


@pytest.mark.parametrize("policy", [{}, {"rdma_ports": 4}], ids=["peers", "policy"])
def test_a_stopped_subnet_manager_is_a_warning_and_stops_no_job(machine, policy):
    node = Node(machine)
    options = node.policy(**policy) if policy else ()
    for name in node.devices:
        node.port(name, "INIT")
    assert look(machine, *options).faults == {DOWN: "warning"}
    assert machine.run("run", "--gpu", 0, *options, "--", "/bin/true").code == 0
    node.port("mlx5_0")  # so a manager runs, and has left the others out
    assert look(machine, *options).faults == {DOWN: "error"}


@slow
@fires(DOWN)
def test_adapters_that_only_the_class_folder_lists(machine):
    files = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "rate": "2.5 Gb/sec (1X SDR)"}
    for port in ("mlx4_0/ports/1", "mlx4_0/ports/2", "hfi1_0/ports/1"):
        for name, text in files.items():
            machine.write(f"/sys/class/infiniband/{port}/{name}", text)
    assert look(machine).report["checks"]["rdma"] == "passed"
    machine.write("/sys/class/infiniband/mlx4_0/ports/2/state", "3: ARMED")
    return look(machine)
