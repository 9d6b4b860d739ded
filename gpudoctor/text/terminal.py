"""Outside text made safe for a terminal or a script."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

WIDTH = 80


def escape_control(text: object) -> str:
    """Spell out control characters, so that a name cannot move the cursor or start a new line."""
    return "".join(
        letter if letter.isprintable() else letter.encode("unicode_escape").decode()
        for letter in str(text)
    )


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    return textwrap.wrap(
        escape_control(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def wrap_each(sentences: Iterable[str]) -> list[str]:
    return [line for sentence in sentences for line in wrap(sentence, rest="  ")]


def paragraphs(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def columns(rows: Sequence[Sequence[object]], headers: Sequence[str], **options: Any) -> list[str]:
    # Imported only here: it takes longer than all the rest of `explain`, which shows no table.
    from tabulate import tabulate

    cells = [list(map(escape_control, row)) for row in rows]
    return tabulate(cells, headers, tablefmt="plain", disable_numparse=True, **options).splitlines()
