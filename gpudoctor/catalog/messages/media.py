"""Video, graphics and OpenCL, each of which has libraries of its own in the driver."""

from gpudoctor.catalog.messages.entry import Decider, Entry, Phrase

_LIBRARIES = Decider(
    "ldconfig -p | grep -e nvidia-encode -e nvcuvid -e _nvidia -e nvoptix",
    "Other faults print this too. This shows which of the libraries are there:",
)

MESSAGES = {
    "media-missing": Entry(
        *("Cannot load libnvidia-encode", "Cannot load libnvcuvid"),
        *("OPTIX_ERROR_LIBRARY_NOT_FOUND", "OptiX initialization failed with error code 7804"),
        "OptiX error: Library not found",
        fault="media-library-missing",
    ),
    "graphics-unusable": Entry(
        *("ERROR_INCOMPATIBLE_DRIVER", "ErrorIncompatibleDriver", "eglInitialize failed"),
        *("Cannot initialize a EGL device display", "Failed to initialize EGL"),
        *("Unable to initialize EGL", "vkCreateInstance failed", "Failed to find Vulkan ICD"),
        "failed to load driver: swrast",
        *("Failed to initialize OpenGL", "No matching fbConfigs or visuals", "No GLXFBConfigs"),
        fault="media-library-missing",
        meaning="The program finds no graphics driver that it can use.",
        is_a_symptom=True,
        decided_by=_LIBRARIES,
    ),
    "software-renderer": Entry(
        "renderer string: llvmpipe",
        "Using Vulkan device: llvmpipe",
        fault="media-library-missing",
        meaning="The program renders on the CPU, and not with NVIDIA's graphics driver.",
        is_a_symptom=True,
        decided_by=_LIBRARIES,
        weight="routine",
    ),
    "encoder-refused": Entry(
        Phrase(
            "OpenEncodeSessionEx failed:",
            "unsupporteddevice|outofmemory|incompatibleclientkey",
            example="OpenEncodeSessionEx failed: unsupported device (2)",
        ),
        *("bit encode not supported", "No NVENC capable devices found"),
        Phrase(
            "Codec not supported",
            r".{0,200}opening(?:en|videoen)coder",
            example="Codec not supported\nError while opening encoder for output stream #0:0",
        ),
        fault="gpu-feature-unsupported",
        unless=("media-missing", "cuda-old-driver"),
    ),
    "opencl-unusable": Entry(
        *("No OpenCL device found", "PLATFORM_NOT_FOUND_KHR", "No OpenCL platforms found"),
        *("Could not build OpenCL program", "clGetPlatformIDs(-1001)"),
        fault="framework-failed",
        meaning="The program reaches the GPU through OpenCL, and that fails.",
        is_a_symptom=True,
    ),
}
