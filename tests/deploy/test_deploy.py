import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.toolkit import require
from vedette.cli.main import app
from vedette.runtime.backends.driver import jetson_release
from vedette.runtime.server.server import Server

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"


def lint(tool, *arguments):
    path = shutil.which(tool) or shutil.which(tool, path=Path(sys.executable).parent)
    require(path is not None, f"{tool} is not installed; run .ci/install-cuda-checks")
    result = subprocess.run([path, *arguments], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_scripts_pass_shellcheck():
    files = [path for folder in ("deploy", ".ci", "bench/gpu") for path in (REPOSITORY / folder).iterdir()]
    scripts = [path for path in files if path.is_file() and path.read_bytes().startswith(b"#!/usr/bin/env bash")]
    assert DEPLOY / "install-jetson" in scripts
    assert lint("shellcheck", "--external-sources", "--source-path=SCRIPTDIR", *scripts) == (0, "")


def test_the_dockerfile_passes_hadolint():
    assert lint("hadolint", DEPLOY / "Dockerfile") == (0, "")


def test_the_images_commands_pass_the_guard_with_no_open_port(monkeypatch):
    text = (DEPLOY / "Dockerfile").read_text()
    default = json.loads(re.search(r"^CMD (.*)", text, re.MULTILINE)[1])
    examples = [shlex.split(line) for line in re.findall(r" vedette (serve .*)", text)]
    started = []
    monkeypatch.setattr(Server, "run", lambda server: started.append(server))
    monkeypatch.setattr("vedette.runtime.server.logs.configure", lambda as_json: None)
    for command in (default, *examples):
        assert "--insecure" not in command
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert len(started) == 2


def test_the_image_is_built_from_all_that_the_package_names():
    copied = " ".join(re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)).split()
    named = re.findall(
        r'^(?:readme|license-files) = \[?"(.*?)"', (REPOSITORY / "pyproject.toml").read_text(), re.MULTILINE
    )
    assert len(named) == 2 and set(named) <= set(copied)
    assert set(copied) == set(re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.MULTILINE))


def test_the_unit_passes_systemd_analyze(tmp_path):
    unit = tmp_path / "vedette.service"  # a copy, because the check wants the program to exist
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/vedette/bin/vedette", sys.executable))
    status, output = lint("systemd-analyze", "verify", unit)
    assert status == 0, output
    assert unit.name not in output  # a misspelt key is only a warning


@pytest.mark.skipif(bool(jetson_release()), reason="on a Jetson it would install")
def test_the_installer_refuses_other_machines():
    result = subprocess.run([DEPLOY / "install-jetson"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "not a Jetson" in result.stderr


@pytest.fixture
def rebuild(tmp_path):
    """Runs the script beside a `vedette` that notes its arguments and fails on bundles called `bad`."""
    programs, calls = tmp_path / "bin", tmp_path / "calls"
    programs.mkdir()
    calls.touch()
    shutil.copy(DEPLOY / "rebuild-engines", programs)
    (programs / "vedette").write_text(
        f'#!/bin/sh\necho "$1|${{2##*/}}|$3 $4" >> "{calls}"\necho progress\n[ "${{2##*/}}" != bad ]\n'
    )
    (programs / "vedette").chmod(0o755)

    def run(names, *options, folder="bundles"):
        for name in names:
            (tmp_path / "bundles" / name).mkdir(parents=True)
            (tmp_path / "bundles" / name / "manifest.json").touch()
        command = [programs / "rebuild-engines", tmp_path / folder, *options]
        result = subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})
        return result.returncode, result.stdout + result.stderr, calls.read_text().splitlines()

    return run


def test_a_sound_rebuild_is_silent(rebuild):
    assert rebuild(["a", "b c"]) == (0, "", ["build|a|--backend tensorrt", "build|b c|--backend tensorrt"])


def test_one_failure_is_reported_and_does_not_stop_the_rest(rebuild):
    status, output, calls = rebuild(["bad", "good"], "--precision", "fp16")
    assert status == 1
    assert output.endswith("bad failed:\nprogress\n")
    assert calls == ["build|bad|--precision fp16", "build|good|--precision fp16"]


def test_the_folder_may_be_a_bundle(rebuild):
    assert rebuild(["a", "b"], folder="bundles/a") == (0, "", ["build|a|--backend tensorrt"])


def test_no_bundles_is_not_success(rebuild):
    status, output, calls = rebuild([])
    assert (status, calls) == (2, [])
    assert "holds no bundle" in output
