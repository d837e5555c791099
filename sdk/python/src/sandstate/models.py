"""What calls return. Fields have the names that docs/verbs.md gives them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The sandbox that something was made from."""

    sandbox: str
    uid: str
    checkpoint: str = ""


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    """A sandbox's state: running, paused, stopped or deleted. Sizes are in bytes."""

    name: str
    uid: str
    state: str
    host: str
    sequence: int
    labels: dict[str, str]
    image: str
    cpus: int
    memory: int
    disk: int
    durability: str
    created_at: datetime
    updated_at: datetime
    reason: str = ""
    detail: str = ""
    idle: str = ""
    standby: str = ""
    egress: str = ""
    held_until: datetime | None = None
    env_names: list[str] = field(default_factory=list)
    volumes: list[dict[str, str]] = field(default_factory=list)
    drives: list[dict[str, str]] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    origin: Origin | None = None
    damage: str = ""


@dataclass(frozen=True, kw_only=True)
class ProcessInfo:
    """A process's state: running, exited or interrupted. Only a list of processes has `argv`."""

    id: str
    state: str
    started_at: datetime
    ended_at: datetime | None = None
    exit_code: int | None = None
    argv: list[str] = field(default_factory=list)
    detached: bool = False
    timed_out: bool = False
    recovered: bool = False
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a process ended, and what it wrote.

    `recovered` says that it was picked up from a snapshot after a failure, so some of its work may have run twice.
    `truncated` says that some output is missing.
    """

    id: str
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool = False
    recovered: bool = False
    truncated: bool = False

    @property
    def stdout(self) -> str:
        """The output as text. Bytes that are not UTF-8 are replaced."""
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The error output as text, likewise."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of a process's output. `text` never splits a character, and `skipped` counts bytes no longer kept."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str
    skipped: int = 0


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    """A file of any `type`: file, dir, symlink and so on. Names are decoded as `os.fsdecode` does."""

    name: str
    type: str
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime
    target: str = ""


@dataclass(frozen=True, kw_only=True)
class Written:
    """Where a file was written. With `conflict`, another writer changed a drive's file first, and this is beside it."""

    path: str
    size: int
    conflict: bool = False


@dataclass(frozen=True, kw_only=True)
class FileChange:
    """A path that was added, changed or removed."""

    path: str
    change: str
    type: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A snapshot that a sandbox retains."""

    name: str
    kind: str
    sequence: int
    taken_at: datetime
    memory: bool
    comment: str = ""
    parent: str = ""
    head: bool = False


@dataclass(frozen=True, kw_only=True)
class Rollback:
    """How a rollback went. `undo` names the state that it left, and `boot` is memory or cold."""

    checkpoint: str
    undo: str
    boot: str
    uid: str
    state: str
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Preview:
    """A link to a port. Only a new one has its `token`, and a `url` if a gateway is known."""

    id: str
    port: int
    expires_at: datetime
    subdomain: str
    token: str = field(default="", repr=False)
    url: str = field(default="", repr=False)


@dataclass(frozen=True, kw_only=True)
class VolumeInfo:
    """A volume's state: available, attached or deleted."""

    name: str
    uid: str
    state: str
    size: int
    sandbox: str
    path: str = ""
    damage: str = ""


@dataclass(frozen=True, kw_only=True)
class DriveInfo:
    """A drive's state, with how many files and bytes it holds."""

    name: str
    uid: str
    state: str
    files: int
    size: int
    damage: str = ""


@dataclass(frozen=True, kw_only=True)
class StoreInfo:
    """A store's state."""

    name: str
    uid: str
    state: str
    sequence: int
    damage: str = ""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A key of a store, one of its versions or an item of its list. `type` is value, list, item or deleted."""

    key: str
    type: str
    revision: int
    size: int
    updated_at: datetime
    value: bytes = b""
    length: int = 0
    index: int | None = None
    expires_at: datetime | None = None
    actor: str = ""
    snapshot_of: Origin | None = None

    @property
    def text(self) -> str:
        """The value, which must be UTF-8."""
        return self.value.decode()


@dataclass(frozen=True, kw_only=True)
class Event:
    """An event of the log. `type` is like `sandstate.sandbox.paused`."""

    id: str
    type: str
    sequence: int
    time: datetime
    data: dict[str, Any]
    actor: str = ""
    requestid: str = ""


@dataclass(frozen=True, kw_only=True)
class Call:
    """What a replay compares of a step. `input` is the beginning of its JSON."""

    kind: str
    name: str
    input: str = ""


@dataclass(frozen=True, kw_only=True)
class Block:
    """Why a run cannot go on, and what to do."""

    reason: str
    detail: str
    step: str = ""
    recorded: Call | None = None
    replayed: Call | None = None
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class StepInfo:
    """A step of a run. `id` is its place in the code: 3 is the third step, and 3.1 the first inside that."""

    id: str
    kind: str
    name: str
    state: str
    attempt: int = 0
    until: datetime | None = None
    result: Any = None
    failure: dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """A run's state: ready, running, waiting, blocked, completed, failed or cancelled."""

    name: str
    uid: str
    workflow: str
    state: str
    labels: dict[str, str]
    steps: int
    created_at: datetime
    updated_at: datetime
    sandbox: str = ""
    worker: str = ""
    open: list[StepInfo] = field(default_factory=list)
    block: Block | None = None
    damage: str = ""
