"""Where values come from: TOML files, variables, and files that hold one secret."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from consumer.errors import InputError
from consumer.settings.values import about

MAX_FILE_BYTES = 16 << 20

Keys = tuple[str, ...]  # a key, after the tables that it is in


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    return content


def read_toml(path: Path) -> dict[str, Any]:
    content = read_text(path)
    try:
        return tomllib.loads(content)
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_hint(content, error)}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def _hint(content: str, error: ValueError) -> str:
    """Name what a paste leaves behind. The line itself is not shown, as it may hold a secret."""
    place = re.search(r"line (\d+), column (\d+)", str(error))
    letter = content.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if letter and (letter == "`" or not letter.isascii()):
        return f"; there is a {unicodedata.name(letter, 'control code').lower()} there"
    return ""


def variable_for(keys: Keys) -> str:
    return "_".join(("ucb", *keys)).upper()


def read_variables(known: Collection[Keys]) -> Mapping[Keys, str]:
    """The settings that the environment gives. An empty variable is not set."""
    keys_of = {variable_for(keys): keys for keys in known}
    given = {}
    for variable, value in os.environ.items():
        if not variable.startswith("UCB_") or not value:
            continue
        stem = variable.removesuffix("_FILE")
        if variable in keys_of:
            given[keys_of[variable]] = value
        elif stem in keys_of:
            with about(variable):
                if os.environ.get(stem):
                    raise InputError(f"{stem} is set too; keep one of them")
                given[keys_of[stem]] = read_text(Path(value)).rstrip("\n")
        # Only a near miss is an error: Kubernetes sets UCB_PORT and more for a service named ucb.
        elif nearest := get_close_matches(stem, keys_of, n=1, cutoff=0.88):
            raise InputError(f"unknown variable {variable}; did you mean {nearest[0]}?")
    return given
