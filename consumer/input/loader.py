"""What a format's library has to offer, and how a chunk's records go through it to msgpack."""

from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from consumer.core.native.packed import array_header
from consumer.kafka.records.values import Values

BATCH_RECORDS = 1024  # so that their Python objects stay in the processor's cache
MAX_REASON = 300

# A msgpack array with an item for each record, and by index the reasons why some are only nil.
Converted = tuple[bytes, dict[int, str]]
Converter = Callable[[Values], Converted]

_encode = msgspec.msgpack.Encoder().encode


class Loader(Protocol):
    """Turns records into Python's values. It raises ValueError for one that it cannot read."""

    def load(self, value: bytes) -> Any: ...

    def load_all(self, values: Values) -> list[Any]:
        """What `load` would give for each, only sooner. It may raise even if `load` would not."""


def to_msgpack(loader: Loader, values: Values) -> Converted:
    pieces, reasons = [array_header(len(values))], {}
    for first in range(0, len(values), BATCH_RECORDS):
        batch = values[first : first + BATCH_RECORDS]
        try:
            header_bytes = 1 if len(batch) < 16 else 3
            pieces.append(_packed(loader.load_all(batch))[header_bytes:])
        except ValueError, RecursionError:
            for index, value in enumerate(batch, first):
                try:
                    pieces.append(_packed(loader.load(value)))
                except (ValueError, RecursionError) as error:
                    deep = isinstance(error, RecursionError)
                    reasons[index] = "it is nested too deeply" if deep else str(error)[:MAX_REASON]
                    pieces.append(_encode(None))
    return b"".join(pieces), reasons


def _packed(value: Any) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        return _encode(_with_long_integers_as_text(msgspec.to_builtins(value)))


def _with_long_integers_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_long_integers_as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_long_integers_as_text(item) for item in value]
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
