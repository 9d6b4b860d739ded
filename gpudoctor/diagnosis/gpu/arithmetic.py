"""The rule about wrong answers from the multiprocessors."""

from collections.abc import Iterator

from gpudoctor.catalog.units import CHIP_WIDE
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.active_tests import wrong_results
from gpudoctor.diagnosis.gpu.commands import RETURN_IT
from gpudoctor.diagnosis.gpu.units import places, slips
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Target
from gpudoctor.model.readings import got
from gpudoctor.model.report import Facts
from gpudoctor.model.results import ActiveTest, UnitResult
from gpudoctor.text.units import count_text


@Rule("compute-mismatch", caused_by=("memory-corruption", "ecc-uncorrectable"))
def compute_mismatch(context: Context) -> Claims:
    """The GPU computed a wrong answer.

    What was seen: A unit of a multiprocessor (SM), or the L2 cache that they share, differed from
    the host's answer or from the other SMs, and did so again; or torch's products differed. An
    answer that was wrong only once is a warning in the quick test, and an error under load.
    Why it matters: Jobs on this GPU can give wrong results or NaNs without any error.
    What to do: Take it out of service, undo any overclock, and contact the vendor.
    When this is wrong: Bad memory under the answers looks the same, and is then named as the cause.
    If one unit is wrong on every SM, suspect the driver's compiler, and try another driver.
    Sources: The test itself.
    """
    for target in context.targets:
        test = target.device.test
        if seen := list(_wrong_answers(test)):
            yield _wrong(target, seen)
        elif seen := slips(test.units):
            yield Claim(
                seen[0],
                [ref(target)],
                action="inspect-hardware",
                seen=[f"{target.label}: {line}" for line in seen[1:]],
                advice="See whether it comes back under load:",
                commands=[f"gpudoctor check --level stress --gpu {target.gpu.index}"],
                severity="warning",
                confidence="likely",
                facts=_facts(test.units),
            )


def _wrong(target: Target, seen: list[str]) -> Claim:
    test = target.device.test
    units = test.units + [load.unit for load in test.loads]
    claim = Claim(
        "Arithmetic with a known answer came out wrong.",
        [ref(target)],
        action="inspect-hardware",
        advice=RETURN_IT,
        facts=_facts(units),
    )
    if seen == slips([load.unit for load in test.loads]):
        claim.confidence = "likely"
    if len(seen) == 1 and places((unit.name, unit.wrong + unit.wrong_once) for unit in units):
        claim.summary = seen[0]
    else:
        claim.seen = [f"{target.label}: {line}" for line in seen]
    return claim


def _facts(units: list[UnitResult]) -> Facts:
    """The unit and the multiprocessor, if only one of each is to blame."""
    blamed = {(unit.name, sm) for unit in units for sm in unit.wrong + unit.wrong_once}
    names = {name if sm >= 0 else "" for name, sm in blamed}
    if len(names) == 1 and names <= CHIP_WIDE:
        return {"unit": names.pop()}
    name, sm = blamed.pop() if len(blamed) == 1 else ("", -1)
    return {"unit": name, "multiprocessor": sm} if sm >= 0 else {}


def _wrong_answers(test: ActiveTest) -> Iterator[str]:
    for result in wrong_results(test, "compute-mismatch"):
        yield from result.wrong
    torch, tensor = got(test.torch), got(test.tensor)
    if torch and torch.wrong:
        yield "A small tensor operation in torch gave wrong values."
    if tensor and tensor.off_reference:
        elements = count_text(tensor.off_reference, "element")
        yield f"A {tensor.precision} product is off its reference in {elements}."
    if tensor and tensor.mismatches:
        yield f"{tensor.mismatches:,} of {tensor.products:,} identical products differed."
