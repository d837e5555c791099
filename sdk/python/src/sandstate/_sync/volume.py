# Written by tools/make_sync.py. Edit the file of this name in _async instead.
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
from .handle import Handle, pages


class Volume(Handle):
    """A volume, which one sandbox has at a time."""

    _kind = "volume"

    @classmethod
    def create(cls, name: str, *, size: Size | None = None, client: Client | None = None) -> Self:
        """Create an empty volume."""
        volume = cls(name, client=client)
        volume._send("create", {"size": size})
        return volume

    @classmethod
    def get_or_create(cls, name: str, *, size: Size | None = None, client: Client | None = None) -> Self:
        """Return the volume that has the name, or else create it."""
        with contextlib.suppress(AlreadyExists):
            cls.create(name, size=size, client=client)
        return cls(name, client=client)

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[VolumeInfo]:
        """List the volumes, in order of name."""
        return [load(VolumeInfo, volume) for volume in pages(client, "volume", None, "list", "volumes", {})]

    def info(self) -> VolumeInfo:
        """Return its state."""
        return load(VolumeInfo, self._send("get"))

    def grow(self, size: Size) -> VolumeInfo:
        """Enlarge one that is available, or whose sandbox is stopped."""
        return load(VolumeInfo, self._send("grow", {"size": size}))

    def remove(self) -> None:
        """Delete one that is not attached."""
        self._send("rm")
