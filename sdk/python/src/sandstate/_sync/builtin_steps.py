# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""The steps that the service does: timers, signals, and all in the run's sandbox."""

from __future__ import annotations

import base64
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, Unpack

from .. import _wire
from .._scope import Place
from .._wire import Json
from ..errors import Failure
from ..models import Result
from ..options import Command, Duration, ExecOptions, Path
from . import bridge
from .session import Session
from .step import enter, occupy, step

R = TypeVar("R")


def _in_service(request: Json, convert: Callable[[Any], R]) -> bridge.Returns[R]:
    def work(place: Place) -> R:
        session: Session = place.scope.session
        session.recorded.pop(place.request["id"], None)
        return convert(session.outcome(session.ask(place)))

    place = enter(request)
    place.awaited = True
    return occupy(place, work)


def _at_least(duration: Duration, least: float) -> Duration:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return seconds if isinstance(seconds, str) else max(seconds, least)


def sleep(duration: Duration, *, name: str = "sleep") -> bridge.Returns[None]:
    """Return that long after the run first got here, whatever has happened meanwhile. A long sleep takes no worker."""
    return _in_service({"kind": "sleep", "name": name, "duration": _at_least(duration, 0)}, lambda _: None)


def wait(signal: str, *, timeout: Duration | None = None) -> bridge.Returns[Any]:
    """Return the value of a signal, which may have come already, or raise `WaitTimeout`. A long wait takes no worker.

    A signal answers the run's first wait for its name. So in a loop, give each wait a name of its own.
    """
    duration = None if timeout is None else _at_least(timeout, 0.001)
    return _in_service({"kind": "wait", "name": signal, "duration": duration}, lambda value: value)


@step(name="now")
def _now() -> str:
    return datetime.now(UTC).isoformat()


def now() -> bridge.Returns[datetime]:
    """Return the time at which the run first got here."""
    return bridge.then(_now(), datetime.fromisoformat)


def exec(
    command: Command,
    *,
    name: str = "exec",
    stdin: str | bytes = b"",
    check: bool = False,
    **options: Unpack[ExecOptions],
) -> bridge.Returns[Result]:
    """Run a command in the run's sandbox, exactly once in that sandbox's state. The output is its first 512 KiB.

    With `check`, an exit status other than 0 raises `Failure`. A replay compares all the other arguments.
    """

    def convert(reply: Json) -> Result:
        stdout, stderr = _wire.joined(reply, "stdout"), _wire.joined(reply, "stderr")
        result = _wire.result(reply, stdout, stderr, reply.get("truncated", False))
        if check and result.exit_code != 0:
            failure = Failure(f"step {name!r} exited with {result.exit_code}: {result.stderr[-1000:]!r}")
            failure.step = name
            raise failure
        return result

    given = {field: value for field, value in options.items() if value is not None}
    request = {**given, "argv": _wire.argv(command), "stdin_base64": _wire.b64(_wire.as_bytes(stdin, "stdin"))}
    return _in_service({"kind": "exec", "name": name, "exec": request}, convert)


def write_file(path: Path, data: str | bytes, *, name: str = "write") -> bridge.Returns[None]:
    """Write a file of at most 512 KiB in the run's sandbox."""
    request = {"path": path, "data_base64": _wire.b64(_wire.as_bytes(data, "a file's contents"))}
    return _in_service({"kind": "write", "name": name, "write": request}, lambda _: None)


def read_file(path: Path, *, name: str = "read") -> bridge.Returns[bytes]:
    """Read a file of at most 8 MiB from the run's sandbox."""
    return _in_service({"kind": "read", "name": name, "path": path}, lambda data: base64.b64decode(data or ""))


def _declare(
    kind: str, name: str, command: Command | None, path: Path | None, sha256: str | None
) -> bridge.Returns[None]:
    fields = {"argv": command and _wire.argv(command), "path": path, "sha256": sha256}
    condition = {field: value for field, value in fields.items() if value is not None}
    return _in_service({"kind": kind, "name": name, "condition": condition}, lambda _: None)


def check(
    name: str, command: Command | None = None, *, path: Path | None = None, sha256: str | None = None
) -> bridge.Returns[None]:
    """Declare that a command must succeed, or a file have a digest, at every later resume. Else the run blocks."""
    return _declare("check", name, command, path, sha256)


def goal(
    name: str, command: Command | None = None, *, path: Path | None = None, sha256: str | None = None
) -> bridge.Returns[None]:
    """Declare the same for the end: the run completes only if it holds."""
    return _declare("goal", name, command, path, sha256)
