"""The ASGI application: who may ask, what each path answers, and the metrics."""

import asyncio
import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from hashlib import sha256
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import prometheus_client as prometheus

from consumer.serving.client import DecisionClient
from consumer.serving.ofrep.evaluation import Context, RefusalError, evaluate, read_context
from consumer.settings.serve import Serve

log = logging.getLogger(__name__)

FLAGS = "/ofrep/v1/evaluate/flags"
MAX_BODY_BYTES = 64 << 10
FLAGS_A_TURN = 100  # a bulk evaluation lets other requests in after so many

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Headers = Mapping[bytes, bytes]

_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_JSON = (b"content-type", b"application/json")
_TEXT = (b"content-type", b"text/plain; version=0.0.4; charset=utf-8")  # as Prometheus wants it
_EXPLAINING = {
    HTTPStatus.UNAUTHORIZED: [(b"www-authenticate", b"Bearer")],
    HTTPStatus.METHOD_NOT_ALLOWED: [(b"allow", b"POST, OPTIONS")],
}
_UNREAD = "the decisions have not been read from Kafka yet; the server's log says why"


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: Sequence[tuple[bytes, bytes]]


class App:
    def __init__(self, client: DecisionClient, settings: Serve) -> None:
        self._client = client
        self._origins = {origin.encode() for origin in settings.origins}
        self._token = settings.token.encode() if settings.token else None
        self._metrics = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "ucb_serve_requests", "Answers, by HTTP status.", ["status"], registry=self._metrics
        )
        prometheus.Gauge(
            "ucb_serve_following",
            "1 while decisions can arrive from Kafka.",
            registry=self._metrics,
        ).set_function(lambda: client.problem is None)
        prometheus.ProcessCollector(registry=self._metrics)

    async def __call__(
        self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        key = path.removeprefix(FLAGS + "/") if path.startswith(FLAGS + "/") else None
        cross_origin: Sequence[tuple[bytes, bytes]] = ()
        try:
            cross_origin = self._admit_origin(headers.get(b"origin"))
            if key is None and path != FLAGS:
                response = self._about_itself(path)
            else:
                response = await self._evaluate(scope["method"], key, headers, receive)
        except RefusalError as refusal:
            response = _refused(refusal, key)
        except Exception:
            log.exception("could not answer a request")
            failure = RefusalError(HTTPStatus.INTERNAL_SERVER_ERROR, "see the server's log")
            response = _refused(failure, key)
        status, body, own = response
        self._requests.labels(status.value).inc()
        sent = [*own, *cross_origin, *_ALWAYS]
        if body:
            sent.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status.value, "headers": sent})
        await send({"type": "http.response.body", "body": body})

    def _admit_origin(self, origin: bytes | None) -> Sequence[tuple[bytes, bytes]]:
        """Browsers name the page behind every POST, so no other site can reach a private port."""
        if origin is None:
            return ()
        if origin not in self._origins and b"*" not in self._origins:
            raise RefusalError(HTTPStatus.FORBIDDEN, "this origin is not among [serve] origins")
        return (b"access-control-allow-origin", origin), (b"access-control-expose-headers", b"ETag")

    def _check_token(self, headers: Headers) -> None:
        if self._token is None:
            return
        scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
        given = (
            bearer.strip() if scheme.lower() == b"bearer" else b"",
            headers.get(b"x-api-key", b""),
        )
        if not any(hmac.compare_digest(each, self._token) for each in given):
            advice = "send the token as `Authorization: Bearer` or as `X-API-Key`"
            raise RefusalError(HTTPStatus.UNAUTHORIZED, advice)

    def _about_itself(self, path: str) -> Response:
        if path == "/metrics":
            return Response(HTTPStatus.OK, prometheus.generate_latest(self._metrics), [_TEXT])
        if path == "/readyz":
            self._check_ready()
        elif path != "/healthz":
            raise RefusalError(HTTPStatus.NOT_FOUND, f"no such path; flags are under {FLAGS}")
        return Response(HTTPStatus.OK, b"ok\n", [_TEXT])

    def _check_ready(self) -> None:
        """Once ready it stays so: through an outage, the last decisions are the best there are."""
        if not self._client.wait_ready(0):
            raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, _UNREAD)

    async def _evaluate(
        self, method: str, key: str | None, headers: Headers, receive: Receive
    ) -> Response:
        if method == "OPTIONS":
            return _preflight(headers)
        if method != "POST":
            raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, "flags are evaluated with POST")
        self._check_token(headers)
        context = read_context(await _body(headers, receive), bulk=key is None)
        self._check_ready()
        if key is None:
            return await self._evaluate_all(context, headers.get(b"if-none-match", b""))
        if evaluation := evaluate(self._client, key, context):
            return Response(HTTPStatus.OK, msgspec.json.encode(evaluation), [_JSON])
        raise RefusalError(HTTPStatus.NOT_FOUND, "no experiment has this name", "FLAG_NOT_FOUND")

    async def _evaluate_all(self, context: Context, known_tags: bytes) -> Response:
        flags = []
        for count, experiment in enumerate(sorted(self._client.decisions()), 1):
            if evaluation := evaluate(self._client, experiment, context):
                flags.append(evaluation)
            if count % FLAGS_A_TURN == 0:
                await asyncio.sleep(0)
        body = msgspec.json.encode({"flags": flags})
        # The tag is of this caller's answer, so it holds for any context and at any replica.
        digest = sha256(body).hexdigest()[:32].encode()
        tag = b"etag", b'"%s"' % digest
        if digest in known_tags:  # which may be a list, or weakened by a proxy
            return Response(HTTPStatus.NOT_MODIFIED, b"", [tag])
        return Response(HTTPStatus.OK, body, [_JSON, tag])


async def _body(headers: Headers, receive: Receive) -> bytes:
    body = b""
    while max(len(body), int(headers.get(b"content-length", 0))) <= MAX_BODY_BYTES:
        message = await receive()
        body += bytes(message.get("body", b""))
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return body
    too_long = f"the body is longer than {MAX_BODY_BYTES:,} bytes"
    raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_long)


def _preflight(headers: Headers) -> Response:
    allowed = [
        (b"access-control-allow-methods", b"POST"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
        (b"access-control-max-age", b"7200"),
    ]
    return Response(HTTPStatus.NO_CONTENT, b"", allowed)


def _refused(refusal: RefusalError, key: str | None) -> Response:
    failure = {"errorCode": refusal.code, "errorDetails": refusal.details}
    body = msgspec.json.encode(failure if key is None else {"key": key} | failure)
    return Response(refusal.status, body, [_JSON, *_EXPLAINING.get(refusal.status, ())])
