"""Runs a graph under a claim on its thread. A saver alone cannot, since it cannot tell a resume from a read."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.errors import is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from .._async.bridge import wait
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
# What only the config of a node has.
_TASK = "__pregel_task_id"


def _saver_of(graph: Graph) -> SandstateSaver:
    if not isinstance(graph.checkpointer, SandstateSaver):
        raise Invalid("compile the graph with checkpointer=SandstateSaver()")
    return graph.checkpointer


async def _take(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> Claim:
    if not 1 <= lease <= 3600:
        raise Invalid("a lease must be from 1 to 3600 seconds")
    return await Claim.take(_saver_of(graph)._threads.thread(address(config)[0]), lease, timeout)


def _synchronous(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("durability") not in (None, "sync"):
        raise Invalid('a graph that is claimed runs with durability="sync"')
    return options | {"durability": "sync"}


async def _enter(held: Claim, config: RunnableConfig, input: Any = None) -> RunnableConfig:
    if held.header.sandbox:
        config = await _followable(held, config, isinstance(input, Command) and input.resume is not None)
    _, ns, id = address(config)
    given = config["configurable"]
    await held.align(ns, id, (given.get("checkpoint_map") or {}).get(""))
    return {**config, "configurable": {**given, CLAIM: held, _DURABILITY: "sync"}}


async def _followable(held: Claim, config: RunnableConfig, answers: bool) -> RunnableConfig:
    """Return a config that names just where LangGraph is going to start, or refuse one that a sandbox cannot follow."""
    _, ns, id = address(config)
    if ns and not config["configurable"].get("checkpoint_map"):  # LangGraph then ignores the place
        return _newest(config)
    if ":" in ns and not answers:
        raise Invalid(
            "LangGraph would start this subgraph afresh: give a checkpoint of the root graph, "
            "or call invoke with Command(resume=...)"
        )
    if id and not ns and answers:  # LangGraph then keeps what nodes and subgraphs have done since the checkpoint
        if (newest := await held.thread.record("", None)) is None or newest.id != id:
            raise Invalid(
                f"checkpoint {id} is not the thread's newest: to answer there, fork it or invoke it with None"
            )
        return _newest(config)
    return config


@contextlib.contextmanager
def _holding(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> Iterator[Claim]:
    held, finished = block_on(_take(graph, config, lease, timeout)), False
    held.keep()
    try:
        yield held
        finished = True
    except Exception:
        finished = True
        raise
    finally:
        held.release(finished=finished).result()


@contextlib.asynccontextmanager
async def _aholding(graph: Graph, config: RunnableConfig, lease: float, timeout: float | None) -> AsyncIterator[Claim]:
    held, finished = await await_on(_take(graph, config, lease, timeout)), False
    held.keep()
    try:
        yield held
        finished = True
    except Exception:
        finished = True
        raise
    finally:
        await wait(held.release(finished=finished))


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
    options = _synchronous(options)
    with _holding(graph, config, lease, timeout) as held:
        return graph.invoke(input, block_on(_enter(held, config, input)), **options)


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
    options = _synchronous(options)
    async with _aholding(graph, config, lease, timeout) as held:
        return await graph.ainvoke(input, await await_on(_enter(held, config, input)), **options)


def _newest(config: RunnableConfig) -> RunnableConfig:
    """An answer is for where the thread stands. At an older checkpoint, LangGraph would take it a second time."""
    address(config)
    given, place = config["configurable"], ("checkpoint_ns", "checkpoint_id", "checkpoint_map")
    return {**config, "configurable": {name: given[name] for name in given if name not in place}}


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
    config, options = _newest(config), _synchronous(options)
    with _holding(graph, config, lease, timeout) as held:
        answer = Answer(held, _saver_of(graph).serde, interrupt, value)
        command = block_on(answer.begin(graph.get_state(config)))
        try:
            result = graph.invoke(command, block_on(_enter(held, config)), **options)
        except Exception as error:
            if is_invalid_resume(error):
                block_on(answer.withdraw())
            raise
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
    config, options = _newest(config), _synchronous(options)
    async with _aholding(graph, config, lease, timeout) as held:
        answer = Answer(held, _saver_of(graph).serde, interrupt, value)
        command = await await_on(answer.begin(await graph.aget_state(config)))
        try:
            result = await graph.ainvoke(command, await await_on(_enter(held, config)), **options)
        except Exception as error:
            if is_invalid_resume(error):
                await await_on(answer.withdraw())
            raise
        await await_on(answer.end())
        return result


def _bound(config: RunnableConfig) -> Claim:
    given = config.get("configurable") or {}
    held: Claim | None = given.get(CLAIM)
    if held is None:
        raise Invalid("the graph runs without a claim: run it with sandstate.langgraph.invoke")
    if not held.header.sandbox:
        raise Invalid(f"thread {held.thread.id!r} has no sandbox: give it one with SandstateSaver.bind")
    if held.lease.lost:
        raise held.lease.lost
    if given.get(_DURABILITY, "sync") != "sync":
        raise Invalid('a thread with a sandbox runs with durability="sync"')
    if _TASK in given:
        held.working = True
    return held


def sandbox_of(config: RunnableConfig) -> Sandbox:
    """Return the sandbox of the thread that a node runs in. A fork has another than its origin."""
    held = _bound(config)
    return Sandbox(held.header.sandbox, client=held.thread.store.client)


def async_sandbox_of(config: RunnableConfig) -> AsyncSandbox:
    """As `sandbox_of`."""
    held = _bound(config)
    return AsyncSandbox(held.header.sandbox, client=held.thread.store.client)
