"""What one line says of a failure, by its shape and whoever printed it."""

import re
from typing import Literal, NamedTuple

from gpudoctor.catalog.matching import CODE
from gpudoctor.logs.failures import exceptions, exits
from gpudoctor.model.logs import EndingKind

# Each shape below holds one of these. No other line is looked at.
MARKS = (
    *exceptions.MARKS,
    *exits.MARKS,
    # Levels. glog's is an E, a date and a time, of which a mark keeps only the colons.
    *("error:", "error]", "rr]", "error (", "=error", 'error"', "error |", "ERRO[", "CRITICAL"),
    *("E ::", ": E ", "[E]", "[E:", "[E ", "(EE)", "E: Package", "E: Sub-process", "Problem:"),
    "SEVERE",
    # Aborts
    *("FATAL", "FATA[", "fatal", "Fatal", "F ::", ": F ", "panic", "terminate called", "(): "),
    *("ASSERT", "el died", "have died", "crashed", "corrupt", "smashing"),
    # Tests, builds, launchers and schedulers
    *("FAIL", "Fail ", "FAULTY", "MPI_A", "BAD TERM", "non-zero", "build stopped", "sigquit"),
    *("undefined reference", "unmet dep", "OUT_OF_MEMORY", "TIMEOUT", "BackOff", "ErrImage"),
    *("with-error", "errored", "rrors detected", "rror detected"),
    # Sentences
    *("failed", "Failed", "failure", "nable to", "annot ", "ould not", "ouldn't", "an't "),
    *("not found", "No such", "denied", "refused", "No space", "timed out", "is invalid"),
    *(": error ", "Problem :", "Bad address", "t support", "/ld: ", "-ld: ", "abnormally"),
    *("are supported", "Terminating to"),
    *("error while", "an error", "aborting", "Aborting", "exceeded", "s is nan", "s is NaN"),
    *("device found", "devices found", "GPU found", "GPUs found", "was found", "were found"),
    *("driver found", "platform found", "platforms found", "entrypoint found"),
)
_FATAL = (
    r"level=\"?fatal|\[[Ff]atal\]|\bFATA(?:L\b|\[)|^F\d{4} |: F \w+/|Fatal Python error"
    r"|Check failed:|^panic: |' panicked at|terminate called|\b[Ff]atal(?: error)? *: |GGML_ASSERT"
    r"|Assertion `.{1,200}' failed"
    r"|[Kk]ernel (?:appears to have died|died|crashed)|Exception in thread \""
    # glibc, just before it aborts
    r"|\b(?:free|malloc|munmap_chunk)\(\): (?:invalid|corrupted|unaligned|double|memory corr)"
    r"|double free or corruption|corrupted (?:size vs|double-linked)|stack smashing detected"
)
# gpu-burn, nccl-tests, dcgmi diag, CUDA's samples, trtexec, compute-sanitizer and pytest.
_FAILED_TEST = (
    r"GPU \d+: FAULTY|Out of bounds values : \d+ FAILED|\| +(?:GPU\d+: )?Fail(?: - | +\|)"
    r"|ERROR SUMMARY: [1-9]"
)
# These say only that something before them failed.
_GAVE_UP = (
    r"MPI_ABORT was invoked|called MPI_Abort|BAD TERMINATION OF|^a non-zero exit code"
    r"|\*\*\* \[.{1,200}\] Error \d|ninja: build stopped|^Error executing job|^\s*FAILED: "
    r"|Received sigquit from a child|^Result = FAIL|^&&&& FAILED|^=+ [1-9]\d* failed"
    r"|subprocess-exited-with-error|legacy-install-failure|metadata-generation-failed"
    r"|(?:Failed (?:building|to build)|Could not build) (?:installable |editable )?(?:wheel|\S+$)"
    r"|Command errored out|command '[^']+' failed|ld returned 1|recipe for target .* failed"
    r"|errors? detected in the compilation|A failure occurred in|Failed with result '"
    r"|\bJob '?[\w-]+'? failed|failed with (?:error code|rc)[:=] ?-?\d+$"
    r"|\(failed \d+\)|CrashLoopBackOff"
    r"|\b(?:State|JobState)[:=] ?(?:FAILED|OUT_OF_MEMORY|NODE_FAIL|TIMEOUT)"
)
# The first of these in a line is its level. Those of an error have a named group.
_LEVEL = (
    r"(?:^|[\s\[(|])(?<!N[Oo] )(?:(?P<high>ERROR|CRITICAL|SEVERE|ERRO(?=\[))"
    r"|WARN(?:ING)?|INFO|DEBUG|NOTICE)(?=[\s\]:|)\[]|$)(?! SUMMARY)"
    r'|(?:\[|level="?|\| )(?:(?P<word>[Ee]rr(?:or)?)|[Ww]arn(?:ing)?|[Ii]nfo|[Dd]ebug)'
    r'(?=[\]"]| \|| [a-z]+=)'
    r"|(?:^|[\s\[:])(?:(?P<letter>E)|[WIV])(?:\d{3,4} \d\d:| [\w/.]+\.c\w*:\d|(?<=\[.)[\]:])"
    r"|\((?:(?P<xorg>EE)|WW|II)\) \S|\sUCX +(?:(?P<ucx>ERROR)|WARN)"
    r"|[Ww]arning(?: \*\*)?: |^(?:info|debug\d?|note): "
)
# vLLM puts this before each line of whatever it prints after an error.
_ON_EVERY_LINE = r"ERROR \d\d-\d\d \d\d:\d\d:\d\d "
# A metric, or the result of a call that succeeded.
_NO_ERROR = r"\s*(?:[-+\d.]+(?:e[-+]?\d+)?%?(?:[\s,]|$)|[Nn]one|[Nn]o error|[Ss]uccess|<?nil|N/A)"
_ERROR = (
    r"(?:^\s*|[:\]*,] )(?:[A-Za-z]+ ){0,2}(?:[Ee]rror|ERROR)(?: \(.{1,40}\))?:"
    rf"(?!{_NO_ERROR})"
    r"|^\s*(?:[\w./-]{1,60}: )?Error(?:!| (?:response|while|when|in|from|during|[a-z]+ing)\b)"
    r"|^E: |^(?:CMake|EP|Internal|Runtime) Error|^\s*Problem(?: \d+)?: "
    r"|: error [a-z]+ing "
    r"|^\S*ld: .*-l\w|: Bad address$|terminated abnormally"
    r"|unmet dependencies|undefined reference to|error while loading"
    # A shell, or a tool that puts its name first.
    r"|^[\w./-]{1,80}: .{0,200}(?:: (?:command )?not found$|Permission denied|cannot execute"
    r"|Bad address|can't open file|No space left|Connection (?:refused|timed out))"
    r"|\b[Ll]oss is (?:nan|NaN)\b.*(?:[Ss]top|[Aa]bort|[Ee]xit)|ImagePullBackOff|ErrImagePull"
)
# With no level and no fixed form, so that it may be no more than a remark.
_SAYS_IT_FAILED = (
    r"(?:^\s*|[:\]\d.-] |[A-Z]{3} )Failed to [a-z]|(?:: |\] )failed to [a-z]"
    r"|^.{0,150}(?:[A-Za-z)'\"]|\.\d{1,3}(?::\d+)?) (?:[Ff]ailed|FAILED|failure)"
    r"(?: (?:with|to|for|in|due|because|at|on)\b|[.!]|$|:(?! *0\b)| \()"
    r"|returned an error|(?:[Aa]borting|Terminating to)\b"
    r"|exceeded .{0,30}limit|(?:limit|quota) exceeded"
)
# Programs that work say these things too.
_COMPLAINS = (
    r"(?:^\s*|[:\]\d.-] |[A-Z]{3} )(?:Unable to|Cannot|Could not|Couldn't|Can't) [a-z]"
    r"|(?:^\s*|: |\] )(?:unable to|cannot|could not|couldn't|can't) [a-z]"
    r"| (?:was|is) unable to |: No such file or directory|is invalid\b"
    r"|(?:does not|doesn't) support|(?:is|are) not supported|Only .{3,60} are supported"
    r"|(?:^\s*|\] )No [\w -]{0,30}(?:devices?|GPUs?|driver|platforms?|entrypoint) (?:\w+ )?found"
)
# Code, a build's trials, and notices that only sound grave.
_NO_FAILURE = (
    r"(?i)^\s*(?:raise |print\(|log\w*\.\w+\(|#|-- |<!--)|^\+ |\(ignored\)"
    r"|non-?fatal|SXid|pip's dependency resolver|nvcc: (?:command )?not found"
    r"|Could not collect|Unable to find image .* locally"
)
_GOES_ON = (
    r"(?i)retr(?:y|ying|ies)\b|try again in|trying again|fall(?:ing|s)? ?back(?!.{0,12}cpu)"
    r"|ignor(?:ed|ing)|skipping|continuing|instead|optional|will use|disabling|\bno .{0,20}failed"
)
# A line that only says that an error follows.
_HERALD = (
    r"(?i)(?:exception|error)s? (?:in|during|occurred|raised|caught|executing)\b[^:]*:?$"
    r"|(?:error|exceptions?|failure)(?: \(\w+\))?: *$|terminate called after|^\W*$"
    r"|During handling of|was the direct cause"
)


# How little a line may mean. A remark is forgotten if the job goes on. A complaint or a warning
# is taken for the failure only where the text has nothing else to go by.
Doubt = Literal["none", "remark", "complaint", "warning"]


class Shape(NamedTuple):
    kind: EndingKind
    name: str = ""  # of the exception or the signal
    is_a_herald: bool = False
    doubt: Doubt = "none"


def shape_of(line: str, raw: str, raised: str | None = None) -> Shape | None:
    """`raw` is the line with its prefixes. `raised` is the name that ends a traceback there."""
    if "NVRM" in line:  # the driver's own lines have their parser
        return None
    if name := raised or exceptions.exception_in(line, anywhere=False):
        return Shape(exceptions.kind_of_exception(name, line), name)
    if name := exits.signal_told_by_a_shell(line, raw):
        return Shape(exits.kind_of_signal(name), name)
    if re.search(_FAILED_TEST, line):
        return Shape("fatal")
    if re.search(_NO_FAILURE, line) or CODE.search(line):
        return None
    level = re.search(_LEVEL, line[:240])
    level = level or re.search(_LEVEL, re.sub(_ON_EVERY_LINE, "", raw[:240]))
    is_low = level is not None and level.lastgroup is None
    if "what(): " in line or (re.search(_FATAL, raw) and not is_low):
        return Shape("fatal", is_a_herald=_heralds(line))
    if re.search(_GAVE_UP, line):
        return Shape("exit")
    if exceptions.TRACEBACK.search(line):
        return Shape("error", is_a_herald=True)
    if level and is_low:
        is_a_warning = "W" in level[0].upper() and _doubt_of_a_sentence(line)
        return Shape("error", doubt="warning") if is_a_warning else None
    return _plain_error(line, level)


def _plain_error(line: str, level: re.Match[str] | None) -> Shape | None:
    """Of a line that has the level of an error, or no level at all."""
    if name := exceptions.exception_in(line, anywhere=True):
        return Shape(exceptions.kind_of_exception(name, line), name)
    if exceptions.MISUSES.search(line):
        return Shape("bug")
    # A logger may put its level before every line of a traceback.
    is_marked = level and (level[0] in line or not line.startswith("  "))
    if is_marked or re.search(_ERROR, line):
        doubt: Doubt | None = "remark" if re.search(_GOES_ON, line) else "none"
    else:
        doubt = _doubt_of_a_sentence(line)
    return Shape("error", "", _heralds(line), doubt) if doubt else None


def _doubt_of_a_sentence(line: str) -> Doubt | None:
    """None if it tells of no trouble."""
    if re.search(_GOES_ON, line):
        return None
    if re.search(_SAYS_IT_FAILED, line):
        return "remark"
    return "complaint" if re.search(_COMPLAINS, line) else None


def _heralds(line: str) -> bool:
    return bool(re.search(_HERALD, line[-200:]))
