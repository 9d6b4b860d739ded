"""The rule about GPU memory that still works, and may not for long."""

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.gpu.commands import smi_selector
from gpudoctor.diagnosis.gpu.growth import growth
from gpudoctor.diagnosis.gpu.memory_errors import MOST_RETIRED_PAGES
from gpudoctor.diagnosis.node.counters import rises
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.gpu import Gpu
from gpudoctor.model.readings import got
from gpudoctor.text.units import count_text

_STORM = 100  # corrected errors during one check
# Remapping fails after 512 rows for uncorrectable errors, and 64 pages fill the table.
_MANY_ROWS, _MANY_PAGES = 460, 55
_PLAN = "Plan to have the GPU replaced. For the vendor:"
_TICKET = "gpudoctor check --report bundle:ticket.tar.gz"


@Rule(
    "memory-wear",
    "warning",
    consults=("gpu.row_remaps", "gpu.retired_pages", "gpu.ecc"),
    caused_by=("ecc-uncorrectable", "memory-corruption", "row-remap-failed"),
    action="inspect-hardware",
)
def memory_wear(context: Context) -> Claims:
    """The GPU's memory still gives right answers, but is wearing out.

    What was seen: A bank with at most one spare row, a table of remapped rows or retired pages that
    is nearly full, or NVML's flag for unrepairable memory. Or at least 100 corrected errors during
    a full or stress test, or since the last check in a history at 1,000 an hour. ECC that has been
    switched off is a note.
    Why it matters: No data was lost, but the next bad cell may be one that cannot be repaired.
    What to do: Run the test again. If the errors return, plan to have the GPU replaced.
    When this is wrong: One weak cell, read over and over, counts every time until it is remapped.
    Sources: nvml.h; NVIDIA's guide to GPU memory error management.
    """
    grown = rises(context.evidence)
    for gpu in context.gpus:
        count, when = growth(gpu).get("corrected_errors", 0), "during the test"
        if count < _STORM and gpu.uuid in grown:
            count, when = grown[gpu.uuid][0].grown, "since the last check"
        if count >= _STORM:
            yield Claim(
                f"ECC corrected {count:,} errors {when}.",
                [ref(gpu)],
                advice="No data was lost. If they come again, plan to have the GPU replaced:",
                commands=[f"gpudoctor check --level stress --gpu {gpu.index}"],
                confidence="likely",
                facts={"corrected": count},
            )
        if summary := _running_out(gpu):
            yield Claim(summary, [ref(gpu)], advice=_PLAN, commands=[_TICKET])
        if gpu.ecc_switched_off:
            yield Claim(
                "ECC is switched off, so a memory error would go unseen.",
                [ref(gpu)],
                action="fix-setup",
                advice="Unless that is meant, switch it on, and reboot:",
                commands=[f"sudo nvidia-smi {smi_selector(gpu)}--ecc-config=1"],
                severity="info",
            )


def _running_out(gpu: Gpu) -> str | None:
    rows, pages = got(gpu.row_remaps), got(gpu.retired_pages)
    if gpu.unrepairable_memory:
        return "Part of the memory is bad, and cannot be repaired."
    if rows and not rows.failed:
        if rows.banks_spent:
            return f"No spare row is left in {count_text(rows.banks_spent, 'memory bank')}."
        if rows.banks_low:
            return f"One spare row is left in {count_text(rows.banks_low, 'memory bank')}."
        if rows.uncorrectable >= _MANY_ROWS:
            return f"{rows.uncorrectable} of at most 512 memory rows are remapped."
    if pages and _MANY_PAGES <= pages.count < MOST_RETIRED_PAGES:
        return f"{pages.count} of at most 64 memory pages are retired."
    return None
