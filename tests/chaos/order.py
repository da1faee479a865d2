"""Judges the ordered queue's history.

A worker sees a hand-out some time after it asked, and a settlement takes effect some time after it
was sent. Each rule uses the bound that proves a violation, so a delay alone never fails a run.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from chaos.accounts import account_of, ending_of
from chaos.history import History, LeaseRecord, Report

# One key's messages in the order in which they were published, each with its leases.
Line = Mapping[str, Sequence[LeaseRecord]]


def started(lease: LeaseRecord) -> float:
    """A time before which the lease had not ended.

    A frozen worker may read a delivery whose lease is long over. Then only its request counts.
    """
    return lease.received if lease.received < lease.deadline else lease.asked


def released(lease: LeaseRecord) -> float:
    """When its worker stopped holding it. Killing or freezing the worker does not end a lease."""
    return min(lease.deadline, lease.finishing, lease.nacked, lease.refused)


def finished(leases: Iterable[LeaseRecord]) -> float:
    """The earliest time at which the message can have been acked, rejected or discarded."""
    return min((one.finishing for one in leases if one.refused == math.inf), default=math.inf)


def started_early(line: Line) -> Iterator[str]:
    """The messages that were handed out before every earlier one was finished."""
    earlier_finished = -math.inf
    for message_id, leases in line.items():
        if any(lease.received < earlier_finished for lease in leases):
            yield message_id
        earlier_finished = max(earlier_finished, finished(leases))


def started_late(line: Line, resent: Collection[str]) -> Iterator[str]:
    """The messages that were handed out after a later one."""
    later_received = math.inf
    for message_id, leases in reversed(list(line.items())):
        # An unconfirmed copy may enter the queue behind later messages. Only an ack suppresses it.
        may_repeat = message_id in resent and ending_of(message_id) != "ack"
        copies_from = finished(leases) if may_repeat else math.inf
        if any(later_received < started(one) and one.received <= copies_from for one in leases):
            yield message_id
        later_received = min([later_received, *(lease.received for lease in leases)])


def held_at_once(line: Line) -> Iterator[str]:
    """The messages that a worker got while a lease on any message of their key was held."""
    holds = sorted((one.received, released(one), name) for name in line for one in line[name])
    held_until = -math.inf
    for begin, end, message_id in holds:
        if begin < min(end, held_until):
            yield message_id
        held_until = max(held_until, end)


def lines_of(history: History, sent: Iterable[str]) -> Mapping[str, Line]:
    lines: dict[str, dict[str, list[LeaseRecord]]] = defaultdict(dict)
    for message_id in sent:
        lines[account_of(message_id)][message_id] = history.records.get(message_id, [])
    return lines


def check_order(
    history: History,
    sent: Sequence[str],
    resent: Collection[str] = (),
    dead_letters: Collection[str] | None = None,
) -> Report:
    """`dead_letters` is None if the run ended before they were read."""
    report = Report()
    for line in lines_of(history, sent).values():
        report.out_of_order += dict.fromkeys([*started_early(line), *started_late(line, resent)])
        report.held_with_its_key += dict.fromkeys(held_at_once(line))
        for message_id, leases in line.items():
            is_due = dead_letters is not None and ending_of(message_id) == "reject"
            if finished(leases) == math.inf or (is_due and message_id not in (dead_letters or ())):
                report.lost.append(message_id)
            acked = min((lease.acked for lease in leases), default=math.inf)
            # After a late ack, a lease that was already out can still be extended.
            if any(lease.first_asked > acked and lease.acked != acked for lease in leases):
                report.handed_out_after_ack.append(message_id)
    return report
