"""Sockets that read ahead, for a stock client of kafka-python.

The library asks its socket for 4 KiB at a time. Each call gives up the GIL, and beside a busy
thread it takes milliseconds to get that back. These sockets answer most calls from memory. The
library reads on until it would block, so nothing is left behind when it next waits.

They come in through two of its options: a scheme of `proxy_url`, and `ssl_context`.
"""

import socket
import ssl
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from kafka.net.inet import KafkaNetSocket

_READ_BYTES = 1 << 20
_SCHEME = "ucb-read-ahead"


def reading_ahead(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options to add to these."""
    if context := options.get("ssl_context"):
        return {"ssl_context": _Context(context)}
    return {"proxy_url": options.get("proxy_url") or f"{_SCHEME}://"}


def _read_ahead(sock: Any) -> Any:
    receive, ahead = sock.recv, BytesIO()

    def recv(size: int) -> bytes:
        nonlocal ahead
        if part := ahead.read(size):
            return part
        ahead = BytesIO(receive(_READ_BYTES))
        return ahead.read(size)

    sock.recv = recv
    return sock


class _Socket(socket.socket):
    """Unlike its base, it can be given attributes."""


class _Direct(KafkaNetSocket):  # type: ignore[misc]
    SCHEMES = (_SCHEME,)

    def socket(self, *kind: int) -> Any:
        return _read_ahead(_Socket(*kind))


class _Context:
    """Leaves the context as it is, since it may be the user's own."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context

    def wrap_socket(self, *args: Any, **kwargs: Any) -> Any:
        return _read_ahead(self._context.wrap_socket(*args, **kwargs))
