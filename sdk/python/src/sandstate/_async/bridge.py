"""All in which the asyncio API differs from the blocking one."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

from .._loop import await_on as on_loop
from ..errors import Invalid

__all__ = ["Pool", "Returns", "call", "check_flavour", "current", "on_loop", "sleep", "then", "wait"]

T = TypeVar("T")
U = TypeVar("U")
Returns: TypeAlias = Coroutine[Any, Any, T]

sleep = asyncio.sleep


def current() -> object:
    return asyncio.current_task()


def check_flavour(function: Callable[..., object]) -> None:
    if inspect.isfunction(function) and not inspect.iscoroutinefunction(inspect.unwrap(function)):
        raise Invalid(f"{function.__name__} is not `async def`: use sandstate.runs for it, and not async_runs")


async def call(callback: Callable[[T], object], argument: T) -> None:
    if inspect.isawaitable(outcome := callback(argument)):
        await outcome


async def then(work: Returns[T], convert: Callable[[T], U]) -> U:
    return convert(await work)


async def wait(future: concurrent.futures.Future[T]) -> T:
    """Wait for a future, and leave it alone if the caller is cancelled."""
    return await asyncio.shield(asyncio.wrap_future(future))


class Pool:
    """Does work beside its caller, up to a limit at once. The work must raise nothing."""

    def __init__(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Callable[[], Returns[None]]) -> None:
        async def limited() -> None:
            async with self._slots:
                await work()

        task = asyncio.create_task(limited())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def join(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
