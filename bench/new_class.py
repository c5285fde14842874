"""From rejects to a new class, with the real commands: python -m bench.new_class PHOTOS BUNDLE WORK_FOLDER

PHOTOS has train/, test/ and unknown/, and BUNDLE was trained on the first. Half of the test photos are streamed with
30 photos of an unknown class among them. The other photos of both kinds then judge the new bundle.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.markdown import table
from bench.service.common import until
from vedette import Client, Frame
from vedette.data import layouts
from vedette.runtime.server.process import ServerProcess

_STREAMED_UNKNOWN = 30


def command(*arguments: object, check: bool = True) -> tuple[int, float]:
    """Its exit status and its seconds."""
    began_s = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "vedette", *map(str, arguments)], stdout=sys.stderr, check=check)
    return done.returncode, time.monotonic() - began_s


def lost_over_a_reload(server: ServerProcess, photo: bytes) -> str:
    enough, counter = threading.Event(), itertools.count()

    def frames():
        while not enough.wait(0.05):
            next(counter)
            yield photo

    def stream() -> int:
        with Client(server.address, timeout_s=120) as client:
            return sum(each.status in ("accepted", "rejected") for each in client.stream(frames()))

    with ThreadPoolExecutor(1) as pool:
        decided = pool.submit(stream)
        time.sleep(1)
        server.reload()
        time.sleep(1)
        enough.set()
        return f"{decided.result()} of {next(counter)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "bundle", "work"):
        parser.add_argument(name, type=Path)
    photos, old, work = (path.resolve() for path in vars(parser.parse_args()).values())
    known = layouts.files_by_class(photos / "test")
    name, strangers = next(iter(layouts.files_by_class(photos / "unknown").items()))
    streamed = [(path, "known") for paths in known.values() for path in paths[::2]]
    streamed += [(path, "stranger") for path in strangers[:_STREAMED_UNKNOWN]]
    judged = {label: paths[1::2] for label, paths in known.items()} | {name: strangers[_STREAMED_UNKNOWN:]}
    for label, paths in judged.items():
        (work / "test" / label).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, work / "test" / label)

    live, new, rejected = work / "live", work / "new", work / "rejected"
    live.symlink_to(old)
    with (
        ServerProcess(live, "--save-rejected", str(rejected)) as server,
        Client(server.address, timeout_s=120) as client,
    ):
        shuffled = (streamed[row] for row in np.random.default_rng(0).permutation(len(streamed)))
        decisions = client.classify([Frame(path.read_bytes(), stream=kind) for path, kind in shuffled])
        until(lambda: len(list(rejected.glob("*.png"))) == sum(each.status == "rejected" for each in decisions))
        saved = len(list(rejected.glob("*-stranger.*")))
        _, sort_s = command("sort", rejected, "--out", work / "sorted")
        group = list((work / "sorted" / "group-01").iterdir())
        in_group = sum("-stranger." in path.name for path in group)

        shutil.copytree(work / "sorted" / "group-01", shutil.copytree(photos / "train", work / "data") / name)
        _, train_s = command("train", work / "data", "--from", old, "--out", new)
        status, _ = command("compare", old, new, "--known", work / "test", check=False)
        live.unlink()
        live.symlink_to(new)
        decided = lost_over_a_reload(server, strangers[0].read_bytes())
        labels = {
            key: [each.label for each in client.classify([p.read_bytes() for p in ps])] for key, ps in judged.items()
        }

    right = sum(given.count(label) for label, given in labels.items())
    wrong = sum(len(given) - given.count(None) for given in labels.values()) - right
    total = sum(map(len, labels.values()))
    rows = [
        ["Photos of the unknown class saved", f"{saved} of {_STREAMED_UNKNOWN}"],
        ["Of those, in the largest group", f"{in_group}, with {len(group) - in_group} others"],
        ["`sort`, and `train --from`", f"{sort_s:.0f} s, and {train_s:.0f} s"],
        ["`compare`'s exit status", status],
        ["Frames decided across the reload", decided],
        ["Then labelled right, and wrongly", f"{right / total:.1%} and {wrong / total:.1%} of {total}"],
        ["Of the new class, labelled right", f"{labels[name].count(name)} of {len(labels[name])}"],
    ]
    print(table([f"Adding `{name}`", ""], rows))


if __name__ == "__main__":
    main()
