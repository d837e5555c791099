# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""What all handles have in common."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from .._client import Client, or_shared
from .._wire import POLL, Json, load
from ..models import Event
from . import bridge


def send(
    client: Client, kind: str, name: str | None, verb: str, body: Mapping[str, Any], key: str | None = None
) -> Json:
    return bridge.on_loop(client._deliver(client._request(kind, name, verb, body, key)))


def pages(
    client: Client | None, kind: str, name: str | None, verb: str, field: str, body: Mapping[str, Any]
) -> Iterator[Json]:
    while True:
        page = send(or_shared(client), kind, name, verb, body)
        yield from page[field]
        if not page.get("next"):
            return
        body = {**body, "after": page["next"]}


def pace(asked: float) -> None:
    """Keep a poll that came back empty at once from becoming a busy loop."""
    bridge.sleep(max(0, asked + POLL / 16 - time.monotonic()))


class Handle:
    """A name in a namespace. Making one sends nothing, and what it names need not exist."""

    _kind: ClassVar[str]

    def __init__(self, name: str, *, client: Client | None = None) -> None:
        self.name = name
        self.client = or_shared(client)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _send(self, verb: str, body: Mapping[str, Any] | None = None, key: str | None = None) -> Json:
        return send(self.client, self._kind, self.name, verb, body or {}, key)

    def _pages(self, verb: str, field: str, body: Mapping[str, Any]) -> Iterator[Json]:
        return pages(self.client, self._kind, self.name, verb, field, body)

    def _events(self, after: int, follow: bool) -> Iterator[Event]:
        while True:
            asked = time.monotonic()
            page = self._send("events", {"after": after, "wait": POLL if follow else None})
            for event in page["events"]:
                yield load(Event, event)
            if not follow and not page["more"]:
                return
            if not page["events"]:
                pace(asked)
            after = max(after, page["next"])
