"""What all handles have in common."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, ClassVar

from .._client import Client, or_shared
from .._wire import POLL, Json, load
from ..models import Event
from . import bridge


async def send(
    client: Client, kind: str, name: str | None, verb: str, body: Mapping[str, Any], key: str | None = None
) -> Json:
    return await bridge.on_loop(client._deliver(client._request(kind, name, verb, body, key)))


async def pages(
    client: Client | None, kind: str, name: str | None, verb: str, field: str, body: Mapping[str, Any]
) -> AsyncIterator[Json]:
    while True:
        page = await send(or_shared(client), kind, name, verb, body)
        for item in page[field]:
            yield item
        if not page.get("next"):
            return
        body = {**body, "after": page["next"]}


async def pace(asked: float) -> None:
    """Keep a poll that came back empty at once from becoming a busy loop."""
    await bridge.sleep(max(0, asked + POLL / 16 - time.monotonic()))


class AsyncHandle:
    """A name in a namespace. Making one sends nothing, and what it names need not exist."""

    _kind: ClassVar[str]

    def __init__(self, name: str, *, client: Client | None = None) -> None:
        self.name = name
        self.client = or_shared(client)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def _send(self, verb: str, body: Mapping[str, Any] | None = None, key: str | None = None) -> Json:
        return await send(self.client, self._kind, self.name, verb, body or {}, key)

    def _pages(self, verb: str, field: str, body: Mapping[str, Any]) -> AsyncIterator[Json]:
        return pages(self.client, self._kind, self.name, verb, field, body)

    async def _events(self, after: int, follow: bool) -> AsyncIterator[Event]:
        while True:
            asked = time.monotonic()
            page = await self._send("events", {"after": after, "wait": POLL if follow else None})
            for event in page["events"]:
                yield load(Event, event)
            if not follow and not page["more"]:
                return
            if not page["events"]:
                await pace(asked)
            after = max(after, page["next"])
