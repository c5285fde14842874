"""The GPU tests, through real PyCUDA and cuda-bindings, over the simulated driver."""

import pytest

from tests.runtime.backends.simulator.build import compile_driver, run_python

FORGETFUL_PROGRAM = """
import threading
from vedette.runtime.backends.cuda.backend import CudaBackend

class Backend(CudaBackend):
    identity = load = None

kept = [Backend((12, 12, 1), 1)]
thread = threading.Thread(target=lambda: kept.append(Backend((12, 12, 1), 1)))
thread.start()
thread.join()
"""


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_driver(folder)
    return folder


@pytest.mark.slow
def test_the_gpu_tests_and_fault_scenarios_pass(driver_folder, tmp_path):
    files = (
        "tests/runtime/backends/test_device.py",
        "tests/runtime/backends/test_backends.py",
        "tests/runtime/backends/simulator/scenarios.py",
    )
    options = [
        "-q",
        "-p",
        "tests.runtime.backends.simulator.plugin",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'runs'}",
    ]
    slow_on_a_cpu = ["-k", "not full_hd"]  # the kernels' own tests cover it
    result = run_python(driver_folder, "-m", "pytest", *options, *slow_on_a_cpu, *files)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1], result.stdout


def test_a_process_that_never_closes_its_backends_exits_cleanly(driver_folder):
    result = run_python(driver_folder, "-c", FORGETFUL_PROGRAM)
    assert (result.returncode, result.stderr) == (0, "")
