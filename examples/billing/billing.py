"""Total the time that each sandbox has run, from the feed, with nothing but a stock NATS client.

Stop it or kill it whenever you like. It misses no event, and counts none twice.
"""

import argparse
import asyncio
import json
import os
import sqlite3
from datetime import datetime
from typing import Any

import nats
from nats.js.api import ConsumerConfig

SCHEMA = """
create table if not exists seen (subject text primary key, sequence integer);
create table if not exists usage (uid text primary key, name text, state text, since real, seconds real);
create table if not exists changes (name text, sequence integer, state text);
"""


def apply(db: sqlite3.Connection, subject: str, event: dict[str, Any]) -> None:
    """Events come in order, and at least once. Noting each in the transaction of its effect makes that exactly once."""
    sequence, data = int(event["sequence"]), event["data"]
    with db:
        (last,) = db.execute("select max(sequence) from seen where subject = ?", [subject]).fetchone()
        if sequence <= (last or 0):
            return
        db.execute("replace into seen values (?, ?)", [subject, sequence])
        if "to" not in data:  # it leaves the state as it is
            return
        name, now = subject.split(".")[-1], datetime.fromisoformat(event["time"]).timestamp()
        # The time from a host's last sign of life to the recovery is nobody's.
        until = datetime.fromisoformat(data.get("last_alive", event["time"])).timestamp()
        before = db.execute("select state, since, seconds from usage where uid = ?", [data["uid"]]).fetchone()
        state, since, seconds = before or ("none", now, 0)
        seconds += max(until - since, 0) if state == "running" else 0
        db.execute("replace into usage values (?, ?, ?, ?, ?)", [data["uid"], name, data["to"], now, seconds])
        db.execute("insert into changes values (?, ?, ?)", [name, sequence, data["to"]])
    print(f"{name} is {data['to']}, and has run for {seconds:.1f} s", flush=True)


async def follow(namespace: str, db: sqlite3.Connection) -> None:
    connection = await nats.connect(os.environ.get("NATS_URL", "127.0.0.1").split(","), max_reconnect_attempts=-1)
    # With one event out at a time, one that a crash has left comes again before any later one.
    config = ConsumerConfig(max_ack_pending=1, ack_wait=2)
    feed = await connection.jetstream().pull_subscribe(
        f"sandstate.evt.{namespace}.sandbox.>", durable=f"billing-{namespace}", stream="SANDSTATE_FEED", config=config
    )
    while True:
        try:
            (message,) = await feed.fetch(timeout=5)
        except TimeoutError:
            continue
        apply(db, message.subject.rpartition(".")[0], json.loads(message.data))
        await message.ack()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", help="a SQLite file for the totals")
    parser.add_argument("--namespace", default=os.environ.get("SANDSTATE_NAMESPACE") or "default")
    args = parser.parse_args()
    db = sqlite3.connect(args.database)
    db.executescript(SCHEMA)
    asyncio.run(follow(args.namespace, db))


if __name__ == "__main__":
    main()
