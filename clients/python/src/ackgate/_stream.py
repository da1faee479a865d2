"""One Consume call: it writes requests, reads responses, and notices when the gateway is silent."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import grpc

from ackgate._errors import Error, is_stopping, may_concern_follow_ups
from ackgate._gateways import Gateways, as_error
from ackgate._lease import Lease, Outcome
from ackgate._request import (
    Request,
    Results,
    checkpoint_request,
    extensions,
    outcome_of,
    settlements,
)
from ackgate.v1 import gateway_pb2 as pb

_SUBSCRIBE_TIMEOUT = 15.0
_MISSED_HEARTBEATS = 3
# How long the loop gets to read what has arrived, before a silent stream is closed.
_CATCH_UP = 0.05
# A timer that is later than this shows that a handler blocked the loop.
_BLOCKED = 0.2


class StreamListener(Protocol):
    def subscribed(self, stream: "Stream", settings: pb.Subscribed) -> None: ...

    def delivered(self, stream: "Stream", deliveries: Sequence[pb.Delivery]) -> None: ...

    def answered(self, request: Request, results: Results) -> None: ...

    def revoked(self, revoked: pb.Revoked) -> None: ...

    def notice(self, stream: "Stream", notice: pb.Notice) -> None: ...

    def has_leases(self, stream: "Stream") -> bool:
        """A draining stream closes once this is false."""

    def ended(self, stream: "Stream") -> None: ...


class Stream:
    def __init__(
        self, gateways: Gateways, subscribe: pb.Subscribe, listener: StreamListener
    ) -> None:
        self._gateways = gateways
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._endpoint = gateways.acquire()
        self.address = self._endpoint.address
        # Set once the consumer needs another stream: this one has `error`, or is draining.
        self.retired = asyncio.Event()
        self.error: Error | None = None
        # The error may be about one ack's follow-ups, and then says nothing about the consumer.
        self.refused_follow_ups = False
        self._closed = False

        # What the writer sends next. It takes all that gathered during its last write.
        self._outbox: list[Lease] = []
        self._renewal_due: list[Lease] = []
        self._saves_due: list[Request] = []
        self._flow_due: pb.Flow | None = None
        self._wake_writer = asyncio.Event()

        self._last_id = 0
        self._unanswered: dict[int, Request] = {}
        self._unanswered_flows: set[int] = set()
        # A lease has at most one save at a time.
        self._saves: dict[Lease, asyncio.Future[Outcome]] = {}

        self._heard_at = self._loop.time()
        self._heard_since_renewal = True
        self._silence_limit = _SUBSCRIBE_TIMEOUT
        self._watchdog = self._loop.call_later(_SUBSCRIBE_TIMEOUT, self._watch)

        self._call = self._endpoint.stub.Consume(metadata=gateways.metadata)
        self._tasks = [
            self._loop.create_task(self._read()),
            self._loop.create_task(self._write(subscribe)),
        ]

    @property
    def flow_answered(self) -> bool:
        return self._flow_due is None and not self._unanswered_flows

    def flow(self, prefetch: int, paused: bool) -> None:
        self._flow_due = pb.Flow(prefetch=prefetch, paused=paused)
        self._wake_writer.set()

    def settle(self, lease: Lease) -> None:
        if not self._outbox:
            self._wake_writer.set()
        self._outbox.append(lease)

    def renew(self, leases: list[Lease]) -> None:
        """Extends the leases. If nothing has arrived since the last renewal, the stream is dead."""
        if not self._heard_since_renewal:
            self._close_if_still_silent(self._heard_at)
        self._heard_since_renewal = False
        self._renewal_due = leases
        self._wake_writer.set()

    def save(self, lease: Lease, checkpoint: bytes) -> asyncio.Future[Outcome]:
        self._saves[lease] = self._loop.create_future()
        self._saves_due.append(checkpoint_request("", lease, checkpoint))
        self._wake_writer.set()
        return self._saves[lease]

    def close(self, error: Error | None = None) -> None:
        if self._closed:
            return
        self._closed = True
        self._watchdog.cancel()
        self._call.cancel()
        for task in self._tasks:
            task.cancel()
        if error and may_concern_follow_ups(error):
            self.refused_follow_ups = any(r.has_follow_ups for r in self._unanswered.values())
        self._retire(error)
        self._endpoint.release()
        # A message refers to its stream. If that kept gRPC running, the process could not fork.
        del self._call, self._endpoint, self._tasks
        self._outbox, self._renewal_due, self._unanswered = [], [], {}
        for lease in list(self._saves):
            self._end_save(lease, "unavailable")
        self._listener.ended(self)

    def _end_save(self, lease: Lease, outcome: Outcome) -> None:
        future = self._saves.pop(lease)
        if not future.cancelled():
            future.set_result(outcome)

    def _retire(self, error: Error | None) -> None:
        if not self.retired.is_set():
            self.error = error
            self.retired.set()
            if error and not error.permanent:
                self._gateways.fail_over(self._endpoint, redial=is_stopping(error))

    def _watch(self) -> None:
        self._watchdog.cancel()
        left = self._heard_at + self._silence_limit - self._loop.time()
        if left <= 0:
            self._close_if_still_silent(self._heard_at)
            left = self._silence_limit
        self._watchdog = self._loop.call_later(left, self._watch)

    def _close_if_still_silent(self, heard_at: float) -> None:
        """Waits a moment first: after a blocked loop, timers run before responses are read."""
        due = self._loop.time() + _CATCH_UP

        def check() -> None:
            if self._closed or self._heard_at != heard_at:
                return
            now = self._loop.time()
            if now - due > _BLOCKED:
                self._close_if_still_silent(heard_at)
            else:
                self._endpoint.replaced = True
                detail = f"the gateway has been silent for {now - heard_at:.1f} s"
                self.close(Error(grpc.StatusCode.UNAVAILABLE, detail))

        self._loop.call_at(due, check)

    async def _write(self, subscribe: pb.Subscribe) -> None:
        # The reader gets the same error, and reports it.
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await self._call.write(pb.ConsumeRequest(subscribe=subscribe))
            while await self._wake_writer.wait():
                self._wake_writer.clear()
                for proto in self._take_due():
                    await self._call.write(proto)

    def _take_due(self) -> list[pb.ConsumeRequest]:
        protos = []

        def add(kind: str, proto: Any) -> int:
            self._last_id = self._last_id % 0xFFFF_FFFF + 1
            protos.append(pb.ConsumeRequest(request_id=self._last_id, **{kind: proto}))
            return self._last_id

        # A pause goes first, or the gateway would refill the slots that the settlements free.
        if self._flow_due is not None:
            self._unanswered_flows.add(add("flow", self._flow_due))
        requests = settlements("", self._outbox)
        if self._renewal_due:
            requests += extensions("", self._renewal_due)
        if self._saves_due:
            requests += self._saves_due
            self._saves_due = []
        for request in requests:
            self._unanswered[add(request.kind, request.proto)] = request
        self._outbox, self._renewal_due, self._flow_due = [], [], None
        return protos

    async def _read(self) -> None:
        error = Error(grpc.StatusCode.UNAVAILABLE, "the stream ended")
        try:
            while (response := await self._call.read()) is not grpc.aio.EOF:
                self._heard_at = self._loop.time()
                self._heard_since_renewal = True
                self._receive(response)
                if self.retired.is_set() and not self._listener.has_leases(self):
                    break
        except grpc.aio.AioRpcError as failure:
            error = as_error(failure)
        finally:
            self.close(error)

    def _receive(self, response: pb.ConsumeResponse) -> None:
        match response.WhichOneof("kind"):
            case "batch":
                self._listener.delivered(self, response.batch.deliveries)
            case "answer":
                if request := self._unanswered.pop(response.request_id, None):
                    self._listener.answered(request, response.answer.results)
                    if request.is_save:
                        self._end_save(request.leases[0], outcome_of(response.answer.results[0]))
            case "subscribed":
                self._unanswered_flows.discard(response.request_id)
                interval = response.subscribed.heartbeat_interval.ToNanoseconds() / 1e9
                self._silence_limit = _MISSED_HEARTBEATS * interval or self._silence_limit
                self._watch()
                self._listener.subscribed(self, response.subscribed)
            case "revoked":
                self._listener.revoked(response.revoked)
            case "notice":
                self._listener.notice(self, response.notice)
                if response.notice.state == pb.STREAM_STATE_DRAINING:
                    self._retire(None)
                    self._gateways.fail_over(self._endpoint, redial=True)
