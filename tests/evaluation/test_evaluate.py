import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import vedette
from tests import browser
from tests.command import output_of
from vedette.bundle import Bundle
from vedette.calibration import fitted_frames
from vedette.calibration.calibrate import change_keep
from vedette.calibration.metrics import separation
from vedette.data import signs
from vedette.errors import InputError
from vedette.evaluation import findings, report
from vedette.evaluation.evaluate import Evaluation
from vedette.evaluation.frame_sets import FrameSets

ODD_NAMES = ["<script>alert(1)</script> $\\frac{", "一時停止", "ممنوع الدخول", "Geschwindigkeitsbeschränkung" * 3]


def test_metrics_by_counting_pairs():
    rng = np.random.default_rng(0)
    is_known = np.arange(500) < 300
    scores, is_right = rng.normal(size=500) + 2 * is_known, is_known & (rng.random(500) < 0.9)
    ahead = scores[is_known, None] > scores[~is_known]
    found = separation(scores, is_known, is_right)
    assert found.auroc == pytest.approx(ahead.mean())
    assert found.oscr == pytest.approx((ahead & is_right[is_known, None]).mean())
    assert found.unknowns_accepted_at_95_kept == (scores[~is_known] >= np.sort(scores[is_known])[15]).mean()
    assert found.unknowns_accepted_at_99_kept == (scores[~is_known] >= np.sort(scores[is_known])[3]).mean()


@pytest.fixture(scope="module")
def run(demo_bundle, cpu_cascade, known_signs, tmp_path_factory):
    """`vedette eval`, with odd names, misfiled frames, a class that the bundle lacks and two unknown sets."""
    folder = tmp_path_factory.mktemp("eval")
    classes = [*ODD_NAMES, *signs.KNOWN[len(ODD_NAMES) :]]
    bundle = shutil.copytree(demo_bundle, folder / "bundle")
    Bundle(bundle, replace(Bundle.open(bundle).manifest, classes=classes)).save()
    frames, labels = known_signs
    labels = np.where(np.arange(len(labels)) < 60, 3, labels)
    zebras = signs.render_backgrounds(10, seed=4)
    numbers = 20 - np.r_[labels, [20] * len(zebras)]
    np.savez(folder / "known.npz", images=np.r_[frames, zebras], labels=numbers, classes=["zebra", *classes[::-1]])
    strangers, kinds = signs.render(signs.UNKNOWN, 30, seed=3)
    files = [f"strangers/{signs.UNKNOWN[kind]}/{row}.png" for row, kind in enumerate(kinds)]
    for file, frame in zip(files, strangers, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(folder / file)
    data = "--known", "known.npz", "--unknown", "strangers", "--backend", cpu_cascade.options.backend
    found = json.loads(output_of("eval", bundle, *data, "--json", "--report", "report.html", cwd=folder))

    def decided(frames):
        renamed = dict(zip(signs.KNOWN, classes, strict=True))
        return [renamed.get(each.label) for each in cpu_cascade.classify(frames)]

    return SimpleNamespace(
        found=found,
        page=folder / "report.html",
        known=list(zip([classes[label] for label in labels], decided(frames), strict=True)),
        strangers=dict(zip(files, decided(strangers), strict=True)),
        zebras=decided(zebras),
    )


def share(labels):
    return pytest.approx(np.mean([bool(label) for label in labels]))


def test_eval_counts_what_classify_decides(run):
    assert run.found["knowns_kept"] == share(label for _, label in run.known)
    assert run.found["accuracy_when_kept"] == share(truth == label for truth, label in run.known if label)
    assert run.found["unknowns_accepted"] == share([*run.strangers.values(), *run.zebras])
    assert 0.9 < run.found["cascade"]["oscr"] < run.found["cascade"]["auroc"] < 1
    for each in run.found["classes"]:
        assert each["kept"] == share(label for truth, label in run.known if truth == each["name"])
    for each in run.found["confused"]:
        assert each["frames"] == run.known.count((each["truth"], each["taken_for"]))
    assert run.found["confused"][0]["truth"] == ODD_NAMES[3]


def test_each_unknown_set_and_class_stands_apart(run):
    assert {each["source"]: each["accepted"] for each in run.found["unknown_sets"]} == {
        "known.npz": share(run.zebras),
        "strangers": share(run.strangers.values()),
    }
    assert {each["name"]: each["accepted"] for each in run.found["unknown_classes"]} == {"zebra": share(run.zebras)} | {
        name: share(label for file, label in run.strangers.items() if f"/{name}/" in file) for name in signs.UNKNOWN
    }
    assert any("'zebra'" in warning for warning in run.found["warnings"])


def test_every_mistake_names_its_file_in_a_report_that_stands_alone(run):
    expected = {f"known.npz, frame {row}": label for row, (truth, label) in enumerate(run.known) if truth != label}
    expected |= {file: label for file, label in run.strangers.items() if label}
    assert {each["file"]: each["label"] for each in run.found["mistakes"]} == expected
    page = run.page.read_text(encoding="utf-8")
    assert all(f">{file}<" in page for file in expected)
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


@pytest.mark.slow
def test_a_browser_shows_whole_names_on_a_phone_too(run):
    with browser.opened(run.page.as_uri()) as (page, console):
        page.locator("summary").first.click()
        assert "(its own)" in page.locator("tr.own").inner_text()
        assert "'zebra'" in page.locator(".warning").last.inner_text()
        for name in ODD_NAMES:
            assert page.locator("section").get_by_text(name, exact=True).first.is_visible()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        # Only the confusion matrix's counts may need scrolling to.
        assert [
            text for text in browser.illegible_texts(page) if not re.search(r"cut off: (\d+|rejected)$", text)
        ] == []
        page.set_viewport_size(browser.PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= browser.PHONE["width"]
        assert page.evaluate("[...document.querySelectorAll('section div')].every(d => d.scrollWidth <= d.clientWidth)")
    assert console == []


def evaluated(cascade, folder, unknown=None, **known):
    np.savez(folder / "known.npz", **{"classes": signs.KNOWN} | known)
    if unknown is not None:
        np.savez(folder / "unknown.npz", images=unknown)
    sets = FrameSets(
        folder / "known.npz", [folder / "unknown.npz"] * (unknown is not None), cascade.bundle.manifest.frame
    )
    evaluation = Evaluation(cascade, sets.known, sets.unknown)
    return evaluation, sets, findings.of(evaluation, sets)


def test_the_table_of_keeps_is_what_calibrate_gives(bundle_copy, cpu_cascade, known_signs, tmp_path):
    frames, labels = (each[::3] for each in known_signs)
    unknown = signs.render(signs.UNKNOWN, 30, seed=3)[0]
    *_, found = evaluated(cpu_cascade, tmp_path, unknown, images=frames, labels=labels)
    table = {each.keep: each for each in found.keeps}
    assert [each.keep for each in found.keeps if each.is_own] == [cpu_cascade.bundle.calibration.keep]
    for keep in (0.8, 0.99):
        change_keep(Bundle.open(bundle_copy), keep)
        with vedette.load(bundle_copy, cpu_cascade.options.backend, early_exit=False) as cascade:
            assert table[keep].knowns_kept == share(each.label for each in cascade.classify(frames))
            assert table[keep].unknowns_accepted == share(each.label for each in cascade.classify(unknown))
    assert 0.999 not in table
    with pytest.raises(InputError, match="needs at least"):
        change_keep(Bundle.open(bundle_copy), 0.999)


def test_a_promise_is_missed_only_beyond_noise(cpu_cascade, known_signs, tmp_path):
    frames, labels = (each[::3] for each in known_signs)
    spoiled = np.r_[signs.render_backgrounds(50, seed=5), frames[50:]]

    def warnings(**known):
        return evaluated(cpu_cascade, tmp_path, **known)[2].warnings

    assert warnings(images=frames, labels=labels) == []
    assert "The promise is missed" in warnings(images=spoiled, labels=labels)[0]
    rows = np.arange(len(frames))
    assert warnings(images=spoiled, labels=np.where(rows < 50, 0, labels), groups=rows.clip(min=49)) == []  # one object


def test_it_needs_no_unknowns(cpu_cascade, known_signs, tmp_path):
    evaluation, sets, found = evaluated(cpu_cascade, tmp_path, images=known_signs[0][:40], labels=known_signs[1][:40])
    summary = evaluation.summary()
    assert (summary.unknown_frames, summary.unknowns_accepted, summary.cascade) == (0, None, None)
    assert summary.accuracy > 0.8
    report.write(evaluation, sets, summary, found, tmp_path / "report.html")
    assert "not measured" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_known_frames_of_none_of_its_classes_are_refused(cpu_cascade, known_signs, tmp_path):
    with pytest.raises(InputError, match="'zebra'"):
        evaluated(cpu_cascade, tmp_path, images=known_signs[0][:2], labels=[0, 1], classes=["zebra", "yak"])


def test_frames_that_it_was_fitted_to_get_a_warning(bundle_copy, cpu_cascade, known_signs, tmp_path):
    frames, labels = (each[:40] for each in known_signs)
    fitted = fitted_frames.record(bundle_copy, frames[:15])
    Bundle(bundle_copy, replace(Bundle.open(bundle_copy).manifest, fitted_frames=fitted)).save()
    with vedette.load(bundle_copy, cpu_cascade.options.backend) as cascade:
        *_, found = evaluated(cascade, tmp_path, images=frames, labels=labels)
    assert "was fitted to 15 of these frames" in found.warnings[-1]
