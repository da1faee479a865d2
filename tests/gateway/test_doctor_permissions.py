"""`doctor` fails on what serving needs, and only warns of what it can do without."""

import pytest

from harness.doctor import broker_findings


@pytest.fixture
def findings(vhost, classic_queue, tmp_path):
    def run(dead_letter="queue", **permissions):
        url = vhost.url(vhost.create_user(**permissions), "secret")
        settings = {"dead_letter": dead_letter}
        return broker_findings(tmp_path, classic_queue, amqp_url=url, defaults=settings)

    return run


@pytest.mark.parametrize("exists", [False, True])
def test_read_on_the_dead_letter_queue_is_only_for_the_dlq_commands(findings, vhost, exists):
    if exists:
        vhost.declare("orders.dlq", "quorum")

    [finding] = findings(read=r"^orders(\.retry\..+)?$|^ackgate\.timers")

    assert finding.startswith("warning: the dlq commands")
    assert "grant read on orders.dlq" in finding


def test_the_timers_are_optional(findings):
    [finding] = findings(configure="^orders", read="^orders")

    assert finding.startswith("warning: no message can be scheduled")
    assert finding.endswith("grant configure and read on ackgate.timers and ackgate.timers.*")


def test_a_dead_letter_exchange_must_exist_and_be_writable(findings, vhost):
    [missing] = findings("exchange:dead")
    vhost.channel.exchange_declare("dead", "topic", durable=True)
    [closed] = findings("exchange:dead", write=r"^amq\.default$")

    assert missing.startswith("fault")
    assert "no exchange 'dead'" in missing
    assert closed.startswith("fault")
    assert closed.endswith("grant write on dead")
    assert findings("exchange:dead") == []


def test_the_brokers_own_dead_lettering_needs_more_for_retried_messages(findings):
    [finding] = findings("broker", write=r"^amq\.default$")

    assert finding.startswith("warning: messages that were retried will end in orders.dlq")
    assert findings("broker") == []


def test_an_ordered_queue_needs_its_lock_and_no_retry_queues(vhost, classic_queue, tmp_path):
    def findings(configure):
        url = vhost.url(vhost.create_user(configure=rf"{configure}|^ackgate\.timers"), "secret")
        settings = {"order_key": "queue"}
        return broker_findings(tmp_path, classic_queue, amqp_url=url, defaults=settings)

    [finding] = findings(r"^orders(\.dlq|\.retry\.(lock|trial.*))?$")

    assert finding.startswith("fault")
    assert finding.endswith("orders.retry.reader")
    assert findings(r"^orders(\.dlq|\.retry\.(lock|reader|trial.*))?$") == []
