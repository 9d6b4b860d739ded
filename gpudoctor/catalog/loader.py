"""The dynamic loader's errors, read as an operation and a library, whoever printed them."""

import re
from collections.abc import Iterator
from typing import Literal

from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote

Owner = Literal["driver", "toolkit", "framework", "extension", "other"]

SIGNS = (
    *("cannot open shared", "Could not load", "Cannot load", "is not found", "failed to open lib"),
    *("Unable to load any of", "not found in the system path", "cannot find -l", "=> not found"),
    *("undefined symbol", "not defined in file", "not found (required by"),
)
_NAME = r"[\w.+-]{1,100}\.so(?:\.[\d.]{0,12}\d)?"
_PATH = rf"(?<![\w./+-])(?:[\w./+-]{{0,250}}/)?{_NAME}"
_OPENING = (
    rf"({_PATH})\W{{0,3}}: +cannot +open +shared",
    # Where the loader names a dependency of that library, the dependency is what is missing.
    rf"(?:Could +not|Cannot) +load +(?:dynamic +)?(?:library +)?\W?({_PATH})"
    r"(?![\w.]{0,3}\d)(?!.{0,250}(?:undefined +symbol|cannot +open))",
    rf"Library +({_NAME}) +is +not +found",
    rf"(?:Unable +to +load +any +of +\W|failed +to +open +)({_NAME})",
    rf"({_PATH})\S{{0,8}} +not +found +in +the +system +path",
    rf"({_PATH}) +=> +not +found",
)
_LINKING = r"cannot +find +-l((?:cu(?!rl|ps|rses)|nv|nccl|npp)[\w-]{0,20})"
_SYMBOL = (
    rf"(?:({_PATH}): +)?(?:undefined +symbol: +|symbol +(?=\w{{1,300}},? +version))(\w{{1,300}})",
    rf"({_PATH}): +version +\W(lib[\w.]{{1,40}})\W +not +found",
)
_DRIVER = r"libcuda\.so|libnvidia-|libnvcuvid|libnvoptix"
_MEDIA = (
    r"libnvcuvid|libnvoptix|lib(?:EGL|GLX|GLES\w+)_nvidia"
    r"|libnvidia-(?:encode|e?gl|rtcore|tls|opticalflow|fbc|ngx|vulkan)"
)
_TOOLKIT = (
    r"lib(?:cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|cutensor|nvrtc|nvvm"
    r"|nvJitLink|nccl\.so|nvinfer|nvonnxparser|nvToolsExt|nvshmem|npp|nvjpeg)"
)
_FRAMEWORK = r"libtorch(?:\.so|_)|libc10|libcaffe2|libtensorflow_|libshm"
_FRAMEWORK_SYMBOL = r"_Z[A-Z]{1,4}(?:3c10|2at|5torch|6caffe2|10tensorflow|3tsl|4absl)|THP"
_TOOLKIT_SYMBOL = (
    r"(?:__|_ZN\d+|lib)?(?:nccl|cublas|cudnn|cusparse|cusolver|cupti|nvJitLink|nvshmem"
    r"|cuda[A-Zr]|nvrtc|cufft)"
)
_DRIVER_SYMBOL = r"(?:cu|nvml)[A-Z]"
_GPU_EXTENSION = (
    r"cuda|torch|flash_attn|bitsandbytes|xformers|vllm|mmcv|_C\.|gpu|sgl_kernel|transformer_engine"
)
# Their callers only warn, and go on without.
_OPTIONAL = (
    r"image Python extension|Could not load dynamic library 'libnvinfer"
    r"|AVHWDeviceContext.{0,30}Cannot load libcuda"
)
_TENSORFLOW_TRIES = "Ignore above cudart dlerror"


def loader_errors(chunk: LogChunk) -> Iterator[tuple[str, Quote, dict[str, str]]]:
    """The kind of message that each amounts to, with the library and the symbol that it names."""
    if not chunk.rows_with(SIGNS):
        return
    for pattern in _OPENING:
        for match, quote in chunk.find(pattern, SIGNS, reach=4):
            library = match[1].rpartition("/")[2]
            if (kind := _unopened(library)) and not _is_optional(match):
                yield kind, quote, {"library": library}
                if kind == "toolkit-missing" and _is_an_extensions_runtime(library, match):
                    yield "extension-unfit", quote, {"library": library}
    for match, quote in chunk.find(_LINKING, SIGNS, reach=1):
        yield "unlinked", quote, {"library": f"lib{match[1]}.so"}
    for pattern in _SYMBOL:
        for match, quote in chunk.find(pattern, SIGNS, reach=4):
            symbol = "".join(match.string[match.start(2) : match.end(2) + 40].split())  # unwrapped
            if (kind := _unresolved(match[1] or "", symbol)) and not _is_optional(match):
                yield kind, quote, {"path": match[1] or "", "symbol": match[2][:80]}


def owner_of(path: str) -> Owner:
    name = path.rpartition("/")[2]
    if re.match(_DRIVER, name):
        return "driver"
    if re.match(_TOOLKIT, name):
        return "toolkit"
    if re.match(_FRAMEWORK, name):
        return "framework"
    return "extension" if re.search(_GPU_EXTENSION, "/".join(path.split("/")[-3:])) else "other"


def _unopened(library: str) -> str | None:
    if library.startswith(("libcuda.so", "libnvidia-ml.so")):
        return "no-libcuda" if "cuda" in library else "nvml-no-library"
    if re.match(_MEDIA, library):
        return "media-missing"
    kinds = {
        "driver": "driver-part-missing",
        "toolkit": "toolkit-missing",
        "framework": "extension-unfit",
    }
    return kinds.get(owner_of(library))


def _unresolved(path: str, symbol: str) -> str | None:
    owner = owner_of(path)
    if re.match(_DRIVER_SYMBOL, symbol):
        return "driver-symbol-missing"
    if owner == "driver":
        return "cuda-mismatch"
    if owner == "toolkit" or (
        re.match(_TOOLKIT_SYMBOL, symbol) and (owner == "framework" or not path)
    ):
        return "mixed-libraries"
    if owner == "framework":
        return "torch-broken"
    is_ours = owner == "extension" or re.match(f"{_FRAMEWORK_SYMBOL}|{_TOOLKIT_SYMBOL}", symbol)
    return "extension-unfit" if is_ours else None


def _before(match: re.Match[str], length: int) -> str:
    return match.string[max(0, match.start() - length) : match.end()]


def _is_optional(match: re.Match[str]) -> bool:
    after = match.string[match.end() : match.end() + 600]
    return bool(re.search(_OPTIONAL, _before(match, 100))) or _TENSORFLOW_TRIES in after


def _is_an_extensions_runtime(library: str, match: re.Match[str]) -> bool:
    """torch has loaded its own by then, so the extension wants another CUDA's."""
    importers = (
        r"flash_attn|vllm\._C|mmcv|bitsandbytes|xformers|torchaudio|torchvision|torch_s"
        r"|detectron2|import _C"
    )
    return library.startswith("libcudart") and bool(re.search(importers, _before(match, 300)))
