"""The queues and timers of a `MemoryClient`."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ackgate._checks import check_count, check_wait
from ackgate._duration import DAY
from ackgate._message import Message
from ackgate._scheduled import CancelOutcome
from ackgate._settlement import Settlement
from ackgate._test_messages import FollowUp, as_follow_up, follow_ups, from_delivery
from ackgate.v1 import gateway_pb2 as pb

# An exchange, a routing key and a message ID.
_TimerKey = tuple[str, str, str]


@dataclass(eq=False)
class _Queued:
    delivery: pb.Delivery
    ready_at: float


class MemoryBroker:
    """Its clock starts at the real time, and moves only with `advance`."""

    def __init__(self, max_attempts: int) -> None:
        self.published: list[FollowUp] = []
        self.dead_lettered: list[Message] = []
        self._max_attempts = check_count("max_attempts", max_attempts)
        # Whole seconds, so that adding a delay to them loses little precision.
        self.now = float(int(time.time()))
        self._queues: dict[str, list[_Queued]] = {}
        self._done: set[tuple[str, str]] = set()
        self._fences = itertools.count(1)
        self._timers: dict[_TimerKey, tuple[float, FollowUp]] = {}
        self._cancelled: set[_TimerKey] = set()
        self._fired_at: dict[_TimerKey, float] = {}

    @property
    def scheduled(self) -> list[FollowUp]:
        return [message for _, message in sorted(self._timers.values(), key=lambda t: t[0])]

    def declare(self, queue: str) -> bool:
        created = queue not in self._queues
        self._queues.setdefault(queue, [])
        return created

    def publish(self, publication: pb.Publication) -> None:
        self._accept(as_follow_up(publication))

    def cancel(self, exchange: str, routing_key: str, message_id: str) -> CancelOutcome:
        key = exchange, routing_key, message_id
        if self._timers.pop(key, None):
            self._cancelled.add(key)
        if key in self._cancelled:
            return "cancelled"
        remembered = key in self._fired_at and self.now < self._fired_at[key] + DAY
        return "too_late" if remembered else "not_found"

    def advance(self, seconds: float) -> None:
        self.now = _later(self.now, check_wait("the duration", seconds))
        for key, (due, message) in sorted(self._timers.items(), key=lambda item: item[1][0]):
            if due <= self.now:
                del self._timers[key]
                self._fired_at[key] = due
                self._route(message)

    def hand_out(self, queue: str) -> Iterator[tuple[Message, _Queued]]:
        """Each message that is ready now, once. Give each to `settle` before taking the next."""
        for queued in [each for each in self._queues.get(queue, []) if each.ready_at <= self.now]:
            if queued not in self._queues[queue]:
                # Another run has taken it meanwhile.
                continue
            self._queues[queue].remove(queued)
            if (queue, queued.delivery.dedup_key) not in self._done:
                queued.delivery.fence = next(self._fences)
                yield from_delivery(_copy(queued.delivery), queue), queued

    def settle(self, message: Message, queued: _Queued, settlement: Settlement) -> None:
        action, delivery = settlement.action, queued.delivery
        if action == "ack":
            self._done.add((message.queue, message.dedup_key))
            for follow_up in follow_ups(message):
                follow_up._delivery.message.message_id = follow_up.dedup_key
                self._accept(follow_up)
        elif action == "reject" or (action == "retry" and message.attempt >= self._max_attempts):
            self.dead_lettered.append(message)
        elif action != "discard":
            delivery.checkpoint = settlement.checkpoint or message.checkpoint
            delivery.redelivered = True
            if action == "retry":
                delivery.attempt += 1
                delivery.last_failure = settlement.reason
            queued.ready_at = _later(self.now, settlement.delay or 0)
            self._queues[message.queue].append(queued)

    def _accept(self, message: FollowUp) -> None:
        if message.deliver_at is not None:
            due = message.deliver_at.timestamp()
        elif message.delay is not None:
            due = _later(self.now, message.delay)
        else:
            self._route(message)
            return
        key = message.exchange, message.routing_key, message.message_id
        self._cancelled.discard(key)
        self._timers.pop(key, None)
        self._timers[key] = max(due, self.now), message
        if due <= self.now:
            self.advance(0)

    def _route(self, message: FollowUp) -> None:
        self.published.append(message)
        if not message.exchange:
            queued = _Queued(_copy(message._delivery), self.now)
            self._queues.setdefault(message.routing_key, []).append(queued)


def _later(moment: float, seconds: float) -> float:
    # Rounded, so that three steps of 0.1 s reach a delay of 0.3 s.
    return round(moment + seconds, 6)


def _copy(delivery: pb.Delivery) -> pb.Delivery:
    return pb.Delivery.FromString(delivery.SerializeToString())
