"""Rules about Xids that no other topic covers."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.gpu.sick_cards import claim_against, sick_cards
from gpudoctor.diagnosis.gpu.xid_claims import AFTER_A_LOCK_UP, xid_claims
from gpudoctor.diagnosis.rule import Claims, Remedy, Rule
from gpudoctor.model.logs import Message


@Rule(
    "xid-error",
    reads=("host.kernel_log",),
    caused_by=("gpu-fell-off-bus", "gsp-timeout"),
    remedies={"gpu-locked": Remedy(AFTER_A_LOCK_UP, "gpudoctor check", action="reboot")},
)
def xid_error(context: Context) -> Claims:
    """The driver logged an Xid that has no fault id of its own.

    What was seen: An `NVRM: Xid` line with this GPU's address, since the driver was loaded.
    Why it matters: An Xid that calls for a reset or a reboot is an error if it came during the
    check, if the GPU is failing now, or if it is under an hour old and nothing shows that the GPU
    recovered. Otherwise it is a warning for a day and a note for two more. Lesser Xids are never
    errors. In a pasted log, age plays no part, and three kinds of Xid from three processes on one
    GPU alone are put down to the card.
    What to do: Follow the finding's action. Xids that keep returning are for the vendor.
    When this is wrong: The log keeps Xids that a reset has cured, and ages leave out time asleep.
    Sources: NVIDIA's Xid catalogue.
    """
    for address, events in sick_cards(context).items():
        yield claim_against(context, address, events)
    yield from xid_claims(context, "xid-error")


@Rule(
    "gsp-timeout", reads=("host.kernel_log",), caused_by=("gpu-fell-off-bus",), action="reset-gpu"
)
def gsp_timeout(context: Context) -> Claims:
    """The GPU's firmware processor stopped answering.

    What was seen: Xid 119 or 120, weighed as for `xid-error`.
    Why it matters: The driver does most of its work through that processor, so calls hang or fail.
    What to do: Reset the GPU. If that fails or the fault returns, power-cycle the machine.
    When this is wrong: It follows a GPU's falling off the bus, and is then only a symptom.
    Sources: NVIDIA's Xid catalogue.
    """
    yield from xid_claims(context, "gsp-timeout")


_LIKELY_BUGS = {
    "cuda-assert": "Usually a label or an index is out of range. Run that batch on the CPU for a "
    "plain error.",
    "cuda-bad-access": "This is usually the application's bug; if it happens on one GPU alone, "
    "suspect the GPU. Run it under compute-sanitizer.",
}


def _find_the_line(context: Context, message: Message) -> Remedy:
    advice = _LIKELY_BUGS[message.kind]
    if context.shows("launch-blocking-on"):
        return Remedy(
            f"{advice} Launches are blocking, so the traceback's line is true.", action="fix-job"
        )
    advice += " To get the true line, set this before the job:"
    return Remedy(advice, "export CUDA_LAUNCH_BLOCKING=1", action="fix-job")


@Rule(
    "app-gpu-fault",
    "info",
    reads=("host.kernel_log",),
    caused_by=("uvm-bad-state",),
    follows=("gpu-fell-off-bus", "ecc-uncorrectable", "nvlink-error", "gsp-timeout"),
    remedies=dict.fromkeys(_LIKELY_BUGS, _find_the_line),
)
def app_gpu_fault(context: Context) -> Claims:
    """An application made a GPU fault.

    What was seen: Xid 13, 31, 43 or 137 within the last day. In a log, also a device-side
    assertion or an illegal access.
    Why it matters: It explains why a job died, and so is an error in a log. The GPU is fine, so it
    never fails a check.
    What to do: Run the job under compute-sanitizer, and try it on another GPU.
    When this is wrong: The same Xids can follow a sleep, or come from a failing card.
    Sources: NVIDIA's Xid catalogue.
    """
    yield from xid_claims(context, "app-gpu-fault")
