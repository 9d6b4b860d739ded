"""What the active tests found on one GPU or MIG instance."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.readings import Reading, got, reading
from gpudoctor.model.record import record

# "sweep" covers all free memory, "bounded" a small allocation, and "tiny" just enough to show that
# a new context works beside a job. "skip" means that none was due.
Plan = Literal["undecided", "sweep", "bounded", "tiny", "skip"]
REQUIRED_COVERAGE = 0.98


@record
class CudaFailure:
    call: str
    code: int | None  # None if the library or the function could not be found
    name: str

    def __str__(self) -> str:
        code = "" if self.code is None else f" ({self.code})"
        return f"{self.call} failed with {self.name}{code}"


@record
class BadWord:
    address: int  # of the first wrong byte, in the test's own address space
    offset: int  # the same, from the start of the tested memory
    expected: str
    actual: str


@record
class MemoryResult:
    free: int
    verified: int
    bad_words: int
    first_bad: BadWord | None
    write_rate: float  # bytes a second
    read_rate: float
    room: int = 0  # of the free memory, what was left for the context of a job that might start


@record
class UnitResult:
    """One kind of execution unit. The lists are of multiprocessors; -1 is work that never ran."""

    name: str
    seconds: float = 0.0  # of load
    reached: int = 0
    wrong: list[int] = field(default_factory=list)  # more than once
    wrong_once: list[int] = field(default_factory=list)  # and then right, with the same operands
    slow: dict[str, float] = field(default_factory=dict)  # times the median's cycles, in every try
    not_run: str | None = None  # why, if the chip has the unit


@record
class LoadResult:
    unit: UnitResult
    multiprocessors: int
    rate: float | None  # operations a second, with the checking


@record
class ComputeResult:
    multiprocessors: int
    reached: int
    wrong: list[int]  # multiprocessors that gave a wrong answer; -1 for work that never ran
    units: list[UnitResult] = field(default_factory=list)


@record
class CopyResult:
    size: int
    first_wrong: int | None


@record
class HostCopyResult(CopyResult):
    to_device: float  # bytes a second
    from_device: float


@record
class TorchResult:
    error: str | None
    wrong: bool
    step: Literal["tensor", "convolution", "attention"] = "tensor"  # the last that was tried


@record
class TensorResult:
    precision: str
    products: int
    off_reference: int  # elements of the first product
    mismatches: int  # later products that differ from the first
    rate: float  # operations a second, with the checking

    @property
    def is_wrong(self) -> bool:
        return bool(self.off_reference or self.mismatches)


@record
class Stress:
    seconds: float = 0.0
    stopped: str | None = None  # why it ended early
    peak_temperature: int | None = None
    overheated: bool = False
    clock_reasons: int = 0  # every one that was seen in two samples running
    peak_power: float | None = None  # watts


@record
class GpuTestResult:
    """The one shape in which every test on a single device is judged."""

    wrong: list[str] = field(default_factory=list)  # a sentence for each thing that was
    incomplete: str | None = None  # why it does not prove all that it should
    summary: str = ""  # where it can say more than the test's own
    skipped: str | None = None  # why this driver cannot run it


@record
class ActiveTest:
    plan: Plan = "undecided"
    why: str = ""  # why the plan is not a sweep
    beside_a_job: bool = False
    gave_way: bool = False  # a test has just given the memory back, at the sign of a new context
    failure: CudaFailure | None = None
    first_failure: CudaFailure | None = None  # from the try before this one
    compute: Reading[ComputeResult] = reading("compute test")
    copy: Reading[CopyResult] = reading("copy test")
    memory: Reading[MemoryResult] = reading("memory test")
    results: dict[str, GpuTestResult] = field(default_factory=dict)  # of tests with no field here
    # The rest follow the quick test.
    displaced: bool = False  # a job, or another gpudoctor, took the device meanwhile
    late_failure: CudaFailure | None = None
    march: Reading[MemoryResult] = reading("March C-")
    march_rate: float | None = None
    host_copy: Reading[HostCopyResult] = reading("host copies")
    torch: Reading[TorchResult] = reading("torch")
    tensor: Reading[TensorResult] = reading("tensor cores")  # through torch
    load: Reading[LoadResult] = reading("tensor-core load")
    fp8_load: Reading[LoadResult] = reading("fp8 load")
    stress: Reading[Stress] = reading("stress test")

    @property
    def is_due(self) -> bool:
        return self.plan in ("sweep", "bounded", "tiny")

    @property
    def loads(self) -> list[LoadResult]:
        return [load for load in (got(self.load), got(self.fp8_load)) if load]

    @property
    def units(self) -> list[UnitResult]:
        """As the quick test found them."""
        compute = got(self.compute)
        return compute.units if compute else []

    @property
    def verified_bytes(self) -> int:
        memory = got(self.memory)
        return memory.verified if memory and not self.bad_memory else 0

    @property
    def bad_memory(self) -> MemoryResult | None:
        results = (got(self.memory), got(self.march))
        return next((result for result in results if result and result.bad_words), None)

    @property
    def bad_copy(self) -> CopyResult | None:
        results = (got(self.copy), got(self.host_copy))
        return next((one for one in results if one and one.first_wrong is not None), None)

    @property
    def fell_short(self) -> bool:
        memory = got(self.memory)
        if self.plan != "sweep" or memory is None:
            return False
        return memory.verified < REQUIRED_COVERAGE * (memory.free - memory.room)

    @property
    def wrong_data(self) -> bool:
        compute, torch, tensor = got(self.compute), got(self.torch), got(self.tensor)
        return bool(
            self.bad_memory
            or self.bad_copy
            or (compute and compute.wrong)
            or any(unit.wrong for unit in self.units)
            or any(load.unit.wrong or load.unit.wrong_once for load in self.loads)
            or (torch and torch.wrong)
            or (tensor and tensor.is_wrong)
            or any(result.wrong for result in self.results.values())
        )

    @property
    def passed(self) -> bool:
        """Whether CUDA was shown to work here."""
        finished = all(got(result) for result in (self.memory, self.compute, self.copy))
        return finished and not self.wrong_data and self.failure is None

    @property
    def is_fit(self) -> bool:
        """Whether the device may get further load."""
        return self.passed and not (self.beside_a_job or self.displaced or self.late_failure)
