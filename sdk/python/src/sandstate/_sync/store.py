# Written by tools/make_sync.py. Edit the file of this name in _async instead.
"""An agent's memory."""

from __future__ import annotations

import builtins
import secrets
from collections.abc import Iterable, Iterator, Mapping

from .. import _wire
from .._client import Client
from .._wire import MAX_PIECE, Json, load
from .._writes import Write
from ..errors import Conflict, Interrupted, NotFound, TooLarge
from ..models import Entry, Event, StoreInfo
from ..options import Duration
from .handle import Handle, pages

# How often a large value starts over.
_ATTEMPTS = 4
# The service would refuse more only once that much had been sent.
_MAX_VALUE = 64 << 20


class Store(Handle):
    """Keys with values or lists. Its first write makes it, and until then it reads as empty."""

    _kind = "store"

    @staticmethod
    def list(*, client: Client | None = None) -> builtins.list[StoreInfo]:
        """List the stores, in order of name."""
        return [load(StoreInfo, store) for store in pages(client, "store", None, "list", "stores", {})]

    def put(
        self,
        key: str,
        value: str | bytes,
        *,
        if_revision: int | None = None,
        ttl: Duration | None = None,
        idempotency_key: str | None = None,
    ) -> Entry:
        """Write a value. With `if_revision`, raise `Conflict` unless the key has that; 0 means that it is absent."""
        return self._write("put", {"key": key, "if_revision": if_revision, "ttl": ttl}, value, idempotency_key)

    def append(
        self,
        key: str,
        value: str | bytes,
        *,
        if_revision: int | None = None,
        ttl: Duration | None = None,
        idempotency_key: str | None = None,
    ) -> Entry:
        """Add an item to a key's list. The result has the list's `length`."""
        return self._write("append", {"key": key, "if_revision": if_revision, "ttl": ttl}, value, idempotency_key)

    def batch(
        self, writes: Iterable[Write], *, require: Mapping[str, int] | None = None, idempotency_key: str | None = None
    ) -> int:
        """Make all the writes or none, and return their revision. `require` maps keys to their expected revisions."""
        body = {
            "writes": [write._fields() for write in writes],
            "require": [{"key": key, "revision": revision} for key, revision in (require or {}).items()],
        }
        return int((self._send("batch", body, idempotency_key))["revision"])

    def _write(self, verb: str, body: Json, value: str | bytes, key: str | None) -> Entry:
        data, key, attempt = _wire.as_bytes(value, "a value"), key or secrets.token_hex(16), 1
        if len(data) > _MAX_VALUE:
            raise TooLarge("a value can have at most 64MiB")
        while True:
            transfer = secrets.token_hex(16) if len(data) > MAX_PIECE else None
            try:
                for at in range(0, max(len(data), 1), MAX_PIECE):
                    piece, more = _wire.b64(data[at : at + MAX_PIECE]), at + MAX_PIECE < len(data)
                    fields = {"value_base64": piece, "transfer": transfer, "offset": at, "more": more}
                    reply = self._send(verb, body | fields, key)
                return load(Entry, {**reply, "value": data})
            except Interrupted:
                if (attempt := attempt + 1) > _ATTEMPTS:
                    raise

    def get(self, key: str, *, revision: int | None = None, index: int | None = None) -> Entry | None:
        """Return a key, a version from its history or an item of its list, or None if there is none."""
        attempt = 1
        while True:
            try:
                return self._whole(self._send("get", {"key": key, "revision": revision, "index": index}))
            except NotFound:
                return None
            except Interrupted:
                if (attempt := attempt + 1) > _ATTEMPTS:
                    raise

    def _whole(self, entry: Json) -> Entry:
        value, more = bytearray(_wire.joined(entry, "value")), entry.get("more")
        while more:
            body = {"key": entry["key"], "revision": entry["revision"], "index": entry.get("index")}
            try:
                piece = self._send("get", body | {"offset": len(value)})
            except (NotFound, Conflict):
                raise Interrupted(f"key {entry['key']!r:.200} changed while it was being read") from None
            value += _wire.joined(piece, "value")
            more = piece.get("more")
        return load(Entry, {**entry, "value": value})

    def _entries(self, verb: str, body: Json, limit: int | None) -> Iterator[Entry]:
        if limit == 0:
            return
        count = 0
        try:
            for entry in self._pages(verb, "entries", body | {"limit": limit and min(limit, 500)}):
                yield self._whole(entry)
                if (count := count + 1) == limit:
                    return
        except NotFound:
            if count:
                raise

    def keys(
        self, prefix: str = "", *, values: bool = False, after: str | None = None, limit: int | None = None
    ) -> Iterator[Entry]:
        """Yield the keys that have a prefix, in the order of their bytes. `values` adds those."""
        return self._entries("keys", {"prefix": prefix, "values": values, "after": after}, limit)

    def history(self, key: str) -> Iterator[Entry]:
        """Yield a key's last 64 versions, newest first."""
        return self._entries("history", {"key": key}, None)

    def items(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[Entry]:
        """Yield a slice of a key's list. Below 0, an index counts from the end."""
        started = None
        while True:
            try:
                page = self._send("range", {"key": key, "from": start, "to": stop})
            except NotFound:
                if started is None:
                    return
                raise
            if page["started"] != (started := started or page["started"]):
                raise Interrupted(f"the list of key {key!r:.200} was replaced while it was being read")
            for item in page["items"]:
                yield self._whole(item)
            if not page.get("next"):
                return
            start, stop = page["next"], page["to"]

    def delete(self, key: str, *, if_revision: int | None = None, purge: bool = False) -> bool:
        """Delete a key, and say whether there was one. `purge` drops its history too."""
        try:
            self._send("delete", {"key": key, "if_revision": if_revision, "purge": purge})
        except NotFound:
            return False
        return True

    def info(self) -> StoreInfo:
        """Return its state."""
        return load(StoreInfo, self._send("info"))

    def remove(self) -> None:
        """Delete it, with all its keys."""
        self._send("rm")

    def events(self, *, after: int = 0, follow: bool = False) -> Iterator[Event]:
        """Yield its events above the sequence `after`. With `follow`, go on with new ones."""
        return self._events(after, follow)
