"""What a plan is made of, and what it is made from."""

from dataclasses import dataclass, field
from typing import Literal

from gpudoctor.model.host import Holder
from gpudoctor.model.report import Report

Kind = Literal["ghosts", "reload", "nodes", "reset", "sleep"]
TERM_GRACE = 2  # seconds between TERM and KILL
KILL_GRACE = 10  # a large process takes seconds to give back its memory
SLEEP_FILE = "/etc/modprobe.d/gpudoctor-sleep.conf"


@dataclass(frozen=True)
class Command:
    title: str
    argv: tuple[str, ...]
    stdin: str | None = None
    must_follow: bool = False  # once the step before it is done, no interrupt skips it
    restore: "Command | None" = None  # runs at the end if this was tried, whatever happened
    recovery: str = ""  # what its failure leaves, and what to do then
    undo: str = ""


@dataclass(frozen=True)
class EndProcess:
    title: str
    pid: int
    started: int


@dataclass(frozen=True)
class NodeSpec:
    path: str
    minor: int
    mode: int
    owner: str  # uid:gid


@dataclass(frozen=True)
class MakeNodes:
    """Its commands depend on the major number, which is known only once the module is loaded."""

    title: str
    nodes: tuple[NodeSpec, ...]
    rm: str
    mknod: str
    chown: str

    def commands(self, node: NodeSpec, major: str) -> list[tuple[str, ...]]:
        make = (self.mknod, "-m", f"{node.mode:o}", node.path, "c", major, str(node.minor))
        chown = [(self.chown, node.owner, node.path)] if node.owner != "0:0" else []
        return [(self.rm, "-f", node.path), make, *chown]


Step = Command | EndProcess | MakeNodes


@dataclass
class Plan:
    kind: Kind
    title: str
    gpu: int | None = None
    notes: list[str] = field(default_factory=list)  # who holds it, and what it interrupts
    refusals: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Holders that are ended only if the user confirms each by name.
    unconfirmed: list[Holder] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)

    def undo_commands(self, done: list[str] | None = None) -> list[str]:
        """For the steps with these titles, or for all; the last step's comes first."""
        commands = [step for step in reversed(self.steps) if isinstance(step, Command)]
        return [c.undo for c in commands if c.undo and (done is None or c.title in done)]

    @property
    def runs(self) -> bool:
        return bool(self.steps) and not self.refusals


@dataclass(frozen=True)
class FixOptions:
    reset_uvm: bool = False
    kill_ghosts: bool = False
    reset_gpus: tuple[int, ...] = ()
    survive_sleep: bool = False
    repair_nodes: bool = False
    stop_holders: bool = False
    stop: frozenset[int] = frozenset()
    can_confirm: bool = False  # there will be a prompt

    @property
    def touches_driver(self) -> bool:
        return self.reset_uvm or self.repair_nodes or bool(self.reset_gpus)

    @property
    def names_a_repair(self) -> bool:
        return self.touches_driver or self.kill_ghosts or self.survive_sleep


@dataclass
class Unit:
    main_pid: int = 0
    main_name: str = ""
    installed: bool = False
    active: bool = False
    transient: bool = False


@dataclass
class ModuleFile:
    """The file that modprobe would load."""

    name: str
    path: str
    version: str = ""
    kernel: str = ""
    signed: bool = False


@dataclass
class HostState:
    """What planning needs beyond a report. Only the parts that the wishes call for are filled."""

    tools: dict[str, str] = field(default_factory=dict)
    holders: list[Holder] = field(default_factory=list)
    saw_all_holders: bool = True
    own_ancestors: list[int] = field(default_factory=list)
    units: dict[str, Unit] = field(default_factory=dict)
    uvm_loaded: bool = False
    uvm_use_count: int | None = None
    uvm_dependants: list[str] = field(default_factory=list)
    uvm_parameters: dict[str, str] = field(default_factory=dict)
    uvm_file: ModuleFile | str = "it was not looked for"  # or why there is none
    nvidia_file: ModuleFile | str = "it was not looked for"
    modules_disabled: bool = False
    signatures_enforced: bool = False
    nodes: tuple[NodeSpec, ...] = ()
    configured_options: dict[str, str] = field(default_factory=dict)
    sleep_file_exists: bool = False

    def tool(self, name: str, plan: Plan) -> str:
        """Its absolute path. A missing tool refuses the repair, but still shows in the plan."""
        if name not in self.tools:
            plan.refusals.append(f"{name} is not installed, or others than root could replace it.")
        return self.tools.get(name, f"/usr/{'s' * (name in ('rmmod', 'modprobe'))}bin/{name}")


def refuse_outside_the_host(report: Report, plan: Plan) -> None:
    host = report.evidence.host
    if host.wsl:
        plan.refusals.append("This is WSL2, where Windows owns the driver. Run `wsl --shutdown`.")
    elif host.container:
        plan.refusals.append(
            f"This is a container ({host.container}), and the driver is the host's. Run this there."
        )
