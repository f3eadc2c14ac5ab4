"""Ctrl-C and SIGTERM in a command's first moments, sent as it imports a module of our choosing."""

import signal
import subprocess
import sys

import pytest

from producer_sim.processes import LOOPBACK, free_port
from tests.support.workers import Worker, environment

# From a finalizer, where an exception is printed and ignored: the worst place for a signal to land.
INTERRUPTING = """
import runpy, signal, sys
package, module, number = sys.argv[1:4]
del sys.argv[1:4]
signal.signal(signal.SIGINT, signal.default_int_handler)

class Interruption:
    def __del__(self):
        signal.raise_signal(int(number))

def audit(event, arguments):
    if event == "import" and arguments[0] == module:
        Interruption()

sys.addaudithook(audit)
runpy.run_module(package, run_name="__main__")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
@pytest.mark.parametrize(
    ("package", "command", "module", "statuses"),
    [
        ("consumer", "run", "argparse", (0, 0)),
        ("consumer", "run", "numba", (0, 0)),
        ("consumer", "status", "argparse", (130, 143)),
        ("consumer", "check", "msgspec", (130, 143)),
        ("producer_sim", "demo", "argparse", (130, 130)),
        ("producer_sim", "produce", "numpy", (130, 130)),
        ("producer_sim", "produce", "encodings.idna", (130, 130)),  # as it first connects
        ("producer_sim", "simulate", "numba", (130, 130)),
    ],
)
def test_an_early_signal_ends_a_command_in_silence(package, command, module, statuses, number):
    ended = subprocess.run(
        [sys.executable, "-c", INTERRUPTING, package, module, str(number.value), command],
        env=environment(f"{LOOPBACK}:{free_port()}", "unused"),
        capture_output=True,
        timeout=60,
    )
    assert (ended.returncode, ended.stderr) == (statuses[number == signal.SIGTERM], b"")


def test_a_worker_with_no_cache_says_so_and_stops_while_it_compiles():
    worker = Worker(f"{LOOPBACK}:{free_port()}", "unused")
    worker.environment["NUMBA_CACHE_LOCATOR_CLASSES"] = "ZipCacheLocator"  # which finds no folder
    with worker:
        worker.wait_until(lambda: "set NUMBA_CACHE_DIR" in worker.log)
        worker.signal(signal.SIGINT)
        assert worker.wait_exit() == 0
        assert "Traceback" not in worker.log
