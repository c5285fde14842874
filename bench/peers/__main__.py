"""Vedette against its peers, on bundles that bench.protocols trained: python -m bench.peers DATA WORK PROTOCOL...

All sides get the same weights, frames and cores. It prints the tables of docs/benchmarks.md.
"""

import argparse
import logging
from pathlib import Path

from bench.peers import in_process, plot, served
from bench.peers.preparation import Study
from bench.protocols.data import PROTOCOLS
from vedette.bundle import Bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("protocols", nargs="+", choices=PROTOCOLS)
    parser.add_argument("--bundles", type=Path, help="a folder with a bundle for each protocol, in place of WORK")
    parser.add_argument("--plain", type=Path, help="the same, with separate guards and at least those members")
    parser.add_argument("--plot", type=Path, help="a PNG of speed against quality")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each side's turn")
    step = parser.add_mutually_exclusive_group()
    step.add_argument("--prepare", action="store_true", help="quantise and score, which WORK keeps, and time nothing")
    step.add_argument("--served", action="store_true", help="time servers, rather than calls in this process")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bench").setLevel(logging.INFO)

    points_by_protocol, bundles = {}, arguments.bundles or arguments.work
    for name in arguments.protocols:
        bundle, plain = (Bundle.open(folder / name) for folder in (bundles, arguments.plain or bundles))
        study = Study(name, arguments.data, arguments.work, bundle, plain)
        if arguments.prepare:
            print(name, study.ours, *(f"{peer.design}: {peer.quality}" for peer in study.peers), sep="\n")
        elif arguments.served:
            print(served.compare(study, arguments.seconds), flush=True)
        else:
            text, points = in_process.compare(study, arguments.seconds)
            points_by_protocol |= {name: points} if points else {}
            print(text, flush=True)
    if arguments.plot and points_by_protocol:
        plot.draw(points_by_protocol, arguments.plot)
        print(f"![Speed against accuracy and AUROC; the numbers count members]({arguments.plot.name})")


if __name__ == "__main__":
    main()
