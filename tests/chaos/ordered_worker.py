"""A worker of the ordered queue. It logs each settlement before it sends it."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from chaos import LEASE
from chaos.accounts import account_of, ending_of
from chaos.worker import BATCH, FAILURE_RATE, SLOW_BATCH_RATE, Batch, Worker
from harness.api import DISCARD, GONE, REJECT, REQUEUE, RETRY

REQUEUE_RATE = 0.01
# These batches outlast their leases, so their acks come while other workers have the messages.
OVERRUN_RATE = 0.01

ACTIONS = {"retry": RETRY, "requeue": REQUEUE, "reject": REJECT, "discard": DISCARD}


class OrderedWorker(Worker):
    def __init__(self, file: BinaryIO, queue: str, addresses: Sequence[str]) -> None:
        super().__init__(file, queue, addresses)
        self._endings: dict[str, str] = {}

    def work(self, leases: list[str]) -> None:
        share = len(leases) / BATCH
        time.sleep(random.uniform(0.05, 0.2) * share)
        if random.random() < SLOW_BATCH_RATE * share:
            for _ in range(5):
                time.sleep(LEASE / 4)
                leases = self._extend(leases)
        elif random.random() < OVERRUN_RATE * share:
            time.sleep(LEASE + random.uniform(0, 1.5))
        chosen = defaultdict(list)
        for lease in leases:
            chosen[self._choose_action(lease)].append(lease)
        for action, group in chosen.items():
            self._settle(action, group)

    def _choose_action(self, lease: str) -> str:
        weights = [FAILURE_RATE, REQUEUE_RATE, 1 - FAILURE_RATE - REQUEUE_RATE]
        return random.choices(["retry", "requeue", self._endings[lease]], weights)[0]

    def _settle(self, action: str, leases: list[str]) -> None:
        event = "nacking" if action in ("retry", "requeue") else "finishing"
        self._log(event, leases=leases, action=action)
        if action == "ack":
            self._ack(leases)
        else:
            list(self._request("Nack", leases, action=ACTIONS[action]))

    def _receive(self, batch: Batch, asked: float) -> list[str]:
        for delivery in batch:
            if delivery.order_key != account_of(delivery.message.message_id):
                raise RuntimeError(f"a delivery has the wrong order key: {delivery}")
        self._endings = {one.lease_id: ending_of(one.message.message_id) for one in batch}
        return super()._receive(batch, asked)

    def _request(
        self, method: str, leases: list[str], **options: Any
    ) -> Iterator[tuple[float, list[Any]]]:
        before = self._requests_sent
        for asked, results in super()._request(method, leases, **options):
            gone = [result.lease_id for result in results if result.outcome == GONE]
            # A repeated settlement is also GONE if its first copy took effect.
            if gone and (method == "Extend" or self._requests_sent == before + 1):
                self._log("refused", asked=asked, leases=gone)
            yield asked, results
