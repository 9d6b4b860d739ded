"""What NCCL printed in one of our own ranks."""

import re


def first_warnings(output: str) -> list[str]:
    """The first warning names the cause. The later ones only repeat it."""
    return re.findall(r"NCCL WARN (.{1,250})", output)[:2]
