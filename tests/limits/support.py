"""Workers that run in the background, and tenants' messages. `a3` is the fourth of tenant `a`."""

import threading
import time
from contextlib import suppress

import grpc
import pika

from harness.api import RETRY, pb
from harness.stream import StreamEnded
from harness.waiting import eventually
from operating.support import Commands, metrics

BREAKER_OPEN = pb.STREAM_STATE_BREAKER_OPEN
BY_TENANT = "header:tenant"


class Worker(threading.Thread):
    """Acks each message, or retries it while `fails` says so. `calls` has each one and its time."""

    def __init__(self, gateway, queue, *, polls=False, fails=lambda _: False, work=0, **options):
        super().__init__(daemon=True)
        self.calls, self.acked, self.fails = [], [], fails
        self._client, self._queue, self._work = gateway.connect(), queue, work
        self.stream = None if polls else self._client.subscribe(queue, **options)
        self._options = options
        self.start()

    def run(self):
        with suppress(StreamEnded, grpc.RpcError, ValueError):
            while True:
                for delivery in self._take():
                    self.calls.append((time.monotonic(), delivery))
                    time.sleep(self._work)
                    self._settle(delivery)

    def _take(self):
        if self.stream:
            return self.stream.take_some(timeout=600)
        return self._client.lease(self._queue, **{"wait": 5, **self._options})

    def _settle(self, delivery):
        kind, options = ("nack", {"action": RETRY}) if self.fails(delivery) else ("ack", {})
        if self.stream:
            self.stream.settle(kind, delivery, **options)
        else:
            self._client.settle(kind.title(), self._queue, delivery, **options)
        self.acked += [delivery.message.message_id] * (kind == "ack")


def acked(*workers):
    return {name for worker in workers for name in worker.acked}


def times(*workers):
    return sorted(at for worker in workers for at, _ in worker.calls)


def assert_within(rate, moments, burst=1):
    """A worker that reads late sees hand-outs closer together, but never before their time."""
    started, *later = moments
    for count, at in enumerate(later, 1):
        assert count <= burst + rate * (at - started + 0.25), f"{count} in {at - started:.2f} s"


def tenant(name):
    return name.rstrip("0123456789")


def publish(vhost, queue, name, count, first=0, **headers):
    names = [f"{name}{number}" for number in range(first, first + count)]
    with vhost.channel.connection.channel() as channel:
        channel.tx_select()
        for one in names:
            own = {"tenant": name, **headers}
            properties = pika.BasicProperties(message_id=one, headers=own, delivery_mode=2)
            channel.basic_publish("", queue, one, properties)
        channel.tx_commit()
    return names


def commands(gateway):
    return Commands("--gateway", gateway.address)


def await_held_by(gateway, queue, limit):
    def is_held():
        return (commands(gateway).queue(queue)["limits"] or {}).get("held_by") == limit

    eventually(is_held, f"{queue} to be held by {limit}")


def assert_nothing_cycled(queue, *gateways):
    for found in map(metrics, gateways):
        for name in ("deferred", "retried"):
            assert found[f'ackgate_{name}_total{{queue="{queue}"}}'] == 0
