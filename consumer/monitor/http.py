"""The worker's HTTP server: metrics, probes, the API and the page. It only reads."""

import gzip
import ipaddress
import logging
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client.exposition import gzip_accepted

from consumer.errors import UcbError
from consumer.monitor.history import History
from consumer.monitor.routes import Response, Routes, error
from consumer.monitor.view import Watched

log = logging.getLogger(__name__)

SAMPLE_INTERVAL_S = 1.0
MIN_GZIP_BYTES = 1024
# A website can point its own domain at 127.0.0.1, and so read through a visitor's browser a port
# that was meant to be private. Nobody can register these: addresses, bare names, reserved endings.
PRIVATE_HOST = re.compile(r"([^.]*|[\d.]+|.*\.(localhost|localdomain|local|internal))(:\d+)?", re.I)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serve(address: tuple[str, int], worker: Watched) -> Iterator[tuple[str, int]]:
    """Serve in the background. Yields the address, with the port chosen if it was 0."""
    host, port = address
    try:
        server = _Server(address, worker)
    except OSError as failure:
        raise UcbError(
            f"cannot listen on {host}:{port}: {failure.strerror}; "
            "give the `http` setting (UCB_HTTP) another address"
        ) from failure
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            yield host, server.server_address[1]
        finally:
            server.shutdown()
            server.stopped = True


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128
    stopped = False

    def __init__(self, address: tuple[str, int], worker: Watched) -> None:
        self._worker = worker
        self._history = History()
        self._sample_at = time.monotonic() + SAMPLE_INTERVAL_S
        self.routes = Routes(worker, self._history)
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        self.private = ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback

    def service_actions(self) -> None:
        if time.monotonic() >= self._sample_at:
            self._sample_at = time.monotonic() + SAMPLE_INTERVAL_S
            try:
                self._history.sample(self._worker.published())
            except Exception:  # a gap in a chart must not end the probes too
                log.exception("could not sample the weights")

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # clients hang up as they please
            log.exception("could not answer an HTTP request")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    timeout = 30  # seconds that a silent client may hold its thread
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.server.stopped:  # a connection that is kept alive outlives the listening socket
            self.close_connection = True
            return
        body, content_type, status = self._answer()
        headers = {**HEADERS, "Content-Type": content_type}
        if len(body) >= MIN_GZIP_BYTES and gzip_accepted(self.headers.get("Accept-Encoding", "")):
            body = gzip.compress(body, compresslevel=1)
            headers["Content-Encoding"] = "gzip"
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def _answer(self) -> Response:
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.close_connection = True  # or the body would be read as the next request
            return error(HTTPStatus.BAD_REQUEST, "requests take no body")
        if self.server.private and not PRIVATE_HOST.fullmatch(self.headers.get("Host", "")):
            advice = "this worker listens on loopback: ask for it as localhost or by its address"
            return error(HTTPStatus.MISDIRECTED_REQUEST, advice)
        return self.server.routes.get(self.path)

    def version_string(self) -> str:
        return "ucb-stream"

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the worker's log."""
