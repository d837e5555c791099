# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""A program in a sandbox."""

from __future__ import annotations

import codecs
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from .. import _wire
from .._wire import MAX_PIECE, POLL, Json, load
from ..errors import CommandFailed, Interrupted, SandstateError, Unavailable
from ..models import Output, ProcessInfo, Result
from . import bridge
from .handle import Handle, pace

_STREAMS: tuple[Literal["stdout", "stderr"], ...] = ("stdout", "stderr")
# More than a guest keeps of a process's two streams together.
_MOST_KEPT = 10 << 20


class _Reader:
    """Turns the replies that carry a process's output into its pieces."""

    def __init__(self) -> None:
        self.last: Json = {}
        self.truncated = False
        self._decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}

    @property
    def ended(self) -> bool:
        return self.last["state"] != "running" and not self.last.get("more")

    def take(self, reply: Json) -> list[Output]:
        self.last, pieces = reply, []
        self.truncated |= reply.get("truncated", False) and not reply.get("more")
        for stream in _STREAMS:
            data, skipped = _wire.joined(reply, stream), reply.get(stream + "_skipped", 0)
            text = self._decoders[stream].decode(data, final=self.ended)
            self.truncated |= skipped > 0
            if data or text or skipped:
                pieces.append(Output(stream=stream, data=data, text=text, skipped=skipped))
        return pieces


def _check_not_lost(process: Json) -> None:
    if process["state"] == "interrupted":
        raise Interrupted(
            f"process {process['id']} was interrupted ({process.get('reason', 'lost')}): "
            "what it did outside the sandbox is unknown"
        )


class Process:
    """A program in a sandbox. It belongs to the sandbox, and goes on when this program is gone."""

    def __init__(self, sandbox: Handle, id: str) -> None:
        self.id = id
        self._sandbox = sandbox
        self._writer, self._written = secrets.token_hex(8), 0

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._sandbox.name!r}, {self.id!r})"

    def info(self) -> ProcessInfo:
        """Return its state, without waiting for it or undoing a pause."""
        return load(ProcessInfo, self._sandbox._send("wait", {"id": self.id, "wait": 0.001, "passive": True}))

    def output(self, *, follow: bool = True) -> Iterator[Output]:
        """Yield its output from the start, until it ends. Without `follow`, stop at the end of the output so far."""
        return self._read(_Reader(), None, follow)

    def wait(self, *, check: bool = False) -> Result:
        """Wait for it to end. The result has the last 4 MiB of each stream at least."""
        return self._collect(None, {}, check)

    def kill(self, signal: str | int = "TERM") -> None:
        """Send a signal to it and to the rest of its session."""
        name = signal if isinstance(signal, str) else str(int(signal))
        self._sandbox._send("kill", {"id": self.id, "signal": name})

    def write(self, data: str | bytes, *, eof: bool = False) -> None:
        """Add to the input of one that was started with `stdin=True`, and with `eof` close that.

        It waits while the process is not reading. Make one call at a time on a handle.
        """
        self._feed(_wire.as_bytes(data, "the input"), eof, None)

    def _feed(self, data: bytes, eof: bool, stop: threading.Event | None) -> None:
        for at in range(0, max(len(data), 1), MAX_PIECE):
            piece = data[at : at + MAX_PIECE]
            body = {
                "id": self.id,
                "writer": self._writer,
                "offset": self._written,
                "data_base64": _wire.b64(piece),
                "eof": eof and at + MAX_PIECE >= len(data),
                "passive": stop is not None,
            }
            while stop is None or not stop.is_set():
                asked = time.monotonic()
                try:
                    if (self._sandbox._send("stdin", body))["accepted"]:
                        break
                except BaseException:
                    # Under a new name, no late copy of this piece can count as the next.
                    self._writer, self._written = secrets.token_hex(8), 0
                    raise
                pace(asked)
            self._written += len(piece)

    def _read(self, reader: _Reader, first: Json | None, follow: bool) -> Iterator[Output]:
        cursor, taken = None, 0
        while True:
            asked = time.monotonic()
            body = {"id": self.id, "cursor": cursor, "wait": POLL if follow else None, "passive": cursor is not None}
            reply, first = first or self._sandbox._send("logs", body), None
            for piece in reader.take(reply):
                taken += len(piece.data)
                yield piece
            if reader.ended:
                _check_not_lost(reply)
                return
            if not follow and (not reply.get("more") or taken > _MOST_KEPT):
                return
            if reply["cursor"] == cursor:
                pace(asked)
            cursor = reply["cursor"]

    def _collect(
        self,
        first: Json | None,
        callbacks: dict[str, Callable[[str], object] | None],
        check: bool,
    ) -> Result:
        reader, kept = _Reader(), {stream: bytearray() for stream in _STREAMS}
        for piece in self._read(reader, first, True):
            kept[piece.stream] += piece.data
            if piece.text and (callback := callbacks.get(piece.stream)):
                bridge.call(callback, piece.text)
        result = _wire.result(reader.last, bytes(kept["stdout"]), bytes(kept["stderr"]), reader.truncated)
        if check and result.exit_code != 0:
            raise CommandFailed(result)
        return result

    def _feed_and_collect(
        self, data: bytes, first: Json, callbacks: dict[str, Callable[[str], object] | None], check: bool
    ) -> Result:
        """A process that cannot be given all its input is killed, since it would wait for the rest for good."""
        stop, pool = threading.Event(), bridge.Pool(1)
        failures: list[SandstateError] = []

        def feed() -> None:
            try:
                self._feed(data, True, stop)
            except SandstateError as error:
                try:
                    if isinstance(error, Unavailable) or (self.info()).state == "running":
                        failures.append(error)
                        self.kill("KILL")
                except SandstateError:
                    pass  # reading its output fails likewise

        pool.spawn(feed)
        try:
            result = self._collect(first, callbacks, False)
        finally:
            stop.set()
            pool.join()
        if failures and result.exit_code == 128 + 9:
            raise failures[0]
        if check and result.exit_code != 0:
            raise CommandFailed(result)
        return result
