"""Publishes through the gateways, and sends again whatever is not confirmed."""

import json
import threading
from collections.abc import Sequence

from ackgate.v1 import gateway_pb2

from chaos import ORDERED_QUEUE, QUEUE, STAGES
from chaos.accounts import account_of
from chaos.balancer import Balancer
from harness.api import pb, publication

BATCH = 250


def split_into_rounds(keys: Sequence[str], count: int) -> list[list[str]]:
    """Every tenth key is sent twice: half of those in the same round, and half in the next."""
    result: list[list[str]] = [[] for _ in range(count)]
    for number, key in enumerate(keys):
        index = number * count // len(keys)
        result[index].append(key)
        if number % 10 == 0:
            result[min(index + number // 10 % 2, count - 1)].append(key)
    return result


class Publisher:
    def __init__(self, addresses: Sequence[str], resent: set[str]) -> None:
        self.resent = resent
        self.stopped = threading.Event()
        self._balancer = Balancer(addresses)

    def publish(self, keys: Sequence[str]) -> None:
        waiting = list(keys)
        while waiting and not self.stopped.is_set():
            batch, waiting = self.next_batch(waiting)
            publications = [self._publication(key) for key in batch]
            if response := self._balancer.call("Publish", 3, publications=publications):
                confirmed = pb.PUBLISH_OUTCOME_CONFIRMED
                batch = [r.message_id for r in response.results if r.outcome != confirmed]
            self.resent.update(batch)
            waiting = batch + waiting

    @staticmethod
    def next_batch(waiting: list[str]) -> tuple[list[str], list[str]]:
        """Returns the messages to send now, and the rest."""
        return waiting[:BATCH], waiting[BATCH:]

    @staticmethod
    def _publication(message_id: str) -> gateway_pb2.Publication:
        return publication(QUEUE, message_id.encode(), message_id=message_id)


class PipelinePublisher(Publisher):
    @staticmethod
    def _publication(message_id: str) -> gateway_pb2.Publication:
        body = json.dumps({"order": message_id}).encode()
        return publication(STAGES[0], body, message_id=message_id)


class OrderedPublisher(Publisher):
    """An account has at most one unconfirmed message, so none overtakes one that is sent again."""

    @staticmethod
    def next_batch(waiting: list[str]) -> tuple[list[str], list[str]]:
        batch: dict[str, str] = {}
        rest = []
        for message_id in waiting:
            if len(batch) < BATCH and account_of(message_id) not in batch:
                batch[account_of(message_id)] = message_id
            else:
                rest.append(message_id)
        return list(batch.values()), rest

    @staticmethod
    def _publication(message_id: str) -> gateway_pb2.Publication:
        body = json.dumps({"account": account_of(message_id)}).encode()
        return publication(ORDERED_QUEUE, body, message_id=message_id)
