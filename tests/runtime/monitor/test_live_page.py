import base64
import http.client
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import vedette
from tests import browser
from tests.runtime import service
from vedette import images
from vedette.bundle import Bundle
from vedette.data import datasets
from vedette.errors import InputError
from vedette.runtime.frame import Frame
from vedette.runtime.monitor import gallery, live
from vedette.runtime.server.server import Server, Settings

HOSTILE_CLASS = "</script><img src=x onerror=console.log(1)>"
HOSTILE_STREAM = '../"><script>console.log(2)</script>&amp;\u202e止' + "_long" * 30


@pytest.fixture(scope="module")
def showing(demo_bundle, tmp_path_factory):
    """A server that shows and saves frames, and its decisions on `service.frames()`."""
    folder = tmp_path_factory.mktemp("live")
    bundle = Bundle.open(shutil.copytree(demo_bundle, folder / "bundle"))
    classes = [HOSTILE_CLASS + name for name in bundle.manifest.classes]
    Bundle(bundle.folder, replace(bundle.manifest, classes=classes)).save()
    with service.Server(bundle.folder, "--show-frames", "--save-rejected", str(folder / "rejected")) as server:
        with vedette.Client(server.address) as client:
            server.decisions = list(client.stream(Frame(frame, stream=HOSTILE_STREAM) for frame in service.frames()))
        server.wait_until_settled()
        service.until(lambda: sum(each["frames"] for each in state(server)["live"]["exits"]) == len(server.decisions))
        server.bundle, server.saved = bundle, folder / "rejected"
        yield server


def state(server):
    return json.loads(server.get("/live.json"))


def rejected_rows(server):
    return [row for row, decision in enumerate(server.decisions) if decision.status == "rejected"]


def test_the_numbers_are_those_of_the_decisions(showing):
    shown, decisions = state(showing)["live"], showing.decisions
    exits = {each["name"].split()[-1]: each["frames"] for each in shown["exits"] if each["frames"]}
    assert exits == Counter(each.reason or "accepted" for each in decisions)
    for chart in shown["scores"]:
        assert sum(chart["counts"]) == sum(chart["check"] in each.scores for each in decisions)
    latencies_ms = [each.latency_ms for each in decisions]
    charted_ms = [ms for sample in shown["history"] for ms in sample["latency_ms"] or ()]
    assert min(latencies_ms) <= min(charted_ms) <= max(charted_ms) <= max(latencies_ms)
    assert set(shown["drift"]["shifts"].values()) == {None}


def test_a_rejected_frame_comes_with_the_reconstruction_that_was_scored(showing):
    newest = rejected_rows(showing)[::-1][: gallery.SHOWN_FRAMES]
    for row, card in zip(newest, state(showing)["frames"]["rejected"], strict=True):
        views = {name: images.decode(base64.b64decode(url.split(",")[1])) for name, url in card["pictures"].items()}
        assert np.array_equal(views["frame"], service.frames()[row])
        score = vedette.ssim(views["target"][None], views["rebuilt"][None])[0]
        assert score == pytest.approx(showing.decisions[row].scores["ssim"], abs=1e-3)


def test_a_browser_draws_it_legibly_and_names_stay_text(showing):
    labels = Counter(each.label for each in showing.decisions if each.label)
    newest = showing.decisions[rejected_rows(showing)[-1]]
    with browser.opened(f"http://{showing.http}/") as (page, console):
        page.get_by_label("every class").check()
        expect(page.locator("tbody th bdi")).to_have_text([HOSTILE_STREAM])
        counts = [f"{label}\u00a0×{count}" for label, count in labels.most_common()]
        assert sorted(page.locator("tbody .legend > span").all_inner_texts()) == sorted(counts)
        classes = [HOSTILE_CLASS + name for name in showing.bundle.manifest.classes]
        expect(page.locator("#classes div")).to_have_text([f"{label}{labels[label]}" for label in classes])
        expect(page.locator("#bundle")).to_contain_text(f"Verdict: {showing.bundle.manifest.quality.grade}")
        expect(page.locator("#scores svg")).to_have_count(len(showing.bundle.manifest.checks))

        cards = page.locator("#rejected .card")
        assert page.locator("img").count() == gallery.SHOWN_FRAMES + 4 * cards.count()
        check, score, threshold = re.search(r"(\w+) (\S+), needs (\S+)", cards.first.inner_text()).groups()
        actual = newest.scores[check], showing.bundle.calibration.thresholds[check]
        assert check == newest.reason and (float(score), float(threshold)) == pytest.approx(actual, rel=0.01)
        assert browser.illegible_texts(page) == []
        assert set(re.findall(r'(?:src|href)="(\w*)', page.content())) == {"data"}
    assert console == []


def test_the_page_is_refused_under_another_sites_name(showing):
    def get(path, host):
        connection = http.client.HTTPConnection(showing.http)
        connection.request("GET", path, headers={"Host": host})
        return connection.getresponse()

    assert [get(path, "other.example").status for path in ("/", "/live.json", "/healthz")] == [403, 403, 200]
    assert get("/", "localhost:80").headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'sha")


def test_the_server_saves_exactly_the_rejected_frames(showing):
    rows = rejected_rows(showing)
    service.until(lambda: showing.metric("vedette_rejected_files_total", result="saved") == len(rows))
    assert np.array_equal(datasets.load(showing.saved, showing.bundle.manifest.frame).frames, service.frames()[rows])


def test_streams_are_listed_and_frames_are_private_by_default(server):
    with vedette.Client(server.address) as client:
        client.classify(service.frames())
        client.classify([Frame(service.frames()[0], stream="yard")])
    service.until(lambda: any(each["name"] == "yard" for each in state(server)["live"]["cameras"]))
    assert state(server)["frames"] is None


@pytest.mark.parametrize("scores", [[], [0.5] * 3, [-4, 0.29999, 0.3, 0.30001, 9]])
def test_no_bin_straddles_the_threshold(scores):
    chart = live.histogram(scores, 0.3, [0.5] * 9)
    centres = chart["start"] + (np.arange(len(chart["counts"])) + 0.5) * chart["bin_width"]
    assert np.array(chart["counts"])[centres < 0.3].sum() == sum(score < 0.3 for score in scores)
    assert sum(chart["counts"]) == len(scores)


@pytest.mark.parametrize(("setting", "remedy"), [({"show_frames": True}, "--http"), ({"quota_mb": 5}, "--save-rej")])
def test_an_option_that_would_do_nothing_is_refused(setting, remedy):
    with pytest.raises(InputError, match=remedy):
        Server(None, Settings(**setting))
