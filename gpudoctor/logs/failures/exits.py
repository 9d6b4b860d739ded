"""How a process ended, as a shell, a launcher or a scheduler tells it."""

import re
import signal
from collections.abc import Iterator

from gpudoctor.model.logs import Ending, EndingKind
from gpudoctor.text.chunk import LogChunk

_DEATHS = {
    "Killed": "SIGKILL",
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Terminated": "SIGTERM",
}
_DEATH = "|".join(_DEATHS)
# glibc's words in other languages.
_TRANSLATED = {
    words: name
    for name, languages in {
        "SIGKILL": "Getötet|Processus arrêté|Terminado (killed)|Morto|Ucciso|Убито|已杀死|強制結束"
        "|強制終了|죽었음|Unicestwiony|Geëlimineerd",
        "SIGSEGV": "Speicherzugriffsfehler|Erreur de segmentation|Violación de segmento"
        "|Falha de segmentação|Errore di segmentazione|Ошибка сегментирования|段错误"
        "|程式記憶體區段錯誤|세그멘테이션 오류|Naruszenie ochrony pamięci|Segmentatiefout",
        "SIGABRT": "Abgebrochen|Abandon|Abortado|Annullato|Аварийный останов|已放弃|中止|중지됨"
        "|Przerwane|Afgebroken",
        "SIGBUS": "Bus-Zugriffsfehler|Erreur du bus|Error del bus|Erro no barramento|Errore di bus"
        "|Ошибка шины|总线错误|バスエラー|버스 오류|Błąd szyny|Busfout",
    }.items()
    for words in languages.split("|")
}
_TRANSLATED_SHELL = (
    r"(?:^|[:\N{FULLWIDTH COLON}] *\d+ |\d\]\+? +)"
    rf"(?P<words>{'|'.join(map(re.escape, _TRANSLATED))})"
    r"(?: *[(\N{FULLWIDTH LEFT PARENTHESIS}]| {2,}|\s*$)"
)
_ZSH_DEATHS = {
    **{words.lower(): name for words, name in _DEATHS.items()},
    "abort": "SIGABRT",
    "IOT instruction": "SIGABRT",
    "illegal hardware instruction": "SIGILL",
}
_ZSH = rf"(?:zsh:|\[\d+\] +[+-]? *\d+) (?P<words>{'|'.join(_ZSH_DEATHS)})(?: \(core dumped\))? "
_SHELL = (
    rf"(?:^|: line \d+: +\d+ |\d\]\+? +(?:\d+ )?|[\]s]\s*(?=(?:{_DEATH})(?: \(core dumped\))?$))"
    rf"(?P<words>{_DEATH})(?: +\([^)]{{4,40}}\)$| +\(core dumped\)| {{2,}}|\s*$)"
)
_STATUS = r"(?P<status>-?\d{1,3})\b"
_SIGNAL = r"(?P<signal>\d{1,2}\b|SIG[A-Z]{3,4})"
# A handler's word counts only for these, since daemons log the signals that stop them.
_CRASH = r"(?P<signal>(?:4|6|7|8|11)\b|SIG(?:SEGV|ABRT|BUS|ILL|FPE))"
_RANK = r"(?P<rank>\d{1,6})"
# Each pattern is keyed by its signs. Those that are surest of the rank come last.
_LAUNCHERS = (
    ("exitcode:", rf"failed +\(exitcode: +{_STATUS}\) +local_rank: +{_RANK}"),
    ("exitcode:", rf"rank +: +{_RANK} +\(local_rank: +\d+\) +exitcode +: +{_STATUS}"),
    (
        "terminated with",
        rf"[Pp]rocess +(?:with +PID +\d+|{_RANK}) +terminated +with +"
        rf"(?:signal +{_SIGNAL}|(?:exit +)?code +{_STATUS})",
    ),
    ("on signal", rf"rank +{_RANK} +with +PID +\d+ +on +node +\S+ +exited +on +signal +{_SIGNAL}"),
    ("srun: error", rf"srun: +error: +\S+ +tasks? +[\d,-]+: +(?P<words>{_DEATH})"),
    (
        "signal:|Signals.SIG",
        rf"(?:killed +by +signal:|signal:) +(?P<words>(?i:{_DEATH}))"
        rf"|died +with +<Signals\.{_SIGNAL}",
    ),
    ("by signal", rf"terminated +by +signal +{_SIGNAL}"),
    ("Caught signal|received signal", rf"(?:Caught|Program +received) +signal +{_CRASH}"),
    ("signal:", rf"Signal: +(?:{_DEATH}) +\({_CRASH}"),
    ("received at", rf"\*\*\* +{_CRASH} +received +at"),
    ("received by PID", rf"\*\*\* +{_CRASH} +\(@"),
    ("segmentation violation", rf"{_CRASH}: +segmentation +violation"),
    (
        "exit code|exit status|exited with|exit with|exited code|with return code|Exited (",
        rf"(?:[Ee]xit(?:ed)? +(?:with +)?(?:[Cc]ode|status)[:=]?|exits +with +return +code +=)"
        rf" +\(?{_STATUS}|Exited +\((?P<docker>\d{{1,3}})\)",
    ),
    (
        "process exited,",
        rf"(?<!fabricmanager\.service: )Main +process +exited, +"
        rf"code=(?:exited, +status={_STATUS}|\w+, +status={_SIGNAL})",
    ),
)
_CANCELLED = (
    r"DUE +TO +(?P<why>TIME +LIMIT|PREEMPTION|NODE +FAILURE|JOB +REQUEUE)"
    r"|\*\*\* +(?:JOB|STEP) +\S+ +ON +\S+ +CANCELLED"
    r"|(?P<late>PBS: +job +killed: +walltime|TERM_RUNLIMIT: +job +killed)"
)
MARKS = (*_DEATHS, *_TRANSLATED, *(f" {words} " for words in _ZSH_DEATHS))
_CANCELLED_SIGNS = "DUE TO TIME", "DUE TO PREEMPTION", "DUE TO NODE", "CANCELLED AT", "job killed"
SIGNS = (*_CANCELLED_SIGNS, *(sign for signs, _ in _LAUNCHERS for sign in signs.split("|")))


def signal_told_by_a_shell(line: str, raw: str) -> str | None:
    if match := re.search(_SHELL, line[-200:] if line.endswith(("Killed", ")")) else line):
        return _DEATHS[match["words"]]
    if match := re.search(_ZSH, raw):
        return _ZSH_DEATHS[match["words"]]
    if match := re.search(_TRANSLATED_SHELL, line):
        return _TRANSLATED[match["words"]]
    return None


def kind_of_signal(name: str) -> EndingKind:
    if name == "SIGKILL":
        return "killed"
    return "stopped" if name in ("SIGTERM", "SIGINT", "SIGHUP") else "crash"


def told_by_launchers(chunk: LogChunk) -> Iterator[tuple[int, Ending]]:
    """The endings that launchers report, each with its row."""
    for match, row, quote in chunk.find_rows(_CANCELLED, _CANCELLED_SIGNS, reach=1):
        why = "time limit" if match["late"] else " ".join((match["why"] or "").lower().split())
        yield row, Ending("cancelled" if why else "stopped", quote, why)
    for signs, pattern in _LAUNCHERS:
        for match, row, quote in chunk.find_rows(pattern, signs.split("|"), reach=1):
            facts = {name: value for name, value in match.groupdict().items() if value}
            status = int(facts.get("status") or facts.get("docker") or 0)
            rank = int(facts["rank"]) if "rank" in facts else None
            if name := _signal_name(facts, status):
                yield row, Ending(kind_of_signal(name), quote, name, rank)
            elif status:
                yield row, Ending("exit", quote, rank=rank)


def _signal_name(facts: dict[str, str], status: int) -> str | None:
    if "words" in facts:
        return _DEATHS.get(facts["words"].capitalize())
    if (said := facts.get("signal", "")).startswith("SIG"):
        return said
    # Python gives a signal as its negative, a shell adds 128, and 247 is -9 as a byte.
    of_the_status = -status if status < 0 else {247: 9}.get(status, status - 128)
    number = int(said) if said else of_the_status
    return next((one.name for one in signal.Signals if one == number and number < 16), None)
