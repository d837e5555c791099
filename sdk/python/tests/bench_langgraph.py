"""Print steps per second with each saver, as JSON. `make bench` runs this beside a service.

All three sync every commit, and have their files on one disk.
"""

import contextlib
import glob
import json
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from sandstate import Client
from sandstate.langgraph import SandstateSaver
from support import Programs, free_port, until

STEPS, ROUNDS = 300, 9


class State(TypedDict):
    count: int
    message: dict


def seconds(saver, steps):
    def step(state):
        return {"count": state["count"] + 1, "message": {"role": "assistant", "content": secrets.token_hex(250)}}

    builder = StateGraph(State).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["count"] < steps else END)
    graph = builder.compile(checkpointer=saver)
    config = {"configurable": {"thread_id": secrets.token_hex(8)}, "recursion_limit": steps + 10}
    began = time.perf_counter()
    graph.invoke({"count": 0}, config, durability="sync")
    took = time.perf_counter() - began
    assert graph.get_state(config).values["count"] == steps
    return took


@contextlib.contextmanager
def postgres(initdb, folder):
    """PostgreSQL has its default settings, and refuses to be root."""
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []
    folder.chmod(0o777)
    data, port = folder / "postgres", free_port()
    subprocess.run(["setpriv", *user, initdb, "-U", "bench", data], check=True, cwd=folder, stdout=subprocess.DEVNULL)
    with contextlib.redirect_stdout(None), Programs(folder) as programs:
        server = programs.start(*user, Path(initdb).with_name("postgres"), "-D", data, "-p", port, "-k", folder)
        until("PostgreSQL", lambda: "ready to accept" in server.log.read_text())
        with PostgresSaver.from_conn_string(f"postgresql://bench@127.0.0.1:{port}/postgres") as saver:
            saver.setup()
            yield saver
        server.terminate()
        server.wait()


def measure():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = SandstateSaver(client=Client(os.environ["SANDSTATE_TEST_URL"]))
        savers = {"sandstate": ours, "sqlite": stack.enter_context(SqliteSaver.from_conn_string(f"{folder}/db"))}
        if initdb := shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None):
            savers["postgres"] = stack.enter_context(postgres(initdb, folder))
        else:
            print("PostgreSQL's initdb is not on PATH, so there is only SQLite to compare with", file=sys.stderr)
        rates = {name: [] for name in savers}
        for _ in range(1 + ROUNDS):  # the first warms up
            for name, saver in savers.items():
                rates[name].append(STEPS / seconds(saver, STEPS))
        medians = {name: statistics.median(found[1:]) for name, found in rates.items()}
        figures = {f"{name}-steps/s": rate for name, rate in medians.items()}
        figures |= {f"ratio-{name}": medians["sandstate"] / medians[name] for name in savers if name != "sandstate"}
        return figures | {"ratio-ten-times-the-steps": 10 * STEPS / seconds(ours, 10 * STEPS) / medians["sandstate"]}


print(json.dumps(measure()))
