import os

import pytest

from consumer.cli.main import main
from tests.support.workers import environment


@pytest.fixture
def ucb(broker, name, monkeypatch, capsys):
    """Runs a command, and returns its status and all that it printed."""
    monkeypatch.setattr(os, "environ", environment(broker.address, name))

    def run(*arguments, **settings):
        os.environ.update({f"UCB_{key.upper()}": str(value) for key, value in settings.items()})
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run
