"""For tests that need a GPU. Where there is none, test_simulated.py runs them over the simulated driver."""

import pytest

from vedette.runtime.backends.driver import driver_fault


def skip_without_gpu():
    if fault := driver_fault():
        pytest.skip(f"needs a GPU ({fault}); test_simulated.py runs it without one", allow_module_level=True)
    pytest.importorskip("pycuda.driver")
