"""Proof that the pipeline's checks can fail, and that they allow what the promise allows."""

from dataclasses import replace

import pytest

from chaos.follow_ups import Body, Copy, check_pipeline
from chaos.history import History, Report

STEP = ["order/pack"]
FIRST = Copy("id", Body("order", "pack", "first", made_ms=1000, delay_ms=0), arrived_ms=1010)
SECOND = Copy("id", Body("order", "pack", "second", made_ms=6000, delay_ms=0), arrived_ms=6010)
SCHEDULED = replace(FIRST, body=replace(FIRST.body, delay_ms=500), arrived_ms=1500)


def history_of(**answers: str) -> History:
    """Leases that follow each other, each with the answer to its ack. Only the first is run."""
    history = History()
    for number, (lease, answer) in enumerate(answers.items()):
        lines = [{"event": "received", "at": number, "asked": number, "keys": {lease: STEP[0]}}]
        lines += [] if number else [{"event": "ran", "at": number, "leases": [lease]}]
        lines += [{"event": "acked", "at": 9, "leases": [lease], "ok": answer == "OK"}]
        for line in lines:
            history.record("worker", line)
    return history


ONCE = {"first": "OK"}

CASES = {
    "one follow-up": (ONCE, [FIRST], Report()),
    "identical copies": (ONCE, [FIRST, replace(FIRST, arrived_ms=3000)], Report()),
    "none": (ONCE, [], Report(no_follow_up=STEP)),
    "only another stage's": (
        ONCE,
        [replace(FIRST, body=replace(FIRST.body, stage="charge"))],
        Report(no_follow_up=STEP),
    ),
    "never run": ({}, [], Report(lost=STEP, no_follow_up=STEP)),
    "two bodies": (
        {"first": "LATE", "second": "LATE"},
        [FIRST, SECOND],
        Report(several_follow_ups=STEP),
    ),
    "two IDs": (ONCE, [FIRST, replace(FIRST, message_id="other")], Report(several_follow_ups=STEP)),
    "a late ack wins": ({"first": "LATE", "second": "LATE"}, [FIRST], Report()),
    "a late ack loses": ({"first": "LATE", "second": "OK"}, [SECOND], Report()),
    "that of the ack that lost": (
        {"first": "LATE", "second": "OK"},
        [FIRST],
        Report(follow_up_of_a_losing_ack=STEP),
    ),
    "exactly on time": (ONCE, [SCHEDULED], Report()),
    "a millisecond early": (
        ONCE,
        [SCHEDULED, replace(SCHEDULED, arrived_ms=1499)],
        Report(early_follow_up=STEP),
    ),
    "the run ended before they were read": (ONCE, None, Report()),
}


@pytest.mark.parametrize("case", CASES)
def test_the_report(case: str) -> None:
    answers, copies, expected = CASES[case]

    report = check_pipeline(history_of(**answers), STEP, copies)

    assert report == expected
    assert report.passed == (expected == Report())


def test_a_dead_letter_fails_the_run() -> None:
    report = check_pipeline(history_of(**ONCE), STEP, [FIRST], dead_letters={"id"})

    assert report == Report(dead_lettered=["id"])
    assert not report.passed
