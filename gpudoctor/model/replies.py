"""What workers send that is used at once, and not saved as evidence."""

from dataclasses import dataclass, field

from gpudoctor.model.gpu import Client, Memory
from gpudoctor.model.readings import Reading, reading
from gpudoctor.model.results import CudaFailure


@dataclass
class LinkCount:
    up: int = 0


@dataclass
class NcclStep:
    failure: CudaFailure | None = None
    wrong_element: int | None = None
    unique_id: str = ""
    bus_bandwidth: float = 0.0


@dataclass
class Interpreter:
    import_path: list[str] = field(default_factory=list)
    has_torch: bool = True
    has_nccl: bool = False


@dataclass
class AllReduce:
    """Through torch.distributed."""

    has_torch: bool = True
    right: bool | None = None  # None until it has finished
    on_gpu: bool = False
    seconds: float | None = None


@dataclass
class StoreValues:
    values: dict[str, str] = field(default_factory=dict)


@dataclass
class ProcessFigure:
    pid: int
    value: int


@dataclass
class DeviceSample:
    memory: Memory | None
    utilisation: int | None
    held: list[ProcessFigure]  # bytes
    new: list[Client]  # those that the sample before did not have
    loads: list[ProcessFigure] | None = None  # per cent of the multiprocessors
    ecc: int | None = None


@dataclass
class SampleReply:
    sample: Reading[DeviceSample] = reading("a sample")
