"""A backlog that does not fit the reader is neither lost, nor dead-lettered, nor reordered."""

import pytest

from harness.api import ids
from harness.waiting import eventually
from order.support import by_account, events, lose_after_reading, publish

BODY = bytes(512 << 10)
# A reader has room for about a dozen such bodies.
SMALL = {"memory_limit": "32MiB", "spill_limit": "0"}


@pytest.mark.matrix
@pytest.mark.parametrize("spill_limit", ["0", "8MiB", "1GiB"])
def test_it_uses_little_of_the_delivery_limit(vhost, start, spill_limit):
    queue = vhost.declare("orders", "quorum", {"x-delivery-limit": 5})
    names = publish(vhost, queue, events("abc", 50), BODY)
    gateway = start({**SMALL, "spill_limit": spill_limit})

    done = gateway.client.subscribe(queue).drain(len(names))

    assert by_account(ids(done)) == by_account(names)


def test_a_classic_queue_through_a_relay(vhost, classic_queue, start):
    names = publish(vhost, classic_queue, events("abc", 20), BODY)
    start(SMALL).client.subscribe(classic_queue).flow(paused=True)

    done = start(SMALL).client.subscribe(classic_queue).drain(len(names))

    assert by_account(ids(done)) == by_account(names)


def test_the_oldest_messages_are_found_behind_more_than_fit(vhost, quorum_queue, start):
    names = publish(vhost, quorum_queue, events("abc", 20), BODY)
    lose_after_reading(vhost, quorum_queue, 50)
    lose_after_reading(vhost, quorum_queue, 5)

    done = start(SMALL).client.subscribe(quorum_queue).drain(len(names))

    assert by_account(ids(done)) == by_account(names)


def test_near_the_delivery_limit_all_of_it_is_dead_lettered(vhost, start):
    queue = vhost.declare("orders", "quorum", {"x-delivery-limit": 4})
    names = publish(vhost, queue, events("abc", 25), BODY)
    for _ in range(2):
        lose_after_reading(vhost, queue, len(names))

    client = start(SMALL).client
    client.subscribe(queue)

    eventually(
        lambda: client.call("GetQueue", queue=queue).dead_lettered == len(names), "every letter"
    )
