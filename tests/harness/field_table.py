"""AMQP field tables as bytes, for the types and shapes that pika cannot write or tell apart."""

import struct
from collections.abc import Mapping
from unittest.mock import patch

import pika

from harness.broker import Vhost

FRAME_MAX = 131_072


def sized(tag: bytes, content: bytes) -> bytes:
    return tag + struct.pack(">I", len(content)) + content


def field(name: str, value: bytes) -> bytes:
    return bytes([len(name.encode())]) + name.encode() + value


def table(fields: Mapping[str, bytes]) -> bytes:
    return sized(b"F", b"".join(field(name, fields[name]) for name in sorted(fields)))


def nested(depth: int, container: str = "table") -> bytes:
    value = sized(b"S", b"core")
    for _ in range(depth):
        value = table({"in": value}) if container == "table" else sized(b"A", value)
    return value


_SCALARS = {
    "bool": b"t\x01",
    "i8": b"b" + struct.pack(">b", -128),
    "u8": b"B" + struct.pack(">B", 255),
    "i16": b"s" + struct.pack(">h", -32768),
    "u16": b"u" + struct.pack(">H", 65535),
    "i32": b"I" + struct.pack(">i", -(2**31)),
    "u32": b"i" + struct.pack(">I", 2**32 - 1),
    "i64": b"l" + struct.pack(">q", 2**53 + 1),
    "small-i64": b"l" + struct.pack(">q", 1),
    "f32": b"f" + struct.pack(">f", 1.5),
    "f64": b"d" + struct.pack(">d", 0.1),
    "decimal": b"D" + struct.pack(">BI", 2, 1250),
    "text": sized(b"S", "größe".encode()),
    "binary-text": sized(b"S", b"\xc3\x28"),
    "bytes": sized(b"x", b"plain"),
    "time": b"T" + struct.pack(">Q", 1_700_000_000),
    "void": b"V",
}
EVERY_TYPE = {
    **_SCALARS,
    "list": sized(b"A", b"".join(_SCALARS.values())),
    "table": table({**_SCALARS, "inner": table(_SCALARS)}),
}


class _Encoded(pika.BasicProperties):  # type: ignore[misc]
    def __init__(self, headers: Mapping[str, bytes], message_id: str) -> None:
        super().__init__()
        flags = self.FLAG_HEADERS | self.FLAG_DELIVERY_MODE | self.FLAG_MESSAGE_ID
        persistent = b"\x02"
        self.pieces = [struct.pack(">H", flags), table(headers)[1:], persistent]
        self.pieces.append(field(message_id, b""))

    def encode(self) -> list[bytes]:
        return list(self.pieces)


class _Undecoded(pika.BasicProperties):  # type: ignore[misc]
    def decode(self, encoded: bytes, offset: int = 0) -> None:
        self.raw = bytes(encoded[offset:])


def publish_encoded(
    vhost: Vhost, queue: str, headers: Mapping[str, bytes], message_id: str, body: bytes = b""
) -> None:
    vhost.channel.basic_publish("", queue, body, _Encoded(headers, message_id), mandatory=True)


def frame_filler(spare: int, message_id: str) -> dict[str, bytes]:
    """Headers with which `publish_encoded` sends a frame that many bytes under frame_max."""
    empty = b"".join(_Encoded({"filler": sized(b"S", b"")}, message_id).encode())
    envelope = 8 + 12  # the frame's own bytes; class, weight and body size
    return {"filler": sized(b"S", b"x" * (FRAME_MAX - spare - envelope - len(empty)))}


def take_encoded(vhost: Vhost, queue: str) -> bytes:
    """Takes a message, and returns its properties as the broker sent them."""
    with patch.dict(pika.spec.props, {pika.BasicProperties.INDEX: _Undecoded}):
        return bytes(vhost.take_one(queue).properties.raw)
