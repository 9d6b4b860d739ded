"""Holding the evidence against a site's policy."""

from fnmatch import fnmatchcase

from gpudoctor.catalog.figures import FIGURES
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.commands import READ_THE_LOG, reset_command
from gpudoctor.diagnosis.gpu.figures import figures
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Gpu, Target
from gpudoctor.model.readings import Unavailable, got
from gpudoctor.model.request import Policy
from gpudoctor.text.units import count_text


def _policy(context: Context) -> Policy:
    return context.request.policy or Policy()


def _source(context: Context) -> list[str]:
    return [f"The policy is {_policy(context).path}."]


def gpus_on_the_node(context: Context) -> int | None:
    """The count, or None if some may be hidden. CUDA_VISIBLE_DEVICES hides none from NVML."""
    count, nodes = got(context.driver.gpu_count), got(context.host.nodes) or {}
    if count is None or context.host.confined or any(node.refusal for node in nodes.values()):
        return None
    return count - context.driver.lost_gpus


def missing_gpus(context: Context) -> Claims:
    expected, found = _policy(context).gpus, gpus_on_the_node(context)
    if context.request.expect_gpus is None and expected and found is not None and found < expected:
        yield Claim(
            f"The node has {count_text(found, 'GPU')}, but the policy expects {expected}.",
            action="inspect-hardware",
            seen=_source(context),
            advice="Reboot, after looking for the reason:",
            commands=[READ_THE_LOG],
            facts={"expected": expected, "found": found},
        )


def links_up(gpu: Gpu) -> int | None:
    """None if it is not known, or if MIG has turned them off."""
    if gpu.partitioned or not got(gpu.answered):
        return None
    if isinstance(gpu.nvlinks, Unavailable):
        return 0 if gpu.nvlinks.unavailable == "unsupported" else None
    return len(gpu.nvlinks.up)


def missing_links(context: Context, gpu: Gpu) -> Claims:
    expected, up, fabric = _policy(context).nvlinks, links_up(gpu), got(gpu.fabric)
    if expected and up is not None and up < expected:
        yield Claim(
            f"{count_text(up, 'NVLink')} up, but the policy expects {expected}.",
            [ref(gpu)],
            action="reset-gpu",
            seen=_source(context),
            advice="If they stay down after a reset, have the bridge or the baseboard inspected:",
            commands=[reset_command(gpu)],
            confidence="likely" if fabric and fabric.is_registering else "confirmed",
            facts={"expected": expected, "links_up": up},
            is_beyond_testing=True,
        )


def _other_driver(context: Context) -> Claims:
    pattern, version = _policy(context).driver, got(context.driver.version)
    if pattern and version and not fnmatchcase(f"{version}.", f"{pattern}.*"):
        yield Claim(
            f"The driver is {version}, but the policy expects {pattern}.",
            seen=_source(context),
            advice="Install the site's driver, or change the policy.",
            facts={"expected": pattern, "found": version},
        )


def comparable(context: Context, target: Target) -> dict[str, float]:
    """The figures that a floor applies to. Not a MIG instance's, nor NCCL's on only some GPUs."""
    if target.instance:
        return {}
    found, nccl = figures(context, target), context.evidence.nccl
    everyone = max(_policy(context).gpus or 0, len(context.driver.uuids))
    if nccl and len(set(nccl.layout)) < everyone:
        found.pop("nccl_bus_rate", None)
    return found


def below_floors(context: Context, rates: bool) -> Claims:
    for name, floor in _policy(context).floors.items():
        if name not in FIGURES or name.endswith("_rate") != rates:
            continue
        for target in context.targets:
            figure, measured = FIGURES[name], comparable(context, target).get(name, floor)
            if measured < floor:
                yield Claim(
                    f"The {figure.label} is under the policy's floor of {figure.text(floor)}.",
                    [ref(target)],
                    action="inspect-hardware",
                    seen=[f"{target.label}: {figure.text(measured)}.", *_source(context)],
                    advice="Look at clocks, power limits, heat and links, then test again:",
                    commands=["nvidia-smi -q -d PERFORMANCE,POWER", "nvidia-smi topo -m"],
                    severity="error",
                    facts={"figure": name, "measured": measured, "baseline": floor},
                )


@Rule("policy-mismatch")
def policy_mismatch(context: Context) -> Claims:
    """The node is not as the site's policy expects.

    What was seen: Another version of the driver, or a figure under its floor that is no speed.
    Why it matters: Jobs that span nodes count on their being alike.
    What to do: Bring the node into line, or change the policy.
    When this is wrong: The policy may be that of another kind of node.
    Sources: The policy file.
    """
    yield from _other_driver(context)
    yield from below_floors(context, rates=False)
