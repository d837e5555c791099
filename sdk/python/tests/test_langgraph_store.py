import random

import pytest
from langgraph.store.memory import InMemoryStore

from sandstate import Invalid, Store
from sandstate.langgraph import SandstateStore
from support import until

LABELS = ["a", "ab", "a/b", "#", "é %41"]


def test_it_agrees_with_langgraphs_own_store():
    rng, ours, theirs = random.Random(1), SandstateStore(), InMemoryStore()
    used = set()
    for _ in range(120):
        namespace, key = tuple(rng.choices(LABELS, k=rng.randint(1, 2))), rng.choice(LABELS)
        value = {"n": rng.randint(0, 3), "inner": {"tags": [rng.choice("xy")]}}
        filter = rng.choice([None, {"n": 1}, {"n": {"$gte": 1, "$ne": 3}}, {"inner": {"tags": ["x"]}}])
        answers, delete = [], (namespace, key) in used
        for store in (ours, theirs):
            before = store.get(namespace, key)
            store.delete(namespace, key) if delete else store.put(namespace, key, value)
            found = store.search(namespace[:1], filter=filter, limit=1000)
            answers.append(
                (before and before.value, sorted((item.namespace, item.key, item.value["n"]) for item in found))
            )
        used ^= {(namespace, key)}
        assert answers[0] == answers[1]

    fresh = InMemoryStore()  # it would also list the namespaces that are empty
    for namespace, key in used:
        fresh.put(namespace, key, {})
    for query in ({}, {"prefix": ("a",)}, {"suffix": ("*", "#")}, {"max_depth": 1}, {"offset": 2, "limit": 3}):
        assert ours.list_namespaces(**query) == fresh.list_namespaces(**query)


async def test_order_times_and_embeddings():
    store = SandstateStore(
        index={"dims": 2, "embed": lambda texts: [[t.count("a"), t.count("b")] for t in texts], "fields": ["text"]}
    )
    for text in ("aaa", "bbb", "aab"):
        await store.aput(("docs",), text, {"text": text})
    store.put(("docs",), "hidden", {"text": "b"}, index=False)
    assert [item.key for item in await store.asearch(("docs",), query="b")] == ["bbb", "aab", "aaa", "hidden"]
    assert store.search(("docs",), query="b", limit=1)[0].score == pytest.approx(1)

    before = store.get(("docs",), "aaa")
    store.put(("docs",), "aaa", {"text": "a"})
    after = store.get(("docs",), "aaa")
    assert before.created_at == after.created_at < after.updated_at
    assert [item.key for item in store.search((), offset=1, limit=2)] == ["hidden", "aab"]
    assert store.search((), filter={"missing": {"$gt": 1}}) == []
    with pytest.raises(Invalid, match="not JSON"):
        store.put(("docs",), "set", {"text": "a", "set": {1}})


def test_a_read_puts_off_an_expiry():
    store = SandstateStore(ttl={"default_ttl": 60})
    store.put(("a",), "kept", {})
    store.put(("a",), "brief", {}, ttl=0.001)
    expiry = Store("langgraph").get("a/#kept").expires_at
    until("it to expire", lambda: store.get(("a",), "brief", refresh_ttl=False) is None)
    assert store.get(("a",), "kept", refresh_ttl=False)
    assert Store("langgraph").get("a/#kept").expires_at == expiry
    assert store.get(("a",), "kept")
    assert Store("langgraph").get("a/#kept").expires_at > expiry
