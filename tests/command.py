"""Running `vedette` as a user does."""

import subprocess
import sys


def command(*arguments):
    return [sys.executable, "-m", "vedette", *map(str, arguments)]


def output_of(*arguments, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal_of(*arguments, **options):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line
