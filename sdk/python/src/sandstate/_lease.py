"""Renews a claim on the thread of `_loop`, however busy the program is."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from . import _loop
from .errors import Conflict, Interrupted, SandstateError


class Lease:
    """Knows until when nobody else can have a claim that was asked for at `since`, by `time.monotonic`."""

    def __init__(self, since: float, period: float, renew: Callable[[], Awaitable[object]]) -> None:
        self.until = since + period
        self.lost: SandstateError | None = None
        self._period, self._renew = period, renew
        self._keeping = _loop.submit(self._keep())

    def end(self) -> None:
        self._keeping.cancel()

    async def _keep(self) -> None:
        """No renewal waits for the one before, since a host that dies takes a command with it."""
        async with asyncio.TaskGroup() as sent:
            while self.lost is None:
                await asyncio.sleep(self._period / 5)
                sent.create_task(self._extend())

    async def _extend(self) -> None:
        asked = time.monotonic()
        try:
            async with asyncio.timeout(self._period):
                await self._renew()
        except (Conflict, Interrupted) as error:
            self.lost = error
        except (SandstateError, TimeoutError):
            pass  # a later one may get through
        else:
            self.until = max(self.until, asked + self._period)
