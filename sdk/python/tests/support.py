import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = os.environ.get("SANDSTATE_TEST_PROGRAM") or str(ROOT / "bin" / "sandstate")
PATIENCE = 180

# A process whose count is in its memory alone. Each line written to /tick makes it add the next number to /count.
COUNTER = "n=0; while read line </tick; do n=$((n+1)); echo $n >>/count; echo >/tock; done"
TICK = "echo >/tick; cat /tock >/dev/null; echo $(cat /count)"


def start_counter(box):
    box.exec("mkfifo /tick /tock", check=True)
    return box.start(COUNTER)


def until(what, condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Ledger:
    """Counts effects outside the system, from any process."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, word):
        with self.path.open("a") as file:
            file.write(word + "\n")

    def words(self):
        return self.path.read_text().split() if self.path.exists() else []


class Programs:
    """Starts processes, and kills them at the end."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            process.kill()
            process.wait()
            print(process.args, process.log.read_text()[-4000:], sep="\n")

    def start(self, *argv, env=None):
        log = self.folder / f"{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            # They must not outlive a pytest that is killed.
            argv = ["setpriv", "--pdeathsig", "KILL", *map(str, argv)]
            process = subprocess.Popen(argv, stdout=file, stderr=file, cwd=self.folder, env=os.environ | (env or {}))
        process.log = log
        self.started.append(process)
        return process

    def python(self, script, *args):
        return self.start(sys.executable, Path(__file__).parent / script, *args)

    def daemon(self, *args, env=None):
        process = self.start(PROGRAM, *args, env=env)
        until(f"{args[0]} to be ready", lambda: "ready\n" in process.log.read_text() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        return process


class Hosts:
    def __init__(self, programs):
        self.programs, self.running = programs, {}
        self.revive()

    def revive(self):
        for name in "ab":
            if name not in self.running or self.running[name].poll() is not None:
                failpoints = self.programs.folder / f"failpoints-{name}"
                shutil.rmtree(failpoints, ignore_errors=True)
                failpoints.mkdir()
                flags = f"--name {name} --lease 4s --checkpoint-interval 1h --gc-interval 1h".split()
                folder, env = self.programs.folder / name, {"SANDSTATE_FAILPOINTS": str(failpoints)}
                self.running[name] = self.programs.daemon("host", "--dir", folder, *flags, env=env)

    def kill(self, name):
        self.running[name].kill()
        self.running[name].wait()


def cli(*args):
    return subprocess.run([PROGRAM, *args], check=True, capture_output=True, text=True).stdout
