"""A fake CUDA build of torch, for machines without a GPU. It computes only the six-element test."""

import os
import time
from types import SimpleNamespace


def _setting(name, otherwise=""):
    path = os.path.join(os.environ["FAKE_MACHINE"], "settings", f"torch_{name}")
    if not os.path.exists(path):
        return otherwise
    with open(path) as file:
        return file.read()


if _setting("import_error"):
    raise ImportError(_setting("import_error"))

__version__ = "2.11.0+fake"
version = SimpleNamespace(cuda=_setting("cuda", "13.0") or None)
_C = SimpleNamespace(_cuda_getArchFlags=lambda: _setting("architectures", "sm_80 sm_90"))
backends = SimpleNamespace(cuda=SimpleNamespace(matmul=SimpleNamespace()))
cuda = SimpleNamespace(
    mem_get_info=lambda ordinal: (8 << 30, 8 << 30),
    get_device_capability=lambda ordinal: (9, 0),
)
float32 = bfloat16 = int64 = None


class _Vector(list):
    def to(self, device):
        if _setting("error"):
            raise RuntimeError(_setting("error"))
        return self

    def __mul__(self, other):
        return _Vector(a * b for a, b in zip(self, other, strict=True))

    def __add__(self, number):
        return _Vector(a + number for a in self)

    def cpu(self):
        return self

    def tolist(self):
        return list(self)


class _Anything:
    """Absorbs every operation; counting gives the setting that it was made with."""

    def __init__(self, count=""):
        self._count = count

    def _same(self, *arguments, **options):
        return self

    __call__ = __getattr__ = __getitem__ = __le__ = _same
    __add__ = __sub__ = __truediv__ = __matmul__ = _same

    def item(self):
        return int(_setting(self._count, 0))


def arange(count, dtype):
    return _Vector(range(count))


def zeros(*arguments, **options):
    return _Anything("mismatches")


def matmul(*arguments, **options):
    time.sleep(0.02)
    return _Anything()


def _convolve(values, weights):
    if path := _setting("convolution_mark"):
        open(path, "w").close()
    if words := _setting("convolution_abort"):
        os.write(2, words.encode())
        os.abort()
    return values


randn = empty_like = mm = ne = Generator = _Anything()
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=_convolve))
