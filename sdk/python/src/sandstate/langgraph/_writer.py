"""Commits a thread's checkpoints and writes, several at a time. This runs on the thread of `_loop`."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from .._writes import Write
from ..errors import Conflict
from . import _layout
from ._claim import Claim, pin
from ._layout import POSITION, PendingWrite, Position, Record, Typed
from ._thread import Thread, Unit, framed

# LangGraph sends a node's writes and, without waiting for those, the checkpoint after them. So writes wait this many
# seconds for a checkpoint to share its commit with.
_LINGER = 0.003
# The task that LangGraph files a graph's own input under.
_NO_TASK = "00000000-0000-0000-0000-000000000000"


@dataclass
class Checkpointing:
    claim: Claim | None
    record: Record
    # The values that are new, by key.
    values: dict[str, Typed]
    source: str
    done: Future[None] = field(default_factory=Future)


@dataclass
class Writing:
    claim: Claim | None
    ns: str
    checkpoint: str
    writes: list[PendingWrite]
    # They only say that the task was cancelled on its way.
    cancelled: bool
    done: Future[None] = field(default_factory=Future)


class Writer:
    def __init__(self, thread: Thread) -> None:
        self.thread = thread
        self._queue: list[Checkpointing | Writing] = []
        self._timer: asyncio.TimerHandle | None = None
        self._flushing: asyncio.Task[None] | None = None

    def add(self, change: Checkpointing | Writing) -> None:
        self._queue.append(change)
        if isinstance(change, Checkpointing):
            if change.claim:
                change.claim.newest[change.record.ns] = change.record.id
            self._wake()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._wake)

    def _wake(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._flushing is None:
            self._flushing = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        try:
            while self._queue and (self._timer is None or any(isinstance(c, Checkpointing) for c in self._queue)):
                group, failure = self._next_group(), None
                try:
                    await self._write(group)
                except Exception as error:
                    failure = error
                    if claim := group[0].claim:
                        claim.failed = True
                for change in reversed(group):  # the graph waits for the checkpoint
                    change.done.set_exception(failure) if failure else change.done.set_result(None)
        finally:
            self._flushing = None

    def _next_group(self) -> list[Checkpointing | Writing]:
        """A group is of one claim, and has at most one checkpoint, which comes last."""
        group = [self._queue.pop(0)]
        while self._queue and self._queue[0].claim is group[0].claim and isinstance(group[-1], Writing):
            group.append(self._queue.pop(0))
        return group

    async def _write(self, group: list[Checkpointing | Writing]) -> None:
        thread, claim, last = self.thread, group[0].claim, group[-1]
        if claim:
            header = claim.header
        elif thread.header is None or (
            isinstance(last, Checkpointing) and not last.record.parent and not last.record.ns
        ):
            header = await thread.ensure()
        else:
            header = thread.header
        if header.sandbox and not claim and isinstance(last, Checkpointing) and last.source not in ("update", "fork"):
            raise Conflict(f"thread {thread.id!r} is bound to a sandbox: run it with sandstate.langgraph.invoke")

        position, keeping = self._snapshot(group)
        units: list[Unit] = []
        for change in group:
            if isinstance(change, Writing):
                key = _layout.writes(change.ns, change.checkpoint)
                units += framed(key, _layout.dump_writes(change.writes), append=True)
                continue
            for key, typed in change.values.items():
                units += framed(key, _layout.pack(None, [typed]))
            record = replace(change.record, snapshot=position.snapshot) if position else change.record
            units += framed(_layout.checkpoint(record.ns, record.id), record.dump())
        units[-1] += keeping
        await thread.write(header, units, fenced=claim is not None)
        if claim and position:
            claim.reach(position)

    def _snapshot(self, group: list[Checkpointing | Writing]) -> tuple[Position | None, Unit]:
        """Return the sandbox's position after a group, and the writes for that."""
        claim, last = group[0].claim, group[-1]
        if claim is None or claim.position is None:
            return None, []
        position = claim.position
        if isinstance(last, Checkpointing) and not last.record.ns:
            position = replace(position, checkpoint=last.record.id)
        if any(_ends_work(claim, change) for change in group):
            return pin(claim.header.sandbox, position.checkpoint, dirty=True)
        return position, [] if position == claim.position else [Write(POSITION, position.dump())]


def _ends_work(claim: Claim, change: Checkpointing | Writing) -> bool:
    """Say whether a node has just ended, and the next waits for this change.

    LangGraph goes on while it saves any other, so a snapshot could hold half of what follows.
    """
    if isinstance(change, Checkpointing):
        return change.source == "loop"
    if change.cancelled:
        return False
    return change.writes[0].task_id != _NO_TASK and change.checkpoint >= claim.newest.get(change.ns, "")
