"""`ucb run`."""

import signal
import sys
from argparse import Namespace

from consumer.settings import Settings


def run(settings: Settings, arguments: Namespace) -> None:
    # Loading Numba takes a while, and the worker sets its own handler only after that.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from consumer.worker.run import run as run_worker

    run_worker(settings)
