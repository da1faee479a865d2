"""The gateways' addresses, the choice among them, and unary calls."""

import asyncio
import logging
import os
import random
import re
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import grpc

from ackgate._errors import Error, is_refusal
from ackgate._options import MAX_RESPONSE_BYTES, ConnectOptions, Tls, check_names, check_positive
from ackgate.v1.gateway_pb2_grpc import GatewayServiceStub

log = logging.getLogger("ackgate")

_TRY_TIMEOUT = 15.0
# gRPC would take these for host names, and retry them for ever.
_URL = re.compile(r"(amqp|http|grpc)s?://")

_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    # gRPC's own delay grows to two minutes, which outlasts any lease.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
]


def _credentials(tls: Tls | bool) -> grpc.ChannelCredentials | None:
    if not tls:
        return None
    files = Tls() if tls is True else tls
    paths = files.ca_file, files.key_file, files.cert_file
    return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))


def as_error(error: grpc.aio.AioRpcError) -> Error:
    return Error(error.code(), error.details() or "")


class Backoff:
    """Lets each address be tried at once, and pauses between rounds."""

    def __init__(self, addresses: int, longest: float = 5.0) -> None:
        self._addresses = addresses
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._failures = 0
        self._delay = 0.1

    async def pause(self) -> None:
        self._failures += 1
        if self._failures % self._addresses == 0:
            await asyncio.sleep(self._delay * random.uniform(0.5, 1))
            self._delay = min(self._delay * 2, self._longest)


class Connection:
    def __init__(self, addresses: str | Sequence[str], options: ConnectOptions) -> None:
        check_names(options, ConnectOptions)
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        self.addresses = list(dict.fromkeys(address.strip() for address in listed))
        if not self.addresses or not all(a and not _URL.match(a) for a in self.addresses):
            raise ValueError("expected the gateways' addresses as host:port, with no scheme")
        self.address = self.addresses[0]
        self.client_id = options.get("client_id", f"{socket.gethostname()}-{os.getpid()}")
        self.timeout = check_positive("timeout", options.get("timeout", 30.0))
        token = options.get("token")
        if token and not re.fullmatch(r"[ -~]+", token):
            raise ValueError("the token must be printable ASCII; does it end in a newline?")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = _credentials(options.get("tls", False))
        self._channels: list[grpc.aio.Channel] = []
        self._stubs: dict[str, GatewayServiceStub] = {}
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise RuntimeError("the client is closed")

    def stub(self, address: str) -> Any:
        self.check_open()
        if address not in self._stubs:
            channel = (
                grpc.aio.secure_channel(address, self._credentials, _CHANNEL_OPTIONS)
                if self._credentials
                else grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)
            )
            self._channels.append(channel)
            self._stubs[address] = GatewayServiceStub(channel)
        return self._stubs[address]

    def move_on_from(self, address: str) -> None:
        """Many calls see one failure, and only the first of them moves the client."""
        if address == self.address:
            following = self.addresses.index(address) + 1
            self.address = self.addresses[following % len(self.addresses)]

    def backoff(self, longest: float = 5.0) -> Backoff:
        return Backoff(len(self.addresses), longest)

    async def try_call(self, method: str, request: object, timeout: float) -> Any:
        """Makes one call at the current address, and moves on if another might do better."""
        address = self.address
        call = getattr(self.stub(address), method)
        try:
            return await call(request, timeout=timeout, metadata=self.metadata)
        except grpc.aio.AioRpcError as failure:
            error = as_error(failure)
        if not is_refusal(error):
            self.move_on_from(address)
        raise error

    async def call(
        self, method: str, request: object, *, wait: float = 0, timeout: float | None = None
    ) -> Any:
        """Tries across the addresses until `timeout`. A long poll adds its `wait`."""
        deadline = time.monotonic() + wait + (self.timeout if timeout is None else timeout)
        backoff = self.backoff(longest=1)
        while True:
            limit = min(wait + _TRY_TIMEOUT, deadline - time.monotonic())
            try:
                return await self.try_call(method, request, limit)
            except Error as error:
                if is_refusal(error):
                    raise
                await backoff.pause()
                if time.monotonic() >= deadline:
                    raise

    async def close(self) -> None:
        self._closed = True
        for channel in self._channels:
            await channel.close()
