"""Sends one command until it is answered, through the loss of a host or of NATS."""

import asyncio
import itertools
import json
from dataclasses import dataclass

from nats.aio.msg import Msg

from ._link import Link
from ._wire import Json
from .errors import Internal, Invalid, Unavailable, _from_wire

# How long a command may go unanswered before it is sent again, in seconds. The other intervals are fractions of it.
RESEND = 2.0
# How often a client's first command finds no host before that is final.
_BOUNCES = 4
_NO_HOST = "no sandstate host is running: start one with `sandstate host`, or everything with `sandstate dev`"

_tokens = itertools.count()


@dataclass(frozen=True)
class Request:
    subject: str
    body: bytes
    headers: dict[str, str]
    # How long the command asks its host to hold the reply back.
    wait: float


class Delivery:
    """All attempts share a reply subject, so a slow host's answer to the first is as good as another's to the last."""

    def __init__(self, link: Link, request: Request, patience: float) -> None:
        self.link, self.request, self.patience = link, request, patience
        self.token, self.now = str(next(_tokens)), link.loop.time
        # `alive` is the last sign of the service. Work may take any time, so long as such signs keep coming.
        self.began = self.alive = self.send_at = self.now()
        self.probe_at = self.began + (request.wait + RESEND / 2 if link.reached else RESEND / 8)
        self.refused: float | None = None
        self.backoff = 0.0
        self.sent = self.bounced = 0

    async def run(self) -> Json:
        arrivals = self.link.arrivals[self.token] = asyncio.Queue()
        try:
            while True:
                if arrivals.empty() and self.now() >= self.send_at:
                    await self._attempt()
                if arrivals.empty() and self.now() >= self.probe_at:
                    await self._probe()
                try:
                    async with asyncio.timeout_at(min(self.send_at, self.probe_at)):
                        message = await arrivals.get()
                except TimeoutError:
                    continue
                if (reply := self._take(message)) is not None:
                    return reply
        finally:
            del self.link.arrivals[self.token]

    async def _attempt(self) -> None:
        """Repeats thin out as the command ages, since each may be queueing behind the first."""
        request = self.request
        if not await self.link.publish(request.subject, self.token + ".reply", request.body, request.headers):
            return self._retry_soon()
        if self.sent == 0:
            self.alive = self.now()  # connecting may have taken a while
        self.sent += 1
        self.send_at = self.now() + request.wait + min(max((self.now() - self.began) / 4, RESEND), 5 * RESEND)
        return None

    def _retry_soon(self) -> None:
        self.backoff = min(max(2 * self.backoff, RESEND / 32), RESEND / 2)
        self.send_at = self.now() + self.backoff

    def _take(self, message: Msg) -> Json | None:
        answers = message.subject.endswith(".reply")
        if not message.data and (message.headers or {}).get("Status") == "503":
            if answers:
                self._bounce()
            return None
        self.alive, self.link.reached = self.now(), True
        if not answers:
            return None
        try:
            reply: Json = dict(json.loads(message.data))
        except (ValueError, TypeError):
            raise Internal(f"the reply to {self.request.subject} is not sandstate's") from None
        if "error" not in reply:
            return reply
        error = _from_wire(reply["error"])
        self.refused = self.refused or self.now()
        if not isinstance(error, Unavailable) or self.now() - self.refused >= self.patience:
            raise error
        self._retry_soon()
        return None

    def _bounce(self) -> None:
        self.bounced += 1
        if self.bounced < self.sent:  # an earlier attempt may have been taken
            self.link.reached = True
        if self.bounced >= _BOUNCES and not self.link.reached:
            raise Unavailable(_NO_HOST)
        self._retry_soon()

    async def _probe(self) -> None:
        """Look into a silence. NATS answers neither a command that the user may not send, nor one that is swallowed."""
        link, ping = self.link, f"sandstate.ping.{self.link.namespace}"
        if denial := link.denial(self.request.subject, self.began):
            raise Invalid(f"{denial}: check the namespace and this NATS user's permissions")
        # Without pings silence proves nothing, and neither does it if this process was stalled.
        if link.denial(ping, self.began) or self.now() - self.probe_at > RESEND:
            self.alive = self.now()
        self.probe_at = self.now() + RESEND / 2
        await link.publish(ping, self.token + ".ping", b"", None)
        limit = 2 * RESEND
        if link.reached or not link.connected:
            limit = max(limit, self.patience + self.request.wait)
        if self.now() - self.alive >= limit:
            raise Unavailable(_NO_HOST if link.connected else f"NATS has been out of reach for {limit:.0f} s")
