"""The lines under the table for the units, NCCL, torch, and what the deeper levels measured."""

from collections import defaultdict
from collections.abc import Mapping

from gpudoctor.catalog.units import precision, unit_text
from gpudoctor.model.readings import got
from gpudoctor.model.report import GpuReport, MigReport, Report
from gpudoctor.model.software import Software
from gpudoctor.model.torch_build import TorchBuild
from gpudoctor.text.terminal import columns, wrap_each
from gpudoctor.text.units import count_text, list_text, plural, rate_text

# name in `figures`: heading, and what to divide by
_SPEEDS = {
    "memory_rate": ("Memory\nGB/s", 1e9),
    "march_rate": ("March C-\nGB/s", 1e9),
    "to_device_rate": ("To GPU\nGB/s", 1e9),
    "from_device_rate": ("From GPU\nGB/s", 1e9),
    "tensor_rate": ("Tensor\nTFLOP/s", 1e12),
    "fp8_rate": ("fp8\nTFLOP/s", 1e12),
}
_UNDER_LOAD = {
    "stress_seconds": ("Load\ns", 1),
    "peak_temperature": ("Peak\nC", 1),
    "peak_power": ("Peak\nW", 1),
    "power_limit": ("Limit\nW", 1),
}
_GROWTH = {
    "corrected_errors": ("New corrected\nECC errors", None),
    "pcie_replays": ("New PCIe\nreplays", None),
    "nvlink_errors": ("New NVLink\nerrors", None),
    "nvlink_recoveries": ("New NVLink\nretrainings", None),
}
_LIBRARIES = ("cuDNN", "cuBLAS", "NCCL")


def figure_tables(report: Report) -> list[list[str]]:
    return [_table(report, group) for group in (_SPEEDS, _UNDER_LOAD, _GROWTH)]


def _table(report: Report, group: Mapping[str, tuple[str, float | None]]) -> list[str]:
    entries: list[tuple[str, GpuReport | MigReport]] = []
    for entry, gpu in zip(report.gpus, report.evidence.numbered_gpus, strict=True):
        parts = zip(entry.mig, gpu.mig, strict=False)
        entries += [
            (str(gpu.index), entry),
            *((f"{gpu.index}/{i.slot}", part) for part, i in parts),
        ]
    names = [name for name in group if any(name in entry.figures for _, entry in entries)]
    rows = [
        [label, *(_cell(entry.figures.get(name), group[name][1]) for name in names)]
        for label, entry in entries
        if set(entry.figures) & set(names)
    ]
    if not rows:
        return []
    headers = ["\nGPU", *(group[name][0] for name in names)]
    alignment = ["left", *["right"] * len(names)]
    return columns(rows, headers, colalign=alignment)


def passes(report: Report) -> list[str]:
    """What passed beyond the table. A failure has a finding to speak for it."""
    evidence, lines = report.evidence, []
    if report.verdict != "unhealthy":  # beside an error, the list of units only distracts
        lines += _proved(report)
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
    if torch:
        lines += _environment(torch, evidence.software or Software())
    if evidence.media and report.checks.get("media") == "passed":
        loaded = (one.part for one in evidence.media.libraries if one.path)
        lines.append(f"The driver's libraries for {list_text(loaded)} load.")
    return wrap_each(lines)


def _environment(torch: TorchBuild, software: Software) -> list[str]:
    """A library is listed again only for a framework that takes another copy."""
    listed: set[tuple[str, str]] = set()
    lines = _libraries(torch.libraries, listed)
    if imported := [one.name for one in torch.extensions if one.is_only_imported]:
        lines.append(f"Imported: {list_text(imported)}.")
    if computed := [one.label for one in torch.extensions if one.computed]:
        lines.append(f"Ran a kernel: {list_text(computed)}.")
    if torch.can_try and software.nvcc_fits(torch.cuda):
        lines.append(f"nvcc {software.nvcc_version} fits torch's CUDA, for building extensions.")
    elif torch.can_try and software.wheels and not software.nvcc:
        lines.append("No nvcc was found, which only building an extension needs.")
    for framework in software.frameworks:
        if framework.computed:
            lines += [f"{framework.label}: works.", *_libraries(framework.libraries, listed)]
    return lines


def _libraries(paths: list[str], listed: set[tuple[str, str]]) -> list[str]:
    places: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        folder, _, file = path.rpartition("/")
        for name in _LIBRARIES:
            if file.startswith(f"lib{name.lower()}") and (name, folder) not in listed:
                listed.add((name, folder))
                places[folder].append(name)
    return [f"{list_text(names)}: from {folder}" for folder, names in places.items()]


def _proved(report: Report) -> list[str]:
    """The units that were right on every multiprocessor, wherever the compute test passed."""
    alike: dict[tuple[tuple[str, ...], str], list[str]] = defaultdict(list)
    for target in report.evidence.targets:
        test = target.device.test
        compute = got(test.compute)
        if compute and not test.wrong_data:
            names = tuple(
                unit.name
                for unit in compute.units
                if unit.reached >= compute.multiprocessors and not unit.wrong_once
            )
            some = f"{compute.multiprocessors} of the {target.gpu.multiprocessors} SMs"
            alike[names, some if target.unseen_multiprocessors else "every SM"].append(
                target.label.removeprefix("GPU ")
            )
    lines = []
    for (names, extent), labels in alike.items():
        precisions = list(filter(None, map(precision, names)))
        words = [f"tensor cores ({', '.join(precisions)})"] if precisions else []
        words += [unit_text(name, short=True) for name in names if not precision(name)]
        everywhere = len(labels) == len(report.evidence.targets)
        where = "" if everywhere else f" of {plural('GPU', len(labels))} {list_text(labels)}"
        if words:
            lines.append(f"Proved on {extent}{where}: {list_text(words, len(words))}.")
    return lines


def _cell(value: float | None, unit: float | None) -> str:
    if value is None:
        return ""
    return f"{value / unit:,.{int(value / unit < 10)}f}" if unit else f"{value:,.0f}"
