"""Evidence about the job's software beyond torch, and about the driver's media libraries."""

from dataclasses import field

from gpudoctor.model.record import record

# By the name that each is imported as.
FRAMEWORKS = {
    "jax": "JAX",
    "tensorflow": "TensorFlow",
    "cupy": "CuPy",
    "onnxruntime": "ONNX Runtime",
}
COMPANIONS = ("torchvision", "torchaudio")  # each is built for one torch, and is only imported
EXTENSIONS = (*COMPANIONS, "triton", "flash_attn", "xformers", "bitsandbytes")


@record
class Package:
    """A framework, or an extension of torch, that was tried in a worker of its own."""

    name: str  # as it is imported
    imported: bool = False
    crashed: bool = False
    error: str | None = None
    printed: str | None = None  # a line of its output that says more than the error
    version: str | None = None
    has_cuda: bool = True
    switched_off_by: str | None = None  # a variable that keeps it on the CPU
    tried_on: list[str] = field(
        default_factory=list
    )  # a UUID for each kind of GPU, until one fails
    computed: bool = False  # it gave the right value on the last of them too
    libraries: list[str] = field(default_factory=list)  # the paths of the toolkit's that it loaded

    @property
    def label(self) -> str:
        name = {**FRAMEWORKS, "triton": "Triton"}.get(self.name, self.name)
        return f"{name} {self.version}" if self.version else name

    @property
    def has_an_operation(self) -> bool:
        return self.name not in COMPANIONS

    @property
    def is_only_imported(self) -> bool:
        return self.imported and not (self.error or self.computed)

    @property
    def complaints(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.error, self.printed))))


@record
class Software:
    """What else the interpreter in --python has."""

    frameworks: list[Package] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)  # the names of those that concern GPUs
    triton_pin: str | None = None  # the version that torch asks for
    nvcc: str | None = None  # the one that torch would build extensions with
    nvcc_version: str | None = None

    def nvcc_fits(self, cuda: str | None) -> bool:
        """torch refuses another major version, and only warns of another minor one."""
        return (self.nvcc_version or "?").partition(".")[0] == (cuda or "").partition(".")[0]


@record
class MediaLibrary:
    part: str  # NVENC, NVDEC, EGL or Vulkan
    name: str | None  # None if no vendor file names one of NVIDIA's
    path: str | None = None
    error: str | None = None


@record
class Media:
    libraries: list[MediaLibrary] = field(default_factory=list)
    capabilities: str | None = None  # NVIDIA_DRIVER_CAPABILITIES
    crash: str | None = None
