"""What `watch --trace` learns inside a job of its torch memory. Sizes are bytes."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.record import record
from gpudoctor.text.units import size_text

KINDS = {
    "weights": "weights",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "buckets": "DDP's buckets",
    "activations": "activations and other tensors",
    "cached": "torch's unused cache",
    "outside": "memory outside torch",
}


@record
class MemorySplit:
    weights: int = 0
    gradients: int = 0
    optimizer: int = 0
    buckets: int = 0
    activations: int = 0  # and all other tensors
    cached: int = 0
    outside: int | None = None  # of torch, where the driver's figure for the process is known

    @property
    def fixed(self) -> int:
        return self.weights + self.gradients + self.optimizer + self.buckets


@record
class SourceLine:
    file: str
    line: int
    code: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place}, {self.code}" if self.code else self.place


@record
class HeldLine(SourceLine):
    """The live tensors that one line allocated, other than the model's and the optimizer's."""

    bytes: int = 0
    tensors: int = 0
    in_layers: int = 0  # the bytes that repeat from layer to layer
    caller: SourceLine | None = None  # of the model, if the line is part of a forward pass

    @property
    def sentence(self) -> str:
        return f"{size_text(self.bytes)} was allocated at {self}"


@record
class Needs:
    """What an optimizer's step takes, whether or not it has been allocated yet."""

    gradients: int = 0
    buckets: int = 0
    unallocated: int = 0  # optimizer state
    workspace: int = 0  # a passing copy of the weights, in Adam's step
    unknown_optimizers: int = 0
    ranks: int = 1  # that each keep the whole optimizer state


@record
class Shortage:
    request: int
    free: int
    room: int  # all that torch could have
    at: HeldLine
    is_moving: bool = False  # the model to the GPU
    is_inference: bool = False  # gradients were off
    passes: int = 0  # forward passes whose graphs were alive
    is_evaluating: bool = False
    progress: float = 1.0  # the share of the weights that the pass had reached


@record
class Census:
    """One process on one GPU, at one moment."""

    moment: Literal["tick", "backward", "step", "failure", "end"]
    time: float
    uuid: str
    memory: MemorySplit
    peak: int
    peak_reserved: int
    needs: Needs
    after_step: int | None = None  # allocated, after the latest step of the optimizer
    lines: list[HeldLine] | None = None
    shortage: Shortage | None = None
    pid: int = 0


@record
class Censuses:
    censuses: list[Census] = field(default_factory=list)
    problem: str = ""
