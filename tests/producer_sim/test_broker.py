import signal
import socket
import subprocess
import sys
import time

import pytest

from consumer import UcbError
from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK, free_port, port_answers
from tests.support.producing import create_topics, read, write


def test_the_broker_dies_with_its_command_and_comes_back_with_its_data(tmp_path):
    port, folder = free_port(), tmp_path / "café, with spaces"
    address = f"{LOOPBACK}:{port}"
    arguments = ["broker", "--port", str(port), "--data-dir", folder]
    with subprocess.Popen(
        [sys.executable, "-m", "producer_sim", *arguments], stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            assert address in command.stdout.readline()
            create_topics(address, {"kept": 1})
            write(address, "kept", [b"one", b"two"])
        finally:
            command.send_signal(signal.SIGKILL)

    deadline = time.monotonic() + 10
    while port_answers(port):
        assert time.monotonic() < deadline, "Kafka outlived its parent"
        time.sleep(0.05)

    with Broker(folder, port):
        assert [message.value() for message in read(address, "kept")] == [b"one", b"two"]
        with pytest.raises(UcbError, match=r"did not start: .*lock"):
            Broker(folder).start()


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UcbError, match=f"port {port} is in use"):
            Broker(tmp_path, port).start()
