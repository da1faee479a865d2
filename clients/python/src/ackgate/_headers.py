"""AMQP field values, to and from Python's own."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, TypeAlias

from ackgate.v1 import gateway_pb2 as pb

HeaderValue: TypeAlias = (
    str
    | bytes
    | int
    | float
    | bool
    | datetime
    | Decimal
    | Sequence["HeaderValue"]
    | Mapping[str, "HeaderValue"]
    | None
)

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def decode_table(fields: Mapping[str, pb.HeaderValue]) -> dict[str, Any]:
    return {name: _decode(value) for name, value in fields.items()}


def encode_table(fields: Mapping[str, HeaderValue]) -> dict[str, pb.HeaderValue]:
    return {name: _encode(name, value) for name, value in fields.items()}


def _decode(value: pb.HeaderValue) -> Any:
    match kind := value.WhichOneof("kind"):
        case None:
            return None
        case "timestamp_value":
            try:
                return _EPOCH + timedelta(seconds=value.timestamp_value)
            except OverflowError:
                return value.timestamp_value
        case "decimal_value":
            return Decimal(value.decimal_value)
        case "list_value":
            return [_decode(item) for item in value.list_value.values]
        case "table_value":
            return decode_table(value.table_value.fields)
    return getattr(value, kind)


def _encode(name: str, value: object) -> pb.HeaderValue:
    match value:
        case None:
            return pb.HeaderValue()
        case str():
            return pb.HeaderValue(string_value=value)
        case bytes() | bytearray() | memoryview():
            return pb.HeaderValue(bytes_value=bytes(value))
        case bool():
            return pb.HeaderValue(bool_value=value)
        case int():
            if not -(2**63) <= value < 2**63:
                raise ValueError(f"header {name!r} does not fit a signed 64-bit integer")
            return pb.HeaderValue(int_value=value)
        case float():
            return pb.HeaderValue(double_value=value)
        case datetime():
            if value.timestamp() < 0:
                raise ValueError(f"header {name!r} is before 1970, which AMQP cannot carry")
            return pb.HeaderValue(timestamp_value=int(value.timestamp()))
        case Decimal():
            return pb.HeaderValue(decimal_value=f"{value:f}")
        case Mapping():
            return pb.HeaderValue(table_value=pb.HeaderTable(fields=encode_table(value)))
        case Sequence():
            values = [_encode(name, item) for item in value]
            return pb.HeaderValue(list_value=pb.HeaderList(values=values))
    raise TypeError(f"header {name!r} is a {type(value).__name__}, which AMQP cannot carry")
