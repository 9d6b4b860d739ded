"""Runs in the job's own interpreter, from Python 3.8 on: its torch, a real tensor, and gloo."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from importlib.util import find_spec

from gpudoctor.probes.libraries import loaded_path
from gpudoctor.probes.records import ActiveTest, AllReduce, Interpreter, TorchBuild, TorchResult
from gpudoctor.probes.torch.toolkit import rival_libraries
from gpudoctor.workers.server import calling, calling_driver

_STUB_LIBRARY = 34


def greet(interpreter: Interpreter, packages: list[str]) -> None:
    interpreter.import_path = sys.path
    interpreter.packages = list(filter(_is_installed, packages))


def _is_installed(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and spec.origin is not None  # a bare folder is not a package


def describe(build: TorchBuild) -> None:
    """Nothing here initialises CUDA, so the devices can still be chosen afterwards."""
    installed = _is_installed("torch")
    build.installed, build.has_pip = installed, find_spec("pip") is not None
    build.rivals = rival_libraries()
    if not installed:
        return
    calling("importing torch")
    try:
        import torch
    except Exception as error:
        build.error = first_line(error)
        return
    build.cuda, build.version = torch.version.cuda, str(torch.__version__)
    if torch.version.cuda is not None:
        # torch.cuda.get_arch_list() would initialise CUDA, and is empty where that fails.
        flags = getattr(torch._C, "_cuda_getArchFlags", str)()
        build.architectures = (flags or "").split()
        _describe_libcuda(build)


def select(_: TorchBuild, visible: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = visible


def tensor(test: ActiveTest, ordinal: int) -> None:
    import torch

    calling("making a tensor with torch")
    try:
        values = torch.arange(6, dtype=torch.float32).to(f"cuda:{ordinal}")
        answer = (values * values + 1).cpu().tolist()
    except Exception as error:
        test.torch = TorchResult(error=first_line(error), wrong=False)
    else:
        test.torch = TorchResult(error=None, wrong=answer != [1, 2, 5, 10, 17, 26])


def gloo(result: AllReduce, store: str, number: int, count: int, ordinal: int) -> None:
    calling("importing torch")
    if find_spec("torch") is None:
        result.has_torch = False
        return
    import torch
    import torch.distributed as distributed

    on_gpu = torch.cuda.is_available()
    calling("joining with gloo")
    distributed.init_process_group("gloo", f"file://{store}", rank=number, world_size=count)
    values = torch.full((1024,), number + 1.0, device=f"cuda:{ordinal}" if on_gpu else "cpu")
    calling("reducing with gloo")
    distributed.barrier()
    distributed.all_reduce(values)
    result.on_gpu = on_gpu
    result.right = values.tolist() == [count * (count + 1) / 2] * 1024


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:300]


def _describe_libcuda(build: TorchBuild) -> None:
    calling_driver("dlopen libcuda.so.1")
    with suppress(OSError, AttributeError):
        version = ctypes.c_int()
        code = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        path = loaded_path("libcuda.so")
        build.cuda_library = path
        build.library_version = None if code else version.value
        build.library_is_stub = code == _STUB_LIBRARY or "/stubs/" in (path or "")
