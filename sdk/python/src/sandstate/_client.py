"""The client, which both APIs share."""

import asyncio
import getpass
import os
import re
import secrets
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

from . import _loop, _wire
from ._delivery import Delivery, Request
from ._link import Link
from ._settings import connection_options
from .errors import Invalid

# The service judges names. This only keeps one from changing the meaning of a subject.
_TOKEN = re.compile(r"[^\s.*>]{1,200}")


class Client:
    """A way to one namespace, for the blocking and the asyncio API alike, from any thread.

    It connects at its first command. Handles that are given none share one that the environment configures.

    Args:
        url: NATS servers, joined by commas. The default is NATS_URL, or else the selected context's.
        namespace: The default is SANDSTATE_NAMESPACE, or else "default".
        actor: Whom events name. The default is the user who runs the program.
        patience: For how many seconds a call keeps trying while NATS or the service is away.
        nats_options: Passed to `nats.connect`, such as `user_credentials` or `tls`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        actor: str | None = None,
        patience: float = 60,
        **nats_options: Any,
    ) -> None:
        self.namespace = _token(
            "namespace", namespace or os.environ.get("SANDSTATE_NAMESPACE", "").strip() or "default"
        )
        self._actor = _header("actor", _user() if actor is None else actor)
        self._patience = patience
        self._options = connection_options(url, nats_options)
        self._link: Link | None = None
        self._closed = False

    def close(self) -> None:
        """Close the connection. That also happens once nothing refers to the client."""
        self._closed = True
        if self._link is not None and self._link.loop is _loop.loop():
            _loop.block_on(self._link.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, kind: str, name: str | None, verb: str, body: Mapping[str, Any], key: str | None) -> Request:
        """Make a command. Each has an idempotency key, which the verbs that need none ignore."""
        middle = kind if name is None else f"{kind}.{_token(kind, name)}"
        random = secrets.token_hex(28)
        headers = {
            "Idempotency-Key": _header("idempotency key", key) if key else random[:32],
            "Request-Id": random[32:],  # it goes into the log, so it must not be the key
        }
        if self._actor:
            headers["Actor"] = self._actor
        subject = f"sandstate.cmd.{self.namespace}.{middle}.{verb}"
        return Request(subject, _wire.encode(body), headers, body.get("wait") or 0)

    async def _deliver(self, request: Request, patience: float | None = None) -> _wire.Json:
        if self._closed:
            raise Invalid("the client has been closed")
        if self._link is None or self._link.loop is not asyncio.get_running_loop():  # as after a fork
            self._link = Link(self._options, self.namespace)
            weakref.finalize(self, _hang_up, self._link, os.getpid()).atexit = False
        return await Delivery(self._link, request, patience or self._patience).run()


def _hang_up(link: Link, pid: int) -> None:
    if pid == os.getpid():
        asyncio.run_coroutine_threadsafe(link.close(), link.loop)


def _token(what: str, name: str) -> str:
    if not isinstance(name, str) or not _TOKEN.fullmatch(name) or not name.isprintable():
        raise Invalid(f"{name!r:.80} is not the name of a {what}: use letters, digits, _ and -")
    return name


def _header(what: str, value: str) -> str:
    if not value.isprintable() or value != value.strip() or len(value.encode()) > 256:
        raise Invalid(f"the {what} must be one line of at most 256 bytes, with no space at either end")
    return value


def _user() -> str:
    try:
        return _header("actor", getpass.getuser())
    except (OSError, KeyError, Invalid):
        return ""


_lock = threading.Lock()
_shared: Client | None = None


def or_shared(client: Client | None) -> Client:
    global _shared
    if client is not None:
        return client
    with _lock:
        _shared = _shared or Client()
        return _shared
