"""The one error that callers are meant to see."""


class UsageError(ValueError):
    """An option or an input file is wrong. The message names the cause."""
