"""The `gpudoctor` command. Each subcommand is a module, imported only when it is used."""

import gc
import os
import signal

INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # Until the subcommand has been imported there is nothing to clean up, and nothing to say.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    gc.set_threshold(100_000)  # importing makes many objects, and next to no garbage
    from gpudoctor.cli.group import run

    try:
        status = run()
    except KeyboardInterrupt:
        status = INTERRUPTED
    os._exit(status)  # a thread may be waiting on a stuck worker, and teardown takes 15 ms
