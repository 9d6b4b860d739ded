import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.diagnosis.driver.visible_devices import select_visible
from gpudoctor.model.gpu import Gpu, MigInstance

DIGITS = "0a1b2c3d-1111-2222-3333-444455556666"
UUID = f"GPU-{DIGITS}"
ONE = [Gpu(uuid=UUID)]
INSTANCE = MigInstance(uuid="MIG-99999999-0000", gpu_instance=7, compute_instance=0)
THREE = [*ONE, Gpu(index=1, uuid="GPU-0a1bffff-0000"), Gpu(index=2, uuid="GPU-cc", mig=[INSTANCE])]

# What driver 580 made of each value on a host with one GPU.
ONE_DEVICE = ["0", "0,1", "0,-1", "0,", "0;1", "0 1", " 0", "0 ", "00", "+0", "0abc", UUID]
ONE_DEVICE += [UUID[:12], f"GPU-{DIGITS.upper()}", f"{UUID},0", f"0,{UUID}", f"MIG-{DIGITS}"]
NO_DEVICE = ["", "1", "1,0", "-1", ",0", '"0"', "[0]", "all", "none", "NoDevFiles", "GPU-"]
NO_DEVICE += [UUID.lower(), "f" + DIGITS[1:], "0,0", f"{UUID},{UUID}"]


@pytest.mark.parametrize("value", ONE_DEVICE + NO_DEVICE)
def test_agrees_with_the_driver(value):
    selection = select_visible(value, ONE)
    assert len(selection.targets) == (value in ONE_DEVICE)
    assert selection.targets or selection.problem


@pytest.mark.parametrize(
    ("value", "indices", "clean"),
    [
        ("2,0", [2, 0], True),
        ("0,2,-1", [0, 2], True),
        ("0,2,-1,1", [0, 2], False),
        ("GPU-0a1b", [], False),
    ],
)
def test_order_and_where_the_list_ends(value, indices, clean):
    selection = select_visible(value, THREE)
    assert [target.gpu.index for target in selection.targets] == indices
    assert (selection.problem is None) == clean


@pytest.mark.parametrize("value", ["MIG-99999999-0000", "MIG-GPU-cc/7/0"])
def test_both_spellings_of_a_mig_id(value):
    assert [target.device for target in select_visible(value, THREE).targets] == [INSTANCE]


@given(st.text("012-+, GPUMI/a", max_size=14))
def test_no_device_comes_twice_and_none_comes_with_a_reason(value):
    selection = select_visible(value, THREE)
    assert len(set(selection.targets)) == len(selection.targets)
    assert selection.targets or selection.problem
