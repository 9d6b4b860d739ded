"""Bytes to text, for everything that users bring."""

from collections.abc import Iterable, Iterator


def decode_text(chunks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, or what a byte order mark says. A byte that does not fit becomes U+FFFD."""
    from webencodings import iter_decode  # a check never needs it

    text: Iterator[str] = iter_decode(chunks, "utf-8")[0]
    return text
