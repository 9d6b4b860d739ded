"""A line of a finding's `seen` that still knows what it quotes."""

from collections.abc import Iterable

from gpudoctor.catalog.kernel_events import Event
from gpudoctor.model.logs import Message
from gpudoctor.text.quote import Quote
from gpudoctor.text.units import duration_text

Source = Event | Message | Quote


class Citation(str):
    """The engine orders findings by these, and takes their facts from them."""

    source: Source

    @property
    def quote(self) -> Quote | None:
        """Its place in a file. None for a kernel line that a check has read."""
        if isinstance(self.source, Quote):
            return self.source
        return self.source.quote if self.source.age is None else None


def cite(source: Source) -> Citation:
    if isinstance(source, Quote) or source.age is None:
        text = str(source if isinstance(source, Message | Quote) else source.quote)
    else:
        when = "during this check" if source.age < 0 else f"{duration_text(source.age)} ago"
        line = source.quote.text if isinstance(source, Message) else source.text
        text = f"Kernel log, {when}: {line[:220]}"
    return restate(source, text)


def restate(source: Source, text: str) -> Citation:
    citation = Citation(text)
    citation.source = source
    return citation


def citations(seen: Iterable[str]) -> list[Citation]:
    return [line for line in seen if isinstance(line, Citation)]


def quotes_a_file(seen: Iterable[str]) -> bool:
    return any(line.quote for line in citations(seen))


def quotes_the_kernel(seen: Iterable[str]) -> bool:
    return any(isinstance(line.source, Event) or not line.quote for line in citations(seen))
