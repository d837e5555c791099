import asyncio
import itertools
import signal

import anyio
import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import ValidationError

from graphs import CONFIG, State, answer, build
from sandstate import AlreadyExists, Conflict, Invalid, NotFound, Sandbox
from sandstate.langgraph import AlreadyResumed, SandstateSaver, aclaim, ainvoke, aresume, claim, invoke, resume
from sandstate.langgraph._saver import CLAIM
from support import PATIENCE, TICK, Ledger, cli, start_counter


@pytest.fixture
def ledger(programs):
    return Ledger(programs.folder / "ledger")


def ask(graph, config=CONFIG, input=None):
    (question,) = invoke(graph, input, config)["__interrupt__"]
    return question


def test_16_resumes_at_once_fire_the_effect_once(ledger, programs):
    graph = build(ledger)
    question = ask(graph, input={"said": []})
    assert programs.python("graphs.py", "race", "", "", question.id).wait(PATIENCE) == 0
    assert sorted(Ledger(programs.folder / "outcomes").words()) == ["lost"] * 15 + ["won"]
    first, given, last = ledger.words()
    assert graph.get_state(CONFIG).values["said"] == [first, given, last] == ["first", given, "last"]


async def test_one_answer_ends_one_wait():
    effects = []

    async def twice(state):
        return {"said": [interrupt("one?"), interrupt("two?")]}

    async def after(state):
        effects.append(interrupt("three?"))

    graph = StateGraph(State).add_sequence([twice, after]).add_edge(START, "twice").compile(SandstateSaver())
    result = await ainvoke(graph, {"said": []}, CONFIG)
    for want in ("one?", "two?", "three?"):
        (question,) = result["__interrupt__"]
        assert question.value == want
        resumes = [aresume(graph, CONFIG, question, want[:-1]) for _ in range(4)]
        (result,) = [r for r in await asyncio.gather(*resumes, return_exceptions=True) if type(r) is not AlreadyResumed]
    assert (result, effects) == ({"said": ["one", "two"]}, ["three"])


def test_parallel_waits_each_get_their_own_answer():
    builder = StateGraph(State)
    for name in "abc":
        builder.add_node(name, lambda _, name=name: {"said": [name + interrupt(name)]}).add_edge(START, name)
    graph = builder.compile(SandstateSaver())
    for question in sorted(invoke(graph, {"said": []}, CONFIG)["__interrupt__"], key=lambda q: q.value, reverse=True):
        result = resume(graph, CONFIG, question, question.value.upper())
        with pytest.raises(AlreadyResumed):
            resume(graph, CONFIG, question, "again")
    assert result == {"said": ["aA", "bB", "cC"]}


def single(node, saver):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(saver)


@pytest.mark.parametrize("nested", [False, True])
def test_an_answer_that_is_repeated_after_a_failure_ends_no_second_wait(nested):
    faults = [OSError()]

    def node(state):
        first = interrupt("one?")
        if faults:
            raise faults.pop()
        return {"said": [first, interrupt("two?")]}

    graph = single(single(node, None) if nested else node, SandstateSaver())
    question = ask(graph, input={"said": []})
    with pytest.raises(OSError):
        resume(graph, CONFIG, question, "A")
    (question,) = resume(graph, CONFIG, question, "A")["__interrupt__"]
    assert resume(graph, CONFIG, question.id, "B") == {"said": ["A", "B"]}


def test_an_answer_that_does_not_fit_its_schema_can_be_put_right():
    graph = single(lambda _: {"said": [interrupt("how many?", response_schema=int)]}, SandstateSaver())
    question = ask(graph, input={"said": []})
    with pytest.raises(ValidationError):
        resume(graph, CONFIG, question, "many")
    with pytest.raises(Invalid, match="one interrupt"):
        resume(graph, CONFIG, [question], 3)
    assert resume(graph, CONFIG, question, 3) == {"said": [3]}


def test_a_question_may_be_worded_anew_and_the_callers_options_arrive():
    wordings = itertools.count()
    graph = single(
        lambda state, config: {"said": [interrupt(next(wordings)), config["configurable"]["checkpoint_dir"]]},
        SandstateSaver(),
    )
    config = {"configurable": {"thread_id": "thread", "checkpoint_dir": "/mine"}}
    question = ask(graph, config, {"said": []})
    assert ask(graph, config).value != question.value
    with pytest.raises(Invalid, match="durability"):
        resume(graph, config, question, "B", durability="exit")
    assert resume(graph, config, question, "A", durability="sync") == {"said": ["A", "/mine"]}


async def test_a_caller_that_is_cancelled_over_and_over_gives_up_its_claim():
    """That is how Starlette ends a request whose client has gone."""
    graph = single(lambda _: None, SandstateSaver())
    for _ in range(5):
        with anyio.CancelScope() as scope:
            async with aclaim(graph, CONFIG, lease=3600, timeout=20):
                scope.cancel()
                await asyncio.Event().wait()
    assert await ainvoke(graph, {"said": []}, CONFIG, timeout=20) == {"said": []}


def test_another_answer_takes_a_fork(ledger):
    graph = build(ledger)
    question = ask(graph, input={"said": []})
    asked = graph.get_state(CONFIG).config
    assert resume(graph, CONFIG, question, "A")["said"] == ["first", "A", "last"]
    with pytest.raises(AlreadyResumed):
        resume(graph, asked, question, "B")
    fork = graph.checkpointer.fork(asked, "fork")
    assert resume(graph, fork, ask(graph, fork), "B")["said"] == ["first", "B", "last"]
    assert graph.get_state(CONFIG).values["said"] == ["first", "A", "last"]


def test_after_a_kill_only_the_same_answer_goes_on(ledger, programs):
    graph = build(ledger)
    question = ask(graph, input={"said": []})
    assert programs.python("graphs.py", "resume", "", "last", question.id, "A").wait(PATIENCE) == -signal.SIGKILL
    assert answer(graph, question, "B") is None
    assert answer(graph, question, "A") == ["first", "A", "last"]
    assert answer(graph, question, "A") is None
    assert ledger.words() == ["first", "A", "last", "last"]


def test_a_caller_that_has_lost_its_claim_saves_nothing(ledger):
    graph = build(ledger)
    with claim(graph, CONFIG, lease=1) as stalled:
        with pytest.raises(Conflict, match="another caller"):
            invoke(graph, {"said": []}, CONFIG, timeout=0)
        stalled["configurable"][CLAIM].lease.end()
        ask(graph, input={"said": ["new"]})
        with pytest.raises(Conflict, match="run out"):
            graph.invoke({"said": ["stale"]}, stalled)
    assert graph.get_state(CONFIG).values["said"] == ["new", "first"]


def test_a_bound_thread_survives_kills_and_the_deletion_of_its_sandbox(box, ledger, programs):
    """Each node's tick is in the count once, although two of them ran twice."""
    start_counter(box)
    graph = build(ledger, bound=True)
    graph.checkpointer.bind("thread", box)
    assert programs.python("graphs.py", "invoke", "bound", "first").wait(PATIENCE) == -signal.SIGKILL
    question = ask(graph)
    box.files.write("/edit", "made while it waited")
    assert programs.python("graphs.py", "resume", "bound", "last", question.id, "A").wait(PATIENCE) == -signal.SIGKILL
    box.remove()
    cli("gc")
    assert answer(graph, question, "A") == ["1", "1 2", "1 2 3"]
    assert ledger.words() == ["first", "first", "A", "last", "last"]
    assert box.exec("cat /edit; echo $GREETING").stdout == "made while it waitedhi\n"


def test_going_back_and_forking_take_files_and_processes_along(box, ledger):
    start_counter(box)
    graph = build(ledger, bound=True)
    saver = graph.checkpointer
    saver.bind("thread", "box")
    question = ask(graph, input={"said": []})
    asked = graph.get_state(CONFIG).config
    assert answer(graph, question, "A") == ["1", "1 2", "1 2 3"]

    with pytest.raises(AlreadyExists):
        saver.fork(asked, "fork", sandbox="box")
    fork = saver.fork(asked, "fork", sandbox="twin")
    assert box.files.read("/count") == "1\n2\n3\n"
    assert answer(graph, ask(graph, asked), "B") == ["1", "1 2", "1 2 3"]
    graph.update_state(asked, {"said": ["edited"]}, as_node="gate")
    assert invoke(graph, None, CONFIG)["said"] == ["1", "edited", "1 2"]

    saver.delete_thread("thread")
    Sandbox("twin").remove()
    box.remove()
    cli("gc")
    assert resume(graph, fork, ask(graph, fork), "C")["said"] == ["1", "1 2", "1 2 3"]
    with pytest.raises(Conflict, match="no snapshot"):
        invoke(graph, None, list(graph.get_state_history(fork))[-1].config)


@pytest.mark.long
def test_a_bound_thread_never_runs_on_the_wrong_sandbox(box, ledger):
    start_counter(box)
    graph = build(ledger, bound=True)
    saver = graph.checkpointer
    with pytest.raises(NotFound):
        saver.bind("thread", "missing")
    with pytest.raises(Invalid, match="bind"):
        invoke(graph, {"said": []}, {"configurable": {"thread_id": "unbound"}})
    for _ in range(2):
        saver.bind("thread", box)
    with pytest.raises(Conflict, match="bound to sandbox 'box'"):
        saver.bind("thread", "other")
    with pytest.raises((Conflict, Invalid), match=r"sandstate\.langgraph\.invoke"):
        graph.invoke({"said": []}, CONFIG)

    question = ask(graph, input={"said": []})
    saver.prune(["thread"])
    box.remove()
    Sandbox.get_or_create("box", image="tiny", memory="256m", disk="2g")
    cli("gc")
    assert answer(graph, question, "A") == ["1", "1 2", "1 2 3"]
    box.exec(TICK)
    graph.update_state(CONFIG, {"said": ["edited"]}, as_node="gate")
    assert invoke(graph, None, CONFIG)["said"][-1] == "1 2 3 4 5"
