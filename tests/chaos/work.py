"""A worker process: `python -m chaos.work LOG stream|poll QUEUE,... ADDRESS...`."""

import os
import sys
import threading
import traceback

from chaos import ORDERED_QUEUE
from chaos.ordered_worker import OrderedWorker
from chaos.worker import Worker


def run_or_exit(worker: Worker, mode: str) -> None:
    """Ends the whole process on an error, so that the run notices."""
    try:
        worker.run(mode)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    log, mode, queues, *addresses = sys.argv[1:]
    # Each line is one write in append mode, so the threads' lines do not mix.
    with open(log, "ab", buffering=0) as file:
        for queue in queues.split(","):
            worker = (OrderedWorker if queue == ORDERED_QUEUE else Worker)(file, queue, addresses)
            threading.Thread(target=run_or_exit, args=(worker, mode)).start()
        threading.Event().wait()


if __name__ == "__main__":
    main()
