"""What each path answers. Nothing here changes the worker."""

import threading
from collections.abc import Callable
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import msgspec

from consumer.core.verdict import verdict
from consumer.monitor import metrics, overview
from consumer.monitor.history import History
from consumer.monitor.view import Watched

_FILE_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}


class Response(NamedTuple):
    body: bytes
    content_type: str
    status: HTTPStatus = HTTPStatus.OK


class _Shared:
    """A costly answer, made by one thread at a time, for all who asked before that one began.

    Fifty threads that each made their own would leave the probes and the stages a fiftieth of the
    GIL. No answer is older than its request.
    """

    def __init__(self, make: Callable[[], Response]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._begun = 0
        self._last: Response | None = None

    def get(self) -> Response:
        begun_before = self._begun
        with self._lock:
            if self._last is None or self._begun == begun_before:
                self._begun += 1
                self._last = None  # in case making it fails
                self._last = self._make()
            return self._last


class Routes:
    def __init__(self, worker: Watched, history: History) -> None:
        self._worker = worker
        self._history = history
        exported = metrics.Metrics(worker)
        self._metrics = _Shared(lambda: Response(exported.text(), metrics.CONTENT_TYPE))
        self._experiments = _Shared(self._all_decisions)
        self._one_page_at_a_time = threading.Lock()
        self._files = {
            f"/{file.name}": Response(file.read_bytes(), content_type)
            for file in (files(__package__) / "page").iterdir()
            if (content_type := _FILE_TYPES.get(PurePath(file.name).suffix))
        }

    def get(self, target: str) -> Response:
        path, _, query = target.partition("?")
        arguments = dict(parse_qsl(query))
        match path.split("/", 3)[1:]:
            case [""]:
                return self._files["/index.html"]
            case ["metrics"]:
                return self._metrics.get()
            case ["healthz"]:
                return _probe(self._worker.view().problem)
            case ["readyz"]:
                return _probe(self._worker.view().waiting_for)
            case ["api", "experiments"] | ["api", "experiments", ""]:
                return self._experiments.get()
            case ["api", "experiments", name]:
                return self._decision(unquote(name))
            case ["api", "page"]:
                with self._one_page_at_a_time:
                    return self._page(arguments)
        return self._files.get(path) or error(HTTPStatus.NOT_FOUND, "no such path")

    def _all_decisions(self) -> Response:
        waiting_for, published = self._worker.view().waiting_for, self._worker.published()
        if waiting_for and not published:
            return _not_ready(waiting_for)
        return _json([published[name] for name in sorted(published)])

    def _decision(self, name: str) -> Response:
        if decision := self._worker.published().get(name):
            return _json(decision)
        if waiting_for := self._worker.view().waiting_for:
            return _not_ready(waiting_for)
        return error(HTTPStatus.NOT_FOUND, f"no experiment is named {name!r}")

    def _page(self, arguments: dict[str, str]) -> Response:
        """All that the page shows, in one request."""
        try:
            offset = int(arguments.get("offset", 0))
        except ValueError:
            return error(HTTPStatus.BAD_REQUEST, "offset must be a whole number")
        # In this order, a worker that is just becoming ready is not taken to have no experiments.
        view, published = self._worker.view(), self._worker.published()
        decision = published.get(arguments.get("experiment", ""))
        steps = self._history.open(decision) if decision else []
        return _json(
            {
                "pipeline": overview.pipeline(view),
                "listing": overview.listing(published, arguments.get("search", ""), offset),
                "decision": decision,
                "verdict": decision and verdict(decision),
                "history": [s._asdict() | {"weights": list(s.weights.items())} for s in steps],
            }
        )


def error(status: HTTPStatus, message: str) -> Response:
    return _json({"error": message})._replace(status=status)


def _not_ready(waiting_for: str) -> Response:
    return error(HTTPStatus.SERVICE_UNAVAILABLE, f"not ready: {waiting_for}")


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), "application/json")


def _probe(failure: str | None) -> Response:
    status = HTTPStatus.OK if failure is None else HTTPStatus.SERVICE_UNAVAILABLE
    return Response(f"{failure or 'ok'}\n".encode(), "text/plain; charset=utf-8", status)
