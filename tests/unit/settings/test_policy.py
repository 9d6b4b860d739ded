import codecs

import pytest

from gpudoctor.model.errors import UsageError
from gpudoctor.settings.policy import find_policy
from gpudoctor.settings.request import build_request
from tests.support.driving import ROOT

FIRST_VERSION = ROOT / "tests/fixtures/policy-v1.toml"


@pytest.mark.core
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: f"# caf\xe9\n{text.rstrip()}".encode("cp1252"),
    ],
)
def test_the_first_version_opens_however_it_was_saved(tmp_path, save):
    (file := tmp_path / "policy.toml").write_bytes(save(FIRST_VERSION.read_text()))
    request = build_request(policy=file)
    policy = request.policy
    assert (policy.gpus, policy.nvlinks, policy.driver) == (2, 18, "580.*")
    assert policy.floors == {"memory_rate": 2700e9, "nccl_bus_rate": 150e9}
    assert (policy.severity["pcie-degraded"], request.ignore) == ("error", ["sleep-unsafe"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[expect]\n# gpu = 1\ngpu = 8", ":3: [expect] has no key 'gpu'; did you mean gpus?"),
        ("\n[floor]", ":2: 'floor' is not a table of a policy; did you mean floors?"),
        ("gpus = 8", ":1: 'gpus' is not a table of a policy; it belongs under [expect]"),
        pytest.param("a." * 20_000 + "b = 1", ":1: the line has over 40 dots", id="a long key"),
        ("[[expect]]", ":1: 'expect' is not a table"),
        ('[expect]\ngpus = "8"', ":2: expect.gpus must be a whole number, not '8'"),
        ("[expect]\ngpus = true", "must be a whole number"),
        ("[expect]\ndriver = 580.95", "must be text in quotes"),
        ("[floors]\nnccl_rate = 1", "did you mean nccl_bus_rate?"),
        ("[floors]\nmemory_rate = nan", "must be a number"),
        ('[severity]\n"pcie_degraded" = "error"', ":2: [severity] has no key 'pcie_degraded'; did"),
        ('[severity]\npcie-degraded = ["fatal"]', 'must be "error", "warning" or "ignore"'),
        ("[expect]\ngpus = ", "not valid TOML"),
        ("[expect]\ndriver = 580.*\n", "line 2"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, words):
    (file := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(UsageError) as caught:
        find_policy(file)
    assert str(caught.value).startswith(str(file)) and words in str(caught.value)


def test_the_option_wins_over_the_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUDOCTOR_POLICY", str(tmp_path / "absent"))
    assert (find_policy(FIRST_VERSION).gpus, find_policy("")) == (2, None)
    with pytest.raises(UsageError, match="absent: cannot read the policy"):
        find_policy(None)


@pytest.mark.parametrize("data", [b"", b"\n", codecs.BOM_UTF8])
def test_an_empty_file_is_no_policy(tmp_path, data):
    (file := tmp_path / "policy.toml").write_bytes(data)
    with pytest.raises(UsageError, match="the policy is empty"):
        find_policy(file)
