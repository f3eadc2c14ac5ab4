"""`ucb run`."""

from argparse import Namespace

from consumer.settings import Settings
from consumer.worker.run import run as run_worker


def run(settings: Settings, arguments: Namespace) -> None:
    run_worker(settings)
