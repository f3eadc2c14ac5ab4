"""Connections whose sockets are read in bulk, and to the last byte."""

import socket
import ssl
from typing import Any

from kafka.errors import KafkaConnectionError
from kafka.net.manager import KafkaConnectionManager

_READ_BYTES = 1 << 20


class BulkReadingManager(KafkaConnectionManager):  # type: ignore[misc]
    async def _build_transport(self, *args: Any, **kwargs: Any) -> Any:
        transport = await super()._build_transport(*args, **kwargs)
        transport._sock_recv = lambda: _receive(transport._sock)
        return transport


def _receive(sock: socket.socket) -> tuple[bytes, Exception | None]:
    """The library reads 4 KiB at a time, and waits for the GIL after each."""
    parts = []
    try:
        # TLS gives one record a call, and what it has buffered would not wake the selector.
        while part := sock.recv(_READ_BYTES):
            parts.append(part)
            if not isinstance(sock, ssl.SSLSocket):
                return part, None
        error = KafkaConnectionError("socket disconnected")
    except BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
        error = None
    except OSError as cause:
        error = KafkaConnectionError(cause)
    # A broker that refuses a password says so and hangs up. An error would drop the answer.
    return b"".join(parts), None if parts else error
