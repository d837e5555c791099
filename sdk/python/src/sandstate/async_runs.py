"""Durable runs, written as `async def` functions. docs/python.md has an example, and docs/runs.md the rules."""

from ._async.builtin_steps import check, exec, goal, now, read_file, sleep, wait, write_file
from ._async.step import AsyncStep, AsyncStepFuture, attempt, key, step
from ._async.workflow import AsyncWorkflow, serve, workflow

__all__ = [
    "AsyncStep",
    "AsyncStepFuture",
    "AsyncWorkflow",
    "attempt",
    "check",
    "exec",
    "goal",
    "key",
    "now",
    "read_file",
    "serve",
    "sleep",
    "step",
    "wait",
    "workflow",
    "write_file",
]
