"""The lines under the table for NCCL, torch, and what the deeper levels measured."""

from gpudoctor.model.report import GpuReport, MigReport, Report
from gpudoctor.text.terminal import columns, wrap
from gpudoctor.text.units import count_text, rate_text

# name in `figures`: heading, and what to divide by
_COLUMNS = {
    "memory_rate": ("Memory\nGB/s", 1e9),
    "march_rate": ("March C-\nGB/s", 1e9),
    "to_device_rate": ("To GPU\nGB/s", 1e9),
    "from_device_rate": ("From GPU\nGB/s", 1e9),
    "tensor_rate": ("Tensor\nTFLOP/s", 1e12),
    "stress_seconds": ("Load\ns", 1),
    "peak_temperature": ("Peak\nC", 1),
}


def figure_table(report: Report) -> list[str]:
    entries: list[tuple[str, GpuReport | MigReport]] = []
    for entry, gpu in zip(report.gpus, report.evidence.numbered_gpus, strict=True):
        parts = zip(entry.mig, gpu.mig, strict=False)
        entries += [
            (str(gpu.index), entry),
            *((f"{gpu.index}/{i.slot}", part) for part, i in parts),
        ]
    names = [name for name in _COLUMNS if any(name in entry.figures for _, entry in entries)]
    rows = [
        [label, *(_cell(entry.figures.get(name), _COLUMNS[name][1]) for name in names)]
        for label, entry in entries
        if set(entry.figures) & set(names)
    ]
    if not rows:
        return []
    headers = ["\nGPU", *(_COLUMNS[name][0] for name in names)]
    alignment = ["left", *["right"] * len(names)]
    return columns(rows, headers, colalign=alignment)


def passes(report: Report) -> list[str]:
    """What passed beyond the table. A failure has a finding to speak for it."""
    evidence, lines = report.evidence, []
    nccl, torch = evidence.nccl, evidence.torch
    if nccl and nccl.attempts and nccl.attempts[0].passed:
        rate = nccl.attempts[0].bus_bandwidth
        result = f"a barrier and an all-reduce passed on {len(nccl.layout)} ranks"
        result += f", at {rate_text(rate)} bus bandwidth" if rate else ""
        result = result if len(nccl.layout) > 1 else "initialised, no link exercised"
        lines.append(f"{nccl.version_text}: {result}.")
    if copies := sum(copy.outcome == "passed" for copy in evidence.peers):
        lines.append(
            f"Peer-to-peer: {copies} of {count_text(len(evidence.peers), 'direction')} verified."
        )
    checks = [part.checks for gpu in report.gpus for part in gpu.mig]
    checks += [gpu.checks for gpu in report.gpus if not gpu.mig]
    if torch and (working := sum(own.get("torch") == "passed" for own in checks)):
        lines.append(
            f"torch {torch.version} (CUDA {torch.cuda}): works on {count_text(working, 'device')}."
        )
    return [line for text in lines for line in wrap(text, rest="  ")]


def _cell(value: float | None, unit: float) -> str:
    return "" if value is None else f"{value / unit:,.{int(value / unit < 10)}f}"
