"""Every later release keeps what api/python.txt lists. Run this file as a program to add what is new."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import pytest

import sandstate

LISTING = Path(__file__).resolve().parents[3] / "api" / "python.txt"
# Only the SDK makes these.
NO_CONSTRUCTOR = re.compile(r"(Async)?(Files|Process|Step|StepFuture|Workflow)")
SPECIAL = {"__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__iter__", "__aiter__"}


def ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "sandstate"


def function(name, code):
    """A line for each parameter, so that an optional one can be added. The first has all that a call must give."""
    parameters = [p for p in inspect.signature(code).parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    is_async = inspect.iscoroutinefunction(code) or inspect.isasyncgenfunction(code)
    yield f"{name} {'async ' * is_async}def({', '.join(required)})"
    for position, p in enumerate(parameters):
        default = "" if p.default is p.empty else " = ..." if type(p.default) is object else f" = {p.default!r}"
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name} takes {'*' if p.kind is p.VAR_POSITIONAL else '**'}"
        elif p.kind is p.KEYWORD_ONLY:
            yield f"{name} takes {p.name}{default}"
        else:
            yield f"{name} takes {p.name}{default} at {position}"


def members(name, kind):
    yield f"{name} class"
    if typing.is_typeddict(kind):
        yield from (f"{name}.{key}" for key in kind.__annotations__)
        return
    for base in kind.__mro__[1:]:
        if issubclass(base, Exception):
            yield f"{name} is a {base.__name__}"
    if issubclass(kind, Exception):
        yield f"{name}.code = {kind.code!r}"
    made_by_sdk = NO_CONSTRUCTOR.fullmatch(kind.__name__) or kind.__module__ == "sandstate.models"
    for base in filter(ours, kind.__mro__):
        attributes = set(inspect.get_annotations(base))
        if not dataclasses.is_dataclass(base) and ours(init := vars(base).get("__init__")):
            for targets in re.findall(r"^\s*(self\.[^=(]*) = ", inspect.getsource(init), re.MULTILINE):
                attributes.update(re.findall(r"self\.(\w+)", targets))
        for member in attributes.union(vars(base)):
            if (member.startswith("_") and member not in SPECIAL) or (member == "__init__" and made_by_sdk):
                continue
            if not inspect.isroutine(code := getattr(kind, member, None)):
                yield f"{name}.{member}"
            elif ours(code):
                yield from function(f"{name}.{member}", code)


def offered():
    public = [f"sandstate.{m.name}" for m in pkgutil.iter_modules(sandstate.__path__) if not m.name.startswith("_")]
    for module in map(importlib.import_module, ["sandstate", *public]):
        defined = [n for n, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for short in getattr(module, "__all__", [n for n in defined if not n.startswith("_")]):
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            if module is not sandstate and getattr(sandstate, short, None) is thing:
                yield f"{name} is sandstate.{short}"
            elif inspect.isclass(thing) and ours(thing):
                yield from members(name, thing)
            elif inspect.isfunction(thing):
                yield from function(name, thing)
            else:
                yield name


def promised():
    return set(LISTING.read_text().splitlines())


@pytest.fixture
def client():
    """These tests need no service."""


def test_nothing_promised_is_gone_or_changed():
    gone = sorted(promised() - set(offered()))
    assert not gone, "put these back: see docs/compatibility.md\n" + "\n".join(gone)


def test_all_that_is_public_is_promised():
    fresh = sorted(set(offered()) - promised())
    how = "hide these, or promise them for good with `.tools/python/bin/python sdk/python/tests/test_promises.py`\n"
    assert not fresh, how + "\n".join(fresh)


if __name__ == "__main__":
    LISTING.write_text("".join(line + "\n" for line in sorted(promised().union(offered()))))
