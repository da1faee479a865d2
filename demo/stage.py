"""A stage of the pipeline: its queue, its worker, and what the worker's record shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.broker import Vhost
from harness.process import ROOT, Process


@dataclass(frozen=True)
class Counts:
    """Sets of order IDs."""

    sent: set[str]
    done: set[str]
    done_twice: set[str]
    dead_lettered: set[str]

    @property
    def lost(self) -> set[str]:
        return self.sent - self.done - self.dead_lettered


class Stage(Process):
    def __init__(
        self, queue: str, next_queues: Sequence[str], language: str, addresses: str, directory: Path
    ) -> None:
        self.queue = queue
        self.language = language
        self.dead_letters: dict[str, str] = {}
        self._record = directory / "done.txt"
        launcher = ROOT / f"scripts/run/{language}.sh"
        arguments = [addresses, queue, str(self._record), *next_queues[:1]]
        super().__init__(language, ["bash", launcher, "demo-worker", *arguments], directory)
        self._record.touch()

    def collect_dead_letters(self, vhost: Vhost) -> None:
        dlq = f"{self.queue}.dlq"
        for dead_letter in vhost.take(dlq, vhost.ready(dlq)):
            reason = dead_letter.headers["x-ackgate-dead-failure"]
            self.dead_letters[dead_letter.properties.message_id] = reason

    def count(self, sent: set[str]) -> Counts:
        runs = Counter(self._record.read_text().split())
        twice = {order for order, count in runs.items() if count > 1}
        return Counts(sent, set(runs), twice, set(self.dead_letters))


def count_stages(stages: Sequence[Stage], orders: set[str]) -> list[Counts]:
    """An order that one stage has done is due at the next: the stage's ack publishes it there."""
    result: list[Counts] = []
    for stage in stages:
        result.append(stage.count(result[-1].done if result else orders))
    return result
