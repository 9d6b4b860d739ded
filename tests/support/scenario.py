"""Decorators for tests that set up a fake machine and judge the real command's report on it.

The function changes the machine. It may run the check itself, to pass options or look closer, and
then returns the run. Each decorator asserts the whole set of findings, so none comes unnoticed.
"""

from functools import wraps

from gpudoctor.diagnosis.subjects import RULES


def _scenario(expected, verdict=None):
    expected = {fault.replace("_", "-"): severity for fault, severity in expected.items()}
    weights = set(expected.values())
    usual = "unhealthy" if "error" in weights else "degraded" if "warning" in weights else "healthy"

    def decorate(arrange):
        @wraps(arrange)
        def test(machine, **parameters):
            run = arrange(machine, **parameters) or machine.check()
            assert run.faults == expected, run.report["findings"]
            assert run.verdict == (verdict or usual), run.report["not_checked"]
            assert run.code == {"unhealthy": 1, "unknown": 3, "untested": 3}.get(run.verdict, 0), (
                run.err
            )
            for found in run.report["findings"]:
                has_next_step = found["advice"] or found["commands"] or found["caused_by"]
                assert has_next_step or found["severity"] == "info", found

        return test

    return decorate


def fires(fault, severity="error", verdict=None, **others):
    return _scenario({fault: severity, **others}, verdict)


def spares(*faults, verdict=None, **others):
    """A look-alike of these faults. It is healthy, unless other findings are named."""
    assert set(faults) <= set(RULES), "a misspelt fault could never fire"
    assert not set(faults) & {name.replace("_", "-") for name in others}
    return _scenario(others, verdict)
