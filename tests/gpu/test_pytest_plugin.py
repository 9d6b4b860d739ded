from tests.integration.hooks.test_pytest import run_pytest

TESTS = """
import ctypes, pytest
@pytest.mark.gpus(1, min_free="4G")
def test_one(): pass
@pytest.mark.gpus(99)
def test_many(): pass
def test_asks_for_too_much():
    cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
    if code := cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(1 << 50)):
        raise RuntimeError(f"CUDA error {code}")
"""  # noqa: E501


def test_the_markers_and_the_blame(gpu, tmp_path):
    gpu.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # gpudoctor need not be installed here
    plugin = ("-p", "gpudoctor.hooks.pytest_plugin", "--gpudoctor")
    code, said = run_pytest(gpu, tmp_path, TESTS, *plugin)
    assert code == 1 and "1 failed, 1 passed, 1 skipped" in said, said
    assert "the test or its libraries are at fault" in said
