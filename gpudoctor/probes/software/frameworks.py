"""One operation for each framework: the square of a matrix, and then the sum of its corner.

Where the framework has convolutions, one makes the sum, so that both cuBLAS and cuDNN are reached.
"""

from __future__ import annotations

import os
import pkgutil
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gpudoctor.probes.records import Package
from gpudoctor.probes.software.probe import Probe

_PROVIDER = "CUDAExecutionProvider"
_MATRIX = [[4.0 * row + column for column in range(4)] for row in range(4)]
_ANSWER = sum(_MATRIX[i][k] * _MATRIX[k][j] for i in range(3) for j in range(3) for k in range(4))


def _off(value: Any) -> float:
    return abs(float(value) / _ANSWER - 1)


def _describe_jax(package: Package) -> None:
    plugins = find_spec("jax_plugins")
    found = pkgutil.iter_modules(plugins.submodule_search_locations) if plugins else ()
    is_built_in = find_spec("jaxlib.cuda") is not None  # as it was before there were plugins
    package.has_cuda = is_built_in or any("cuda" in module.name for module in found)
    for variable in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        if os.environ.get(variable, "").lower().startswith("cpu"):
            package.switched_off_by = variable


def _jax() -> float:
    import jax
    import numpy

    if jax.default_backend() != "gpu":
        raise RuntimeError("JAX fell back to the CPU")

    def corner(matrix: Any, window: Any) -> Any:
        return jax.lax.conv((matrix @ matrix)[None, None], window, (1, 1), "VALID")

    operands = (numpy.array(_MATRIX, "float32"), numpy.ones((1, 1, 3, 3), "float32"))
    sums = jax.jit(corner)(*operands)
    return _off(numpy.asarray(sums)[0, 0, 0, 0])


def _describe_tensorflow(package: Package) -> None:
    import tensorflow

    package.has_cuda = bool(tensorflow.test.is_built_with_cuda())


def _tensorflow() -> float:
    import tensorflow

    if not tensorflow.config.list_physical_devices("GPU"):
        raise RuntimeError("TensorFlow does not see the GPU")
    tensorflow.config.set_soft_device_placement(False)
    with tensorflow.device("/GPU:0"):
        matrix = tensorflow.constant(_MATRIX)
        square = tensorflow.reshape(matrix @ matrix, (1, 4, 4, 1))
        sums = tensorflow.nn.conv2d(square, tensorflow.ones((3, 3, 1, 1)), 1, "VALID")
    return _off(sums.numpy()[0, 0, 0, 0])


def _cupy() -> float:
    import cupy

    matrix = cupy.array(_MATRIX, "float32")
    # The addition is a kernel that NVRTC compiles.
    return _off(((matrix @ matrix)[:3, :3] + 0).get().sum())


def _describe_onnxruntime(package: Package) -> None:
    import onnxruntime

    package.has_cuda = _PROVIDER in onnxruntime.get_available_providers()


def _onnxruntime() -> float:
    import numpy
    import onnxruntime

    # It finds the libraries of pip's wheels only in one of these two ways, which jobs use too.
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    elif find_spec("torch"):
        import_module("torch")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        _onnx_model(), options, [_PROVIDER], enable_fallback=False
    )
    if session.get_providers()[0] != _PROVIDER:
        raise RuntimeError("ONNX Runtime fell back to the CPU")
    operands = {
        "matrix": numpy.array([[_MATRIX]], "float32"),
        "window": numpy.ones((1, 1, 3, 3), "float32"),
    }
    return _off(session.run(None, operands)[0][0, 0, 0, 0])


def _onnx_model() -> bytes:
    """Written with the field numbers of onnx.proto, because the job may not have `onnx`."""

    def message(*fields: tuple[int, int | str | bytes]) -> bytes:
        encoded = b""
        for number, value in fields:  # each value and each length is under 128, so takes one byte
            if isinstance(value, int):
                encoded += bytes([number << 3, value])
            else:
                data = value.encode() if isinstance(value, str) else value
                encoded += bytes([number << 3 | 2, len(data)]) + data
        return encoded

    def tensor(name: str) -> bytes:
        return message((1, name), (2, message((1, message((1, 1))))))  # of floats, in any shape

    product = message((1, "matrix"), (1, "matrix"), (2, "square"), (4, "MatMul"))
    sums = message((1, "square"), (1, "window"), (2, "sums"), (4, "Conv"))
    ends = [(11, tensor("matrix")), (11, tensor("window")), (12, tensor("sums"))]
    graph = message((1, product), (1, sums), (2, "g"), *ends)
    return message((1, 7), (7, graph), (8, message((2, 13))))  # IR version 7, and opset 13


FRAMEWORKS = {
    "jax": Probe(_jax, _describe_jax, early=("jax",)),
    "tensorflow": Probe(_tensorflow, _describe_tensorflow),
    "cupy": Probe(_cupy),
    "onnxruntime": Probe(_onnxruntime, _describe_onnxruntime),
}
