"""Credits each payment once, even if the worker dies between its commit and its ack.

The message's key is stored in the same transaction as its effect, so a second run finds it there.
Keep a key for as long as a copy of its message could arrive, dead letters included.

Usage: python exactly_once.py ADDRESSES QUEUE DATABASE
"""

import sqlite3
import sys
from contextlib import closing
from functools import partial

import ackgate
import ackgate.blocking

SCHEMA = """
CREATE TABLE IF NOT EXISTS handled (queue TEXT, dedup_key TEXT, PRIMARY KEY (queue, dedup_key));
CREATE TABLE IF NOT EXISTS balances (account TEXT PRIMARY KEY, cents INTEGER NOT NULL);
"""


def credit(database: str, message: ackgate.Message) -> None:
    if not message.dedup_key:
        raise ackgate.Reject("a payment needs a message_id")
    payment = message.json()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        first_time = connection.execute(
            "INSERT INTO handled VALUES (?, ?) ON CONFLICT DO NOTHING",
            (message.queue, message.dedup_key),
        ).rowcount
        if first_time:
            connection.execute(
                "INSERT INTO balances VALUES (?, ?)"
                " ON CONFLICT (account) DO UPDATE SET cents = cents + excluded.cents",
                (payment["account"], payment["cents"]),
            )


def main(addresses: str, queue: str, database: str) -> None:
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(SCHEMA)
    with ackgate.blocking.connect(addresses) as client:
        client.consume(queue, partial(credit, database), concurrency=4)


if __name__ == "__main__":
    main(*sys.argv[1:])
