from gpudoctor.model.results import TorchResult
from gpudoctor.model.software import Package
from gpudoctor.model.torch_build import TorchBuild
from tests.support.evidence import paste
from tests.support.rules import judges
from tests.unit.logs.job_samples import UNOPENED


def with_torch(evidence, **more):
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", True, version="2.4", cuda="12.4", **more)


@judges("cuda-fork")
def test_the_error_and_advice_about_it(evidence, gpu):
    paste(evidence, "RuntimeError: Cannot re-initialize CUDA in forked subprocess.")
    yield
    paste(evidence, "CUDA is initialized, so we must use the `spawn` start method.")


@judges("torch-cpu-only")
def test_the_jobs_torch_and_our_own(evidence, gpu):
    evidence.request.python, evidence.torch = (
        "python",
        TorchBuild("python", True, version="2.4+cpu"),
    )
    yield
    evidence.request.python = None


@judges("torch-arch-unsupported")
def test_machine_code_for_an_older_chip_and_its_ptx(evidence, gpu):
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", True, version="2.4", cuda="12.4", architectures=["sm_80"])
    yield
    evidence.torch.architectures = ["compute_80"]


@judges("torch-failed")
def test_an_error_of_its_own_and_one_of_the_drivers(evidence, gpu):
    evidence.request.python = "python"
    evidence.torch = TorchBuild("python", True, version="2.4", cuda="12.4")
    gpu.test.torch = TorchResult("CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED", wrong=False)
    yield
    gpu.test.torch.error = "Error 804: forward compatibility was attempted on non supported HW"


@judges("toolkit-library-missing")
def test_cudnn_and_a_library_that_is_not_cudas(evidence, gpu):
    with_torch(evidence, error=f"ImportError: libcudnn.so.9: {UNOPENED}")
    yield
    evidence.torch.error = f"ImportError: libgomp.so.1: {UNOPENED}"


@judges("cuda-library-conflict")
def test_another_cudnn_that_breaks_a_convolution_and_one_that_works(evidence, gpu):
    with_torch(evidence, rivals=["/opt/cuda/lib64/libcudnn_graph.so.9"])
    gpu.test.torch = TorchResult("It crashed with SIGABRT.", wrong=False, step="convolution")
    yield
    gpu.test.torch.error = None


@judges("extension-mismatch")
def test_an_extension_that_does_not_import_and_one_that_does(evidence, gpu):
    error = "RuntimeError: operator torchvision::nms does not exist"
    with_torch(evidence, extensions=[Package("torchvision", error=error)])
    yield
    evidence.torch.extensions = [Package("torchvision", imported=True)]


@judges("gpu-feature-unsupported")
def test_a_refusal_and_a_build_for_another_chip(evidence, gpu):
    paste(evidence, "ValueError: Bfloat16 is only supported on GPUs with compute capability of 8.0")
    yield
    paste(evidence, "CUDA error: no kernel image is available for execution on the device")


@judges("container-runtime-broken")
def test_a_cdi_device_and_a_container_without_a_gpu(evidence, gpu):
    paste(evidence, "Error: unresolvable CDI devices nvidia.com/gpu=0")
    yield
    paste(evidence, "WARNING: The NVIDIA Driver was not detected.")


@judges("jit-toolchain-broken")
def test_no_compiler_for_triton_and_none_for_a_build(evidence, gpu):
    paste(evidence, "RuntimeError: Failed to find C compiler. Please specify via CC.")
    yield
    paste(evidence, "OSError: CUDA_HOME environment variable is not set.")


@judges("framework-cpu-only")
def test_a_program_without_cuda_and_torch_without_it(evidence, gpu):
    paste(evidence, "ValueError: this package was not compiled with CUDA support")
    yield
    paste(evidence, "AssertionError: Torch not compiled with CUDA enabled")


@judges("framework-failed")
def test_an_engine_from_another_gpu_and_one_that_loads(evidence, gpu):
    paste(evidence, "[TRT] [E] The engine plan file is generated on an incompatible device")
    yield
    paste(evidence, "[TRT] [I] Loaded engine size: 8 MiB")


@judges("media-library-missing")
def test_a_missing_library_for_video_and_one_for_compute(evidence, gpu):
    paste(evidence, "[h264_nvenc @ 0x55] Cannot load libnvidia-encode.so.1")
    yield
    paste(evidence, "libnvidia-nvvm.so.4: cannot open shared object file")
