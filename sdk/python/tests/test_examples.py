import itertools
import os
import random
import re
import sqlite3
import subprocess
import sys

import pytest

from support import PATIENCE, ROOT, until

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_pages_examples_print_what_their_comments_say(page, programs):
    source = "\n".join(blocks(page, "python"))
    (programs.folder / "page.py").write_text(source)
    process = programs.start(sys.executable, "page.py")
    assert process.wait(PATIENCE) == 0
    assert process.log.read_text().splitlines() == re.findall(r"print\(.*\)  # (.*)", source)


@pytest.mark.long
def test_it_installs_as_the_page_says_and_from_a_wheel(tmp_path):
    def run(*argv, **options):
        return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    # The repository has the files as they are now, committed or not.
    clone = tmp_path / "clone"
    (clone / "sdk").mkdir(parents=True)
    run("cp", "-r", ROOT / "sdk" / "python", clone / "sdk")
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm t"
    run("sh", "-c", commit, cwd=clone)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    env = os.environ | {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
    wheel = "pip wheel --no-deps -w dist ./sdk/python && pip install dist/*.whl"
    use = "import os, sandstate as s; print(s.Sandbox.list(), os.path.exists(s.__path__[0] + '/py.typed'))"
    for line in [*blocks(ROOT / "docs" / "python.md", "sh")[0].splitlines(), wheel]:
        run("sh", "-c", line, cwd=clone, env=env)
        assert run("python", "-c", use, cwd=tmp_path, env=env) == "[] True\n"
        without = subprocess.run(
            ["python", "-c", "import sandstate.langgraph"], env=env, capture_output=True, text=True
        )
        assert "[langgraph]" in without.stderr
        run("pip", "uninstall", "-y", "sandstate", env=env)


def test_the_billing_example_misses_no_event_across_its_restarts(box, programs):
    rng, example = random.Random(1), ROOT / "examples" / "billing" / "billing.py"
    assert "import sandstate" not in example.read_text()
    for _ in range(3):
        box.pause()
        box.resume()
        running = programs.start(sys.executable, example, "usage.db")
        until("it to take an event", running.log.read_text)
        if rng.random() < 0.5:
            box.pause()
        running.kill()
    box.remove()
    last = programs.start(sys.executable, example, "usage.db")
    until("the deletion", lambda: "deleted" in last.log.read_text())

    events = [event for event in box.events() if "to" in event.data]
    db = sqlite3.connect(programs.folder / "usage.db")
    assert db.execute("select sequence, state from changes").fetchall() == [(e.sequence, e.data["to"]) for e in events]
    ran = sum((b.time - a.time).total_seconds() for a, b in itertools.pairwise(events) if a.data["to"] == "running")
    assert db.execute("select seconds from usage").fetchall() == [(pytest.approx(ran, abs=0.001),)]
    db.close()
