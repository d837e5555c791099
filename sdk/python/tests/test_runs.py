import asyncio
import hashlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandstate import (
    AsyncRun,
    Client,
    Conflict,
    Failure,
    Invalid,
    Run,
    RunBlocked,
    RunCancelled,
    UnknownOutcome,
    WaitTimeout,
    async_runs,
    runs,
)
from sandstate._scope import digest
from support import PATIENCE, Ledger, start_counter, until


@runs.step
def echo(value):
    return value


def blocked(workflow, name, *args, **options):
    with pytest.raises(RunBlocked) as raised:
        workflow.run(name, *args, **options)
    return raised.value


def test_stored_digests_stay_the_same():
    text = '["é",{"a":[1,2.5],"b":null}]'
    assert digest(("é", {"b": None, "a": (1, 2.5)})) == (hashlib.sha256(text.encode()).hexdigest()[:32], text)


def test_a_bug_blocks_the_run_and_fixed_code_goes_on():
    calls, large, fixed = [], "é" * 400_000, False

    @runs.step
    def fetch(what, *, size=0):
        calls.append(what)
        return (what, large[:size], None)

    @runs.workflow
    def job(task):
        got = [fetch(task), fetch("large", size=len(large)), echo(None), runs.now().isoformat()]
        times.append(got.pop())
        return got if fixed else 1 / 0

    times = []
    assert "ZeroDivisionError" in str(blocked(job, "job", "a"))
    fixed = True
    want = [["a", "", None], ["large", large, None], None]
    assert job.run("job", "a") == job.run("job") == Run("job").result() == want
    assert (calls, times[0]) == (["a", "large"], times[1])
    assert [step.result for step in Run("job").steps()][:3] == want
    with pytest.raises(Conflict):
        job.run("job", "b")


def test_other_code_than_the_history_has_is_blocked():
    argument = 1

    @runs.workflow
    def job():
        echo(argument)
        raise ValueError

    blocked(job, "job")
    argument = 2
    block = blocked(job, "job").block
    assert (block.reason, block.recorded.input, block.replayed.input) == ("diverged", "[1]", "[2]")


def test_failures():
    attempts = []

    @runs.step(attempts=3, backoff=0.01)
    def flaky(good_at):
        attempts.append((runs.attempt(), runs.key()))
        if good_at is None:
            raise Failure("for good")
        if runs.attempt() < good_at:
            raise OSError("not yet \udcff")
        return runs.attempt()

    @runs.step
    def unfit(size):
        return "x" * size if size else {1, 2}

    @runs.workflow
    def job():
        seen = [flaky(2)]
        for step, argument in ((flaky, 9), (unfit, 0), (unfit, 17 << 20)):
            try:
                step(argument)
            except Failure as error:
                seen.append((error.step, error.code))
        with pytest.raises(Invalid, match="not JSON"):
            echo(object())
        assert seen == [2, ("flaky", "failed"), ("unfit", "invalid"), ("unfit", "too_large")]
        flaky(None)

    with pytest.raises(Failure, match=r"^step 'flaky': for good$"):
        job.run("job")
    assert [attempt for attempt, _ in attempts] == [1, 2, 1, 2, 3, 1]
    assert len({key for _, key in attempts}) == 3
    assert Run("job").info().state == "failed"
    with pytest.raises(Invalid, match="outside a workflow"):
        echo(1)


def test_a_method_may_be_a_step():
    class Agent:
        greeting = "hello"

        @runs.step
        def greet(self, name):
            return f"{self.greeting} {name}"

    job = runs.workflow(name="job")(lambda: [Agent().greet("a"), Agent().greet.start("b").result()])
    assert job.run("job") == ["hello a", "hello b"]


def test_a_worker_whose_client_is_closed_begins_no_step():
    calls, own = [], Client()

    @runs.workflow
    def job():
        own.close()
        runs.step(name="late")(lambda: calls.append(1))()

    with pytest.raises(Invalid, match="closed"):
        job.run("job", client=own)
    assert calls == []


def test_an_unknown_outcome_waits_to_be_settled():
    @runs.step
    def pay():
        raise UnknownOutcome("timed out")

    job = runs.workflow(name="job")(lambda: [pay()])
    assert blocked(job, "job").block.reason == "unknown_outcome"
    Run("job").settle("pay", result=None)
    assert job.run("job") == [None]


def test_a_worker_lets_go_of_a_run_that_only_waits():
    @runs.step
    def ask(name):
        return runs.wait(name)

    @runs.workflow
    def job():
        runs.sleep(0.01)
        with pytest.raises(WaitTimeout):
            runs.wait("never", timeout=0)
        return [future.result() for future in [ask.start(name) for name in "abc"]]

    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(runs.serve, job, linger=0.05, stop=stop)
        try:
            run = job.start("job")
            until("three waits", lambda: (info := run.info()).state == "waiting" and len(info.open) == 3)
            with pytest.raises(TimeoutError):
                run.result(timeout=0.01)
            fork, cancelled = run.fork("fork"), run.fork("cancelled")
            cancelled.cancel()
            for name in "cba":
                run.signal(name, name.upper())
                fork.signal(name, False)
            assert (run.result(), fork.result()) == (["A", "B", "C"], [False] * 3)
            with pytest.raises(RunCancelled):
                cancelled.result()
        finally:
            stop.set()
        serving.result()
    cancelled.remove()
    assert [info.name for info in Run.list(state="completed")] == ["fork", "job"]


def test_a_step_outlasts_its_lease_and_rivals_run_it_once():
    calls = []

    @runs.step
    def slow():
        calls.append(1)
        threading.Event().wait(2.5)

    job = runs.workflow(name="job")(lambda: slow())
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: job.run("job", lease=2), range(4))) == [None] * 4
    assert calls == [1]


def test_ctrl_c_leaves_the_run_ready():
    @runs.step
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runs.workflow(name="job")(lambda: stop()).run("job")
    assert Run("job").info().state == "ready"


async def test_asyncio():
    both = asyncio.Barrier(2)

    @async_runs.step
    async def double(n):
        await both.wait()
        return 2 * n

    @async_runs.step
    async def ask():
        return await async_runs.wait("answer")

    @async_runs.workflow
    async def job(n):
        asked = ask.start()
        return [*await asyncio.gather(double(n), double(n + 1)), await asked.result()]

    run = await job.start("job", 1)
    serving = asyncio.create_task(async_runs.serve(job, linger=0))
    async for event in run.events(follow=True):
        if event.data["to"] == "waiting":
            break
    await run.signal("answer", 6)
    assert await run.result() == [2, 4, 6]
    serving.cancel()
    await asyncio.wait([serving])

    began = asyncio.Event()

    @async_runs.step
    async def hang():
        began.set()
        await asyncio.Event().wait()

    @async_runs.workflow
    async def stuck(how):
        if how == "tasks":
            await asyncio.create_task(_call(hang))
        await asyncio.wait_for(hang(), 0.01 if how == "timeout" else None)

    working = asyncio.create_task(stuck.run("stopped", "for good"))
    await began.wait()
    working.cancel()
    await asyncio.wait([working])
    assert (await AsyncRun("stopped").info()).state == "ready"
    with pytest.raises(RunBlocked, match="another thread or task"):
        await stuck.run("tasks", "tasks")
    with pytest.raises(RunBlocked, match="cancelled"):
        await stuck.run("timeout", "timeout")
    with pytest.raises(Invalid, match="async_runs"):
        runs.step(_call)


async def _call(step):
    await step()


def test_a_run_outlives_its_workers_and_its_sandbox(box, programs):
    start_counter(box)
    assert programs.python("worker.py", "outer").wait(PATIENCE) == -signal.SIGKILL
    box.remove()
    assert programs.python("worker.py", "pay").wait(PATIENCE) == -signal.SIGKILL
    assert programs.python("worker.py", "").wait(PATIENCE) == 1
    Run("job").settle("pay", result="settled")
    assert programs.python("worker.py", "").wait(PATIENCE) == 0
    assert Run("job").result() == [1, [2, "1 2\n"], "settled", "1 2 3\n"]
    assert Ledger(programs.folder / "ledger").words() == ["inner1", "inner2", "outer", "outer", "pay"]
    first, second = Ledger(programs.folder / "keys").words()
    assert first == second


@pytest.mark.long
def test_files_and_conditions():
    @runs.workflow
    def job():
        runs.write_file("/a", b"\xff")
        runs.check("a", path="/a", sha256=hashlib.sha256(b"\xff").hexdigest())
        runs.goal("done", "test -e /done")
        with pytest.raises(Failure, match="exited with 1"):
            runs.exec("false", check=True)
        return runs.read_file("/a").hex()

    small = {"image": "tiny", "memory": "256m"}
    assert blocked(job, "job", sandbox="box", create_sandbox=small).block.reason == "goal_failed"
    Run("job").resume(waive="done")
    assert job.run("job") == "ff"
