"""Reading what a plan needs beyond the report. It runs after the check's workers have gone."""

import os
import re

from gpudoctor.isolation.procfs import list_numbers, process, read_text
from gpudoctor.model.codec import decode
from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation import modules
from gpudoctor.remediation.plans.holders import FABRIC_MANAGER
from gpudoctor.remediation.plans.model import SLEEP_FILE, Survey, Unit, Wishes
from gpudoctor.remediation.plans.sleep import SLEEP_SERVICES, THEN_HIBERNATE
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.programs import find_program, run_program

_TOOLS = (
    *("rmmod", "modprobe", "modinfo", "systemctl", "nvidia-smi", "rm", "mknod", "chown", "dd"),
    *("kill", "find", "update-initramfs", "dracut", "mkinitcpio"),
)


def take_survey(report: Report, wishes: Wishes, privilege: Privilege | None) -> Survey:
    """With `privilege`, other users' holders are looked for through sudo."""
    scan = got(report.evidence.host.holders)
    survey = Survey(
        tools={name: path for name in _TOOLS if (path := find_program(name))},
        holders=list(scan.holders) if scan else [],
        saw_all_holders=bool(scan and scan.complete),
        own_ancestors=me.ancestors() if (me := process(os.getpid())) else [],
    )
    units = {*SLEEP_SERVICES, THEN_HIBERNATE} if wishes.survive_sleep else set()
    if wishes.reset_uvm or wishes.repair_nodes:
        _survey_uvm(survey)
    if wishes.reset_gpus or (wishes.reset_uvm and survey.uvm_use_count):
        if not survey.saw_all_holders:
            _add_hidden_holders(survey, report, privilege)
        units |= {FABRIC_MANAGER, *(holder.unit or "" for holder in survey.holders)}
    if "systemctl" in survey.tools:
        services = (name for name in units if name.endswith(".service"))
        survey.units = {name: _unit(survey.tools["systemctl"], name) for name in services}
    if wishes.survive_sleep:
        file = survey.nvidia_file = modules.find_module("nvidia", survey.tools)
        if not isinstance(file, str):
            survey.configured_options = modules.configured_options(
                file.name, survey.tools["modprobe"]
            )
        survey.sleep_file_exists = os.path.lexists(SLEEP_FILE)
    return survey


def _survey_uvm(survey: Survey) -> None:
    survey.uvm_loaded = modules.uvm_state() is not None
    survey.uvm_use_count = modules.uvm_use_count()
    survey.uvm_dependants = modules.list_folder(f"{modules.UVM_FOLDER}/holders")
    survey.uvm_parameters = modules.load_time_parameters()
    survey.uvm_file = modules.find_module("nvidia_uvm", survey.tools)
    survey.modules_disabled = (read_text("/proc/sys/kernel/modules_disabled") or "").strip() == "1"
    survey.signatures_enforced = modules.signatures_enforced()
    survey.nodes = modules.node_specs()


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


def _add_hidden_holders(survey: Survey, report: Report, privilege: Privilege | None) -> None:
    """Other users' processes: NVML names those with a context, and root can find the rest."""
    nodes: dict[int, set[str]] = {}
    for target in report.evidence.targets:
        for client in got(target.device.clients) or []:
            if client.kind != "graphics" and client.state != "gone":
                nodes.setdefault(client.pid, {UVM_NODE}).add(f"/dev/nvidia{target.gpu.minor}")
    if privilege and privilege.needed and "find" in survey.tools:
        links = ("-maxdepth", "1", "-lname", "/dev/nvidia*", "-printf", "%p %l\\n")
        search = (survey.tools["find"], *_link_folders(), *links)
        if privilege.obstacle([search]) is None:
            found = run_program(privilege.raised(search), timeout=120).out
            for pid, node in re.findall(r"^/proc/(\d+)/\S+ (/dev/nvidia\S+)", found, re.M):
                nodes.setdefault(int(pid), set()).add(node)
    for pid in sorted(nodes.keys() - {holder.pid for holder in survey.holders}):
        if task := process(pid):
            described = task.describe() | {"opened": sorted(nodes[pid])}
            survey.holders.append(decode(Holder, described, "holder"))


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
