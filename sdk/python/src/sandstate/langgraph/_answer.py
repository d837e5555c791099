"""An interrupt's answer. This runs on the thread of `_loop`."""

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command, Interrupt, StateSnapshot

from ..errors import Conflict
from . import _layout
from ._claim import Claim
from ._layout import Typed
from ._thread import framed


class AlreadyResumed(Conflict):
    """The interrupt has had its answer, or is not one that the thread waits for."""


class Answer:
    """It is recorded before it takes effect. So after a crash the same answer goes on, and no other can.

    All the interrupts of one node have one id, so their values tell them apart.
    """

    def __init__(self, claim: Claim, serde: SerializerProtocol, interrupt: Interrupt[Any] | str, value: Any) -> None:
        self._claim, self._serde, self._interrupt, self._value = claim, serde, interrupt, value
        self._id = interrupt if isinstance(interrupt, str) else interrupt.id
        self._key = _layout.answer(self._id)
        self._typed: list[Typed] = []

    async def begin(self, state: StateSnapshot) -> Command[Any] | None:
        """Return the graph's input. It is None if the graph has taken this answer, and was cut short after that."""
        pending = [asked for task in state.tasks if task.result is None for asked in task.interrupts]
        waiting = next((asked for asked in pending if asked.id == self._id and self._means(asked.value)), None)
        if (stored := await self._claim.thread.read(self._key)) is not None:
            done, self._typed = _layout.unpack(stored)
            question, given = map(self._serde.loads_typed, self._typed)
            if not done and self._means(question) and (waiting is None or waiting.value == question):
                if given != self._as_stored(self._value):
                    raise self._refusal("has had another answer")
                return None if waiting is None else Command(resume={self._id: self._value})
        if waiting is None:
            raise self._refusal("is not waiting")
        self._typed = [self._serde.dumps_typed(waiting.value), self._serde.dumps_typed(self._value)]
        await self._record(done=False)
        return Command(resume={self._id: self._value})

    async def end(self) -> None:
        await self._record(done=True)

    async def _record(self, *, done: bool) -> None:
        await self._claim.write(framed(self._key, _layout.pack(done, self._typed)))

    def _means(self, question: Any) -> bool:
        return isinstance(self._interrupt, str) or bool(self._as_stored(self._interrupt.value) == question)

    def _as_stored(self, value: Any) -> Any:
        return self._serde.loads_typed(self._serde.dumps_typed(value))

    def _refusal(self, why: str) -> AlreadyResumed:
        return AlreadyResumed(f"interrupt {self._id} of thread {self._claim.thread.id!r} {why}: a fork asks again")
