import operator
import random
import secrets
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from graphs import CONFIG, State, build
from sandstate import AlreadyExists, Conflict, Incompatible, NotFound, Store
from sandstate.langgraph import SandstateSaver
from support import Ledger


def thread(id):
    return {"configurable": {"thread_id": id}}


async def test_conformance():
    @checkpointer_test(name="sandstate")
    async def saver():
        yield SandstateSaver(prefix="c" + secrets.token_hex(4))

    results = (await validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 58 + 23


def fan_out(saver):
    def ask(state):
        return {"said": [interrupt("inner?")]}

    inner = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
    builder = StateGraph(State).add_node("leaf", lambda n: {"said": [f"leaf {n}"]}).add_node("inner", inner)
    builder.add_conditional_edges(START, lambda _: [Send("leaf", n) for n in range(150)]).add_edge("leaf", "inner")
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_history_is_the_same_as_with_langgraphs_own_saver(durability):
    histories = []
    for make in (SandstateSaver, lambda saver=InMemorySaver(): saver):  # noqa: B008
        fan_out(make()).invoke({"said": ["x" * 100]}, CONFIG, durability=durability)
        graph = fan_out(make())
        graph.invoke(Command(resume="yes"), CONFIG, durability=durability)
        states = graph.get_state_history(CONFIG)
        histories.append([(s.values, s.next, s.metadata["step"], [task.result for task in s.tasks]) for s in states])
    assert histories[0] == histories[1]
    assert histories[0][0][0]["said"][-1] == "yes"


async def test_any_text_names_a_thread_and_a_value_may_be_large():
    class Blob(TypedDict):
        data: bytes

    large, saver = random.Random(1).randbytes(700_000), SandstateSaver()
    builder = StateGraph(Blob).add_node("a/b c", lambda state: {"data": state["data"] + large})
    graph = builder.add_edge(START, "a/b c").compile(checkpointer=saver)
    ids = ["a.b *>", "A.B *>", "é/\n", "x" * 10_000, "", 7]
    for id in ids:
        await graph.ainvoke({"data": str(id).encode()}, thread(id))
    for id in ids:
        assert (await graph.aget_state(thread(id))).values["data"] == str(id).encode() + large
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == set(map(str, ids))

    await graph.ainvoke({"data": b""}, thread(7))
    await saver.aprune([7])
    assert graph.get_state(thread(7)).values["data"] == large
    kept = sum(entry.size for entry in Store(saver._threads.thread("7").store.name).keys())
    assert len(large) < kept < len(large) + 10_000


def test_branches_read_back_their_own_values(tmp_path):
    graph = build(Ledger(tmp_path / "ledger"))
    graph.invoke({"said": []}, CONFIG)
    asked = graph.get_state(CONFIG).config
    branches = [graph.update_state(asked, {"said": [word]}, as_node="first") for word in ("left", "right")]
    assert [graph.get_state(branch).values["said"] for branch in branches] == [["first", "left"], ["first", "right"]]


def test_pruning_keeps_what_a_delta_channel_needs():
    def extend(state, writes):
        return (state or []) + [item for write in writes for item in write]

    class Deltas(TypedDict):
        items: Annotated[list[int], DeltaChannel(extend, snapshot_frequency=4)]
        count: Annotated[int, operator.add]

    saver = SandstateSaver()
    builder = StateGraph(Deltas).add_node("add", lambda state: {"items": [state["count"]], "count": 1})
    builder.add_edge(START, "add").add_conditional_edges("add", lambda state: "add" if state["count"] < 10 else END)
    graph = builder.compile(checkpointer=saver)
    graph.invoke({"count": 0}, CONFIG, durability="sync")
    saver.prune(["thread"])
    assert 1 < len(list(saver.list(CONFIG))) <= 4
    assert graph.get_state(CONFIG).values["items"] == list(range(10))


def test_a_late_write_does_not_bring_back_a_deleted_thread():
    saver = SandstateSaver()
    builder = StateGraph(State).add_node("delete", lambda _: SandstateSaver().delete_thread("thread"))
    with pytest.raises(NotFound, match="deleted"):
        builder.add_edge(START, "delete").compile(checkpointer=saver).invoke({"said": []}, CONFIG, durability="sync")
    assert Store.list() == []
    graph = StateGraph(State).add_node("idle", lambda _: None).add_edge(START, "idle").compile(checkpointer=saver)
    assert graph.invoke({"said": ["anew"]}, CONFIG) == {"said": ["anew"]}


def test_a_copy_that_was_cut_short_is_not_taken_for_whole(tmp_path, monkeypatch):
    graph = build(Ledger(tmp_path / "ledger"))
    graph.invoke({"said": []}, CONFIG)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sandstate.langgraph._layout.dump_writes", lambda _: 1 / 0)
        graph.checkpointer.copy_thread("thread", "copy")
    with pytest.raises(Conflict, match="not finished"):
        graph.get_state(thread("copy"))
    graph.checkpointer.copy_thread("thread", "copy")
    assert graph.get_state(thread("copy")).interrupts[0].value == "go?"
    with pytest.raises(AlreadyExists):
        graph.checkpointer.copy_thread("thread", "copy")


def test_stored_threads_stay_readable():
    """These are the keys and bytes of format 1."""
    store, saver = Store("langgraph-6b86b273ff34fce19d6b804eff5a3f57"), SandstateSaver()
    header = '{"thread_id": "1", "birth": "b", "sandbox": "", "partial": false, "format": %d}'
    store.put("thread", header % 1)
    body = b"\x82\xa2id\xa2id\xaechannel_values\x81\xa1n\x01"
    head = b'=[{"parent":"up","values":{"a b":"v/n:s/a%20b/2.x"},"snapshot":null},[["msgpack",26],["msgpack",1]]]\n'
    store.put("c/n:s/969b~", head + body + b"\x80")
    store.put("v/n:s/a%20b/2.x", "+t 2")
    store.put("x/v/n:s/a%20b/2.x/t/0", '[null,[["bytes",4]]]\nda')
    store.put("x/v/n:s/a%20b/2.x/t/1", "ta")
    store.append("w/n:s/id", '=[[["path","task",0,"channel"]],[["bytes",1]]]\nw')
    found = saver.get_tuple({"configurable": {"thread_id": "1", "checkpoint_ns": "n:s"}})
    assert found.checkpoint == {"id": "id", "channel_values": {"n": 1, "a b": b"data"}}
    assert (found.parent_config["configurable"]["checkpoint_id"], found.metadata) == ("up", {})
    assert found.pending_writes == [("task", "channel", b"w")]

    store.put("thread", header % 2)
    with pytest.raises(Incompatible, match="later release"):
        saver.put(thread("1"), empty_checkpoint(), {}, {})
