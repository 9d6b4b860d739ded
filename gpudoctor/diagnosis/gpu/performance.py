"""The rule about a GPU that is right, but slow."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.speed import shortfalls
from gpudoctor.diagnosis.gpu.units import places
from gpudoctor.diagnosis.nccl.distributed import job_claims
from gpudoctor.diagnosis.policy.expectations import below_floors
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.text.units import list_text, rate_text

_SUBJECTS = {
    "memory": ("Memory reads", "its rated"),
    "to_device": ("Copies to the GPU", "the link's"),
    "from_device": ("Copies from the GPU", "the link's"),
    "tensor": ("Tensor-core products", ""),
}


@Rule(
    "underperforming",
    "warning",
    action="inspect-hardware",
    consults=("device.clients",),
    caused_by=("power-brake", "thermal-throttle", "pcie-degraded"),
    reads=("gpu.rated_bandwidth",),
)
def underperforming(context: Context) -> Claims:
    """The GPU is much slower than it should be.

    What was seen: In two measurements, memory under 60% of the card's own rating or 80% of its
    siblings'; host copies under 35% of the narrowest link to the host or 45% of its siblings'; or
    tensor-core products under 70% of its siblings'.
    Or a multiprocessor (SM) that took half as many cycles again as the
    median one, four times running, on a GPU that nothing else uses. Under a floor of the
    policy, it is an error.
    Why it matters: In a distributed job, every rank waits for the slowest.
    What to do: Look for locked clocks, a lowered power limit, heat, or a far NUMA node.
    When this is wrong: Clocks may be limited on purpose, and a vGPU or MPS share is meant to be.
    Sources: The test itself.
    """
    yield from job_claims(context, "underperforming")
    yield from below_floors(context, rates=True)
    for target in context.targets:
        yield from _slow_multiprocessors(target)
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
            advice="Look for locked clocks, a low power limit or heat:",
            commands=[f"nvidia-smi -i {target.gpu.index} -q -d CLOCK,POWER,PERFORMANCE"],
            confidence="likely",
            facts={"figure": f"{what}_rate", "measured": measured, "baseline": baseline},
        )
        if what.endswith("_device"):
            claim.advice = "Look for a shared PCIe switch, or memory on the other CPU socket:"
            claim.commands = ["nvidia-smi topo -m"]
        yield claim


def _slow_multiprocessors(target: Target) -> Claims:
    """Only an unshared GPU is judged, since time given to another process counts as cycles."""
    test, shared = target.device.test, target.instance and target.instance.shares_memory
    slow = {unit.name: unit.slow for unit in test.units if unit.slow}
    if not slow or test.plan != "sweep" or shared or got(target.device.clients):
        return
    worst = max(times for sms in slow.values() for times in sms.values())
    found = places((name, [int(sm) for sm in sms if sm.isdecimal()]) for name, sms in slow.items())
    yield Claim(
        f"Work on {list_text(found)} takes up to {worst:.1f} times as long as on the other SMs.",
        [ref(target)],
        advice="Every kernel waits for its slowest SM. If it outlasts a reset, tell the vendor.",
        confidence="likely",
        facts={"figure": "multiprocessor_cycles", "measured": worst, "baseline": 1},
    )
