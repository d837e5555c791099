import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandstate import Client, Sandbox, Store, Unavailable
from support import PATIENCE, free_port, until


@pytest.mark.long
def test_calls_go_on_through_a_restart_of_nats(programs):
    url = f"127.0.0.1:{free_port()}"
    server = ("dev", "--hosts", "0", "--listen", url, "--dir", programs.folder / "dev")
    nats = programs.daemon(*server)
    programs.daemon("host", "--name", "own", "--dir", programs.folder / "host", env={"NATS_URL": url})
    stop, lengths, began = threading.Event(), [], threading.Event()

    def append():
        while not stop.is_set():
            lengths.append(notes.append("list", str(len(lengths))).length)

    with ThreadPoolExecutor() as pool, Client(url, patience=PATIENCE) as client, Client(url, patience=1) as hasty:
        notes = Store("notes", client=client)
        box = Sandbox.create("box", image="tiny", memory="256m", client=client)
        assert Store.list(client=hasty) == []
        command = "echo once >>/log; echo before; until [ -e /go ]; do usleep 50000; done; cat /log"
        running = pool.submit(box.exec, command, on_stdout=lambda _: began.set())
        assert began.wait(PATIENCE)
        appending = pool.submit(append)
        try:
            until("some appends", lambda: len(lengths) > 3)
            nats.kill()
            nats.wait()
            writing = pool.submit(box.files.write, "/go", "")
            with pytest.raises(Unavailable, match="out of reach"):
                Store.list(client=hasty)
            before = len(lengths)
            programs.daemon(*server)
            until("more appends", lambda: len(lengths) > before + 3 or appending.done())
        finally:
            stop.set()
        appending.result()
        writing.result()
        assert running.result().stdout == "before\nonce\n"
        assert lengths == list(range(1, len(lengths) + 1))
        assert [item.text for item in notes.items("list")] == [str(n) for n in range(len(lengths))]
        assert [info.name for info in Store.list(client=hasty)] == ["notes"]
        box.remove()
