"""One kernel of each of torch's extensions. A wheel can import, and have no code for this GPU."""

from __future__ import annotations

import os
from subprocess import CalledProcessError
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from gpudoctor.probes.software.probe import Probe

if TYPE_CHECKING:
    from collections.abc import Callable

_TORCH = ("torch",)


def _deviation(kernel: Callable[[Any], Any], on_cpu: Callable[[Any], Any]) -> float:
    import torch

    # The sizes of attention: batch, sequence, heads, and the width of a head.
    values = torch.randn(1, 64, 1, 64, generator=torch.Generator().manual_seed(0))
    expected, answer = on_cpu(values), kernel(values.half().cuda()).cpu().float()
    return float((answer - expected).abs().max() / expected.abs().max())


def _attention(values: Any) -> Any:
    head = values[0, :, 0]
    return ((head @ head.T / 8).softmax(-1) @ head)[None, :, None]


def _triton() -> float:
    from gpudoctor.probes.software.triton_kernel import square

    # A full cache would hide a missing compiler. Triton runs what it has built, so where /tmp
    # forbids that, the job names another place.
    named = (os.environ.get(f"{name}_CACHE_DIR", "") for name in ("TRITON", "TORCHINDUCTOR"))
    place = next((folder for folder in named if os.access(folder, os.W_OK)), None)
    with TemporaryDirectory(prefix="gpudoctor-", dir=place) as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        try:
            return _deviation(square, lambda values: values * values)
        except CalledProcessError as error:  # whose text is mostly the compiler's arguments
            raise CalledProcessError(error.returncode, error.cmd[0]) from None


def _flash_attn() -> float:
    from flash_attn import flash_attn_func

    return _deviation(lambda values: flash_attn_func(values, values, values), _attention)


def _xformers() -> float:
    from xformers.ops import memory_efficient_attention as attend

    return _deviation(lambda values: attend(values, values, values), _attention)


def _bitsandbytes() -> float:
    from bitsandbytes.functional import dequantize_blockwise, quantize_blockwise

    def there_and_back(values: Any) -> Any:
        return dequantize_blockwise(*quantize_blockwise(values))

    return _deviation(there_and_back, lambda values: values)


EXTENSIONS = {
    "torchvision": Probe(early=_TORCH),
    "torchaudio": Probe(early=_TORCH),
    "triton": Probe(_triton, early=(*_TORCH, "triton")),
    "flash_attn": Probe(_flash_attn, early=_TORCH),
    # xFormers loads its compiled part only with its operators.
    "xformers": Probe(_xformers, early=_TORCH, module="xformers.ops"),
    "bitsandbytes": Probe(_bitsandbytes, early=_TORCH),
}
