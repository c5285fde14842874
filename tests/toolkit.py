"""Checks that need NVIDIA's libraries, a compiler, a browser or a server are optional locally and compulsory in CI."""

import os

import pytest


def require(condition: bool, reason: str) -> None:
    """Unless `condition` holds, skip the test or module, or fail it if VEDETTE_REQUIRE_CUDA_CHECKS=1."""
    if condition:
        return
    if os.environ.get("VEDETTE_REQUIRE_CUDA_CHECKS") == "1":
        pytest.fail(f"{reason}, and VEDETTE_REQUIRE_CUDA_CHECKS=1 forbids skipping", pytrace=False)
    pytest.skip(reason, allow_module_level=True)
