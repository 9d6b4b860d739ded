"""Rules about the memory, and wrong data from it or from the copy engines."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.driver.cuda_failures import failures
from gpudoctor.diagnosis.gpu.active_tests import wrong_results
from gpudoctor.diagnosis.gpu.commands import RETURN_IT, reset_command
from gpudoctor.diagnosis.gpu.xid_claims import xid_claims
from gpudoctor.diagnosis.rule import Claim, Claims, Remedy, Rule
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text

MOST_RETIRED_PAGES = 63  # the table holds 64


_ECC_UNCORRECTABLE_REMEDIES = {
    "cuda-ecc": Remedy(
        "Stop the GPU's jobs and reset it; if the error returns, contact the vendor. On "
        "that machine, this says which GPU it is:",
        command="gpudoctor check",
        action="reset-gpu",
    )
}


@Rule(
    "ecc-uncorrectable",
    cleared_by=("ecc",),
    reads=("gpu.ecc", "gpu.sram_threshold_exceeded", "host.kernel_log"),
    spreads=True,
    remedies=_ECC_UNCORRECTABLE_REMEDIES,
)
def ecc_uncorrectable(context: Context) -> Claims:
    """The GPU's memory had an error that ECC could not correct.

    What was seen: A volatile uncorrected count above zero, the SRAM threshold flag, CUDA error
    214, or Xid 48, 94, 95 or 140. Lifetime counts and corrected errors are not faults.
    Why it matters: A job lost data, and the bad memory stays in use until a reset.
    What to do: Stop the GPU's jobs and reset it. If it returns, contact the vendor.
    When this is wrong: Without persistence mode the count is cleared between jobs, and so missed.
    Sources: nvml.h; NVIDIA's Xid catalogue.
    """
    logged = list(xid_claims(context, "ecc-uncorrectable"))
    found = failures(context, "ecc-uncorrectable")
    for gpu in context.gpus:
        ecc = got(gpu.ecc)
        seen = [f.seen for f in found if not f.message and (not f.target or f.target.gpu is gpu)]
        if ecc and ecc.uncorrected:
            count = count_text(ecc.uncorrected, "uncorrected error")
            seen.append(f"{gpu.label} has had {count} since its last reset.")
        if got(gpu.sram_threshold_exceeded):
            summary = "SRAM errors have passed NVIDIA's limit for replacing the GPU."
            yield Claim(summary, [ref(gpu)], action="inspect-hardware", seen=seen, advice=RETURN_IT)
        elif seen:
            seen += [line for claim in logged if claim.gpus == [ref(gpu)] for line in claim.seen]
            logged = [claim for claim in logged if claim.gpus != [ref(gpu)]]
            yield Claim(
                "The GPU's memory has had an uncorrectable error.",
                [ref(gpu)],
                action="reset-gpu",
                seen=seen,
                facts={"uncorrected": ecc.uncorrected} if ecc and ecc.uncorrected else {},
                advice="Stop its jobs and reset it. If the error returns, contact the vendor.",
                commands=[reset_command(gpu)],
            )
    yield from logged


@Rule("row-remap-failed", reads=("gpu.row_remaps", "gpu.retired_pages"), action="inspect-hardware")
def row_remap_failed(context: Context) -> Claims:
    """Bad memory could not be taken out of use.

    What was seen: NVML's remap failure flag, a full table of retired pages, or Xid 64.
    Why it matters: The bad cells will be handed to jobs again.
    What to do: Contact the vendor.
    When this is wrong: The flag records a failure at any time in the GPU's life.
    Sources: nvml.h; NVIDIA's Xid catalogue.
    """
    flagged = []
    for gpu in context.gpus:
        rows, pages = got(gpu.row_remaps), got(gpu.retired_pages)
        if rows and rows.failed:
            summary = "A bad memory row could not be remapped."
        elif pages and pages.count >= MOST_RETIRED_PAGES:
            summary = f"{pages.count} memory pages are retired, and there is room for no more."
        else:
            continue
        flagged.append(ref(gpu))
        yield Claim(summary, [ref(gpu)], advice=RETURN_IT)
    yield from (c for c in xid_claims(context, "row-remap-failed") if c.gpus[0] not in flagged)


@Rule(
    "row-remap-pending",
    "warning",
    reads=("gpu.row_remaps", "gpu.retired_pages"),
    caused_by=("ecc-uncorrectable",),
)
def row_remap_pending(context: Context) -> Claims:
    """Bad memory will be taken out of use at the next reset.

    What was seen: NVML's pending flag for a row remap or a page retirement. Where NVML cannot say,
    as under MIG, Xid 63.
    Why it matters: Jobs can go on meanwhile, but the repair is not yet in force.
    What to do: Reset the GPU when it is next idle.
    When this is wrong: Remaps that are already in force are normal, and are not reported.
    Sources: nvml.h.
    """
    for gpu in context.gpus:
        rows, pages = got(gpu.row_remaps), got(gpu.retired_pages)
        if (rows and rows.pending) or (pages and pages.pending):
            yield Claim(
                "Bad memory is waiting for a reset to be taken out of use.",
                [ref(gpu)],
                action="reset-gpu",
                advice="When it is next idle:",
                commands=[reset_command(gpu)],
            )
    # NVML does not answer for remapped rows while MIG instances exist.
    unread = {
        gpu.pci: gpu
        for gpu in context.gpus
        if got(gpu.row_remaps) is None and (gpu.partitioned or got(gpu.retired_pages) is None)
    }
    for claim in xid_claims(context, "row-remap-pending"):
        if claim.is_pasted:
            if len(unread) == len(context.gpus) or claim.gpus[0].pci in unread:
                yield claim
        elif unsure := unread.get(claim.gpus[0].pci):
            claim.action, claim.commands = "reset-gpu", [reset_command(unsure)]
            claim.advice = "Unless it has been reset since, do so when it is next idle:"
            yield claim


@Rule("memory-corruption", caused_by=("ecc-uncorrectable",))
def memory_corruption(context: Context) -> Claims:
    """The GPU's memory did not give back what was written.

    What was seen: A word differed from its pattern, or a copy to the GPU and back came home
    changed. The address is the test's virtual one; the offset counts from the start of the test.
    Why it matters: Jobs on this GPU can give wrong results without any error.
    What to do: Take it out of service, undo any overclock, and contact the vendor.
    When this is wrong: A copy that comes back changed can also be the host's memory or the link.
    Sources: The test itself.
    """
    for target in context.targets:
        if wrong := wrong_results(target.device.test, "memory-corruption"):
            yield Claim(
                wrong[0].summary or "The GPU's memory did not give back what was written.",
                [ref(target)],
                action="inspect-hardware",
                seen=[line for result in wrong for line in result.wrong],
                advice=RETURN_IT,
            )
