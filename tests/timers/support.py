"""What the tests of long jobs, waits, scheduled messages and follow-ups share."""

from harness.api import pb, publication
from harness.waiting import eventually
from operating.support import Commands

TIMERS = "ackgate.timers"
# What the manual gave before there were timers.
WITHOUT_TIMERS = {
    "configure": r"^orders\.(retry\..+|dlq)$",
    "write": r"^amq\.default$",
    "read": r"^orders(\.retry\..+|\.dlq)?$",
}

CANCELLED = pb.CANCEL_OUTCOME_CANCELLED
TOO_LATE = pb.CANCEL_OUTCOME_TOO_LATE
NOT_FOUND = pb.CANCEL_OUTCOME_NOT_FOUND


def commands(gateway):
    return Commands("--gateway", gateway.address)


def await_detached(gateway, queue, count=1):
    eventually(lambda: commands(gateway).queue(queue)["detached"] == count, "detached leases")


def schedule(client, queue, message_id, delay, body=b"", **options):
    response = client.publish(
        publication(queue, body, message_id=message_id, delay=delay, **options)
    )
    assert response.all_confirmed, response


def cancel(client, routing_key, *message_ids, exchange=""):
    response = client.call(
        "CancelScheduled", exchange=exchange, routing_key=routing_key, message_ids=message_ids
    )
    assert [result.message_id for result in response.results] == list(message_ids)
    return [result.outcome for result in response.results]


def await_empty_timers(vhost):
    """No message is in the timer queue or its steps, ready or unacked, twice in a row."""

    def is_empty():
        queues = vhost.broker.api("GET", "queues", vhost.name)
        own = [one for one in queues if one["name"].startswith(TIMERS)]
        waiting = [one for one in own if not one["name"].endswith(".dlq")]
        return all(one.get("messages") == 0 == vhost.ready(one["name"]) for one in waiting)

    eventually(lambda: is_empty() and is_empty(), "the timer queues to be empty")


def ids_until_marker(vhost, queue):
    """Empties the queue, and returns its messages' IDs."""
    vhost.publish(queue, message_id="marker")
    return list(iter(lambda: vhost.take_one(queue).properties.message_id, "marker"))
