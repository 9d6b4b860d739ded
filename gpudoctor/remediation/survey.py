"""What several repairs need to know beyond the report. Each part is read when it is asked for."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from gpudoctor.model.host import UVM_NODE, Holder
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report
from gpudoctor.remediation.plan import Plan
from gpudoctor.remediation.privilege import Privilege
from gpudoctor.remediation.programs import find_program, run_program
from gpudoctor.system.procfs import Task, list_numbers, process

_IN_SBIN = ("rmmod", "modprobe")


@dataclass
class Unit:
    main_pid: int = 0
    main_name: str = ""
    installed: bool = False
    active: bool = False
    transient: bool = False
    has_run: bool = False  # since boot


class HostState:
    def __init__(self, report: Report, privilege: Privilege | None) -> None:
        """With `privilege`, other users' holders are looked for through sudo."""
        self.report, self._privilege = report, privilege
        scan, me = got(report.evidence.host.holders), process(os.getpid())
        self.holders = list(scan.holders) if scan else []
        self.saw_all_holders = bool(scan and scan.complete)
        self.own_ancestors = me.ancestors() if me else []
        self._units: dict[str, Unit] = {}

    def tool(self, name: str, plan: Plan) -> str:
        """Its absolute path. A missing tool refuses the repair, but still shows in the plan."""
        if path := find_program(name):
            return path
        plan.missing.append(name)
        return f"/usr/sbin/{name}" if name in _IN_SBIN else f"/usr/bin/{name}"

    def unit(self, name: str) -> Unit:
        if name not in self._units:
            self._units[name] = read_unit(name)
        return self._units[name]

    @property
    def why_unseen(self) -> str:
        hidden = not (self.saw_all_holders or self.report.evidence.host.root)
        return "that only root can see" if hidden else "that cannot be found"

    @cached_property
    def everyones_holders(self) -> list[Holder]:
        """With other users': NVML names those with a context, and root can find the rest."""
        if self.saw_all_holders:
            return self.holders
        nodes: dict[int, set[str]] = {}
        for target in self.report.evidence.targets:
            for client in got(target.device.clients) or []:
                if client.kind != "graphics" and client.state != "gone":
                    nodes.setdefault(client.pid, {UVM_NODE}).add(f"/dev/nvidia{target.gpu.minor}")
        for pid, node in self._links_that_root_sees():
            nodes.setdefault(int(pid), set()).add(node)
        hidden = sorted(nodes.keys() - {holder.pid for holder in self.holders})
        return self.holders + [
            _holder(task, nodes[pid]) for pid in hidden if (task := process(pid))
        ]

    def _links_that_root_sees(self) -> list[tuple[str, str]]:
        privilege, find = self._privilege, find_program("find")
        if not (privilege and privilege.needed and find):
            return []
        links = ("-maxdepth", "1", "-lname", "/dev/nvidia*", "-printf", "%p %l\\n")
        search = (find, *_link_folders(), *links)
        if privilege.obstacle([search]):
            return []
        found = run_program(privilege.raised(search), timeout=120).out
        return re.findall(r"^/proc/(\d+)/\S+ (/dev/nvidia\S+)", found, re.M)


def _holder(task: Task, nodes: set[str]) -> Holder:
    holder = Holder(task.pid, task.name, task.user(), task.started, task.ancestors())
    holder.unit, holder.container = task.unit(), task.container()
    holder.stuck, holder.opened = task.is_stuck(), sorted(nodes)
    return holder


def fabric_manager_version() -> str | None:
    program = find_program("nv-fabricmanager")
    found = re.search(r"\d+\.\d[\d.]*", run_program((program, "--version")).out if program else "")
    return found[0] if found else None


def read_unit(name: str) -> Unit:
    systemctl = find_program("systemctl")
    if not (systemctl and name.endswith(".service")):
        return Unit()
    asked = "--property=MainPID,LoadState,ActiveState,Transient,ActiveEnterTimestampMonotonic"
    shown = run_program((systemctl, "show", asked, "--", name), timeout=60).out
    facts = dict(re.findall(r"^(\w+)=(.*)$", shown, re.M))
    main = process(int(facts["MainPID"])) if facts.get("MainPID", "").isdecimal() else None
    return Unit(
        main_pid=main.pid if main else 0,
        main_name=main.name if main else "",
        installed=facts.get("LoadState") == "loaded",
        active=facts.get("ActiveState") == "active",
        transient=facts.get("Transient") == "yes",
        has_run=facts.get("ActiveEnterTimestampMonotonic", "0") != "0",
    )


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
