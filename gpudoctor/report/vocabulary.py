"""What may stay in a redacted text: figures, files' base names, and the words that gpudoctor knows.

Those are the words of its own source, which has every sentence that it writes and every message in
its catalogue. Anything else could be a name.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

DROPPED = "[...]"
_WORD = r"\w(?:[\w.@+-]*\w)?"
_PARTS = re.compile(
    r"(?P<kept>\b(?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?\b"  # a PCI address
    r"|\b\d{4}-\d\d-\d\dT\d\d)"
    r"|(?P<hosts>\w[\w.-]{0,252}\[(?:0\d|\d+[,-])[\d,-]*\])"
    r"|(?P<path>(?:[\w.@+~-]{0,255}/)+[\w.@+-]*)"
    rf"|{_WORD}",
    re.I,
)
_FIGURE = re.compile(
    r"(?!\d+(?:-\d+){3})(?:\d[\d.+x-]*(?:e[+-]?\d+)?[a-z]{0,5}"  # with its unit, but not 10-0-3-77
    r"|0x[0-9a-f]+|\d[0-9a-f]+|[0-9a-f]{8}|[0-9a-f]{16}"
    r"|(?:[rv]|linux-headers-|kernel-devel-)?\d+\.\d+[\w.+-]*"  # a version
    r"|\dg\.\d+gb"  # a MIG profile
    r"|(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:GPU|MIG)-[0-9a-f-]+"
    r"|(?:nvidia|nvswitch|nvidia-nvswitch|nvme|uverbs|ib|eth|mc|csrow|cpu|rank|sm|cu|x|python)"
    r"\d[\d.]*[an]?\d*"
    r"|(?:host|user|address|name)-[0-9a-f]{8})",
    re.I,
)
_FILE = re.compile(
    r"[\w+-]+(?:(?:\.[\w-]+)*\.so(?:\.\d+)*|\.(?:py|ipynb|sh|cuh?|c|cc|cpp|h|hpp|ko|log|out|err|txt"
    r"|csv|json|ya?ml|toml|conf|service|db|pth?|bin|ckpt|safetensors|xml|zip|tar|tgz)(?:\.[gx]z)?)"
)
_EXCEPTION = re.compile(r"(?P<module>(?:\w+\.)*)(?P<name>[A-Z]\w*(?:Error|Exception|Warning))")
_NUMBERED_HOST = re.compile(r"(?:gpu|node|host|dgx|hgx|worker|server|n)-?\d+")
# Below these lie the system's and the packages' own folders, which no user has named.
_SYSTEM = ("/dev/", "/sys/", "/proc/", "/etc/", "/lib", "/usr/", "/bin/", "/sbin/", "/boot/")
_IN_OUR_COMMANDS = ("//download.pytorch.org/", "~/.cache/torch/", "/torch/")
_PACKAGES = ("site-packages", "dist-packages")
_USUAL_FOLDERS = {
    *("", ".", "..", "~", "home", "root", "opt", "mnt", "tmp", "var", "run", "scratch", "data"),
    *("bin", "lib", "lib64", "stubs", "compat"),
    *("envs", "venv", ".venv", ".local", ".cache", "logs"),
}


@cache
def _own_words() -> frozenset[str]:
    package = Path(__file__).parents[1]
    files = [*package.rglob("*.py"), *package.glob("catalog/*.txt")]
    source = " ".join(file.read_text(encoding="utf-8") for file in files).lower()
    words = {*re.findall(_WORD, source), *re.findall(r"[a-z]+\d*", source)}
    return frozenset(word for word in words if not _NUMBERED_HOST.fullmatch(word))


class Vocabulary:
    def __init__(self, alias: Callable[[str], str]) -> None:
        """A folder gets an `alias`, so that two files stay apart."""
        self._alias = alias
        self._hardware: set[str] = set()

    def allow(self, name_of_a_part: str) -> None:
        """Such as a GPU's model, which sentences repeat."""
        self._hardware.update(re.findall(_WORD, name_of_a_part.lower()))

    def only_known(self, text: str) -> str:
        text = _PARTS.sub(self._part, text)
        return re.sub(rf"(?:{re.escape(DROPPED)} )+(?={re.escape(DROPPED)})", "", text)

    def _part(self, match: re.Match[str]) -> str:
        if match["path"]:
            return self._path(match[0])
        is_known = match["kept"] or (not match["hosts"] and self._is_known(match[0]))
        if not is_known and (exception := _EXCEPTION.fullmatch(match[0])):
            is_known = all(map(self._is_known, exception["module"].split(".")[:-1]))
            return match[0] if is_known else exception["name"]
        return match[0] if is_known else DROPPED

    def _path(self, path: str) -> str:
        """In a user's path even an ordinary word may be a name, as in /scratch/max."""
        stem = path.rstrip(".")  # a sentence may end there
        parts = stem.split("/")
        is_prose = len(parts) == 2 and all(parts) and not _FILE.fullmatch(parts[1])  # as in GB/s
        is_public = is_prose or path.startswith(_SYSTEM + _IN_OUR_COMMANDS)
        for place, part in enumerate(parts):
            is_a_program = place > 0 and parts[place - 1] == "bin"
            is_plain = not (part.isalpha() or _NUMBERED_HOST.fullmatch(part))
            may_stay = self._is_known(part) and (is_public or is_a_program or is_plain)
            if not (may_stay or part in _USUAL_FOLDERS):
                parts[place] = self._alias(part)
            is_public |= part in _PACKAGES
        return "/".join(parts) + path[len(stem) :]

    def _is_known(self, word: str) -> bool:
        if self._is_a_word(word) or _FIGURE.fullmatch(word) or _FILE.fullmatch(word):
            return True
        if word.startswith("nvidia-"):  # a package or a service
            return all(map(self._is_known, word.split("-")))
        # An identifier, such as cudaErrorNoDevice or mlx5_3. No host's name has that shape.
        pieces = re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*|\d+", word)
        is_an_identifier = word.isidentifier() and ("_" in word or re.search("[a-z][A-Z]", word))
        is_spelled_out = "".join(pieces) == word.replace("_", "")
        return bool(is_an_identifier and is_spelled_out) and all(
            piece.isdecimal() or self._is_a_word(piece) for piece in pieces
        )

    def _is_a_word(self, word: str) -> bool:
        lower = word.lower()
        return lower in self._hardware or not _own_words().isdisjoint(
            {lower, lower.removesuffix("s")}
        )
