import os
from pathlib import Path

import pytest

import vedette

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def engine_cache(tmp_path_factory):
    """One cache for the whole run, shared with child processes, and never the user's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VEDETTE_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def demo_bundle():
    return Path(vedette.__file__).parent / "demo_bundle"
