"""Copies threads, and takes checkpoints out of them. This runs on the thread of `_loop`."""

import secrets
from collections.abc import Iterable
from dataclasses import replace

from .._async.sandbox import AsyncSandbox
from .._writes import Write
from ..errors import AlreadyExists, NotFound
from . import _layout
from ._claim import anchor, pin
from ._layout import Header, Record
from ._thread import Thread, framed


async def _begin_copy(target: Thread, sandbox: str) -> Header:
    """A copy cannot be used until it is whole, and one that was cut short is made afresh."""
    header = await target.read_header()
    if header and not header.partial:
        raise AlreadyExists(f"thread {target.id!r} already exists")
    if sandbox and not (header and header.sandbox == sandbox):
        try:
            await AsyncSandbox.get(sandbox, client=target.store.client)
        except NotFound:
            pass
        else:
            raise AlreadyExists(f"sandbox {sandbox!r} already exists: give the fork another")
    if header:
        await target.store.remove()
    return await target.change(Header(target.id, secrets.token_hex(8), sandbox, partial=True))


async def _copy(source: Thread, target: Thread, header: Header, records: list[Record], tip: Record | None) -> None:
    """Copy all but the tip's pending writes. The snapshots stay the source's."""
    copied: set[str] = set()
    for record in records:
        units = []
        for key in set(record.values.values()) - copied:
            if (data := await source.read(key)) is not None:
                units += framed(key, data)
        copied.update(record.values.values())
        if record is not tip and (pending := await source.pending_writes(record)):
            units += framed(_layout.writes(record.ns, record.id), _layout.dump_writes(pending), append=True)
        units += framed(_layout.checkpoint(record.ns, record.id), replace(record, snapshot=None).dump())
        await target.write(header, units, fenced=True)


async def copy(source: Thread, target: Thread) -> None:
    if await source.look():
        header = await _begin_copy(target, "")
        await _copy(source, target, header, [record async for record in source.records(None)], None)
        await target.change(replace(header, partial=False))


async def fork(source: Thread, target: Thread, records: list[Record], tip: Record, sandbox: str) -> None:
    position = await source.position()
    kept = tip.snapshot
    if position and not kept:
        found = await anchor(source, tip, position)
        kept = found.snapshot if found else position.snapshot
    header = await _begin_copy(target, sandbox if kept else "")
    await _copy(source, target, header, records, tip)
    writes: list[Write] = []
    if kept:
        await AsyncSandbox(sandbox, client=target.store.client).recall(source.store, kept, volumes="rewind")
        position, writes = pin(sandbox, tip.id, dirty=False)
        units = framed(_layout.checkpoint("", tip.id), replace(tip, snapshot=position.snapshot).dump())
        units[-1] += writes
        await target.write(header, units, fenced=True)
    await target.change(replace(header, partial=False))


async def drop(thread: Thread, header: Header, doomed: Iterable[Record]) -> None:
    """Remove checkpoints, and then what only they needed. A graph may run meanwhile."""
    doomed = list(doomed)
    gone = {_layout.checkpoint(record.ns, record.id) for record in doomed}
    await thread.write(header, ([Write(key, op="purge")] for key in sorted(gone)), fenced=False)

    unused = {key for record in doomed for key in (*record.values.values(), _layout.writes(record.ns, record.id))}
    unused |= {entry.key async for entry in thread.store.keys(_layout.SNAPSHOTS)}
    # In this order, since a snapshot passes from the position to a checkpoint.
    if position := await thread.position():
        unused.discard(position.snapshot)
    async for record in thread.records(None):
        unused -= {*record.values.values(), record.snapshot}
    gone |= unused
    unused |= {entry.key async for entry in thread.store.keys(_layout.PARTS) if _layout.owner_of(entry.key) in gone}
    await thread.write(header, ([Write(key, op="purge")] for key in sorted(unused)), fenced=False)
