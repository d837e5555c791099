"""One caller's hold on a thread, and how it keeps a bound sandbox in step. This runs on the thread of `_loop`."""

import asyncio
import concurrent.futures
import functools
import logging
import time
from dataclasses import replace
from typing import Self

from .._async.sandbox import AsyncSandbox
from .._lease import Lease
from .._loop import submit
from .._writes import Write
from ..errors import Conflict, NotFound, SandstateError
from . import _layout
from ._layout import HEADER, LEASE, POSITION, Header, Position, Record
from ._thread import Thread, Unit

log = logging.getLogger("sandstate")


def pin(sandbox: str, checkpoint: str | None, *, dirty: bool) -> tuple[Position, Unit]:
    """Return the writes that keep a sandbox's present state, and make that its position."""
    position = Position(_layout.new_snapshot(), checkpoint, dirty)
    return position, [Write(position.snapshot, snapshot_of=sandbox), Write(POSITION, position.dump())]


async def bind(thread: Thread, sandbox: str) -> None:
    while (header := await thread.look()) is None or not header.sandbox:
        await AsyncSandbox.get(sandbox, client=thread.store.client)
        header = header or await thread.ensure()
        newest = await thread.record("", None)
        if header.sandbox:
            continue
        try:
            _, writes = pin(sandbox, newest.id if newest else None, dirty=False)
            await thread.change(replace(header, sandbox=sandbox), *writes, require={LEASE: 0})
        except Conflict:
            if await thread.store.get(LEASE) and (await thread.read_header()) == header:
                raise Conflict(f"thread {thread.id!r} is running: bind it before or after") from None
    if header.sandbox != sandbox:
        raise Conflict(f"thread {thread.id!r} is bound to sandbox {header.sandbox!r}")


async def anchor(thread: Thread, record: Record | None, position: Position, *, replays: bool = False) -> Record | None:
    """Return the checkpoint whose snapshot goes with this one, or None if that is where the sandbox stands.

    One that `update_state` has written has none of its own, since no node ran for it. A graph that `replays` runs
    even those nodes again that have finished, so the sandbox cannot stay where they left it.
    """
    start = record
    while record is not None:
        if (record.ns, record.id) == ("", position.checkpoint):
            return record if replays and record.snapshot else None
        if record.snapshot:
            return record
        parent, record = record.parent, await thread.record(record.ns, record.parent) if record.parent else None
        if record is None and (parent or position.checkpoint):
            raise Conflict(
                f"checkpoint {start and start.id} has no snapshot of the sandbox: "
                f"it is from before thread {thread.id!r} was bound or forked"
            )
    return None


class Claim:
    def __init__(self, thread: Thread, header: Header, asked: float, lease: float) -> None:
        self.thread, self.header = thread, header
        self._asked, self._period = asked, lease
        # Set once the sandbox is in step with the graph.
        self.position: Position | None = None
        # A write has failed, so the sandbox may hold the work of a node that the thread lacks.
        self.failed = False
        # A node has taken the sandbox since its last snapshot.
        self.working = False
        # The sandbox has gone back, and the graph has yet to save anything from there.
        self._tentative = False
        # The newest checkpoint that it has been given, by namespace.
        self.newest: dict[str, str] = {}

    def keep(self) -> None:
        """Begin to renew it. That is for the caller who has it in hand, so that one which never arrives runs out."""
        renewal, require = [Write(LEASE, ttl=self._period)], {HEADER: self.header.revision}
        renew = functools.partial(self.thread.store.batch, renewal, require=require)
        self.lease = Lease(self._asked, self._period, renew)

    @classmethod
    async def take(cls, thread: Thread, lease: float, timeout: float | None) -> Self:
        """A lease only says when to take over. Taking it changes the header, and that is what fences."""
        began, pause = time.monotonic(), 0.02
        while True:
            header = await thread.ensure()
            if await thread.store.get(LEASE) is None:
                asked = time.monotonic()
                try:
                    return cls(
                        thread, await thread.change(header, Write(LEASE, ttl=lease), require={LEASE: 0}), asked, lease
                    )
                except Conflict:
                    continue
            if timeout is not None and time.monotonic() - began >= timeout:
                raise Conflict(f"thread {thread.id!r} is claimed by another caller")
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)

    async def write(self, units: list[Unit]) -> None:
        await self.thread.write(self.header, units, fenced=True)

    async def align(self, ns: str, id: str | None, root: str | None) -> None:
        """Take a bound sandbox to where the graph is about to start: a checkpoint, or the newest."""
        thread = self.thread
        if not self.header.sandbox or (position := await thread.position()) is None:
            return
        sandbox = AsyncSandbox(self.header.sandbox, client=thread.store.client)
        start = await thread.record(ns, id)
        if id and start is None:
            raise NotFound(f"thread {thread.id!r} has no checkpoint {id!r}")
        replays = bool(id and start and (start.snapshot or await thread.pending_writes(start)))
        target = await anchor(thread, start, position, replays=replays)
        intact = not position.dirty and await self._is_same(sandbox, position)
        if target and target.snapshot:
            there = Position(target.snapshot, root if target.ns else target.id, dirty=True)
            self._tentative = bool(id)
            if not self._tentative:
                await self.write([[Write(POSITION, there.dump())]])
            elif intact:  # for the next caller to come back to, should this one save nothing
                await self.write([pin(sandbox.name, position.checkpoint, dirty=True)[1]])
            else:
                await self.write([[Write(POSITION, replace(position, dirty=True).dump())]])
            position, intact = there, False
        if not intact:
            done = await sandbox.recall(thread.store, position.snapshot, volumes="rewind")
            log.info("sandbox %s went back for thread %r; %r has what it left", sandbox.name, thread.id, done.undo)
        position, writes = pin(sandbox.name, position.checkpoint, dirty=True)
        await self.write([[write for write in writes if write.key != POSITION or not self._tentative]])
        self.position = position

    def reach(self, position: Position) -> None:
        """Note the position that a commit has left."""
        if self.position and position != self.position:
            self._tentative = False
            self.working &= position.snapshot == self.position.snapshot
        self.position = position

    async def _is_same(self, sandbox: AsyncSandbox, position: Position) -> bool:
        kept = await self.thread.store.get(position.snapshot)
        try:
            return bool(kept and kept.snapshot_of and kept.snapshot_of.uid == (await sandbox.info()).uid)
        except NotFound:
            return False

    def release(self, *, finished: bool) -> concurrent.futures.Future[None]:
        """Begin to give it up, from any thread. Unless the graph has `finished` its nodes, the sandbox stays dirty."""
        self.lease.end()
        self.lease.lost = self.lease.lost or Conflict(f"the claim on thread {self.thread.id!r} has ended")
        return submit(self._release(finished))

    async def _release(self, finished: bool) -> None:
        """If this fails, the lease runs out."""
        writes = [Write(LEASE, op="purge")]
        if self.position and finished and not (self.failed or self.working or self._tentative):
            writes.append(Write(POSITION, replace(self.position, dirty=False).dump()))
        try:
            await self.thread.change(self.header, *writes)
        except Conflict:
            pass  # it is another's, or deleted
        except SandstateError as error:
            log.warning("could not release thread %r: %s", self.thread.id, error)
