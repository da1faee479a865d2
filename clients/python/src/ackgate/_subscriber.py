"""Keeps one stream delivering to a consumer, at whichever gateway works."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from ackgate._dispatcher import Dispatcher
from ackgate._errors import Error, is_stopping
from ackgate._gateways import Gateways
from ackgate._lease_manager import LeaseManager
from ackgate._log import log
from ackgate._request import Request, Results
from ackgate._settlement import REQUEUE
from ackgate._state import ConsumerState, state_after
from ackgate._stream import Stream
from ackgate.v1 import gateway_pb2 as pb

# After a stream has lasted this long, the pauses between reconnections start short again.
_STABLE_STREAM_AGE = 5.0
_ROUTINE_STATES = pb.STREAM_STATE_FLOWING, pb.STREAM_STATE_DRAINING, pb.STREAM_STATE_ISOLATING


class Subscriber:
    """It passes what the streams receive to the lease manager and the dispatcher."""

    def __init__(
        self,
        gateways: Gateways,
        subscribe: pb.Subscribe,
        leases: LeaseManager,
        dispatcher: Dispatcher,
        stopping: asyncio.Event,
    ) -> None:
        self._gateways = gateways
        self._subscribe = subscribe
        self._leases = leases
        self._dispatcher = dispatcher
        self._stopping = stopping
        # The one that delivers, and any older ones that are draining.
        self._streams: list[Stream] = []
        self._flow_changed = asyncio.Event()
        self.state = ConsumerState("connecting")

    @property
    def flow_answered(self) -> bool:
        return all(stream.flow_answered for stream in self._streams)

    async def run(self, is_fatal: Callable[[Error], bool]) -> None:
        """Reconnects until it is cancelled, or raises a fatal error."""
        backoff = self._gateways.backoff()
        while True:
            # Pending acks go first, or the new stream could deliver their messages again.
            await self._leases.tried()
            if self._stopping.is_set():
                return
            if self._dispatcher.paused:
                # A stream cannot begin paused, so it would be handed messages only to return them.
                self._flow_changed.clear()
                await self._flow_changed.wait()
                continue
            self._subscribe.prefetch = self._dispatcher.prefetch
            stream = Stream(self._gateways, self._subscribe, self)
            self._streams.append(stream)
            opened_at = time.monotonic()
            await stream.retired.wait()
            if stream.error:
                self.state = ConsumerState("connecting", detail=str(stream.error))
            self._dispatcher.requeue_waiting()
            if stream.refused_follow_ups:
                self._leases.known_routes.forget()
            elif stream.error and is_fatal(stream.error):
                raise stream.error
            draining = not stream.error or is_stopping(stream.error)
            if not draining:
                queue = self._subscribe.queue
                log.warning("%r at %s: %s; retrying", queue, stream.address, stream.error)
            if time.monotonic() - opened_at >= _STABLE_STREAM_AGE:
                backoff.reset()
            await backoff.pause(stopping=draining)

    def update_flow(self) -> None:
        """Sends the dispatcher's prefetch, and whether the consumer is paused or stopping."""
        self._flow_changed.set()
        for stream in self._streams:
            if not stream.retired.is_set():
                stream.flow(self._dispatcher.prefetch, paused=not self._dispatcher.accepting)

    def close(self) -> None:
        for stream in self._streams.copy():
            stream.close()

    # The methods of StreamListener.

    def subscribed(self, stream: Stream, settings: pb.Subscribed) -> None:
        if not stream.retired.is_set():
            self._dispatcher.set_granted_prefetch(settings.prefetch)
            if self.state.status == "connecting":
                self.state = ConsumerState("flowing")

    def delivered(self, stream: Stream, deliveries: Sequence[pb.Delivery]) -> None:
        messages = self._leases.hold(stream, deliveries)
        if not self._dispatcher.accepting or stream.retired.is_set():
            for message in messages:
                message._settle(REQUEUE)
        else:
            self._dispatcher.offer(messages)

    def answered(self, request: Request, results: Results) -> None:
        self._leases.answered(request, results)

    def revoked(self, revoked: pb.Revoked) -> None:
        reason = _name(pb.RevokeReason, revoked.reason)
        self._leases.revoke_ids(revoked.lease_ids, f"was revoked ({reason})")

    def notice(self, stream: Stream, notice: pb.Notice) -> None:
        if not stream.retired.is_set():
            self.state = state_after(notice)
        level = logging.INFO if notice.state in _ROUTINE_STATES else logging.WARNING
        queue, state = self._subscribe.queue, _name(pb.StreamState, notice.state)
        log.log(level, "%r at %s is %s: %s", queue, stream.address, state, notice.detail)

    def has_leases(self, stream: Stream) -> bool:
        return self._leases.holds_any_from(stream)

    def ended(self, stream: Stream) -> None:
        self._streams.remove(stream)
        self._leases.stream_ended(stream)


def _name(enum: Any, value: int) -> str:
    """An enum's value without its prefix. A newer gateway may send one that has no name here."""
    return str(enum.Name(value).split("_", 2)[2] if value in enum.values() else value)
