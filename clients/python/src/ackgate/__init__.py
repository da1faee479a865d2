"""Consume from and publish to RabbitMQ through the ackgate gateway.

This is the asyncio API. `ackgate.blocking` has the same for threads, and `ackgate.testing` runs a
handler with no gateway.
"""

from ackgate._client import Binding, Client, QueueCounts, connect
from ackgate._consumer import Consumer, ManualConsumer
from ackgate._errors import Error, LeaseRevoked, PublishError, PublishOutcome, PublishResult
from ackgate._headers import HeaderValue
from ackgate._lease import Answer, Outcome
from ackgate._message import Message
from ackgate._options import ConnectOptions, ConsumeOptions, Tls
from ackgate._publication import Properties, Publication
from ackgate._scheduled import CancelOutcome
from ackgate._settlement import Action, Discard, Reject, Requeue, Retry, Settlement, Snooze, Verdict
from ackgate._state import ConsumerState, ConsumerStatus

__all__ = [
    "Action",
    "Answer",
    "Binding",
    "CancelOutcome",
    "Client",
    "ConnectOptions",
    "ConsumeOptions",
    "Consumer",
    "ConsumerState",
    "ConsumerStatus",
    "Discard",
    "Error",
    "HeaderValue",
    "LeaseRevoked",
    "ManualConsumer",
    "Message",
    "Outcome",
    "Properties",
    "Publication",
    "PublishError",
    "PublishOutcome",
    "PublishResult",
    "QueueCounts",
    "Reject",
    "Requeue",
    "Retry",
    "Settlement",
    "Snooze",
    "Tls",
    "Verdict",
    "connect",
]
