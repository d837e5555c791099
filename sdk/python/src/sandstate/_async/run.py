"""A durable run, from outside its code."""

from __future__ import annotations

import builtins
import json
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

from .. import _wire
from .._client import Client
from .._wire import POLL, Json, load
from ..errors import Failure, Invalid, RunBlocked, RunCancelled
from ..models import Block, Event, RunInfo, StepInfo
from .handle import AsyncHandle, pages

_ABSENT: Any = object()


def failure_of(failure: Json, step: str | None) -> Failure:
    made = Failure(failure["message"] if step is None else f"step {step!r}: {failure['message']}")
    made.step, made.code = step, failure.get("code", made.code)
    return made


class AsyncRun(AsyncHandle):
    """A run, of a workflow in any language."""

    _kind = "run"

    @staticmethod
    async def list(
        *, state: str | None = None, labels: Mapping[str, str] | None = None, client: Client | None = None
    ) -> builtins.list[RunInfo]:
        """List the runs that have the state and all the labels, in order of name."""
        found = pages(client, "run", None, "list", "runs", {"state": state, "labels": labels})
        return [load(RunInfo, run) async for run in found]

    async def info(self) -> RunInfo:
        """Return its state."""
        return load(RunInfo, await self._send("get"))

    async def result(self, *, timeout: float | None = None) -> Any:
        """Wait for it without working on it. Raise `Failure`, `RunBlocked`, `RunCancelled` or `TimeoutError`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        run = await self._send("get")
        while run["state"] in ("ready", "running", "waiting"):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"run {self.name!r} is still {run['state']}")
            run = await self._send("get", {"while": run["state"], "wait": round(min(POLL, left + 0.001), 3)})
        return await self._outcome(run)

    async def _outcome(self, run: Json) -> Any:
        if "block" in run:
            raise RunBlocked(self.name, load(Block, run["block"]))
        if "failure" in run:
            raise failure_of(run["failure"], None)
        if run["state"] != "completed":
            raise RunCancelled(f"run {self.name!r} was {run['state']}")
        return await self._result(run, None)

    async def _result(self, outcome: Json, step: str | None) -> Any:
        if "result_pieces" not in outcome:
            return outcome.get("result")
        pieces = [await self._send("piece", {"step": step, "index": i}) for i in range(outcome["result_pieces"])]
        return json.loads(b"".join(_wire.joined(piece, "data") for piece in pieces))

    async def _recorded(self) -> dict[str, Json]:
        entries = self._pages("history", "entries", {})
        return {entry["step"]["id"]: entry["step"] async for entry in entries if "step" in entry}

    async def steps(self) -> builtins.list[StepInfo]:
        """List its steps as they stand, in the order in which they were first recorded."""
        recorded = (await self._recorded()).values()
        return [load(StepInfo, {**step, "result": await self._result(step, step["id"])}) for step in recorded]

    async def signal(self, name: str, value: Any = None, *, step: str | None = None) -> None:
        """Answer a wait, now or when the run gets there. The same answer again does nothing, and another conflicts."""
        await self._send("signal", {"name": name, "value": value, "step": step})

    async def settle(
        self, step: str, *, result: Any = _ABSENT, failure: str | None = None, retry: bool = False
    ) -> None:
        """Say what became of a step whose outcome is unknown: its result, its failure, or that it is to run again."""
        if (result is not _ABSENT) + (failure is not None) + retry != 1:
            raise Invalid("give one of result, failure and retry")
        given = None if result is _ABSENT else _wire.NULL if result is None else result
        await self._send("settle", {"step": step, "result": given, "failure": failure, "retry": retry})

    async def resume(self, *, adopt: bool = False, waive: Sequence[str] = ()) -> RunInfo:
        """Let a blocked run try again. `adopt` takes its sandbox as it is, and `waive` gives up conditions."""
        names = [waive] if isinstance(waive, str) else waive
        return load(RunInfo, await self._send("resume", {"adopt": adopt, "waive": names}))

    async def fork(self, name: str, *, at: str | None = None, sandbox: str | None = None) -> Self:
        """Branch it and its sandbox. `at` is the id or the name of the first step that the fork does for itself."""
        await self._send("fork", {"name": name, "at": at, "sandbox": sandbox})
        return type(self)(name, client=self.client)

    async def cancel(self) -> None:
        """End it where it stands."""
        await self._send("cancel")

    async def remove(self) -> None:
        """Delete it, in whatever state it is. Its sandbox stays."""
        await self._send("rm")

    def events(self, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
