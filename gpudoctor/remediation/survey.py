"""Reading what a plan needs beyond the report. It runs after the check's workers have gone."""

import os
import re

from gpudoctor.model.codec import decode
from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation import modules
from gpudoctor.remediation.holders import FABRIC_MANAGER
from gpudoctor.remediation.plan import SLEEP_FILE, FixOptions, HostState, Unit
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.remediation.repairs.sleep import SLEEP_SERVICES, THEN_HIBERNATE
from gpudoctor.system.procfs import list_numbers, process, read_text

_TOOLS = (
    *("rmmod", "modprobe", "modinfo", "systemctl", "nvidia-smi", "rm", "mknod", "chown", "dd"),
    *("kill", "find", "update-initramfs", "dracut", "mkinitcpio"),
)


def read_host_state(report: Report, options: FixOptions, privilege: Privilege | None) -> HostState:
    """With `privilege`, other users' holders are looked for through sudo."""
    scan = got(report.evidence.host.holders)
    state = HostState(
        tools={name: path for name in _TOOLS if (path := find_program(name))},
        holders=list(scan.holders) if scan else [],
        saw_all_holders=bool(scan and scan.complete),
        own_ancestors=me.ancestors() if (me := process(os.getpid())) else [],
    )
    units = {*SLEEP_SERVICES, THEN_HIBERNATE} if options.survive_sleep else set()
    if options.reset_uvm or options.repair_nodes:
        _survey_uvm(state)
    if options.reset_gpus or (options.reset_uvm and state.uvm_use_count):
        if not state.saw_all_holders:
            _add_hidden_holders(state, report, privilege)
        units |= {FABRIC_MANAGER, *(holder.unit or "" for holder in state.holders)}
    if "systemctl" in state.tools:
        services = (name for name in units if name.endswith(".service"))
        state.units = {name: _unit(state.tools["systemctl"], name) for name in services}
    if options.survive_sleep:
        file = state.nvidia_file = modules.find_module("nvidia", state.tools)
        if not isinstance(file, str):
            state.configured_options = modules.configured_options(
                file.name, state.tools["modprobe"]
            )
        state.sleep_file_exists = os.path.lexists(SLEEP_FILE)
    return state


def _survey_uvm(state: HostState) -> None:
    state.uvm_loaded = modules.uvm_state() is not None
    state.uvm_use_count = modules.uvm_use_count()
    state.uvm_dependants = modules.list_folder(f"{modules.UVM_FOLDER}/holders")
    state.uvm_parameters = modules.load_time_parameters()
    state.uvm_file = modules.find_module("nvidia_uvm", state.tools)
    state.modules_disabled = (read_text("/proc/sys/kernel/modules_disabled") or "").strip() == "1"
    state.signatures_enforced = modules.signatures_enforced()
    state.nodes = modules.node_specs()


def _unit(systemctl: str, name: str) -> Unit:
    asked = "--property=MainPID,LoadState,ActiveState,Transient"
    shown = run_program((systemctl, "show", asked, "--", name), timeout=60).out
    facts = dict(re.findall(r"^(\w+)=(.*)$", shown, re.M))
    main = process(int(facts["MainPID"])) if facts.get("MainPID", "").isdecimal() else None
    return Unit(
        main_pid=main.pid if main else 0,
        main_name=main.name if main else "",
        installed=facts.get("LoadState") == "loaded",
        active=facts.get("ActiveState") == "active",
        transient=facts.get("Transient") == "yes",
    )


def _add_hidden_holders(state: HostState, report: Report, privilege: Privilege | None) -> None:
    """Other users' processes: NVML names those with a context, and root can find the rest."""
    nodes: dict[int, set[str]] = {}
    for target in report.evidence.targets:
        for client in got(target.device.clients) or []:
            if client.kind != "graphics" and client.state != "gone":
                nodes.setdefault(client.pid, {UVM_NODE}).add(f"/dev/nvidia{target.gpu.minor}")
    if privilege and privilege.needed and "find" in state.tools:
        links = ("-maxdepth", "1", "-lname", "/dev/nvidia*", "-printf", "%p %l\\n")
        search = (state.tools["find"], *_link_folders(), *links)
        if privilege.obstacle([search]) is None:
            found = run_program(privilege.raised(search), timeout=120).out
            for pid, node in re.findall(r"^/proc/(\d+)/\S+ (/dev/nvidia\S+)", found, re.M):
                nodes.setdefault(int(pid), set()).add(node)
    for pid in sorted(nodes.keys() - {holder.pid for holder in state.holders}):
        if task := process(pid):
            described = task.describe() | {"opened": sorted(nodes[pid])}
            state.holders.append(decode(Holder, described, "holder"))


def _link_folders() -> list[str]:
    """Where /proc has a link for each open file and each mapping."""
    tasks = (task for pid in list_numbers("/proc") if (task := process(pid)))
    return [
        folder
        for task in tasks
        if not task.kernel_thread
        for folder in (
            f"{task.directory}/map_files",
            *(f"{t.directory}/fd" for t in (task.threads() if task.state == "Z" else [task])),
        )
    ]
