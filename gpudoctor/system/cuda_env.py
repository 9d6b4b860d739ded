"""The variables under which our own workers start CUDA."""

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"  # streams that share one cannot overlap
FAST_CONTEXT = {_CONNECTIONS: "1"}  # halves the time that a context takes


def cuda_variables(visible: str | None = None, streams: int = 1) -> dict[str, str | None]:
    """Without `visible`, a worker sees what the caller sees. None unsets a variable."""
    changes = {_CONNECTIONS: str(streams), "CUDA_DISABLE_PTX_JIT": None}
    return changes if visible is None else changes | {"CUDA_VISIBLE_DEVICES": visible}
