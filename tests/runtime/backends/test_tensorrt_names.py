"""The stand-in TensorRT, on which the whole backend runs, offers only names and signatures that the real ones have."""

import enum
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.backends.native import needed_libraries, undefined_symbols
from tests.runtime.backends.simulator import tensorrt as stand_in
from tests.toolkit import require

SPELLINGS = {int: "int|SupportsInt|SupportsIndex", bytes: "[bB]uffer", tuple: "tuple|Dims"}  # a tuple converts to Dims


def public_members(owner, prefix=""):
    members = owner.__members__ if isinstance(owner, enum.EnumMeta) else vars(owner)
    for name, member in members.items():
        is_ours = prefix or getattr(member, "__module__", None) == stand_in.__name__
        if is_ours and not name.startswith("_"):
            yield prefix + name, member
            if inspect.isclass(member):
                yield from public_members(member, f"{prefix}{name}.")


OFFERED = dict(public_members(stand_in))
OFFERED |= {f"{name}.__init__": OFFERED[name].__init__ for name in ("Builder", "OnnxParser", "Runtime")}


def accepts(docstring, method):
    """Whether one of the overloads in a pybind11 docstring takes what the stand-in's method takes."""
    ours = list(inspect.signature(method).parameters.values())[1:]
    for overload in re.findall(rf"{method.__name__}\(self: [^,)]+(.*)\) -> ", docstring):
        theirs = re.split(r", (?=\w+: )", overload)[1:]
        patterns = [
            rf"{each.name}: .*\b({SPELLINGS.get(each.annotation, each.annotation.__name__)})\b" for each in ours
        ]
        rest_have_defaults = all(" = " in parameter for parameter in theirs[len(ours) :])
        if len(theirs) >= len(ours) and all(map(re.match, patterns, theirs)) and rest_have_defaults:
            return True
    return False


@pytest.fixture(scope="module", params=["10.3.0", "10.16.1.11", "11.4.0.106"])
def docstrings(request, tmp_path_factory):
    """The bindings are published without their libraries, and import once empty ones take their place."""
    packages, folder = Path(sys.prefix, "tensorrt-bindings", request.param), tmp_path_factory.mktemp("libraries")
    require(packages.is_dir() and bool(shutil.which("gcc")), "no TensorRT bindings; run .ci/install-cuda-checks")
    module = packages / "tensorrt_bindings" / "tensorrt.so"
    symbols = [name for name in undefined_symbols(module) if not re.match("_?Py|dl", name)]
    source = "".join(f"void* {name}(void) {{ return 0; }}\n" for name in symbols)
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", folder / "empty.so"], input=source.encode(), check=True)
    for library in needed_libraries(module):
        if library.startswith("libnv"):
            (folder / library).symlink_to("empty.so")
    python = packages.parent / "python" / "bin" / "python"
    command = [python, "-S", Path(__file__).with_name("describe_bindings.py"), *OFFERED, "BuilderFlag.INVENTED"]
    settings = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(packages)}
    return json.loads(subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True).stdout)


def test_every_name_exists(docstrings):
    assert {"IExecutionContext.execute_async_v3", "ILogger.Severity.ERROR", "nptype"} < OFFERED.keys()
    assert docstrings.keys() == OFFERED.keys()


def test_every_signature_exists(docstrings):
    methods = {name: member for name, member in OFFERED.items() if inspect.isfunction(member) and "." in name}
    assert [name for name, method in methods.items() if not accepts(docstrings[name], method)] == []


def test_a_wrong_signature_would_be_seen(docstrings):
    def set_device_memory(self, memory: int): ...

    def set_tensor_address(self, name: int, memory: int): ...

    for method in (set_device_memory, set_tensor_address):
        assert not accepts(docstrings[f"IExecutionContext.{method.__name__}"], method)
