"""Runs a graph under a claim on its thread. A saver alone cannot, since it cannot tell a resume from a read."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Interrupt

from .._async.sandbox import AsyncSandbox
from .._loop import await_on, block_on
from .._sync.sandbox import Sandbox
from ..errors import Invalid
from ._answer import Answer
from ._claim import Claim
from ._saver import CLAIM, SandstateSaver
from ._threads import address

Graph: TypeAlias = Pregel[Any, Any, Any, Any]

_LEASE = 15.0
# Where LangGraph looks for the durability if a call gives none.
_DURABILITY = "__pregel_durability"


def _saver_of(graph: Graph) -> SandstateSaver:
    if not isinstance(graph.checkpointer, SandstateSaver):
        raise Invalid("compile the graph with checkpointer=SandstateSaver()")
    return graph.checkpointer


async def _take(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> Claim:
    if not 1 <= lease <= 3600:
        raise Invalid("a lease must be from 1 to 3600 seconds")
    return await Claim.take(_saver_of(graph)._threads.thread(address(config)[0]), lease, timeout)


async def _enter(held: Claim, config: RunnableConfig) -> RunnableConfig:
    _, ns, id = address(config)
    given = config["configurable"]
    await held.align(ns, id, (given.get("checkpoint_map") or {}).get(""))
    return {**config, "configurable": {**given, CLAIM: held, _DURABILITY: "sync"}}


@contextlib.contextmanager
def _holding(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> Iterator[Claim]:
    held, finished = block_on(_take(graph, config, lease, timeout)), False
    try:
        yield held
        finished = True
    except Exception:
        finished = True
        raise
    finally:
        block_on(held.release(finished=finished))


@contextlib.asynccontextmanager
async def _aholding(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> AsyncIterator[Claim]:
    held, finished = await await_on(_take(graph, config, lease, timeout)), False
    try:
        yield held
        finished = True
    except Exception:
        finished = True
        raise
    finally:
        await await_on(held.release(finished=finished))


@contextlib.contextmanager
def claim(
    graph: Graph, config: RunnableConfig, *, lease: float = _LEASE, timeout: float | None = None
) -> Iterator[RunnableConfig]:
    """Hold a thread for one call of `graph.invoke` or `graph.stream`, and give the config for that.

    It waits for any other holder, or raises `Conflict` after `timeout` seconds. One that has died is taken over after
    its `lease`, in seconds. A bound sandbox is then taken to where the graph is about to start.
    """
    with _holding(graph, config, lease, timeout) as held:
        yield block_on(_enter(held, config))


@contextlib.asynccontextmanager
async def aclaim(
    graph: Graph, config: RunnableConfig, *, lease: float = _LEASE, timeout: float | None = None
) -> AsyncIterator[RunnableConfig]:
    """As `claim`."""
    async with _aholding(graph, config, lease, timeout) as held:
        yield await await_on(_enter(held, config))


def invoke(
    graph: Graph,
    input: Any,
    config: RunnableConfig,
    *,
    lease: float = _LEASE,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """Call `graph.invoke` under a `claim`."""
    with claim(graph, config, lease=lease, timeout=timeout) as claimed:
        return graph.invoke(input, claimed, durability="sync", **options)


async def ainvoke(
    graph: Graph,
    input: Any,
    config: RunnableConfig,
    *,
    lease: float = _LEASE,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """As `invoke`."""
    async with aclaim(graph, config, lease=lease, timeout=timeout) as claimed:
        return await graph.ainvoke(input, claimed, durability="sync", **options)


def _newest(config: RunnableConfig) -> RunnableConfig:
    """An answer is for where the thread stands. At an older checkpoint, LangGraph would take it a second time."""
    address(config)
    given = config["configurable"]
    return {**config, "configurable": {name: given[name] for name in given if not name.startswith("checkpoint_")}}


def resume(
    graph: Graph,
    config: RunnableConfig,
    interrupt: Interrupt[Any] | str,
    value: Any,
    *,
    lease: float = _LEASE,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """Answer an interrupt once, and run the graph on under a `claim`. All other callers get `AlreadyResumed`.

    If the caller that was first dies or fails, the same answer goes on from where that one stopped.
    """
    config = _newest(config)
    with _holding(graph, config, lease, timeout) as held:
        answer = Answer(held, _saver_of(graph).serde, interrupt, value)
        command = block_on(answer.begin(graph.get_state(config)))
        result = graph.invoke(command, block_on(_enter(held, config)), durability="sync", **options)
        block_on(answer.end())
        return result


async def aresume(
    graph: Graph,
    config: RunnableConfig,
    interrupt: Interrupt[Any] | str,
    value: Any,
    *,
    lease: float = _LEASE,
    timeout: float | None = None,
    **options: Any,
) -> Any:
    """As `resume`."""
    config = _newest(config)
    async with _aholding(graph, config, lease, timeout) as held:
        answer = Answer(held, _saver_of(graph).serde, interrupt, value)
        command = await await_on(answer.begin(await graph.aget_state(config)))
        result = await graph.ainvoke(command, await await_on(_enter(held, config)), durability="sync", **options)
        await await_on(answer.end())
        return result


def _bound(config: RunnableConfig) -> Claim:
    held: Claim | None = (config.get("configurable") or {}).get(CLAIM)
    if held is None:
        raise Invalid("the graph runs without a claim: run it with sandstate.langgraph.invoke")
    if not held.header.sandbox:
        raise Invalid(f"thread {held.thread.id!r} has no sandbox: give it one with SandstateSaver.bind")
    if held.lease.lost:
        raise held.lease.lost
    return held


def sandbox_of(config: RunnableConfig) -> Sandbox:
    """Return the sandbox of the thread that a node runs in. A fork has another than its origin."""
    held = _bound(config)
    return Sandbox(held.header.sandbox, client=held.thread.store.client)


def async_sandbox_of(config: RunnableConfig) -> AsyncSandbox:
    """As `sandbox_of`."""
    held = _bound(config)
    return AsyncSandbox(held.header.sandbox, client=held.thread.store.client)
