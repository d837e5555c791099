"""All in which the blocking API differs from the asyncio one."""

import concurrent.futures
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from typing import Annotated, TypeAlias, TypeVar

from .._loop import block_on as on_loop
from ..errors import Invalid

__all__ = ["Pool", "Returns", "call", "check_flavour", "current", "on_loop", "sleep", "then", "wait"]

T = TypeVar("T")
U = TypeVar("U")
Returns: TypeAlias = Annotated[T, "at once"]

sleep = time.sleep


def current() -> object:
    return threading.current_thread()


def check_flavour(function: Callable[..., object]) -> None:
    if inspect.iscoroutinefunction(function):
        raise Invalid(f"{function.__name__} is `async def`: use sandstate.async_runs for it")


def call(callback: Callable[[T], object], argument: T) -> None:
    callback(argument)


def then(work: T, convert: Callable[[T], U]) -> U:
    return convert(work)


def wait(future: concurrent.futures.Future[T]) -> T:
    return future.result()


class Pool:
    """Does work beside its caller, up to a limit at once. The work must raise nothing."""

    def __init__(self, limit: int) -> None:
        self._threads = concurrent.futures.ThreadPoolExecutor(limit, "sandstate-work")

    def spawn(self, work: Callable[[], None]) -> None:
        self._threads.submit(contextvars.copy_context().run, work)

    def join(self) -> None:
        self._threads.shutdown()
