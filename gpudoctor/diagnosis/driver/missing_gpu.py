"""Rules about GPUs that are gone, or that the driver has given up on."""

import re

from gpudoctor.catalog.kernel_events import address_in, refusal_of_a_supported_gpu
from gpudoctor.diagnosis.citation import cite
from gpudoctor.diagnosis.context import Context, has_passed, ref, unlisted
from gpudoctor.diagnosis.gpu.commands import READ_THE_LOG, reset_command
from gpudoctor.diagnosis.gpu.xid_claims import is_a_drop, xid_claims
from gpudoctor.diagnosis.policy.expectations import missing_gpus
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.gpu import NVML_GPU_IS_LOST, RECOVERY_NONE, RECOVERY_REBOOT, Gpu
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable, error_code, got
from gpudoctor.text.units import count_text

_NVML_RESET_REQUIRED = 16
_INIT_ERRORS = (8, 11, 14)  # insufficient power, an interrupt problem, a corrupted InfoROM
_RECOVERY = {
    1: "a GPU reset",
    RECOVERY_REBOOT: "a reboot",
    3: "its peer traffic to be stopped, then a GPU reset",
    4: "its jobs to be drained, then a GPU reset",
    5: "the IMEX domain to be recovered",
    6: "a bus reset",
    7: "a reboot of the whole system",
}
_RESEAT = "Reboot. If it happens again, check the card's seating, power and cooling."
_LOOK_FIRST = "Reboot, after looking for the reason:"


def _absent_from_nvml(context: Context, address: str | None) -> bool:
    """Whether a GPU that the kernel knows is ours to judge, and NVML cannot be listing it."""
    listed = [gpu.pci for gpu in context.gpus]
    return context.evidence.whole_node and None not in listed and address not in [None, *listed]


@Rule("gpu-fell-off-bus", reads=("host.kernel_log",), spreads=True, action="reboot")
def gpu_fell_off_bus(context: Context) -> Claims:
    """The GPU no longer answers on the PCIe bus.

    What was seen: NVML calls it lost or cannot open it, or the log has Xid 79.
    Why it matters: It is gone until a reboot, and often takes CUDA on the others with it.
    What to do: Reboot. If it happens again, check seating, risers, the power supply and cooling.
    When this is wrong: Unplugging an external GPU looks the same.
    Sources: nvml.h; NVIDIA's Xid catalogue.
    """
    drops = list(filter(is_a_drop, context.events))
    summary = "The GPU has fallen off the bus."
    for gpu in context.gpus:
        if gpu.lost and isinstance(gpu.answered, Unavailable):
            lines = [cite(event) for event in drops if event.pci == gpu.pci][-1:]
            sure = lines or gpu.answered.code == NVML_GPU_IS_LOST
            yield Claim(
                summary if sure else "NVML cannot open the GPU; it has probably left the bus.",
                [ref(gpu)],
                seen=[f"NVML says: {gpu.answered.why} ({gpu.answered.code}).", *lines],
                advice=_RESEAT,
                confidence="confirmed" if sure else "likely",
            )
    if context.nvml_failure.code == NVML_GPU_IS_LOST:
        yield Claim(summary, seen=["NVML says: GPU is lost."], advice=_RESEAT)
    for address, event in {event.pci: event for event in drops}.items():
        if event.age is None or _absent_from_nvml(context, address):
            yield Claim(
                summary, [context.ref_at(address or "")], seen=[cite(event)], advice=_RESEAT
            )
    listed = [ref(gpu) for gpu in context.gpus if not gpu.lost]
    for claim in xid_claims(context, "gpu-fell-off-bus"):
        if claim.gpus[0] in listed and not claim.is_pasted:
            yield claim


_GPU_INIT_FAILED_REMEDIES = {
    "gsp-not-started": Remedy(
        "Power the machine off and on. A restart may leave the firmware as it is.", action="reboot"
    ),
    "no-address-space": Remedy("Turn on Above 4G Decoding in the BIOS, or boot with pci=realloc."),
    "no-power": Remedy("Check its power cables and the supply.", action="inspect-hardware"),
}


@Rule(
    "gpu-init-failed",
    reads=("host.kernel_log",),
    caused_by=("driver-library-mismatch", "gpu-fell-off-bus", "gsp-timeout"),
    follows=("kernel-module-rejected",),
    remedies=_GPU_INIT_FAILED_REMEDIES,
)
def gpu_init_failed(context: Context) -> Claims:
    """The driver found the GPU, but could not start it.

    What was seen: `RmInitAdapter failed` or Xid 143 for a GPU that NVML does not list, or an NVML
    error about power, interrupts or the InfoROM.
    Why it matters: The GPU is missing from nvidia-smi, and the others are renumbered.
    What to do: Power-cycle the machine. Then check cables, firmware and Above 4G Decoding.
    When this is wrong: A version mismatch causes the same line, and is then named as the cause.
    Sources: nvml.h; NVIDIA's open kernel modules.
    """
    summary = "The driver could not initialise the GPU."
    advice = "Power-cycle the machine. If that fails, check its power cables and BIOS settings."
    for address, event in {e.pci: e for e in context.events_of("init-failed")}.items():
        if event.age is None or _absent_from_nvml(context, address):
            yield Claim(
                summary,
                [context.ref_at(address or "")],
                action="reboot",
                seen=[cite(event)],
                advice=advice,
            )
    if refusal := refusal_of_a_supported_gpu(context.pasted_events("rejected")):
        yield Claim(
            "The driver calls a GPU unsupported, though it supports that model.",
            [context.ref_at(address_in(refusal.text) or "")],
            action="inspect-hardware",
            seen=[cite(refusal)],
            advice="A card that cannot be read gives this line, and so does a vGPU under the plain "
            "driver, which needs the cloud's guest driver. On real hardware, power-cycle the "
            "machine, and have the card replaced if this then still finds fewer:",
            commands=["nvidia-smi -L"],
            confidence="likely",
        )
    answers = [([ref(gpu)], gpu.answered) for gpu in context.gpus]
    for gpus, answer in [*answers, ([], context.driver.gpu_count)]:
        if isinstance(answer, Unavailable) and answer.code in _INIT_ERRORS:
            seen = [f"NVML says: {answer.why} ({answer.code})."]
            yield Claim(summary, gpus, action="inspect-hardware", seen=seen, advice=advice)
    yield from xid_claims(context, "gpu-init-failed")


@Rule(
    "gpu-missing",
    reads=("host.pci",),
    caused_by=("gpu-fell-off-bus", "gpu-init-failed", "no-gpu", "invalid-visible-devices"),
    blames_gpus=False,
    consults=("host.driver_gpus",),
)
def gpu_missing(context: Context) -> Claims:
    """There are fewer GPUs than there should be.

    What was seen: Fewer than `--expect-gpus` or the policy says, or a GPU on the bus that NVML does
    not list. A card that no driver has taken is only a warning.
    Why it matters: Jobs that count on it fail, and the others' numbers have shifted.
    What to do: Read the kernel log, then reboot. A card that stays away needs reseating.
    When this is wrong: Containers, Slurm jobs, device cgroups and excluded GPUs are allowed for.
    An old display card that the driver does not support is not.
    Sources: nvml.h.
    """
    count = context.driver.gpu_count
    if count == NOT_COLLECTED or (got(count) is None and not context.gpus):
        return
    yield from missing_gpus(context)
    yield from _fewer_than_expected(context)
    yield from _unlisted_cards(context)


def _fewer_than_expected(context: Context) -> Claims:
    expected, found = context.request.expect_gpus, len(context.gpus)
    if context.request.local_rank is not None:  # it checks one GPU, but sees all of the job's
        visibility = context.evidence.visibility
        found = len(visibility.visible if visibility else context.driver.uuids)
    if expected is None or found >= expected:
        return
    summary = f"Found {count_text(found, 'GPU')}, but expected {expected}."
    if context.evidence.whole_node:
        yield Claim(summary, action="inspect-hardware", advice=_LOOK_FIRST, commands=[READ_THE_LOG])
    else:
        narrowed = "Check what the job, the container, --gpu and CUDA_VISIBLE_DEVICES allow."
        yield Claim(summary, action="fix-job", advice=narrowed)


def _unlisted_cards(context: Context) -> Claims:
    known = {gpu.address: gpu for gpu in got(context.host.driver_gpus) or []}
    for card in context.cards:
        entry = known.get(card.address)
        node = entry and context.host.node(f"/dev/nvidia{entry.minor}")
        withheld = (entry and entry.excluded) or (node and node.refusal)
        is_ours = card.driver in ("nvidia", None) and not withheld
        if is_ours and _absent_from_nvml(context, card.address):
            yield Claim(
                "A GPU is on the PCI bus, but NVML does not list it.",
                [unlisted(card.address)],
                action="reboot",
                seen=[] if card.driver else ["No driver has taken it."],
                advice=_LOOK_FIRST,
                commands=[READ_THE_LOG],
                severity="error" if card.driver else "warning",
                confidence="likely" if card.driver else "possible",
            )


@Rule(
    "reset-required",
    cleared_by=("recovery_action",),
    suffers_from_neighbours=True,
    reads=("gpu.recovery_action", "gpu.repair_pending"),
    caused_by=(
        "gpu-fell-off-bus",
        "uvm-bad-state",
        "ecc-uncorrectable",
        "gsp-timeout",
        "nvlink-error",
        "xid-error",
    ),
    action="reset-gpu",
    consults=("host.kernel_log",),
)
def reset_required(context: Context) -> Claims:
    """The driver asks for a GPU reset or a reboot.

    What was seen: NVML's recovery action, NVML error 16, or Xid 154 where NVML cannot be asked.
    Why it matters: The driver no longer trusts the GPU. It is only a warning where a UVM fault
    left the request behind and CUDA has been shown to work again, or where a repair is waiting.
    What to do: Do what the driver asks, when the GPU's jobs have ended.
    When this is wrong: From R565, reloading nvidia_uvm does not clear the request for a reboot.
    Sources: nvml.h; NVIDIA's open kernel modules.
    """
    asking = {event.pci for event in context.pasted_events("xid") if event.code == 154}
    addresses = sorted(filter(None, asking - {gpu.pci for gpu in context.gpus}))
    for gpu in [*context.gpus, *(Gpu(pci=address, numbered=False) for address in addresses)]:
        action, seen = _recovery_action(context, gpu)
        if action:
            claim = Claim(
                f"The driver asks for {_RECOVERY.get(action, f'recovery action {action}')}.",
                [ref(gpu)],
                seen=seen,
                commands=[reset_command(gpu)],
                confidence="likely" if seen else "confirmed",
                facts={"recovery_action": action},
            )
            if action not in (1, 3, 4):
                claim.action, claim.advice, claim.commands = "reboot", "Reboot.", []
            if action == RECOVERY_REBOOT and _is_left_over(context, gpu):
                claim.severity, claim.advice = "warning", "Reboot when it suits you."
                claim.summary = (
                    "CUDA works again, but an earlier UVM fault still asks for a reboot."
                )
            yield claim
        elif got(gpu.repair_pending):
            summary = "A repair of the chip is waiting for the next reset."
            yield Claim(summary, [ref(gpu)], commands=[reset_command(gpu)], severity="warning")


def _recovery_action(context: Context, gpu: Gpu) -> tuple[int, list[str]]:
    changes = [e for e in context.events_of("xid") if e.code == 154 and e.pci == gpu.pci]
    # A pasted line may be newer than a check, so it counts, unless the reading was pasted too.
    pasted = bool(changes) and changes[-1].age is None and "recovery_action" not in gpu.quotes
    if (action := got(gpu.recovery_action)) or (action == RECOVERY_NONE and not pasted):
        return action, []
    if error_code(gpu.answered) == _NVML_RESET_REQUIRED:
        return 1, []
    words = changes[-1].text.replace(" ", "") if changes else ""  # a wrap may have added one
    latest = re.search(r"to0x([0-9a-f]{1,2})\b", words)
    action = int(latest[1], 16) if latest else 0
    # A reset clears the request without a word in the log; only a reboot clears the log.
    cured = action != RECOVERY_REBOOT and has_passed(gpu) and not pasted
    return (action, [cite(changes[-1])]) if action and not cured else (0, [])


def _is_left_over(context: Context, gpu: Gpu) -> bool:
    from_uvm = (
        context.request.after_reload
        or context.events_of("uvm-fatal")
        or (got(context.host.kernel_log) is None and context.host.has_slept)
    )
    # The fault was the whole module's, so CUDA working on any GPU shows that it is cured.
    failing = any(t.device.test.failure or t.device.test.wrong_data for t in gpu.targets)
    return bool(from_uvm) and context.cuda_works and not failing
