import asyncio
import dataclasses
import json
import os
import re
import subprocess
import sys
import typing

import nats
import pytest

import sandstate
from sandstate import (
    AsyncStore,
    Client,
    Invalid,
    NotFound,
    Sandbox,
    SandstateError,
    Store,
    Unavailable,
    models,
    options,
)
from sandstate._settings import connection_options
from support import ROOT, free_port


def schema(name):
    return json.loads((ROOT / "schemas" / "json" / f"{name}.json").read_text())


def test_each_error_code_has_an_exception():
    for code in schema("error")["properties"]["error"]["properties"]["code"]["examples"]:
        assert getattr(sandstate, code.title().replace("_", "")).code == code
    later = sandstate.errors._from_wire({"code": "of_a_later_release", "message": "why"})
    assert (type(later), later.code, str(later)) == (SandstateError, "of_a_later_release", "why")


@pytest.mark.parametrize(
    ("model", "where"),
    {
        models.SandboxInfo: "sandbox",
        models.Origin: "sandbox origin",
        models.ProcessInfo: "sandbox.wait.reply",
        models.FileInfo: "sandbox.stat.reply",
        models.Written: "sandbox.write.reply",
        models.FileChange: "sandbox.diff.reply changes",
        models.Checkpoint: "sandbox.checkpoint.reply",
        models.Rollback: "sandbox.rollback.reply",
        models.Preview: "sandbox.preview.reply",
        models.VolumeInfo: "volume",
        models.DriveInfo: "drive",
        models.StoreInfo: "store",
        models.Entry: "store.get.reply",
        models.Event: "sandbox.event",
        models.RunInfo: "run",
        models.Block: "run block",
        models.Call: "run block recorded",
        models.StepInfo: "run.step.reply",
    }.items(),
)
def test_models_agree_with_the_schemas(model, where):
    file, *path = where.split()
    found = schema(file)
    for name in path:
        found = found["properties"][name]
        found = found.get("items", found)
    for field in dataclasses.fields(model):
        assert field.name in found["properties"]
        if field.default is field.default_factory:  # it has neither
            assert field.name in found["required"]


def test_options_agree_with_the_schemas():
    for kind, verb in ((options.SandboxOptions, "create"), (options.SandboxChanges, "set")):
        assert set(typing.get_type_hints(kind)) == set(schema(f"sandbox.{verb}.request")["properties"])
    assert set(typing.get_type_hints(options.ExecOptions)) < set(schema("sandbox.exec.request")["properties"])


@pytest.mark.parametrize(
    "name", ["", "a.rm", "a b", "*", ">", "a\r\nPUB x 0", "\udcff", "é", "-a", "a" * 64, "a" * 5000, 7]
)
def test_a_bad_name_is_refused(name):
    with pytest.raises(Invalid, match="name"):
        Sandbox(name).info()


def test_bad_arguments_are_named_and_their_values_are_not():
    with pytest.raises(Invalid, match="memroy"):
        Sandbox.create("a", memroy="1g")
    with pytest.raises(Invalid, match="Unicode") as refused:
        Sandbox.create("a", env={"KEY": "secret\udcff"})
    assert "secret" not in str(refused.value)
    with pytest.raises(Invalid, match="idempotency key"):
        Store("a").put("a", "a", idempotency_key="a\r\nActor: root")


def test_a_missing_server_is_said_at_once_without_its_password():
    with pytest.raises(Unavailable, match="sandstate dev") as failed:
        Sandbox.list(client=Client(f"nats://me:secret@127.0.0.1:{free_port()}"))
    assert "secret" not in str(failed.value)
    with pytest.raises(Invalid, match="address"):
        Sandbox.list(client=Client("nats://me:secret@127.0.0.1:port"))


def test_any_server_of_a_list_will_do():
    with Client(f"127.0.0.1:{free_port()}, {os.environ['NATS_URL']}", dont_randomize=True) as client:
        assert Sandbox.list(client=client) == []
    with pytest.raises(Invalid, match="closed"):
        Sandbox.list(client=client)


def test_arguments_come_before_the_environment_and_that_before_the_context(monkeypatch, tmp_path):
    (tmp_path / "nats" / "context").mkdir(parents=True)
    (tmp_path / "nats" / "context.txt").write_text("prod\n")
    saved = {"url": "tls://127.0.0.1:1", "user": "a", "password": "b", "tls_first": True}
    (tmp_path / "nats" / "context" / "prod.json").write_text(json.dumps(saved))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.delenv("NATS_URL")
        want = {"servers": ["tls://127.0.0.1:1"], "tls_handshake_first": True}
        assert connection_options(None, {}) == want | {"user": "a", "password": "b"}
        patch.setenv("NATS_TOKEN", "t")
        assert connection_options(None, {}) == want | {"token": "t"}
        assert connection_options("x", {"user": "u"}) == want | {"servers": ["nats://x"], "user": "u"}
        patch.setenv("NATS_CONTEXT", "missing")
        with pytest.raises(Invalid, match="missing"):
            Client()


async def test_a_retry_has_the_first_attempts_key(client):
    """The reply to the first attempt is lost, since its reply subject is taken away."""
    tap = await nats.connect(os.environ["NATS_URL"].split(","))
    sent = await tap.subscribe(f"sandstate.cmd.{client.namespace}.store.notes.append")
    await tap.flush()
    await tap.flush()
    store = AsyncStore("notes")
    await store.put("warm", "")
    publish, lost = client._link.publish, []

    async def lose_first_reply(subject, reply, body, headers):
        if subject.endswith("append") and not lost:
            lost.append(reply := "nobody.reply")
        return await publish(subject, reply, body, headers)

    client._link.publish = lose_first_reply
    assert (await store.append("list", "x")).length == 1
    first, second = await sent.next_msg(60), await sent.next_msg(60)
    await tap.close()
    assert first.headers == second.headers
    assert first.headers["Request-Id"] != first.headers["Idempotency-Key"]
    assert [item.text async for item in store.items("list")] == ["x"]


def test_one_client_serves_many_event_loops():
    for n in range(2):
        assert asyncio.run(AsyncStore("notes").append("list", "x")).length == n + 1
    with pytest.raises(NotFound):
        Sandbox.get("none")


def test_a_program_may_fork_and_ends_quietly():
    program = """
import os, sandstate
notes = sandstate.Store("notes")
notes.append("list", "parent")
if (child := os.fork()) == 0:
    notes.append("list", "child")
else:
    os.waitpid(child, 0)
    print(notes.append("list", "parent").length)
"""
    argv = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("3\n", "")


def test_both_apis_have_the_same_names():
    for name in sandstate.__all__:
        if twin := re.fullmatch("Async(.*)", name):
            assert dir(getattr(sandstate, name)) == dir(getattr(sandstate, twin[1]))
    assert {name.removeprefix("Async") for name in sandstate.async_runs.__all__} == set(sandstate.runs.__all__)
