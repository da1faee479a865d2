"""What is sent to each queue, and what is counted about it."""

import math
from abc import ABC, abstractmethod

from chaos import ORDERED_QUEUE, QUEUE
from chaos.accounts import account_of, ending_of, message_ids
from chaos.history import History, Report
from chaos.order import check_order
from chaos.publisher import OrderedPublisher, Publisher, split_into_rounds


class Workload(ABC):
    def __init__(self, queue: str, ids: list[str], publisher: type[Publisher]) -> None:
        self.queue = queue
        self.ids = ids
        self.publisher = publisher
        self.history = History()
        self.resent: set[str] = set()
        # None until the run has reached its end.
        self.dead_letters: set[str] | None = None

    @property
    def done(self) -> int:
        return len(self.history.done)

    @abstractmethod
    def rounds(self, count: int) -> list[list[str]]: ...

    @abstractmethod
    def check(self) -> Report: ...

    def counts(self, report: Report) -> dict[str, int]:
        return {
            "Messages": len(self.ids),
            "Sent twice on purpose": len(self.rounds(1)[0]) - len(self.ids),
            "Sent again for want of a confirm": len(self.resent),
            "Hand-outs": self.history.deliveries,
            "Faults that struck while leases were held": self.history.faults_during_a_lease(),
            f"{'Never run' if report.unfinished else 'Lost'} (must be 0)": len(report.lost),
            "Handed out after a confirmed ack (must be 0)": len(report.handed_out_after_ack),
        }

    def evidence(self, message_id: str) -> list[str]:
        return [str(record) for record in self.history.records[message_id]]


class UnorderedWorkload(Workload):
    def __init__(self, messages: int) -> None:
        super().__init__(QUEUE, [f"order-{number}" for number in range(messages)], Publisher)

    def rounds(self, count: int) -> list[list[str]]:
        return split_into_rounds(self.ids, count)

    def check(self) -> Report:
        return self.history.check(self.ids)

    def counts(self, report: Report) -> dict[str, int]:
        return super().counts(report) | {
            "Held by two workers at once (must be 0)": len(report.held_twice),
            "Run again because a worker died or froze": len(report.run_again_for_worker),
            "Run again because an outage outlasted the lease": len(report.run_again_for_outage),
        }


class OrderedWorkload(Workload):
    def __init__(self, messages: int, keys: int, seed: int) -> None:
        super().__init__(ORDERED_QUEUE, message_ids(messages, keys, seed), OrderedPublisher)

    def rounds(self, count: int) -> list[list[str]]:
        """Only messages that end in an ack are sent twice, because no other copy is suppressed."""
        seen: set[str] = set()
        rounds: list[list[str]] = []
        for ids in split_into_rounds(self.ids, count):
            rounds.append([])
            for message_id in ids:
                if message_id not in seen or ending_of(message_id) == "ack":
                    rounds[-1].append(message_id)
                seen.add(message_id)
        return rounds

    def check(self) -> Report:
        return check_order(self.history, self.ids, self.resent, self.dead_letters)

    def counts(self, report: Report) -> dict[str, int]:
        leases = [lease for leases in self.history.records.values() for lease in leases]
        endings = [ending_of(message_id) for message_id in self.ids]
        return super().counts(report) | {
            "Out of order (must be 0)": len(report.out_of_order),
            "Held at once for one key (must be 0)": len(report.held_with_its_key),
            "Order keys": len(set(map(account_of, self.ids))),
            "Retries and requeues": sum(lease.nacked < math.inf for lease in leases),
            "Messages to reject": endings.count("reject"),
            "Messages to discard": endings.count("discard"),
            **({} if self.dead_letters is None else {"Dead letters": len(self.dead_letters)}),
            "Leases that had ended when their worker read them": sum(
                lease.deadline <= lease.received for lease in leases
            ),
        }

    def evidence(self, message_id: str) -> list[str]:
        """The leases of the message, and of its two neighbours on each side."""
        line = [other for other in self.ids if account_of(other) == account_of(message_id)]
        index = line.index(message_id)
        return [
            f"{other}{' (sent again)' if other in self.resent else ''}: {record}"
            for other in line[max(index - 2, 0) : index + 3]
            for record in self.history.records[other]
        ]
