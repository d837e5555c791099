"""Where a run's code stands: which steps are under way, and inside which."""

from __future__ import annotations

import concurrent.futures
import contextvars
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from ._wire import Json

ENDED = ("done", "failed", "timed_out")


class Ended(BaseException):
    """Unwinds a run's code once its worker has let the run go. `except Exception` does not catch it."""


@dataclass(eq=False)
class Scope:
    """The code of a run, or of one attempt at a step. It numbers the steps that this code begins."""

    session: Any
    # The thread or task that runs the code. Steps of another would have other places in each replay.
    owner: object
    id: str = ""
    key: str = ""
    attempt: int = 0
    # An earlier attempt may have recorded steps since the history was read.
    again: bool = False
    # The step is at most once, and so has none inside it.
    sole: bool = False
    count: int = 0
    # The code has returned.
    over: bool = False
    pool: Any = None
    under_way: set[Place] = field(default_factory=set)

    def awaiting(self) -> list[str] | None:
        """Return the steps that wait in the service, if the code has nothing else to do."""
        places = list(self.under_way)
        if not places or not (self.over or any(place.awaited for place in places)):
            return None
        found: list[str] = []
        for place in places:
            inner = place.inner
            ids = [place.request["id"]] if place.waiting else inner and inner.awaiting()
            if not ids:
                return None
            found += ids
        return found


@dataclass(eq=False)
class Place:
    """A step at its place in the code."""

    scope: Scope
    request: Json
    # The code waits for it, and it waits in the service.
    awaited: bool = False
    waiting: bool = False
    inner: Scope | None = None
    done: concurrent.futures.Future[None] = field(default_factory=concurrent.futures.Future)


current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("sandstate scope", default=None)


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def digest(value: object) -> tuple[str, str]:
    """Return what a replay compares of an input, and its beginning. Runs keep these, so they must never change."""
    text = json.dumps(json.loads(to_json(value)), ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32], text[:200]


def failure(error: BaseException) -> Json:
    text = str(error) if hasattr(error, "step") else f"{type(error).__name__}: {error}"
    return {"message": printable(text)}


def printable(text: str) -> str:
    return text[:4096].encode(errors="backslashreplace").decode()
