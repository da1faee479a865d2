"""The pipeline's queues, and a native consumer that sees every follow-up published to them."""

import contextlib
import itertools
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from chaos import AUDIT_QUEUE, PIPELINE_EXCHANGE, STAGES
from chaos.follow_ups import Body, Copy
from harness.broker import Vhost
from harness.waiting import eventually


def declare_pipeline(vhost: Vhost) -> None:
    for stage in STAGES:
        vhost.declare(stage, "quorum")
    for stage, next_stage in itertools.pairwise(STAGES):
        vhost.bind(next_stage, PIPELINE_EXCHANGE, routing_key=stage)
    vhost.bind(vhost.declare(AUDIT_QUEUE, "quorum"), PIPELINE_EXCHANGE)


class Auditor:
    """Reads throughout the run and does no work, so that no backlog hides an early follow-up."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls = urls
        self._copies: list[Copy] = []
        # Those of which it has seen a follow-up.
        self.steps: set[str] = set()
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._reading = self._pool.submit(self._read)

    def check_running(self) -> None:
        if self._reading.done():
            raise RuntimeError(f"the auditor has ended: {self._reading.exception()!r}")

    def copies(self, steps: Iterable[str]) -> list[Copy]:
        """Waits a while for missing ones: the broker's counts lag, so some may yet be scheduled."""
        wanted = set(steps)
        with contextlib.suppress(TimeoutError):
            eventually(lambda: wanted <= self.steps)
        self.check_running()
        return list(self._copies)

    def _read(self) -> None:
        for url in itertools.cycle(self._urls):
            with contextlib.suppress(pika.exceptions.AMQPError, AMQPConnectorException):
                self._read_from(url)
            if self._stopped.wait(0.1):
                return

    def _read_from(self, url: str) -> None:
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=1000)
            for method, properties, data in channel.consume(AUDIT_QUEUE, inactivity_timeout=0.2):
                if self._stopped.is_set():
                    return
                if method:
                    body = Body.decode(data)
                    self._copies.append(Copy(properties.message_id, body, time.time_ns() // 10**6))
                    self.steps.add(body.step)
                    channel.basic_ack(method.delivery_tag)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._pool.shutdown()
