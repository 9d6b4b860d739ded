import json

from junitparser import JUnitXml

from gpudoctor.diagnosis.gpu.active_tests import tests_at as gpu_tests_at
from gpudoctor.report.formats import FORMATS


def test_one_check_writes_every_format(machine, tmp_path):
    machine.gpus(2)
    machine.mig(1, slots=[0, 1])
    machine.set(0, corrupt_offset=4096)
    run = machine.run("check", *(f"--report={form}:{tmp_path}/{form}" for form in FORMATS))
    assert run.code == 1 and json.loads((tmp_path / "json").read_text())["verdict"] == "unhealthy"
    assert all("memory-corruption" in (tmp_path / form).read_text() for form in FORMATS)
    (suite,) = JUnitXml.fromfile(str(tmp_path / "junit"))
    # Four devices, each with nvml and the quick tests, and one finding.
    assert (suite.tests, suite.failures) == (4 * (1 + len(gpu_tests_at("quick"))) + 1, 2)
