"""A folder that many sandboxes share."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from .._client import Client
from .._wire import load
from ..errors import AlreadyExists
from ..models import DriveInfo, Event
from .files import AsyncFiles
from .handle import AsyncHandle, pages


class AsyncDrive(AsyncHandle):
    """A drive. Its files can be reached with no sandbox."""

    _kind = "drive"

    @classmethod
    async def create(cls, name: str, *, client: Client | None = None) -> Self:
        """Create an empty drive."""
        drive = cls(name, client=client)
        await drive._send("create")
        return drive

    @classmethod
    async def get_or_create(cls, name: str, *, client: Client | None = None) -> Self:
        """Return the drive that has the name, or else create it."""
        with contextlib.suppress(AlreadyExists):
            await cls.create(name, client=client)
        return cls(name, client=client)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[DriveInfo]:
        """List the drives, in order of name."""
        return [load(DriveInfo, drive) async for drive in pages(client, "drive", None, "list", "drives", {})]

    @property
    def files(self) -> AsyncFiles:
        """Its files."""
        return AsyncFiles(self)

    async def info(self) -> DriveInfo:
        """Return its state."""
        return load(DriveInfo, await self._send("info"))

    async def remove(self) -> None:
        """Delete it with all its files, even if sandboxes have it mounted."""
        await self._send("rm")

    def events(self, *, after: int = 0, follow: bool = False) -> AsyncIterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
