"""Runs the service's endurance figures against a real server, and prints them as a Markdown table."""

import argparse
import os
import sys
from pathlib import Path

import vedette
from bench.service import cameras, garbage, overload, page, restarts, soak, trace
from bench.service.common import Workload
from vedette.runtime.backends import cpu

FIGURES = {
    "soak": lambda work, args: soak.run(work, args.frames),
    "overload": lambda work, args: overload.run(work, args.seconds),
    "page": lambda work, args: page.run(work, args.seconds, args.rounds),
    "restarts": lambda work, args: restarts.run(work, args.cycles),
    "garbage": lambda work, args: garbage.run(work, args.messages),
    "cameras": lambda work, args: cameras.run(work),
    "trace": lambda work, args: trace.run(work),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.service", description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=f"{', '.join(FIGURES)}; by default, all")
    parser.add_argument("--bundle", type=Path, default=Path(vedette.__file__).parent / "demo_bundle")
    parser.add_argument("--frames", type=int, default=5_000_000, help="in the soak")
    parser.add_argument("--seconds", type=float, default=3.0, help="of each run in the overload and the page")
    parser.add_argument("--rounds", type=int, default=10, help="of the page's three runs")
    parser.add_argument("--cycles", type=int, default=50, help="of kills, and again of reloads")
    parser.add_argument("--messages", type=int, default=100_000, help="bad ones")
    args = parser.parse_args()
    if unknown := set(args.figures) - set(FIGURES):
        parser.error(f"no figure is called {min(unknown)}")

    work = Workload.of(args.bundle)
    print(f"Bundle {work.bundle_id}, {work.engine}, {cpu.description()}, {os.cpu_count()} cores.\n")
    print("| Figure | Measured | Target | Met |\n|---|---|---|---|")
    all_met = True
    for name in args.figures or FIGURES:
        for row in FIGURES[name](work, args):
            print(f"| {row.figure} | {row.measured} | {row.target} | {'yes' if row.met else '**no**'} |", flush=True)
            all_met &= row.met
    sys.exit(not all_met)


main()
