"""The export file: JSON, with a line for each experiment. The same state gives the same bytes."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, structs

from consumer.admin.transfer.entry import Count, Entry, Exported, entry_of, read_entry
from consumer.core import limits
from consumer.core.portable import Portable
from consumer.errors import InputError
from consumer.settings import values
from consumer.stored.schema import Time

VERSION = 1
_LEAST = '{"experiments": {"banner": {"arms": [{"arm": "a", "impressions": 1000, "clicks": 30}]}}}'
_TOO_LARGE = f"larger than {limits.MAX_EXPORT_BYTES >> 30} GiB, the most that an import takes"


class Export(NamedTuple):
    experiments: dict[str, Exported]  # with the deleted ones
    priors: list[bytes]  # packed, by shard


class _Document(Struct, forbid_unknown_fields=True):
    experiments: dict[str, Any]
    version: int = VERSION
    deleted: dict[str, Time] = {}
    inputs: list[dict[str, Count]] = []
    priors: list[bytes] = []


def write_export(export: Export, path: Path) -> None:
    """The file is replaced only once the new one is whole."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a file")
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(_lines(export))
            if file.tell() > limits.MAX_EXPORT_BYTES:
                raise InputError(f"the export would be {_TOO_LARGE}; name the experiments to save")
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


def read_export(path: Path) -> Export:
    document = _read_json(path)
    with values.about(path):
        if not isinstance(document, dict) or "experiments" not in document:
            raise InputError(f'it has no "experiments"; the least file is like {_LEAST}')
        if (version := document.get("version", VERSION)) not in (VERSION, str(VERSION)):
            raise InputError(
                f"its version, {version!r}, is unknown to this release, which reads version "
                f"{VERSION}; upgrade ucb-stream"
            )
        read, experiments = _converted(document, _Document), {}
        for name, table in read.experiments.items():
            with values.about("experiment"):
                values.name(name)
            with values.about(f"experiment {name!r}"):
                entry = _converted(table, Entry)
                if entry.input is not None and entry.input >= len(read.inputs):
                    raise InputError(f'there is no input {entry.input} in "inputs"')
            marks = {} if entry.input is None else read.inputs[entry.input]
            experiments[name] = read_entry(name, entry, marks)
        for name, time_ms in read.deleted.items():
            each = experiments.get(name) or Exported(Portable(values.name(name)), b"", {})
            portable = structs.replace(each.portable, deleted_ms=time_ms)
            experiments[name] = each._replace(portable=portable)
    return Export(experiments, read.priors)


def _lines(export: Export) -> Iterator[bytes]:
    encode, inputs, deleted = msgspec.json.encode, [], {}
    yield b'{"version":%d,\n"experiments":{' % VERSION
    separator = b"\n"
    for name, each in sorted(export.experiments.items()):
        if each.portable.deleted_ms:
            deleted[name] = each.portable.deleted_ms
        if each.marks and each.marks not in inputs:
            inputs.append(each.marks)
        if each.portable.arms:
            entry = entry_of(each, inputs.index(each.marks) if each.marks else None)
            yield b"%s%s:%s" % (separator, encode(name), encode(entry))
            separator = b",\n"
    rest = map(encode, (deleted, inputs, export.priors))
    yield b'\n},\n"deleted":%s,\n"inputs":%s,\n"priors":%s}\n' % tuple(rest)


def _read_json(path: Path) -> object:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file")
        if path.stat().st_size > limits.MAX_EXPORT_BYTES:
            raise InputError(f"{path} is {_TOO_LARGE}")
        with values.about(path):
            return json.loads(path.read_bytes(), object_pairs_hook=_table)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON, or was cut short: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The later of two equal keys would silently replace the earlier one's counts."""
    if len(table := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} is given twice")
    return table


def _converted[Target](value: object, target: type[Target]) -> Target:
    """It takes 1000.0 and "1000" for 1000, as other systems write their counts."""
    try:
        return msgspec.convert(value, target, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None
