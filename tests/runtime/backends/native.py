"""What a shared library needs from others."""

import re
import subprocess


def undefined_symbols(library):
    """Those that must exist for it to load, other than the versioned ones of the C and C++ libraries."""
    return re.findall(r"GLOBAL +DEFAULT +UND (\w+)$", _readelf(library, "--dyn-syms"), re.MULTILINE)


def needed_libraries(library):
    return re.findall(r"NEEDED.*\[(.+)\]", _readelf(library, "--dynamic"))


def _readelf(library, option):
    return subprocess.run(["readelf", "--wide", option, library], capture_output=True, text=True, check=True).stdout
