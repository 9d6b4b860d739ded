"""Evidence about how the driver is installed, and how containers are given it."""

from dataclasses import field
from typing import Literal

from gpudoctor.model.record import record

Family = Literal["debian", "ubuntu", "fedora", "arch", "other"]


@record
class FailedBuild:
    log: str
    error: str  # its first


@record
class Kernel:
    release: str
    module: str | None  # its nvidia module's file; empty if it has none, and None without a list
    has_headers: bool = False
    package: str | None = None  # as Arch names it
    failed_build: FailedBuild | None = None

    @property
    def has_module(self) -> bool | None:
        return None if self.module is None else bool(self.module)

    @property
    def is_built_here(self) -> bool:
        """Then its module is not one that the distribution has signed."""
        return (self.module or "").startswith(("updates/", "extra/"))


@record
class DriverInstall:
    family: Family
    running: Kernel
    next: Kernel | None = None  # the one that the next boot takes, as far as the disk shows
    next_is_certain: bool = True  # the boot loader's choice could be followed
    builder: Literal["dkms", "akmods"] | None = None
    builds_at_boot: bool = False
    from_a_container: bool = False  # as under NVIDIA's GPU Operator
    stale_trees: list[str] = field(default_factory=list)  # DKMS's folders that lost their source
    from_the_installer: bool = False  # NVIDIA's .run file
    package: str | None = None  # one of the distribution's, looked for only beside the installer's
    unenrolled_key: str | None = None  # looked for only where the module is not loaded


@record
class CdiFile:
    path: str
    missing: list[str]  # the files that it names, and that are not there
    renumbered: list[str]  # the device nodes that now have other numbers


@record
class ContainerEngine:
    name: str
    missing: dict[str, str] = field(default_factory=dict)  # by program, the file that names it
    is_older_than_driver: bool = False  # its daemon started before the driver was installed


@record
class ContainerSetup:
    stale_cdi: list[CdiFile] = field(default_factory=list)
    engines: list[ContainerEngine] = field(default_factory=list)  # those set up for NVIDIA
