"""A bound thread's sandbox stays in step through subgraphs, and through calls that are given up."""

import asyncio
import contextlib

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from graphs import CONFIG, State
from sandstate import Invalid, Sandbox, Store
from sandstate.langgraph import (
    AlreadyResumed,
    SandstateSaver,
    aclaim,
    ainvoke,
    async_sandbox_of,
    claim,
    invoke,
    resume,
    sandbox_of,
)

pytestmark = pytest.mark.long


def note(config, word):
    sandbox_of(config).exec(f"echo {word} >>/log", check=True)
    return {"said": [word]}


def line(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0][0])


def noting(word):
    return word, lambda state, config: note(config, word)


@pytest.fixture
def graph(box):
    """before, a subgraph of inner and an interrupt, and after."""
    inner = line(noting("inner"), ("gate", lambda state, config: note(config, interrupt("go?")))).compile()
    outer = line(noting("before"), ("sub", lambda state: inner.invoke({"said": []})), noting("after"))
    made = outer.compile(SandstateSaver())
    made.checkpointer.bind("thread", box)
    return made


def ask(graph, config=CONFIG, input=None):
    (question,) = invoke(graph, input, config)["__interrupt__"]
    return question


def check(result, answer, sandbox="box"):
    assert result["said"] == Sandbox(sandbox).files.read("/log").split() == ["before", "inner", answer, "after"]


def test_a_subgraphs_interrupt_is_answered_once_in_each_branch(box, graph):
    question = ask(graph, input={"said": []})
    asked = graph.get_state(CONFIG, subgraphs=True)
    box.remove()
    check(resume(graph, CONFIG, question, "A"), "A")
    with pytest.raises(AlreadyResumed):
        resume(graph, CONFIG, question, "A")

    inside = asked.tasks[0].state.config
    with pytest.raises(Invalid, match="afresh"):
        invoke(graph, None, inside)
    check(invoke(graph, Command(resume="B"), inside), "B")
    check(resume(graph, CONFIG, ask(graph, asked.config), "C"), "C")
    fork = graph.checkpointer.fork(asked.config, "fork", sandbox="twin")
    check(resume(graph, fork, ask(graph, fork), "D"), "D", "twin")


def test_an_answer_that_names_its_checkpoint_keeps_what_the_subgraph_has_done(graph):
    ask(graph, input={"said": []})
    asked = graph.get_state(CONFIG).config
    check(invoke(graph, Command(resume="A"), asked), "A")
    with pytest.raises(Invalid, match="fork"):
        invoke(graph, Command(resume="B"), asked)
    check(invoke(graph, None, CONFIG), "A")


def test_going_back_counts_only_once_the_graph_has_saved_something(box, graph):
    question = ask(graph, input={"said": []})
    box.files.write("/edit", "made while it waited")
    with claim(graph, list(graph.get_state_history(CONFIG))[-1].config):
        assert not box.files.exists("/log")
    check(resume(graph, CONFIG, question, "A"), "A")
    assert box.files.exists("/edit")


def test_a_replay_of_an_update_starts_its_subgraph_afresh(graph):
    question = ask(graph, input={"said": []})
    asked = graph.get_state(CONFIG).config
    resume(graph, CONFIG, question, "B")
    updated = graph.update_state(asked, {"said": []}, as_node="before")
    ask(graph, updated)
    check(resume(graph, CONFIG, ask(graph, updated), "A"), "A")


def test_pruning_gives_up_the_snapshots_of_subgraphs_that_have_ended(graph):
    for answer in "AB":
        resume(graph, CONFIG, ask(graph, input={"said": []}), answer)
    question = ask(graph, input={"said": []})
    graph.checkpointer.prune(["thread"])
    assert len(list(graph.checkpointer.list(CONFIG))) == 2
    (store,) = Store.list()
    assert len(list(Store(store.name).keys("s/"))) == 3  # the graph's, the subgraph's and the interrupt's
    assert resume(graph, CONFIG, question, "C")["said"] == Sandbox("box").files.read("/log").split()


@pytest.mark.parametrize("how", ["cancel", "timeout", "break"])
async def test_a_node_that_is_given_up_starts_clean(box, how):
    begun, whole = asyncio.Event(), False

    async def work(state, config, writer):
        await async_sandbox_of(config).exec("echo work >>/log")
        begun.set()
        writer("half done")
        if not whole:
            await asyncio.Event().wait()

    graph = line(("work", work)).compile(SandstateSaver())
    await graph.checkpointer.abind("thread", box)

    async def stream():
        async with aclaim(graph, CONFIG) as claimed, asyncio.timeout(None) as limit:
            parts = graph.astream({"said": []}, claimed, stream_mode="custom")
            async with contextlib.aclosing(parts):
                async for _ in parts:
                    if how == "break":
                        break
                    if how == "timeout":
                        limit.reschedule(0)

    streaming = asyncio.create_task(stream())
    await begun.wait()
    if how == "cancel":
        streaming.cancel()
    await asyncio.gather(streaming, return_exceptions=True)
    whole = True
    await ainvoke(graph, None, CONFIG)
    assert box.files.read("/log") == "work\n"


def test_a_bound_thread_takes_no_other_durability(graph):
    with claim(graph, CONFIG) as claimed, pytest.raises(Invalid, match="durability"):
        graph.invoke({"said": []}, claimed, durability="async")
