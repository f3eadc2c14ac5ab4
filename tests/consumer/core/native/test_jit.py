import os
import subprocess
import sys

import pytest

MODULE = """
from consumer.core.native import jit

@jit.kernel
def double(number):
    return 2 * number

print(double(21), jit.uncached)
"""


@pytest.fixture
def run(tmp_path, pytestconfig):
    """Runs a kernel whose install and home cannot be written to, even by root."""
    (tmp_path / "doubling.py").write_text(MODULE)
    for blocked in "__pycache__", "home":
        (tmp_path / blocked).write_text("a file, so no folder can be made here")
    variables = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(pytestconfig.rootpath)}
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}

    def run(**more):
        command = [sys.executable, tmp_path / "doubling.py"]
        environment = inherited | variables | more
        return subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT).decode()

    return run


def test_a_kernel_runs_with_nowhere_to_cache_it(run):
    assert run() == "42 ['double']\n"


def test_a_cache_is_read_only_if_nobody_else_could_have_written_it(run, tmp_path):
    cache = tmp_path / "cache"
    assert run(NUMBA_CACHE_DIR=str(cache)) == "42 []\n"
    [index] = cache.glob("*/*.nbi")
    index.write_text("reading this would fail")
    index.parent.chmod(0o777)
    assert run(NUMBA_CACHE_DIR=str(cache)) == "42 ['double']\n"
