import pytest


@pytest.fixture(autouse=True)
def own_key_and_no_proxy(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
