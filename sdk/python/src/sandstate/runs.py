"""Durable runs, written as ordinary functions. docs/python.md has an example, and docs/runs.md the rules."""

from ._sync.builtin_steps import check, exec, goal, now, read_file, sleep, wait, write_file
from ._sync.step import Step, StepFuture, attempt, key, step
from ._sync.workflow import Workflow, serve, workflow

__all__ = [
    "Step",
    "StepFuture",
    "Workflow",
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
