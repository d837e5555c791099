"""A saver's threads, with their checkpoints as LangGraph has them. This runs on the thread of `_loop`."""

import asyncio
import collections
import contextlib
import weakref
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._async.handle import pages
from .._async.store import AsyncStore
from .._client import Client
from ..errors import Invalid, NotFound
from . import _copying, _layout
from ._layout import Record
from ._thread import Thread
from ._writer import Writer

# How many threads that are not in use a saver remembers the header of.
_REMEMBERED = 4096


def address(config: RunnableConfig) -> tuple[str, str, str | None]:
    """Return a config's thread, namespace and checkpoint."""
    given = config.get("configurable") or {}
    if given.get("thread_id") is None:
        raise Invalid('the config needs a thread, as in {"configurable": {"thread_id": "1"}}')
    return str(given["thread_id"]), given.get("checkpoint_ns") or "", given.get("checkpoint_id")


def config_of(thread_id: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


class Threads:
    def __init__(self, client: Client, prefix: str) -> None:
        self.client, self.prefix = client, prefix
        self._writers: weakref.WeakValueDictionary[str, Writer] = weakref.WeakValueDictionary()
        self._recent: collections.OrderedDict[str, Writer] = collections.OrderedDict()

    def writer(self, id: str) -> Writer:
        if (writer := self._writers.get(id)) is None:
            store = AsyncStore(_layout.store_name(self.prefix, id), client=self.client)
            writer = self._writers[id] = Writer(Thread(store, id))
        self._recent[id] = writer
        self._recent.move_to_end(id)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return writer

    def thread(self, id: str) -> Thread:
        return self.writer(id).thread

    async def each(self) -> AsyncIterator[Thread]:
        start = self.prefix + "-"
        async for found in pages(self.client, "store", None, "list", "stores", {"after": start}):
            if not found["name"].startswith(start):
                return
            if len(found["name"]) == len(_layout.store_name(self.prefix, "")):
                header = await Thread(AsyncStore(found["name"], client=self.client), "").read_header()
                if header and not header.partial:
                    yield self.thread(header.thread_id)

    async def get(self, serde: SerializerProtocol, config: RunnableConfig) -> CheckpointTuple | None:
        thread_id, ns, id = address(config)
        thread = self.thread(thread_id)
        while True:
            header, record = await asyncio.gather(thread.look(), thread.record(ns, id))
            if header is None or record is None:
                return None
            if found := await _whole(serde, thread, record):
                return found

    async def matching(
        self,
        serde: SerializerProtocol,
        config: RunnableConfig | None,
        filter: dict[str, Any],
        before: str | None,
        limit: int | None,
    ) -> AsyncIterator[CheckpointTuple]:
        if limit is not None and limit <= 0:
            return
        given, count = (config or {}).get("configurable") or {}, 0
        async for thread, record in self._candidates(given, before, None if filter else limit):
            metadata = serde.loads_typed(record.metadata) if filter else {}
            if all(metadata.get(name) == want for name, want in filter.items()) and (
                found := await _whole(serde, thread, record)
            ):
                yield found
                if (count := count + 1) == limit:
                    return

    async def _candidates(
        self, given: dict[str, Any], before: str | None, limit: int | None
    ) -> AsyncIterator[tuple[Thread, Record]]:
        """Yield them newest first. Only one namespace of one thread is kept in that order."""
        ns, id = given.get("checkpoint_ns"), given.get("checkpoint_id")
        if given.get("thread_id") is None:
            threads = [thread async for thread in self.each()]
        else:
            thread = self.thread(str(given["thread_id"]))
            threads = [thread] if await thread.look() else []
        if len(threads) == 1 and ns is not None and not id:
            async for record in threads[0].records(ns, before=before, limit=limit):
                yield threads[0], record
            return
        found = []
        for thread in threads:
            found += [(thread, r) async for r in thread.records(ns, before=before) if not id or r.id == id]
        for candidate in sorted(found, key=lambda candidate: candidate[1].id, reverse=True):
            yield candidate

    async def delete(self, thread_id: str) -> None:
        """The header that was last seen stays, so that a late write is refused."""
        with contextlib.suppress(NotFound):
            await self.thread(thread_id).store.remove()

    async def delete_for_runs(self, serde: SerializerProtocol, run_ids: Sequence[str]) -> None:
        if not (wanted := set(map(str, run_ids))):
            return
        async for thread in self.each():
            doomed = [
                r async for r in thread.records(None) if str(serde.loads_typed(r.metadata).get("run_id")) in wanted
            ]
            if doomed and (header := await thread.look()):
                await _copying.drop(thread, header, doomed)

    async def prune(self, serde: SerializerProtocol, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise Invalid(f"strategy must be keep_latest or delete, not {strategy!r}")
        for thread_id in map(str, [thread_ids] if isinstance(thread_ids, str) else thread_ids):
            thread = self.thread(thread_id)
            if strategy == "delete":
                await self.delete(thread_id)
            elif header := await thread.look():
                records, position = await _by_place(thread), await thread.position()
                newest = {record.ns: record for record in reversed(records.values())}
                root = newest.get("")
                tips = [tip for tip in newest.values() if not _has_ended(serde, tip, root)]
                kept = {(r.ns, r.id) for tip in tips for r in _needed(serde, records, tip, position)}
                await _copying.drop(thread, header, (record for place, record in records.items() if place not in kept))

    async def copy(self, source_id: str, target_id: str) -> None:
        await _copying.copy(self.thread(source_id), self.thread(target_id))

    async def fork(
        self, serde: SerializerProtocol, config: RunnableConfig, target_id: str, sandbox: str | None
    ) -> None:
        source_id, ns, id = address(config)
        source, target = self.thread(source_id), self.thread(target_id)
        if ns:
            raise Invalid("fork at a checkpoint of the root graph, and not of a subgraph")
        records = await _by_place(source) if await source.look() else {}
        if (tip := next((r for r in records.values() if not r.ns and r.id == (id or r.id)), None)) is None:
            raise NotFound(f"thread {source_id!r} has no checkpoint" + (f" {id!r}" if id else ""))
        line = list(_ancestry(records, tip))
        past = {record.id for record in line[1:]}
        inner = [
            r for r in records.values() if r.ns and serde.loads_typed(r.metadata).get("parents", {}).get("") in past
        ]
        await _copying.fork(source, target, line + inner, tip, sandbox or target.store.name)


async def _whole(serde: SerializerProtocol, thread: Thread, record: Record) -> CheckpointTuple | None:
    values, pending = await asyncio.gather(thread.values(record), thread.pending_writes(record))
    if values is None:
        return None
    checkpoint = serde.loads_typed(record.checkpoint)
    checkpoint["channel_values"] |= {channel: serde.loads_typed(typed) for channel, typed in values.items()}
    return CheckpointTuple(
        config_of(thread.id, record.ns, record.id),
        checkpoint,
        serde.loads_typed(record.metadata),
        config_of(thread.id, record.ns, record.parent) if record.parent else None,
        [(write.task_id, write.channel, serde.loads_typed(write.value)) for write in pending],
    )


async def _by_place(thread: Thread) -> dict[tuple[str, str], Record]:
    return {(record.ns, record.id): record async for record in thread.records(None)}


def _ancestry(records: dict[tuple[str, str], Record], tip: Record) -> Iterator[Record]:
    record: Record | None = tip
    for _ in records:  # bounded, should parents form a circle
        if record is None:
            return
        yield record
        record = records.get((record.ns, record.parent or ""))


def _has_ended(serde: SerializerProtocol, tip: Record, root: Record | None) -> bool:
    """Say whether a namespace is that of one call of a subgraph, in a step that the root graph has left behind."""
    step = serde.loads_typed(tip.metadata).get("parents", {}).get("")
    return bool(":" in tip.ns and root and step and step < root.id)


def _needed(
    serde: SerializerProtocol, records: dict[tuple[str, str], Record], tip: Record, position: _layout.Position | None
) -> Iterator[Record]:
    """Yield a checkpoint and its ancestors, back to each delta channel's whole value and to a snapshot."""
    deltas = set(serde.loads_typed(tip.metadata).get("counters_since_delta_snapshot") or ())
    anchored = position is None or bool(tip.ns)
    for record in _ancestry(records, tip):
        yield record
        deltas -= {*record.values, *serde.loads_typed(record.checkpoint)["channel_values"]}
        anchored = anchored or bool(record.snapshot) or (position is not None and position.checkpoint == record.id)
        if anchored and not deltas:
            return
