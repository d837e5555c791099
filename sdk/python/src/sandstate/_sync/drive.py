# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""A folder that many sandboxes share."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterator
from typing import Self

from .._client import Client
from .._wire import load
from ..errors import AlreadyExists
from ..models import DriveInfo, Event
from .files import Files
from .handle import Handle, pages


class Drive(Handle):
    """A drive. Its files can be reached with no sandbox."""

    _kind = "drive"

    @classmethod
    def create(cls, name: str, *, client: Client | None = None) -> Self:
        """Create an empty drive."""
        drive = cls(name, client=client)
        drive._send("create")
        return drive

    @classmethod
    def get_or_create(cls, name: str, *, client: Client | None = None) -> Self:
        """Return the drive that has the name, or else create it."""
        with contextlib.suppress(AlreadyExists):
            cls.create(name, client=client)
        return cls(name, client=client)

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[DriveInfo]:
        """List the drives, in order of name."""
        return [load(DriveInfo, drive) for drive in pages(client, "drive", None, "list", "drives", {})]

    @property
    def files(self) -> Files:
        """Its files."""
        return Files(self)

    def info(self) -> DriveInfo:
        """Return its state."""
        return load(DriveInfo, self._send("info"))

    def remove(self) -> None:
        """Delete it with all its files, even if sandboxes have it mounted."""
        self._send("rm")

    def events(self, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
