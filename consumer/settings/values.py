"""Reading the values that people type. Each reader also takes text, as variables supply it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from numbers import Integral, Real
from reprlib import repr as brief
from typing import Any

from consumer.core import limits
from consumer.core.hints import unknown as unknown
from consumer.errors import InputError

Reader = Callable[[Any], Any]

_UNITS_MS = {
    spelling: size_ms
    for spellings, size_ms in [
        ("ms millisecond milliseconds", 1),
        ("s sec secs second seconds", 1_000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w week weeks", 604_800_000),
    ]
    for spelling in spellings.split()
}
_TERM = r"([0-9]{1,15}(?:\.[0-9]{1,15})?) ?([a-z]+) ?"


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say which file, table or key an `InputError` concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


def table(value: object, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Read each key of a table with its own reader. A key set to None is left out."""
    if not isinstance(value, Mapping):
        raise InputError("must be a table of keys and values")
    read = {}
    for key, item in value.items():
        if key not in readers:
            raise unknown("key", key, readers)
        if item is not None:
            with about(key):
                read[key] = readers[key](item)
    return read


def duration_ms(value: object) -> int:
    """The milliseconds in "100ms", "30m", "1h30m" or a `timedelta`."""
    if isinstance(value, timedelta):
        total_ms = value / timedelta(milliseconds=1)
    elif str(value) == "0":
        total_ms = 0
    else:
        written = value.strip() if isinstance(value, str) else ""
        terms = re.findall(_TERM, written) if re.fullmatch(f"(?:{_TERM})+", written) else []
        if not terms or any(unit not in _UNITS_MS for _, unit in terms):
            raise InputError(
                f'{brief(value)} is not a duration; give a unit, as in "100ms", "45s", "30m", '
                '"2h" or "7d"'
            )
        total_ms = sum(float(amount) * _UNITS_MS[unit] for amount, unit in terms)
    if not 0 <= total_ms <= limits.MAX_WINDOW_MS:
        raise InputError(f"must be from 0 to {limits.MAX_WINDOW_MS // _UNITS_MS['d']} days")
    return round(total_ms)


def duration_text(length_ms: int) -> str:
    """In the largest unit that measures it whole."""
    unit = next(unit for unit in ("d", "h", "m", "s", "ms") if length_ms % _UNITS_MS[unit] == 0)
    return f"{length_ms // _UNITS_MS[unit]}{unit}"


def positive_duration_ms(value: object) -> int:
    if length_ms := duration_ms(value):
        return length_ms
    raise InputError("must be at least 1ms")


def number(low: float, high: float) -> Callable[[object], float]:
    def read(value: object) -> float:
        try:
            plain = isinstance(value, str | Real) and not isinstance(value, bool)
            amount = float(value) if plain else math.nan  # type: ignore[arg-type]
        except ValueError, OverflowError:
            amount = math.nan
        if not low <= amount <= high:
            raise InputError(f"must be a number from {low:_} to {high:_}, not {brief(value)}")
        return amount

    return read


def integer(low: int, high: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        amount = number(low, high)(value)
        if not amount.is_integer():
            raise InputError(f"must be a whole number, not {brief(value)}")
        return int(amount)

    return read


def flag(value: object) -> bool:
    return one_of("true", "false")(str(value)) == "true"


def one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        for choice in choices:
            if str(value).strip().lower() == choice.lower():
                return choice
        raise InputError(f"must be {' or '.join(map(repr, choices))}, not {brief(value)}")

    return read


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError("must be text in quotes")  # it may be a secret, so it is not shown
    return value


def name(value: object) -> str:
    """An experiment's or arm's name. As in events, 3 is "3"."""
    if isinstance(value, bool) or not isinstance(value, str | Integral) or value == "":
        raise InputError(f"{brief(value)} is not a name; give text or a whole number")
    try:
        fits = limits.name_fits(str(value))
    except UnicodeEncodeError:
        raise InputError(f"{brief(value)} is not valid Unicode") from None
    if not fits:
        raise InputError(f"{brief(value)} is longer than {limits.MAX_NAME_BYTES} bytes")
    return str(value)


def several(read: Reader) -> Callable[[object], tuple[Any, ...]]:
    """A list or comma-separated text, without its repeats."""

    def read_all(value: object) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise InputError("must not be empty")
        return tuple(dict.fromkeys(map(read, items)))

    return read_all


def any_number(read: Reader) -> Callable[[object], tuple[Any, ...]]:
    """Like `several`, but it may be empty, which a variable writes as []."""
    return lambda value: () if value in ([], (), "[]") else several(read)(value)


def topic(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name(value)) or value in (".", ".."):
        raise InputError(
            f"{brief(value)} cannot name a topic; use up to 249 letters, digits, '.', '_' and '-'"
        )
    return str(value)


def prefix(value: object) -> str:
    """The `name` setting, which leaves room for the rest of a topic's name."""
    if len(topic(value)) > 200:
        raise InputError("must be at most 200 characters long")
    return str(value)


def server(value: object) -> str:
    """A broker's host:port."""
    match = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?", text(value).strip())
    if not match or not 0 < int(match[2] or 9092) < 65536:
        raise InputError(
            'must be host:port, as in "kafka-1:9092"; the protocol and credentials go in [kafka]'
        )
    return f"{match[1]}:{match[2] or 9092}"


def url(value: object) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", text(value).strip(), re.ASCII):
        raise InputError('must be like "https://registry:8081"; credentials have keys of their own')
    return str(value).strip()


def address(value: object) -> tuple[str, int]:
    """Where to listen. Without a host it is loopback, so that nothing is exposed by omission."""
    match = re.fullmatch(
        r"(?:(?:([\w.-]*)|\[([0-9A-Fa-f:.]+)\]):)?([0-9]{1,5})", str(value).strip()
    )
    if not match or int(match[3]) > 65535:
        raise InputError(f'must be host:port, as in "127.0.0.1:9464", not {brief(value)}')
    return match[1] or match[2] or "127.0.0.1", int(match[3])
