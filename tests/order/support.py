"""Events of accounts. The event `a3` is the fourth of account `a`."""

from collections import defaultdict

import pika

from harness.api import OK, ids, pb
from harness.waiting import eventually

ORDER_BLOCKED = pb.STREAM_STATE_ORDER_BLOCKED


def account(event):
    return event.rstrip("0123456789")


def events(accounts, count):
    return [f"{name}{number}" for number in range(count) for name in accounts]


def publish(vhost, queue, names, body=None, keyed=True):
    names = names.split() if isinstance(names, str) else names
    with vhost.channel.connection.channel() as channel:
        channel.tx_select()
        for name in names:
            properties = pika.BasicProperties(
                message_id=name if keyed else None,
                headers={"account": account(name)},
                delivery_mode=2,
            )
            channel.basic_publish("", queue, name if body is None else body, properties)
        channel.tx_commit()
    return names


def take(stream, names):
    """The next deliveries, which must be of these events."""
    deliveries = stream.take(len(names.split()))
    assert ids(deliveries) == names.split()
    return deliveries if len(deliveries) > 1 else deliveries[0]


def finish(stream, names):
    for name in names.split():
        assert stream.ack(take(stream, name)) == [OK]


def by_account(names):
    lines = defaultdict(list)
    for name in names:
        lines[account(name)].append(name)
    return dict(lines)


def lose_after_reading(vhost, queue, count):
    """Does as a reader would that dies with this many messages."""
    with vhost.connect() as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=count)
        deliveries = channel.consume(queue)
        for _ in range(count):
            next(deliveries)
    eventually(lambda: vhost.consumers(queue) == 0, "the consumer to go")
