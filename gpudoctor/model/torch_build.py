"""Evidence about the torch in the job's interpreter."""

import re
from dataclasses import dataclass, field


@dataclass
class TorchBuild:
    python: str
    installed: bool | None = None  # None until the interpreter has said
    has_pip: bool = True
    error: str | None = None  # from importing it
    version: str | None = None
    cuda: str | None = None  # None in a build without CUDA
    architectures: list[str] = field(default_factory=list)
    cuda_library: str | None = None
    library_version: int | None = None  # the newest CUDA that this libcuda supports
    library_is_stub: bool = False

    @property
    def is_too_new(self) -> bool:
        """Within one major version, a runtime may be newer than the driver."""
        major = re.match(r"\d{1,3}", self.cuda or "")
        return bool(major and self.library_version and int(major[0]) > self.library_version // 1000)

    @property
    def can_try(self) -> bool:
        return self.cuda is not None and self.error is None

    def has_kernels_for(self, capability: list[int]) -> bool:
        wanted = tuple(capability)
        for name in self.architectures:
            if match := re.fullmatch(r"(sm|compute)_(\d{1,3})(\d)([a-z]?)", name):
                built = (int(match[2]), int(match[3]))
                # Machine code runs on later chips of its generation; PTX on any later chip.
                portable = match[1] == "compute" and not match[4]
                same_family = built[:1] == wanted[:1] and match[4] != "a"
                if built == wanted or (built < wanted and (portable or same_family)):
                    return True
        return not self.architectures
