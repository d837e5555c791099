"""A connection to NATS, with one inbox for all its commands. It lives on the thread of `_loop`."""

import asyncio
import collections
import contextlib
import secrets
from typing import Any

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from .errors import Invalid, SandstateError, TooLarge, Unavailable

_RECONNECTING: dict[str, Any] = {
    "name": "sandstate python",
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.1,
    "ping_interval": 5,
    "max_outstanding_pings": 3,
}
# NATS counts headers towards its limit, and hangs up on a message beyond that.
_HEADER_ROOM = 1024


class Link:
    def __init__(self, options: dict[str, Any], namespace: str) -> None:
        self.loop = asyncio.get_running_loop()
        self.namespace = namespace
        # Until a command has reached the service, finding no host is final. After that it is an outage to wait out.
        self.reached = False
        self.closed = False
        self.arrivals: dict[str, asyncio.Queue[Msg]] = {}
        self._options = _RECONNECTING | options
        self._nats: Nats | None = None
        self._dialling = asyncio.Lock()
        self._inbox = ""
        self._denials: collections.deque[tuple[float, str]] = collections.deque(maxlen=256)

    @property
    def connected(self) -> bool:
        return self._nats is not None and self._nats.is_connected

    async def publish(self, subject: str, reply: str, body: bytes, headers: dict[str, str] | None) -> bool:
        """Return False while NATS is away. Nothing is buffered, to be sent long after its caller gave up."""
        if self._nats is None or self._nats.is_closed:
            await self._dial()
        if self._nats is None or not self._nats.is_connected:
            return False
        if len(body) + _HEADER_ROOM > self._nats.max_payload:
            raise TooLarge(f"the command is {len(body)} bytes, which NATS refuses: send large data as a file")
        try:
            await self._nats.publish(subject, body, f"{self._inbox}.{reply}", headers)
        except (nats.errors.Error, OSError):
            return False
        return True

    def denial(self, subject: str, since: float) -> str | None:
        """Return what NATS has said against a subject, which it reports apart from the command."""
        return next((text for at, text in self._denials if at >= since and f'"{subject.lower()}"' in text), None)

    async def close(self) -> None:
        self.closed = True
        async with self._dialling:
            if self._nats is not None:
                with contextlib.suppress(nats.errors.Error, OSError):
                    await self._nats.close()

    async def _dial(self) -> None:
        async with self._dialling:
            if self.closed:
                raise Invalid("the client has been closed")
            if self._nats is not None and not self._nats.is_closed:
                return
            try:
                connection = await self._connect()
                try:
                    await self._listen(connection)
                except BaseException:
                    await connection.close()
                    raise
            except (nats.errors.Error, OSError, ValueError) as error:
                if self._nats is None:  # later on it is an outage
                    raise self._explain(error) from None
            else:
                self._nats = connection

    async def _connect(self) -> Nats:
        """Try each server once. The library would go on for ever, as it must once it has been connected."""
        connection, left = Nats(), len(self._options["servers"])
        refused: asyncio.Future[Exception] = self.loop.create_future()

        async def on_error(error: Exception) -> None:
            nonlocal left
            if "permissions violation" in str(error).lower():
                self._denials.append((self.loop.time(), str(error).lower()))
            elif (left := left - 1) == 0:
                refused.set_result(error)

        connecting = asyncio.ensure_future(connection.connect(**self._options, error_cb=on_error))
        try:
            await asyncio.wait([connecting, refused], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if not connecting.done():
                raise refused.result()
        finally:
            connecting.cancel()
        connecting.result()
        return connection

    async def _listen(self, connection: Nats) -> None:
        """Take replies in the namespace's own inbox, if this user is allowed to."""
        chosen = self._options.get("inbox_prefix")
        for prefix in [chosen] if chosen else [f"_INBOX_sandstate.{self.namespace}", "_INBOX"]:
            self._inbox = f"{prefix}.{secrets.token_hex(12)}"
            subscription = await connection.subscribe(self._inbox + ".>", cb=self._arrive)
            await connection.flush()  # the library may send this ping ahead of the subscription
            await connection.flush()
            if not self.denial(self._inbox + ".>", 0):
                return
            await subscription.unsubscribe()
        raise Invalid(f"this NATS user may not take replies in namespace {self.namespace!r}: check its permissions")

    async def _arrive(self, message: Msg) -> None:
        if (queue := self.arrivals.get(message.subject.rsplit(".", 2)[1])) is not None:
            queue.put_nowait(message)

    def _explain(self, error: Exception) -> SandstateError:
        if (isinstance(error, ValueError) and not isinstance(error, OSError)) or (
            "invalid" in str(error) and "url" in str(error)
        ):
            # Its own text could show a password.
            return Invalid("bad NATS address or credentials: an address is like nats://127.0.0.1:4222")
        where = ", ".join(server.rpartition("@")[2] for server in self._options["servers"])
        if "authoriz" in str(error).lower():
            return Invalid(f"NATS at {where} refused the login: set NATS_CREDS, or NATS_USER and NATS_PASSWORD")
        return Unavailable(
            f"cannot connect to NATS at {where} ({error!r}): start everything with `sandstate dev`, or set NATS_URL"
        )
