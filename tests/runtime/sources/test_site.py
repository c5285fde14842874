import re
import traceback
from pathlib import Path

import pytest

from vedette.errors import InputError
from vedette.runtime.sources import site

GATE = '[cameras.gate]\nurl = "rtsp://me:hunter2@camera.invalid/main"\n'
HIDDEN = '[cameras.gate]\nurl = "rtsp://me:{password}@camera.invalid/main"\n'


def test_the_manuals_file_is_read_as_windows_saves_it(tmp_path, monkeypatch):
    text = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/cameras.md").read_text(), re.DOTALL)[1]
    (tmp_path / "site.toml").write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "belt.password").write_text("é &\n", "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("GATE_PASSWORD", "a/b?#@%")
    gate, belt = site.read(tmp_path / "site.toml").values()
    assert (gate.url, gate.fps, gate.boxes) == ("rtsp://admin:a%2Fb%3F%23%40%25@gate.local/main", 5, None)
    assert belt.url.endswith("pwd=%C3%A9%20%26") and belt.boxes == [(0, 120, 320, 240), (320, 120, 320, 240)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", r"expected a \[cameras.NAME\] table"),
        ('[[cameras]]\nurl = "rtsp://me:hunter2@camera.invalid"', r"expected a \[cameras.NAME\] table"),
        (GATE.replace("cameras", "camera"), "unknown field `camera`"),
        (GATE + GATE, "not TOML.*line 3"),
        (GATE.replace('"', ""), "not TOML.*line 2"),
        (GATE + 'password = "hunter2"', "camera 'gate': got the key 'password'; expected url, password_env"),
        (GATE + "fps = 0", "fps"),
        (GATE + "fps = nan", "fps"),
        (GATE + "boxes = [0, 0, 10, 10]", "boxes"),
        (GATE + "boxes = [[0.1, 0.1, 0.5, 0.5]]", "boxes"),
        (GATE.replace("rtsp", "rtps"), "expected its url to be"),
        (GATE.replace("hunter2", "hunter2/"), "write / as %2F"),
        (GATE + 'password_env = "PATH"', "{password} in its url"),
        (HIDDEN, "{password} in its url"),
        (HIDDEN + 'password_env = "hunter2"', "not set"),
        (HIDDEN + 'password_file = "hunter2"', "No such file"),
        ('[cameras."rtsp://me:hunter2@camera.invalid"]', "camera 1 has a bad name"),
        ('[cameras."a\\nb"]', "camera 1 has a bad name"),
        ("".join(GATE.replace("gate", str(number)) for number in range(257)), "256"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_bad_file_is_refused_with_its_cause_and_no_secret(tmp_path, text, cause):
    (path := tmp_path / "site.toml").write_text(text)
    with pytest.raises(InputError, match=cause) as raised:
        site.read(path)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)).replace(str(tmp_path), "")
