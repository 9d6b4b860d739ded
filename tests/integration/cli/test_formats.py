import json

from junitparser import JUnitXml

from gpudoctor.report.formats import FORMATS


def test_one_check_writes_every_format(machine, tmp_path):
    machine.gpus(2)
    machine.mig(1, slots=[0, 1])
    machine.set(0, corrupt_offset=4096)
    run = machine.run("check", *(f"--report={form}:{tmp_path}/{form}" for form in FORMATS))
    assert run.code == 1 and json.loads((tmp_path / "json").read_text())["verdict"] == "unhealthy"
    assert all("memory-corruption" in (tmp_path / form).read_text() for form in FORMATS)
    (suite,) = JUnitXml.fromfile(str(tmp_path / "junit"))
    sweeps = [case for case in suite if case.name.endswith(" memory")]
    assert (len(sweeps), suite.failures) == (4, 2)
