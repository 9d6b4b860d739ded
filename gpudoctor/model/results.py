"""What the active tests found on one GPU or MIG instance."""

from dataclasses import dataclass
from typing import Literal

from gpudoctor.model.readings import Reading, got, reading

# "sweep" covers all free memory; "bounded" a small allocation; "skip" means none was due.
Plan = Literal["undecided", "sweep", "bounded", "skip"]
REQUIRED_COVERAGE = 0.98


@dataclass
class CudaFailure:
    call: str
    code: int | None  # None if the library or the function could not be found
    name: str

    def __str__(self) -> str:
        code = "" if self.code is None else f" ({self.code})"
        return f"{self.call} failed with {self.name}{code}"


@dataclass
class BadWord:
    address: int  # of the first wrong byte, in the test's own address space
    offset: int  # the same, from the start of the tested memory
    expected: str
    actual: str


@dataclass
class MemoryResult:
    free: int
    verified: int
    bad_words: int
    first_bad: BadWord | None
    write_rate: float  # bytes a second
    read_rate: float


@dataclass
class ComputeResult:
    multiprocessors: int
    reached: int
    wrong: list[int]  # multiprocessors that gave a wrong answer; -1 for work that never ran


@dataclass
class CopyResult:
    size: int
    first_wrong: int | None


@dataclass
class ActiveTest:
    plan: Plan = "undecided"
    why: str = ""  # why the plan is not a sweep
    failure: CudaFailure | None = None
    first_failure: CudaFailure | None = None  # from the try before this one
    compute: Reading[ComputeResult] = reading("compute test")
    copy: Reading[CopyResult] = reading("copy test")
    memory: Reading[MemoryResult] = reading("memory test")

    @property
    def fell_short(self) -> bool:
        memory = got(self.memory)
        if self.plan != "sweep" or memory is None:
            return False
        return memory.verified < REQUIRED_COVERAGE * memory.free

    @property
    def wrong_data(self) -> bool:
        memory, compute, copy = got(self.memory), got(self.compute), got(self.copy)
        return bool(
            (memory and memory.bad_words)
            or (compute and compute.wrong)
            or (copy and copy.first_wrong is not None)
        )

    @property
    def passed(self) -> bool:
        """Whether CUDA was shown to work here."""
        finished = all(got(result) for result in (self.memory, self.compute, self.copy))
        return finished and not self.wrong_data and self.failure is None
