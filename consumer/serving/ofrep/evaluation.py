"""The protocol's requests and results. A flag is an experiment, and its value is an arm."""

from http import HTTPStatus
from typing import Any, Literal

import msgspec
from msgspec import Struct

from consumer.core.spelling import spelling
from consumer.serving.client import DecisionClient

ErrorCode = Literal[
    "PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"
]


class RefusalError(Exception):
    """A request that gets no evaluation."""

    def __init__(self, status: HTTPStatus, details: str, code: ErrorCode = "GENERAL") -> None:
        self.status, self.details, self.code = status, details, code


class Context(Struct):
    unit: str | int
    attributes: dict[str, Any]
    previous: object  # an arm, or arms by experiment


class Metadata(Struct, gc=False):
    holdout: bool
    probability: float


class Evaluation(Struct, omit_defaults=True, gc=False):
    key: str
    reason: Literal["STATIC", "TARGETING_MATCH", "SPLIT", "DISABLED"]
    variant: str  # optional in the protocol, but Python's provider needs it
    value: str | None = None  # without one, the caller's own default is used
    metadata: Metadata | None = None


def read_context(body: bytes, *, bulk: bool) -> Context:
    try:
        request = msgspec.json.decode(body)
    except ValueError, RecursionError:
        raise _bad("PARSE_ERROR", "the body is not JSON") from None
    if not isinstance(request, dict):
        raise _bad("PARSE_ERROR", 'the body must be like {"context": {"targetingKey": "user-17"}}')
    attributes = request.get("context", {})
    if not isinstance(attributes, dict):
        raise _bad("INVALID_CONTEXT", "context must be an object")
    unit, previous = attributes.get("targetingKey"), attributes.get("previous")
    if unit is None or unit == "":
        raise _bad("TARGETING_KEY_MISSING", "context needs a targetingKey, such as the user's id")
    if type(unit) not in (str, int):
        raise _bad("INVALID_CONTEXT", "targetingKey must be text or a whole number")
    # Experiments often share arms' names, so one name would be kept in the wrong ones too.
    if isinstance(previous, list) or (bulk and not isinstance(previous, dict | None)):
        raise _bad("INVALID_CONTEXT", 'previous must be arms by experiment, like {"banner": "b"}')
    return Context(unit, attributes, previous)


def evaluate(client: DecisionClient, experiment: str, context: Context) -> Evaluation | None:
    """None if there is no such experiment."""
    previous: Any = context.previous
    if isinstance(previous, dict):
        previous = previous.get(experiment)
    choice = client.choose(experiment, context.unit, context=context.attributes, previous=previous)
    decision = client.decision(experiment)
    if decision is None:
        return None
    if choice.version is None:
        return Evaluation(experiment, "DISABLED", "")
    kept = previous is not None and choice.arm == spelling(previous)
    return Evaluation(
        experiment,
        "STATIC" if decision.ended else "TARGETING_MATCH" if kept else "SPLIT",
        choice.arm,
        choice.arm,
        Metadata(choice.holdout, choice.probability),
    )


def _bad(code: ErrorCode, details: str) -> RefusalError:
    return RefusalError(HTTPStatus.BAD_REQUEST, details, code)
