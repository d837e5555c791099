"""Works on one run, and kills itself where it is told to."""

import os
import signal
import sys

from sandstate import runs
from support import TICK, Ledger

ledger, fatal = Ledger("ledger"), sys.argv[1]


def reach(point):
    ledger.add(point)
    if point == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


@runs.step
def inner(n):
    reach(f"inner{n}")
    return n


@runs.step
def outer(n):
    first = inner(n)
    Ledger("keys").add(runs.key())
    reach("outer")
    return [first, runs.exec(TICK).stdout]


@runs.step(at_most_once=True)
def pay():
    reach("pay")
    return "paid"


@runs.workflow
def agent():
    runs.exec(TICK)
    return [inner(1), outer(2), pay(), runs.exec(TICK).stdout]


print(agent.run("job", sandbox="box", lease=1))
