# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""The steps that a worker does itself."""

from __future__ import annotations

import functools
import json
import time
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from .. import _scope, _wire
from .._scope import ENDED, Ended, Place, Scope
from .._wire import Json
from ..errors import Failure, Invalid, TooLarge, UnknownOutcome
from ..options import Duration
from . import bridge
from .session import Session, invoke

P = ParamSpec("P")
R = TypeVar("R")

# How many of the steps that one function has started run at once.
_MAX_STARTED = 256


def scope_of(what: str) -> Scope:
    if (scope := _scope.current.get()) is None:
        raise Invalid(f"{what} was called outside a workflow, or from a thread of the workflow's own making")
    return scope


def enter(request: Json) -> Place:
    """Give a step the next place in the code that calls it. One that cannot be sent takes no place."""
    scope, name = scope_of(f"step {request['name']!r}"), request["name"]
    session: Session = scope.session
    session.check()
    _wire.encode(request)
    if scope.sole:
        raise session.block(f"step {name!r} is inside a step that is at most once, which can have none")
    if scope.over or scope.owner is not bridge.current():
        raise session.block(
            f"step {name!r} was called from another thread or task than the function around it, so its place "
            "would differ in a replay: make the parallel work a step, and start that"
        )
    scope.count += 1
    return Place(scope, request | {"id": f"{scope.id}.{scope.count}".lstrip(".")})


def occupy(place: Place, work: Callable[[Place], bridge.Returns[R]]) -> R:
    """Do a step's work, with the step counted as under way."""
    session: Session = place.scope.session
    if place.scope.over and place not in place.scope.under_way:
        raise session.block(f"step {place.request['name']!r} began after the function around it had returned")
    place.scope.under_way.add(place)
    session.active = time.monotonic()
    try:
        return work(place)
    except (Exception, Ended):
        raise
    except BaseException:  # unless the worker is stopping, that could differ in a replay
        session.block(f"step {place.request['name']!r} was cancelled, which a replay cannot repeat")
        raise
    finally:
        session.active = time.monotonic()
        place.scope.under_way.discard(place)
        place.done.set_result(None)


@dataclass(frozen=True)
class _Policy:
    attempts: int
    backoff: Duration | None
    max_backoff: Duration | None
    at_most_once: bool


class StepFuture(Generic[R]):
    """A step that runs beside the code that started it."""

    def __init__(self, place: Place, work: Callable[[Place], bridge.Returns[R]]) -> None:
        self._place, self._work = place, work
        self._error: BaseException | None = None

    def _run(self) -> None:
        occupy(self._place, self._keep)

    def _keep(self, place: Place) -> None:
        try:
            self._value = self._work(place)
        except BaseException as error:
            self._error = error

    def result(self) -> R:
        """Wait for the step's outcome."""
        self._place.awaited = True
        bridge.wait(self._place.done)
        if self._error:
            raise self._error
        return self._value


class Step(Generic[P, R]):
    """A function whose outcome a run records. A replay gives that, and does not call the function."""

    def __init__(self, function: Callable[P, bridge.Returns[R]], name: str | None, policy: _Policy) -> None:
        bridge.check_flavour(function)
        functools.update_wrapper(self, function)
        self._function = function
        self.name = (function.__name__ if name is None else name).strip()
        self._policy = policy

    def __get__(self, instance: object, owner: type | None = None) -> Step[..., R]:
        """As a method, it leaves `self` out of what a replay compares."""
        if instance is None:
            return self
        return Step(types.MethodType(self._function, instance), self.name, self._policy)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> bridge.Returns[R]:
        place = self._enter(args, kwargs)
        place.awaited = True
        return occupy(place, functools.partial(self._perform, lambda: self._function(*args, **kwargs)))

    def start(self, *args: P.args, **kwargs: P.kwargs) -> StepFuture[R]:
        """Begin the step beside this code. The function that starts a step does not end before that has."""
        place = self._enter(args, kwargs)
        future = StepFuture(place, functools.partial(self._perform, lambda: self._function(*args, **kwargs)))
        scope = place.scope
        scope.under_way.add(place)
        scope.pool = scope.pool or bridge.Pool(_MAX_STARTED)
        scope.pool.spawn(future._run)
        return future

    def _enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Place:
        try:
            digest, text = _scope.digest([*args, kwargs] if kwargs else args)
        except (TypeError, ValueError, RecursionError) as error:
            raise Invalid(f"the arguments of step {self.name!r} are not JSON: {error}") from None
        return enter({"name": self.name, "input_digest": digest, "input_text": text})

    def _perform(self, call: Callable[[], bridge.Returns[R]], place: Place) -> R:
        session: Session = place.scope.session
        request = place.request
        step = session.recorded.pop(request["id"], None)
        # If the history may have anything but this very step there, the service is the judge of that.
        ask = step is not None or place.scope.again or self._policy.at_most_once
        if step is None or (step["kind"], step["name"], step["input_digest"]) != (
            "call",
            self.name,
            request["input_digest"],
        ):
            step = {"state": "due", "attempt": 1}
        place.request = request | {"at_most_once": self._policy.at_most_once}
        while step["state"] not in ENDED:
            if ask:
                step = session.ask(place)
            if step["state"] not in ENDED:
                step = self._try(call, place, request | {"attempt": step["attempt"]})
            ask = True
        result: R = session.outcome(step)
        return result

    def _try(self, call: Callable[[], bridge.Returns[R]], place: Place, body: Json) -> Json:
        """Make one attempt, and record it."""
        session: Session = place.scope.session
        policy, attempt = self._policy, body["attempt"]
        session.hold()
        key, _ = _scope.digest([session.claim["uid"], body["id"], self.name, body["input_digest"]])
        again = place.scope.again or attempt > 1
        inner = place.inner = Scope(session, bridge.current(), body["id"], key, attempt, again, policy.at_most_once)
        try:
            value = invoke(inner, call)
        except Exception as error:
            session.check()
            body |= {
                "steps": inner.count,
                "failure": _scope.failure(error),
                "unknown": isinstance(error, UnknownOutcome),
            }
            if not isinstance(error, Failure):
                retry = {"attempts": policy.attempts, "backoff": policy.backoff, "max_backoff": policy.max_backoff}
                body["retry"] = {name: setting for name, setting in retry.items() if setting is not None}
            return session.send("finish", body)
        finally:
            place.inner = None
        if not policy.at_most_once:  # once the session ends, only what can never be done again is worth recording
            session.check()
        body["steps"] = inner.count
        try:
            result = _scope.to_json(value)
            step = session.report("finish", body, result)
        except (TypeError, ValueError, RecursionError, TooLarge) as error:
            code = "too_large" if isinstance(error, TooLarge) else "invalid"
            refusal = {"message": _scope.printable(f"its result was refused: {error}"), "code": code}
            return session.send("finish", body | {"failure": refusal})
        step.pop("result_pieces", None)
        return step | {"result": json.loads(result)}


class _StepDecorator:
    def __init__(self, name: str | None, policy: _Policy) -> None:
        self._name, self._policy = name, policy

    def __call__(self, function: Callable[P, bridge.Returns[R]]) -> Step[P, R]:
        return Step(function, self._name, self._policy)


@overload
def step(function: Callable[P, bridge.Returns[R]], /) -> Step[P, R]: ...
@overload
def step(
    *,
    name: str | None = None,
    attempts: int = 1,
    backoff: Duration | None = None,
    max_backoff: Duration | None = None,
    at_most_once: bool = False,
) -> _StepDecorator: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    attempts: int = 1,
    backoff: Duration | None = None,
    max_backoff: Duration | None = None,
    at_most_once: bool = False,
) -> Any:
    """Make a function a step. Its arguments and result must be JSON, and code sees the result as JSON gives it back.

    An exception is recorded, and comes back as `Failure`. The step is first tried up to `attempts` times in all, with a
    durable pause that starts at `backoff`, 1 s, and doubles. A `Failure` is not tried again.

    If its worker is lost, a step runs again: give `key()` to whatever it changes. One that is `at_most_once` blocks
    the run instead.
    """
    decorator = _StepDecorator(name, _Policy(attempts, backoff, max_backoff, at_most_once))
    return decorator if function is None else decorator(function)


def key() -> str:
    """Return an idempotency key for the step that calls it. Every attempt has the same, and a fork has another."""
    if not (scope := scope_of("key()")).key:
        raise Invalid("key() is for the code inside a step")
    return scope.key


def attempt() -> int:
    """Return which attempt at its step this is, from 1. One that a lost worker made is not counted."""
    return scope_of("attempt()").attempt
