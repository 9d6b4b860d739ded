from gpudoctor.model.gpu import (
    POWER_BRAKE,
    Ecc,
    ErrorCounts,
    Fabric,
    NvLinks,
    PcieLink,
    RetiredPages,
)
from gpudoctor.model.readings import Unavailable
from gpudoctor.model.results import ComputeResult, UnitResult
from gpudoctor.text.units import DAY, GIB
from tests.support.evidence import log, untested, xid
from tests.support.rules import judges


@judges("ecc-uncorrectable")
def test_uncorrected_and_corrected(evidence, gpu):
    gpu.ecc = Ecc(corrected=0, uncorrected=1)
    yield
    gpu.ecc = Ecc(corrected=5000, uncorrected=0)


@judges("row-remap-failed")
def test_a_full_table_of_pages_and_a_few(evidence, gpu):
    gpu.retired_pages = RetiredPages(63, pending=False)
    yield
    gpu.retired_pages.count = 5


@judges("row-remap-pending", "warning")
def test_xid_63_where_nvml_cannot_say_and_where_it_can(evidence, gpu):
    xid(evidence, 63)
    rows, gpu.row_remaps = gpu.row_remaps, Unavailable("unsupported")
    yield
    gpu.row_remaps = rows


@judges("memory-corruption")
def test_a_wrong_word_and_a_short_allocation(evidence, gpu):
    gpu.test.memory.bad_words = 1
    yield
    gpu.test.memory.bad_words, gpu.test.memory.verified = 0, GIB


@judges("compute-mismatch")
def test_a_wrong_answer_and_an_idle_multiprocessor(evidence, gpu):
    gpu.test.compute.wrong = [77]
    yield
    gpu.test.compute = ComputeResult(132, reached=131, wrong=[])


@judges("compute-mismatch")
def test_a_unit_that_is_wrong_and_one_that_was_not_run(evidence, gpu):
    gpu.test.compute.units = [UnitResult("tensor-bf16", 0.002, 132, wrong=[77])]
    yield
    gpu.test.compute.units = [UnitResult("tensor-bf16", not_run="the driver is too old")]


@judges("underperforming", "warning")
def test_a_slow_multiprocessor_and_one_that_also_draws_a_desktop(evidence, gpu):
    gpu.test.compute.units = [UnitResult("tensor-bf16", 0.002, 132, slow={"9": 2.5})]
    yield
    gpu.test.plan = "bounded"


@judges("memory-wear", "warning")
def test_corrections_during_the_test_and_long_before_it(evidence, gpu):
    gpu.errors_before, gpu.errors_after = (ErrorCounts(n, 900 + 100 * n, 0, 0, 0) for n in (0, 1))
    yield
    gpu.errors_before.corrected_errors = 990


@judges("nvlink-error")
def test_links_down_behind_switches_and_without_a_bridge(evidence, gpu):
    gpu.nvlinks, evidence.host.nvswitch = NvLinks([], list(range(18)), 0.0), True
    yield
    evidence.host.nvswitch = False


@judges("fabric-manager-down")
def test_a_registration_under_way_and_one_that_has_ended_since(evidence, gpu):
    passed, gpu.fabric = gpu.test, Fabric(state=2, status=0)
    untested(evidence)
    yield
    gpu.test = passed


@judges("pcie-degraded", "warning")
def test_narrow_under_load_and_in_a_narrow_slot(evidence, gpu):
    gpu.pcie_loaded = PcieLink(5, 8, 5, 16, 0)
    yield
    evidence.host.pci[0].slot_width = 8


@judges("thermal-throttle", "warning")
def test_a_thermal_flag_under_load_and_when_idle(evidence, gpu):
    gpu.clock_reasons, gpu.temperature.current = 0x20, 80
    yield
    gpu.clock_reasons |= 0x1


@judges("power-brake")
def test_the_brake_and_the_power_cap(evidence, gpu):
    gpu.clock_reasons = POWER_BRAKE
    yield
    gpu.clock_reasons = 0x4


@judges("underperforming", "warning")
def test_slow_memory_in_a_sweep_and_in_a_small_test(evidence, gpu):
    gpu.test.memory.read_rate = gpu.rated_bandwidth / 2
    gpu.test.march = gpu.test.memory
    yield
    gpu.test.plan = "bounded"


@judges("xid-error", "warning")
def test_a_recent_xid_and_an_old_one(evidence, gpu):
    xid(evidence, 62)
    yield
    evidence.host.kernel_log[0].age = 4 * DAY


@judges("gsp-timeout")
def test_a_timeout_and_one_from_before_a_reload(evidence, gpu):
    xid(evidence, 119, age=-1)
    yield
    log(evidence, "NVRM: loading NVIDIA UNIX Open Kernel Module", age=-1)


@judges("app-gpu-fault", "info")
def test_a_fault_and_the_clean_up_after_a_kill(evidence, gpu):
    xid(evidence, 31)
    yield
    evidence.host.kernel_log.clear()
    xid(evidence, 45)
