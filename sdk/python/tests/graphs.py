"""A graph for the tests. As a program, it drives a thread and kills itself where it is told to."""

import operator
import os
import signal
import sys
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from sandstate.langgraph import AlreadyResumed, SandstateSaver, invoke, resume, sandbox_of
from support import TICK, Ledger, until

CONFIG = {"configurable": {"thread_id": "thread"}}


class State(TypedDict):
    said: Annotated[list[str], operator.add]


def build(ledger, *, bound=False, fatal=""):
    """first, an interrupt, and last. Each node counts in the ledger and, if the thread is bound, in its sandbox."""

    def effect(name, config):
        count = sandbox_of(config).exec(TICK).stdout.strip() if bound else name
        ledger.add(name)
        if name == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"said": [count]}

    def first(state, config):
        return effect("first", config)

    def gate(state, config):
        return effect(interrupt("go?"), config)

    def last(state, config):
        return effect("last", config)

    builder = StateGraph(State).add_sequence([first, gate, last]).add_edge(START, "first")
    return builder.compile(checkpointer=SandstateSaver())


def answer(graph, question, value):
    try:
        return resume(graph, CONFIG, question, value, lease=2)["said"]
    except AlreadyResumed:
        return None


def race(graph, question, count):
    """Resume from many processes at once. They are forked, since importing LangGraph takes a second."""
    ready = Ledger("ready")
    for n in range(count):
        if os.fork() == 0:
            graph.get_state(CONFIG)
            ready.add("x")
            until("the others", lambda: len(ready.words()) == count)
            Ledger("outcomes").add("won" if answer(graph, question, f"answer{n}") else "lost")
            os._exit(0)
    for _ in range(count):
        os.wait()


if __name__ == "__main__":
    job, bound, fatal, *more = sys.argv[1:]
    made = build(Ledger("ledger"), bound=bound == "bound", fatal=fatal)
    if job == "invoke":
        invoke(made, {"said": []}, CONFIG, lease=2)
    elif job == "race":
        race(made, *more, 16)
    else:
        answer(made, *more)
