"""Proof that the ordered queue's checks can fail, and that they allow what the promise allows."""

import pytest

from chaos.history import Fault, History, Report
from chaos.order import check_order
from chaos.publisher import OrderedPublisher

FIRST, SECOND, OTHER = "account-1/1/ack", "account-1/2/ack", "account-2/1/ack"
DISCARDED, REJECTED = "account-1/1/discard", "account-1/1/reject"


def lease(message_id, received, *, asked=None, deadline=None, **steps):
    """The lines that a worker logs about one lease. It lasts 4 s unless `deadline` is given."""
    name, asked = f"{message_id}@{received}", received if asked is None else asked
    lines = [
        {"event": "received", "at": received, "keys": {name: message_id}},
        {"event": "granted", "at": received, "deadlines": {name: deadline or asked + 4}},
    ]
    return [line | {"asked": asked} for line in lines] + [
        {"event": event, "at": at, "asked": at, "leases": [name]} for event, at in steps.items()
    ]


def judge(leases, **options):
    history = History()
    history.faults = [Fault("worker", "kill", 1.5, 2)]
    for lines in leases:
        for line in lines:
            history.record("worker", line)
    return check_order(history, sorted(history.records), **options)


CASES = {
    "one after the other": (
        [lease(FIRST, 1, finishing=2, acked=4), lease(SECOND, 3, finishing=5)],
        Report(),
    ),
    "another key meanwhile": (
        [lease(FIRST, 1, finishing=3), lease(OTHER, 2, finishing=3)],
        Report(),
    ),
    "again after its lease ended": (
        [lease(FIRST, 1), lease(FIRST, 6, finishing=7), lease(SECOND, 8, finishing=9)],
        Report(),
    ),
    "read late by a frozen worker": (
        [lease(FIRST, 6, finishing=7), lease(SECOND, 8, finishing=10), lease(FIRST, 9, asked=1)],
        Report(),
    ),
    "while the first is held": (
        [lease(FIRST, 1, finishing=3), lease(SECOND, 2, finishing=4)],
        Report(out_of_order=[SECOND], held_with_its_key=[SECOND]),
    ),
    "while the first waits for a retry": (
        [lease(FIRST, 1, nacking=2), lease(SECOND, 3, finishing=4), lease(FIRST, 5, finishing=6)],
        Report(out_of_order=[SECOND, FIRST]),
    ),
    "before a killed worker's lease ended": (
        [lease(FIRST, 1), lease(FIRST, 3, finishing=4)],
        Report(held_with_its_key=[FIRST]),
    ),
    "a late ack frees the key under a second lease": (
        [lease(FIRST, 1, finishing=7), lease(FIRST, 6), lease(SECOND, 8, finishing=9)],
        Report(held_with_its_key=[SECOND]),
    ),
    "a discarded message comes back": (
        [
            lease(DISCARDED, 1, finishing=2),
            lease(SECOND, 3, finishing=4),
            lease(DISCARDED, 5, finishing=6),
        ],
        Report(out_of_order=[DISCARDED]),
    ),
    "after a discard that did nothing": (
        [lease(DISCARDED, 1, finishing=6, refused=6), lease(SECOND, 7, finishing=8)],
        Report(out_of_order=[SECOND], lost=[DISCARDED]),
    ),
    "extended after another lease's late ack": (
        [
            lease(FIRST, 1, deadline=2, finishing=4, acked=5),
            [*lease(FIRST, 3), lease(FIRST, 3, asked=6)[1]],
        ],
        Report(),
    ),
    "again after its ack": (
        [lease(FIRST, 1, finishing=2, acked=3), lease(FIRST, 4, finishing=5)],
        Report(handed_out_after_ack=[FIRST]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_report(case):
    leases, expected = CASES[case]

    report = judge(leases)

    assert report == expected
    assert report.passed == (expected == Report())


def test_the_publishers_own_copy_of_a_discarded_message_may_come_later():
    leases, _ = CASES["a discarded message comes back"]

    assert judge(leases, resent={DISCARDED}).passed


def test_a_rejected_message_must_be_a_dead_letter():
    leases = [lease(REJECTED, 1, finishing=2)]

    assert judge(leases, dead_letters={REJECTED}).passed
    assert judge(leases, dead_letters=set()) == Report(lost=[REJECTED])


def test_a_batch_has_one_message_of_each_key():
    assert OrderedPublisher.next_batch([FIRST, SECOND, OTHER]) == ([FIRST, OTHER], [SECOND])
