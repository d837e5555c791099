"""The types of arguments. The service checks them, and docs/verbs.md has their defaults."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, Protocol, TypeAlias, TypedDict

__all__ = [
    "Command",
    "Duration",
    "ExecOptions",
    "Named",
    "Path",
    "SandboxChanges",
    "SandboxOptions",
    "SandboxSettings",
    "Size",
]

Duration: TypeAlias = float | str | timedelta
"""Seconds, or text such as "90s", "1h30m" or "7d"."""
Size: TypeAlias = int | str
"""Bytes, or text such as "512m" or "2GiB"."""
Command: TypeAlias = str | Sequence[str | os.PathLike[str]]
"""A line for `sh -c`, or a program and its arguments, which no shell sees."""
Path: TypeAlias = str | os.PathLike[str]


class Named(Protocol):
    """A handle, which may stand in for its name."""

    @property
    def name(self) -> str: ...


class SandboxSettings(TypedDict, total=False):
    """What can be given at creation, and changed later. `drives` maps a path in the guest to a drive."""

    cpus: int
    memory: Size
    disk: Size
    env: Mapping[str, str]
    labels: Mapping[str, str]
    durability: Literal["step", "interval"]
    idle: Duration
    standby: Duration
    egress: str | Sequence[str]
    drives: Mapping[str, str | Named]
    stores: Sequence[str | Named]


class SandboxOptions(SandboxSettings, total=False):
    """How to create a sandbox. `volumes` maps a path in the guest to a volume."""

    image: str
    host: str
    volumes: Mapping[str, str | Named]


class SandboxChanges(SandboxSettings, total=False):
    """What to change. Maps and lists are added to the present ones."""

    remove_env: Sequence[str]
    remove_labels: Sequence[str]
    remove_drives: Sequence[str]
    remove_stores: Sequence[str]


class ExecOptions(TypedDict, total=False):
    """How to run a command. `retry` runs it again if a recovery loses it, and `hold` keeps the sandbox awake."""

    cwd: Path
    env: Mapping[str, str]
    user: str
    timeout: Duration
    retry: bool
    hold: bool
