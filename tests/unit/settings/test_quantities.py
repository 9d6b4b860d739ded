from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.model.errors import UsageError
from gpudoctor.settings.quantities import parse_devices, parse_duration, parse_size


@pytest.mark.parametrize("text", ["1.5G", "1.5GiB", "1.5 gb", " 1.5g ", "1536M", "1610612736"])
def test_sizes_are_binary_however_they_are_spelled(text):
    assert parse_size(text, "--min-free") == 3 << 29


@pytest.mark.parametrize("text", ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "90000ms"])
def test_times(text):
    assert parse_duration(text, "--timeout") == 90


def test_devices():
    assert parse_devices(["0, 1", "3-4 gpu-AB12,", "MIG-GPU-ab/7/0"], "--gpu") == [
        *("0", "1", "3", "4", "GPU-ab12", "MIG-GPU-ab/7/0")
    ]


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_size, text) for text in ("20", "1,5G", "-1G", "G", "", "20 gigs", "9" * 15 + "T")]
    + [(parse_duration, text) for text in ("0", "-5", "nan", "inf", "5 parsecs", "1 30", "")]
    + [(parse_devices, text) for text in ("", "-1", "3-1", "cuda:0", "GPU-", "0;1", "²")],
)
def test_wrong_values_name_their_option(parse, text):
    with pytest.raises(UsageError, match=r"^--option: "):
        parse(text, "--option")


@given(st.text("0123456789.,- gGibmsPU/²٣\x00\n", max_size=12))
def test_any_text_gives_a_sane_value_or_a_usage_error(text):
    with suppress(UsageError):
        assert 0 <= parse_size(text, "") < 1 << 60
    with suppress(UsageError):
        assert parse_duration(text, "") > 0
    with suppress(UsageError):
        assert all(parse_devices(text, ""))
