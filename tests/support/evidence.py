"""Evidence for tests that need no process."""

from copy import deepcopy

from gpudoctor.logs.merge import merge_into
from gpudoctor.logs.reader import Reader
from gpudoctor.model.evidence import Driver
from gpudoctor.model.gpu import Client
from gpudoctor.model.host import (
    CONTROL_NODE,
    UVM_NODE,
    DeviceNode,
    HolderScan,
    LogLine,
    Module,
    PciGpu,
)
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable
from gpudoctor.model.results import ActiveTest, CudaFailure
from gpudoctor.report.load import parse_report
from tests.support.driving import ROOT


def saved_evidence(name):
    """From a real report."""
    return parse_report((ROOT / f"tests/fixtures/report-v1-{name}.json").read_text())


def healthy(gpus=1):
    """A real H200's quick check, as if on a bare host with a clean log and that many of them."""
    evidence = saved_evidence("healthy")
    host, (model,) = evidence.host, evidence.gpus
    evidence.gpus = [deepcopy(model) for _ in range(gpus)]
    for index, gpu in enumerate(evidence.gpus):
        gpu.index = gpu.minor = index
        gpu.uuid, gpu.pci = f"GPU-{index:08x}", f"0000:{0x1A + index:02x}:00.0"
        gpu.fabric = gpu.nvlinks = Unavailable("unsupported")
    evidence.driver.gpu_count, evidence.driver.uuids = gpus, [gpu.uuid for gpu in evidence.gpus]
    evidence.driver.cuda_devices, evidence.visibility = NOT_COLLECTED, None
    host.container, host.initial_pid_namespace, host.visible_devices = None, True, None
    host.pci = [PciGpu(gpu.pci, "nvidia") for gpu in evidence.gpus]
    host.modules = {"nvidia": Module("580.95.05"), "nvidia_uvm": Module()}
    host.majors = {"nvidia": 195, "nvidia-uvm": 239}
    host.nodes = {CONTROL_NODE: DeviceNode(195, 255), UVM_NODE: DeviceNode(239, 0)}
    host.kernel_log, host.holders = [], HolderScan([], True)
    return evidence


def log(evidence, text, age=60):
    evidence.host.kernel_log.append(LogLine(age, text))


def xid(evidence, code, detail="pid=1, name=python", age=60):
    log(evidence, f"NVRM: Xid (PCI:0000:1a:00): {code}, {detail}", age)


def untested(evidence):
    """As after a passive check on a driver that does not say whether it wants a reset."""
    evidence.request.level = "passive"
    for gpu in evidence.gpus:
        gpu.test, gpu.recovery_action = ActiveTest(), Unavailable("unsupported")


def fail_cuda(gpu, code, call="cuInit"):
    gpu.test = ActiveTest("sweep", failure=CudaFailure(call, code, "an error"))


def fail_nvml(evidence, code):
    evidence.gpus, evidence.driver = [], Driver(Unavailable("failed", "an error", code))


def hold(gpu, pid, mib, state="live", **more):
    gpu.clients.append(Client(pid, "compute", mib << 20, state, "python", **more))
    gpu.memory.used += mib << 20
    gpu.memory.free -= mib << 20
    gpu.test = ActiveTest("skip", "busy")


def paste(evidence, text):
    """In place of any earlier paste."""
    reader, evidence.text = Reader(), None
    reader.read("log", [text.encode()])
    merge_into(evidence, reader.evidence())


def weights(report):
    return [(found.id, found.severity, found.confidence) for found in report.findings]
