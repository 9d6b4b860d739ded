"""The command that starts gpudoctor again with this same Python."""

import sys

# `python -m` would put the working directory first, where a project's inspect.py shadows the
# standard library's. `-I` would lose a gpudoctor that is installed for the user.
_START = "import sys; sys.path[:] = filter(None, sys.path); import gpudoctor.__main__"
OWN_COMMAND = (sys.executable, "-c", _START)
