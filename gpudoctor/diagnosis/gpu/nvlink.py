"""Rules about NVLink and the NVSwitch fabric."""

from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_failures import failures, seen_in
from gpudoctor.diagnosis.gpu.commands import reset_command
from gpudoctor.diagnosis.gpu.growth import growth, seconds_counted
from gpudoctor.diagnosis.gpu.xid_claims import xid_claims
from gpudoctor.diagnosis.policy.expectations import missing_links
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.diagnosis.weight import weigh
from gpudoctor.model.gpu import RESTART_FABRIC, Fabric, Gpu, NvLinks
from gpudoctor.model.readings import got
from gpudoctor.model.report import Severity
from gpudoctor.text.units import count_text, list_text

_MOST_ERRORS_PER_SECOND = 100  # DCGM's limit
_NOT_SUPPORTED = 3
_CUT_DOWN, _CUT_DOWN_LINKS = ("A800", "H800"), 8  # 400 GB/s, whatever the chip has
# The two-bit fields of nvml.h's health mask, by their shift. In each, 1 means true.
_HEALTH: dict[int, tuple[Severity, str]] = {
    4: ("error", "The fabric's route to the GPU is unhealthy."),
    0: ("warning", "The GPU's bandwidth to the fabric is degraded."),
    2: ("warning", "The fabric is recovering a route to the GPU."),
    6: ("warning", "The fabric is recovering from an access that timed out."),
}
# In these two, 2 is the fault. Whoever runs the fabric can mend it, and no reset does.
_MANAGEMENT: dict[int, tuple[Severity, str]] = {
    12: ("error", "The GPU is in no partition of the fabric, so it can reach no other."),
    14: ("warning", "The GPU has lost touch with the global fabric manager."),
}
_SHOW_THE_FABRIC = "nvidia-smi -q | grep -A 12 '^ *Fabric'"
_CONFIGURATION_SHIFT, _CONFIGURATION_IS_RIGHT = 8, 1
_WITH_NO_JOBS = "A bare restart of Fabric Manager can break NVLS. With no job on any GPU:"


@Rule(
    "nvlink-error",
    cleared_by=("nvlinks",),
    reads=("gpu.nvlinks", "gpu.fabric", "host.kernel_log"),
    caused_by=("gpu-fell-off-bus", "fabric-manager-down"),
    action="reboot",
)
def nvlink_error(context: Context) -> Claims:
    """An NVLink or an NVSwitch is failing.

    What was seen: An NVLink Xid, a fatal SXid or CUDA error 220; over 100 errors a second for a
    second, or a link that retrains; a fault in the fabric's health mask; any link down behind
    NVSwitch; or elsewhere, as a warning, fewer links up than on a GPU of the same model, or such
    errors or retraining only during a full or stress test. Fewer links up than the policy says.
    Why it matters: Collectives hang, fail or crawl, and the error rarely names the GPU.
    What to do: Reset the GPU. If it returns, have the bridge or the baseboard inspected.
    When this is wrong: The far end of a link may be the culprit. Unbridged links, links under MIG
    and the links of a machine's only GPU are not faults.
    Sources: nvml.h; NVIDIA's Xid catalogue.
    """
    yield from xid_claims(context, "nvlink-error")
    yield from _switch_errors(context)
    for failure in failures(context, "nvlink-error"):
        yield Claim(
            "CUDA met an NVLink error that could not be corrected.",
            failure.gpus,
            seen=[failure.seen],
            advice="Reboot. An Xid in the kernel log names the GPU and the link.",
        )
    for gpu in context.gpus:
        if gpu.partitioned:  # MIG turns the links off
            continue
        yield from (short := list(missing_links(context, gpu)))
        if links := got(gpu.nvlinks):
            yield from _noisy_links(gpu, links)
            if links.down and not short:
                yield from _links_down(context, gpu, links)
        if (fabric := got(gpu.fabric)) and fabric.is_registered:
            yield from _fabric_health(gpu, fabric)


def _reset_claim(gpu: Gpu, summary: str, severity: Severity = "error") -> Claim:
    return Claim(
        summary,
        [ref(gpu)],
        action="reset-gpu",
        commands=[reset_command(gpu)],
        severity=severity,
        confidence="likely",
    )


def _noisy_links(gpu: Gpu, links: NvLinks) -> Claims:
    if (links.crc_errors_per_second or 0) > _MOST_ERRORS_PER_SECOND:
        yield _reset_claim(
            gpu, f"An NVLink has {links.crc_errors_per_second:,.0f} errors a second."
        )
    elif links.recoveries:
        summary = f"An NVLink had to retrain {count_text(links.recoveries, 'time')} in a second."
        yield _reset_claim(gpu, summary, "error" if links.recoveries > 1 else "warning")
    else:
        yield from _noisy_under_load(gpu)


def _noisy_under_load(gpu: Gpu) -> Claims:
    errors, recoveries = (growth(gpu).get(f"nvlink_{name}", 0) for name in ("errors", "recoveries"))
    if errors > _MOST_ERRORS_PER_SECOND * seconds_counted(gpu):
        yield _reset_claim(gpu, f"The NVLinks had {errors:,} errors during the test.", "warning")
    elif recoveries:
        summary = f"An NVLink had to retrain {count_text(recoveries, 'time')} during the test."
        yield _reset_claim(gpu, summary, "warning")


def _links_down(context: Context, gpu: Gpu, links: NvLinks) -> Claims:
    up, fabric = len(links.up), got(gpu.fabric)
    siblings = (got(other.nvlinks) for other in context.gpus if other.name == gpu.name)
    most = max(links.most_elsewhere, *(len(sibling.up) for sibling in siblings if sibling))
    # From NVLink 5 on, the switches are not on the PCI bus, and only the fabric state shows them.
    switched = context.host.nvswitch or bool(fabric and fabric.state)
    is_wired = switched or up or gpu.is_on_a_board  # a card without a bridge has none up
    cut_down = up >= _CUT_DOWN_LINKS and any(model in (gpu.name or "") for model in _CUT_DOWN)
    if up < most and is_wired:
        claim = _fewer_than_a_neighbour(context, gpu, up, most, switched)
    elif switched and not cut_down:
        claim = _short_of_the_switches(context, gpu, links)
    else:
        return
    claim.seen = [f"{gpu.label}, down: {list_text(links.down)}."]
    claim.facts, claim.is_beyond_testing = {"links_up": up}, True
    yield claim


def _fewer_than_a_neighbour(
    context: Context, gpu: Gpu, up: int, most: int, switched: bool
) -> Claim:
    summary, fabric = f"Only {up} NVLinks are up; a neighbour has {most}.", got(gpu.fabric)
    claim = _reset_claim(gpu, summary, "error" if switched else "warning")
    if switched and not (fabric and fabric.is_registering):
        claim.confidence = "confirmed"
    elif context.host.virtual and not switched:
        claim.summary += " That is usual where a virtual machine has part of a board."
        claim.severity, claim.action, claim.commands = "info", "none", []
    return claim


def _short_of_the_switches(context: Context, gpu: Gpu, links: NvLinks) -> Claim:
    up = len(links.up)
    claim = _reset_claim(
        gpu, f"Only {up} of {up + len(links.down)} NVLinks to the switches are up."
    )
    if max(len(context.cards), got(context.driver.gpu_count) or 0) > 1:
        claim.action, claim.commands = "fix-setup", list(RESTART_FABRIC)
        claim.advice = f"If they stay down, have the baseboard inspected. {_WITH_NO_JOBS}"
    elif not up:  # a virtual machine with one GPU of a board has them turned off
        claim.severity, claim.action, claim.commands = "info", "none", []
    return claim


def _fabric_health(gpu: Gpu, fabric: Fabric) -> Claims:
    for shift, (severity, summary) in _HEALTH.items():
        if fabric.health >> shift & 0b11 == 1:
            claim = _reset_claim(gpu, summary, severity)
            claim.confidence = "confirmed"
            if severity == "warning":
                claim.advice = "If it is still so in a few minutes:"
            yield claim
    for shift, (severity, summary) in _MANAGEMENT.items():
        if fabric.health >> shift & 0b11 == 2:
            yield Claim(
                summary,
                [ref(gpu)],
                action="fix-setup",
                advice="Show this to whoever runs the fabric:",
                commands=[_SHOW_THE_FABRIC],
                severity=severity,
                confidence="likely",
            )
    if (reason := fabric.health >> _CONFIGURATION_SHIFT & 0xF) > _CONFIGURATION_IS_RIGHT:
        yield Claim(
            "The fabric is wrongly configured for the GPU.",
            [ref(gpu)],
            action="fix-setup",
            seen=[f"{gpu.label}: NVML gives reason {reason}."],
            advice="This spells the reason out, for whoever runs the fabric:",
            commands=[_SHOW_THE_FABRIC],
            confidence="likely",
        )


def _switch_errors(context: Context) -> Claims:
    """No test of one GPU reaches the switches, and in a container they are not ours to judge."""
    events = [
        one for one in context.events_of("sxid") if one.age is None or not context.host.confined
    ]
    fatal = [event for event in events if ", Fatal" in event.text]
    if fatal and (gravity := weigh("reboot", fatal[-1].age, "untested")):
        yield Claim(
            f"SXid {fatal[-1].code}: the NVSwitch at {fatal[-1].pci} had a fatal error.",
            seen=[cite(fatal[-1])],
            advice="Reset every GPU and switch, or reboot. If it returns, contact the vendor.",
            severity=gravity.severity,
            confidence=gravity.confidence,
            is_beyond_testing=True,
        )
    elif pasted := context.pasted_events("sxid"):
        summary = "An NVSwitch reported an error, but no fatal one."
        yield Claim(
            summary, action="none", seen=[cite(pasted[0])], severity="info", confidence="possible"
        )


_FABRIC_MANAGER_DOWN_REMEDIES = {
    "fabric-version": Remedy(
        "Install the Fabric Manager package of exactly the driver's version. Then:",
        command="sudo systemctl start nvidia-fabricmanager",
    ),
    "fabric-stopped": Remedy(
        "If Fabric Manager has not run since boot, just start it. A bare restart can break "
        "NVLS, so otherwise, with no job on any GPU:",
        command=" && ".join(RESTART_FABRIC),
    ),
    "nvls-refused": Remedy(
        "NCCL_NVLS_ENABLE=0 lets a job run without it. To mend it, with no job on any GPU:",
        command=" && ".join(RESTART_FABRIC),
    ),
    "no-imex": Remedy(
        "Start nvidia-imex on every node, and give the job an IMEX channel. Until then:",
        command="export NCCL_MNNVL_ENABLE=0",
    ),
}


@Rule("fabric-manager-down", reads=("gpu.fabric",), remedies=_FABRIC_MANAGER_DOWN_REMEDIES)
def fabric_manager_down(context: Context) -> Claims:
    """The NVSwitch fabric is not up, so CUDA will not start or cannot use the links.

    What was seen: CUDA error 802, or a fabric registration that has not completed or has failed.
    Why it matters: NVML works, and every CUDA program says "system not yet initialized".
    What to do: Start Fabric Manager, whose version must be the driver's. If it has run since boot,
    stop it and reset every GPU first: a bare restart can break NVLS.
    When this is wrong: Registration takes a while after boot, and on racks it is run elsewhere.
    In a log, 802 may also be confidential computing whose GPUs have not been made ready.
    Sources: nvml.h, cuda.h; NCCL's maintainers, in its issues 976 and 1488.
    """
    found = failures(context, "fabric-manager-down")
    seen, unregistered = seen_in(found), []
    for gpu in context.gpus:
        fabric = got(gpu.fabric)
        if fabric is None:
            continue
        # CUDA waits for registration, so a test that passed shows that it has ended since.
        if fabric.is_registering and not any(one.device.test.passed for one in gpu.targets):
            seen.append("Fabric registration has not completed.")
        elif fabric.is_finished and fabric.status not in (0, _NOT_SUPPORTED):
            seen.append(f"Fabric registration failed with NVML error {fabric.status}.")
            unregistered.append(ref(gpu))
    if not seen:
        return
    if no_switch := context.messages_of("no-nvswitch"):
        yield Claim(
            "The GPUs wait for NVSwitches, but Fabric Manager finds none.",
            seen=[*seen, cite(no_switch[0])],
            advice="A virtual machine must be given the switches as well as the GPUs. If this "
            "lists them, see why the driver did not take them in `sudo dmesg`:",
            commands=["lspci -d 10de::0680"],
            confidence="likely",
        )
        return
    only_failed = len(unregistered) == len(seen)
    version = got(context.driver.version)
    yield Claim(
        "The NVSwitch fabric is not ready.",
        unregistered if only_failed else [],
        seen=seen,
        advice=f"Fabric Manager must match {f'driver {version}' if version else 'the driver'}. "
        f"If it has not run since boot, the last command is enough. {_WITH_NO_JOBS}",
        commands=list(RESTART_FABRIC),
        confidence="confirmed" if found or unregistered else "likely",
    )
