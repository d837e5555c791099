"""LangGraph's long-term memory, in one store."""

import heapq
import json
import math
import operator
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)
from langgraph.store.base.embed import ensure_embeddings, get_text_at_path

from .._async.store import AsyncStore
from .._client import Client
from .._loop import await_on, block_on
from .._scope import to_json
from ..errors import Conflict, Invalid
from ..models import Entry

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def _prefix(namespace: Iterable[str]) -> str:
    return "".join(quote(label, safe=" :@") + "/" for label in namespace)


def _key(namespace: Iterable[str], key: str) -> str:
    return f"{_prefix(namespace)}#{key}"


def _place(stored: str) -> tuple[tuple[str, ...], str]:
    prefix, _, key = stored.partition("#")
    return tuple(map(unquote, prefix.split("/")[:-1])), key


def _fields(entry: Entry, record: dict[str, Any]) -> dict[str, Any]:
    namespace, key = _place(entry.key)
    times = {name: datetime.fromisoformat(record[name]) for name in ("created_at", "updated_at")}
    return {"namespace": namespace, "key": key, "value": record["value"], **times}


def _holds(value: Any, test: str, operand: Any) -> bool:
    if test in ("$eq", "$ne"):
        return bool(value == operand) == (test == "$eq")
    if test not in _ORDERS:
        raise Invalid(f"a filter has no operator {test!r}: use $eq, $ne, $gt, $gte, $lt or $lte")
    try:
        return _ORDERS[test](value, operand)
    except TypeError:  # as for a field that is missing
        return False


def _matches(value: Any, want: Any) -> bool:
    if isinstance(want, dict):
        if any(name.startswith("$") for name in want):
            return all(_holds(value, test, operand) for test, operand in want.items())
        return isinstance(value, dict) and all(_matches(value.get(name), inner) for name, inner in want.items())
    if isinstance(want, list | tuple):
        return isinstance(value, list) and len(value) == len(want) and all(map(_matches, value, want))
    return bool(value == want)


def _fits(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return len(namespace) >= size and all(
        want in ("*", label) for want, label in zip(condition.path, labels, strict=True)
    )


def _cosine(a: list[float], b: list[float]) -> float:
    return sum(map(operator.mul, a, b)) / (math.hypot(*a) * math.hypot(*b) or 1)


class SandstateStore(BaseStore):
    """Keeps items as JSON in the store `name`. A search reads all under its prefix, and gives the newest first.

    With `index` it ranks a query by the similarity of embeddings. `ttl` sets how items expire, in minutes.
    """

    supports_ttl = True

    def __init__(
        self,
        name: str = "langgraph",
        *,
        client: Client | None = None,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
    ) -> None:
        self.ttl_config = ttl
        self._store = AsyncStore(name, client=client)
        self._embeddings = ensure_embeddings(index.get("embed")) if index else None
        self._indexed = (index or {}).get("fields") or ["$"]

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        vectors: list[tuple[Op, list[list[float]]]] = []
        for op in ops:
            texts, model = self._texts(op), self._embeddings
            if model is None or not texts:
                vectors.append((op, []))
            else:
                vectors.append(
                    (op, [model.embed_query(texts[0])] if isinstance(op, SearchOp) else model.embed_documents(texts))
                )
        return block_on(self._do_all(vectors))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        vectors: list[tuple[Op, list[list[float]]]] = []
        for op in ops:
            texts, model = self._texts(op), self._embeddings
            if model is None or not texts:
                vectors.append((op, []))
            elif isinstance(op, SearchOp):
                vectors.append((op, [await model.aembed_query(texts[0])]))
            else:
                vectors.append((op, await model.aembed_documents(texts)))
        return await await_on(self._do_all(vectors))

    def _texts(self, op: Op) -> list[str]:
        if isinstance(op, SearchOp) and op.query:
            return [op.query]
        if self._embeddings and isinstance(op, PutOp) and op.value is not None and op.index is not False:
            return [text for path in op.index or self._indexed for text in get_text_at_path(op.value, path)]
        return []

    async def _do_all(self, ops: list[tuple[Op, list[list[float]]]]) -> list[Result]:
        """As in LangGraph's own stores, a batch reads what was there before its writes."""
        results: list[Result] = []
        for op, vectors in ops:
            if isinstance(op, GetOp):
                results.append(await self._get(op))
            elif isinstance(op, SearchOp):
                results.append(await self._search(op, vectors))
            else:
                results.append(await self._namespaces(op) if isinstance(op, ListNamespacesOp) else None)
        for op, vectors in ops:
            if isinstance(op, PutOp):
                await self._put(op, vectors)
        return results

    async def _get(self, op: GetOp) -> Item | None:
        if (entry := await self._store.get(_key(op.namespace, op.key))) is None:
            return None
        record = json.loads(entry.value)
        if op.refresh_ttl:
            await self._refresh(entry, record)
        return Item(**_fields(entry, record))

    async def _refresh(self, entry: Entry, record: dict[str, Any]) -> None:
        if record["ttl"]:
            try:
                await self._store.put(entry.key, entry.value, ttl=record["ttl"] * 60, if_revision=entry.revision)
            except Conflict:
                return  # another has just written it

    async def _put(self, op: PutOp, vectors: list[list[float]]) -> None:
        key = _key(op.namespace, op.key)
        if op.value is None:
            await self._store.delete(key, purge=True)
            return
        old, now = await self._store.get(key), datetime.now(UTC).isoformat()
        created = json.loads(old.value)["created_at"] if old else now
        record = {"value": dict(op.value), "created_at": created, "updated_at": now, "ttl": op.ttl}
        try:
            data = to_json(record | {"vectors": [list(map(float, vector)) for vector in vectors]})
        except (TypeError, ValueError) as error:
            raise Invalid(f"the value of {op.key!r} is not JSON: {error}") from None
        await self._store.put(key, data, ttl=op.ttl and op.ttl * 60)

    async def _search(self, op: SearchOp, query: list[list[float]]) -> list[SearchItem]:
        best: list[tuple[float, str, int, Entry, dict[str, Any]]] = []
        async for entry in self._store.keys(_prefix(op.namespace_prefix), values=True):
            record = json.loads(entry.value)
            if all(_matches(record["value"].get(name), want) for name, want in (op.filter or {}).items()):
                score = max((_cosine(q, vector) for q in query for vector in record["vectors"]), default=-math.inf)
                heapq.heappush(best, (score, record["updated_at"], entry.revision, entry, record))
                if len(best) > op.offset + op.limit:
                    heapq.heappop(best)
        found = []
        for score, _, _, entry, record in sorted(best, reverse=True)[op.offset :]:
            if op.refresh_ttl:
                await self._refresh(entry, record)
            found.append(SearchItem(**_fields(entry, record), score=score if math.isfinite(score) else None))
        return found

    async def _namespaces(self, op: ListNamespacesOp) -> list[tuple[str, ...]]:
        found = set()
        async for entry in self._store.keys():
            namespace, _ = _place(entry.key)
            if all(_fits(namespace, condition) for condition in op.match_conditions or ()):
                found.add(namespace[: op.max_depth])
        return sorted(found)[op.offset : op.offset + op.limit]
