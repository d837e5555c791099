"""Functions that run durably, and the workers that run them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar, overload

from .. import _wire
from .._client import Client, or_shared
from .._wire import POLL, Json
from ..errors import Conflict, Invalid, NotFound, SandstateError
from ..options import Named, SandboxOptions
from . import bridge
from .handle import pace, send
from .run import AsyncRun
from .session import Session, log, persist

In = TypeVar("In")
Out = TypeVar("Out")

_ABSENT: Any = object()


class AsyncWorkflow(Generic[In, Out]):
    """A function of one JSON argument, or of none, whose place in its work outlives its process."""

    def __init__(self, function: Callable[..., bridge.Returns[Out]], name: str | None) -> None:
        bridge.check_flavour(function)
        self.__doc__ = function.__doc__
        self._function = function
        self.name = (function.__name__ if name is None else name).strip()
        self._parameters = list(inspect.signature(function).parameters.values())
        if any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in self._parameters[1:]):
            raise Invalid(f"workflow {self.name!r} may take one argument: put several in a dict")

    def _code(self, input: Any) -> bridge.Returns[Out]:
        takes = self._parameters and (input is not None or self._parameters[0].default is inspect.Parameter.empty)
        return self._function(input) if takes else self._function()

    async def start(
        self,
        name: str,
        input: In = _ABSENT,
        *,
        sandbox: str | Named | None = None,
        create_sandbox: SandboxOptions | None = None,
        labels: Mapping[str, str] | None = None,
        client: Client | None = None,
    ) -> AsyncRun:
        """Start a run for any worker. A known name gives that run, or `Conflict` if it has another input or sandbox.

        `sandbox` is where its sandbox steps run. With `create_sandbox` a new run creates that, if the name is free.
        """
        run = AsyncRun(name, client=client)
        body = {
            "workflow": self.name,
            "input": None if input is _ABSENT else _wire.NULL if input is None else input,
            "sandbox": sandbox and _wire.name_of(sandbox),
            "create_sandbox": None if create_sandbox is None else _wire.sandbox_fields(create_sandbox),
            "labels": labels,
        }
        await run._send("start", body)
        return run

    async def run(
        self,
        name: str,
        input: In = _ABSENT,
        *,
        sandbox: str | Named | None = None,
        create_sandbox: SandboxOptions | None = None,
        labels: Mapping[str, str] | None = None,
        client: Client | None = None,
        lease: float = 10,
        linger: float = 5,
    ) -> Out:
        """Start a run or find it, work on it here whenever no other worker does, and return its result.

        One that is blocked gets one more try. `lease` and `linger` are as in `serve`.
        """
        run = await self.start(
            name, input, sandbox=sandbox, create_sandbox=create_sandbox, labels=labels, client=client
        )
        state = await run._send("get")
        if state["state"] == "blocked" and state["block"]["reason"] != "unknown_outcome":
            with contextlib.suppress(Conflict):
                await run.resume()
            state = await run._send("get")
        uid = state["uid"]
        while state["state"] in ("ready", "running", "waiting") and state["uid"] == uid:
            if state["state"] == "ready" and (session := await self._claim(run, lease, linger)):
                await session.work(self._code)
            seen = None if state["state"] == "ready" else state["state"]
            state = await persist(functools.partial(run._send, "get", {"while": seen, "wait": seen and POLL}))
        if state["uid"] != uid:
            raise NotFound(f"run {name!r} was deleted")
        result: Out = await run._outcome(state)
        return result

    async def _claim(self, run: AsyncRun, lease: float, linger: float) -> Session | None:
        """Return None if another worker was first, or if the name no longer stands for a run of this workflow."""
        body = {"worker": f"{socket.gethostname()}:{os.getpid()}"[-128:], "workflow": self.name, "lease": lease}
        asked = time.monotonic()
        try:
            claim = await persist(functools.partial(run._send, "claim", body, secrets.token_hex(16)))
        except (Conflict, NotFound):
            return None
        except Invalid:
            if (await run.info()).workflow == self.name:
                raise
            return None
        return Session(run, claim, lease, asked, linger)


class _WorkflowDecorator:
    def __init__(self, name: str | None) -> None:
        self._name = name

    @overload
    def __call__(self, function: Callable[[In], bridge.Returns[Out]]) -> AsyncWorkflow[In, Out]: ...
    @overload
    def __call__(self, function: Callable[[], bridge.Returns[Out]]) -> AsyncWorkflow[None, Out]: ...
    def __call__(self, function: Callable[..., Any]) -> Any:
        return AsyncWorkflow(function, self._name)


@overload
def workflow(function: Callable[[In], bridge.Returns[Out]], /) -> AsyncWorkflow[In, Out]: ...
@overload
def workflow(function: Callable[[], bridge.Returns[Out]], /) -> AsyncWorkflow[None, Out]: ...
@overload
def workflow(*, name: str | None = None) -> _WorkflowDecorator: ...
def workflow(function: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Make a function a workflow.

    A run resumes by running it from the top, so the code between its steps must do the same each time. A `Failure`
    that it raises or lets through fails the run for good. Any other exception blocks the run, so that fixed code can
    go on.
    """
    decorator = _WorkflowDecorator(name)
    return decorator if function is None else decorator(function)


class _Worker:
    def __init__(
        self, client: Client, known: Mapping[str, AsyncWorkflow[Any, Any]], lease: float, linger: float
    ) -> None:
        self.client, self.known, self.lease, self.linger = client, known, lease, linger
        self.taken: dict[object, Session | None] = {}
        self.stopping = False
        self.refusal: Invalid | None = None

    async def take(self, ticket: object, offered: Json) -> None:
        workflow = self.known[offered["workflow"]]
        try:
            run = AsyncRun(offered["name"], client=self.client)
            if session := await workflow._claim(run, self.lease, self.linger):
                self.taken[ticket] = session
                if self.stopping:
                    session.end("its worker is stopping", {})
                await session.work(workflow._code)
        except Invalid as error:  # it would be the same for every run
            self.refusal = error
        except SandstateError as error:
            log.warning("could not take run %s: %s", offered["name"], error)
        finally:
            del self.taken[ticket]

    def stop(self) -> None:
        self.stopping = True
        for session in list(self.taken.values()):
            if session:
                session.end("its worker is stopping", {})


async def serve(
    *workflows: AsyncWorkflow[Any, Any],
    client: Client | None = None,
    limit: int = 256,
    lease: float = 10,
    linger: float = 5,
    stop: threading.Event | None = None,
) -> None:
    """Work on the namespace's runs of these workflows, up to `limit` at once, and wait out any outage.

    It goes on until it is interrupted or `stop` is set, and then hands each run on as its steps return. `lease` is
    how many seconds after this worker's death its runs are taken over. A run that has only waited for `linger` seconds
    goes on waiting without a worker.
    """
    known = {workflow.name: workflow for workflow in workflows}
    if len(known) < len(workflows):
        raise Invalid("two workflows have the same name")
    if limit < 1:
        raise Invalid("a worker's limit must be at least 1 run")
    worker, pool = _Worker(or_shared(client), known, lease, linger), bridge.Pool(limit)
    try:
        while not (stop and stop.is_set()):
            if worker.refusal:
                raise worker.refusal
            asked, offered = time.monotonic(), []
            if room := min(limit - len(worker.taken), 500):
                body = {"workflows": sorted(known), "limit": room, "wait": POLL}
                try:
                    offered = (await send(worker.client, "worker", "any", "poll", body))["runs"]
                except Invalid:
                    raise
                except SandstateError as error:
                    log.warning("waiting for sandstate: %s", error)
                    await bridge.sleep(POLL / 2)
            for run in offered:
                worker.taken[ticket := object()] = None
                pool.spawn(functools.partial(worker.take, ticket, run))
            if not offered:
                await pace(asked)
    finally:
        worker.stop()
        await pool.join()
