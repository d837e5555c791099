"""How a thread is kept in its store. This is a permanent format, which docs/formats.md describes."""

import functools
import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field
from typing import Any, Self, TypeAlias
from urllib.parse import quote, unquote

from ..errors import Incompatible

FORMAT = 1
HEADER, LEASE, POSITION = "thread", "lease", "position"
SNAPSHOTS, PARTS = "s/", "x/"

# A value as LangGraph's serializer gives it: a type and bytes.
Typed: TypeAlias = tuple[str, bytes]

_INVERTED = bytes(255 - byte for byte in range(256))


def store_name(prefix: str, thread_id: str) -> str:
    return f"{prefix}-{hashlib.sha256(thread_id.encode(errors='surrogatepass')).hexdigest()[:32]}"


@functools.lru_cache(4096)
def _part(text: str) -> str:
    return quote(text, safe="|:", errors="surrogatepass")


def checkpoints(ns: str | None) -> str:
    return "c/" if ns is None else f"c/{_part(ns)}/"


def checkpoint(ns: str, id: str) -> str:
    """A store lists in ascending order only, so the newest has to sort first."""
    return f"{checkpoints(ns)}{id.encode().translate(_INVERTED).hex()}~"


def place_of(key: str) -> tuple[str, str]:
    """Return the namespace and the id that a checkpoint's key has."""
    _, ns, id = key.split("/")
    return unquote(ns, errors="surrogatepass"), bytes.fromhex(id[:-1]).translate(_INVERTED).decode()


def value(ns: str, channel: str, version: object) -> str:
    return f"v/{_part(ns)}/{_part(channel)}/{quote(str(version), safe='')}"


def writes(ns: str, id: str) -> str:
    return f"w/{_part(ns)}/{_part(id)}"


def new_snapshot() -> str:
    return SNAPSHOTS + secrets.token_hex(12)


def answer(interrupt: str) -> str:
    return f"a/{_part(interrupt)}"


def part(key: str, token: str, index: int) -> str:
    return f"{PARTS}{key}/{token}/{index}"


def owner_of(key: str) -> str:
    """Return the key that a part belongs to."""
    return key.removeprefix(PARTS).rsplit("/", 2)[0]


def pack(head: Any, values: list[Typed]) -> bytes:
    """Return a line of JSON, followed by the values that it gives the types and lengths of."""
    line = json.dumps([head, [[kind, len(data)] for kind, data in values]], separators=(",", ":"))
    return b"".join([line.encode(), b"\n", *(data for _, data in values)])


def unpack(data: bytes) -> tuple[Any, list[Typed]]:
    at = data.index(b"\n") + 1
    head, sizes = json.loads(data[:at])
    values = []
    for kind, size in sizes:
        values.append((kind, data[at : at + size]))
        at += size
    return head, values


@dataclass(frozen=True)
class Header:
    """What a thread is. Every write requires its revision, which is how a claim fences and a deletion lasts."""

    thread_id: str
    # Tells it from an earlier thread of its id.
    birth: str
    sandbox: str = ""
    # It is a copy that has not been finished.
    partial: bool = False
    format: int = FORMAT
    revision: int = field(default=0, compare=False)

    def dump(self) -> bytes:
        return json.dumps({name: value for name, value in asdict(self).items() if name != "revision"}).encode()

    @classmethod
    def load(cls, data: bytes, revision: int) -> Self:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise Incompatible(f"thread {fields['thread_id']!r} was written by a later release: upgrade sandstate")
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields}, revision=revision)


@dataclass(frozen=True)
class Position:
    """Where a bound thread's sandbox stands."""

    # The key with its newest snapshot, and the checkpoint of the root graph that this belongs to.
    snapshot: str
    checkpoint: str | None
    # A graph is running or was lost, so the sandbox may hold part of a node's work.
    dirty: bool

    def dump(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def load(cls, data: bytes) -> Self:
        fields = json.loads(data)
        return cls(fields["snapshot"], fields["checkpoint"], fields["dirty"])


@dataclass(frozen=True)
class Record:
    """A checkpoint, without the values that are kept by version."""

    ns: str
    id: str
    parent: str | None
    # The keys of its values, by channel.
    values: dict[str, str]
    # The key that keeps its sandbox's snapshot, if it was written under a claim.
    snapshot: str | None
    checkpoint: Typed
    metadata: Typed

    def dump(self) -> bytes:
        head = {"parent": self.parent, "values": self.values, "snapshot": self.snapshot}
        return pack(head, [self.checkpoint, self.metadata])

    @classmethod
    def load(cls, key: str, data: bytes) -> Self:
        head, (checkpoint, metadata) = unpack(data)
        return cls(*place_of(key), head["parent"], head["values"], head["snapshot"], checkpoint, metadata)


@dataclass(frozen=True)
class PendingWrite:
    """A write of a task, which the next checkpoint is going to hold."""

    task_path: str
    task_id: str
    index: int
    channel: str
    value: Typed


def dump_writes(pending: list[PendingWrite]) -> bytes:
    return pack([[w.task_path, w.task_id, w.index, w.channel] for w in pending], [w.value for w in pending])


def load_writes(items: list[bytes]) -> list[PendingWrite]:
    """The first write at a task's index wins, but for the special channels, whose index is negative."""
    found: dict[tuple[str, int], PendingWrite] = {}
    for item in items:
        for (task_path, task_id, index, channel), typed in zip(*unpack(item), strict=True):
            if index < 0 or (task_id, index) not in found:
                found[task_id, index] = PendingWrite(task_path, task_id, index, channel, typed)
    return sorted(found.values(), key=lambda w: (w.task_path, w.task_id, w.index))
