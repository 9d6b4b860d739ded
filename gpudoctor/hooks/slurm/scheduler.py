"""Slurm, as the decision sees it."""

from gpudoctor.hooks.service.decision import Place
from gpudoctor.hooks.service.keeper import Answer, Words
from gpudoctor.hooks.service.notebook import Notebook, say
from gpudoctor.hooks.service.reasons import Reason, plain
from gpudoctor.hooks.slurm.cap import drain, drain_within_the_cap
from gpudoctor.hooks.slurm.gres import devices, difference, may_have_lost_a_card
from gpudoctor.hooks.slurm.scontrol import Settings, SlurmNode, read_node, scontrol
from gpudoctor.model.readings import got
from gpudoctor.model.report import Report

_OF_A_LOST_CARD = ("gpu-missing", "gpu-fell-off-bus", "gpu-init-failed", "gsp-timeout")
_LONGEST_LOAD = 20.0  # seconds, since slurmd ends a health check after 60


class Slurm:
    words, acts = Words("drain", "drained", "resume", "resumed"), True

    def __init__(self, settings: Settings, notebook: Notebook) -> None:
        self._settings, self._notebook = settings, notebook
        self._node = SlurmNode(settings.node, "", "", {}, False)

    def place(self, look: Report) -> Place:
        node = read_node(self._settings)
        with self._notebook.edit() as notes:
            notes["configured_gpus"] = node.gpus
            ours = Reason.parse(notes.pop("reason", ""))
            if ours and not node.drained:
                notes["reason"] = str(ours)  # Slurm may not have heard of the failed prolog yet
        if ours and node.reason in ("Prolog error", "Epilog error") and not self._settings.dry_run:
            self.reword(ours)
            node = node._replace(reason=str(ours))
        self._node, held = node, Reason.parse(node.reason)
        # One slurm.conf serves the nodes without NVIDIA's GPUs too.
        has_gpus = any([node.gpus, look.gpus, got(look.evidence.host.pci)])
        return Place(
            held=held if node.drained else None,
            is_out=node.drained and held is not None,
            is_anothers=not has_gpus or (held is None and bool(node.reason)),
            in_use="a job has one" if node.has_a_gpu_job else "",
            unseen="Slurm is about to reboot it." if "REBOOT" in node.state and held else "",
            longest_load=_LONGEST_LOAD,
        )

    def objection(self, look: Report, most_gpus: int) -> Reason | None:
        """Fewer devices than the Gres. A type is only a label, and a card may drive a display."""
        evidence, node = look.evidence, self._node
        if look.verdict == "unknown" or got(evidence.driver.gpu_count) is None:
            return None
        short, held = devices(evidence) < node.gpus, Reason.parse(node.reason)
        # The reason outlives a reboot, after which a lost card has left no other trace.
        was_lost = held is not None and held.fault in _OF_A_LOST_CARD
        with self._notebook.edit() as notes:  # a resume accepts fewer GPUs, but Gres does not
            most_gpus = notes["most_gpus"] = max(notes.get("most_gpus", 0), most_gpus)
        is_lost = short and (was_lost or may_have_lost_a_card(evidence, most_gpus))
        fault = "gpu-missing" if is_lost else "scheduler-misconfigured"
        differs = None if fault in evidence.request.ignore else difference(node.gres, evidence)
        with self._notebook.edit() as notes:
            if differs and differs != notes.get("gres_said"):
                say(f"{fault}: {differs}. To compare them: nvidia-smi -L; sudo slurmd -G")
            notes["gres_said"], notes["gres_is_wrong"] = differs, short and not is_lost
        return Reason(fault, detail=plain(differs)) if short and differs else None

    def take_out(self, reason: Reason, dry_run: bool) -> Answer:
        return drain_within_the_cap(self._settings, reason, dry_run)

    def reword(self, reason: Reason) -> None:
        drain(self._settings, reason)

    def put_back(self) -> None:
        # Slurm also sets a node down when the reboot that cured it was not its own.
        state = "RESUME" if "DOWN" in self._node.state.replace("*", "").split("+") else "UNDRAIN"
        scontrol(self._settings, "update", f"NodeName={self._settings.node}", f"State={state}")

    def bystanders(self, look: Report, reason: Reason) -> str:
        return ""  # the epilog names them
