"""Every `vedette` command in the docs must parse. Those in `sh` blocks also run, unless their page needs a GPU."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import typer.main
from PIL import Image

from tests.export.models import own_networks
from vedette.cli.main import app
from vedette.data import signs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEED_A_GPU = {"gpu.md", "jetson.md"}
BRIEF_RECIPE = """
size = [16, 16]
probes = false
members = {count = 2, width = 4, steps = 20}
watchdog = {autoencoder = false, steps = 10}
scout = {enabled = false}
"""
# The docs' own commands, made brief. Later options win.
PREAMBLE = f"""
set -e
vedette() {{
    case $1 in
        train) set -- "$@" --recipe brief.toml ;;
        bench) set -- "$@" --seconds 0.02 ;;
        demo) set -- "$@" --frames 100 ;;
    esac
    {shlex.quote(sys.executable)} -m vedette "$@"
}}
"""


def commands(page, language=r"\w*"):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    lines = "".join(text for tag, text in blocks if re.fullmatch(language, tag)).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("vedette ")]


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page)])
def test_a_command_and_its_options_exist(line):
    _, name, *words = shlex.split(re.sub(r"[][&|]", " ", line), comments=True)
    parameters = typer.main.get_command(app).commands[name].params
    known = {option for parameter in parameters for option in (*parameter.opts, *parameter.secondary_opts)}
    assert {word for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    classes = signs.KNOWN[-4:]
    for seed, (name, per_class) in enumerate({"photos": 70, "renders": 30, "site": 80, "test": 10}.items()):
        for index, (frame, label) in enumerate(zip(*signs.render(classes, per_class, seed), strict=True)):
            (folder / name / classes[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(folder / name / classes[label] / f"{index}.png")
    (folder / "strangers").mkdir()
    for index, frame in enumerate(signs.render_backgrounds(20, seed=0)):
        Image.fromarray(frame).save(folder / "strangers" / f"{index}.png")
    Image.fromarray(np.flip(frame)).save(folder / "picture.png")
    (folder / "brief.toml").write_text(BRIEF_RECIPE)

    network, example = own_networks.small().eval(), (torch.rand(1, 3, 16, 24),)
    torch.onnx.export(network, example, folder / "a.onnx", verbose=False)
    torch.export.save(torch.export.export(network, example), folder / "b.pt2")
    safetensors.torch.save_file(network.state_dict(), folder / "c.safetensors")
    shutil.copy(own_networks.__file__, folder / "nets.py")
    (folder / "classes.txt").write_text("\n".join(classes))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page, "sh") and page.name not in NEED_A_GPU], ids=lambda page: page.name
)
def test_a_page_s_commands_run(page, users_files, demo_bundle, tmp_path):
    work = shutil.copytree(users_files, tmp_path / "work")
    if page.name != "README.md":  # which trains its own
        shutil.copytree(demo_bundle, work / "model")
    with (tmp_path / "log").open("w") as log:
        script = PREAMBLE + "\n".join(commands(page, "sh"))
        shell = subprocess.Popen(["bash", "-c", script], cwd=work, stdout=log, stderr=log, start_new_session=True)
        try:
            assert shell.wait(600) == 0, (tmp_path / "log").read_text()[-2000:]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # any server that the page left running
