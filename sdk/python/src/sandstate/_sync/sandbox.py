# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""A microVM with a lasting identity."""

from __future__ import annotations

import builtins
import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, Self, Unpack

from .. import _wire
from .._client import Client
from .._wire import load, name_of
from ..errors import AlreadyExists, NotFound, _from_wire
from ..models import Checkpoint, Event, FileChange, Preview, ProcessInfo, Result, Rollback, SandboxInfo
from ..options import Command, Duration, ExecOptions, Named, SandboxChanges, SandboxOptions
from .files import Files
from .handle import Handle, pages
from .process import Process

# Input of up to this many bytes goes with its command.
_INLINE_INPUT = 256 << 10


def _new_name(key: str | None, parent: str = "") -> str:
    """An idempotency key belongs to one name, so a repeat has to make up the same."""
    if not key:
        return "sb-" + secrets.token_hex(6)
    return "sb-" + hashlib.sha256(ascii((parent, key)).encode()).hexdigest()[:20]


class Sandbox(Handle):
    """A sandbox. It pauses itself when idle, wakes when it is needed, and lasts until `remove`."""

    _kind = "sandbox"

    @classmethod
    def create(
        cls,
        name: str | None = None,
        *,
        client: Client | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[SandboxOptions],
    ) -> Self:
        """Create a sandbox and boot it. Without a name it gets one that is made up."""
        sandbox = cls(_new_name(idempotency_key) if name is None else name, client=client)
        sandbox._send("create", _wire.sandbox_fields(options), idempotency_key)
        return sandbox

    @classmethod
    def get(cls, name: str, *, client: Client | None = None) -> Self:
        """Return a sandbox that exists, without waking it."""
        sandbox = cls(name, client=client)
        sandbox.info()
        return sandbox

    @classmethod
    def get_or_create(cls, name: str, *, client: Client | None = None, **options: Unpack[SandboxOptions]) -> Self:
        """Return the sandbox that has the name, or else create it. The options are only for a new one."""
        try:
            return cls.get(name, client=client)
        except NotFound:
            pass
        try:
            return cls.create(name, client=client, **options)
        except AlreadyExists:
            return cls(name, client=client)

    @staticmethod
    def list(*, labels: Mapping[str, str] | None = None, client: Client | None = None) -> builtins.list[SandboxInfo]:
        """List the sandboxes that have all the labels, in order of name."""
        found = pages(client, "sandbox", None, "list", "sandboxes", {"labels": labels})
        return [load(SandboxInfo, sandbox) for sandbox in found]

    @property
    def files(self) -> Files:
        """Its files."""
        return Files(self)

    def info(self) -> SandboxInfo:
        """Return its state, without waking it."""
        return load(SandboxInfo, self._send("get"))

    def exec(
        self,
        command: Command,
        *,
        stdin: str | bytes | None = None,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        check: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[ExecOptions],
    ) -> Result:
        """Run a command to its end, and return all its output. The callbacks get that as it comes.

        With `check`, an exit status other than 0 raises `CommandFailed`. If this call is given up, the command goes on.
        """
        data = b"" if stdin is None else _wire.as_bytes(stdin, "stdin")
        large = len(data) > _INLINE_INPUT
        body = {**options, "argv": _wire.argv(command), "stream": True}
        body |= {"open_stdin": True} if large else {"stdin_base64": _wire.b64(data)}
        first = self._send("exec", body, idempotency_key)
        process, callbacks = self.process(first["id"]), {"stdout": on_stdout, "stderr": on_stderr}
        if large:
            process._writer = "exec"  # a repeat under the caller's key adds nothing
            return process._feed_and_collect(data, first, callbacks, check)
        return process._collect(first, callbacks, check)

    def start(
        self,
        command: Command,
        *,
        stdin: bool = False,
        restart: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[ExecOptions],
    ) -> Process:
        """Start a command in the background. `stdin` leaves its input open, and `restart` runs it after a cold boot."""
        body = {**options, "argv": _wire.argv(command), "detach": True, "open_stdin": stdin, "restart": restart}
        return self.process((self._send("exec", body, idempotency_key))["id"])

    def process(self, id: str) -> Process:
        """Return a handle on a process that was started earlier."""
        return Process(self, id)

    def processes(self, *, all: bool = False) -> builtins.list[ProcessInfo]:
        """List the processes that `exec` and `start` began, oldest first. `all` adds those that have ended."""
        return [load(ProcessInfo, process) for process in (self._send("ps", {"all": all}))["processes"]]

    def pause(self) -> SandboxInfo:
        """Save its memory and disks, and free its host."""
        return load(SandboxInfo, self._send("pause"))

    def resume(self, *, host: str | None = None, cold: bool = False) -> SandboxInfo:
        """Wake it. `cold` boots from its disks, and gives up its processes."""
        return load(SandboxInfo, self._send("resume", {"host": host, "cold": cold}))

    def stop(self) -> SandboxInfo:
        """Keep its disks, and end every process."""
        return load(SandboxInfo, self._send("stop"))

    def move(self, host: str) -> SandboxInfo:
        """Have it carry on on another host."""
        return load(SandboxInfo, self._send("move", {"host": host}))

    def remove(self) -> None:
        """Delete it, in whatever state it is."""
        self._send("rm")

    def set(self, **changes: Unpack[SandboxChanges]) -> SandboxInfo:
        """Change its policies, environment, labels or size."""
        return load(SandboxInfo, self._send("set", _wire.sandbox_fields(changes)))

    def hold(self, duration: Duration | None) -> SandboxInfo:
        """Keep it awake for a time. None ends that."""
        return load(SandboxInfo, self._send("hold", {"for": duration, "release": duration is None}))

    def checkpoint(
        self, name: str | None = None, *, comment: str | None = None, idempotency_key: str | None = None
    ) -> Checkpoint:
        """Keep its present files and processes, until `remove_checkpoint`."""
        return load(Checkpoint, self._send("checkpoint", {"name": name, "comment": comment}, idempotency_key))

    def checkpoints(self) -> builtins.list[Checkpoint]:
        """List the checkpoints that it retains, oldest first."""
        return [load(Checkpoint, checkpoint) for checkpoint in (self._send("checkpoints"))["checkpoints"]]

    def remove_checkpoint(self, checkpoint: str | Checkpoint) -> None:
        """Give up a checkpoint."""
        self._send("rm_checkpoint", {"checkpoint": name_of(checkpoint)})

    def rollback(
        self,
        checkpoint: str | Checkpoint,
        *,
        volumes: Literal["keep", "rewind"] = "keep",
        idempotency_key: str | None = None,
    ) -> Rollback:
        """Go back to a checkpoint. To undo that, roll back to the result's `undo`."""
        body = {"checkpoint": name_of(checkpoint), "volumes": volumes}
        return load(Rollback, self._send("rollback", body, idempotency_key))

    def recall(self, store: str | Named, key: str, *, volumes: Literal["keep", "rewind"] = "keep") -> Rollback:
        """Go back to the snapshot that a store's key keeps. If the sandbox does not exist, make it from that."""
        return load(Rollback, self._send("recall", {"store": name_of(store), "key": key, "volumes": volumes}))

    def diff(self, checkpoint: str | Checkpoint) -> builtins.list[FileChange]:
        """List the files that have changed since a checkpoint."""
        changes = self._pages("diff", "changes", {"checkpoint": name_of(checkpoint)})
        return [load(FileChange, change) for change in changes]

    def fork(
        self,
        name: str | None = None,
        *,
        at: str | Checkpoint | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> Self:
        """Start a new sandbox that carries on from this one, or from its checkpoint `at`."""
        name = _new_name(idempotency_key, self.name) if name is None else name
        body = {"names": [name], "at": at and name_of(at), "labels": labels}
        (child,) = (self._send("fork", body, idempotency_key))["children"]
        if "error" in child:
            raise _from_wire(child["error"])
        return type(self)(child["name"], client=self.client)

    def preview(self, port: int, *, ttl: Duration | None = None, gateway: str | None = None) -> Preview:
        """Make an expiring link to a port, for a gateway to serve."""
        return load(Preview, self._send("preview", {"port": port, "ttl": ttl, "gateway": gateway}))

    def previews(self) -> builtins.list[Preview]:
        """List the links that are still good."""
        return [load(Preview, preview) for preview in (self._send("previews"))["previews"]]

    def remove_preview(self, preview: str | Preview) -> None:
        """Revoke a link."""
        self._send("rm_preview", {"id": preview if isinstance(preview, str) else preview.id})

    def attach(self, volume: str | Named, path: str) -> SandboxInfo:
        """Give it a volume, while it is stopped."""
        return load(SandboxInfo, self._send("attach_volume", {"volume": name_of(volume), "path": path}))

    def detach(self, volume: str | Named) -> SandboxInfo:
        """Take a volume from it, while it is stopped."""
        return load(SandboxInfo, self._send("detach_volume", {"volume": name_of(volume)}))

    def events(self, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
