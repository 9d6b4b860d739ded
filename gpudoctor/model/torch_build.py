"""Evidence about the torch in the job's interpreter."""

from dataclasses import field

from gpudoctor.model.record import record
from gpudoctor.model.software import Package


@record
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
    libraries: list[str] = field(default_factory=list)  # the paths of the toolkit's that it loaded
    rivals: list[str] = field(
        default_factory=list
    )  # on the library path, and named as the wheels' are
    extensions: list[Package] = field(default_factory=list)

    @property
    def can_try(self) -> bool:
        return self.cuda is not None and self.error is None
