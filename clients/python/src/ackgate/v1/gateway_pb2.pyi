from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_OK: _ClassVar[Outcome]
    OUTCOME_LATE: _ClassVar[Outcome]
    OUTCOME_GONE: _ClassVar[Outcome]
    OUTCOME_INVALID: _ClassVar[Outcome]
    OUTCOME_UNAVAILABLE: _ClassVar[Outcome]

class RevokeReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REVOKE_REASON_UNSPECIFIED: _ClassVar[RevokeReason]
    REVOKE_REASON_EXPIRED: _ClassVar[RevokeReason]
    REVOKE_REASON_BROKER_LOST: _ClassVar[RevokeReason]
    REVOKE_REASON_CLAIM_LOST: _ClassVar[RevokeReason]
    REVOKE_REASON_RELEASED: _ClassVar[RevokeReason]

class StreamState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STREAM_STATE_UNSPECIFIED: _ClassVar[StreamState]
    STREAM_STATE_FLOWING: _ClassVar[StreamState]
    STREAM_STATE_DRAINING: _ClassVar[StreamState]
    STREAM_STATE_BROKER_DOWN: _ClassVar[StreamState]
    STREAM_STATE_STORE_DOWN: _ClassVar[StreamState]
    STREAM_STATE_MEMORY_LIMIT: _ClassVar[StreamState]
    STREAM_STATE_BLOCKED: _ClassVar[StreamState]
    STREAM_STATE_AWAITING_CLIENT: _ClassVar[StreamState]
    STREAM_STATE_PAUSED: _ClassVar[StreamState]
    STREAM_STATE_ISOLATING: _ClassVar[StreamState]
    STREAM_STATE_ORDER_BLOCKED: _ClassVar[StreamState]
    STREAM_STATE_BREAKER_OPEN: _ClassVar[StreamState]

class NackAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NACK_ACTION_UNSPECIFIED: _ClassVar[NackAction]
    NACK_ACTION_RETRY: _ClassVar[NackAction]
    NACK_ACTION_REQUEUE: _ClassVar[NackAction]
    NACK_ACTION_REJECT: _ClassVar[NackAction]
    NACK_ACTION_DISCARD: _ClassVar[NackAction]
    NACK_ACTION_SNOOZE: _ClassVar[NackAction]

class PublishOutcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PUBLISH_OUTCOME_UNSPECIFIED: _ClassVar[PublishOutcome]
    PUBLISH_OUTCOME_CONFIRMED: _ClassVar[PublishOutcome]
    PUBLISH_OUTCOME_UNROUTABLE: _ClassVar[PublishOutcome]
    PUBLISH_OUTCOME_REFUSED: _ClassVar[PublishOutcome]
    PUBLISH_OUTCOME_UNKNOWN: _ClassVar[PublishOutcome]
    PUBLISH_OUTCOME_NOT_SENT: _ClassVar[PublishOutcome]

class CancelOutcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CANCEL_OUTCOME_UNSPECIFIED: _ClassVar[CancelOutcome]
    CANCEL_OUTCOME_CANCELLED: _ClassVar[CancelOutcome]
    CANCEL_OUTCOME_TOO_LATE: _ClassVar[CancelOutcome]
    CANCEL_OUTCOME_NOT_FOUND: _ClassVar[CancelOutcome]
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_OK: Outcome
OUTCOME_LATE: Outcome
OUTCOME_GONE: Outcome
OUTCOME_INVALID: Outcome
OUTCOME_UNAVAILABLE: Outcome
REVOKE_REASON_UNSPECIFIED: RevokeReason
REVOKE_REASON_EXPIRED: RevokeReason
REVOKE_REASON_BROKER_LOST: RevokeReason
REVOKE_REASON_CLAIM_LOST: RevokeReason
REVOKE_REASON_RELEASED: RevokeReason
STREAM_STATE_UNSPECIFIED: StreamState
STREAM_STATE_FLOWING: StreamState
STREAM_STATE_DRAINING: StreamState
STREAM_STATE_BROKER_DOWN: StreamState
STREAM_STATE_STORE_DOWN: StreamState
STREAM_STATE_MEMORY_LIMIT: StreamState
STREAM_STATE_BLOCKED: StreamState
STREAM_STATE_AWAITING_CLIENT: StreamState
STREAM_STATE_PAUSED: StreamState
STREAM_STATE_ISOLATING: StreamState
STREAM_STATE_ORDER_BLOCKED: StreamState
STREAM_STATE_BREAKER_OPEN: StreamState
NACK_ACTION_UNSPECIFIED: NackAction
NACK_ACTION_RETRY: NackAction
NACK_ACTION_REQUEUE: NackAction
NACK_ACTION_REJECT: NackAction
NACK_ACTION_DISCARD: NackAction
NACK_ACTION_SNOOZE: NackAction
PUBLISH_OUTCOME_UNSPECIFIED: PublishOutcome
PUBLISH_OUTCOME_CONFIRMED: PublishOutcome
PUBLISH_OUTCOME_UNROUTABLE: PublishOutcome
PUBLISH_OUTCOME_REFUSED: PublishOutcome
PUBLISH_OUTCOME_UNKNOWN: PublishOutcome
PUBLISH_OUTCOME_NOT_SENT: PublishOutcome
CANCEL_OUTCOME_UNSPECIFIED: CancelOutcome
CANCEL_OUTCOME_CANCELLED: CancelOutcome
CANCEL_OUTCOME_TOO_LATE: CancelOutcome
CANCEL_OUTCOME_NOT_FOUND: CancelOutcome

class AmqpMessage(_message.Message):
    __slots__ = ("body", "message_id", "correlation_id", "content_type", "content_encoding", "type", "reply_to", "app_id", "user_id", "headers", "priority", "timestamp", "ttl", "transient")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: HeaderValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[HeaderValue, _Mapping]] = ...) -> None: ...
    BODY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    CORRELATION_ID_FIELD_NUMBER: _ClassVar[int]
    CONTENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_ENCODING_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    REPLY_TO_FIELD_NUMBER: _ClassVar[int]
    APP_ID_FIELD_NUMBER: _ClassVar[int]
    USER_ID_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    TRANSIENT_FIELD_NUMBER: _ClassVar[int]
    body: bytes
    message_id: str
    correlation_id: str
    content_type: str
    content_encoding: str
    type: str
    reply_to: str
    app_id: str
    user_id: str
    headers: _containers.MessageMap[str, HeaderValue]
    priority: int
    timestamp: int
    ttl: _duration_pb2.Duration
    transient: bool
    def __init__(self, body: _Optional[bytes] = ..., message_id: _Optional[str] = ..., correlation_id: _Optional[str] = ..., content_type: _Optional[str] = ..., content_encoding: _Optional[str] = ..., type: _Optional[str] = ..., reply_to: _Optional[str] = ..., app_id: _Optional[str] = ..., user_id: _Optional[str] = ..., headers: _Optional[_Mapping[str, HeaderValue]] = ..., priority: _Optional[int] = ..., timestamp: _Optional[int] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., transient: bool = ...) -> None: ...

class HeaderValue(_message.Message):
    __slots__ = ("string_value", "bytes_value", "int_value", "double_value", "bool_value", "timestamp_value", "decimal_value", "list_value", "table_value")
    STRING_VALUE_FIELD_NUMBER: _ClassVar[int]
    BYTES_VALUE_FIELD_NUMBER: _ClassVar[int]
    INT_VALUE_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VALUE_FIELD_NUMBER: _ClassVar[int]
    BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_VALUE_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_VALUE_FIELD_NUMBER: _ClassVar[int]
    LIST_VALUE_FIELD_NUMBER: _ClassVar[int]
    TABLE_VALUE_FIELD_NUMBER: _ClassVar[int]
    string_value: str
    bytes_value: bytes
    int_value: int
    double_value: float
    bool_value: bool
    timestamp_value: int
    decimal_value: str
    list_value: HeaderList
    table_value: HeaderTable
    def __init__(self, string_value: _Optional[str] = ..., bytes_value: _Optional[bytes] = ..., int_value: _Optional[int] = ..., double_value: _Optional[float] = ..., bool_value: bool = ..., timestamp_value: _Optional[int] = ..., decimal_value: _Optional[str] = ..., list_value: _Optional[_Union[HeaderList, _Mapping]] = ..., table_value: _Optional[_Union[HeaderTable, _Mapping]] = ...) -> None: ...

class HeaderList(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[HeaderValue]
    def __init__(self, values: _Optional[_Iterable[_Union[HeaderValue, _Mapping]]] = ...) -> None: ...

class HeaderTable(_message.Message):
    __slots__ = ("fields",)
    class FieldsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: HeaderValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[HeaderValue, _Mapping]] = ...) -> None: ...
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    fields: _containers.MessageMap[str, HeaderValue]
    def __init__(self, fields: _Optional[_Mapping[str, HeaderValue]] = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("lease_id", "message", "exchange", "routing_key", "attempt", "redelivered", "last_failure", "dedup_key", "order_key", "checkpoint", "fence")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    REDELIVERED_FIELD_NUMBER: _ClassVar[int]
    LAST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    DEDUP_KEY_FIELD_NUMBER: _ClassVar[int]
    ORDER_KEY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    message: AmqpMessage
    exchange: str
    routing_key: str
    attempt: int
    redelivered: bool
    last_failure: str
    dedup_key: str
    order_key: str
    checkpoint: bytes
    fence: int
    def __init__(self, lease_id: _Optional[str] = ..., message: _Optional[_Union[AmqpMessage, _Mapping]] = ..., exchange: _Optional[str] = ..., routing_key: _Optional[str] = ..., attempt: _Optional[int] = ..., redelivered: bool = ..., last_failure: _Optional[str] = ..., dedup_key: _Optional[str] = ..., order_key: _Optional[str] = ..., checkpoint: _Optional[bytes] = ..., fence: _Optional[int] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("max_attempts", "delays")
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    DELAYS_FIELD_NUMBER: _ClassVar[int]
    max_attempts: int
    delays: _containers.RepeatedCompositeFieldContainer[_duration_pb2.Duration]
    def __init__(self, max_attempts: _Optional[int] = ..., delays: _Optional[_Iterable[_Union[_duration_pb2.Duration, _Mapping]]] = ...) -> None: ...

class LeaseResult(_message.Message):
    __slots__ = ("lease_id", "outcome", "time_left")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    TIME_LEFT_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    outcome: Outcome
    time_left: _duration_pb2.Duration
    def __init__(self, lease_id: _Optional[str] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., time_left: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ConsumeRequest(_message.Message):
    __slots__ = ("subscribe", "ack", "nack", "extend", "flow", "heartbeat", "request_id")
    SUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    ACK_FIELD_NUMBER: _ClassVar[int]
    NACK_FIELD_NUMBER: _ClassVar[int]
    EXTEND_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    subscribe: Subscribe
    ack: AckRequest
    nack: NackRequest
    extend: ExtendRequest
    flow: Flow
    heartbeat: Heartbeat
    request_id: int
    def __init__(self, subscribe: _Optional[_Union[Subscribe, _Mapping]] = ..., ack: _Optional[_Union[AckRequest, _Mapping]] = ..., nack: _Optional[_Union[NackRequest, _Mapping]] = ..., extend: _Optional[_Union[ExtendRequest, _Mapping]] = ..., flow: _Optional[_Union[Flow, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., request_id: _Optional[int] = ...) -> None: ...

class ConsumeResponse(_message.Message):
    __slots__ = ("subscribed", "batch", "answer", "revoked", "notice", "heartbeat", "request_id")
    SUBSCRIBED_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    subscribed: Subscribed
    batch: DeliveryBatch
    answer: ResultBatch
    revoked: Revoked
    notice: Notice
    heartbeat: Heartbeat
    request_id: int
    def __init__(self, subscribed: _Optional[_Union[Subscribed, _Mapping]] = ..., batch: _Optional[_Union[DeliveryBatch, _Mapping]] = ..., answer: _Optional[_Union[ResultBatch, _Mapping]] = ..., revoked: _Optional[_Union[Revoked, _Mapping]] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., request_id: _Optional[int] = ...) -> None: ...

class Subscribe(_message.Message):
    __slots__ = ("queue", "client_id", "prefetch", "prefetch_bytes", "lease_duration", "linger", "max_response_bytes", "auto_ack", "retry")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_BYTES_FIELD_NUMBER: _ClassVar[int]
    LEASE_DURATION_FIELD_NUMBER: _ClassVar[int]
    LINGER_FIELD_NUMBER: _ClassVar[int]
    MAX_RESPONSE_BYTES_FIELD_NUMBER: _ClassVar[int]
    AUTO_ACK_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    queue: str
    client_id: str
    prefetch: int
    prefetch_bytes: int
    lease_duration: _duration_pb2.Duration
    linger: _duration_pb2.Duration
    max_response_bytes: int
    auto_ack: bool
    retry: RetryPolicy
    def __init__(self, queue: _Optional[str] = ..., client_id: _Optional[str] = ..., prefetch: _Optional[int] = ..., prefetch_bytes: _Optional[int] = ..., lease_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., linger: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_response_bytes: _Optional[int] = ..., auto_ack: bool = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ...) -> None: ...

class Flow(_message.Message):
    __slots__ = ("prefetch", "paused")
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    prefetch: int
    paused: bool
    def __init__(self, prefetch: _Optional[int] = ..., paused: bool = ...) -> None: ...

class Subscribed(_message.Message):
    __slots__ = ("prefetch", "paused", "lease_duration", "max_hold", "max_attempts", "heartbeat_interval", "grace")
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    LEASE_DURATION_FIELD_NUMBER: _ClassVar[int]
    MAX_HOLD_FIELD_NUMBER: _ClassVar[int]
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    GRACE_FIELD_NUMBER: _ClassVar[int]
    prefetch: int
    paused: bool
    lease_duration: _duration_pb2.Duration
    max_hold: _duration_pb2.Duration
    max_attempts: int
    heartbeat_interval: _duration_pb2.Duration
    grace: _duration_pb2.Duration
    def __init__(self, prefetch: _Optional[int] = ..., paused: bool = ..., lease_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_hold: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_attempts: _Optional[int] = ..., heartbeat_interval: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., grace: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class DeliveryBatch(_message.Message):
    __slots__ = ("deliveries",)
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    def __init__(self, deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ...) -> None: ...

class ResultBatch(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[LeaseResult]
    def __init__(self, results: _Optional[_Iterable[_Union[LeaseResult, _Mapping]]] = ...) -> None: ...

class Revoked(_message.Message):
    __slots__ = ("lease_ids", "reason")
    LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    lease_ids: _containers.RepeatedScalarFieldContainer[str]
    reason: RevokeReason
    def __init__(self, lease_ids: _Optional[_Iterable[str]] = ..., reason: _Optional[_Union[RevokeReason, str]] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("state", "detail")
    STATE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    state: StreamState
    detail: str
    def __init__(self, state: _Optional[_Union[StreamState, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LeaseRequest(_message.Message):
    __slots__ = ("queue", "client_id", "max_messages", "prefetch", "lease_duration", "wait", "max_response_bytes", "retry")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_FIELD_NUMBER: _ClassVar[int]
    LEASE_DURATION_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    MAX_RESPONSE_BYTES_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    queue: str
    client_id: str
    max_messages: int
    prefetch: int
    lease_duration: _duration_pb2.Duration
    wait: _duration_pb2.Duration
    max_response_bytes: int
    retry: RetryPolicy
    def __init__(self, queue: _Optional[str] = ..., client_id: _Optional[str] = ..., max_messages: _Optional[int] = ..., prefetch: _Optional[int] = ..., lease_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., wait: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_response_bytes: _Optional[int] = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ...) -> None: ...

class LeaseResponse(_message.Message):
    __slots__ = ("deliveries", "lease_duration", "max_hold", "max_attempts")
    DELIVERIES_FIELD_NUMBER: _ClassVar[int]
    LEASE_DURATION_FIELD_NUMBER: _ClassVar[int]
    MAX_HOLD_FIELD_NUMBER: _ClassVar[int]
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    deliveries: _containers.RepeatedCompositeFieldContainer[Delivery]
    lease_duration: _duration_pb2.Duration
    max_hold: _duration_pb2.Duration
    max_attempts: int
    def __init__(self, deliveries: _Optional[_Iterable[_Union[Delivery, _Mapping]]] = ..., lease_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_hold: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_attempts: _Optional[int] = ...) -> None: ...

class AckRequest(_message.Message):
    __slots__ = ("queue", "lease_ids", "multiple", "publications")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    PUBLICATIONS_FIELD_NUMBER: _ClassVar[int]
    queue: str
    lease_ids: _containers.RepeatedScalarFieldContainer[str]
    multiple: bool
    publications: _containers.RepeatedCompositeFieldContainer[Publication]
    def __init__(self, queue: _Optional[str] = ..., lease_ids: _Optional[_Iterable[str]] = ..., multiple: bool = ..., publications: _Optional[_Iterable[_Union[Publication, _Mapping]]] = ...) -> None: ...

class AckResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[LeaseResult]
    def __init__(self, results: _Optional[_Iterable[_Union[LeaseResult, _Mapping]]] = ...) -> None: ...

class NackRequest(_message.Message):
    __slots__ = ("queue", "lease_ids", "multiple", "action", "delay", "reason", "checkpoint")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    MULTIPLE_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    DELAY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    queue: str
    lease_ids: _containers.RepeatedScalarFieldContainer[str]
    multiple: bool
    action: NackAction
    delay: _duration_pb2.Duration
    reason: str
    checkpoint: bytes
    def __init__(self, queue: _Optional[str] = ..., lease_ids: _Optional[_Iterable[str]] = ..., multiple: bool = ..., action: _Optional[_Union[NackAction, str]] = ..., delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., reason: _Optional[str] = ..., checkpoint: _Optional[bytes] = ...) -> None: ...

class NackResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[LeaseResult]
    def __init__(self, results: _Optional[_Iterable[_Union[LeaseResult, _Mapping]]] = ...) -> None: ...

class ExtendRequest(_message.Message):
    __slots__ = ("queue", "lease_ids", "lease_duration", "checkpoint")
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    LEASE_DURATION_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    queue: str
    lease_ids: _containers.RepeatedScalarFieldContainer[str]
    lease_duration: _duration_pb2.Duration
    checkpoint: bytes
    def __init__(self, queue: _Optional[str] = ..., lease_ids: _Optional[_Iterable[str]] = ..., lease_duration: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., checkpoint: _Optional[bytes] = ...) -> None: ...

class ExtendResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[LeaseResult]
    def __init__(self, results: _Optional[_Iterable[_Union[LeaseResult, _Mapping]]] = ...) -> None: ...

class PublishRequest(_message.Message):
    __slots__ = ("publications", "allow_unroutable", "ordered")
    PUBLICATIONS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_UNROUTABLE_FIELD_NUMBER: _ClassVar[int]
    ORDERED_FIELD_NUMBER: _ClassVar[int]
    publications: _containers.RepeatedCompositeFieldContainer[Publication]
    allow_unroutable: bool
    ordered: bool
    def __init__(self, publications: _Optional[_Iterable[_Union[Publication, _Mapping]]] = ..., allow_unroutable: bool = ..., ordered: bool = ...) -> None: ...

class Publication(_message.Message):
    __slots__ = ("exchange", "routing_key", "message", "delay", "deliver_at")
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DELAY_FIELD_NUMBER: _ClassVar[int]
    DELIVER_AT_FIELD_NUMBER: _ClassVar[int]
    exchange: str
    routing_key: str
    message: AmqpMessage
    delay: _duration_pb2.Duration
    deliver_at: _timestamp_pb2.Timestamp
    def __init__(self, exchange: _Optional[str] = ..., routing_key: _Optional[str] = ..., message: _Optional[_Union[AmqpMessage, _Mapping]] = ..., delay: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., deliver_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class PublishResponse(_message.Message):
    __slots__ = ("results", "all_confirmed")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    ALL_CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[PublishResult]
    all_confirmed: bool
    def __init__(self, results: _Optional[_Iterable[_Union[PublishResult, _Mapping]]] = ..., all_confirmed: bool = ...) -> None: ...

class PublishResult(_message.Message):
    __slots__ = ("message_id", "outcome", "detail")
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    message_id: str
    outcome: PublishOutcome
    detail: str
    def __init__(self, message_id: _Optional[str] = ..., outcome: _Optional[_Union[PublishOutcome, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class CancelScheduledRequest(_message.Message):
    __slots__ = ("exchange", "routing_key", "message_ids")
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_IDS_FIELD_NUMBER: _ClassVar[int]
    exchange: str
    routing_key: str
    message_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, exchange: _Optional[str] = ..., routing_key: _Optional[str] = ..., message_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class CancelScheduledResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[CancelResult]
    def __init__(self, results: _Optional[_Iterable[_Union[CancelResult, _Mapping]]] = ...) -> None: ...

class CancelResult(_message.Message):
    __slots__ = ("message_id", "outcome")
    MESSAGE_ID_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    message_id: str
    outcome: CancelOutcome
    def __init__(self, message_id: _Optional[str] = ..., outcome: _Optional[_Union[CancelOutcome, str]] = ...) -> None: ...

class DeclareQueueRequest(_message.Message):
    __slots__ = ("queue", "arguments", "bindings")
    class ArgumentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: HeaderValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[HeaderValue, _Mapping]] = ...) -> None: ...
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    BINDINGS_FIELD_NUMBER: _ClassVar[int]
    queue: str
    arguments: _containers.MessageMap[str, HeaderValue]
    bindings: _containers.RepeatedCompositeFieldContainer[Binding]
    def __init__(self, queue: _Optional[str] = ..., arguments: _Optional[_Mapping[str, HeaderValue]] = ..., bindings: _Optional[_Iterable[_Union[Binding, _Mapping]]] = ...) -> None: ...

class Binding(_message.Message):
    __slots__ = ("exchange", "exchange_type", "routing_key", "arguments")
    class ArgumentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: HeaderValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[HeaderValue, _Mapping]] = ...) -> None: ...
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_TYPE_FIELD_NUMBER: _ClassVar[int]
    ROUTING_KEY_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    exchange: str
    exchange_type: str
    routing_key: str
    arguments: _containers.MessageMap[str, HeaderValue]
    def __init__(self, exchange: _Optional[str] = ..., exchange_type: _Optional[str] = ..., routing_key: _Optional[str] = ..., arguments: _Optional[_Mapping[str, HeaderValue]] = ...) -> None: ...

class DeclareQueueResponse(_message.Message):
    __slots__ = ("created", "differences")
    CREATED_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCES_FIELD_NUMBER: _ClassVar[int]
    created: bool
    differences: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, created: bool = ..., differences: _Optional[_Iterable[str]] = ...) -> None: ...

class GetQueueRequest(_message.Message):
    __slots__ = ("queue",)
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    queue: str
    def __init__(self, queue: _Optional[str] = ...) -> None: ...

class GetQueueResponse(_message.Message):
    __slots__ = ("ready", "retrying", "dead_lettered", "consumers")
    READY_FIELD_NUMBER: _ClassVar[int]
    RETRYING_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTERED_FIELD_NUMBER: _ClassVar[int]
    CONSUMERS_FIELD_NUMBER: _ClassVar[int]
    ready: int
    retrying: int
    dead_lettered: int
    consumers: int
    def __init__(self, ready: _Optional[int] = ..., retrying: _Optional[int] = ..., dead_lettered: _Optional[int] = ..., consumers: _Optional[int] = ...) -> None: ...
