import os
from pathlib import Path

import ackgate
import ackgate.blocking


def import_file(message: ackgate.Message) -> None:
    path = Path(message.json()["path"])
    if not path.exists():
        raise ackgate.Snooze(2.5)  # Nothing has failed, so this spends no attempt.
    print("imported", path.name, "at attempt", message.attempt, flush=True)


with ackgate.blocking.connect(os.getenv("ACKGATE_GATEWAY", "localhost:50051")) as client:
    client.declare_queue("imports")
    client.consume("imports", import_file)
