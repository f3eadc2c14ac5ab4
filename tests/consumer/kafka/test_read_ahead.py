import random
import socket

import pytest

from consumer import DecisionClient
from consumer.kafka import read_ahead
from tests.support.publishing import Publisher
from tests.support.watched import decision


@pytest.mark.parametrize("size", [1, 4096, 4097, 50_000])
def test_small_reads_give_every_byte_and_then_block_or_end(size):
    sent, (near, far) = random.Random(size).randbytes(size), socket.socketpair()
    with read_ahead._read_ahead(read_ahead._Socket(fileno=near.detach())) as sock:
        sock.setblocking(False)
        with far:
            far.sendall(sent)
            assert b"".join(sock.recv(4096) for _ in range(0, size, 4096)) == sent
            with pytest.raises(BlockingIOError):
                sock.recv(4096)
        assert sock.recv(4096) == b""


def test_a_users_own_proxy_stays():
    options = {"proxy_url": "socks5://127.0.0.1:1080"}
    assert read_ahead.reading_ahead(options) == options


def test_a_client_takes_its_decisions_in_large_reads(broker, name, monkeypatch):
    sizes, buffer = [], read_ahead.BytesIO
    monkeypatch.setattr(read_ahead, "BytesIO", lambda d=b"": sizes.append(len(d)) or buffer(d))
    Publisher(broker.address, name).create().publish(*(decision(f"e{n}", 10) for n in range(200)))
    with DecisionClient(broker.address, name=name) as client:
        assert client.wait_ready(60) and len(client.decisions()) == 200
    assert max(sizes) > 4096
