"""A checkpointer and a store for LangGraph, and ways to run a graph that keep its sandbox in step."""

import importlib.util

if importlib.util.find_spec("langgraph") is None:
    raise ModuleNotFoundError("sandstate.langgraph needs LangGraph: install sandstate with its extra, [langgraph]")

from ._answer import AlreadyResumed
from ._running import aclaim, ainvoke, aresume, async_sandbox_of, claim, invoke, resume, sandbox_of
from ._saver import SandstateSaver
from ._store import SandstateStore

__all__ = [
    "AlreadyResumed",
    "SandstateSaver",
    "SandstateStore",
    "aclaim",
    "ainvoke",
    "aresume",
    "async_sandbox_of",
    "claim",
    "invoke",
    "resume",
    "sandbox_of",
]
