"""Tensor-core products, in the job's interpreter. Every element of every product is checked."""

from __future__ import annotations

import time

import torch

from gpudoctor.probes.records import ActiveTest, TensorResult, TorchResult
from gpudoctor.probes.torch.job import first_line
from gpudoctor.workers.server import calling_driver

_LARGE, _SMALL = 8192, 2048
_REFERENCE_ROWS = 1024
_BATCH_SECONDS = 0.05


class Products:
    def __init__(self, ordinal: int, small: bool) -> None:
        self.device = f"cuda:{ordinal}"
        roomy = torch.cuda.mem_get_info(ordinal)[0] > 2 << 30
        self.size = _LARGE if roomy and not small else _SMALL
        generation = torch.cuda.get_device_capability(ordinal)[0]
        name = "bfloat16" if generation >= 8 else {7: "float16"}.get(generation, "float32")
        shape, kind = (self.size, self.size), getattr(torch, name)
        self.left, self.right = (torch.randn(shape, device=self.device, dtype=kind) for _ in "lr")
        self.first = torch.matmul(self.left, self.right)
        self.product = torch.empty_like(self.first)
        self.mismatches = torch.zeros((), device=self.device, dtype=torch.int64)
        self.precision, self.off_reference = name, self._off_reference()
        self.count, self.batch = 1, 2
        self.run(0)  # loads the comparing kernels, which would spoil the first rate

    def _off_reference(self) -> int:
        """Against single precision, which other units compute. A NaN is never within bounds."""
        right, count = self.right.float(), 0
        for start in range(0, self.size, _REFERENCE_ROWS):
            rows = slice(start, start + _REFERENCE_ROWS)
            reference = torch.mm(self.left[rows].float(), right)
            allowed = reference.abs() / 128 + self.size**0.5 / 256
            close = (self.first[rows].float() - reference).abs() <= allowed
            count += int(close.logical_not().sum().item())
        return count

    def run(self, seconds: float) -> TensorResult:
        # Compared as 64-bit words: bit for bit, and four elements at a time.
        first, product = self.first.view(torch.int64), self.product.view(torch.int64)
        began, done = time.perf_counter(), 0
        while True:
            for _ in range(self.batch):
                torch.matmul(self.left, self.right, out=self.product)
                self.mismatches += torch.ne(product, first).any()
            mismatches = int(self.mismatches.item())
            done, elapsed = done + self.batch, time.perf_counter() - began
            self.batch = max(2, int(_BATCH_SECONDS * done / elapsed))
            if mismatches or elapsed >= seconds:
                break
        self.count += done
        rate = 2 * self.size**3 * done / elapsed
        return TensorResult(
            precision=self.precision,
            products=self.count,
            off_reference=self.off_reference,
            mismatches=mismatches,
            rate=rate,
        )


_running: dict[int, Products] = {}


def products(test: ActiveTest, ordinal: int, small: bool, seconds: float) -> None:
    """One round. The operands and the counts stay for the next."""
    calling_driver("cuBLAS products through torch")
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = False
    for precision in ("fp16", "bf16"):
        if hasattr(matmul, f"allow_{precision}_reduced_precision_reduction"):
            setattr(matmul, f"allow_{precision}_reduced_precision_reduction", False)
    try:
        if ordinal not in _running:
            _running[ordinal] = Products(ordinal, small)
        test.tensor = _running[ordinal].run(seconds)
    except RuntimeError as error:
        test.torch = TorchResult(error=first_line(error), wrong=False)
