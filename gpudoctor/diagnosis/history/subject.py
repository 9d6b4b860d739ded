"""The history's rule, and a history that could not be read or added to."""

from gpudoctor.diagnosis.context import Context
from gpudoctor.diagnosis.history import repeats
from gpudoctor.diagnosis.subject import Gap, Gaps, Subject
from gpudoctor.model.readings import NOT_COLLECTED, Unavailable, got


def _gaps(context: Context) -> Gaps:
    history = context.evidence.history
    if isinstance(history, Unavailable) and history != NOT_COLLECTED:
        yield Gap("history", history.why)
    elif (known := got(history)) and known.not_saved:
        yield Gap("adding this check to the history", known.not_saved)
    if earlier := context.evidence.earlier_tests:
        yield from (Gap("the record of failed tests", why) for why in earlier.problems)


HISTORY = Subject("The history", [repeats], gaps=_gaps)
