"""Builds that fail: the driver's module, and the compilers that a job runs as it starts."""

from gpudoctor.catalog.messages.entry import Entry, Phrase, near

MESSAGES = {
    "building-the-driver": Entry(
        *("DKMS make.log for nvidia", "/var/lib/dkms/nvidia", "/usr/src/akmods/nvidia"),
        *(
            "/kernel/nvidia/nv",
            "module_symvers_sanity_check",
            "/kernel-open/nvidia",
            "/kernel/nvidia-uvm/",
            "/usr/src/nvidia-",
        ),
    ),
    "module-build-failed": Entry(
        near(
            "nvidia",
            "Bad return status for module build on kernel",
            example="Building nvidia/550.54: Bad return status for module build on kernel: 6.8",
        ),
        Phrase(
            "Bad return status for module build on kernel",
            r".{0,160}dkms/nvidia",
            example="Bad return status for module build on kernel: 6.8.0\n"
            "Consult /var/lib/dkms/nvidia/550.54/build/make.log for more information.",
        ),
        "performing the step: Building kernel modules",
        "The nvidia kernel module was not created",
        "GPL-incompatible module nvidia",
        Phrase(
            "DKMS module 'nvidia",
            r"[\d.]{0,12}failedtobuild",
            example="DKMS module 'nvidia-550.54' failed to build",
        ),
        "Failed to build the nvidia kernel module",
        "Unable to build the NVIDIA kernel module",
        Phrase(
            "package post-installation script subprocess returned error",
            after=r"nvidia(?:kernel)?(?:open)?dkms[a-z0-9]{0,16}",
            example="installed nvidia-dkms-550 package post-installation script subprocess "
            "returned error exit status 10",
        ),
        Phrase(
            "Building rpms failed",
            r".{0,60}akmods/nvidia",
            example="Building rpms failed; see /var/cache/akmods/nvidia/550.54.failed.log",
        ),
        fault="driver-build-failed",
    ),
    "kernel-headers-missing": Entry(
        "Unable to find the kernel source tree for the currently running kernel",
        "Could not resolve Linux kernel version",
        *(
            near("nvidia", words, example=f"nvidia: {words} 6.8.0")
            for words in ("Your kernel headers for kernel", "Module build for kernel")
        ),
        fault="driver-build-failed",
        meaning="NVIDIA's module cannot be built, because this kernel's headers are missing.",
    ),
    "kernel-compiler-differs": Entry(
        *("Compiler version check failed", "The CC version check failed", "Failed CC version"),
        Phrase(
            "unrecognized command-line option",
            r"(?:ftrivialautovarinit|fminfunctionalignment|mharden|mfunctionreturn)",
            example="cc: error: unrecognized command-line option '-ftrivial-auto-var-init'",
        ),
        fault="driver-build-failed",
        meaning="NVIDIA's module cannot be built with another compiler than the kernel's.",
    ),
    "jit-part-missing": Entry(
        *("libdevice not found at", "Can't find libdevice directory", "libNVVM cannot be found"),
        *("No PTX compilation provider is available", "Failed to launch ptxas"),
        *("Cannot find ptxas", "Missing libdevice file"),
        Phrase(
            "Couldn't find a suitable version of",
            "ptxas|nvlink",
            example="Couldn't find a suitable version of ptxas.",
        ),
        fault="jit-toolchain-broken",
        meaning="The job compiles its kernels as it runs, and cannot find ptxas or libdevice.",
    ),
    "jit-too-old": Entry(
        *("invalid value for --gpu-architecture", "is not defined for option 'gpu-"),
        *("does not support .target sm_", "ptxas too old", "ptxas does not support CC"),
        Phrase(
            "Unsupported .version",
            r"[\d.]{3,5};currentversion",
            example="ptxas fatal : Unsupported .version 8.5; current version is '8.2'",
        ),
        fault="jit-toolchain-broken",
        meaning="The compiler that the job runs is too old for this GPU or for its code.",
    ),
    "host-compiler-missing": Entry(
        *("Failed to find C compiler", "No working C++ compiler found"),
        *("Ninja is required to load C++ extensions", "fatal error: Python.h: No such file"),
        *("cannot execute 'cc1plus", "Failed to preprocess host compiler properties"),
        fault="jit-toolchain-broken",
        meaning="The job compiles code, and the host's compiler or Python's headers are missing.",
    ),
    "unlinked": Entry(fault="toolkit-library-missing"),  # from the loader's reader
}
