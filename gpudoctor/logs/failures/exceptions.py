"""Exceptions, as Python, Java and their loggers print them."""

import re

from gpudoctor.model.logs import EndingKind

MARKS = (
    *("Error", "ERROR", "Exception", "Traceback", ", line ", "KeyboardInterrupt", "StopIteration"),
    *("OutOfResources", "TimeoutExpired", "SystemExit", ".exc.", ".errors.", ".exceptions."),
)
_BUGS = (
    *("SyntaxError", "IndentationError", "NameError", "UnboundLocalError", "TypeError", "KeyError"),
    *("IndexError", "AttributeError", "ZeroDivisionError", "ValueError", "FileNotFoundError"),
    *("IsADirectoryError", "NotADirectoryError", "FileExistsError", "PermissionError"),
    *("ModuleNotFoundError", "UnicodeDecodeError", "JSONDecodeError", "UnpicklingError"),
    *("RecursionError", "NotImplementedError", "UnidentifiedImageError", "StopIteration"),
)
MISUSES = re.compile(
    r"Expected all tensors to be on the same device|shapes cannot be multiplied|size of tensor a"
    r"|size mismatch|is invalid for input of size|Sizes of tensors must match|in loading state_dict"
    r"|modified by an inplace operation|does not require grad|backward through the graph a second"
    r"|Expected to have finished reduction|and weight type|expected scalar type|can't convert cuda"
    r"|must have the same dtype|stack expects each tensor|to have \d+ channels"
    r"|marked as ready twice"
    r"|mark a variable ready only once|cannot pin 'torch|error: (?:unrecognized|the following) arg"
)
_OF_GPUS = r"(?i)cuda|gpu|nccl|nvidia|nvml|cudnn|cublas|triton|device|memory|opengl|vulkan|\begl"
_NAME = r"[A-Z_]\w{0,60}(?:Error|ERROR|Exception)"
_AT_THE_START = (
    rf"[\s|│]{{0,12}}(?:\w{{1,40}}\.){{0,8}}(?P<name>(?:{_NAME}(?<!_ERROR)|Exception"
    r"|KeyboardInterrupt|OutOfResources|TimeoutExpired|StopIteration)(?=:|\s*$|\()"
    r"|SystemExit(?=: (?!0))"
    r"|(?:(?<=\.exc\.)|(?<=\.errors\.)|(?<=\.exceptions\.))[A-Z]\w{0,60}(?=: ))"
)
_ANYWHERE = rf"""\b(?P<name>{_NAME})(?<!_ERROR)(?:: +[^\s\d]|\(["'])"""
_ANY_CLASS = r"(?:\w{1,40}\.){0,8}(?P<name>[A-Z][a-z]+[A-Z]\w{0,60})(?<!Warning)(?::|$)"
FRAME = re.compile(r'\s*File "(?P<path>[^"]{1,300})", line \d')
# A paste may stop before the exception. Loggers, notebooks and rich put words or a box in front.
TRACEBACK = re.compile(r"^Traceback|Traceback \(most recent call last\)")
# These only pass on the failure of another process.
_RELAYS = (
    r"ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception|SignalException"
    r"|Engine ?(?:core|Dead)|RayTaskError|: Caught \w+ in|exited unexpectedly|SystemExit"
    r"|Error (?:compiling objects for|building) extension(?!.*error)|See (?:the )?(?:error|root)"
)
_STOPS = "KeyboardInterrupt", "SignalException", "CancelledError"
_LINES_TO_A_FRAME = 4


def exception_in(line: str, anywhere: bool) -> str | None:
    """The name of the exception that the line reports."""
    match = re.match(_AT_THE_START, line) or (re.search(_ANYWHERE, line) if anywhere else None)
    return match["name"] if match else None


def raised_below(lines: list[str], frame: int) -> tuple[int, str] | None:
    """The row and name of the exception that ends a traceback, whatever it is called."""
    for row in range(frame + 1, min(len(lines), frame + 1 + _LINES_TO_A_FRAME)):
        if not lines[row].startswith(" "):
            match = re.match(_ANY_CLASS, lines[row])
            return (row, match["name"]) if match else None
    return None


def is_ignored(lines: list[str], row: int) -> bool:
    """Python prints, and then ignores, an exception in a destructor."""
    before = lines[max(0, row - 12) : row + 1]
    starts = [place for place, line in enumerate(before) if line.startswith("Traceback")]
    return bool(starts) and before[max(0, starts[-1] - 1)].startswith("Exception ignored")


def kind_of_exception(name: str, line: str) -> EndingKind:
    if name in _STOPS:
        return "stopped"
    if re.search(_RELAYS, line):
        return "exit"
    is_a_bug = MISUSES.search(line) or (name in _BUGS and not re.search(_OF_GPUS, line))
    return "bug" if is_a_bug else "exception"
