import copy
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from typer.testing import CliRunner

from tests.command import command
from vedette.cli.main import app
from vedette.runtime.client.client import Client
from vedette.runtime.server.server import Server
from vedette.runtime.transport import keys

OBJECTS = list(yaml.safe_load_all((Path(__file__).parents[2] / "deploy" / "kubernetes.yaml").read_text()))
FLEET, SERVICE, BUDGET, POLICY = OBJECTS
POD = FLEET["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]
PORTS = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
KUBERNETES = "1.35"


@pytest.mark.parametrize("each", OBJECTS, ids=lambda each: each["kind"])
def test_it_fits_kubernetes_own_schema(each):
    kubernetes_validate.validate(each, KUBERNETES, strict=True)
    misspelt = copy.deepcopy(each)
    misspelt["spec"]["selecter"] = {}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, KUBERNETES, strict=True)


def test_its_parts_name_each_other():
    selectors = FLEET["spec"]["selector"], BUDGET["spec"]["selector"], POLICY["spec"]["podSelector"]
    for labels in (SERVICE["spec"]["selector"], *(selector["matchLabels"] for selector in selectors)):
        assert labels == POD["metadata"]["labels"]
    assert FLEET["spec"]["serviceName"] == SERVICE["metadata"]["name"]
    assert {port["targetPort"]: port["port"] for port in SERVICE["spec"]["ports"]} == PORTS
    assert {port["port"] for rule in POLICY["spec"]["ingress"] for port in rule["ports"]} == set(PORTS)
    assert {each["name"] for each in CONTAINER["volumeMounts"]} == {each["name"] for each in POD["spec"]["volumes"]}


def test_its_command_passes_the_guard(monkeypatch):
    started = []
    monkeypatch.setattr(Server, "run", lambda server: started.append(server))
    monkeypatch.setattr("vedette.runtime.server.logs.configure", lambda as_json: None)
    assert CliRunner().invoke(app, CONTAINER["args"], catch_exceptions=False).exit_code == 0
    assert len(started) == 1


@pytest.mark.slow
def test_its_command_answers_its_probes_and_a_client(demo_bundle, mixed_frames, tmp_path):
    """With the volumes under a folder, laid out as the kubelet does it, and on loopback."""
    mounts = {each["name"]: tmp_path / each["mountPath"][1:] for each in CONTAINER["volumeMounts"]}
    keys.create(tmp_path / "made", ["gate"])
    shutil.copytree(demo_bundle, mounts["bundles"] / "v1")
    shutil.copytree(tmp_path / "made/server/allowed", mounts["allowed"] / "..data")
    (mounts["allowed"] / "gate.key").symlink_to("..data/gate.key")
    shutil.copy(tmp_path / "made/server/server.key_secret", mounts["key"])
    with ExitStack() as held:
        free = {port: held.enter_context(socket.create_server(("127.0.0.1", 0))) for port in PORTS.values()}
        hosts = {port: f"127.0.0.1:{each.getsockname()[1]}" for port, each in free.items()}
    arguments = [re.sub(r"0\.0\.0\.0:(\d+)", lambda found: hosts[int(found[1])], each) for each in CONTAINER["args"]]
    arguments = [re.sub(r"(^|=)/", rf"\1{tmp_path}/", each) for each in arguments]
    environment = os.environ | {each["name"]: each["value"] for each in CONTAINER["env"]}

    def passes(probe):
        request = CONTAINER[probe]["httpGet"]
        url = f"http://{hosts[PORTS[request['port']]]}{request['path']}"
        asked = urllib.request.Request(url, headers={"Host": "pod:9100"})
        with suppress(OSError), urllib.request.urlopen(asked, timeout=30):
            return True
        return False

    with subprocess.Popen(command(*arguments), env=environment) as server:
        try:
            deadline_s = time.monotonic() + 300
            while not all(map(passes, ("startupProbe", "livenessProbe", "readinessProbe"))):
                assert server.poll() is None and time.monotonic() < deadline_s
                time.sleep(0.2)
            with Client(f"tcp://{hosts[PORTS['frames']]}", keys=tmp_path / "made/gate") as client:
                assert {each.status for each in client.stream(mixed_frames[:50])} == {"accepted", "rejected"}
        finally:
            server.terminate()
    assert server.returncode == 0
