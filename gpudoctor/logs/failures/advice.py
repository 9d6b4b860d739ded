"""What a program says to do about its error."""

import re
from dataclasses import replace

from gpudoctor.text.chunk import LogChunk
from gpudoctor.text.quote import Quote

_ADVICE = (
    r"(?:\b[Pp]lease|\b[Mm]ake sure|\b[Dd]id you|(?:^|(?<=[.:] )|(?<=\())"
    r"(?:[Tt]ry|Consider|Hint|You (?:may|might|can|should) (?:need|want|try|have)|Ensure|Install"
    r"|Upgrade|To (?:fix|resolve|solve)|It is recommended))\b.{6,240}?(?:[.?!](?= |$)|$)"
)
_NO_ADVICE = (
    r"(?i)report|issue|bug|contact|see (?:the )?(?:above|stack|log)|LAUNCH_BLOCKING|CUDA_DSA|again"
    r"|please note|be patient|please wait|FULL_ERROR|TORCH_LOGS|skip-broken"
)


_LINES_TO_ADVICE = 6


def advice_near(chunk: LogChunk, row: int, mild_rows: set[int]) -> Quote | None:
    for near in range(row, min(len(chunk.lines), row + _LINES_TO_ADVICE)):
        match = re.search(_ADVICE, chunk.lines[near][:4000].strip())
        if match and near not in mild_rows:
            is_wrapped = not match[0].endswith(tuple(".?!`'\")")) and near + 1 < len(chunk.lines)
            goes_on = is_wrapped and chunk.lines[near + 1].lstrip()[:1].islower()
            quote = chunk.quote(near, near + goes_on, around=match[0])
            # The quote has had its secrets masked where it was cut, so the words come from there.
            if (own := re.search(_ADVICE, quote.text)) and not re.search(_NO_ADVICE, own[0]):
                return replace(quote, text=own[0])
    return None
