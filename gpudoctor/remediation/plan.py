"""What a plan is made of."""

from dataclasses import dataclass, field

from gpudoctor.model.host import Holder
from gpudoctor.model.report import Report

TERM_GRACE = 2  # seconds between TERM and KILL
KILL_GRACE = 10  # a large process takes seconds to give back its memory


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

    def commands(self, node: NodeSpec, major: str) -> list[tuple[str, ...]]:
        make = (self.mknod, "-m", f"{node.mode:o}", node.path, "c", major, str(node.minor))
        chown = [(self.chown, node.owner, node.path)] if node.owner != "0:0" else []
        return [(self.rm, "-f", node.path), make, *chown]


Step = Command | EndProcess | MakeNodes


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
    afterwards: list[str] = field(default_factory=list)

    def undo_commands(self, done: list[Command] | None = None) -> list[str]:
        """For these of its steps, or for all; the last step's comes first."""
        commands = [step for step in reversed(self.steps) if isinstance(step, Command)]
        return [one.undo for one in commands if one.undo and (done is None or one in done)]

    @property
    def runs(self) -> bool:
        return bool(self.steps) and not self.refusals


def refuse_outside_the_host(report: Report, plan: Plan) -> None:
    host = report.evidence.host
    if host.wsl:
        plan.refusals.append("This is WSL2, where Windows owns the driver. Run `wsl --shutdown`.")
    elif host.container:
        plan.refusals.append(
            f"This is a container ({host.container}), and the driver is the host's. Run this there."
        )
