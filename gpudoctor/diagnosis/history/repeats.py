"""The rule about a GPU's past."""

from shlex import quote

from gpudoctor.diagnosis.context import Context, ref
from gpudoctor.diagnosis.history.episodes import repeats
from gpudoctor.diagnosis.rule import Claim, Claims, Rule
from gpudoctor.model.history import History
from gpudoctor.model.readings import got
from gpudoctor.text.units import DAY, count_text

_MOST_SHOWN = 5


@Rule("repeat-offender", action="inspect-hardware")
def repeat_offender(context: Context) -> Claims:
    """The GPU keeps failing, though it may test clean now.

    What was seen: In the history, a hardware error in three episodes within 30 days. A reboot, a
    reset or three quiet hours part episodes. An application's Xids are none.
    Why it matters: Each reboot makes it look well, and it then ends another job.
    What to do: Have it replaced. After a repair that keeps the card, run `gpudoctor history
    --clear` on it. The finding holds until then.
    When this is wrong: The slot, the power supply or the driver may be what fails.
    Sources: The history file; gpud's and NVSentinel's rules for errors that return.
    """
    history = got(context.evidence.history) or History()
    for gpu in context.gpus:
        if run := repeats([one for one in history.episodes if one.part == gpu.uuid]):
            days = count_text(int((run[-1].time - run[0].time) // DAY) + 1, "day")
            yield Claim(
                f"It has had a hardware error in {len(run)} episodes within {days}.",
                [ref(gpu)],
                seen=[f"{n}. {one.date}: {one.summary}" for n, one in enumerate(run, 1)][
                    -_MOST_SHOWN:
                ],
                advice="Have it replaced; the first command gathers the evidence. After a repair "
                "that keeps the card, run the second:",
                commands=[
                    f"gpudoctor check{_option(context)} --report bundle:ticket.tar.gz",
                    f"gpudoctor history{_option(context)} --clear {gpu.uuid}",
                ],
                facts={"episodes": len(run)},
            )


def _option(context: Context) -> str:
    return f" --history {quote(context.request.history)}" if context.request.history else ""
