"""The live page in a browser, while real RTSP cameras, a reload and the server itself go wrong."""

import re
import signal
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

import vedette
from bench.service import cameras, rig
from tests import browser
from tests.runtime import service
from tests.toolkit import require

NAMES = "gate", "Laderampe_Süd_Förderband_3_Übersicht_links_oben_an_der_Waage", "Склад / بوابة"


@pytest.mark.slow
def test_it_names_what_is_wrong_and_nothing_old_looks_live(demo_bundle, tmp_path):
    require(bool(rig.program("mediamtx")), "run .ci/install-servers")
    (pictures, labels), site = cameras.clearest_signs(demo_bundle), tmp_path / "site.toml"
    with ExitStack() as stack:
        host = f"127.0.0.1:{stack.enter_context(rig.RtspServer(tmp_path)).port}"
        gate, belt, _ = rigs = [
            stack.enter_context(closing(rig.Camera(f"rtsp://{host}/{number}", pictures[number::3], 5, "killed")))
            for number in range(3)
        ]
        table = '[cameras."{}"]\nurl = "rtsp://{}:{{password}}@{}/{}"\npassword_env = "SECRET"\nmax_age_ms = inf\n'
        tables = "".join(table.format(name, rig.USER, host, number) for number, name in enumerate(NAMES))
        site.write_text(tables, "utf-8")
        arguments = "--site", site, "--show-frames"
        server = stack.enter_context(service.Server(demo_bundle, *arguments, env={"SECRET": rig.PASSWORD}))
        page, console = stack.enter_context(browser.opened(f"http://{server.http}/"))
        page.set_viewport_size(browser.PHONE)
        state, cards = page.locator("#state"), page.locator("#rejected .card")

        def cell(name, title):
            return (
                page.locator("tbody tr")
                .filter(has=page.get_by_text(name, exact=True))
                .locator(f"[data-title='{title}']")
            )

        expect(state).to_have_text("waiting for frames, 3 silent")
        expect(cell("gate", "Last frame")).to_have_text("never")
        for camera in rigs:
            camera.fault = None
        expect(state).to_have_text("serving")
        expect(cell("gate", "Frames/s")).to_have_text(re.compile(r"^[45](\.\d)?$"))
        assert set(cell("gate", "Counts by class").locator("bdi").all_inner_texts()) == set(labels[::3])

        gate.fault, belt.fault = "killed", "covered"
        cards.first.click()
        held = cards.first.locator("img").first.get_attribute("src")
        with vedette.Client(server.address) as client:
            assert client.classify([vedette.Frame(b"no picture", stream="phone")])[0].status == "error"
        expect(cell("phone", "Last error")).to_contain_text("expected")
        expect(cell("gate", "State")).to_have_text("silent")
        expect(cell("phone", "State")).to_have_text("ended")
        expect(state).to_contain_text("serving, 1 silent")
        expect(page.locator("tbody th").first).to_have_text("gate")
        expect(cell("gate", "Frames/s")).to_have_text("0")
        expect(cell("gate", "Last frame")).to_have_text(re.compile(r"\d s ago"))
        expect(cell("gate", "Last error")).not_to_be_empty()
        expect(cell(NAMES[1], "Rejected")).to_have_text(re.compile(r"^[1-6]\d%"))
        expect(cell(NAMES[2], "State")).to_have_text("ok")
        expect(cards.first).to_contain_text(re.compile(r"\d s ago"))
        assert cards.first.locator("img").first.get_attribute("src") == held
        page.get_by_role("button", name="Resume").click()
        expect(cards.first).to_contain_text("just now")

        site.write_text(tables + "fps = 'fast'", "utf-8")
        server.reload()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("A reload failed .*fps"))
        assert browser.illegible_texts(page) == [] and "hunter2" not in page.content()
        site.write_text(tables, "utf-8")
        server.reload()
        expect(page.get_by_role("alert")).to_be_hidden()
        assert console == []

        server.process.send_signal(signal.SIGSTOP)  # like a pulled cable, it refuses nothing
        stack.callback(server.process.send_signal, signal.SIGCONT)
        expect(state).to_contain_text("no answer from the server")
        expect(page.locator("[data-title=State]")).to_have_text(["unknown"] * 4)
        expect(page.locator("[data-title='Frames/s']")).to_have_text(["–"] * 4)
        assert "just now" not in page.locator("main").inner_text()
        assert browser.illegible_texts(page) == []
        server.process.send_signal(signal.SIGCONT)
        expect(cell(NAMES[2], "State")).to_have_text("ok")
