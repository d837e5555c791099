# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""A worker's work on a run under one claim. The service has the rules, and judges every step."""

from __future__ import annotations

import functools
import json
import logging
import secrets
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _scope, _wire
from .._lease import Lease
from .._scope import ENDED, Ended, Place, Scope
from .._wire import MAX_PIECE, POLL, Json
from ..errors import (
    Failure,
    Internal,
    Interrupted,
    NoCapacity,
    SandstateError,
    StorageFull,
    TooLarge,
    Unavailable,
    WaitTimeout,
)
from . import bridge
from .run import Run, failure_of

T = TypeVar("T")

log = logging.getLogger("sandstate")

# How often a call is made again after a host's own fault.
_FAULTS_BORNE = 3
# The service would refuse more only once all had been sent.
_MAX_RESULT = 16 << 20


def persist(call: Callable[[], bridge.Returns[T]], check: Callable[[], None] = lambda: None) -> T:
    """Repeat a call while its failure may pass, or until `check` raises."""
    pause, faults = 0.05, 0
    while True:
        try:
            return call()
        except (Unavailable, NoCapacity, StorageFull, Internal) as error:
            if (faults := faults + isinstance(error, Internal)) > _FAULTS_BORNE:
                raise
            log.warning("waiting for sandstate: %s", error)
        check()
        bridge.sleep(pause)
        pause = min(2 * pause, 5)


class Session:
    def __init__(self, run: Run, claim: Json, lease: float, asked: float, linger: float) -> None:
        self.run, self.claim, self.linger = run, claim, linger
        self.epoch = {"epoch": claim["epoch"]}
        client = run.client
        renew = functools.partial(client._request, "run", run.name, "renew", self.epoch, None)
        self.lease = Lease(asked, lease, lambda: client._deliver(renew()))
        self.root = Scope(self, bridge.current())
        # The newest record of each step, until the code reaches it.
        self.recorded: dict[str, Json] = {}
        self.active = time.monotonic()
        self._lock = threading.Lock()
        # Once it has ended: why, and how to give the claim up, unless that is gone.
        self.ending: tuple[str, Json | None] | None = None

    def end(self, why: str, release: Json | None) -> Ended:
        with self._lock:
            self.ending = self.ending or (why, release)
            return Ended(self.ending[0])

    def block(self, why: str) -> Ended:
        return self.end(why, {"block": _scope.printable(why)})

    def check(self) -> None:
        if self.lease.lost:
            raise self.end(str(self.lease.lost), None)
        if self.run.client._closed:
            raise self.end("its client has been closed", None)
        if self.ending:
            raise Ended(self.ending[0])

    def hold(self) -> None:
        """Return once the lease is good, so that a worker which was cut off or stalled begins no step."""
        self.check()
        while time.monotonic() >= self.lease.until:
            bridge.sleep(0.05)
            self.check()

    def patiently(self, call: Callable[[], bridge.Returns[T]]) -> T:
        """Make a call until it is answered. Any error ends the session."""
        try:
            return persist(call, self.check)
        except Interrupted as error:
            raise self.end(str(error), None) from None
        except SandstateError as error:
            raise self.block(str(error)) from None

    def send(self, verb: str, body: Json) -> Json:
        return self.patiently(functools.partial(self.run._send, verb, body | self.epoch, secrets.token_hex(16)))

    def report(self, verb: str, body: Json, result: bytes) -> Json:
        """Send a result, in pieces if it is large."""
        if len(result) > _MAX_RESULT:
            raise TooLarge(f"it has {len(result)} bytes, and the limit is 16MiB")
        if len(result) <= MAX_PIECE // 2:
            return self.send(verb, body | {"result": json.loads(result)})
        pieces = [_wire.b64(result[at : at + MAX_PIECE]) for at in range(0, len(result), MAX_PIECE)]
        ids = [(self.send("put", {"data_base64": piece}))["id"] for piece in pieces]
        return self.send(verb, body | {"pieces": ids})

    def work(self, code: Callable[[Any], bridge.Returns[Any]]) -> None:
        """Run the code until the run has finished or the claim has ended."""
        try:
            self._execute(code)
            return
        except Ended:
            pass
        except BaseException:  # the worker is told to stop
            self.ending = ("its worker is stopping", {})
            self._release(POLL)
            raise
        finally:
            self.lease.end()
        self._release(None)

    def _execute(self, code: Callable[[Any], bridge.Returns[Any]]) -> None:
        if self.claim.get("unchecked"):
            self.send("check", {})
        if not self.claim.get("fresh"):
            self.recorded = self.patiently(self.run._recorded)
        try:
            result = invoke(self.root, lambda: code(self.claim.get("input")))
            self.check()
            self.report("complete", {"steps": self.root.count}, _scope.to_json(result))
        except Failure as error:
            self.check()
            self.send("complete", {"steps": self.root.count, "failure": _scope.failure(error)})
        except Exception:
            raise self.block(traceback.format_exc()[-4096:]) from None

    def _release(self, patience: float | None) -> None:
        """If this fails, the lease runs out."""
        if self.ending and (release := self.ending[1]) is not None:
            client = self.run.client
            try:
                request = client._request("run", self.run.name, "release", release | self.epoch, None)
                bridge.on_loop(client._deliver(request, patience))
            except Interrupted:
                pass
            except SandstateError as error:
                log.warning("could not release run %s: %s", self.run.name, error)

    def ask(self, place: Place) -> Json:
        """Return a step once it has ended or, if it is a call, once that is to be made."""
        kind = place.request.get("kind", "call")
        wait = None if kind in ("call", "sleep", "wait") else POLL
        try:
            while True:
                self.check()
                step = self.send("step", place.request | {"wait": wait})
                if step["state"] in ENDED or (kind, step["state"]) == ("call", "running"):
                    return step
                place.waiting, left = step["state"] == "waiting", self.active + self.linger - time.monotonic()
                if left <= 0 and (awaiting := self.root.awaiting()):
                    raise self.end("the run goes on waiting without a worker", {"awaiting": awaiting})
                wait = round(min(POLL, left + 0.001), 3) if left > 0 else POLL
        finally:
            place.waiting = False

    def outcome(self, step: Json) -> Any:
        if step["state"] == "timed_out":
            timeout = WaitTimeout(f"the deadline came before the signal {step['name']!r}")
            timeout.step = step["name"]
            raise timeout
        if "failure" in step:
            raise failure_of(step["failure"], step["name"])
        return self.patiently(lambda: self.run._result(step, step["id"]))


def invoke(scope: Scope, code: Callable[[], bridge.Returns[T]]) -> T:
    """Run a scope's code, and wait for the steps that it has left under way."""
    token = _scope.current.set(scope)
    try:
        return code()
    except BaseException as error:
        if not isinstance(error, Exception):  # `work` overrules this if the worker is stopping
            scope.session.block(f"step {scope.id} was cancelled, which a replay cannot repeat")
        raise
    finally:
        _scope.current.reset(token)
        scope.over = True
        for place in list(scope.under_way):
            bridge.wait(place.done)
        if scope.pool:
            scope.pool.join()
