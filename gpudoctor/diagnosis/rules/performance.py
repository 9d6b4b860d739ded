"""The rule about a GPU that is right, but slow."""

from gpudoctor.criteria.speed import shortfalls
from gpudoctor.diagnosis.analysis.distributed import job_claims
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.rule import Claim, Claims, rule
from gpudoctor.text.units import rate_text

_SUBJECTS = {
    "memory": ("Memory reads", "its rated"),
    "to_device": ("Copies to the GPU", "the link's"),
    "from_device": ("Copies from the GPU", "the link's"),
    "tensor": ("Tensor-core products", ""),
}


@rule(
    "underperforming",
    "warning",
    caused_by=("power-brake", "thermal-throttle", "pcie-degraded"),
    reads=("gpu.rated_bandwidth",),
)
def underperforming(context: Context) -> Claims:
    """The GPU is much slower than it should be.

    What was seen: In two measurements, memory under 60% of the card's own rating or 80% of its
    siblings'; host copies under 35% of the link or 45% of its siblings'; or tensor-core products
    under 70% of its siblings'.
    Why it matters: In a distributed job, every rank waits for the slowest.
    What to do: Look for locked clocks, a lowered power limit, heat, or a far NUMA node.
    When this is wrong: Clocks may be limited on purpose, and a vGPU or MPS share is meant to be.
    Sources: The test itself.
    """
    yield from job_claims(context, "underperforming")
    for target, what, measured, baseline, by_siblings in shortfalls(context.evidence):
        subject, basis = _SUBJECTS[what]
        ours, theirs = (
            f"{rate / 1e12:,.0f} TFLOP/s" if what == "tensor" else rate_text(rate)
            for rate in (measured, baseline)
        )
        basis = "its siblings'" if by_siblings else basis
        claim = Claim(
            f"{subject} run at {ours}, which is {measured / baseline:.0%} of {basis} {theirs}.",
            [ref(target)],
            action="inspect-hardware",
            advice="Look for locked clocks, a low power limit or heat:",
            commands=[f"nvidia-smi -i {target.gpu.index} -q -d CLOCK,POWER,PERFORMANCE"],
            confidence="likely",
            facts={"figure": f"{what}_rate", "measured": measured, "baseline": baseline},
        )
        if what.endswith("_device"):
            claim.advice = "Look for a shared PCIe switch, or memory on the other CPU socket:"
            claim.commands = ["nvidia-smi topo -m"]
        yield claim
