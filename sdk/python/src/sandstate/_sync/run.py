# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""A durable run, from outside its code."""

from __future__ import annotations

import builtins
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from .. import _wire
from .._client import Client
from .._wire import POLL, Json, load
from ..errors import Failure, Invalid, RunBlocked, RunCancelled
from ..models import Block, Event, RunInfo, StepInfo
from .handle import Handle, pages

_ABSENT: Any = object()


def failure_of(failure: Json, step: str | None) -> Failure:
    made = Failure(failure["message"] if step is None else f"step {step!r}: {failure['message']}")
    made.step, made.code = step, failure.get("code", made.code)
    return made


class Run(Handle):
    """A run, of a workflow in any language."""

    _kind = "run"

    @staticmethod
    def list(
        *, state: str | None = None, labels: Mapping[str, str] | None = None, client: Client | None = None
    ) -> builtins.list[RunInfo]:
        """List the runs that have the state and all the labels, in order of name."""
        found = pages(client, "run", None, "list", "runs", {"state": state, "labels": labels})
        return [load(RunInfo, run) for run in found]

    def info(self) -> RunInfo:
        """Return its state."""
        return load(RunInfo, self._send("get"))

    def result(self, *, timeout: float | None = None) -> Any:
        """Wait for it without working on it. Raise `Failure`, `RunBlocked`, `RunCancelled` or `TimeoutError`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        run = self._send("get")
        while run["state"] in ("ready", "running", "waiting"):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"run {self.name!r} is still {run['state']}")
            run = self._send("get", {"while": run["state"], "wait": round(min(POLL, left + 0.001), 3)})
        return self._outcome(run)

    def _outcome(self, run: Json) -> Any:
        if "block" in run:
            raise RunBlocked(self.name, load(Block, run["block"]))
        if "failure" in run:
            raise failure_of(run["failure"], None)
        if run["state"] != "completed":
            raise RunCancelled(f"run {self.name!r} was {run['state']}")
        return self._result(run, None)

    def _result(self, outcome: Json, step: str | None) -> Any:
        if "result_pieces" not in outcome:
            return outcome.get("result")
        pieces = [self._send("piece", {"step": step, "index": i}) for i in range(outcome["result_pieces"])]
        return json.loads(b"".join(_wire.joined(piece, "data") for piece in pieces))

    def _recorded(self) -> dict[str, Json]:
        entries = self._pages("history", "entries", {})
        return {entry["step"]["id"]: entry["step"] for entry in entries if "step" in entry}

    def steps(self) -> builtins.list[StepInfo]:
        """List its steps as they stand, in the order in which they were first recorded."""
        recorded = (self._recorded()).values()
        return [load(StepInfo, {**step, "result": self._result(step, step["id"])}) for step in recorded]

    def signal(self, name: str, value: Any = None, *, step: str | None = None) -> None:
        """Answer a wait, now or when the run gets there. The same answer again does nothing, and another conflicts."""
        self._send("signal", {"name": name, "value": value, "step": step})

    def settle(self, step: str, *, result: Any = _ABSENT, failure: str | None = None, retry: bool = False) -> None:
        """Say what became of a step whose outcome is unknown: its result, its failure, or that it is to run again."""
        if (result is not _ABSENT) + (failure is not None) + retry != 1:
            raise Invalid("give one of result, failure and retry")
        given = None if result is _ABSENT else _wire.NULL if result is None else result
        self._send("settle", {"step": step, "result": given, "failure": failure, "retry": retry})

    def resume(self, *, adopt: bool = False, waive: Sequence[str] = ()) -> RunInfo:
        """Let a blocked run try again. `adopt` takes its sandbox as it is, and `waive` gives up conditions."""
        names = [waive] if isinstance(waive, str) else waive
        return load(RunInfo, self._send("resume", {"adopt": adopt, "waive": names}))

    def fork(self, name: str, *, at: str | None = None, sandbox: str | None = None) -> Self:
        """Branch it and its sandbox. `at` is the id or the name of the first step that the fork does for itself."""
        self._send("fork", {"name": name, "at": at, "sandbox": sandbox})
        return type(self)(name, client=self.client)

    def cancel(self) -> None:
        """End it where it stands."""
        self._send("cancel")

    def remove(self) -> None:
        """Delete it, in whatever state it is. Its sandbox stays."""
        self._send("rm")

    def events(self, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
