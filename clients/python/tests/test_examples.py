import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"

# The example's own handler, in a worker that dies between the commit and the ack.
DIE_BEFORE_THE_ACK = """
import os, exactly_once as example, ackgate.blocking, sqlite3, sys
address, queue, database = sys.argv[1:]
sqlite3.connect(database).executescript(example.SCHEMA)
def handle(message):
    example.credit(database, message)
    os._exit(9)
ackgate.blocking.connect(address).consume(queue, handle, linger=0)
"""


@contextmanager
def python(*arguments):
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=EXAMPLES) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_payment_counts_once_though_its_worker_dies(address, client, queue, tmp_path):
    database = tmp_path / "bank.db"

    def balances():
        with closing(sqlite3.connect(database, timeout=45)) as connection:
            return dict(connection.execute("SELECT * FROM balances"))

    client.publish(queue, json.dumps({"account": "ada", "cents": 1250}))
    with python("-c", DIE_BEFORE_THE_ACK, address, queue, database) as worker:
        assert worker.wait(45) == 9
    assert balances() == {"ada": 1250}
    # The message does come again, so only the example's own record can stop a second credit.
    [again] = client.lease(queue, wait=45)
    assert again.redelivered
    client.publish(queue, again.body, message_id=again.message_id)
    assert again.discard().result() == "ok"
    client.publish(queue, json.dumps({"account": "bob", "cents": 1}))

    with python("exactly_once.py", address, queue, database) as worker:
        while "bob" not in balances():
            assert worker.poll() is None
            time.sleep(0.02)
        worker.send_signal(signal.SIGINT)
        worker.wait(45)

    assert balances() == {"ada": 1250, "bob": 1}
