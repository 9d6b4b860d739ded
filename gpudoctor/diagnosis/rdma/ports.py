"""What each RDMA port is for, so that it is compared only with its peers."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.node.counters import SETTLING
from gpudoctor.model.node import Adapter, Rdma, RdmaPort
from gpudoctor.model.readings import got

# "unknown" is where the PCIe tree does not say: in a virtual machine, or in a paste.
Role = Literal["compute", "storage", "unknown", "management", "nvswitch"]
_BLUEFIELD = ("MT41682", "MT41686", "MT41692")


class Port(NamedTuple):
    adapter: Adapter
    reading: RdmaPort
    role: Role

    @property
    def name(self) -> str:
        return f"{self.adapter.name}:{self.reading.number}"

    @property
    def rate(self) -> float:
        return self.reading.rate or 0

    @property
    def is_efa(self) -> bool:
        return self.adapter.driver == "efa"

    @property
    def is_active(self) -> bool:
        """EFA says ACTIVE whatever happens."""
        return self.reading.state == "ACTIVE" and not (
            self.is_efa and self.reading.carrier is False
        )

    @property
    def awaits_a_manager(self) -> bool:
        return self.reading.state in ("INIT", "ARMED") and self.reading.physical in ("LinkUp", "")


class Ports:
    def __init__(self, context: Context) -> None:
        self._host = host = context.host
        self.rdma = got(host.rdma) or Rdma([])
        self.gpus = len(context.cards) or len(context.gpus)
        self.is_settling = host.uptime is not None and host.uptime < SETTLING
        adapters = self.rdma.adapters
        # A container sees all the host's adapters in sysfs, whichever of them it was given.
        self.hidden = [
            one for one in adapters if host.container is not None and one.verbs != "present"
        ]
        roles = ((one, _role(one, adapters)) for one in adapters if one not in self.hidden)
        self._roles = [(one, role) for one, role in roles if role != "nvswitch"]
        self._all = [
            Port(one, port, role) for one, role in self._roles for port in one.ports if port.state
        ]
        self.judged = [port for port in self._all if port.role != "management"]
        self.down = [port for port in self.judged if not port.is_active]
        self.adapters = [one for one, role in self._roles if role != "management"]

    @property
    def unread(self) -> list[Adapter]:
        return [one for one in self.adapters if not (one.off_the_bus or _has_states(one))]

    def groups(self) -> list[list[Port]]:
        """Ports of one role, on one kind of card and fabric."""
        groups = defaultdict(list)
        for port in self.judged:
            groups[port.role, port.adapter.model, port.reading.link_layer].append(port)
        return list(groups.values())

    def is_a_full_set(self, count: int, role: Role) -> bool:
        """Whether that is a port for each GPU or, where roles are unknown, a multiple of four."""
        return count > 0 and (count == self.gpus or (role == "unknown" and count % 4 == 0))

    def was_up(self, port: Port) -> bool:
        """A boot may add a drop to every port, so only more drops than the others show this."""
        usual = min((self._drops(one) for one in self._all if one.is_active), default=0)
        return port.reading.was_up or self._drops(port) > usual

    def _drops(self, port: Port) -> int:
        counts = self._host.counts.get(port.name)
        return counts.totals.get("link_downed", 0) if counts else 0

    def for_jobs(self) -> list[Port]:
        """The active ports that are surely meant for RDMA. A lone Ethernet card may not be."""
        active = [port for port in self.judged if port.is_active]
        are_several = len({card(port.adapter) for port in active}) > 1
        return [
            port
            for port in active
            if port.reading.link_layer != "Ethernet" or port.role == "compute" or are_several
        ]

    def pool(self, expected: int = 0) -> list[Port]:
        """The ports that a policy counts. A storage port must not make up for a missing rail."""
        rails = self._rails()
        # A number that fits the GPUs means the rails, even if a few of those have gone missing.
        means_the_rails = expected <= self.gpus and len(rails) > expected / 2
        if expected <= len(rails) or means_the_rails:
            return rails
        return self.judged if expected <= len(self.judged) else self._all

    def main_group(self) -> list[Port]:
        """The rails, as far as can be told. A front-end card may sit behind a GPU's switch too."""
        return max(self.groups(), key=_standing, default=[])

    def _rails(self) -> list[Port]:
        """The main group, and any port that is its equal in place, fabric and speed."""
        group = self.main_group()
        kinds = {_kind(port) for port in group if port.is_active}
        return [one for one in self._all if one in group or (one.is_active and _kind(one) in kinds)]


def _standing(group: list[Port]) -> tuple[bool, float, int]:
    bandwidth = sum(port.rate or 1 for port in group if port.is_active)
    return group[0].role == "compute", bandwidth, len(group)


def _kind(port: Port) -> tuple[object, ...]:
    return port.adapter.beside_gpu, port.reading.link_layer, port.rate


def card(adapter: Adapter) -> str:
    """The card that an adapter is a function of. Virtual functions count as separate cards."""
    return adapter.pci.partition(".")[0] if adapter.pci and not adapter.virtual else adapter.name


def usual_active(group: list[Port]) -> tuple[Counter[str], int | None]:
    """Each card's active ports, and the number that most of the cards have, if most agree."""
    active = Counter({card(port.adapter): 0 for port in group})
    active.update(card(port.adapter) for port in group if port.is_active)
    usual, cards = Counter(active.values()).most_common(1)[0]
    return active, usual if 2 * cards > len(active) else None


def _has_states(adapter: Adapter) -> bool:
    return bool(adapter.ports) and all(port.state for port in adapter.ports)


def _role(adapter: Adapter, adapters: list[Adapter]) -> Role:
    # Only root may read the VPD, and not every function of the card has the mark.
    functions = [one for one in adapters if card(one) == card(adapter)]
    stands_out = not (adapter.beside_gpu or adapter.virtual or all(a.restricted for a in adapters))
    if any(one.manages_switches or (one.restricted and stands_out) for one in functions):
        return "nvswitch"
    if adapter.default_route:
        return "management"
    if adapter.beside_gpu:
        return "compute"
    if adapter.far_from_gpus or adapter.model in _BLUEFIELD:
        return "management"
    return "storage" if any(one.beside_gpu for one in adapters) else "unknown"
