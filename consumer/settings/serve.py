"""The table `[serve]`, for `ucb serve`."""

import re
from dataclasses import dataclass, field

from consumer.errors import InputError
from consumer.settings import values


@dataclass(frozen=True, kw_only=True)
class Serve:
    http: tuple[str, int] = ("127.0.0.1", 8016)
    origins: tuple[str, ...] = ()
    token: str | None = field(default=None, repr=False)


def _origin(value: object) -> str:
    """As a browser sends it: in lower case, with no slash at the end and no default port."""
    origin = values.text(value).strip().lower().removesuffix("/")
    if not re.fullmatch(
        r"\*|[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", origin, re.ASCII
    ):
        raise InputError('each must be like "https://shop.example.com", with no path, or be "*"')
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _token(value: object) -> str:
    token = values.text(value).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError("must be ASCII letters, digits or signs, with no spaces, and not empty")
    return token


SERVE_KEYS = {"http": values.address, "origins": values.several(_origin), "token": _token}
