import subprocess
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest

import vedette
from bench.service import rig
from tests.runtime.service import PATIENCE_S, Server, frames, until
from tests.toolkit import require
from vedette.errors import InputError
from vedette.runtime.server import mqtt, outputs
from vedette.runtime.server.broker import Broker

LOGIN = f"{rig.USER}:{quote(rig.PASSWORD, safe='')}"


@pytest.fixture
def mosquitto():
    require(bool(rig.program("mosquitto") and rig.program("openssl")), "run .ci/install-servers")
    return rig.Mosquitto


def test_a_url_is_read_and_is_shown_without_its_login(tmp_path):
    (tmp_path / "secret").write_text("hunter2\n")
    broker = outputs.parse(f"mqtts://me%40home@[::1]/plant/line%201/?password_file={tmp_path}/secret")
    assert (broker.user, broker.password, str(broker)) == ("me@home", "hunter2", "mqtts://[::1]:8883/plant/line 1")
    assert "hunter2" not in repr(broker) and str(outputs.parse("mqtt://me:p@ss@hub")) == "mqtt://hub:1883/vedette"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mqtt://me:hunter2/@hub.invalid", "write / as %2F"),
        ("mqtt://me:1/hunter2@hub.invalid", "write / as %2F"),
        ("mqtt://me:hunter2", "bad MQTT URL"),
        ("mqtt://hub.invalid:99999", "bad MQTT URL"),
        ("mqt://me:hunter2@hub.invalid", "a user or a password"),
        ("tcp://me:hunter2@hub.invalid:1883", "a user or a password"),
        ("mqtt://me@hub.invalid?password=hunter2", "KEY of password_env"),
        ("mqtt://me@hub.invalid?password_env=hunter2", "not set"),
        ("mqtt://hub.invalid?password_env=PATH", "USER@HOST"),
        ("mqtt://hub.invalid?ca=ca.pem", "only with mqtts"),
        ("mqtt://hub.invalid/a/+", "prefix"),
        ("mqtt://hub.invalid/a%00", "prefix"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_no_secret(url, cause):
    with pytest.raises(InputError, match=cause) as raised:
        outputs.parse(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.slow
def test_a_full_backlog_gives_up_the_oldest_decisions_and_no_event(mosquitto, tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "BACKLOG_BYTES", 100_000)
    with mosquitto(tmp_path) as broker, closing(rig.Subscriber(broker.port)) as reader:
        broker.stop()
        with closing(mqtt.MqttOutlet(Broker.parse(f"mqtt://{LOGIN}@127.0.0.1:{broker.port}/a"))) as outlet:
            for number in range(1000):
                outlet.send((b"accepted/gate/" if number % 10 else b"track/gate/",), b'{"seq": %d}' % number)
            assert 90_000 < outlet.held_bytes <= 100_000
            broker.start()
            until(lambda: not outlet.held_bytes)
        until(lambda: ("a/status", b"offline") in reader.messages)
    events, decisions = ([each["seq"] for each in reader.under(f"a/{kind}/gate")] for kind in ("track", "accepted"))
    assert events == list(range(0, 1000, 10))
    assert decisions == [number for number in range(1000) if number % 10][outlet.undeliverable :] != []


@pytest.mark.slow
def test_tls_a_login_names_as_text_and_the_last_will(mosquitto, demo_bundle, tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    with (
        mosquitto(
            tmp_path, f"cafile {cert}", f"certfile {cert}", f"keyfile {key}", "require_certificate true"
        ) as broker,
        closing(rig.Subscriber(broker.port, ca_certs=cert, certfile=cert, keyfile=key)) as reader,
    ):
        place, tls = f"127.0.0.1:{broker.port}", f"ca={cert}&cert={cert}&key={key}"
        arguments = [
            *("--out", f"mqtts://{LOGIN}@{place}/all?{tls}"),
            *("--events", f"mqtts://{LOGIN}@{place}/events?{tls}"),
            *("--out", f"mqtts://{rig.USER}:hunter2@{place}/wrong?{tls}"),
            *("--out", f"mqtts://{LOGIN}@{place}/untrusted"),
        ]
        with Server(demo_bundle, *arguments) as server, vedette.Client(server.address, timeout_s=PATIENCE_S) as client:
            names = ["a/+/#", "$SYS\0", "é", None]
            client.classify([vedette.Frame(frames()[0], stream=name) for name in names])
            until(
                lambda: (
                    len(reader.under("all/accepted/")) == len(names) and ("events/status", b"online") in reader.messages
                )
            )
            until(lambda: "Not authorized" in server.log and "certificate verify failed" in server.log)
            assert "hunter2" not in server.log + server.get("/metrics")
            server.process.kill()
            until(lambda: {("all/status", b"offline"), ("events/status", b"offline")} <= set(reader.messages))
    streams = {f"all/accepted/{name}" for name in ("a%2F%2B%2F%23", "%24SYS%00", "%C3%A9", "")}
    assert {topic for topic, _ in reader.messages} == {"all/status", "events/status", *streams}
