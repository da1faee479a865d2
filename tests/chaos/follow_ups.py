"""Judges the pipeline's follow-ups. A step is one stage's work on one order: `ORDER/STAGE`."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from chaos.history import History, Report


def step_of(order: str, stage: str) -> str:
    return f"{order}/{stage}"


@dataclass(frozen=True)
class Body:
    """A follow-up's body. No two runs of a step make the same one."""

    order: str
    stage: str
    lease: str
    # Milliseconds since 1970, read before the ack is first sent.
    made_ms: int
    # 0 if it is not scheduled.
    delay_ms: int

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @staticmethod
    def decode(data: bytes) -> "Body":
        return Body(**json.loads(data))

    @property
    def step(self) -> str:
        return step_of(self.order, self.stage)


@dataclass(frozen=True)
class Copy:
    """A follow-up as the audit queue got it."""

    message_id: str
    body: Body
    # When the auditor read it, in milliseconds since 1970.
    arrived_ms: int


def by_step(copies: Iterable[Copy]) -> Mapping[str, list[Copy]]:
    steps = defaultdict(list)
    for copy in copies:
        steps[copy.body.step].append(copy)
    return steps


def check_pipeline(
    history: History,
    steps: Sequence[str],
    copies: Iterable[Copy] | None,
    dead_letters: Collection[str] = (),
) -> Report:
    """`copies` is None if the run ended before they were read."""
    report = history.check(steps)
    report.dead_lettered = sorted(dead_letters)
    if copies is None:
        return report
    published = by_step(copies)
    for step in steps:
        own = published.get(step, [])
        if not own:
            report.no_follow_up.append(step)
        if len({(copy.message_id, copy.body) for copy in own}) > 1:
            report.several_follow_ups.append(step)
        # Only the ack that wins is answered OK. One that is answered LATE may have won or lost.
        if any(history.acked_ok[step] - {copy.body.lease} for copy in own):
            report.follow_up_of_a_losing_ack.append(step)
        if any(copy.arrived_ms < copy.body.made_ms + copy.body.delay_ms for copy in own):
            report.early_follow_up.append(step)
    return report
