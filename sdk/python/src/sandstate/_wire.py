"""Converts between Python's values and the JSON of commands and replies."""

import base64
import dataclasses
import functools
import json
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypeVar

from .errors import Invalid
from .models import Result
from .options import Command, Named, Path

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]

MAX_PIECE = 512 << 10
# How long a polling command asks its host to wait for news, in seconds.
POLL = 2.0
# A field that is to be sent as null. One that is None is left out.
NULL = object()


def _plain(value: object) -> object:
    if value is NULL:
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not JSON")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)


def encode(body: Mapping[str, Any]) -> bytes:
    """Return a command's JSON, without the fields that are None. An error shows no value, which may be a secret."""
    try:
        return _encoder.encode({name: value for name, value in body.items() if value is not None}).encode()
    except UnicodeEncodeError:
        raise Invalid("the command has text that is not valid Unicode: pass bytes in a file or on stdin") from None
    except (TypeError, ValueError) as error:
        raise Invalid(f"the command cannot be sent: {error}") from None


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def as_bytes(data: str | bytes, what: str) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    if not isinstance(data, str):
        raise Invalid(f"{what} must be str or bytes, not {type(data).__name__}")
    try:
        return data.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise Invalid(f"{what} is not valid Unicode") from None


def joined(reply: Json, field: str) -> bytes:
    """Return the bytes of a text field, or of its twin in base64."""
    raw = reply.get(field + "_base64")
    return base64.b64decode(raw) if raw else as_bytes(reply.get(field, ""), field)


def path_field(field: str, path: Path) -> Json:
    text = os.fspath(path)
    try:
        text.encode()
    except UnicodeEncodeError:
        return {field + "_base64": b64(as_bytes(text, field))}
    return {field: text}


def name_of(handle: str | Named) -> str:
    return handle if isinstance(handle, str) else handle.name


def argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]


def sandbox_fields(options: Mapping[str, Any]) -> Json:
    fields = dict(options)
    for kind in ("volume", "drive"):
        if (mounts := fields.get(kind + "s")) is not None:
            if not isinstance(mounts, Mapping):
                raise Invalid(f'{kind}s maps paths to names, as in {{"/data": "mine"}}')
            fields[kind + "s"] = [{kind: name_of(source), "path": path} for path, source in mounts.items()]
    if (stores := fields.get("stores")) is not None:
        several = isinstance(stores, Sequence) and not isinstance(stores, str)
        fields["stores"] = [name_of(store) for store in (stores if several else [stores])]
    return fields


def result(reply: Json, stdout: bytes, stderr: bytes, truncated: bool) -> Result:
    return load(Result, {**reply, "stdout_bytes": stdout, "stderr_bytes": stderr, "truncated": truncated})


def load(model: type[T], reply: Json) -> T:
    """Make a model of a reply. Fields that it does not have are ignored."""
    fields = {}
    for name, convert in _converters(model).items():  # type: ignore[arg-type]
        if name + "_base64" in reply and convert is None:
            fields[name] = joined(reply, name).decode(errors="surrogateescape")
        elif name in reply:
            fields[name] = reply[name] if convert is None or reply[name] is None else convert(reply[name])
    return model(**fields)


@functools.cache
def _converters(model: type) -> dict[str, Callable[[Any], Any] | None]:
    return {name: _converter(hint) for name, hint in typing.get_type_hints(model).items()}


def _converter(hint: Any) -> Callable[[Any], Any] | None:
    origin, inside = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:
        return _converter(inside[0])
    if origin is list and (each := _converter(inside[0])):
        return lambda items: [each(item) for item in items]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return functools.partial(load, hint)
    known: dict[Any, Callable[[Any], Any]] = {datetime: datetime.fromisoformat, int: int, bytes: bytes}
    return known.get(hint)
