import io
import socket
import traceback

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.command import refusal_of
from tests.runtime.sources.clips import numbered, read, serving, write
from vedette.errors import InputError
from vedette.runtime.sources import names
from vedette.runtime.sources.names import display_name

SECRETS = st.text("QZ7@/?#:&=.% ", max_size=10)


@settings(derandomize=True, max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))
@given(SECRETS, SECRETS, st.sampled_from(["cam", "10.0.0.1:554", "[::1]"]), st.sampled_from("/?#"))
def test_a_name_holds_nothing_but_the_scheme_and_the_host(password, rest, host, separator):
    for user in ("", f"Q:{password}@"):
        assert display_name(f"rtsp://{user}{host}{separator}{rest}").partition("~")[0] in ("rtsp://", f"rtsp://{host}")


def test_names_are_distinct_and_stable_but_cannot_be_worked_out_elsewhere(tmp_path, monkeypatch):
    main, other = (display_name(f"rtsp://admin:old@gate:554/{path}") for path in ("main", "main?channel=2"))
    assert main != other and main.startswith("rtsp://gate:554~")
    names._key.cache_clear()  # as in a new process
    assert display_name("rtsp://admin:new@gate:554/main") == main
    assert [key.stat().st_mode & 0o777 for key in tmp_path.rglob("*.key")] == [0o600]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert display_name("rtsp://admin:old@gate:554/main") != main


def test_a_home_that_cannot_be_written_costs_only_the_names_stability(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert display_name("gst:a") == display_name("gst:a") != display_name("gst:b")
    assert "will change with each run" in caplog.text


def test_the_camera_gets_the_secrets_and_the_frames_do_not():
    content, asked = write(io.BytesIO(), numbered(2)).getvalue(), set()

    def respond(request):
        if "Authorization" not in request.headers:
            return request.start(401, WWW_Authenticate='Basic realm="camera"')
        asked.add((request.path, request.headers["Authorization"]))
        request.start(Content_Length=len(content))
        return request.wfile.write(content)

    path = "/user=a&password=hunter2?user=me@example.com&pwd=hunter2"
    with serving(respond) as url:
        frames = read(url.replace("//", "//me:p@s%2F@") + path)
    assert asked == {(path, "Basic bWU6cEBzLw==")}
    assert [frame.stream.partition("~")[0] for frame in frames] == [url] * 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("http://me:hunter2@{server}/hunter2?hunter2", "404 Not Found"),
        ("HTTP://{server}/" + "hunter2" * 99, "404 Not Found"),
        ("rtsp://me:hunter2@{closed}/hunter2", "Connection refused"),
        ("rtsp://me:hunter2/?#@{closed}/", "write / as %2F"),
        ("rtps://me:hunter2@{closed}/", "source 1 does not exist"),
        ("rtsp:/me:hunter2@{closed}/", "source 1 does not exist"),
        (" rtsp://{closed}/" + "hunter2" * 99, "source 1 does not exist"),
        ("camera.invalid/hunter2", "'camera.invalid' does not exist"),
        ("rtspsrc user-pw=hunter2 ! decodebin", "gst:PIPELINE"),
    ],
    ids=lambda text: text[:30],
)
def test_a_failure_names_its_cause_and_no_secret(source, cause, capfd, caplog):
    with serving(lambda request: request.start(404)) as url, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=cause) as raised:
            read(source.format(server=url.removeprefix("http://"), closed=f"127.0.0.1:{closed.getsockname()[1]}"))
    assert "hunter2" not in f"{traceback.format_exception(raised.value)}{capfd.readouterr()}{caplog.text}"


def test_a_url_in_the_wrong_place_is_not_repeated():
    url = "rtsp://me:hunter2@camera.invalid/"
    for arguments in (["classify", url, "bundle"], ["send", "photo.jpg", "--to", url]):
        assert "hunter2" not in refusal_of(*arguments)
