"""A host whose name cannot be found. The C library's look-up is replaced, so nothing leaves this machine."""

import os
import shutil
import subprocess
import sys

import pytest

from tests import toolkit
from tests.runtime.service import PATIENCE_S, frames, verdicts
from vedette import Client
from vedette.runtime.server.process import ServerProcess

NEVER_RETURNS = """
#include <unistd.h>
extern "C" int getaddrinfo(const char *, const char *, const void *, void **) { for (;;) pause(); }
"""
ABSENT = "tcp://camera.invalid:5560"


@pytest.fixture(scope="module")
def stuck_lookups(tmp_path_factory):
    toolkit.require(sys.platform == "linux" and bool(shutil.which("g++")), "it takes Linux and g++")
    library = tmp_path_factory.mktemp("lookups") / "stuck.so"
    subprocess.run(["g++", "-shared", "-fPIC", "-xc++", "-o", library, "-"], input=NEVER_RETURNS, text=True, check=True)
    return {"LD_PRELOAD": str(library)}


def test_it_does_not_stop_a_servers_other_sockets(demo_bundle, stuck_lookups, expected):
    with ServerProcess(demo_bundle, "--in", f"sub+connect:{ABSENT}", env=stuck_lookups) as server:
        try:
            with Client(server.address, timeout_s=PATIENCE_S) as client:
                assert verdicts(client.classify(frames())) == expected
        finally:
            server.process.kill()


def test_it_does_not_keep_a_client_from_its_other_servers(server, stuck_lookups):
    program = "import os, sys, vedette; kept = vedette.Client(sys.argv[1:]); os._exit(len(kept.classify([b''] * 7)))"
    command = [sys.executable, "-c", program, ABSENT, server.address]
    assert subprocess.run(command, env=os.environ | stuck_lookups, timeout=PATIENCE_S).returncode == 7
