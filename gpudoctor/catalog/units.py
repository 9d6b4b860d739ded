"""What a reader calls each execution unit that is tested."""

# By its name in a report: in a finding, and in the table's list of what was proved.
_WORDS = {
    "fma-fp32": ("fp32 multiply-add", "fp32"),
    "fma-fp64": ("fp64 multiply-add", "fp64"),
    "fma-fp16": ("packed fp16 multiply-add", "fp16"),
    "integer": ("integer units", "integer"),
    "special": ("special-function units", "special functions"),
    "shared": ("shared memory", "shared memory"),
    "shuffle": ("warp shuffles", "shuffles"),
    "atomic": ("atomics", "atomics"),
    "registers": ("registers", "registers"),
    "tma": ("tensor memory accelerator", "TMA"),
    "l2": ("L2 cache", "L2 cache"),
}
# All multiprocessors share these, so the one that saw a wrong value is not to blame for it.
CHIP_WIDE = {"l2"}


def precision(name: str) -> str | None:
    """The number format of a tensor-core unit, or None for any other unit."""
    return name.removeprefix("tensor-") if name.startswith("tensor-") else None


def unit_text(name: str, short: bool = False) -> str:
    if precision(name):
        return f"{precision(name)} tensor cores"
    return _WORDS[name][short] if name in _WORDS else name
