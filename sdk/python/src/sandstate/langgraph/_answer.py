"""An interrupt's answer. This runs on the thread of `_loop`."""

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command, Interrupt, StateSnapshot

from .._writes import Write
from ..errors import Conflict, Invalid
from . import _layout
from ._claim import Claim
from ._layout import Record, Typed
from ._thread import framed


class AlreadyResumed(Conflict):
    """The interrupt has had its answer, or is not one that the thread waits for."""


class Answer:
    """It is recorded before it takes effect. So after a crash the same answer goes on, and no other can."""

    def __init__(self, claim: Claim, serde: SerializerProtocol, interrupt: Interrupt[Any] | str, value: Any) -> None:
        if not isinstance(interrupt, Interrupt | str):
            raise Invalid(f"give one interrupt or its id, and not a {type(interrupt).__name__}")
        self._claim, self._serde, self._value = claim, serde, value
        self._id = interrupt if isinstance(interrupt, str) else interrupt.id
        self._key = _layout.answer(self._id)
        self._typed: list[Typed] = []

    async def begin(self, state: StateSnapshot) -> Command[Any] | None:
        """Return the graph's input. It is None if the graph has taken this answer, and was cut short after that."""
        pending = [(task, asked) for task in state.tasks if task.result is None for asked in task.interrupts]
        task, waiting = next(((task, asked) for task, asked in pending if asked.id == self._id), (None, None))
        answer = self._serde.dumps_typed(self._value)
        command: Command[Any] = Command(resume={self._id: self._value})
        if (stored := await self._claim.thread.read(self._key)) is not None:
            done, self._typed = _layout.unpack(stored)
            if not done:
                first = self._typed[1]
                if first != answer and self._serde.loads_typed(first) != self._serde.loads_typed(answer):
                    raise self._refusal("has had another answer")
                return None if task is None or await self._is_taken(task.name) else command
        if waiting is None:
            raise self._refusal("is not waiting")
        self._typed = [self._serde.dumps_typed(waiting.value), answer]
        await self._record(done=False)
        return command

    async def end(self) -> None:
        await self._record(done=True)

    async def withdraw(self) -> None:
        """Leave the interrupt open to another answer."""
        await self._claim.write([[Write(self._key, op="purge")]])

    async def _is_taken(self, node: str) -> bool:
        """A task that fails still shows the interrupt that it was answered, and would give a repeat to its next."""
        seen = set()
        async for record in self._claim.thread.records(None):
            if record.ns not in seen and (not record.ns or record.ns.startswith(node)):
                seen.add(record.ns)
                if await self._is_taken_at(record):
                    return True
        return False

    async def _is_taken_at(self, record: Record) -> bool:
        """Say whether a task has more answers than it had when it asked."""
        thread, had = self._claim.thread, {}
        async for item in thread.store.items(_layout.writes(record.ns, record.id)):
            writes = _layout.load_writes([await thread.unframed(item)])
            said = {w.channel: self._serde.loads_typed(w.value) for w in writes if w.index < 0}
            asked, answers = said.get("__interrupt__", ()), said.get("__resume__", ())
            if any(question.id == self._id for question in asked):
                had[writes[0].task_id] = len(answers)
            elif writes[0].task_id in had and len(answers) > had[writes[0].task_id]:
                return True
        return False

    async def _record(self, *, done: bool) -> None:
        await self._claim.write(framed(self._key, _layout.pack(done, self._typed)))

    def _refusal(self, why: str) -> AlreadyResumed:
        return AlreadyResumed(f"interrupt {self._id} of thread {self._claim.thread.id!r} {why}: a fork asks again")
