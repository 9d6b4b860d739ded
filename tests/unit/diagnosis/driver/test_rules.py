from gpudoctor.model.evidence import Stall, Visibility
from gpudoctor.model.gpu import COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED
from gpudoctor.model.host import CONTROL_NODE, UVM_NODE, DeviceNode, PciGpu, SleepSetup
from gpudoctor.model.readings import Unavailable
from gpudoctor.text.units import GIB
from tests.support.evidence import fail_cuda, fail_nvml, log, paste, untested, xid
from tests.support.rules import judges


@judges("gpu-fell-off-bus")
def test_lost_and_merely_closed_to_us(evidence, gpu):
    gpu.answered = Unavailable("lost", "GPU is lost", 15)
    yield
    gpu.answered = Unavailable("denied", "Insufficient Permissions", 4)


@judges("gpu-init-failed")
def test_a_failed_start_of_our_gpu_and_another_tenants(evidence, gpu):
    log(evidence, "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x22:0x56:762)")
    yield
    evidence.host.slurm_job = True


@judges("gpu-missing")
def test_an_unlisted_card_and_a_passed_through_one(evidence, gpu):
    evidence.host.pci.append(PciGpu("0000:3b:00.0", "nvidia"))
    yield
    evidence.host.pci[-1].driver = "vfio-pci"


@judges("reset-required")
def test_a_request_and_one_that_was_withdrawn(evidence, gpu):
    xid(evidence, 154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)")
    untested(evidence)
    yield
    xid(evidence, 154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)")


@judges("no-gpu")
def test_no_card_and_a_card_without_a_driver(evidence, gpu):
    fail_nvml(evidence, 9)
    cards, evidence.host.pci = evidence.host.pci, []
    yield
    evidence.host.pci = cards


@judges("container-no-gpu")
def test_a_container_and_its_host(evidence, gpu):
    fail_nvml(evidence, 12)
    evidence.host.container = "Docker"
    yield
    evidence.host.container = None


@judges("driver-not-loaded")
def test_a_card_of_ours_and_one_for_a_virtual_machine(evidence, gpu):
    fail_nvml(evidence, 9)
    yield
    evidence.host.pci = [PciGpu(gpu.pci, "vfio-pci")]


@judges("kernel-module-rejected")
def test_a_refusal_and_one_that_a_later_load_overcame(evidence, gpu):
    fail_nvml(evidence, 9)
    evidence.host.modules = {}
    log(evidence, "nvidia: disagrees about version of symbol module_layout")
    yield
    log(evidence, "NVRM: loading NVIDIA UNIX Open Kernel Module")


@judges("driver-library-mismatch")
def test_our_own_mismatch_and_a_stray_clients(evidence, gpu):
    log(evidence, "NVRM: API mismatch: the client has the version 550.54.15")
    passed = gpu.test
    fail_cuda(gpu, 803)
    yield
    gpu.test = passed


@judges("driver-too-old")
def test_a_missing_function_and_a_missing_compiler(evidence, gpu):
    fail_cuda(gpu, None, "cuDeviceGetUuid")
    yield
    fail_cuda(gpu, 221, "cuModuleLoadData")


@judges("cuda-library-missing")
def test_no_library_and_no_function(evidence, gpu):
    fail_cuda(gpu, None, "dlopen")
    yield
    fail_cuda(gpu, None, "cuInit")


@judges("device-permission")
def test_a_closed_node_of_ours_and_another_gpus(evidence, gpu):
    untested(evidence)
    evidence.host.nodes["/dev/nvidia0"] = DeviceNode(195, 0, "EACCES")
    yield
    evidence.host.nodes["/dev/nvidia7"] = evidence.host.nodes.pop("/dev/nvidia0")


@judges("container-lost-gpu")
def test_a_cgroup_that_closes_in_a_container_and_outside(evidence, gpu):
    fail_nvml(evidence, 999)
    evidence.host.container, evidence.host.nodes[CONTROL_NODE].refusal = "Docker", "EPERM"
    yield
    evidence.host.container = None


@judges("compute-prohibited")
def test_prohibited_and_exclusive(evidence, gpu):
    gpu.compute_mode = COMPUTE_PROHIBITED
    yield
    gpu.compute_mode = COMPUTE_EXCLUSIVE


@judges("invalid-visible-devices")
def test_hiding_all_and_hiding_one(evidence, gpu):
    evidence.visibility = Visibility([], "it is empty")
    yield
    evidence.visibility = Visibility([gpu.uuid])


@judges("uvm-bad-state")
def test_no_memory_on_an_empty_card_and_on_a_full_one(evidence, gpu):
    fail_cuda(gpu, 2)
    yield
    gpu.memory.free = GIB


@judges("uvm-node-broken")
def test_a_stale_node_and_one_that_is_made_on_demand(evidence, gpu):
    untested(evidence)
    evidence.host.nodes[UVM_NODE].major += 1
    yield
    del evidence.host.nodes[UVM_NODE]


@judges("sleep-unsafe", "warning")
def test_sleep_without_the_services_and_with_them(evidence, gpu):
    evidence.host.suspends, evidence.host.sleep_setup = 1, SleepSetup(1, None, [])
    yield
    evidence.host.sleep_setup.services = ["nvidia-suspend", "nvidia-resume"]


@judges("cuda-failed")
def test_one_gpu_failing_and_all_of_them(evidence, gpu):
    fail_cuda(gpu, 999)
    yield
    fail_cuda(evidence.gpus[1], 999)


@judges("driver-hung")
def test_a_long_call_and_one_begun_just_before_the_deadline(evidence, gpu):
    evidence.stalls = [Stall("cuInit", "timed-out", 29, in_driver=True)]
    evidence.driver.persistent = True
    yield
    evidence.stalls[0].seconds = 0.2


@judges("driver-crashed")
def test_a_crash_in_the_driver_and_in_a_step_of_ours(evidence, gpu):
    evidence.stalls = [Stall("cuInit", "crashed", 0.1, "SIGSEGV", in_driver=True)]
    yield
    evidence.stalls[0].in_driver = False


@judges("driver-build-failed")
def test_a_failed_build_of_nvidias_module_and_of_anothers(evidence, gpu):
    paste(
        evidence, "dkms install nvidia/550.54\nBad return status for module build on kernel: 6.16"
    )
    yield
    paste(evidence, "dkms install zfs/2.2\nBad return status for module build on kernel: 6.16")
