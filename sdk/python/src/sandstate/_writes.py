"""One change in a store's batch."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from . import _wire
from .options import Duration, Named


@dataclass(frozen=True)
class Write:
    """A change in a batch. With `snapshot_of`, a put also keeps that sandbox's present state, for `recall`."""

    key: str
    value: str | bytes = b""
    _: KW_ONLY
    op: Literal["put", "append", "delete", "purge"] = "put"
    ttl: Duration | None = None
    snapshot_of: str | Named | None = None

    def _fields(self) -> _wire.Json:
        fields: _wire.Json = {"key": self.key, "op": self.op}
        if self.value != b"":
            fields["value_base64"] = _wire.b64(_wire.as_bytes(self.value, "a value"))
        if self.ttl is not None:
            fields["ttl"] = self.ttl
        if self.snapshot_of is not None:
            fields["snapshot_of"] = _wire.name_of(self.snapshot_of)
        return fields
