"""What workers send that is used at once, and not saved as evidence."""

from dataclasses import field

from gpudoctor.model.gpu import Client, Memory
from gpudoctor.model.readings import Reading, reading
from gpudoctor.model.record import record
from gpudoctor.model.results import CudaFailure


@record
class LinkCount:
    up: int = 0


@record
class NcclStep:
    failure: CudaFailure | None = None
    wrong_element: int | None = None
    unique_id: str = ""
    bus_bandwidth: float = 0.0


@record
class MpsClient:
    failure: CudaFailure | None = None
    joined: bool = True  # drivers before CUDA 12.3 do not say


@record
class Interpreter:
    import_path: list[str] = field(default_factory=list)
    has_torch: bool = True
    has_nccl: bool = False
    packages: list[str] = field(default_factory=list)  # those asked about that it has


@record
class AllReduce:
    """The result of an all-reduce through torch.distributed."""

    has_torch: bool = True
    right: bool | None = None  # None until it has finished
    on_gpu: bool = False
    seconds: float | None = None
    large_bytes: int = 0
    large_seconds: float | None = None


@record
class StoreValues:
    values: dict[str, str] = field(default_factory=dict)


@record
class ProcessFigure:
    pid: int
    value: int


@record
class DeviceSample:
    memory: Memory | None
    utilisation: int | None
    held: list[ProcessFigure]  # bytes
    new: list[Client]  # those that the sample before did not have
    loads: list[ProcessFigure] | None = None  # per cent of the multiprocessors
    ecc: int | None = None


@record
class SampleReply:
    sample: Reading[DeviceSample] = reading("a sample")
