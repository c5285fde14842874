"""Opening a page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile

from tests.toolkit import require

_QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"


def render(url):
    """The page's HTML after its scripts have run, and the lines of its console."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(bool(chromium), "Chromium is not on PATH")
    flags = [f"--{flag}" for flag in _QUIET.split()] + ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--headless", "--no-proxy-server", "--enable-logging=stderr", "--virtual-time-budget=900", "--dump-dom"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [chromium, *flags, f"--user-data-dir={profile}", url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return result.stdout, [line for line in result.stderr.splitlines() if ":CONSOLE" in line]
