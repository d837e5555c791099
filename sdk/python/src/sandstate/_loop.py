"""The one thread that talks to NATS.

Both APIs hand their commands to it. So a client needs no setting up, works under any number of event loops, and keeps
its leases while the program is busy.
"""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def _forget() -> None:
    global _lock, _loop
    _lock, _loop = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="sandstate", daemon=True).start()
        return _loop


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop or loop())


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Do work there, and wait for it. Ctrl-C cancels it."""
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def await_on(work: Coroutine[Any, Any, T]) -> T:
    """Do work there, from any event loop."""
    if asyncio.get_running_loop() is _loop:
        return await work
    return await asyncio.wrap_future(submit(work))
