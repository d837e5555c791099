"""Every test talks to a real service, with two hosts and real VMs, in a namespace of its own.

`make test` gives NATS's address in SANDSTATE_TEST_URL, and the program in SANDSTATE_TEST_PROGRAM. Without those,
`pytest` starts NATS with the program that `make setup` has built.
"""

import os
import secrets

import pytest

import sandstate
from sandstate import Client, Sandbox
from support import Hosts, Programs, free_port


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    with Programs(tmp_path_factory.mktemp("service")) as programs, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("NATS_", "LANGSMITH_", "LANGCHAIN_"))]:
            patch.delenv(name)
        # No context of the user's, and no lookup that leaves the machine.
        patch.setenv("XDG_CONFIG_HOME", str(programs.folder))
        patch.setenv("SANDSTATE_DNS", "127.0.0.1:9")
        if not (url := os.environ.get("SANDSTATE_TEST_URL")):
            url = f"127.0.0.1:{free_port()}"
            programs.daemon("dev", "--hosts", "0", "--listen", url, "--dir", programs.folder / "dev")
        patch.setenv("NATS_URL", url)
        yield Hosts(programs)


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as started:
        yield started


@pytest.fixture(autouse=True)
def client(hosts, monkeypatch):
    """The client that handles get by default. Programs that the test starts find the same namespace."""
    monkeypatch.setenv("SANDSTATE_NAMESPACE", "t" + secrets.token_hex(6))
    with Client() as made:
        monkeypatch.setattr(sandstate._client, "_shared", made)
        yield made
        hosts.revive()
        for left in Sandbox.list():
            Sandbox(left.name).remove()


@pytest.fixture
def box():
    return Sandbox.create("box", image="tiny", memory="256m", disk="2g", env={"GREETING": "hi"})
