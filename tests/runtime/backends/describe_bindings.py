"""Prints, as JSON, the docstring of each dotted name in the TensorRT bindings. A missing name is left out."""

import contextlib
import functools
import json
import sys

import tensorrt_bindings

docstrings = {}
for name in sys.argv[1:]:
    with contextlib.suppress(AttributeError):
        docstrings[name] = functools.reduce(getattr, name.split("."), tensorrt_bindings).__doc__ or ""
print(json.dumps(docstrings))
