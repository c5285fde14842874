"""Vedette against its peers, on a bundle that bench.protocols trained: python -m bench.peers DATA_FOLDER WORK_FOLDER

All sides get the same weights, thresholds, frames and cores. It prints the tables of docs/benchmarks.md.
"""

import argparse
import logging
from pathlib import Path

import numpy as np

from bench.peers import in_process, served
from bench.peers.in_process import Workload
from bench.protocols.data import PROTOCOLS
from vedette.bundle import Bundle


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--protocol", choices=PROTOCOLS, default="signs")
    parser.add_argument("--bundle", type=Path, help="in place of the protocol's, such as one with fewer members")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each side's turn")
    parser.add_argument("--no-servers", action="store_true", help="compare only in process")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bench").setLevel(logging.INFO)

    protocol, folder = PROTOCOLS[arguments.protocol], arguments.bundle or arguments.work / arguments.protocol
    known, unknown = protocol.test_frames(arguments.data, arguments.work, Bundle.open(folder).manifest)
    frames, truth = np.concatenate([known.frames, unknown]), np.r_[known.labels, np.full(len(unknown), -1)]
    orders = {
        name: np.random.default_rng(0).permutation(count)
        for name, count in (("Known", len(known)), ("Mix", len(frames)))
    }
    workloads = {name: Workload(frames[order], truth[order]) for name, order in orders.items()}

    print(in_process.compare(folder, protocol.recipe, workloads, arguments.rounds, arguments.seconds), flush=True)
    if not arguments.no_servers:
        print(served.compare(folder, workloads, arguments.seconds))


if __name__ == "__main__":
    main()
