"""The application under uvicorn, with the limits that uvicorn's fast parser lacks."""

import asyncio
import logging
import socket

import uvicorn
from httptools import HttpParserError
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from consumer.errors import UcbError
from consumer.serving.ofrep.app import App

MAX_HEAD_BYTES = 32 << 10
REQUEST_TIMEOUT_S = 10.0
IDLE_TIMEOUT_S = 75  # longer than load balancers keep a connection, so that they close first
SHUTDOWN_S = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as failure:
        raise UcbError(
            f"cannot listen on {host}:{port}: {failure.strerror}; give --http another address"
        ) from failure


def server(app: App) -> uvicorn.Server:
    logging.getLogger("uvicorn").setLevel(logging.ERROR)  # or each bad request would be a line
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_BoundedConnection,
            loop="uvloop",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_TIMEOUT_S,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
    )


class _BoundedConnection(HttpToolsProtocol):
    """Refuses a request whose headers are too long, and hangs up on one that never ends."""

    _head_bytes = 0  # all that has come of an unfinished request, but for its body
    _hang_up: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._hang_up = self.loop.call_later(IDLE_TIMEOUT_S, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._call_off_hang_up()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        begins = not self._head_bytes
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are longer than {MAX_HEAD_BYTES:,} bytes.")
        elif self._head_bytes and begins:
            self._call_off_hang_up()
            self._hang_up = self.loop.call_later(REQUEST_TIMEOUT_S, self.transport.close)

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:  # which may still count some of the body
            length = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            if length > MAX_HEAD_BYTES:
                raise HttpParserError("the headers are too long")
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._call_off_hang_up()
        super().on_message_complete()

    def _call_off_hang_up(self) -> None:
        if self._hang_up:
            self._hang_up.cancel()
            self._hang_up = None
