"""For the tests that talk to real servers."""

import json
import sys
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

import numpy as np
import zmq
from prometheus_client.parser import text_string_to_metric_families

import vedette
from bench.service.common import PATIENCE_S, free_port, until
from tests.runtime import faulty_server
from vedette.data import signs
from vedette.runtime.server.process import ServerProcess


@cache
def frames():
    """Known signs, and then scenes with none. The first is well clear of the demo bundle's thresholds."""
    known, _ = signs.render(signs.KNOWN, 3, seed=5)
    with vedette.load(Path(vedette.__file__).parent / "demo_bundle") as cascade:
        scores = cascade.score(known)[0].table
    clearest = scores.argsort(axis=1).argsort(axis=1).min(axis=0).argmax()  # its worst rank is the best
    known[[0, clearest]] = known[[clearest, 0]]
    return np.concatenate([known, signs.render_backgrounds(8, seed=5)])


def marked(fault):
    """A frame on which `faulty_server` misbehaves."""
    return np.full((32, 32, 3), faulty_server.MARKS[fault], np.uint8)


def verdicts(decisions):
    fields = [each if isinstance(each, dict) else {"status": each.status, "label": each.label} for each in decisions]
    return [(each["status"], each["label"]) for each in fields]


class Server(ServerProcess):
    """With metrics, and with an engine that fails or dawdles on marked frames."""

    def __init__(self, bundle, *args, env=None, under=()):
        self.http = f"127.0.0.1:{free_port()}"
        launcher = *under, sys.executable, faulty_server.__file__
        super().__init__(bundle, "--http", self.http, *args, env=env, launcher=launcher)

    def get(self, path):
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"http://{self.http}{path}", timeout=PATIENCE_S) as response:
            return response.read().decode()

    def status_of(self, path):
        """None while nothing listens."""
        try:
            self.get(path)
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None
        return 200

    def metric(self, name, **labels):
        """Summed over the labels that are not given."""
        samples = [each for family in text_string_to_metric_families(self.get("/metrics")) for each in family.samples]
        assert name in {sample.name for sample in samples}
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def wait_until_settled(self):
        until(lambda: self.metric("vedette_in_flight") == 0)


def message(frame, **fields):
    header = {"shape": frame.shape, "dtype": frame.dtype.name, "color": "rgb", **fields}
    return [json.dumps(header).encode(), frame.tobytes()]


def read(source: zmq.Socket, count):
    return [json.loads(source.recv_multipart()[-1]) for _ in range(count)]


def ipc(folder: Path, name):
    return f"ipc://{folder}/{name}"
