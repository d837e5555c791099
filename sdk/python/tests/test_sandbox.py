import asyncio
import io
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import PurePosixPath

import pytest

from sandstate import (
    AlreadyExists,
    AsyncSandbox,
    CommandFailed,
    Conflict,
    Drive,
    Interrupted,
    Invalid,
    NotFound,
    Sandbox,
    Volume,
)
from support import TICK, start_counter, until

BYTES = random.Random(1).randbytes(1_200_000)


def test_commands(box):
    result = box.exec('echo "$GREETING $MORE $PWD"; echo oh >&2; exit 3', env={"MORE": "é"}, cwd=PurePosixPath("/tmp"))
    assert (result.exit_code, result.stdout, result.stderr, result.truncated) == (3, "hi é /tmp\n", "oh\n", False)
    assert box.exec(["echo", "$(not; a) 'shell"]).stdout == "$(not; a) 'shell\n"
    assert box.exec("cat", stdin=BYTES).stdout_bytes == BYTES
    assert box.exec("true", stdin=BYTES).exit_code == 0
    with pytest.raises(CommandFailed, match="timed out") as failed:
        box.exec("sleep 1000", timeout=timedelta(milliseconds=100), check=True)
    assert failed.value.result.timed_out
    with pytest.raises(NotFound):
        box.exec(["no-such-program"])

    once = [box.exec("echo x >>once; cat once", idempotency_key="k").stdout for _ in range(2)]
    assert once == ["x\n", "x\n"]
    with pytest.raises(Conflict):
        box.exec("true", idempotency_key="k")

    # Each half of the character comes in a piece of its own.
    process = box.start(r"printf 'a\303'; read line; printf '\251%s' $line", stdin=True)
    pieces = process.output()
    assert next(pieces).text == "a"
    assert [piece.data for piece in process.output(follow=False)] == [b"a\xc3"]
    assert [(p.id, p.state) for p in box.processes()] == [(process.id, process.info().state)]
    box.process(process.id).write("!\n", eof=True)
    assert "".join(piece.text for piece in pieces) == "é!"

    sleeper = box.start("sleep 1000")
    sleeper.kill(signal.SIGKILL)
    assert sleeper.wait().exit_code == 137
    sleeper = box.start("sleep 1000")
    assert box.stop().state == "stopped"
    with pytest.raises(Interrupted, match=sleeper.id):
        sleeper.wait()


def check_files(files, tmp_path):
    class Trickle(io.RawIOBase):
        source = io.BytesIO(BYTES)

        def read(self, size):
            return self.source.read(min(size, 100_000))

    assert files.write("a b/big", Trickle(), mode=0o600).size == len(BYTES)
    files.write(PurePosixPath("a b/text"), "é\r\n" * 200_000)
    files.write("a b/empty", "")
    assert files.read_bytes("a b/big") == BYTES
    assert files.read("a b/text") == "é\r\n" * 200_000
    assert files.stat("a b/big").mode == 0o600

    local = tmp_path / "copy"
    files.download("a b/big", local)
    with pytest.raises(NotFound):
        files.download("missing", local)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [BYTES]
    local.write_bytes(b"small")
    local.chmod(0o750)
    files.upload(local, "a b/up")
    assert files.stat("a b/up").mode == 0o750

    files.mkdir("a b/x/y")
    files.rename("a b/empty", "a b/\udcff")
    files.symlink("a b/link", "nowhere")
    files.chmod("a b/big", 0o644)
    listed = [(entry.name, entry.type, entry.target) for entry in files.list("a b")]
    assert listed[:2] == [("big", "file", ""), ("link", "symlink", "nowhere")]
    assert listed[-2:] == [("x", "dir", ""), ("\udcff", "file", "")]
    with pytest.raises(Invalid, match="folder"):
        files.read("a b")
    assert files.exists("a b/link")
    files.remove("a b", recursive=True)
    assert not files.exists("a b")


def test_a_drives_files(tmp_path):
    drive = Drive.get_or_create("shared")
    check_files(Drive.get_or_create("shared").files, tmp_path)
    assert [info.name for info in Drive.list()] == ["shared"]
    assert (drive.info().files, next(drive.events()).type) == (0, "sandstate.drive.created")
    drive.remove()
    with pytest.raises(NotFound):
        drive.files.exists("a")


@pytest.mark.long
def test_a_sandboxs_files(box, tmp_path):
    check_files(box.files, tmp_path)


@pytest.mark.long
def test_processes_last_through_pauses_rollbacks_and_forks(box):
    start_counter(box)
    assert box.exec(TICK).stdout == "1\n"
    one = box.checkpoint("one", comment="after 1")
    assert box.pause().state == "paused"
    assert box.exec(TICK).stdout == "1 2\n"
    assert "/count" in [change.path for change in box.diff(one)]
    back = box.rollback(one)
    assert (back.checkpoint, back.boot, box.files.read("/count")) == ("one", "memory", "1\n")
    child = box.fork(at=back.undo, labels={"role": "child"})
    assert child.exec(TICK).stdout == "1 2 3\n"
    assert [(info.name, info.origin.sandbox) for info in Sandbox.list(labels={"role": "child"})] == [
        (child.name, "box")
    ]
    with pytest.raises(AlreadyExists):
        box.fork(child.name)
    box.remove_checkpoint(one)
    assert "one" not in [checkpoint.name for checkpoint in box.checkpoints()]

    assert box.set(idle="never", labels={"a": "b"}, remove_env=["GREETING"]).env_names == []
    assert box.hold(60).held_until
    assert box.hold(None).held_until is None
    link = box.preview(80, gateway="http://localhost:1")
    assert link.token in link.url
    assert link.token not in repr(link)
    box.remove_preview(*box.previews())
    assert box.previews() == []
    other = "b" if box.info().host == "a" else "a"
    assert box.move(other).host == other

    volume = Volume.get_or_create("data", size="16m")
    assert Volume.get_or_create("data").grow("32m").size == 32 << 20
    box.stop()
    box.attach(volume, "/data")
    assert box.resume().volumes == [{"volume": "data", "path": "/data"}]
    assert volume.info().sandbox == "box"
    box.stop()
    box.detach("data")
    volume.remove()
    assert Volume.list() == []
    sequences = [event.sequence for event in box.events()]
    assert sequences == list(range(1, box.info().sequence + 1))


def test_a_command_goes_on_through_the_loss_of_its_host(box, hosts):
    """The command's process is in a snapshot, so it is picked up under the same key and not begun again."""
    seen = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.exec, "echo x >>began; mkfifo /go; echo up; cat /go began", on_stdout=seen.append)
        until("its output", lambda: seen)
        box.checkpoint()
        host = box.info().host
        hosts.kill(host)
        box.exec("echo go >/go", retry=True)
        result = running.result()
    assert (result.stdout, result.recovered) == ("up\ngo\nx\n", True)
    assert "".join(seen) == result.stdout
    assert box.info().host != host


@pytest.mark.long
async def test_asyncio():
    boxes = await asyncio.gather(*(AsyncSandbox.get_or_create("box", image="tiny", memory="256m") for _ in range(3)))
    box, seen = boxes[0], []

    async def take(text):
        seen.append(text)

    results = await asyncio.gather(box.exec("echo 1", on_stdout=take), box.exec("cat", stdin=BYTES))
    assert ([result.stdout_bytes for result in results], seen) == ([b"1\n", BYTES], ["1\n"])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(box.exec("sleep 1000"), 0.5)
    following = box.events(after=(await box.info()).sequence, follow=True)
    await box.pause()
    async for event in following:
        if event.type == "sandstate.sandbox.paused":
            break
    assert [info.state for info in await AsyncSandbox.list()] == ["paused"]


@pytest.mark.long
def test_a_repeat_without_a_name_makes_no_second_sandbox():
    for _ in range(2):
        made = Sandbox.create(image="tiny", memory="256m", idempotency_key="one")
        twin = made.fork(idempotency_key="two")
    assert [info.name for info in Sandbox.list()] == sorted([made.name, twin.name])
