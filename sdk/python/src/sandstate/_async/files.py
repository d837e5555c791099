"""The files of a sandbox or of a drive."""

from __future__ import annotations

import builtins
import io
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from typing import IO

from .. import _wire
from .._wire import MAX_PIECE, Json, load, path_field
from ..errors import Interrupted, Invalid, NotFound
from ..models import FileInfo, Written
from ..options import Path
from .handle import AsyncHandle

# How often a transfer starts over after a recovery has lost its pieces, or the file has changed under it.
_ATTEMPTS = 4


class AsyncFiles:
    """Files of any size. In a sandbox a relative path starts where commands do, and in a drive at its root."""

    def __init__(self, owner: AsyncHandle) -> None:
        self._owner = owner

    async def read(self, path: Path, *, encoding: str = "utf-8") -> str:
        """Return a file's text, with its line endings as they are."""
        return (await self.read_bytes(path)).decode(encoding)

    async def read_bytes(self, path: Path) -> bytes:
        """Return a file's bytes."""
        buffer = io.BytesIO()
        await self._copy(path, buffer)
        return buffer.getvalue()

    async def stream(self, path: Path) -> AsyncIterator[bytes]:
        """Yield a file in pieces. If it changes on the way, raise `Interrupted`."""
        offset, first = 0, None
        while True:
            piece = await self._owner._send("read", {**path_field("path", path), "offset": offset})
            if piece.get("dir"):
                raise Invalid(f"{os.fspath(path)!r} is a folder")
            version = (piece["size"], piece["modified_at"], piece.get("version"))
            if version != (first := first or version):
                raise Interrupted(f"{os.fspath(path)!r} changed while it was being read: read a copy of it")
            yield _wire.joined(piece, "data")
            if not piece.get("more"):
                return
            offset = piece["next"]

    async def download(self, path: Path, local: Path) -> None:
        """Copy a file to this machine, where it appears whole or not at all."""
        target = os.path.realpath(local)  # noqa: ASYNC240
        partial = os.path.join(os.path.dirname(target), f".sandstate-{secrets.token_hex(8)}")
        with open(partial, "xb") as file:  # noqa: ASYNC230
            try:
                if os.path.isfile(target):  # noqa: ASYNC240
                    shutil.copymode(target, partial)
                await self._copy(path, file)
                file.close()
                os.replace(partial, target)
            except BaseException:
                os.unlink(partial)
                raise

    async def _copy(self, path: Path, into: IO[bytes]) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                async for piece in self.stream(path):
                    into.write(piece)
                return
            except Interrupted:
                if attempt == _ATTEMPTS:
                    raise
                into.seek(0)
                into.truncate()

    async def write(
        self, path: Path, data: str | bytes | IO[bytes], *, mode: int | None = None, idempotency_key: str | None = None
    ) -> Written:
        """Write a file, and any folder that is missing above it. It appears whole or not at all."""
        source = data if hasattr(data, "read") else io.BytesIO(_wire.as_bytes(data, "a file's contents"))
        assert not isinstance(source, str | bytes)
        start = source.tell() if source.seekable() else None
        # One key for every attempt, so that at most one takes effect.
        body, key, attempt = {**path_field("path", path), "mode": mode}, idempotency_key or secrets.token_hex(16), 1
        while True:
            try:
                return load(Written, await self._send_pieces(body, source, key))
            except Interrupted:
                if start is None or (attempt := attempt + 1) > _ATTEMPTS:
                    raise
                source.seek(start)

    async def upload(self, local: Path, path: Path) -> Written:
        """Copy a file from this machine, with its permission bits."""
        with open(local, "rb") as file:  # noqa: ASYNC230
            return await self.write(path, file, mode=os.fstat(file.fileno()).st_mode & 0o777)

    async def _send_pieces(self, body: Json, source: IO[bytes], key: str) -> Json:
        offset, transfer, rest = 0, None, b""
        while True:
            while len(rest) <= MAX_PIECE and (more := source.read(MAX_PIECE + 1 - len(rest))):
                rest += _wire.as_bytes(more, "a file's contents")
            piece, rest = rest[:MAX_PIECE], rest[MAX_PIECE:]
            if rest and transfer is None:  # a lone piece has none, so that a repeat is the same request
                transfer = secrets.token_hex(16)
            fields = {"data_base64": _wire.b64(piece), "transfer": transfer, "offset": offset, "more": bool(rest)}
            reply = await self._owner._send("write", body | fields, key)
            if not rest:
                return reply
            offset += len(piece)

    async def stat(self, path: Path, *, follow_symlinks: bool = True) -> FileInfo:
        """Describe a path."""
        return load(FileInfo, await self._owner._send("stat", {**path_field("path", path), "follow": follow_symlinks}))

    async def exists(self, path: Path) -> bool:
        """Say whether anything has the path. A missing sandbox or drive is still `NotFound`."""
        try:
            await self.stat(path, follow_symlinks=False)
        except NotFound:
            await self.stat("/")
            return False
        return True

    async def list(self, path: Path = ".") -> builtins.list[FileInfo]:
        """List a folder, in the order of the names' bytes."""
        entries = self._owner._pages("readdir", "entries", path_field("path", path))
        return [load(FileInfo, entry) async for entry in entries]

    async def mkdir(self, path: Path, *, mode: int | None = None) -> None:
        """Make a folder and those above it, unless it exists."""
        await self._owner._send("mkdir", {**path_field("path", path), "mode": mode, "parents": True})

    async def rename(self, path: Path, to: Path, *, replace: bool = False) -> None:
        """Move a file or a folder."""
        await self._owner._send("mv_path", {**path_field("path", path), **path_field("to", to), "replace": replace})

    async def remove(self, path: Path, *, recursive: bool = False) -> None:
        """Remove a file, a link or a folder."""
        await self._owner._send("rm_path", {**path_field("path", path), "recursive": recursive})

    async def chmod(self, path: Path, mode: int) -> None:
        """Set a path's permission bits."""
        await self._owner._send("chmod", {**path_field("path", path), "mode": mode})

    async def symlink(self, path: Path, target: Path) -> None:
        """Make `path` a symbolic link to `target`."""
        await self._owner._send("symlink", {**path_field("path", path), **path_field("target", target)})
