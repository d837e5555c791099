import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandstate import Conflict, Invalid, Store, TooLarge, Write
from support import until


def test_values_lists_and_histories():
    store, large = Store("notes"), random.Random(1).randbytes(1_100_000)
    assert (store.get("a"), list(store.keys()), list(store.items("a")), store.delete("a")) == (None, [], [], False)
    first = store.put("a", "é", if_revision=0)
    with pytest.raises(Conflict):
        store.put("a", "other", if_revision=0)
    store.put("a", large, if_revision=first.revision, ttl="1h")
    assert store.get("a").value == large
    assert store.get("a").expires_at
    assert store.get("a", revision=first.revision).text == "é"
    assert [entry.value for entry in store.history("a")] == [large, "é".encode()]

    store.batch(Write("list", str(n), op="append") for n in range(128))
    for _ in range(4):
        store.batch(Write("list", "", op="append") for _ in range(128))
    assert store.append("list", large).length == 641
    items = [item.value for item in store.items("list", 126)]
    assert items == [b"126", b"127", *[b""] * 512, large]
    assert store.get("list", index=-1).value == large

    for start in range(0, 600, 100):
        store.batch(Write(f"k/{n:03}", "v") for n in range(start, start + 100))
    assert [entry.key for entry in store.keys("k/")] == [f"k/{n:03}" for n in range(600)]
    assert [entry.text for entry in store.keys("k/", values=True, after="k/010", limit=2)] == ["v", "v"]
    assert store.delete("a", purge=True)
    assert [info.name for info in Store.list()] == [store.info().name]
    store.remove()
    assert store.get("list") is None


def test_what_cannot_be_stored_is_refused():
    store = Store("notes")
    with pytest.raises(Invalid, match="str or bytes, not dict"):
        store.put("a", {})
    with pytest.raises(TooLarge):
        store.put("a", bytes((64 << 20) + 1))
    with pytest.raises(TooLarge, match="key"):
        store.put("k" * 5000, "")
    with pytest.raises(TooLarge):
        store.put("k" * 2_000_000, "")
    assert Store.list() == []


@pytest.mark.long
def test_appends_happen_once_through_the_loss_of_each_host(hosts):
    store, done, stop = Store("notes"), [], threading.Event()

    def write(writer):
        for n in range(1_000_000):
            if stop.is_set():
                return
            store.append("log", f"{writer} {n}")
            done.append(f"{writer} {n}")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(4)]
        try:
            for host in ("a", "b", None):
                enough = len(done) + 20
                until("more appends", lambda enough=enough: len(done) >= enough)
                if host:
                    hosts.kill(host)
                    hosts.revive()
        finally:
            stop.set()
        for writer in writers:
            writer.result()
    assert sorted(item.text for item in store.items("log")) == sorted(done)
