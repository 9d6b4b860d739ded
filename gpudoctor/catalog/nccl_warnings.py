"""What NCCL printed in one of our own ranks."""

import re


def first_warnings(output: str) -> list[str]:
    """The first is the cause; the later ones are its echoes."""
    return re.findall(r"NCCL WARN (.{1,250})", output)[:2]
