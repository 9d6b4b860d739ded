"""make bench: each speed target beside its baseline. Exits 1 if one is missed."""

import argparse
import compileall
import sys

from tabulate import tabulate

from tests.benchmarks.agent import agent, rounds
from tests.benchmarks.deadline import deadline
from tests.benchmarks.deep import bare, full, nccl
from tests.benchmarks.frameworks import frameworks
from tests.benchmarks.jobs import jobs, ranks
from tests.benchmarks.launch import gate, launch
from tests.benchmarks.logs import logs
from tests.benchmarks.many import hosts, merging
from tests.benchmarks.node import node, year
from tests.benchmarks.quick import quick, scaling
from tests.benchmarks.repair import repair
from tests.benchmarks.sharing import sharing
from tests.benchmarks.watching import watch, week
from tests.support.driving import ROOT, Driver, clean_environment

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(quick, scaling, deadline, repair, nccl, full, bare, frameworks, launch, gate, sharing),
        *(logs, jobs, ranks, watch, week, merging, hosts, node, year, agent, rounds),
    )
}
NEED_NO_GPU = {
    "scaling",
    "deadline",
    "logs",
    "ranks",
    "week",
    "merging",
    "hosts",
    "node",
    "year",
    "rounds",
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    parser.add_argument("--floor", help="another script, with its arguments, to compare against")
    parser.add_argument(
        "--tensor", help="a script that takes PRECISION SECONDS, and prints TFLOP/s"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    compileall.compile_dir(ROOT / "gpudoctor", quiet=1)  # as pip does when it installs
    report = Driver(clean_environment()).check().report
    names = options.names or [name for name in BENCHMARKS if name not in ("hosts", "year")]
    if report["gpus"]:
        driver = report["evidence"]["driver"]["version"]
        print(f"{report['gpus'][0]['name']}, driver {driver}, Python {sys.version.split()[0]}")
    elif set(names) - NEED_NO_GPU:
        sys.exit(f"There is no GPU here. These need none: BENCH='{' '.join(sorted(NEED_NO_GPU))}'")
    figures = [figure for name in names for figure in BENCHMARKS[name](options)]
    print(tabulate([figure.row() for figure in figures], ["", "measured", "target", ""]))
    return any(figure.missed for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
