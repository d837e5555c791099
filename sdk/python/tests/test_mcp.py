import asyncio
import contextlib
import json
import os
import re
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from sandstate import Sandbox, Store
from support import COUNTER, PROGRAM, ROOT, TICK

PAGE = (ROOT / "docs" / "mcp.md").read_text()
LIMIT = 2048


class Tools:
    def __init__(self, client):
        self.client = client

    async def result(self, tool, arguments):
        result = await self.client.call_tool(tool, arguments)
        (content,) = result.content
        assert len(content.text.encode()) <= LIMIT
        return result.is_error, content.text

    async def __call__(self, tool, /, **arguments):
        failed, text = await self.result(tool, arguments)
        assert not failed, text
        return text

    async def refusal(self, tool, /, **arguments):
        failed, text = await self.result(tool, arguments)
        assert failed, text
        return text

    async def pages(self, tool, /, **arguments):
        """Follow the hints, as a model would."""
        whole = ""
        while hint := re.search(r"\[[^\[]*give (\w+)=(\d+)\]$", text := await self(tool, **arguments)):
            whole, arguments[hint[1]] = whole + text[: hint.start()], int(hint[2])
        return whole + text

    async def schemas(self):
        return {tool.name: tool.input_schema for tool in (await self.client.list_tools()).tools}


@contextlib.asynccontextmanager
async def connect(*flags):
    server = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.S)[1])["mcpServers"]["sandstate"]
    assert server["command"] == "sandstate"
    args = [*server["args"], "--max-output", "2k", *flags]
    async with Client(StdioServerParameters(command=PROGRAM, args=args, env=dict(os.environ))) as client:
        yield Tools(client)


@pytest.mark.long
async def test_sandboxes_checkpoints_and_forks():
    async with connect() as call:
        assert await call("create_sandbox", sandbox="web", image="tiny", memory="256m") == "sandbox web is running"
        await call("exec", sandbox="web", command="mkfifo /tick /tock")
        await call("exec", sandbox="web", command=COUNTER, background=True)
        await call("exec", sandbox="web", command=TICK)
        await call("checkpoint", sandbox="web", name="one", comment="after 1")
        await call("exec", sandbox="web", command=TICK)
        assert "changed\t/count" in await call("changed_files", sandbox="web", checkpoint="one")
        assert re.search(r"^one\t.*\tafter 1$", await call("list_checkpoints", sandbox="web"), re.M)
        await call("fork", sandbox="web", name="twin")
        assert "undo-" in await call("rollback", sandbox="web", checkpoint="one")
        assert await call("exec", sandbox="web", command=TICK) == "exit status 0\nstdout:\n1 2\n"
        assert await call("exec", sandbox="twin", command=TICK) == "exit status 0\nstdout:\n1 2 3\n"
        assert (await call.refusal("fork", sandbox="web", name="twin")).endswith("(already_exists)")
        await call("remove_checkpoint", sandbox="web", checkpoint="one")
        await call("remove_sandbox", sandbox="twin")
        assert await call("list_sandboxes") == "web\trunning\ttiny\n"


async def test_memory_and_the_list_of_tools():
    async with connect() as call:
        assert set(await call.schemas()) == set(re.findall(r"`(\w+)`", PAGE.split("## Tools")[1].split("\n- ")[0]))
        assert await call("memory_list") == "(none)"
        await call("memory_put", key="long\nkey", value="é" * 3000)
        assert (await call.pages("memory_get", key="long\nkey")).replace("\n", "") == "é" * 3000
        for n in range(30):
            await call("memory_append", key="log", value=f"{n:100}")
        assert await call.pages("memory_get", key="log") == "".join(f"{n}: {n:100}\n" for n in range(30))
        assert await call("memory_get", key="log", **{"from": -1}) == f"29: {29:100}\n"
        assert await call("memory_list") == 'log\t30 items\n"long\\nkey"\t6000 bytes\n'
        await call("memory_delete", key="log")
        assert (await call.refusal("memory_get", key="log")).endswith("(not_found)")
        assert (await call.refusal("exec", sandbox="a.b.rm", command="true")).endswith("(invalid)")
        assert "skip" in await call.refusal("memory_list", skip="x" * 2 * LIMIT)
    assert [entry.key for entry in Store("memory").keys()] == ["long\nkey"]


async def test_commands_and_files_in_one_sandbox(box):
    async with connect("--sandbox", "box") as call:
        schemas = await call.schemas()
        assert not {"fork", "create_sandbox", "list_sandboxes", "remove_sandbox"} & set(schemas)
        assert not [name for name, schema in schemas.items() if "sandbox" in schema["properties"]]
        assert "sandbox" in await call.refusal("exec", sandbox="other", command="true")
        await call("memory_put", key="a", value="b")
        assert [info.name for info in Store.list()] == ["box"]

        text = await call("exec", command=r"seq 100000; printf 'oh\377' >&2; exit 3")
        assert re.fullmatch(r"exit status 3\nstdout:\n1\n2\n.*bytes left out.*\n100000\nstderr:\noh\?\n", text, re.S)
        text = await call("exec", command="mkfifo /go; echo before; cat /go", wait_seconds=0.01)
        id = re.match(r"process (\w+) is still running", text)[1]
        assert (await call("list_processes")).startswith(f"{id}\tsh -c mkfifo")
        await call("exec", command="until [ -p /go ]; do usleep 10000; done; cat >/go", stdin="after\n")
        text += await call("process_output", id=id, wait_seconds=120)
        assert re.findall("before|after|exit status 0", text).count("before") == 1
        assert "exit status 0" in text
        assert text.endswith("after\n")
        id = (await call("exec", command="sleep 1000", background=True)).split()[-1]
        await call("kill_process", id=id)
        assert await call("process_output", id=id, wait_seconds=120) == "exit status 143\n"

        content = "".join(f"line {n}\r\n" for n in range(1000))
        await call("write_file", path="a b/file", content=content)
        assert await call.pages("read_file", path="a b/file") == content
        edits = [("line 5\nline 6\n", "five\nsix\n"), ("line 999", "last")]
        await asyncio.gather(*(call("edit_file", path="a b/file", old=old, new=new) for old, new in edits))
        want = content.replace("line 5\r\nline 6\r\n", "five\r\nsix\r\n").replace("line 999", "last")
        assert "more than once" in await call.refusal("edit_file", path="a b/file", old="line 1", new="")
        assert Sandbox("box").files.read("a b/file") == want
        assert await call("list_files", path="a b") == f"file\t{len(want)}\n"
        assert "not text" in await call.refusal("read_file", path="/bin/sh")


@pytest.mark.parametrize("flags", [["--sandbox", "missing"], ["--sandbox", ""], ["--max-output", "10"]])
def test_it_does_not_start_unconfined_or_unbounded(flags):
    done = subprocess.run([PROGRAM, "mcp", *flags], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert flags[0].strip("-") in done.stderr
