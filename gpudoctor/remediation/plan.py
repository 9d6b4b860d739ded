"""What a plan is made of."""

from dataclasses import dataclass, field

from gpudoctor.model.host import Holder
from gpudoctor.model.report import Report
from gpudoctor.remediation.programs import why_not_found

TERM_GRACE = 2  # seconds between TERM and KILL
KILL_GRACE = 10  # a large process takes seconds to give back its memory
RELEASE_GRACE = 10  # for the last holder to let go of the driver
UNLOAD_TRIES = 3
UVM_DRIVER, FIXED_MAJOR = "nvidia-uvm", 195


@dataclass(frozen=True)
class Command:
    title: str
    argv: tuple[str, ...]
    stdin: str | None = None
    must_follow: bool = False  # once the step before it is done, no interrupt skips it
    restore: "Command | None" = None  # runs at the end if this was tried, whatever happened
    recovery: str = ""  # what its failure leaves, and what to do then
    recovery_commands: tuple[str, ...] = ()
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
    driver: str = UVM_DRIVER  # its name in /proc/devices

    def commands(self, node: NodeSpec, major: str) -> list[tuple[str, ...]]:
        make = (self.mknod, "-m", f"{node.mode:o}", node.path, "c", major, str(node.minor))
        chown = [(self.chown, node.owner, node.path)] if node.owner != "0:0" else []
        return [(self.rm, "-f", node.path), make, *chown]


@dataclass(frozen=True)
class Unload:
    """None is unloaded while any is in use. One that goes or comes back by itself is no failure."""

    title: str
    modules: tuple[str, ...]
    rmmod: str
    recovery_commands: tuple[str, ...]


Step = Command | EndProcess | MakeNodes | Unload


@dataclass
class Plan:
    kind: str  # the name of its repair
    title: str
    gpu: int | None = None
    notes: list[str] = field(default_factory=list)  # who holds it, and what it interrupts
    refusals: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Holders that are ended only if the user confirms each by name.
    unconfirmed: list[Holder] = field(default_factory=list)
    unconfirmed_services: list[str] = field(default_factory=list)
    afterwards: list[str] = field(default_factory=list)
    waits_for_fabric: bool = False
    # These two become refusals when the plan is finished.
    missing: list[str] = field(default_factory=list)  # programs
    wrong_place: str | None = None

    def finish(self) -> None:
        """List each refusal once. In a container or WSL, only that refusal is given."""
        reasons = [*why_not_found(self.missing), *self.refusals]
        self.refusals = [self.wrong_place] if self.wrong_place else list(dict.fromkeys(reasons))

    @property
    def restores(self) -> list[Command]:
        """What is left to start after its last step, in the order in which that is done."""
        stops = (step for step in reversed(self.steps) if isinstance(step, Command))
        return [stop.restore for stop in stops if stop.restore and stop.restore not in self.steps]

    def undo_commands(self, done: list[Command] | None = None) -> list[str]:
        """For these of its steps, or for all; the last step's comes first."""
        commands = [step for step in reversed(self.steps) if isinstance(step, Command)]
        undo = (one.undo for one in commands if one.undo and (done is None or one in done))
        return list(dict.fromkeys(undo))

    @property
    def runs(self) -> bool:
        return bool(self.steps) and not self.refusals


def refuse_outside_the_host(report: Report, plan: Plan) -> None:
    host = report.evidence.host
    if host.wsl:
        plan.wrong_place = "This is WSL2, where Windows owns the driver. Run `wsl --shutdown`."
    elif host.container:
        plan.wrong_place = (
            f"This is a container ({host.container}), and the driver is the host's. Run this there."
        )
