"""A disk that outlives sandboxes."""

from __future__ import annotations

import builtins
import contextlib
from typing import Self

from .._client import Client
from .._wire import load
from ..errors import AlreadyExists
from ..models import VolumeInfo
from ..options import Size
from .handle import AsyncHandle, pages


class AsyncVolume(AsyncHandle):
    """A volume, which one sandbox has at a time."""

    _kind = "volume"

    @classmethod
    async def create(cls, name: str, *, size: Size | None = None, client: Client | None = None) -> Self:
        """Create an empty volume."""
        volume = cls(name, client=client)
        await volume._send("create", {"size": size})
        return volume

    @classmethod
    async def get_or_create(cls, name: str, *, size: Size | None = None, client: Client | None = None) -> Self:
        """Return the volume that has the name, or else create it."""
        with contextlib.suppress(AlreadyExists):
            await cls.create(name, size=size, client=client)
        return cls(name, client=client)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[VolumeInfo]:
        """List the volumes, in order of name."""
        return [load(VolumeInfo, volume) async for volume in pages(client, "volume", None, "list", "volumes", {})]

    async def info(self) -> VolumeInfo:
        """Return its state."""
        return load(VolumeInfo, await self._send("get"))

    async def grow(self, size: Size) -> VolumeInfo:
        """Enlarge one that is available, or whose sandbox is stopped."""
        return load(VolumeInfo, await self._send("grow", {"size": size}))

    async def remove(self) -> None:
        """Delete one that is not attached."""
        await self._send("rm")
