"""Reads and writes a thread's store. All of this runs on the thread of `_loop`."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias, TypeVar

from .._async.store import AsyncStore
from .._writes import Write
from ..errors import Conflict, NotFound
from ..models import Entry
from . import _layout
from ._layout import HEADER, POSITION, Header, PendingWrite, Position, Record, Typed

T = TypeVar("T")
# Writes that must be in one batch.
Unit: TypeAlias = list[Write]

# What a batch holds. A larger value goes in parts, so that every write is one that a claim fences.
_BATCH_WRITES, _BATCH_KEYS, _BATCH_VALUES = 128, 16 << 10, 256 << 10
_PART = 240 << 10
_READS_AT_ONCE = 16


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    slots = asyncio.Semaphore(_READS_AT_ONCE)

    async def limited(one: Awaitable[T]) -> T:
        async with slots:
            return await one

    return await asyncio.gather(*map(limited, work))


def framed(key: str, data: bytes, *, append: bool = False) -> list[Unit]:
    """Return the writes for a value of any size. It appears with the last."""
    units = []
    if len(data) <= _PART:
        head = b"=" + data
    else:
        token = secrets.token_hex(8)
        units = [
            [Write(_layout.part(key, token, i), data[at : at + _PART])]
            for i, at in enumerate(range(0, len(data), _PART))
        ]
        head = f"+{token} {len(units)}".encode()
    return [*units, [Write(key, head, op="append" if append else "put")]]


def _batches(units: Iterable[Unit]) -> Iterator[list[Write]]:
    batch: list[Write] = []
    keys = values = 0
    for unit in units:
        more_keys, more_values = sum(len(w.key) for w in unit), sum(len(w.value) for w in unit)
        puts = {w.key for w in unit if w.op != "append"}
        full = (
            len(batch) + len(unit) > _BATCH_WRITES
            or keys + more_keys > _BATCH_KEYS
            or values + more_values > _BATCH_VALUES
        )
        if batch and (full or any(w.key in puts for w in batch)):
            yield batch
            batch, keys, values = [], 0, 0
        batch, keys, values = batch + unit, keys + more_keys, values + more_values
    if batch:
        yield batch


class Thread:
    def __init__(self, store: AsyncStore, id: str) -> None:
        self.store, self.id = store, id
        # As it was last seen.
        self.header: Header | None = None

    async def read_header(self) -> Header | None:
        entry = await self.store.get(HEADER)
        return Header.load(entry.value, entry.revision) if entry else None

    async def look(self) -> Header | None:
        """Read the header of a thread that is to be used."""
        header = await self.read_header()
        if header and header.partial:
            raise Conflict(f"thread {self.id!r} is a copy that was not finished: make it again, or delete it")
        self.header = header
        return header

    async def ensure(self) -> Header:
        """Return the header, and create the thread if there is none."""
        while (header := await self.look()) is None:
            try:
                return await self.change(Header(self.id, secrets.token_hex(8)))
            except Conflict:
                pass
        return header

    async def change(self, header: Header, *more: Write, require: dict[str, int] | None = None) -> Header:
        """Replace the header that has this one's revision."""
        writes = [Write(HEADER, header.dump()), *more]
        revision = await self.store.batch(writes, require={HEADER: header.revision, **(require or {})})
        self.header = replace(header, revision=revision)
        return self.header

    async def write(self, header: Header, units: Iterable[Unit], *, fenced: bool) -> None:
        """Write in order, to the thread that has the header. If `fenced`, any change of that is `Conflict`."""
        for batch in _batches(units):
            while True:
                try:
                    await self.store.batch(batch, require={HEADER: header.revision})
                    break
                except Conflict:
                    now = await self.read_header()
                    if now is None or now.birth != header.birth:
                        raise NotFound(f"thread {self.id!r} has been deleted") from None
                    if now.revision == header.revision:
                        raise
                    if fenced:
                        raise Conflict(
                            f"the claim on thread {self.id!r} has run out, and another has taken it"
                        ) from None
                    header = self.header = now

    async def unframed(self, entry: Entry) -> bytes:
        if entry.value.startswith(b"="):
            return entry.value[1:]
        token, count = entry.value[1:].decode().split()
        parts = await gather(self.store.get(_layout.part(entry.key, token, i)) for i in range(int(count)))
        if not all(parts):
            raise NotFound(f"part of thread {self.id!r} was deleted while it was being read")
        return b"".join(part.value for part in parts if part)

    async def read(self, key: str) -> bytes | None:
        entry = await self.store.get(key)
        return await self.unframed(entry) if entry else None

    async def records(
        self, ns: str | None, *, before: str | None = None, limit: int | None = None
    ) -> AsyncIterator[Record]:
        """Yield a namespace's checkpoints, newest first, or those of each namespace in turn."""
        after = _layout.checkpoint(ns, before) if ns is not None and before else None
        async for entry in self.store.keys(_layout.checkpoints(ns), values=True, after=after, limit=limit):
            record = Record.load(entry.key, await self.unframed(entry))
            if not before or record.id < before:
                yield record

    async def record(self, ns: str, id: str | None) -> Record | None:
        """Return a checkpoint, or without an id the newest."""
        if not id:
            newest = [record async for record in self.records(ns, limit=1)]
            return newest[0] if newest else None
        key = _layout.checkpoint(ns, id)
        data = await self.read(key)
        return None if data is None else Record.load(key, data)

    async def pending_writes(self, record: Record) -> list[PendingWrite]:
        items = self.store.items(_layout.writes(record.ns, record.id))
        return _layout.load_writes([await self.unframed(item) async for item in items])

    async def values(self, record: Record) -> dict[str, Typed] | None:
        """Return None if it has been pruned meanwhile. A channel that was empty at its version has no value."""
        found = dict(zip(record.values, await gather(map(self.read, record.values.values())), strict=True))
        if None in found.values() and await self.record(record.ns, record.id) is None:
            return None
        return {channel: _layout.unpack(data)[1][0] for channel, data in found.items() if data is not None}

    async def position(self) -> Position | None:
        entry = await self.store.get(POSITION)
        return Position.load(entry.value) if entry else None
